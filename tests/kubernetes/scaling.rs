//! Members, groups and volumes that come and go, under a stock client's load.

use std::collections::HashSet;

use gantry_harness::kubernetes::{Cluster, Load, Namespace, cause, master, poll, text};
use gantry_harness::stock::{Consume, Receipt, Start};
use serde_json::json;

const CLAIMS: &str = "persistentvolumeclaims";

#[tokio::test]
async fn volumes_grow_and_members_come_and_go() {
    let namespace = Namespace::new("members").await;
    let cluster = namespace.start_open(json!({"broker": {"minInSyncReplicas": 1, "storage": {"size": "1Gi"}}})).await;
    let mut load = Load::start(&cluster).await;
    let runs = cluster.member_runs();
    grow_the_volumes(&cluster).await;
    add_a_member_and_make_it_master(&cluster, &mut load).await;
    remove_the_master(&cluster, &mut load).await;
    assert_eq!(cluster.member_runs(), runs);
    load.finish().await;
    delete_the_claims(&cluster).await;
}

fn claim_sizes(cluster: &Cluster<'_>) -> Vec<String> {
    cluster
        .namespace
        .list(CLAIMS)
        .iter()
        .map(|claim| text(&claim["spec"]["resources"]["requests"]["storage"]))
        .collect()
}

async fn grow_the_volumes(cluster: &Cluster<'_>) {
    cluster.patch(json!({"broker": {"storage": {"size": "2048Mi"}}}));
    cluster.rolled_out().await;
    assert_eq!(claim_sizes(cluster), ["2Gi", "2Gi"]);

    for (field, value) in [("size", "2G"), ("storageClassName", "other")] {
        let patch = json!({"spec": {"broker": {"storage": {field: value}}}});
        let refusal = cluster.namespace.try_kubectl(&format!("patch rocketcluster/mq --type=merge -p {patch}"), "");
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(&format!("spec.broker.storage.{field}: ")) && refusal.contains("cannot"), "{refusal}");
    }
}

async fn add_a_member_and_make_it_master(cluster: &Cluster<'_>, load: &mut Load) {
    cluster.patch(json!({"broker": {"replicas": 3}}));
    let before = cluster.rolled_out().await.groups.remove(0);
    assert_eq!((before.in_sync.len(), claim_sizes(cluster)), (3, vec!["2Gi".to_owned(); 3]));
    cluster.order("gantry.rs/switchover", "mq-broker-a-2").await;
    assert_eq!(master(&cluster.healed_since(&before).await), "mq-broker-a-2");
    load.was_spared("volumes grow and a member is added").await;
}

async fn remove_the_master(cluster: &Cluster<'_>, load: &mut Load) {
    cluster.patch(json!({"broker": {"replicas": 2}}));
    let after = cluster.rolled_out().await.groups.remove(0);
    assert_eq!((master(&after), cause(&after)), ("mq-broker-a-0", "Switchover"));
    assert_eq!(after.in_sync, ["mq-broker-a-0", "mq-broker-a-1"]);
    assert_eq!((cluster.pods("broker").len(), cluster.objects(CLAIMS).len()), (2, 3));
    load.was_spared("the member that is master is removed").await;
}

async fn delete_the_claims(cluster: &Cluster<'_>) {
    cluster.patch(json!({"broker": {"storage": {"whenScaled": "Delete", "whenDeleted": "Delete"}}}));
    let kept = ["persistentvolumeclaim/data-mq-broker-a-0", "persistentvolumeclaim/data-mq-broker-a-1"];
    cluster.is_left_with(CLAIMS, &kept).await;
    cluster.rolled_out().await;
    for (policy, owned) in [("Retain", 0), ("Delete", 2)] {
        cluster.patch(json!({"paused": true, "broker": {"storage": {"whenDeleted": policy}}}));
        poll(format!("{policy} to apply to a paused cluster"), || {
            let claims = cluster.namespace.list(CLAIMS);
            let found = claims.iter().filter(|claim| claim["metadata"]["ownerReferences"][0].is_object()).count();
            anyhow::ensure!(found == owned, "{found} claims have an owner");
            Ok(())
        })
        .await;
    }
    cluster.namespace.kubectl("delete rocketcluster/mq");
    cluster.is_left_with(CLAIMS, &[]).await;
}

#[tokio::test]
async fn lengthy_one_member_becomes_three_which_restart_and_become_one_without_a_failed_send() {
    let namespace = Namespace::new("minimum").await;
    let cluster = namespace.start_open(json!({"broker": {"replicas": 1}})).await;
    let mut load = Load::start(&cluster).await;
    scale(&cluster, &mut load, 3).await;

    let runs = cluster.member_runs();
    namespace.kubectl("rollout restart statefulset/mq-broker-a");
    cluster.condition("UpToDate", false, "RollingOut").await;
    cluster.rolled_out().await;
    assert!(cluster.member_runs().iter().all(|run| !runs.contains(run)));
    load.was_spared("a group is restarted").await;

    scale(&cluster, &mut load, 1).await;
    load.finish().await;
}

/// This changes the default `minInSyncReplicas`, so members are replaced too.
async fn scale(cluster: &Cluster<'_>, load: &mut Load, replicas: usize) {
    cluster.patch(json!({"broker": {"replicas": replicas}}));
    assert_eq!(cluster.rolled_out().await.groups[0].in_sync.len(), replicas);
    load.was_spared(&format!("a group is scaled to {replicas}")).await;
}

#[tokio::test]
async fn a_group_goes_once_it_has_delivered_everything_or_is_forced_to() {
    let namespace = Namespace::new("groups").await;
    let cluster = namespace.start_open(json!({"broker": {"groups": 3}})).await;
    let mut load = Load::start(&cluster).await;
    let billing = Consume { start: Start::First, ..Consume::new("Load", "billing") };
    let mut early = cluster.java().consume(billing).await;
    let groups_in = |got: &[Receipt]| got.iter().map(|got| got.place.broker.clone()).collect::<HashSet<_>>();
    early.wait_for("messages from every group", |got| groups_in(&got.deliveries).len() == 3).await;
    let mut billed: HashSet<_> = early.stop().await.deliveries.iter().map(|got| got.place.clone()).collect();
    load.sends_go_on().await;

    cluster.patch(json!({"broker": {"groups": 1}}));
    let waits_only_for_billing =
        |remaining: &str| remaining.ends_with("of Load for billing") && !remaining.contains(',');
    let status = cluster.status_where("two groups that wait only for billing", |status| {
        let remaining = status.groups.iter().filter_map(|group| group.remaining.as_deref());
        remaining.filter(|remaining| waits_only_for_billing(remaining)).count() == 2
    });
    assert!(status.await.is("Ready"));
    assert!(cluster.condition("UpToDate", false, "Draining").await.contains("gantry.rs/force-removal=broker-b"));
    load.was_spared("two groups stop taking sends").await;

    cluster.order("gantry.rs/force-removal", "broker-a").await;
    cluster.event("OrderDeclined", "broker-a").await;
    cluster.order("gantry.rs/force-removal", "broker-c").await;
    cluster.event("RemovalForced", "for billing").await;
    cluster
        .is_left_with(
            "services",
            &[
                "service/mq-broker-a",
                "service/mq-broker-all",
                "service/mq-broker-b",
                "service/mq-console",
                "service/mq-namesrv",
                "service/mq-namesrv-all",
            ],
        )
        .await;
    namespace.kubectl("rollout status deployment/mq-namesrv --timeout=120s");

    let mut late = cluster.java().consume(billing).await;
    assert_eq!(cluster.rolled_out().await.groups.len(), 1);
    cluster.event("GroupRemoved", "broker-b").await;
    let left = cluster.objects("all,configmaps,endpointslices,poddisruptionbudgets");
    assert!(left.iter().all(|name| !name.contains("broker-b") && !name.contains("broker-c")), "{left:?}");
    assert_eq!(cluster.objects(CLAIMS).len(), 6);
    load.was_spared("the groups are removed").await;

    let mut owed = load.finish_without_rereading().await;
    owed.retain(|ack| ack.place.broker != "broker-c");
    late.wait_for("all that billing is owed", |got| {
        billed.extend(got.deliveries.iter().map(|got| got.place.clone()));
        owed.iter().all(|ack| billed.contains(&ack.place))
    })
    .await;
}
