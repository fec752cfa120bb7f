//! What the archive costs a broker, and how near restores and cold reads come to a plain download. The S3 server runs on
//! the same machine, and is also reached through relays that stand in for a network and for another machine.
//!
//! `make bench-archive`

mod link;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gantry_harness::{Cluster, Gantry, S3Server, Scratch, Usage, http_get, until};
use serde_json::{Value, json};

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));
const MEMBER: &str = "demo-broker-a-0";
const ROUNDS: usize = 3;
/// The rate of sends drifts by more than the archive costs, so each round is compared within itself.
const SEND_ROUNDS: usize = 9;
const MIB: f64 = (1 << 20) as f64;

/// One member. Unless `spec` says otherwise it waits for no disk, so that nothing hides the archive's cost.
async fn cluster(s3: &S3Server, mut spec: Value, config: Value) -> Cluster {
    let keys = s3.keys_dir();
    let given = ["archive", "source"].into_iter().filter(|field| !spec[field].is_null());
    let arguments = Vec::from_iter(given.flat_map(|field| [format!("--{field}-keys"), keys.clone()]));
    let flush = spec["broker"]["flushDiskType"].as_str().unwrap_or("ASYNC_FLUSH");
    spec["broker"] = json!({"replicas": 1, "flushDiskType": flush, "storage": {"size": "20Gi"}, "config": config});
    let mut cluster = Cluster::launch(GANTRY, &spec.to_string(), &Vec::from_iter(arguments.iter().map(String::as_str)));
    until("the cluster to be ready", || cluster.process().log().contains("is ready")).await;
    cluster
}

fn usage(cluster: &Cluster) -> Usage {
    Usage::of(cluster.pid(MEMBER).unwrap())
}

/// The first phase of `gantry bench`.
async fn load(cluster: &Cluster, arguments: &str) -> Value {
    let arguments = Vec::from_iter(["bench", "-o", "json"].into_iter().chain(arguments.split(' ')));
    serde_json::from_str(cluster.run(&arguments).await.output().lines().next().unwrap()).unwrap()
}

async fn metric(cluster: &Cluster, name: &str) -> f64 {
    let (_, page) = http_get(cluster.metrics_address(), "/metrics").await.unwrap();
    page.lines()
        .filter(|line| line.starts_with(name))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Archive {
    None,
    /// The S3 server works on the broker's cores and disk.
    Stored,
    /// The broker does all of its own work, as it would for an S3 server on another machine.
    Dropped,
}

/// Messages a second, the broker's and the S3 server's CPU for each in microseconds, and the seconds until all are archived.
async fn sends(arguments: &str, flush: &str, archive: Archive) -> [f64; 4] {
    let s3 = S3Server::start().await;
    let mut spec = if archive == Archive::None { json!({}) } else { json!({"archive": s3.location("demo")}) };
    if archive == Archive::Dropped {
        spec["archive"]["endpoint"] = link::dropping_segments(&s3.endpoint()).into();
    }
    spec["broker"] = json!({"flushDiskType": flush});
    let mut cluster = cluster(&s3, spec, json!({})).await;
    let before = (usage(&cluster).cpu, s3.process.usage().cpu);
    let figures = load(&cluster, &format!("send --no-read-back --seconds 5 {arguments}")).await;
    let ended = Instant::now();
    if archive != Archive::None {
        cluster.wait_until_archived().await;
    }
    let each = |cpu: Duration| cpu.as_secs_f64() * 1e6 / figures["messages"].as_f64().unwrap();
    let (broker, server) = (each(usage(&cluster).cpu - before.0), each(s3.process.usage().cpu - before.1));
    [figures["messagesPerSecond"].as_f64().unwrap(), broker, server, ended.elapsed().as_secs_f64()]
}

/// The lowest, the median and the highest.
fn spread(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|at| figures[at])
}

async fn compare_sends(wants: impl Fn(&str) -> bool) {
    println!("| Sends | Archive | A second | Ratio | Broker's CPU each | S3 server's | All archived after |");
    println!("|---|---|---|---|---|---|---|");
    for (part, label, arguments, flush) in [
        ("small", "128 B", "--size 128", "ASYNC_FLUSH"),
        ("large", "1 KiB", "--size 1024", "ASYNC_FLUSH"),
        ("synced", "1 KiB, SYNC_FLUSH, 32 in flight", "--in-flight 8", "SYNC_FLUSH"),
        ("steady", "1 KiB, 20,000 a second", "--rate 20000", "ASYNC_FLUSH"),
    ] {
        if !wants(part) {
            continue;
        }
        let mut runs = [Archive::None, Archive::Dropped, Archive::Stored].map(|archive| (archive, Vec::new()));
        for _ in 0..SEND_ROUNDS {
            for (archive, rounds) in &mut runs {
                rounds.push(sends(arguments, flush, *archive).await);
            }
        }
        for (archive, rounds) in &runs {
            let [rate, cpu, server_cpu, lag] = [0, 1, 2, 3].map(|at| spread(rounds.iter().map(|it| it[at]))[1]);
            let [low, ratio, high] = spread(rounds.iter().zip(&runs[0].1).map(|(with, without)| with[0] / without[0]));
            let ratio = format!("{ratio:.2} ({low:.2} to {high:.2})");
            println!("| {label} | {archive:?} | {rate:.0} | {ratio} | {cpu:.1} µs | {server_cpu:.1} µs | {lag:.1} s |");
        }
    }
}

/// In MiB a second, of every segment, three at a time as a restore takes them. They are synced to `disk`, or discarded.
fn plain_download(s3: &S3Server, endpoint: &str, path: &str, disk: Option<&Scratch>) -> f64 {
    let listed = |dir: &Path| Vec::from_iter(std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
    let bucket = s3.bucket_dir();
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--parallel",
        "--parallel-max",
        "3",
        "--write-out",
        "%{size_download}\n",
    ]);
    curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
    curl.args(["--user", &S3Server::KEYS.map(|(_, key)| key).join(":")]).stderr(Stdio::null());
    let files = listed(&bucket.join(path).join("broker-a/log"));
    for (number, object) in files.iter().flat_map(|file| listed(file)).enumerate() {
        let name = object.strip_prefix(&bucket).unwrap().display();
        curl.arg("--output").arg(disk.map_or("/dev/null".into(), |disk| disk.join(number.to_string())));
        curl.arg(format!("{endpoint}/{}/{name}", S3Server::BUCKET));
    }
    rustix::fs::sync();
    let began = Instant::now();
    let output = curl.output().expect("cannot run curl");
    assert!(output.status.success(), "{output:?}");
    disk.inspect(|_| rustix::fs::sync());
    let bytes: f64 = String::from_utf8_lossy(&output.stdout).lines().map(|size| size.parse::<f64>().unwrap()).sum();
    bytes / MIB / began.elapsed().as_secs_f64()
}

/// The S3 server as a cluster reaches it.
struct Reach<'a> {
    s3: &'a S3Server,
    endpoint: String,
    label: &'static str,
}

impl Reach<'_> {
    fn location(&self, path: &str) -> Value {
        let mut location = self.s3.location(path);
        location["endpoint"] = self.endpoint.as_str().into();
        location
    }

    async fn archive_of(&self, path: &str, messages: u64, config: Value) -> Cluster {
        let mut cluster = cluster(self.s3, json!({"archive": self.location(path)}), config).await;
        load(&cluster, &format!("send --no-read-back --count {messages}")).await;
        cluster.wait_until_archived().await;
        cluster
    }

    fn row(&self, work: &str, rate: f64, plain: f64, cluster: &Cluster) {
        let (label, memory) = (self.label, usage(cluster).anonymous_bytes >> 20);
        println!("| {work} | {label} | {rate:.0} | {plain:.0} | {:.2} | {memory} MiB |", rate / plain);
    }

    async fn compare_restore(&self, path: &str) {
        let download = |disk: Option<&Scratch>| plain_download(self.s3, &self.endpoint, path, disk);
        let saved = download(Some(&Scratch::new("download")));
        rustix::fs::sync();
        let began = Instant::now();
        let restored = cluster(self.s3, json!({"source": {"archive": self.location(path)}}), json!({})).await;
        let seconds = began.elapsed().as_secs_f64();
        let rate = metric(&restored, "gantry_broker_log_size_bytes").await / MIB / seconds;
        self.row("Restore, from the start until it serves; the download is saved", rate, saved, &restored);
        self.row("The same; the download is discarded", rate, download(None), &restored);
    }

    async fn compare_pulls(&self, path: &str, messages: u64) {
        let config = json!({"mappedFileSizeCommitLog": 32 << 20, "gantryMaxLogBytes": 1});
        let cluster = self.archive_of(path, messages, config).await;
        tokio::time::sleep(Duration::from_secs(6)).await;
        let plain = plain_download(self.s3, &self.endpoint, path, None);
        let size = metric(&cluster, "gantry_broker_log_end_bytes").await / MIB;
        let figures = load(&cluster, "pull --seconds 5").await;
        let rate = figures["messagesPerSecond"].as_f64().unwrap() * size / messages as f64;
        self.row(&format!("Pulls from an archive of {size:.0} MiB"), rate, plain, &cluster);
    }
}

async fn compare_reads() {
    let s3 = S3Server::start().await;
    let near = Reach { s3: &s3, endpoint: s3.endpoint(), label: "Loopback" };
    let far = Reach { s3: &s3, endpoint: link::across_a_network(&s3.endpoint()), label: "1 Gbit/s, 20 ms" };
    println!("\n| Work | Link | MiB a second | Plain download | Ratio | Broker's memory |\n|---|---|---|---|---|---|");
    // In one log file, so that a restore needs all of it.
    drop(near.archive_of("whole", 1_500_000, json!({"mappedFileSizeCommitLog": 2_000_000_000})).await);
    for _ in 0..ROUNDS {
        near.compare_restore("whole").await;
    }
    far.compare_restore("whole").await;
    near.compare_pulls("small", 300_000).await;
    near.compare_pulls("large", 3_000_000).await;
    far.compare_pulls("far", 1_000_000).await;
}

#[tokio::main]
async fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == part);
    compare_sends(|part| wants("sends") || wants(part)).await;
    if wants("reads") {
        compare_reads().await;
    }
}
