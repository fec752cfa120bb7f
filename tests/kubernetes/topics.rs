//! RocketTopic and RocketConsumerGroup, from the first apply to their deletion.

use std::time::Duration;

use anyhow::ensure;
use gantry_harness::kubernetes::declared::{CONSUMER_GROUP, TOPIC, account};
use gantry_harness::kubernetes::{Cluster, Namespace, open_pair, poll};
use gantry_harness::stock::{Consume, Produce, Start};
use gantry_harness::{Calls, settles};
use gantry_model::settings::{GroupConfig, TopicConfig};
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use serde_json::json;

const GROUPS: [&str; 2] = ["broker-a", "broker-b"];

fn on_both(share: [u32; 3]) -> [(&'static str, [u32; 3]); 2] {
    GROUPS.map(|group| (group, share))
}

#[tokio::test]
async fn declared_topics_and_groups_are_kept_as_declared_and_lose_no_message() {
    let namespace = Namespace::new("topics").await;
    let cluster = namespace.cluster("mq");
    cluster.declare(TOPIC, "events", json!({"topicName": "Order_Events", "queues": 4, "messageType": "NORMAL"}));
    cluster.declare(
        CONSUMER_GROUP,
        "billing",
        json!({"retries": 3, "enabled": false, "fifo": true, "retryPolicy": {"exponential": {}}}),
    );
    cluster.declared(TOPIC, "events", "NoCluster").await;
    let config = json!({"autoCreateTopicEnable": "false", "autoCreateSubscriptionGroup": "false"});
    let spec = json!({"nameServer": {"replicas": 1}, "broker": {"groups": 2, "replicas": 1, "config": config}});
    namespace.try_apply("mq", &open_pair(spec)).unwrap();
    bad_specs_are_refused(&cluster);
    cluster.healthy().await;
    assert_eq!(cluster.declared(TOPIC, "events", "InSync").await.groups, GROUPS);
    cluster.declared(CONSUMER_GROUP, "billing", "InSync").await;
    cluster.routed("Order_Events", &on_both([4, 4, 6])).await;
    let topic = cluster.broker("broker-b").await.topic_config("Order_Events").await.unwrap();
    let billing = cluster.consumer_groups("broker-b").await.remove("billing").unwrap();
    assert_eq!(topic.attributes[TopicConfig::MESSAGE_TYPE], "NORMAL");
    assert_eq!((billing.consume_message_orderly, billing.retry_policy().delay_after(2).as_secs()), (true, 10));

    // The consumer is switched off, so the queues that are to go have a backlog.
    let (java, pause) = (cluster.java(), Duration::from_millis(20));
    let mut producer = java.produce(Produce { pause, ..Produce::new("Order_Events", "p") }).await;
    producer.wait_for_acks(40).await;
    cluster.declare(TOPIC, "events", json!({"topicName": "Order_Events", "queues": 1}));
    cluster.routed("Order_Events", &on_both([4, 1, 6])).await;
    let mut consumer = java.consume(Consume { start: Start::First, ..Consume::new("Order_Events", "billing") }).await;

    drift_is_undone(&cluster).await;
    let console = crate::console::without_auth_only_the_plugin_reaches_it(&cluster).await;
    one_of_two_claims_counts(&cluster).await;
    console.shows_declared("audit", Some(&format!("RocketTopic {}/a-rival", namespace.name))).await;
    only_the_policy_delete_deletes(&cluster).await;
    console.shows_declared("kept", None).await;

    assert!(cluster.declared(TOPIC, "events", "RetiringQueues").await.is("Ready"));
    assert!(consumer.events().deliveries.is_empty());
    cluster.declare(CONSUMER_GROUP, "billing", json!({"retries": 3}));
    cluster.routed("Order_Events", &on_both([1, 1, 6])).await;
    cluster.declared(TOPIC, "events", "InSync").await;
    let versions = || namespace.kubectl("get rmqtopic,rmqgroup -o jsonpath={.items[*].metadata.resourceVersion}");
    let at_rest = versions();
    let more = producer.events().acks.len() + 300;
    producer.wait_for_acks(more).await;
    account(&mut [&mut producer], &mut consumer, "billing").await;
    assert!(producer.events().failures.is_empty(), "{}", producer.events());
    assert_eq!(versions(), at_rest);

    cluster.broker("broker-b").await.put_topic(&TopicConfig::new("OnlyHere", 2)).await.unwrap();
    cluster.patch(json!({"broker": {"groups": 1}}));
    cluster.routed("OnlyHere", &[("broker-a", [2, 2, 6]), ("broker-b", [2, 2, 4])]).await;

    // With no brokers to ask, a finalizer must not hold up the namespace.
    cluster.declare(TOPIC, "last", json!({"deletionPolicy": "Delete"}));
    cluster.declared(TOPIC, "last", "InSync").await;
    namespace.kubectl("delete rocketcluster/mq");
    namespace.kubectl("delete rockettopic/last --timeout=60s");
}

fn bad_specs_are_refused(cluster: &Cluster<'_>) {
    for (kind, name, spec, complaint) in [
        (TOPIC, "lite", json!({"messageType": "LITE"}), "spec.messageType"),
        (CONSUMER_GROUP, "both", json!({"retryPolicy": {"delaySeconds": [1], "exponential": {}}}), "not both"),
        (CONSUMER_GROUP, "short", json!({"retryPolicy": {"exponential": {"maxSeconds": 1}}}), "above maxSeconds"),
        (TOPIC, "order.events", json!({}), "spec.topicName"),
        (TOPIC, "bad", json!({"topicName": "Order Events"}), "letters, digits"),
        (TOPIC, "bad", json!({"topicName": "TBW102"}), "keeps for itself"),
        (TOPIC, "bad", json!({"topicName": "%RETRY%billing"}), "keeps for itself"),
        (TOPIC, "bad", json!({"queues": 0}), "spec.queues"),
        (TOPIC, "events", json!({"topicName": "Renamed"}), "cannot change"),
        (TOPIC, "events", json!({"topicName": "Order_Events", "cluster": "other"}), "cannot change"),
        (CONSUMER_GROUP, "billing", json!({"groupName": "Renamed"}), "cannot change"),
        (CONSUMER_GROUP, "bad", json!({"retries": -1}), "spec.retries"),
    ] {
        let error = cluster.try_declare(kind, name, spec.clone()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{spec}: {error}");
    }
}

async fn drift_is_undone(cluster: &Cluster<'_>) {
    cluster.declare(TOPIC, "audit", json!({"queues": 2, "permissions": "ReadOnly"}));
    cluster.declare(CONSUMER_GROUP, "auditors", json!({"groupName": "Audit_Team", "broadcast": false}));
    cluster.declared(TOPIC, "audit", "InSync").await;
    cluster.declared(CONSUMER_GROUP, "auditors", "InSync").await;
    let (first, second) = (cluster.broker("broker-a").await, cluster.broker("broker-b").await);
    first.put_topic(&TopicConfig::new("audit", 2)).await.unwrap();
    second.delete_topic("audit").await.unwrap();
    first.ask(Frame::request(request::PUT_GROUP).with_json(&GroupConfig::new("Audit_Team"))).await.unwrap();

    cluster.routed("audit", &on_both([2, 2, 4])).await;
    let broadcasts =
        async || anyhow::Ok(cluster.consumer_groups("broker-a").await["Audit_Team"].consume_broadcast_enable);
    settles(false, broadcasts).await;
    cluster.namespace.cluster("audit").event("Restored", "broker-b").await;
}

async fn one_of_two_claims_counts(cluster: &Cluster<'_>) {
    cluster.declare(TOPIC, "a-rival", json!({"topicName": "audit", "queues": 3, "deletionPolicy": "Delete"}));
    let rival = cluster.declared(TOPIC, "a-rival", "Conflict").await;
    assert!(rival.is("Conflict") && rival.condition("Conflict").unwrap().message.contains("RocketTopic audit"));
    poll("the owner to learn of its rival", || {
        let conditions = cluster.namespace.get("rockettopic/audit")["status"]["conditions"].to_string();
        ensure!(conditions.contains("NameContested") && conditions.contains("InSync"), "{conditions}");
        Ok(())
    })
    .await;
    cluster.routed("audit", &on_both([2, 2, 4])).await;

    cluster.namespace.kubectl("delete rockettopic/audit");
    assert!(!cluster.declared(TOPIC, "a-rival", "InSync").await.is("Conflict"));
    cluster.routed("audit", &on_both([3, 3, 6])).await;
}

async fn only_the_policy_delete_deletes(cluster: &Cluster<'_>) {
    let broker = cluster.broker("broker-a").await;
    cluster.declare(TOPIC, "kept", json!({}));
    cluster.declare(CONSUMER_GROUP, "doomed", json!({"deletionPolicy": "Delete"}));
    cluster.declared(TOPIC, "kept", "InSync").await;
    cluster.declared(CONSUMER_GROUP, "doomed", "InSync").await;
    broker.send_text("kept", 0, "still here").await.unwrap();

    cluster.namespace.kubectl("delete rmqtopic/kept rmqgroup/auditors rmqtopic/a-rival rmqgroup/doomed --timeout=60s");
    cluster.routed("audit", &[]).await;
    assert_eq!(broker.read_queue("kept", 0).await.unwrap(), ["still here"]);
    for group in GROUPS {
        assert_eq!(Vec::from_iter(cluster.consumer_groups(group).await.into_keys()), ["Audit_Team", "billing"]);
    }
}
