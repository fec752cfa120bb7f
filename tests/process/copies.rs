//! Older copies of a volume, survivors that hold everything, set-aside tails, and restarts without a controller.

use std::fs;
use std::process::Command;

use gantry_harness::{Calls, Cluster, Process, Signal, eventually, http_get, is_running, numbered, settles, until};

use crate::promotion::diverged;
use crate::stuck::force_the_second;
use crate::{BROKER_A, FIRST, GANTRY, SECOND, THIRD, TOPIC, assert_members_hold, cluster};

const PAIR: &str = "{broker: {replicas: 2, minInSyncReplicas: 1}, failover: {detectAfterSeconds: 2}}";
const TWO_OF_TWO: &str = "{broker: {replicas: 2, minInSyncReplicas: 2}}";
const TWO_OF_THREE: &str = "{broker: {replicas: 3, minInSyncReplicas: 2}}";

/// Copies a member's volume as it is at one moment.
async fn snapshot(cluster: &Cluster, member: &str) {
    cluster.signal(member, Signal::STOP).await;
    let (volume, copy) = (cluster.data().join(member), cluster.data().with_file_name(format!("{member}.snapshot")));
    assert!(Command::new("cp").args(["-a", "--sparse=always"]).args([volume, copy]).status().unwrap().success());
    cluster.signal(member, Signal::CONT).await;
}

/// Puts the snapshot in the place of a volume that was taken away, and lets the member start.
fn restore(cluster: &Cluster, member: &str) {
    let away = cluster.data().with_file_name(member);
    fs::remove_dir_all(&away).unwrap();
    fs::rename(cluster.data().with_file_name(format!("{member}.snapshot")), away).unwrap();
    cluster.bring_back(member);
}

/// Ends everything at one moment, and starts `gantry up` again with these members away.
async fn restart_without(cluster: &mut Cluster, members: &[&str]) {
    cluster.process().signal(Signal::STOP);
    for member in members {
        cluster.take_away(member).await;
    }
    cluster.crash().await;
    cluster.restart();
}

async fn wait_until_stuck(cluster: &mut Cluster, reason: &str) {
    cluster.wait_for(reason, |status| status.holds("Stuck").is_some_and(|it| it.reason == reason)).await;
}

pub async fn metric(cluster: &Cluster, member: &str, name: &str) -> anyhow::Result<Option<u64>> {
    let page = http_get(cluster.metrics_address(), "/metrics").await?.1;
    let line = page.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(member));
    Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()))
}

#[tokio::test]
async fn an_older_copy_that_starts_first_after_a_restart_of_everything_waits_for_the_intact_member() {
    let restore_one = async |older: &str, intact: &str| {
        let (mut cluster, client) = cluster(PAIR).await;
        client.send_numbered(TOPIC, 0..10).await;
        snapshot(&cluster, older).await;
        cluster.wait_until_whole().await;
        client.send_numbered(TOPIC, 10..110).await;
        restart_without(&mut cluster, &[FIRST, SECOND]).await;

        restore(&cluster, older);

        wait_until_stuck(&mut cluster, "WaitingToCompare").await;
        cluster.bring_back(intact);
        assert_eq!(cluster.wait_until_whole().await.groups[0].master.as_deref(), Some(intact));
        assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..110)).await;
        assert!(!cluster.data().join(intact).join("diverged").exists());
    };
    tokio::join!(restore_one(FIRST, SECOND), restore_one(SECOND, FIRST));
}

#[tokio::test]
async fn an_older_copy_is_known_as_such_to_a_controller_that_kept_running() {
    let (mut cluster, client) = cluster("{broker: {replicas: 2}, failover: {detectAfterSeconds: 120}}").await;
    snapshot(&cluster, SECOND).await;
    client.send_numbered(TOPIC, 0..100).await;
    cluster.take_away(SECOND).await;
    cluster.wait_for("the slave to be dropped", |status| status.groups[0].in_sync == [FIRST]).await;
    cluster.bring_back(SECOND);
    cluster.wait_until_whole().await;
    cluster.signal(SECOND, Signal::STOP).await;
    cluster.take_away(FIRST).await;
    cluster.take_away(SECOND).await;

    restore(&cluster, SECOND);

    cluster.client(SECOND).await;
    cluster
        .wait_for("the copy to be found out", |it| it.holds("Stuck").is_some() && it.groups[0].in_sync == [FIRST])
        .await;
    force_the_second(&cluster, &[]).await.failed_with("--accept-data-loss");
    cluster.bring_back(FIRST);
    cluster.wait_until_whole().await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..100)).await;
}

#[tokio::test]
async fn confirmed_messages_that_the_master_lacks_are_cut_only_by_order_and_then_reported() {
    let (mut cluster, client) = cluster(TWO_OF_THREE).await;
    client.send_numbered(TOPIC, 0..10).await;
    for member in [FIRST, SECOND] {
        snapshot(&cluster, member).await;
    }
    cluster.wait_until_whole().await;
    client.send_numbered(TOPIC, 10..30).await;
    assert_members_hold(&cluster, &[THIRD], &numbered(0..30)).await;
    // A clean stop saves the confirm offset. With the controller frozen, the record learns nothing of it.
    cluster.process().signal(Signal::STOP);
    let third = cluster.signal(THIRD, Signal::TERM).await;
    until("the third to stop", || !is_running(third)).await;
    restart_without(&mut cluster, &[FIRST, SECOND, THIRD]).await;
    restore(&cluster, FIRST);
    restore(&cluster, SECOND);
    cluster.wait_for("two older copies to lead", |status| status.holds("Ready").is_some()).await;

    cluster.bring_back(THIRD);

    wait_until_stuck(&mut cluster, "MasterLacksMessages").await;
    assert!(!cluster.data().join(THIRD).join("diverged").exists());
    force_the_second(&cluster, &[]).await.failed_with("--accept-data-loss");
    force_the_second(&cluster, &["--accept-data-loss"]).await.output();
    cluster.wait_until_whole().await;
    settles(Some(20), async || metric(&cluster, THIRD, "gantry_broker_set_aside_messages").await).await;
    until("the notice", || cluster.process().log().contains(&format!("{THIRD} has set part of its log aside"))).await;

    diverged(&cluster, THIRD, &["--resend", "-n", &cluster.name_server().to_string()]).await;
    assert_members_hold(&cluster, &[FIRST, SECOND, THIRD], &numbered(0..30)).await;
    settles(Some(0), async || metric(&cluster, THIRD, "gantry_broker_set_aside_tails").await).await;
}

#[tokio::test]
async fn with_two_of_two_the_slave_replaces_a_lost_master_without_an_order_even_if_it_left_first() {
    let (mut cluster, client) = cluster(TWO_OF_TWO).await;
    client.send_numbered(TOPIC, 0..50).await;
    cluster.take_away(SECOND).await;
    cluster.wait_for("the slave to be dropped", |status| status.groups[0].in_sync == [FIRST]).await;
    restart_without(&mut cluster, &[FIRST]).await;

    cluster.bring_back(SECOND);

    cluster.wait_for("the survivor to lead", |status| status.groups[0].master.as_deref() == Some(SECOND)).await;
    cluster.bring_back_empty(FIRST);
    cluster.wait_until_whole().await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..50)).await;
    assert!(!cluster.process().log().contains("may be lost"));
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 50..51).await;
}

#[tokio::test]
async fn without_a_controller_sends_resume_when_a_slave_has_restarted() {
    let restart_a_slave = async |spec: &str| {
        let (mut cluster, client) = cluster(spec).await;
        client.send_numbered(TOPIC, 0..10).await;
        let (master, volume) = (cluster.client(FIRST).await, cluster.data().join(SECOND));
        until("the slave to know its master", || volume.join("assignment.json").exists()).await;
        cluster.process().signal(Signal::STOP);
        let slave = cluster.signal(SECOND, Signal::TERM).await;
        until("the slave to stop", || !is_running(slave)).await;

        let mut command = GANTRY.command();
        command.args(["broker", "--config"]).arg(volume.join("broker.conf"));
        let _slave = Process::spawn(&mut command, &volume.join("broker.log"));

        eventually("a send", async || Ok(master.send_text(TOPIC, 1, "resumed").await?)).await;
        master.send_numbered(TOPIC, 10..20).await;
        assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
    };
    tokio::join!(restart_a_slave(PAIR), restart_a_slave(TWO_OF_THREE));
}
