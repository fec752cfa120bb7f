//! Drives a headless Chromium through ChromeDriver, as a person would use it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use gantry_harness::{Ports, Process, Scratch, eventually, http_request};
use gantry_protocol::Dialer;
use serde_json::{Value, json};

/// WebDriver's name for an element's reference, and its codes for keys.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    session: String,
    console: SocketAddr,
    _driver: Process,
    ports: Ports,
    _scratch: Scratch,
}

/// From the variable, or else from `PATH`.
fn program(variable: &str, name: &str) -> PathBuf {
    let on_path = || std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|it| it.exists());
    let found = std::env::var_os(variable).map(PathBuf::from).or_else(on_path);
    found.unwrap_or_else(|| {
        panic!("{name} is missing: install Debian's chromium and chromium-driver, or set {variable}")
    })
}

impl Browser {
    pub async fn start(console: SocketAddr) -> Self {
        let (ports, scratch) = (Ports::reserve(), Scratch::new("browser"));
        let mut command = Command::new(program("CHROMEDRIVER", "chromedriver"));
        command.arg(format!("--port={}", ports.port(0))).env("TMPDIR", scratch.path());
        let driver = Process::spawn(&mut command, &scratch.join("driver.log"));
        // It does not answer the HTTP/1.0 of `http_get`.
        let status = async || http_request(&Dialer::default(), ports.address(0), "GET /status", &[], "").await;
        eventually("ChromeDriver", status).await;

        let profile = format!("--user-data-dir={}", scratch.join("profile").display());
        let mut arguments = vec!["--headless", "--disable-gpu", "--no-first-run", "--window-size=1280,900", &profile];
        // It talks only to loopback.
        arguments.extend(["--disable-quic", "--disable-background-networking", "--disable-component-update"]);
        arguments.extend([
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": program("CHROMIUM", "chromium"), "args": arguments});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { session: String::new(), console, _driver: driver, ports, _scratch: scratch };
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}})).await.unwrap();
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn command(&self, path: &str, parameters: Value) -> Result<Value> {
        let (request, body) = (format!("POST /session{}{path}", self.session), parameters.to_string());
        let answer = http_request(&Dialer::default(), self.ports.address(0), &request, &[], &body).await?;
        ensure!(answer.status == 200, "{path} {parameters}: {:.300}", answer.body);
        Ok(answer.json()["value"].take())
    }

    /// The value of a JavaScript expression. The pages' ban on scripts does not hold for the driver.
    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        eventually(expression, async || self.command("/execute/sync", script.clone()).await).await
    }

    pub async fn open(&self, path: &str) {
        self.open_url(&format!("http://{}{path}", self.console)).await;
    }

    pub async fn open_url(&self, url: &str) {
        self.command("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn path(&self) -> String {
        self.evaluate("location.pathname + location.search").await.as_str().unwrap().into()
    }

    pub async fn text(&self) -> String {
        self.evaluate("document.body?.innerText ?? ''").await.as_str().unwrap().into()
    }

    /// Waits for the page to show `text`.
    pub async fn sees(&self, text: &str) {
        self.wait_for(text, false).await;
    }

    pub async fn sees_on_reloading(&self, text: &str) {
        self.wait_for(text, true).await;
    }

    async fn wait_for(&self, text: &str, reloads: bool) {
        eventually(format!("{text:?} on the page"), async || {
            let shown = self.text().await;
            if reloads && !shown.contains(text) {
                self.command("/refresh", json!({})).await?;
            }
            ensure!(shown.contains(text), "it shows: {shown}");
            Ok(())
        })
        .await;
    }

    async fn on_element(&self, xpath: &str, action: &str, parameters: Value) {
        eventually(format!("{action} on {xpath}"), async || {
            let element = self.command("/element", json!({"using": "xpath", "value": xpath})).await?;
            self.command(&format!("/element/{}/{action}", element[ELEMENT].as_str().unwrap()), parameters.clone()).await
        })
        .await;
    }

    pub async fn click_at(&self, xpath: &str) {
        self.on_element(xpath, "click", json!({})).await;
    }

    /// Clicks the link or button whose text begins so, and waits for the next page.
    pub async fn follow(&self, text: &str) {
        self.follow_at(&format!("(//a | //button)[starts-with(normalize-space(), '{text}')]")).await;
    }

    pub async fn follow_at(&self, xpath: &str) {
        self.evaluate("window.isOld = true").await;
        self.click_at(xpath).await;
        eventually(format!("the page after {xpath}"), async || {
            ensure!(self.evaluate("!window.isOld && document.readyState == 'complete'").await == true);
            Ok(())
        })
        .await;
    }

    /// Types into the field with this label, in place of what it held.
    pub async fn fill(&self, label: &str, text: &str) {
        let field = format!("//label[starts-with(span, '{label}')]/*[self::input or self::textarea]");
        self.on_element(&field, "clear", json!({})).await;
        self.on_element(&field, "value", json!({"text": text})).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.command("/actions", json!({"actions": [keyboard]})).await.unwrap();
    }

    /// A command of Chromium's own protocol.
    pub async fn emulate(&self, command: &str, parameters: Value) {
        let command = json!({"cmd": format!("Emulation.{command}"), "params": parameters});
        self.command("/goog/cdp/execute", command).await.unwrap();
    }

    /// What has come into the browser's log since the last call, such as a breach of the content policy.
    pub async fn complaints(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({"type": "browser"})).await.unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE").cloned().collect()
    }
}
