//! One JVM that runs Apache's `mqadmin` as often as it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{ChildStdin, Command};

use gantry_harness::stock::{Access, LIGHT_JVM, built};
use gantry_harness::{Process, Scratch, TIMEOUT, eventually};
use tokio::sync::mpsc;

pub struct Console {
    input: ChildStdin,
    lines: mpsc::Receiver<String>,
    name_server: SocketAddr,
    _process: Process,
    home: Scratch,
}

/// A command and its output, in which each run of blanks has become one space.
pub struct Printed {
    command: String,
    lines: Vec<String>,
}

impl Console {
    pub fn start(part: &str, name_server: SocketAddr) -> Self {
        Self::start_with(part, name_server, &Access::default())
    }

    /// With the TLS options of `access`.
    pub fn start_with(part: &str, name_server: SocketAddr, access: &Access) -> Self {
        let (home, directory) = (Scratch::new(part), built(part));
        std::fs::create_dir(home.join("conf")).unwrap();
        home.write("conf/logback_tools.xml", "<configuration/>");
        let mut command = Command::new("java");
        command.args(LIGHT_JVM).arg("-Xmx256m").env("ROCKETMQ_HOME", home.path()).env_remove("NAMESRV_ADDR");
        command.arg(format!("-Duser.home={}", home.path().display()));
        command.arg(format!("-Djava.io.tmpdir={}", home.path().display()));
        command.arg(format!("-Drocketmq.namesrv.addr={name_server}")).args(access.java_properties());
        command.arg("-cp").arg(format!("{0}:{0}/lib/*", directory.display())).arg("Console").current_dir(home.path());
        let (process, input, output) = Process::spawn_piped(&mut command, &home.join("console.log"));
        let (sender, lines) = mpsc::channel(1024);
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
        });
        Self { input, lines, name_server, _process: process, home }
    }

    /// Gives later commands this key.
    pub fn sign_as(&self, access_key: &str, secret_key: &str) {
        self.home.write("conf/tools.yml", &format!("accessKey: {access_key}\nsecretKey: {secret_key}\n"));
    }

    /// Writes a file for a command to read, and returns its name.
    pub fn write(&self, name: &str, text: &str) -> String {
        self.home.write(name, text).display().to_string()
    }

    /// A file that a command has written to its working directory.
    pub fn read(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.home.join(name)).unwrap()).unwrap()
    }

    /// Runs `mqadmin` with these words, which must end without a stack trace.
    pub async fn run(&mut self, words: &str) -> Printed {
        let printed = self.attempt(words).await;
        assert!(!printed.lines.iter().any(|line| line.starts_with("at ")), "{printed}");
        printed
    }

    pub async fn attempt(&mut self, words: &str) -> Printed {
        self.program(&format!("mqadmin {words} -n {}", self.name_server)).await
    }

    /// Repeats a command until it shows `words`.
    pub async fn wait_for(&mut self, command: &str, words: &str) -> Printed {
        eventually(words, async || {
            let printed = self.attempt(command).await;
            anyhow::ensure!(printed.has(words), "{printed}");
            Ok(printed)
        })
        .await
    }

    pub async fn program(&mut self, command: &str) -> Printed {
        writeln!(self.input, "{}", command.replace(' ', "\t")).unwrap();
        let mut printed = Printed { command: command.into(), lines: Vec::new() };
        loop {
            match tokio::time::timeout(TIMEOUT, self.lines.recv()).await {
                Ok(Some(line)) if line == "\u{c}" => break,
                Ok(Some(line)) => printed.lines.push(line.split_whitespace().collect::<Vec<_>>().join(" ")),
                _ => panic!("the command did not end: {printed}"),
            }
        }
        println!("{printed}");
        printed
    }
}

impl Printed {
    pub fn has(&self, words: &str) -> bool {
        self.count(words) > 0
    }

    /// The lines that hold these words, whole and in a row.
    pub fn count(&self, words: &str) -> usize {
        self.lines.iter().filter(|line| format!(" {line} ").contains(&format!(" {words} "))).count()
    }

    #[track_caller]
    pub fn shows(&self, words: &str) -> &Self {
        assert!(self.has(words), "expected {words:?} from {self}");
        self
    }

    /// As [`Self::shows`], for text that may begin or end within a word.
    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        assert!(self.lines.iter().any(|line| line.contains(text)), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) -> &Self {
        assert!(!self.has(words), "did not expect {words:?} from {self}");
        self
    }

    /// All the words of the first line that has this one.
    #[track_caller]
    pub fn row_with(&self, word: &str) -> Vec<&str> {
        let mut rows = self.lines.iter().map(|line| Vec::from_iter(line.split(' ')));
        rows.find(|row| row.contains(&word)).unwrap_or_else(|| panic!("expected {word:?} from {self}"))
    }

    /// The words that follow these on their line.
    #[track_caller]
    pub fn after(&self, words: &str) -> Vec<&str> {
        let rest = self.lines.iter().find_map(|line| line.split_once(&format!("{words} ")));
        rest.unwrap_or_else(|| panic!("expected {words:?} from {self}")).1.split(' ').collect()
    }
}

impl std::fmt::Display for Printed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "$ {}\n{}", self.command, self.lines.join("\n").trim_end())
    }
}
