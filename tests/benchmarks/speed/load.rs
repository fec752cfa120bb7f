//! Puts load on a contestant, and takes what that costs it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use gantry_harness::stock::built;
use gantry_harness::{Scratch, connect};
use gantry_model::settings::{GroupConfig, TopicConfig};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::Options;
use crate::contestant::{Contestant, GANTRY};

const SAMPLING: Duration = Duration::from_millis(250);
/// Periods that the Java client runs for before it is measured.
const JAVA_WARM_UP: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub rate: f64,
    pub cpu_micros: f64,
    /// The part of that on Gantry's appender thread.
    pub appender_micros: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    pub p999_millis: f64,
    /// The most anonymous memory seen.
    pub mebibytes: f64,
}

impl Sample {
    /// Each figure's own median.
    pub fn median(samples: &[Sample]) -> Sample {
        let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure).collect());
        Sample {
            rate: of(|sample| sample.rate),
            cpu_micros: of(|sample| sample.cpu_micros),
            appender_micros: of(|sample| sample.appender_micros),
            p50_millis: of(|sample| sample.p50_millis),
            p99_millis: of(|sample| sample.p99_millis),
            p999_millis: of(|sample| sample.p999_millis),
            mebibytes: of(|sample| sample.mebibytes),
        }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A program that prints its results line by line, and ends when dropped.
pub struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().expect("cannot start the load");
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// `gantry bench` with these arguments.
    pub fn bench(contestant: &Contestant, arguments: &str) -> Self {
        let name_server = contestant.name_server.address().to_string();
        Self::start(
            Command::from(GANTRY.command())
                .args(["bench", "-o", "json", "-n", &name_server])
                .args(arguments.split(' ')),
        )
    }

    /// The next line, with the brokers' cost since the call: CPU time, and the most memory.
    async fn line(&mut self, contestant: &mut Contestant) -> (String, Duration, f64) {
        let before = contestant.usage();
        let mut most = before.anonymous_bytes;
        loop {
            let line = tokio::time::timeout(SAMPLING, self.lines.next_line()).await;
            let usage = contestant.usage();
            most = most.max(usage.anonymous_bytes);
            if let Ok(line) = line {
                let line = line.unwrap().expect("the load failed");
                return (line, usage.cpu - before.cpu, most as f64 / f64::from(1 << 20));
            }
        }
    }

    /// Waits for the end, which includes reading the messages back.
    pub async fn finish(mut self, contestant: &mut Contestant) -> Sample {
        let appender_before = contestant.appender_cpu();
        let (line, cpu, mebibytes) = self.line(contestant).await;
        let appender_cpu = contestant.appender_cpu() - appender_before;
        let figures: Value = serde_json::from_str(&line).unwrap();
        let mut latency = figures["latencyMillis"].clone();
        while let Some(line) = self.lines.next_line().await.unwrap() {
            let later: Value = serde_json::from_str(&line).unwrap();
            if later["phase"] == "deliver" {
                latency = later["latencyMillis"].clone();
            }
        }
        assert!(self.child.wait().await.unwrap().success(), "the load failed");
        let number = |value: &Value| value.as_f64().unwrap();
        Sample {
            rate: number(&figures["messagesPerSecond"]),
            cpu_micros: cpu.as_secs_f64() * 1e6 / number(&figures["messages"]),
            appender_micros: appender_cpu.as_secs_f64() * 1e6 / number(&figures["messages"]),
            p50_millis: number(&latency["p50"]),
            p99_millis: number(&latency["p99"]),
            p999_millis: number(&latency["p999"]),
            mebibytes,
        }
    }
}

pub async fn bench(contestant: &mut Contestant, arguments: &str) -> Sample {
    Running::bench(contestant, arguments).finish(contestant).await
}

/// Sends with Apache's Java client to the queues of an existing `topic`, and checks that they have grown by as much.
pub async fn java(contestant: &mut Contestant, topic: &str, size: usize, period: Duration, runs: usize) -> Sample {
    let (home, broker) = (Scratch::new("load"), connect(contestant.address()).await);
    let stored = async || futures::future::try_join_all((0..8).map(|queue| broker.max_offset(topic, queue))).await;
    let before: u64 = stored().await.unwrap().iter().sum();
    let mut command = Command::new("java");
    command.arg(format!("-Duser.home={}", home.path().display())).arg("-cp").arg(built("java-5.5").join("lib/*"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/benchmarks/speed/Load.java"));
    command.args([contestant.name_server.address().to_string(), topic.into()]);
    let mut load = Running::start(command.args([size.to_string(), period.as_millis().to_string()]));
    let (mut samples, mut sent) = (Vec::new(), 0);
    for _ in 0..JAVA_WARM_UP + runs {
        let start = Instant::now();
        let (line, cpu, mebibytes) = load.line(contestant).await;
        let total: u64 = line.parse().unwrap();
        let messages = (total - std::mem::replace(&mut sent, total)) as f64;
        let (rate, cpu_micros) = (messages / start.elapsed().as_secs_f64(), cpu.as_secs_f64() * 1e6 / messages);
        samples.push(Sample { rate, cpu_micros, mebibytes, ..Sample::default() });
    }
    drop(load);
    gantry_harness::eventually("the queues to hold what was sent", async || {
        anyhow::ensure!(stored().await?.iter().sum::<u64>() - before >= sent);
        Ok(())
    })
    .await;
    Sample::median(&samples[JAVA_WARM_UP..])
}

/// Sends with Apache's Java gRPC client, and receives and acknowledges as many messages. Gives the cost of each.
///
/// The client is a JVM too, so both products get the whole warm-up.
pub async fn grpc(contestant: &mut Contestant, options: &Options) -> [Sample; 2] {
    const NAME: &str = "Grpc";
    let (home, broker) = (Scratch::new("load"), connect(contestant.address()).await);
    broker.put_topic(&TopicConfig::new(NAME, 8)).await.unwrap();
    broker.put_group_config(&GroupConfig::new(NAME)).await.unwrap();
    let mut command = Command::new("java");
    command.arg(format!("-Duser.home={}", home.path().display())).arg("-cp").arg(built("grpc-java").join("lib/*"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/benchmarks/speed/GrpcLoad.java"));
    let period = Duration::from_secs_f64(options.seconds).as_millis().to_string();
    let mut load = Running::start(command.args([&contestant.grpc_address().to_string(), NAME, NAME, &period]));
    load.line(contestant).await;

    let warm = Instant::now() + Duration::from_secs_f64(options.warm_up);
    let (mut phases, mut totals) = ([Vec::new(), Vec::new()], [0, 0]);
    while phases[0].len() < options.runs {
        let counts = Instant::now() >= warm;
        for (samples, total) in phases.iter_mut().zip(&mut totals) {
            let start = Instant::now();
            let (line, cpu, mebibytes) = load.line(contestant).await;
            let messages: u64 = line.parse().unwrap();
            *total += messages;
            let rate = messages as f64 / start.elapsed().as_secs_f64();
            let cpu_micros = cpu.as_secs_f64() * 1e6 / messages as f64;
            eprintln!("{}, gRPC: {rate:.0}/s, {cpu_micros:.1} µs, {mebibytes:.0} MiB", contestant.product);
            samples.extend(counts.then_some(Sample { rate, cpu_micros, mebibytes, ..Sample::default() }));
        }
    }
    drop(load);
    assert!(totals[1] >= totals[0], "of {} messages, only {} were acknowledged", totals[0], totals[1]);
    phases.map(|samples| Sample::median(&samples))
}
