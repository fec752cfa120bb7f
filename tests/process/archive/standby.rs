//! A cluster that follows an archive, and the two ways to move to it.

use gantry_harness::{Calls, Cluster, numbered, settles, until};
use gantry_model::now_millis;
use gantry_protocol::code::response;
use serde_json::json;

use super::{Directory, archiving, assert_reads, fill, push_into_archive, spec};
use crate::metrics::Page;
use crate::waiting::send_with;
use crate::{BROKER_A, GANTRY, GROUP, TOPIC, assert_refused};

fn following(directory: &Directory, standby: bool) -> String {
    spec(json!({"source": {"archive": directory.location(), "standby": standby}}))
}

async fn start_standby(directory: &Directory) -> Cluster {
    let mut standby = Cluster::launch(GANTRY, &following(directory, true), &[]);
    until("the standby to follow", || standby.process().log().contains("follows its source")).await;
    standby
}

async fn wait_until_it_has_all(standby: &Cluster) {
    let now = now_millis() as f64 / 1000.0;
    let have_looked = async || {
        let looks = Page::at(standby.metrics_address()).await.values("gantry_restore_caught_up_timestamp_seconds", &[]);
        anyhow::Ok(looks.into_iter().filter(|&at| at > now).count())
    };
    settles(2, have_looked).await;
}

#[tokio::test]
async fn a_planned_move_loses_nothing_and_each_timer_fires_once() {
    let directory = Directory::new();
    let (mut cluster, client) = archiving(&directory).await;
    client.send_numbered(TOPIC, 0..5).await;
    cluster.wait_until_archived().await;
    let mut standby = start_standby(&directory).await;
    assert!(standby.run(&["send", TOPIC, "too early"]).await.code != Some(0));
    assert!(standby.run(&["status"]).await.output().contains("members of a standby"));
    fill(&client).await;
    client.send_numbered(TOPIC, 5..10).await;
    let due = now_millis() + 5000;
    send_with(&client, "m-10", &[("TIMER_DELIVER_MS", &due.to_string())]).await.unwrap();

    cluster.process().terminate().await;
    let was_pending = now_millis() < due;
    cluster.reconfigure(&spec(json!({"archive": directory.location(), "readOnly": true})), &[]);
    cluster.restart();
    cluster.wait_for("it to be read-only", |it| it.lacks("Ready").is_some_and(|it| it.reason == "ReadOnly")).await;
    let client = cluster.client(BROKER_A).await;
    assert_refused(client.send_text(TOPIC, 0, "too late").await, response::SERVICE_NOT_AVAILABLE, "read-only");
    client.commit_offset(GROUP, TOPIC, 0, 7).await.unwrap();
    until("the timer to be overdue", || now_millis() > due + 500).await;
    cluster.wait_for("the archive to be complete", |status| status.holds("ArchiveComplete").is_some()).await;
    assert!(!was_pending || client.max_offset(TOPIC, 0).await.unwrap() == 10, "a read-only cluster delivered a timer");

    assert!(!standby.process().log().contains("cannot reach a member"));
    standby.reconfigure(&following(&directory, false), &[]);
    standby.restart_as(GANTRY).await;
    assert_reads(&standby, &numbered(0..11)).await;
    let client = standby.client(BROKER_A).await;
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(7));
    assert_eq!(client.send_text(TOPIC, 0, "m-11").await.unwrap().queue_offset, 11);

    standby.process().terminate().await;
    standby.reconfigure(&following(&directory, true), &[]);
    standby.restart();
    assert!(!standby.process().exited().await.success() && standby.process().log().contains("cannot become a standby"));
}

#[tokio::test]
async fn a_standby_is_promoted_with_what_it_has_when_the_archive_is_lost_too() {
    let directory = Directory::new();
    let (mut cluster, client) = archiving(&directory).await;
    cluster.wait_until_archived().await;
    let mut standby = start_standby(&directory).await;
    client.send_numbered(TOPIC, 0..5).await;
    cluster.wait_until_archived().await;
    wait_until_it_has_all(&standby).await;
    drop(cluster);
    std::fs::remove_dir_all(directory.0.join("demo")).unwrap();

    standby.reconfigure(&following(&directory, false), &[]);
    standby.restart_as(GANTRY).await;
    standby.client(BROKER_A).await.send_numbered(TOPIC, 5..6).await;
    assert_reads(&standby, &numbered(0..6)).await;
    until("the warning", || standby.process().log().contains("it may hold later messages")).await;
}

#[tokio::test]
async fn a_cluster_whose_source_is_lost_deletes_and_reads_what_its_own_archive_holds() {
    let (first, second) = (Directory::new(), Directory::new());
    let (mut cluster, client) = archiving(&first).await;
    push_into_archive(&client).await;
    cluster.wait_until_archived().await;
    drop(cluster);
    let mut standby = start_standby(&first).await;
    wait_until_it_has_all(&standby).await;
    std::fs::remove_dir_all(first.0.join("demo")).unwrap();

    standby.reconfigure(&spec(json!({"source": {"archive": first.location()}, "archive": second.location()})), &[]);
    standby.restart_as(GANTRY).await;
    let client = standby.client(BROKER_A).await;
    client.send_numbered(TOPIC, 0..5).await;
    push_into_archive(&client).await;
    assert_reads(&standby, &numbered(0..5)).await;
    standby.wait_for("the cause", |it| it.lacks("Archiving").is_some_and(|it| it.reason == "SourceUnreadable")).await;
}
