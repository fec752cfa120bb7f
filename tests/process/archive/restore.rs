//! New clusters that start from an archive.

use std::process::Command;

use gantry_harness::{Calls, Cluster, bodies, numbered, settles};
use gantry_model::now_millis;
use gantry_model::record::sys_flag::TRANSACTION_COMMIT;
use gantry_protocol::header::Pull;
use serde_json::{Value, json};

use super::{Directory, archiving, assert_reads, fill, flip_bit, log_start, moment, push_into_archive, restored, spec};
use crate::waiting::{end, send_half, send_with};
use crate::{BROKER_A, FIRST, GANTRY, GROUP, SECOND, TOPIC};

async fn assert_refused(fields: Value, cause: &str) {
    let mut cluster = Cluster::launch(GANTRY, &spec(fields), &[]);
    assert!(!cluster.process().exited().await.success());
    let log = cluster.process().log();
    assert!(log.lines().last().unwrap().contains(cause), "{log}");
}

#[tokio::test]
async fn a_moment_comes_back_with_its_topics_offsets_ids_timers_and_transactions() {
    let directory = Directory::new();
    let (mut cluster, client) = archiving(&directory).await;
    let old = client.send_text(TOPIC, 0, "m-0").await.unwrap();
    client.send_numbered(TOPIC, 1..5).await;
    client.commit_offset(GROUP, TOPIC, 0, 3).await.unwrap();
    push_into_archive(&client).await;
    let half = send_half(&client, "m-5").await;
    let due = now_millis() + 3_600_000;
    send_with(&client, "timer", &[("TIMER_DELIVER_MS", &due.to_string())]).await.unwrap();
    fill(&client).await;
    let until = moment().await;
    client.send_text(TOPIC, 0, "from a bad release").await.unwrap();
    client.delete_topic(TOPIC).await.unwrap();
    cluster.wait_until_archived().await;
    drop(cluster);

    let (copy, client) = restored(json!({"source": {"archive": directory.location(), "until": until}})).await;
    assert_eq!(copy.status().await.unwrap().groups[0].last_change["cause"], "FirstStart");
    assert!(log_start(&client).await.unwrap() > 0, "it downloaded history that it did not need");
    assert_reads(&copy, &numbered(0..5)).await;
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(3));
    assert!(copy.run(&["message", TOPIC, "--id", &old.message_id]).await.output().contains("m-0"));
    let page = crate::metrics::Page::at(copy.metrics_address()).await;
    assert_eq!([page.values("rocketmq_timing_messages", &[]), page.values("rocketmq_half_messages", &[])], [[1.0]; 2]);
    end(&client, &half, TRANSACTION_COMMIT).await.unwrap();
    assert_eq!(bodies(&client.pull(&Pull::new(GROUP, TOPIC, 0, 5)).await.unwrap()), ["m-5"]);
}

#[tokio::test]
async fn a_source_applies_once_and_its_history_moves_to_the_new_archive() {
    let (first, second) = (Directory::new(), Directory::new());
    let (mut cluster, client) = archiving(&first).await;
    client.send_numbered(TOPIC, 0..5).await;
    push_into_archive(&client).await;
    cluster.wait_until_archived().await;
    drop(cluster);

    let fields = json!({"source": {"archive": first.location()}, "archive": second.location()});
    let (mut copy, client) = restored(fields.clone()).await;
    client.send_numbered(TOPIC, 5..10).await;
    copy.take_away(SECOND).await;
    copy.bring_back_empty(SECOND);
    settles(numbered(0..10), async || copy.client(SECOND).await.read_queue(TOPIC, 0).await).await;
    copy.restart_as(GANTRY).await;
    assert_reads(&copy, &numbered(0..10)).await;
    settles(false, async || anyhow::Ok(copy.run(&["status"]).await.output().contains("only from the source"))).await;
    copy.wait_until_archived().await;

    assert_refused(fields, "already holds a log of the cluster demo").await;
    drop(first);
    copy.restart_as(GANTRY).await;
    assert_reads(&copy, &numbered(0..10)).await;
    let (third, _) = restored(json!({"source": {"archive": second.location()}})).await;
    assert_reads(&third, &numbered(0..10)).await;
}

#[tokio::test]
async fn a_restored_cluster_that_gets_an_archive_much_later_asks_its_source_for_nothing() {
    let (first, second) = (Directory::new(), Directory::new());
    let (mut cluster, _) = archiving(&first).await;
    cluster.wait_until_archived().await;
    drop(cluster);
    let (mut copy, client) = restored(json!({"source": {"archive": first.location()}})).await;
    push_into_archive(&client).await;
    copy.reconfigure(&spec(json!({"source": {"archive": first.location()}, "archive": second.location()})), &[]);
    copy.restart_as(GANTRY).await;
    push_into_archive(&copy.client(BROKER_A).await).await;
    let status = copy.run(&["status"]).await.output().to_owned();
    assert!(status.contains("any moment") && !status.contains("source") && !status.contains("missing"), "{status}");
}

#[tokio::test]
async fn a_damaged_head_spares_earlier_moments_and_a_master_writes_it_again() {
    let directory = Directory::new();
    let (mut cluster, client) = archiving(&directory).await;
    push_into_archive(&client).await;
    client.send_numbered(TOPIC, 0..5).await;
    let until = moment().await;
    cluster.wait_until_archived().await;
    client.send_numbered(TOPIC, 5..10).await;
    cluster.wait_until_archived().await;
    cluster.process().terminate().await;
    let newest = directory.newest("broker-a");
    flip_bit(&newest, 40);

    let verified = GANTRY.run(["archive", "verify", &directory.url()]).await;
    verified.failed_with("1 of");
    assert!(verified.stdout.contains(newest.to_str().unwrap()), "{verified:?}");
    assert_refused(json!({"source": {"archive": directory.location()}}), "do not need it").await;
    let (early, _) = restored(json!({"source": {"archive": directory.location(), "until": until}})).await;
    assert_reads(&early, &numbered(0..5)).await;
    drop(early);

    cluster.restart();
    cluster.wait_until_archived().await;
    assert!(GANTRY.run(["archive", "verify", &directory.url()]).await.output().contains("are intact"));
    assert_reads(&restored(json!({"source": {"archive": directory.location()}})).await.0, &numbered(0..10)).await;
}

#[tokio::test]
async fn a_restore_that_one_broker_group_has_finished_takes_no_other_moment() {
    let directory = Directory::new();
    let broker = json!({"groups": 2, "replicas": 1});
    let (mut cluster, _) = crate::cluster(&spec(json!({"broker": broker, "archive": directory.location()}))).await;
    let until = moment().await;
    cluster.wait_until_archived().await;
    drop(cluster);
    let source = |mut source: Value| {
        source["archive"] = directory.location();
        spec(json!({"broker": broker, "source": source}))
    };
    let mut copy = Cluster::start(GANTRY, &source(json!({}))).await;
    copy.process().terminate().await;
    // As if it had been stopped just before the last broker group's election.
    let layout = copy.data().join("cluster.json");
    let unfinished = std::fs::read_to_string(&layout).unwrap().replace(r#""done""#, r#"{"begun": {"until": null}}"#);
    std::fs::write(layout, unfinished).unwrap();
    copy.reconfigure(&source(json!({"until": until})), &[]);
    copy.restart();
    assert!(!copy.process().exited().await.success() && copy.process().log().contains("until cannot change"));
}

#[tokio::test]
async fn a_restore_that_cannot_be_whole_is_refused_with_what_there_is() {
    let directory = Directory::new();
    let source =
        |until: &str| json!({"broker": {"groups": 2}, "source": {"archive": directory.location(), "until": until}});
    assert_refused(source("2020-01-01T00:00:00Z"), "there is no archive at file://").await;
    let fields = json!({"broker": {"groups": 2, "replicas": 1}, "archive": directory.location()});
    let (mut cluster, _) = crate::cluster(&spec(fields)).await;
    cluster.wait_until_archived().await;

    for until in ["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"] {
        assert_refused(source(until), &format!("does not hold {until}; it can restore any moment from 2")).await;
    }
    let fewer = json!({"source": {"archive": directory.location()}});
    assert_refused(fewer, "holds broker-a, broker-b, and this cluster has only broker-a").await;
    let same = json!({"source": {"archive": directory.location()}, "archive": directory.location()});
    assert_refused(same, "needs an archive of its own").await;
    // An idle cluster writes nothing, and its archive still holds this moment.
    let (more, _) =
        restored(json!({"broker": {"groups": 3, "replicas": 1}, "source": source(&moment().await)["source"]})).await;
    assert_eq!(more.client("broker-b").await.topic_config(TOPIC).await.unwrap().write_queue_nums, 4);
}

#[tokio::test]
async fn an_interrupted_restore_goes_on_from_what_it_has() {
    let directory = Directory::new();
    let (mut cluster, client) =
        crate::cluster(&json!({"archive": directory.location(), "broker": {"storage": {"size": "128Mi"}}}).to_string())
            .await;
    client.send_numbered(TOPIC, 0..5).await;
    for _ in 0..4 {
        fill(&client).await;
    }
    cluster.wait_until_archived().await;
    drop(cluster);
    let [first, second, ..] = &directory.segments()[..] else { panic!("there are too few segments") };
    let hidden = directory.0.join("hidden");
    std::fs::rename(second, &hidden).unwrap();

    let mut copy = Cluster::launch(
        GANTRY,
        &spec(json!({"broker": {"replicas": 1}, "source": {"archive": directory.location()}})),
        &[],
    );
    assert!(!copy.process().exited().await.success());
    assert!(copy.process().log().contains(&format!("{} is missing", second.display())), "{}", copy.process().log());
    std::fs::rename(hidden, second).unwrap();
    // Only its header is still needed.
    let mut spoilt = std::fs::read(first).unwrap();
    spoilt.truncate(spoilt.len() / 2);
    std::fs::write(first, spoilt).unwrap();
    copy.restart();
    copy.wait_for_master(FIRST).await;
    assert_eq!(copy.client(BROKER_A).await.read_queue(TOPIC, 0).await.unwrap(), numbered(0..5));
}

#[tokio::test]
async fn an_archive_of_the_first_format_restores() {
    let directory = Directory::new();
    let packed = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/archives/format-1.tar.gz");
    assert!(Command::new("tar").args(["-xzf", packed, "-C"]).arg(directory.0.path()).status().unwrap().success());
    let (copy, client) = restored(json!({"source": {"archive": directory.location()}})).await;
    assert!(log_start(&client).await.unwrap() > 0);
    assert_reads(&copy, &numbered(0..10)).await;
    assert!(GANTRY.run(["archive", "verify", &directory.url()]).await.output().contains("are intact"));
}
