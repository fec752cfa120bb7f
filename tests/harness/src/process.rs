//! A child process that is always ended, together with its own children.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, test_kill_process};

use crate::eventually;

/// A running program whose output goes to a log file.
pub struct Process {
    child: Child,
    /// Leads the child's process group, and kills the group when its input closes: on drop, or when the test program
    /// itself is interrupted or killed.
    reaper: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending all its output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::start(command.stdin(Stdio::null()).stdout(append(log)), log)
    }

    /// Starts `command` with pipes for its input and output, and appends its errors to `log`.
    pub fn spawn_piped(command: &mut Command, log: &Path) -> (Self, ChildStdin, ChildStdout) {
        let mut process = Self::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()), log);
        let input = process.child.stdin.take().expect("the input is piped");
        let output = process.child.stdout.take().expect("the output is piped");
        (process, input, output)
    }

    fn start(command: &mut Command, log: &Path) -> Self {
        let reaper = Command::new("sh")
            .args(["-c", "trap '' HUP; read -r _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        let mut reaper = reaper.expect("cannot start sh");
        match command.stderr(append(log)).process_group(reaper.id() as i32).spawn() {
            Ok(child) => Self { child, reaper, log: log.to_owned() },
            Err(error) => {
                let _ = reaper.wait();
                panic!("cannot start {command:?}: {error}")
            }
        }
    }

    pub fn signal(&mut self, which: Signal) {
        self.assert_running();
        signal(self.child.id(), which);
    }

    /// SIGKILL, and waits for the end.
    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// SIGTERM, and waits for the end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let what = format!("the process that writes {} to exit", self.log.display());
        eventually(what, async || self.exit_status().context("it still runs")).await
    }

    pub fn usage(&self) -> crate::Usage {
        crate::Usage::of(self.id())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot ask after a child")
    }

    /// Lets a wait fail at once, with the log, when the process it depends on is gone.
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("the process that writes {} ended early: {status}", self.log.display());
        }
    }

    /// Everything logged so far, earlier runs with the same log included.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).expect("cannot read a log")).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the reaper's input.
        let _ = self.reaper.wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
        show_on_failure(&self.log);
    }
}

/// Signals a process that a test started through another, such as a member under `gantry up`, unless it has ended.
pub fn signal(pid: u32, which: Signal) {
    let target = Pid::from_raw(pid as i32).expect("0 is not a process");
    match kill_process(target, which) {
        Ok(()) | Err(Errno::SRCH) => {}
        Err(error) => panic!("cannot signal process {pid}: {error}"),
    }
    if which == Signal::STOP {
        wait_until_stopped(pid);
    }
}

/// On a busy machine, a process's other threads work on until the one that takes SIGSTOP gets a core. A thread that
/// waits for the disk may stop later still, but does nothing more before that.
fn wait_until_stopped(pid: u32) {
    let deadline = Instant::now() + Duration::from_secs(2);
    let is_at_work = |thread: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(thread.path().join("stat"));
        stat.is_ok_and(|stat| stat.contains(") R ") || stat.contains(") S "))
    };
    let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    while threads().any(is_at_work) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// False also for a process that has ended and that nobody has waited for yet.
pub fn is_running(pid: u32) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    // The first thread can be a zombie while others still hold the process's sockets and locks.
    let has_threads = || std::fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() > 1);
    (!is_zombie || has_threads()) && Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid).is_ok())
}

/// Prints the end of a log if the test is failing.
pub(crate) fn show_on_failure(log: &Path) {
    const SHOWN_BYTES: u64 = 6000;
    if !std::thread::panicking() {
        return;
    }
    let mut end = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SHOWN_BYTES)))?;
        file.read_to_end(&mut end)
    });
    if !end.is_empty() {
        eprintln!("---- the end of {} ----\n{}", log.display(), String::from_utf8_lossy(&end));
    }
}

fn append(log: &Path) -> File {
    let file = OpenOptions::new().create(true).append(true).open(log);
    file.unwrap_or_else(|error| panic!("cannot open {}: {error}", log.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;

    #[test]
    fn dropping_a_process_ends_its_children_too() {
        let scratch = Scratch::new("process");
        let mut command = Command::new("sh");
        command.args(["-c", "(sleep 20; echo survived) & echo; wait"]);
        let (process, _input, mut output) = Process::spawn_piped(&mut command, &scratch.join("log"));
        output.read_exact(&mut [0]).unwrap();

        drop(process);

        assert_eq!(std::io::read_to_string(output).unwrap(), "");
    }
}
