//! `storage.size` on a volume that is larger, as a directory on a node's disk is.

use std::process::Command;

use gantry_harness::{Calls, Cluster, eventually, http_get};
use gantry_protocol::code::response;

use crate::{BROKER_A, FIRST, GANTRY, SECOND, TOPIC};

#[tokio::test]
async fn a_group_stops_taking_sends_before_any_member_outgrows_its_size() {
    let mut cluster = Cluster::start(GANTRY, "{broker: {replicas: 2, storage: {size: 128Mi}}}").await;
    cluster.create_topic(TOPIC, 4).await;
    let (client, mebibyte) = (cluster.client(BROKER_A).await, "x".repeat(1 << 20));
    let shows_size = async || {
        let (_, page) = http_get(cluster.metrics_address(), "/metrics").await?;
        let totals = page.lines().filter(|line| line.starts_with("gantry_broker_disk_total_bytes"));
        anyhow::ensure!(totals.filter(|line| line.ends_with(" 134217728")).count() == 2);
        Ok(())
    };
    eventually("both members to show their size", shows_size).await;

    let mut taken = 0;
    let refusal = loop {
        match client.send_text(TOPIC, 0, &mebibyte).await {
            Ok(_) => taken += 1,
            Err(error) => break error,
        }
        assert!(taken < 128);
    };
    // The key index takes up to 20 MB, and the headroom is 16 MiB.
    assert!(taken > 80, "after {taken} MiB: {refusal}");
    assert!(refusal.code() == Some(response::SERVICE_NOT_AVAILABLE) && refusal.to_string().contains("storage.size"));
    cluster.wait_until_whole().await;
    for member in [FIRST, SECOND] {
        let du = Command::new("du").arg("-sm").arg(cluster.data().join(member)).output().unwrap();
        let used: u64 = String::from_utf8(du.stdout).unwrap().split('\t').next().unwrap().parse().unwrap();
        assert!(used <= 128, "{member} takes {used} MiB");
    }
}
