//! The process that runs one client's scenarios. README.md has the protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{ChildStdin, Command};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Instant;

use gantry_harness::stock::{Access, LIGHT_JVM, built, python};
use gantry_harness::{Process, Scratch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Java55,
    Java49,
    Go,
    Python,
    Spring,
    Alibaba,
}

/// What a program says of one of its scenarios.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Asks(String),
    Passed,
    Failed(String),
}

pub struct Program {
    pub client: Client,
    pub scenarios: Vec<(&'static str, State)>,
    started: Instant,
    input: ChildStdin,
    lines: Receiver<String>,
    _process: Process,
    _scratch: Scratch,
}

impl Client {
    /// The topic of a scenario, which is also its consumer group.
    pub fn topic(self, scenario: &str) -> String {
        format!("{self:?}-{scenario}")
    }

    fn command(self, home: &Scratch, access: &Access) -> Command {
        // With their hundreds of threads, the clients would otherwise starve the servers on a small machine.
        let mut command = Command::new("nice");
        command.args(["-n", "2"]);
        access.grant(&mut command);
        let (jars, main) = match self {
            Self::Go => {
                command.arg(built("compat-go").join("scenarios"));
                return command;
            }
            Self::Python => {
                command.args(python("compat/python/scenarios.py"));
                return command;
            }
            Self::Java55 => ("java-5.5", "Scenarios"),
            Self::Java49 => ("java-4.9", "Scenarios"),
            Self::Spring => ("spring-2.3", "shop.Scenarios"),
            Self::Alibaba => ("alibaba-3.2", "Scenarios"),
        };
        let (scenarios, jars) = (built(&format!("compat-{jars}")), built(jars));
        let (scenarios, jars) = (scenarios.display(), jars.display());
        // Where the client has a driver, its archive of loaded classes serves a class path that begins like its own.
        let class_path = format!("{jars}/driver.jar:{jars}/lib/*:{scenarios}");
        command.arg("java").args(LIGHT_JVM).args(["-Xms128m", "-Xmx512m", "-Xlog:disable", "-Dfile.encoding=UTF-8"]);
        command.args(["-Drocketmq.log.level=WARN", "-Drocketmq.client.logLevel=WARN"]).args(access.java_properties());
        if matches!(self, Self::Java55 | Self::Java49) {
            command.arg(format!("-XX:SharedArchiveFile={jars}/classes.jsa"));
        }
        command.arg(format!("-Duser.home={}", home.path().display())).args(["-cp", &class_path, main]);
        command
    }
}

impl Program {
    pub fn start(client: Client, name_server: SocketAddr, access: &Access, scenarios: &[&'static str]) -> Self {
        let scratch = Scratch::new(&format!("{client:?}"));
        let mut command = client.command(&scratch, access);
        command.args([name_server.to_string(), format!("{client:?}")]).args(scenarios);
        command.current_dir(scratch.path()).env("HOME", scratch.path());
        let (process, input, output) = Process::spawn_piped(&mut command, &scratch.join("scenarios.log"));

        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let scenarios = scenarios.iter().map(|name| (*name, State::Running)).collect();
        Self { client, scenarios, started: Instant::now(), input, lines, _process: process, _scratch: scratch }
    }

    /// Takes in what the program has printed. A scenario that it leaves without a result has failed.
    pub fn listen(&mut self) {
        loop {
            match self.lines.try_recv() {
                Ok(line) => self.read(&line),
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => return self.fail_the_rest("the program ended"),
            }
        }
    }

    pub fn fail_the_rest(&mut self, why: &str) {
        for (_, state) in &mut self.scenarios {
            if matches!(state, State::Running | State::Asks(_)) {
                *state = State::Failed(format!("{why}, in the state {state:?}"));
            }
        }
    }

    pub fn answer(&mut self, scenario: &str, answer: &str) {
        // A program that has ended is noticed by its output.
        let _ = writeln!(self.input, "{scenario} {answer}");
        self.set(scenario, State::Running);
    }

    fn read(&mut self, line: &str) {
        println!("{:5.1} s {:?}: {line}", self.started.elapsed().as_secs_f32(), self.client);
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["pass", scenario] => self.set(scenario, State::Passed),
            ["fail", scenario, why] => self.set(scenario, State::Failed(why.to_owned())),
            ["ask", scenario, question] => self.set(scenario, State::Asks(question.to_owned())),
            _ => {}
        }
    }

    pub fn set(&mut self, scenario: &str, state: State) {
        let entry = self.scenarios.iter_mut().find(|(name, _)| *name == scenario);
        entry.unwrap_or_else(|| panic!("{scenario} was not asked for")).1 = state;
    }
}
