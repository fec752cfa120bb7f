//! The work that each contestant is given.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use gantry_harness::{Usage, eventually_within};
use rustix::fs::{Advice, fadvise};
use tokio::time::sleep;

use crate::contestant::{Contestant, Product, Setup};
use crate::load::{self, Running, Sample, bench, median};
use crate::results::{Results, Unit};
use crate::{Options, appends, ceiling, defaults};

// Titles and loads.
pub const SMALL: (&str, &str) = ("Sends of 128 B", "send --size 128");
pub const LARGE: (&str, &str) = ("Sends of 1 KiB", "send --topic Large");
pub const SINGLE: (&str, &str) = ("One request at a time", "send --connections 1 --in-flight 1");
pub const CROWD: (&str, &str) = ("256 connections, one request each", "send --connections 256 --in-flight 1");
pub const PULLS: (&str, &str) = ("Pulls of 1 KiB", "pull --topic Pulled --in-flight 8");

const STEADY: &str = "send --topic Delivered --rate 20000 --consume";
const FILL_PULLED: &str = "send --topic Pulled --count 500000";
const MANY_QUEUES: &str = "--topic Many --topics 100 --queues 100";
const IDLE: Duration = Duration::from_secs(10);
/// Long enough for either broker to note how far its files are safe.
const SETTLING: Duration = Duration::from_secs(5);
/// What a message of 1 KiB takes in the log, roughly.
const RECORD_BYTES: u64 = 1225;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// One broker under ASYNC_FLUSH
    Alone,
    /// A master and a slave
    Pair,
    /// Gantry as the operator runs it: three members, synced and with users
    Defaults,
    /// Gantry's client threads: without coalescing, and two that share the locks
    Threads,
    /// Apache's Java gRPC client against one broker, which for Apache is its proxy in local mode
    Grpc,
    /// A long log: restarts, and reads from the disk
    Backlog,
    /// What the machine allows: a server that stores nothing, and bare writes to a file
    Limits,
}

pub struct Bench<'a> {
    pub options: &'a Options,
    pub results: Results,
}

impl Bench<'_> {
    pub async fn run(&mut self, stage: Stage) {
        for &product in &self.options.products {
            match stage {
                Stage::Alone => self.alone(product).await,
                Stage::Pair => self.pair(product).await,
                Stage::Grpc => self.grpc(product).await,
                Stage::Backlog => self.backlog(product).await,
                Stage::Defaults if product == Product::Gantry => {
                    defaults::measure(&mut self.results, self.options).await
                }
                Stage::Threads if product == Product::Gantry => self.threads().await,
                Stage::Defaults | Stage::Threads | Stage::Limits => {}
            }
        }
        if stage == Stage::Limits {
            ceiling::measure(&mut self.results, self.options).await;
            appends::compare(&mut self.results, self.options.runs);
        }
    }

    async fn alone(&mut self, product: Product) {
        let mut it = self.warmed_up(product, Setup::ALONE).await;
        let small = self.rate(&mut it, SMALL).await;
        let large = self.rate(&mut it, LARGE).await;
        self.results.add("Anonymous memory under that load", Unit::Mebibytes, product, large.mebibytes);
        self.rate(&mut it, SINGLE).await;
        let crowd = self.rate(&mut it, CROWD).await;
        bench(&mut it, FILL_PULLED).await;
        self.rate(&mut it, PULLS).await;
        let delivery = self.measure(&mut it, STEADY).await;
        self.results.add("CPU a message at 20,000/s, sent and consumed", Unit::Micros, product, delivery.cpu_micros);
        self.results.add("Send to delivery at 20,000/s, median", Unit::Millis, product, delivery.p50_millis);
        self.results.add("Send to delivery at 20,000/s, p99", Unit::Millis, product, delivery.p99_millis);
        self.results.add("Send to delivery at 20,000/s, p99.9", Unit::Millis, product, delivery.p999_millis);
        for (size, title) in
            [(128, "Sends of 128 B from the Java client"), (1024, "Sends of 1 KiB from the Java client")]
        {
            let period = Duration::from_secs_f64(self.options.seconds);
            let sample = load::java(&mut it, "Large", size, period, self.options.runs).await;
            self.results.add_rate(title, product, sample);
        }
        bench(&mut it, &format!("send --size 128 --seconds 10 --no-read-back {MANY_QUEUES}")).await;
        let many =
            self.rate(&mut it, ("Sends of 128 B to 10,000 queues", &format!("send --size 128 {MANY_QUEUES}"))).await;
        if product == Product::Apache {
            return;
        }
        let title = "CPU a message on the appender's thread, at 128 B and at 1 KiB";
        self.results.compare(title, Unit::Micros, small.appender_micros, large.appender_micros);
        self.results.compare("Rate at 8 and at 10,000 queues", Unit::PerSecond, small.rate, many.rate);
        let fewer = self.measure(&mut it, "send --size 128 --topic Fewer --topics 10 --queues 100").await;
        self.results.compare(
            "CPU a message at 1,000 and at 10,000 queues",
            Unit::Micros,
            fewer.cpu_micros,
            many.cpu_micros,
        );
        let throng = self.measure(&mut it, "send --connections 2560 --in-flight 1").await;
        let title = |what| format!("{what} at 256 and at 2,560 connections");
        self.results.compare(&title("CPU a message"), Unit::Micros, crowd.cpu_micros, throng.cpu_micros);
        self.results.compare(&title("Memory"), Unit::Mebibytes, crowd.mebibytes, throng.mebibytes);
        self.idle(&mut it).await;
    }

    async fn idle(&mut self, it: &mut Contestant) {
        sleep(IDLE).await;
        let mut usage = || [("broker", it.usage()), ("name server", it.name_server.process().usage())];
        let before = usage();
        sleep(IDLE).await;
        for ((name, before), (_, Usage { cpu, anonymous_bytes })) in before.into_iter().zip(usage()) {
            let percent = 100.0 * (cpu - before.cpu).div_duration_f64(IDLE);
            let mebibytes = anonymous_bytes >> 20;
            self.results.remark(format!(
                "Idle after all that, the {name} holds {mebibytes} MiB and uses {percent:.1}% of a core."
            ));
        }
    }

    async fn pair(&mut self, product: Product) {
        let mut it = self.warmed_up(product, Setup::SYNC_PAIR).await;
        self.rate(&mut it, ("SYNC_MASTER and SYNC_FLUSH with a slave, 1 KiB", "send")).await;
        drop(it);
        if product == Product::Gantry {
            let mut rates = [0.0; 2];
            for (rate, role) in rates.iter_mut().zip(["ASYNC_MASTER", "SYNC_MASTER"]) {
                let mut it = self.warmed_up(product, Setup { role, has_slave: true, ..Setup::ALONE }).await;
                *rate = self.measure(&mut it, "send").await.rate;
            }
            self.results.compare(
                "Rate of ASYNC_MASTER and of SYNC_MASTER, with a slave",
                Unit::PerSecond,
                rates[0],
                rates[1],
            );
        }
    }

    async fn threads(&mut self) {
        let with = |settings| Setup { settings, ..Setup::ALONE };
        let mut steady = Vec::new();
        for setup in [with(&["gantryCoalesceMicros=0"]), Setup::ALONE] {
            let mut it = self.warmed_up(Product::Gantry, setup).await;
            steady.push(self.measure(&mut it, STEADY).await);
        }
        let (without, by_default) = (steady[0], steady[1]);
        let title = |what| format!("{what} at 20,000/s, without coalescing and with");
        self.results.compare(&title("CPU a message"), Unit::Micros, without.cpu_micros, by_default.cpu_micros);
        self.results.compare(&title("Median delivery"), Unit::Millis, without.p50_millis, by_default.p50_millis);
        self.results.compare(&title("p99 of delivery"), Unit::Millis, without.p99_millis, by_default.p99_millis);

        let mut costs = Vec::new();
        for settings in [&["gantryClientThreads=1"], &["gantryClientThreads=2"]] {
            let mut it = self.warmed_up(Product::Gantry, with(settings)).await;
            bench(&mut it, FILL_PULLED).await;
            costs.push([self.measure(&mut it, SMALL.1).await, self.measure(&mut it, PULLS.1).await]);
        }
        for (place, work) in ["a send of 128 B", "a pulled message"].into_iter().enumerate() {
            let title = format!("CPU for {work}, with one client thread and with two");
            self.results.compare(&title, Unit::Micros, costs[0][place].cpu_micros, costs[1][place].cpu_micros);
        }
    }

    async fn grpc(&mut self, product: Product) {
        let mut it = Contestant::start_for_grpc(product).await;
        let [sends, receives] = load::grpc(&mut it, self.options).await;
        self.results.add_rate("gRPC sends of 1 KiB from the Java client", product, sends);
        self.results.add_rate("gRPC receives of 1 KiB, each with its ack", product, receives);
        let mebibytes = sends.mebibytes.max(receives.mebibytes);
        self.results.add("Anonymous memory under that gRPC load", Unit::Mebibytes, product, mebibytes);
    }

    async fn backlog(&mut self, product: Product) {
        let mut it = Contestant::start(product, Setup::ALONE).await;
        let (whole, size) = ((self.options.backlog_gib << 30) / RECORD_BYTES, self.options.backlog_gib);
        let fill = |count| format!("send --topic Backlog --batch 64 --in-flight 2 --no-read-back --count {count}");
        bench(&mut it, &format!("send --count 100000 {MANY_QUEUES}")).await;
        bench(&mut it, &fill(whole / 10)).await;
        let short = if product == Product::Gantry { Some(self.restart(&mut it).await) } else { None };
        bench(&mut it, &fill(whole - whole / 10)).await;
        let (seconds, mebibytes) = self.restart(&mut it).await;
        let title = format!("Serving after kill -9, with {size} GiB and 10,000 queues");
        self.results.add(&title, Unit::Seconds, product, seconds);
        let Some(short) = short else { return };
        let title = |what| format!("{what} after a restart, with a tenth of that log and with all");
        self.results.compare(&title("Time"), Unit::Seconds, short.0, seconds);
        self.results.compare(&title("Memory"), Unit::Mebibytes, short.1, mebibytes);

        let sends = "send --rate 20000 --no-read-back";
        it.kill().await;
        evict(&it.store().join("commitlog"));
        it.revive().await;
        wait_until_idle(&mut it).await;
        let quiet = self.measure(&mut it, sends).await;
        let seconds = self.options.seconds * self.options.runs as f64 + 1.0;
        let reader =
            Running::bench(&it, &format!("pull --topic Backlog --connections 1 --in-flight 8 --seconds {seconds}"));
        let busy = self.measure(&mut it, sends).await;
        let rate = reader.finish(&mut it).await.rate;
        let title = format!("p99 of sends at 20,000/s, alone and beside a consumer of the cold log ({rate:.0}/s)");
        self.results.compare(&title, Unit::Millis, quiet.p99_millis, busy.p99_millis);
    }

    /// Kills the broker just after a load on every queue. Returns the seconds until it serves, and its memory then.
    async fn restart(&mut self, it: &mut Contestant) -> (f64, f64) {
        // Otherwise the time depends more on how far the disk trails the filling than on the length of the log.
        rustix::fs::sync();
        sleep(SETTLING).await;
        let mut times = Vec::new();
        for _ in 0..self.options.runs {
            bench(it, &format!("send --count 50000 --no-read-back {MANY_QUEUES}")).await;
            it.kill().await;
            times.push(it.revive().await.as_secs_f64());
        }
        (median(times), it.usage().anonymous_bytes as f64 / f64::from(1 << 20))
    }

    async fn warmed_up(&self, product: Product, setup: Setup) -> Contestant {
        let mut it = Contestant::start(product, setup).await;
        let seconds = if product == Product::Apache { self.options.warm_up } else { 2.0 };
        bench(&mut it, &format!("send --size 128 --seconds {seconds}")).await;
        it
    }

    async fn rate(&mut self, it: &mut Contestant, (title, arguments): (&str, &str)) -> Sample {
        let sample = self.measure(it, arguments).await;
        self.results.add_rate(title, it.product, sample);
        sample
    }

    async fn measure(&self, it: &mut Contestant, arguments: &str) -> Sample {
        let mut samples = Vec::new();
        for _ in 0..self.options.runs {
            // No run pays for writing out what an earlier one left in memory.
            rustix::fs::sync();
            let sample = bench(it, &format!("{arguments} --seconds {}", self.options.seconds)).await;
            eprintln!("{}, {arguments}: {sample:.2?}", it.product);
            samples.push(sample);
        }
        Sample::median(&samples)
    }
}

/// After a restart a broker may still be building its key index, which slows sends as a reader of the cold log does.
async fn wait_until_idle(it: &mut Contestant) {
    eventually_within(Duration::from_secs(300), "the broker to be idle", async || {
        let before = it.usage().cpu;
        sleep(Duration::from_secs(2)).await;
        ensure!(it.usage().cpu - before < Duration::from_millis(100), "it is busy");
        Ok(())
    })
    .await;
}

/// Drops a directory's files from the page cache. No process may have them mapped.
fn evict(directory: &Path) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let file = File::open(entry.unwrap().path()).unwrap();
        file.sync_all().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
}
