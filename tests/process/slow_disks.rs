//! Members whose disks hang or are slow. The simulator holds the rules to their times; these tests only print them.

use std::time::{Duration, Instant};

use gantry_harness::{Calls, Cluster, eventually, numbered, settles};

use crate::copies::metric;
use crate::{BROKER_A, FIRST, GANTRY, SECOND, THIRD, TOPIC, assert_members_hold};

const TWO_OF_THREE: &str = "{broker: {replicas: 3, minInSyncReplicas: 2}}";
const FOR_EVER: Duration = Duration::from_secs(3600);
const SLOW: Duration = Duration::from_millis(2500);

async fn cluster(spec: &str) -> Cluster {
    let cluster = Cluster::start_with_slow_disks(GANTRY, spec).await;
    cluster.create_topic(TOPIC, 4).await;
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 0..10).await;
    cluster
}

/// Sends to the group's address, with a stock client's timeout, until the group takes sends without `member`.
async fn send_until_left_behind(cluster: &Cluster, member: &str, case: &str) {
    let began = Instant::now();
    let send =
        async || cluster.client(BROKER_A).await.with_timeout(Duration::from_secs(3)).send_text(TOPIC, 1, "x").await;
    let load = async {
        loop {
            let _ = send().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let left = eventually(format!("{member} to be left behind"), async || {
        let status = cluster.status().await?;
        anyhow::ensure!(
            status.holds("Ready").is_some() && !status.groups[0].in_sync.contains(&member.into()),
            "{status:?}"
        );
        Ok(send().await?)
    });
    tokio::select! {
        () = load => {}
        _ = left => println!("{case}: sends went on without {member} after {:.1?}", began.elapsed()),
    }
}

#[tokio::test]
async fn a_master_whose_disk_hangs_turns_unready_and_is_replaced() {
    let hang = async |spec: &str| {
        let mut cluster = cluster(spec).await;
        cluster.delay_syncs(FIRST, FOR_EVER);

        send_until_left_behind(&cluster, FIRST, &format!("hung syncs, {spec}")).await;

        assert_eq!(cluster.status().await.unwrap().groups[0].last_change["cause"], "MasterDiskSlow");
        assert_eq!(metric(&cluster, FIRST, "gantry_broker_ready").await.unwrap(), Some(0));
        cluster.client(BROKER_A).await.send_numbered(TOPIC, 10..20).await;
        cluster.delay_syncs(FIRST, Duration::ZERO);
        assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
        cluster.process().assert_running();
    };
    let async_flush = "{broker: {replicas: 2, flushDiskType: ASYNC_FLUSH}}";
    tokio::join!(hang(TWO_OF_THREE), hang(async_flush));
}

#[tokio::test]
async fn a_hung_master_that_stays_is_not_ready_and_a_switchover_blames_its_disk() {
    let mut cluster = cluster("{broker: {replicas: 2}, failover: {policy: Resync}}").await;
    cluster.delay_syncs(FIRST, FOR_EVER);
    let client = cluster.client(BROKER_A).await;
    crate::assert_waits(&client, client.send_text(TOPIC, 1, "x")).await;

    cluster.run(&["switchover", BROKER_A]).await.failed_with("the master's own disk");

    let status = cluster.wait_for("the hang", |it| it.holds("Stuck").is_some_and(|it| it.reason == "MasterDiskHangs"));
    assert!(status.await.holds("Ready").is_none());
    settles(Some(0), async || metric(&cluster, FIRST, "gantry_broker_ready").await).await;
    crate::stuck::force_the_second(&cluster, &[]).await.output();
    cluster.wait_for_master(SECOND).await;
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 10..20).await;
}

#[tokio::test]
async fn a_slow_slave_or_master_is_left_behind() {
    let slow_down = async |member: &str| {
        let cluster = cluster(TWO_OF_THREE).await;
        cluster.delay_syncs(member, SLOW);

        send_until_left_behind(&cluster, member, "slow syncs").await;

        cluster.client(BROKER_A).await.send_numbered(TOPIC, 10..60).await;
        assert!(!cluster.status().await.unwrap().groups[0].in_sync.contains(&member.into()));
    };
    tokio::join!(slow_down(FIRST), slow_down(THIRD));
}

#[tokio::test]
async fn when_all_are_slow_the_roles_stay_as_they_are() {
    let cluster = cluster(TWO_OF_THREE).await;
    let record = || std::fs::read_to_string(cluster.data().join("broker-a.record.json")).unwrap();
    let before = record();
    [FIRST, SECOND, THIRD].into_iter().for_each(|member| cluster.delay_syncs(member, SLOW));

    // Twice as many slow syncs as it takes to leave one slow member behind.
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 10..14).await;

    assert_eq!(record(), before);
}
