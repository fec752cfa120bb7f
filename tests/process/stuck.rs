//! Groups that must not promote anybody by themselves, and what frees them.

use gantry_harness::{Calls, Cluster, Outcome, Signal, bodies, connect, numbered, settles};
use gantry_model::settings::{TopicConfig, perm};
use gantry_protocol::code::response;
use gantry_protocol::header::Pull;

use crate::promotion::diverged;
use crate::{
    BROKER_A, FIRST, GANTRY, GROUP, SECOND, SLOW_DETECTION, TOPIC, assert_members_hold, assert_refused, cluster,
};

const RESYNC: &str = "{failover: {policy: Resync}}";

/// Waits until the group is stuck for this reason, and returns what is said would free it.
pub async fn stuck_on(cluster: &mut Cluster, reason: &str) -> String {
    let status = cluster.wait_for(reason, |status| status.holds("Stuck").is_some_and(|it| it.reason == reason)).await;
    assert!(status.holds("Ready").is_none() && status.groups[0].master.as_deref() != Some(SECOND), "{status:?}");
    status.holds("Stuck").unwrap().message.clone()
}

pub async fn force_the_second(cluster: &Cluster, more: &[&str]) -> Outcome {
    let data = cluster.data().display().to_string();
    GANTRY.run([&["promote", BROKER_A, "--to", SECOND, "--data", &data], more].concat()).await
}

#[tokio::test]
async fn under_resync_consumers_go_on_at_the_slave_and_the_returning_master_takes_in_their_offsets() {
    let (mut cluster, client) = cluster(RESYNC).await;
    client.send_numbered(TOPIC, 0..250).await;
    client.commit_offset(GROUP, TOPIC, 0, 100).await.unwrap();
    settles(Some(100), async || cluster.client(SECOND).await.committed_offset(GROUP, TOPIC, 0).await).await;

    cluster.take_away(FIRST).await;

    assert!(stuck_on(&mut cluster, "WaitingForMaster").await.contains(FIRST));
    let client = cluster.client(BROKER_A).await;
    assert_eq!(bodies(&client.pull(&Pull::new(GROUP, TOPIC, 0, 100)).await.unwrap()), numbered(100..132));
    client.commit_offset(GROUP, TOPIC, 0, 200).await.unwrap();
    assert_refused(client.send_text(TOPIC, 1, "refused").await, response::SERVICE_NOT_AVAILABLE, "no master");

    // What the slave keeps must outlast the slave's process too.
    cluster.kill(SECOND).await;
    cluster.client(SECOND).await;
    cluster.bring_back(FIRST);

    cluster.wait_for_master(FIRST).await;
    assert_eq!(cluster.client(FIRST).await.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(200));
    assert_eq!(cluster.client(SECOND).await.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(200));
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 250..251).await;
}

#[tokio::test]
async fn a_group_long_without_a_master_leaves_the_write_routes_except_for_ordered_topics() {
    let (mut cluster, client) = cluster(RESYNC).await;
    client.put_topic(&TopicConfig { order: true, ..TopicConfig::new("Ordered", 4) }).await.unwrap();
    let routes = connect(cluster.name_server()).await;
    let permission = async |topic| routes.route(topic).await.map(|route| route.map(|route| route.queue_datas[0].perm));

    cluster.take_away(FIRST).await;
    settles(Some(perm::READ), async || permission(TOPIC).await).await;
    assert_eq!(permission("Ordered").await.unwrap(), Some(perm::READ_WRITE));

    // It is in sync, so there is no loss to accept.
    force_the_second(&cluster, &[]).await.output();
    cluster.wait_for_master(SECOND).await;
    settles(Some(perm::READ_WRITE), async || permission(TOPIC).await).await;
}

#[tokio::test]
async fn a_member_with_an_empty_volume_is_not_elected() {
    let (mut cluster, client) = cluster(SLOW_DETECTION).await;
    client.send_numbered(TOPIC, 0..20).await;
    cluster.signal(FIRST, Signal::STOP).await;
    cluster.take_away(SECOND).await;
    cluster.take_away(FIRST).await;

    cluster.bring_back_empty(SECOND);

    cluster.client(SECOND).await;
    assert!(stuck_on(&mut cluster, "WaitingForInSyncMember").await.contains(FIRST));
    cluster.bring_back(FIRST);
    assert_eq!(cluster.wait_until_whole().await.groups[0].master.as_deref(), Some(FIRST));
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
}

#[tokio::test]
async fn a_forced_promotion_says_what_may_be_lost_and_lets_no_new_message_be_skipped() {
    let (mut cluster, client) = cluster("{failover: {detectAfterSeconds: 2}}").await;
    client.send_numbered(TOPIC, 0..10).await;
    assert_members_hold(&cluster, &[SECOND], &numbered(0..10)).await;
    force_the_second(&cluster, &["--accept-data-loss"]).await.failed_with("has a working master");
    cluster.take_away(SECOND).await;
    cluster.wait_for("the slave to be dropped", |status| status.groups[0].in_sync == [FIRST]).await;
    client.send_numbered(TOPIC, 100..105).await;
    client.commit_offset(GROUP, TOPIC, 0, 15).await.unwrap();
    cluster.take_away(FIRST).await;
    cluster.bring_back(SECOND);

    assert!(stuck_on(&mut cluster, "WaitingForInSyncMember").await.contains("force"));
    cluster.client(SECOND).await;
    force_the_second(&cluster, &[]).await.failed_with("--accept-data-loss");

    force_the_second(&cluster, &["--accept-data-loss"]).await.output();

    cluster.wait_for_master(SECOND).await;
    assert!(cluster.process().log().contains("may be lost"));
    let client = cluster.client(BROKER_A).await;
    client.send_numbered(TOPIC, 10..20).await;
    // A consumer that had read all 15 knows nothing of the loss. It commits that, and asks for the next.
    client.commit_offset(GROUP, TOPIC, 0, 15).await.unwrap();
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(10));
    let pulled = client.pull(&Pull::new(GROUP, TOPIC, 0, 15)).await.unwrap();
    assert_eq!((pulled.code, pulled.position.next_offset), (response::PULL_OFFSET_MOVED, 10));

    cluster.bring_back(FIRST);
    cluster.wait_until_whole().await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
    diverged(&cluster, FIRST, &["--resend", "-n", &cluster.name_server().to_string()]).await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered((0..20).chain(100..105))).await;
}

#[tokio::test]
async fn a_lost_record_is_made_anew_from_the_longest_log() {
    let (mut cluster, client) = cluster("{failover: {detectAfterSeconds: 2}}").await;
    client.send_numbered(TOPIC, 0..10).await;
    cluster.take_away(FIRST).await;
    let epoch = cluster.wait_for_master(SECOND).await.groups[0].epoch;
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 10..20).await;
    cluster.crash().await;

    std::fs::remove_file(cluster.data().join("broker-a.record.json")).unwrap();
    cluster.bring_back(FIRST);
    cluster.restart();

    let group = cluster.wait_until_whole().await.groups.remove(0);
    assert!(group.master.as_deref() == Some(SECOND) && group.epoch >= epoch + 1000, "{group:?}");
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
}
