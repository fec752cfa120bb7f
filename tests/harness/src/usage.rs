//! What a process costs, as Linux accounts for it.

use std::iter::Sum;
use std::time::Duration;

/// `/proc` counts CPU time in hundredths of a second, on every architecture that Rust supports.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// In the program and in the kernel, since the start.
    pub cpu: Duration,
    /// Resident memory that no file backs.
    pub anonymous_bytes: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).expect("cannot read /proc");
        let (stat, status) = (read("stat"), read("status"));
        let anonymous = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("the process has ended");
        let kibibytes: u64 = anonymous.trim_end_matches("kB").trim().parse().unwrap();
        Self { cpu: cpu_in(&stat), anonymous_bytes: kibibytes << 10 }
    }

    /// The CPU time of the process's threads that have this name.
    pub fn cpu_of_threads(pid: u32, name: &str) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("cannot read /proc");
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        stats.filter(|stat| stat.contains(&format!("({name})"))).map(|stat| cpu_in(&stat)).sum()
    }
}

fn cpu_in(stat: &str) -> Duration {
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    TICK * after_name.skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        let add =
            |a: Self, b: Self| Self { cpu: a.cpu + b.cpu, anonymous_bytes: a.anonymous_bytes + b.anonymous_bytes };
        usages.fold(Self::default(), add)
    }
}
