//! Gantry with the operator's defaults, under `gantry up`: three members, `SYNC_MASTER`, `SYNC_FLUSH` and users.

use std::time::Duration;

use gantry_harness::{Cluster, Scratch, Usage};
use serde_json::Value;

use crate::Options;
use crate::contestant::{GANTRY, Product};
use crate::load::Sample;
use crate::results::Results;

const USER: &str = "bench";
const SECRET: &str = "for-the-benchmark";

pub async fn measure(results: &mut Results, options: &Options) {
    let files = Scratch::new("acl");
    let acl = files.write("acl.yml", &format!("accounts: [{{accessKey: {USER}, secretKey: {SECRET}, admin: true}}]"));
    let (arguments, keys) =
        (["--acl", acl.to_str().unwrap()], [("GANTRY_ACCESS_KEY", USER), ("GANTRY_SECRET_KEY", SECRET)]);
    let spec = "{auth: {enabled: true}, broker: {replicas: 3, storage: {size: 20Gi}}}";
    let cluster = Cluster::start_with(GANTRY, spec, &arguments, &keys).await;
    let members = [0, 1, 2].map(|ordinal| cluster.pid(&format!("demo-broker-a-{ordinal}")).unwrap());
    let cpu = || members.map(|pid| Usage::of(pid).cpu).iter().sum::<Duration>();
    let (seconds, mut samples) = (options.seconds.to_string(), Vec::new());
    for _ in 0..options.runs {
        let before = cpu();
        let output = cluster.run(&["bench", "send", "-o", "json", "--no-read-back", "--seconds", &seconds]).await;
        let figures: Value = serde_json::from_str(&output.output()).unwrap();
        let number = |name: &str| figures[name].as_f64().unwrap();
        let cpu_micros = (cpu() - before).as_secs_f64() * 1e6 / number("messages");
        samples.push(Sample { rate: number("messagesPerSecond"), cpu_micros, ..Sample::default() });
    }
    results.add_rate("The default three members, with users, 1 KiB", Product::Gantry, Sample::median(&samples));
}
