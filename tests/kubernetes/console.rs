//! The console, through its Service and through `kubectl gantry console`. Other scenarios call these on their clusters.

use std::process::Command;

use anyhow::{Result, ensure};
use gantry_harness::kubernetes::users::USER;
use gantry_harness::kubernetes::{Cluster, Namespace, poll, run, text};
use gantry_harness::{Certificates, Process, Scratch};
use serde_json::{Value, json};

/// A running `kubectl gantry console`.
pub struct Forward {
    /// With its token, if it has one.
    link: String,
    _process: Process,
    home: Scratch,
}

impl Forward {
    pub async fn open(cluster: &Cluster<'_>, flags: &[&str]) -> Self {
        let home = Scratch::new("console");
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_gantry"), home.join("kubectl-gantry")).unwrap();
        let mut command = Command::new("kubectl");
        command.env("PATH", format!("{}:{}", home.path().display(), std::env::var("PATH").unwrap()));
        command.args(["gantry", "console", "-n", &cluster.namespace.name, "--port", "0"]).args(flags);
        let mut process = Process::spawn(&mut command, &home.join("console.log"));
        let link = poll("the console's link", || {
            process.assert_running();
            let log = process.log();
            ensure!(log.contains("Ctrl-C"), "{log}");
            Ok(log.split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned())
        });
        Self { link: link.await, _process: process, home }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.link.split('?').next().unwrap().trim_end_matches('/'))
    }

    /// As a browser that has opened the link, and keeps cookies.
    pub fn get(&self, path: &str) -> Result<String> {
        let jar = self.home.join("cookies").display().to_string();
        curl(&["-c", &jar, "-b", &jar, "-L", "-H", "Accept: text/html", &self.link])?;
        curl(&["-b", &jar, &self.url(path)])
    }

    /// Sends a form from a page of `origin`, with the cookies that [`Self::get`] has kept.
    fn post(&self, path: &str, form: &str, origin: &str) -> Result<String> {
        let jar = self.home.join("cookies").display().to_string();
        curl(&["-b", &jar, "-H", &format!("Origin: {origin}"), "--data", form, &self.url(path)])
    }

    /// Waits until the console names `resource` as the one that declares the topic, or names none.
    pub async fn shows_declared(&self, topic: &str, resource: Option<&str>) {
        poll(format!("{topic} to be declared by {resource:?}"), || {
            let shown = self.get(&format!("/api/topics/{topic}"))?;
            ensure!(shown.contains(&format!("\"declaredBy\":{}", json!(resource))), "{shown}");
            Ok(())
        })
        .await
    }
}

/// The body, or an error with the status or the cause.
fn curl(arguments: &[&str]) -> Result<String> {
    run(
        "curl",
        &[&["--silent", "--show-error", "--fail", "--max-time", "30", "--noproxy", "*"], arguments].concat(),
        "",
    )
}

#[track_caller]
fn assert_fails(outcome: Result<String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "no {cause:?} in {outcome:?}");
}

fn service(cluster: &Cluster<'_>, path: &str) -> String {
    let ip = text(&cluster.namespace.get(&format!("service/{}-console", cluster.name))["spec"]["clusterIP"]);
    format!("http://{}{path}", std::net::SocketAddr::new(ip.parse().unwrap(), 8080))
}

pub async fn without_auth_only_the_plugin_reaches_it(cluster: &Cluster<'_>) -> Forward {
    let forward = Forward::open(cluster, &[]).await;
    assert!(curl(&[&forward.url("/")]).unwrap().contains("broker-a"));
    assert_fails(curl(&["-H", "Host: rebound.example", &forward.url("/")]), "403");
    // 7 is curl's code for a connection that was refused.
    assert_fails(curl(&[&service(cluster, "/livez")]), "(7)");
    forward
}

/// The cluster has the declared topics `own` and `other`, and has just lost a master.
pub async fn with_auth_each_has_its_own_rights(cluster: &Cluster<'_>, own: &str, other: &str) {
    let namespace = cluster.namespace;
    cluster.declare(USER, "viewer", json!({"topics": [{"name": own, "subscribe": true}]}));
    cluster.user("viewer", "InForce").await;
    let (topics, viewer) = (service(cluster, "/api/topics"), format!("viewer:{}", namespace.key_of("viewer")));
    let seen = poll("the Service", || curl(&["-u", &viewer, &topics])).await;
    assert!(seen.contains(&json!(own).to_string()) && !seen.contains(&json!(other).to_string()), "{seen}");
    assert_fails(curl(&[&topics]), "401");

    let as_admin = Forward::open(cluster, &["--cluster", &cluster.name]).await;
    // Only the new master can have said this.
    as_admin.shows_declared(other, Some(&format!("RocketTopic {}/{other}", namespace.name))).await;
    let overview: Value = serde_json::from_str(&as_admin.get("/api/overview").unwrap()).unwrap();
    assert!(!overview["failovers"].as_array().unwrap().is_empty(), "{overview}");
    assert!(as_admin.get("/").unwrap().contains("gantry:admin"));
    assert_fails(curl(&[&as_admin.url("/api/topics")]), "403");
    assert_fails(as_admin.post("/new-topic", "name=Made", "http://127.0.0.1:1"), "403");
    as_admin.post("/new-topic", "name=Made", &as_admin.url("")).unwrap();
    as_admin.shows_declared("Made", None).await;

    let signing_in = Forward::open(cluster, &["--sign-in"]).await;
    assert_fails(signing_in.get("/api/topics"), "401");
    assert!(curl(&["-u", &viewer, &signing_in.url("/api/topics")]).unwrap().contains(own));
}

#[tokio::test]
async fn a_client_certificate_is_demanded_of_the_service_and_of_the_plugin() {
    let (namespace, certificates) = (Namespace::new("console").await, Certificates::new());
    let files = ["tls.crt", "tls.key", "ca.crt"].map(|name| format!("--from-file={}", certificates.file(name)));
    namespace.kubectl(&format!("create secret generic tls {}", files.join(" ")));
    let tls = json!({"secretName": "tls", "clientAuth": "Require"});
    let cluster = namespace.start(json!({"nameServer": {"replicas": 2}, "broker": {"replicas": 1}, "tls": tls})).await;
    let [certificate, key] = ["client.crt", "client.key"].map(|name| certificates.file(name));

    let admin = format!("gantry%3Aadmin:{}", namespace.secret_value("mq-admin", "secretKey"));
    let overview = service(&cluster, "/api/overview").replace("http:", "https:");
    let with_certificate = ["--insecure", "--cert", &certificate, "--key", &key, "-u", &admin, &overview];
    assert!(poll("the Service", || curl(&with_certificate)).await.contains("broker-a"));
    assert_fails(curl(&["--insecure", "-u", &admin, &overview]), "403");

    let without = ["console", "--namespace", &namespace.name, "--port", "0"];
    assert_fails(run(env!("CARGO_BIN_EXE_gantry"), &without, ""), "check --tls-cert and --tls-key");
    let forward = Forward::open(&cluster, &["--tls-cert", &certificate, "--tls-key", &key]).await;
    let profile = format!("--user-data-dir={}", forward.home.join("chromium").display());
    let flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking", "--dump-dom"];
    let page = run("chromium", &[&flags[..], &[&profile, &forward.link]].concat(), "").unwrap();
    assert!(page.contains("gantry:admin") && page.contains("broker-a"), "{page}");
}
