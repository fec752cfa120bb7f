//! The archive on a real S3 server: a deleted namespace, and a move to a standby.

use std::time::{Duration, Instant};

use gantry_harness::kubernetes::declared::TOPIC;
use gantry_harness::kubernetes::users::USER;
use gantry_harness::kubernetes::{Cluster, Namespace, lab, master};
use gantry_harness::stock::{Consume, Produce, Start};
use gantry_harness::{Ledger, S3Server, eventually};
use serde_json::{Value, json};

use crate::listeners::A_NODE;
use crate::monitoring::dashboards;
use crate::monitoring::prometheus::Prometheus;

const KEY: &str = "the-shops-own-key";

fn add_bucket_keys(namespace: &Namespace) {
    let keys = S3Server::KEYS.map(|(name, value)| format!("--from-literal={name}={value}")).join(" ");
    namespace.kubectl(&format!("create secret generic bucket-keys {keys}"));
}

/// As from a backup of the Secret and a repository of manifests.
fn add_user(cluster: &Cluster<'_>) {
    cluster.namespace.kubectl(&format!("create secret generic shop-key --from-literal=secretKey={KEY}"));
    let topics = json!([{"prefix": "", "publish": true, "subscribe": true}]);
    cluster.declare(
        USER,
        "shop",
        json!({"secretKeyRef": {"name": "shop-key"}, "topics": topics, "groups": [{"prefix": ""}]}),
    );
}

fn small(mut fields: Value) -> Value {
    (fields["nameServer"], fields["broker"]["replicas"]) = (json!({"replicas": 1}), json!(2));
    fields
}

#[tokio::test]
#[ignore = "needs the lab, in whose network it runs an S3 server"]
async fn a_namespace_that_was_deleted_with_its_volumes_comes_back_whole() {
    let (namespace, s3) = (Namespace::new("archive").await, S3Server::start_on(A_NODE.parse().unwrap()).await);
    let elsewhere = namespace.sibling("restored");
    add_bucket_keys(&namespace);
    namespace.kubectl("create serviceaccount brokers");
    let cluster = namespace
        .start(small(json!({"archive": s3.location("mq"), "broker": {"serviceAccountName": "brokers"}})))
        .await;
    assert_eq!(cluster.pod("mq-broker-a-0")["spec"]["serviceAccountName"], "brokers");
    add_user(&cluster);
    cluster.declare(TOPIC, "orders", json!({"retentionHours": 48}));
    cluster.user("shop", "InForce").await;
    cluster.declared(TOPIC, "orders", "InSync").await;
    let (java, pause) = (cluster.java().as_user("shop", KEY), Duration::from_millis(10));
    let mut producer = java.produce(Produce { count: None, pause, ..Produce::new("orders", "p") }).await;
    producer.wait_for_acks(50).await;
    let before = cluster.first_group().await;
    lab::kill(&cluster.pod(master(&before)));
    cluster.failed_over_since(&before).await;
    let sent = producer.events().acks.len();
    producer.wait_for_acks(sent + 50).await;
    let sent = producer.stop().await.acks.len();
    // All that an archive promises.
    tokio::time::sleep(Duration::from_secs(10)).await;
    let status = cluster.status_where("the archive's moments", |it| it.is("Archiving") && it.archive.is_some()).await;
    assert!(status.archive.unwrap().oldest_restorable.is_some());
    let refusal = namespace.try_kubectl(
        &format!(
            "patch rocketcluster/mq --type=merge -p {}",
            json!({"spec": {"source": {"archive": s3.location("other")}}})
        ),
        "",
    );
    assert!(refusal.unwrap_err().to_string().contains("applies only to a new cluster"));
    namespace.kubectl("delete rocketclusters,pods,persistentvolumeclaims --all --wait=false");
    namespace.kubectl(&format!("delete namespace {} --wait=false", namespace.name));

    add_bucket_keys(&elsewhere);
    let source = |until: Value| {
        small(json!({"source": {"archive": s3.location("mq"), "until": until}, "archive": s3.location("again")}))
    };
    let copy = elsewhere.try_apply("mq", &source(json!("2020-01-01T00:00:00Z"))).unwrap();
    add_user(&copy);
    assert!(copy.condition("Restored", false, "OutsideArchive").await.contains("it can restore any moment from"));
    // While one member waits for the other, no other moment can be chosen.
    let frozen = lab::freeze(copy.pod("mq-broker-a-1"));
    copy.patch(json!({"source": {"until": null}}));
    copy.status_where("the restore to begin", |it| it.source.as_ref().is_some_and(|source| source.under_way)).await;
    let later = json!({"spec": {"source": {"until": "2021-01-01T00:00:00Z"}}});
    let refusal = elsewhere.try_kubectl(&format!("patch rocketcluster/mq --type=merge -p {later}"), "");
    assert!(refusal.unwrap_err().to_string().contains("spec.source.until cannot change"));
    drop(frozen);
    copy.status_where("the restore", |it| it.is("Restored") && it.is("Ready") && it.is("Archiving")).await;
    copy.event("MasterElected", "the group is new").await;
    copy.user("shop", "InForce").await;
    let mut consumer =
        copy.java().as_user("shop", KEY).consume(Consume { start: Start::First, ..Consume::new("orders", "g") }).await;
    let mut ledger = Ledger::default();
    producer.enter(&mut ledger);
    let acknowledged = Vec::from_iter(producer.events().acks.iter().map(|ack| ack.place.clone()));
    let has_all = |got: &gantry_harness::stock::Events| {
        acknowledged.iter().all(|place| got.deliveries.iter().any(|it| it.place == *place))
    };
    consumer.wait_for("every acknowledged message", has_all).await;
    consumer.enter(&mut ledger);
    assert_eq!(ledger.check(&["g"]).unwrap().acknowledged, sent);
}

#[tokio::test]
#[ignore = "needs the lab, in whose network it runs an S3 server"]
async fn lengthy_a_standby_takes_over_from_a_read_only_cluster_and_consumers_go_on() {
    let (namespace, s3) = (Namespace::new("standby").await, S3Server::start_on(A_NODE.parse().unwrap()).await);
    let cluster = namespace.start_open(small(json!({"archive": s3.location("mq")}))).await;
    assert!(cluster.condition("Archiving", false, "BadKeys").await.contains("does their Secret exist?"));
    add_bucket_keys(&namespace);
    // The kubelet brings the Secret within a minute or so, or at once to a pod that has changed.
    namespace.kubectl("annotate pods --all gantry.rs/test=keys");
    cluster.condition("Archiving", true, "Archiving").await;
    let fields = json!({"source": {"archive": s3.location("mq"), "standby": true}, "auth": {"enabled": false}});
    let standby = namespace.try_apply("far", &small(fields)).unwrap();
    standby.condition("Restored", false, "Standby").await;
    let members = standby.member_runs();
    standby.patch(json!({"broker": {"labels": {"changed": "yes"}}}));
    standby.status_where("a rollout without a master", |it| it.is("UpToDate") && !it.is("Stuck")).await;
    assert!(standby.member_runs().iter().all(|run| !members.contains(run)));

    let prometheus = Prometheus::start(&[&namespace.name]).await;
    eventually("every panel", async || dashboards::show_data(&prometheus, &[], true).await).await;
    dashboards::obey_their_variables(&prometheus).await;
    drop(prometheus);

    let (java, pause) = (cluster.java(), Duration::from_millis(10));
    let mut producer = java.produce(Produce { count: None, pause, ..Produce::new("Orders", "p") }).await;
    producer.wait_for_acks(50).await;
    let mut early = java.consume(Consume { start: Start::First, ..Consume::new("Orders", "g") }).await;
    early.wait_for_messages(50).await;
    let consumed = early.stop().await.deliveries.len();
    let sent = producer.events().acks.len();
    producer.wait_for_acks(sent + 50).await;
    cluster.patch(json!({"readOnly": true}));
    cluster.condition("ArchiveComplete", true, "Complete").await;
    cluster.condition("Ready", false, "ReadOnly").await;
    let sent = producer.stop().await.acks.len();

    let began = Instant::now();
    standby.patch(json!({"source": {"standby": false}}));
    standby.status_where("the promotion", |status| status.is("Ready")).await;
    println!("promoted in {:.1?}", began.elapsed());
    let mut late = standby.java().consume(Consume::new("Orders", "g")).await;
    let first = early.events().messages().into_iter().map(str::to_owned).collect::<Vec<_>>();
    late.wait_for("the rest", |got| {
        got.messages().into_iter().filter(|it| !first.iter().any(|old| old == it)).count() >= sent - consumed
    })
    .await;
    assert!(late.events().deliveries.len() < sent, "the group began again");
    let mut ledger = Ledger::default();
    [&mut producer, &mut early, &mut late].into_iter().for_each(|driver| driver.enter(&mut ledger));
    println!("{:?}", ledger.check(&["g"]).unwrap());
    let again = json!({"spec": {"source": {"standby": true}}});
    let refusal = namespace.try_kubectl(&format!("patch rocketcluster/far --type=merge -p {again}"), "");
    assert!(refusal.unwrap_err().to_string().contains("cannot become a standby"));
}
