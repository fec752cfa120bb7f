//! `gantry waiting`, a message's timeline, and what each user may learn from them. tests/clients has the findings.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use gantry_harness::{Calls, Cluster, Popper, Secured, eventually};
use gantry_model::record::{MessageId, properties};
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::{SendBack, SendMessage};
use serde_json::{Value, json};

use crate::daily_work::{printed_bodies, run, text, value, values};
use crate::{BROKER_A, FIRST, GANTRY, GROUP, SECOND, SLOW_DETECTION, TOPIC, cluster};

const IN_AN_HOUR: &str = "--property TIMER_DELAY_SEC=3600";

fn events(message: &Value) -> Vec<&str> {
    message["timeline"]["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap()).collect()
}

fn counts(answer: &Value) -> Value {
    answer["counts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["kind"], it["topic"], it["group"], it["count"]]))
        .collect()
}

#[tokio::test]
async fn every_kind_is_counted_and_found_by_the_next_master_and_a_cancellation_lasts() {
    let (mut cluster, client) = cluster(SLOW_DETECTION).await;
    let timers = values(&cluster, &format!("send {TOPIC} kept cancelled --key later {IN_AN_HOUR}")).await;
    let half = [(properties::TRANSACTION, "true"), (properties::PRODUCER_GROUP, "tills"), (properties::KEYS, "open")];
    client.send(&SendMessage::new(TOPIC, 0, &properties::join(half)), "half").await.unwrap();
    let failed = value(&cluster, &format!("send {TOPIC} failed --key failed")).await;
    let log_offset = MessageId::parse(failed["offsetMsgId"].as_str().unwrap()).unwrap().log_offset.0;
    text(&cluster, &format!("consume {TOPIC} -g billing")).await;
    let back = SendBack { group: "billing".into(), log_offset, delay_level: 17, max_reconsume_times: None };
    client.ask(Frame::request(request::SEND_BACK).with_header(&back)).await.unwrap();
    assert_eq!(Popper::new(&client, GROUP, TOPIC).pop(32).await.unwrap().len(), 1);
    let expected = |timers| {
        json!([
            ["timer", TOPIC, null, timers],
            ["retry", TOPIC, "billing", 1],
            ["transaction", TOPIC, null, 1],
            ["inFlight", TOPIC, GROUP, 1]
        ])
    };
    assert_eq!(counts(&value(&cluster, "waiting count").await), expected(2));

    let cancel = |id: &Value| format!("waiting cancel {TOPIC} --id {}", id.as_str().unwrap());
    text(&cluster, &cancel(&timers[1]["offsetMsgId"])).await;
    assert_eq!(counts(&value(&cluster, "waiting count").await), expected(1));
    let log = std::fs::read_to_string(cluster.data().join(FIRST).join("broker.log")).unwrap();
    let id = timers[1]["msgId"].as_str().unwrap();
    assert!(log.lines().any(|line| ["timer.cancel", id, "done"].iter().all(|part| line.contains(part))), "{log}");
    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;

    assert_eq!(counts(&value(&cluster, "waiting count").await), expected(1));
    for gone in [&timers[1]["msgId"], &failed["msgId"]] {
        run(&cluster, &cancel(gone)).await.failed_with("is waiting");
    }
    let listed = values(&cluster, "waiting list").await;
    let listed = Vec::from_iter(listed.iter().map(|it| json!([it["keys"], it["group"], it["attempts"]])));
    assert_eq!(
        json!(listed),
        json!([["later", null, 0], ["failed", "billing", 1], ["open", "tills", 0], ["failed", GROUP, 1]])
    );

    let find = async |key| value(&cluster, &format!("message {TOPIC} --key {key}")).await;
    assert_eq!(printed_bodies(&cluster, &format!("message {TOPIC} --key later")).await, ["kept"]);
    assert_eq!(events(&find("later").await), ["sent", "scheduled"]);
    assert_eq!(events(&find("open").await), ["sent", "prepared"]);
    let failed = find("failed").await;
    assert_eq!(
        (events(&failed), &failed["passedBy"]),
        (vec!["sent", "stored", "failed"], &json!({"billing": false, GROUP: false}))
    );
    let cancelled =
        text(&cluster, &format!("message {TOPIC} --id {}", timers[1]["offsetMsgId"].as_str().unwrap())).await;
    assert!(cancelled.contains("It never reached its topic"), "{cancelled}");

    text(&cluster, &format!("send {TOPIC} soon --key soon --property TIMER_DELAY_MS=200")).await;
    eventually("its delivery", async || {
        let soon = find("soon").await;
        anyhow::ensure!(events(&soon) == ["sent", "scheduled", "stored"], "{soon}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_long_list_has_each_message_once_and_says_what_it_leaves_out() {
    let cluster =
        Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}, failover: {detectAfterSeconds: 120}}").await;
    cluster.create_topic(TOPIC, 2).await;
    let delayed = properties::join([("TIMER_DELAY_SEC", "3600")]);
    for broker in [BROKER_A, "broker-b"] {
        let client = cluster.client(broker).await;
        let mut popper = Popper::new(&client, GROUP, TOPIC);
        popper.request.invisible_millis = 3_600_000;
        let send = async |number: u32| {
            client.send(&SendMessage::new(TOPIC, 0, &delayed), "later").await.unwrap();
            client.send_text(TOPIC, number % 2, "now").await.unwrap();
        };
        stream::iter(0..1100).for_each_concurrent(100, send).await;
        while !popper.pop(32).await.unwrap().is_empty() {}
    }
    for kind in ["timers", "in-flight"] {
        for (count, listed) in [(5000, 2200), (2200, 2200), (1100, 1100)] {
            let outcome = run(&cluster, &format!("waiting list {kind} --count {count} -o json")).await;
            assert_eq!(outcome.stderr.contains("There are more"), listed < 2200, "{}", outcome.stderr);
            let lines = outcome.output();
            assert_eq!((lines.lines().count(), BTreeSet::from_iter(lines.lines()).len()), (listed, listed), "{kind}");
        }
    }
    run(&cluster, "waiting count --topic Misspelt").await.failed_with("no broker has the topic");

    cluster.signal("demo-broker-b-0", gantry_harness::Signal::STOP).await;
    let partial = value(&cluster, "waiting count timers").await;
    assert_eq!(counts(&partial), json!([["timer", TOPIC, null, 1100]]));
    assert!(partial["gaps"][0].as_str().unwrap().starts_with("broker-b is left out"), "{partial}");
    let diagnosis = text(&cluster, &format!("group diagnose {GROUP}")).await;
    assert!(diagnosis.contains("Lag: 1100.") && diagnosis.contains("broker-b is left out"), "{diagnosis}");
    cluster.signal("demo-broker-b-0", gantry_harness::Signal::CONT).await;

    text(&cluster, &format!("topic delete {TOPIC}")).await;
    assert_eq!(counts(&value(&cluster, "waiting count").await), json!([]));
}

#[tokio::test]
async fn a_group_is_told_of_the_messages_that_retention_took() {
    let config = "{mappedFileSizeCommitLog: 1048576, gantryMaxLogBytes: 2000000}";
    let (cluster, client) = cluster(&format!("{{broker: {{replicas: 1, config: {config}}}}}")).await;
    client.send_numbered(TOPIC, 0..5).await;
    text(&cluster, &format!("consume {TOPIC} -g billing --count 2")).await;
    for _ in 0..40 {
        client.send_text("Filler", 0, &"x".repeat(100_000)).await.unwrap();
    }
    eventually("the finding", async || {
        let shown = text(&cluster, "group diagnose billing").await;
        anyhow::ensure!(shown.contains("CRITICAL: Retention deleted 3 messages of DemoTopic"), "{shown}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_user_learns_only_of_its_own_topics_and_groups() {
    let users =
        [("shop", "topicPerms: [Orders=PUB]"), ("billing", "topicPerms: [Orders=SUB], groupPerms: [billing=SUB]")];
    let secured = Secured::start(GANTRY, &users, "None", "broker: {replicas: 1}").await;
    let cluster = &secured.cluster;
    for topic in ["Orders", "Payroll"] {
        cluster.create_topic(topic, 1).await;
        text(cluster, &format!("send {topic} now --key now")).await;
        text(cluster, &format!("send {topic} later {IN_AN_HOUR}")).await;
    }
    for group in ["billing", "audit"] {
        text(cluster, &format!("consume Orders -g {group}")).await;
    }
    let run_as = async |user, words: &str| crate::tool_access::run_as(&secured, user, words).await;
    let value_as = async |user, words: &str| {
        serde_json::from_str::<Value>(&run_as(user, &format!("{words} -o json")).await.output()).unwrap()
    };

    for user in ["shop", "billing"] {
        assert_eq!(counts(&value_as(user, "waiting count").await), json!([["timer", "Orders", null, 1]]));
        run_as(user, "waiting count --topic Payroll").await.failed_with("lacks the");
    }
    assert_eq!(run_as("shop", "waiting list -o json").await.output(), "");
    let timer = value_as("billing", "waiting list").await;
    assert_eq!(value_as("billing", "message Orders --key now").await["passedBy"], json!({"billing": true}));
    assert_eq!(value_as("billing", "group diagnose billing").await["findings"][0]["kind"], "noConsumers");
    run_as("billing", "group diagnose audit").await.failed_with("lacks the subscribe right on group");

    let cancel = format!("waiting cancel Orders --id {}", timer["msgId"].as_str().unwrap());
    run_as("billing", &cancel).await.failed_with("lacks the publish right");
    let payroll = value(cluster, "waiting list --topic Payroll").await;
    let other = format!("waiting cancel Orders --id {}", payroll["offsetMsgId"].as_str().unwrap());
    run_as("shop", &other).await.failed_with("no delayed message of Orders");
    run_as("shop", &cancel).await.output();
    assert_eq!(counts(&value(cluster, "waiting count").await), json!([["timer", "Payroll", null, 1]]));
}
