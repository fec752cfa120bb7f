//! Each finding, provoked with Apache's Java clients for remoting and gRPC, and absent on healthy groups.
//!
//! Findings take some time to show, so all the groups run at once on one cluster. Each reads the topic of its own name.

mod stage;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use gantry_harness::stock::grpc::{GrpcClients, Language, Message, Subscribe};
use gantry_harness::{eventually, http_get};
use gantry_model::record::properties;
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::SendMessage;
use serde_json::json;

use self::stage::{Stage, column};

/// Consumers with one instance name share a client id and connections, as those of one application do.
const CONSUMERS: &[&str] = &[
    "group=healthy instance=a tags=ok||other",
    "group=healthy instance=b tags=other||ok",
    "group=healthy-pop instance=a pop=true",
    "group=healthy-broadcast instance=a model=BROADCASTING",
    "group=filters instance=a tags=ok",
    "group=filters instance=b tags=other",
    "group=topics instance=a",
    "group=topics instance=b topic=spare",
    "group=modes instance=a",
    "group=modes instance=b model=BROADCASTING",
    "group=twins instance=a",
    "group=namespace instance=c namespace=staging",
    "group=hung instance=a",
    "group=hung instance=b millis=3600000",
    "group=orderly instance=a orderly=true",
    "group=slow instance=a millis=500",
    "group=backlog instance=a millis=200",
    "group=closed instance=a",
    "group=moved instance=a",
    "group=storm instance=a level=6",
    "group=retrying instance=a level=6",
    "group=poison instance=a",
    "group=dead instance=a retries=1",
    "group=pop-storm instance=a pop=true",
    "group=pop-hung instance=a pop=true millis=3600000",
];
const OTHER_TOPICS: &[&str] =
    &["spare", "left", "grpc-healthy", "grpc-filters", "grpc-namespace", "grpc-hung", "grpc-poison", "grpc-late"];

#[tokio::test]
async fn each_finding_is_provoked_and_healthy_groups_have_none() {
    let groups = CONSUMERS.iter().filter_map(|consumer| consumer.split([' ', '=']).nth(1));
    let stage =
        Stage::with_topics(&Vec::from_iter(BTreeSet::from_iter(groups.chain(OTHER_TOPICS.iter().copied())))).await;
    prepare(&stage).await;
    let (prepared, clients) = (Instant::now(), GrpcClients::new(Language::Java, stage.cluster.grpc_address()));
    let _first = stage.consumers(CONSUMERS).await;
    let _second = stage.consumers(&["group=twins instance=a"]).await;
    let traffic = async {
        loop {
            for topic in ["healthy", "healthy-pop", "healthy-broadcast", "grpc-healthy", "hung"] {
                stage.send(0, topic, "ok", 1).await;
                stage.send(1, topic, "ok", 1).await;
            }
            stage.send(0, "slow", "ok", 4).await;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let checks = async {
        grpc_groups(&stage, &clients).await;
        members_that_conflict(&stage).await;
        messages_that_fail(&stage).await;
        messages_that_wait(&stage).await;
        a_group_that_has_just_started(&stage, &clients, prepared).await;
        for group in ["healthy", "healthy-pop", "healthy-broadcast"] {
            stage.expect(group, &[]).await;
        }
        warnings_and_metrics(&stage).await;
    };
    tokio::select! { () = checks => {}, () = traffic => {} }
}

async fn prepare(stage: &Stage) {
    for group in ["healthy-pop", "pop-storm", "pop-hung"] {
        stage.text(&format!("group create {group}")).await;
        let mode = json!({"topic": group, "consumerGroup": group, "mode": "POP", "popShareQueueNum": 0});
        for broker in &stage.brokers {
            broker.ask(Frame::request(request::SET_CONSUME_MODE).with_json(&mode)).await.unwrap();
        }
    }
    for (topic, body, count) in [
        ("healthy", "unwanted", 1),
        ("storm", "bad", 40),
        ("pop-storm", "bad", 20),
        ("pop-hung", "ok", 300),
        ("backlog", "ok", 2000),
        ("left", "ok", 3),
    ] {
        stage.send(0, topic, body, count).await;
    }
    for topic in ["orderly", "retrying", "poison", "dead"] {
        stage.send(0, topic, "ok", 3).await;
        stage.send(0, topic, "bad", 1).await;
    }
    let long = properties::join([("work", "3600")]);
    stage.brokers[0].send(&SendMessage::new("grpc-late", 0, &long), "ok").await.unwrap();
    stage.send(1, "left", "ok", 2).await;
    for group in ["left", "moved"] {
        stage.brokers[0].commit_offset(group, "left", 0, 1).await.unwrap();
    }
}

async fn members_that_conflict(stage: &Stage) {
    let filters = stage.expect("filters", &["differentFilters"]).await;
    let own = filters["members"].as_array().unwrap().iter().map(|member| member["subscriptions"]["filters"].clone());
    assert_eq!(Vec::from_iter(own), ["ok", "other"]);
    let members = stage.text("group members filters").await;
    assert!(
        ["filters: ok\n", "filters: other\n", "Warning: Members have different"].iter().all(|it| members.contains(it)),
        "{members}"
    );

    stage.expect("topics", &["differentTopics"]).await;
    stage.expect("modes", &["mixedModes"]).await;
    let namespace = stage.expect("namespace", &["namespaceIgnored"]).await;
    assert_eq!(column(&namespace["members"], "namespace"), ["staging"]);

    stage.expect("twins", &["duplicateClientId"]).await;
    let twins = stage.value("group members twins").await;
    let [ids, addresses] = ["clientId", "clientAddr"].map(|field| column(&twins["members"], field));
    assert!(ids.len() == 2 && ids[0] == ids[1] && addresses[0] != addresses[1], "{twins}");
}

async fn messages_that_fail(stage: &Stage) {
    eventually("all 40 to wait for a retry, with no lag", async || {
        let progress = stage.value("group progress storm").await;
        ensure!(progress["lag"] == 0 && progress["waitingRetries"] == 40, "{progress}");
        Ok(())
    })
    .await;
    stage.expect("storm", &["retryStorm"]).await;
    assert_eq!(stage.text("waiting list retries --group storm -o json").await.lines().count(), 40);
    stage.expect_state("storm", "bad", "retrying").await;
    stage.expect("retrying", &["retrying"]).await;

    let poison = stage.expect("poison", &["poisonMessage"]).await;
    assert_eq!(poison["findings"][0]["messageId"], stage.expect_state("poison", "bad", "retrying").await["msgId"]);
    stage.expect_state("poison", "ok", "passed").await;
    stage.expect_state("healthy", "unwanted", "filtered").await;

    stage.expect("dead", &["deadLetters"]).await;
    let dead = stage.expect_state("dead", "bad", "deadLettered").await;
    assert_eq!(column(&dead["timeline"]["events"], "kind"), ["sent", "stored", "failed", "retried", "deadLettered"]);
    println!("{}", stage.text("message dead --key bad").await);
    stage.expect("pop-storm", &["retryStorm"]).await;
}

async fn messages_that_wait(stage: &Stage) {
    // Two of them are on a broker group where the consumer group has never been.
    assert_eq!(stage.expect("left", &["noConsumers"]).await["lag"], 4);
    stage.expect("moved", &["unsubscribedTopic"]).await;
    stage.text("topic update closed --allow write").await;
    stage.expect("closed", &["consumingDisabled"]).await;

    eventually("the hung consumer to be named, and no other", async || {
        let hung = stage.expect("hung", &["stuckQueue"]).await;
        let summaries = column(&hung["findings"], "summary");
        ensure!(matches!(summaries[..], [only] if only.contains("@b at 127.0.0.1:")), "{hung}");
        Ok(())
    })
    .await;
    println!("{}", stage.text("group diagnose hung --max-wait 10").await);
    eventually("the message that an orderly consumer keeps failing", async || {
        let finding = &stage.expect("orderly", &["stuckQueue"]).await["findings"][0];
        ensure!(finding["messageId"] == stage.expect_state("orderly", "bad", "delivered").await["msgId"], "{finding}");
        Ok(())
    })
    .await;
    assert!(stage.expect("pop-hung", &["stuckQueue"]).await.to_string().contains("none is asking for more"));

    let slow = stage.expect("slow", &["fallingBehind", "skew"]).await.to_string();
    assert!(
        slow.contains("will begin to lose messages in about") && slow.contains("Producers send unevenly"),
        "{slow}"
    );
    stage.expect("backlog", &["catchingUp", "skew"]).await;
}

/// Its one message is older than its consumer, who is still at work on it.
async fn a_group_that_has_just_started(stage: &Stage, clients: &GrpcClients, sent_before: Instant) {
    let command = format!("group diagnose grpc-late --max-wait {}", sent_before.elapsed().as_secs().max(10));
    let consumer = clients.push_consumer(Subscribe::new("grpc-late", "grpc-late")).await.unwrap();
    consumer.wait_for(1).await;
    assert!(column(&stage.value(&command).await["findings"], "kind").contains(&"behind"));
}

async fn grpc_groups(stage: &Stage, clients: &GrpcClients) {
    stage.text("group create grpc-poison --retry-delays 1s,1s,1s,1h").await;
    let (staging, own) = (clients.in_namespace("staging"), |name| Subscribe::new(name, name));
    let mut consumers = Vec::new();
    for (clients, subscription) in [
        (clients, own("grpc-healthy")),
        (clients, own("grpc-healthy")),
        (clients, Subscribe { filter: "ok", ..own("grpc-filters") }),
        (clients, Subscribe { filter: "other", ..own("grpc-filters") }),
        (&staging, own("grpc-namespace")),
        (clients, own("grpc-hung")),
        (clients, own("grpc-poison")),
    ] {
        consumers.push(eventually("a gRPC consumer", async || clients.push_consumer(subscription).await).await);
    }
    for (topic, property) in [("grpc-hung", "work"), ("grpc-poison", "failures")] {
        let message = Message { keys: vec!["bad".into()], ..Message::new("bad").with(property, 3600) };
        clients.producer(topic).await.unwrap().send(message).await.unwrap();
    }

    stage.expect("grpc-filters", &["differentFilters"]).await;
    stage.expect("grpc-namespace", &["namespaceIgnored"]).await;
    stage.expect("grpc-poison", &["poisonMessage"]).await;
    stage.expect_state("grpc-poison", "bad", "retrying").await;
    let hung = stage.expect("grpc-hung", &["stuckQueue"]).await;
    assert!(column(&hung["findings"], "summary")[0].starts_with(column(&hung["members"], "clientId")[0]), "{hung}");
    let in_flight = stage.value("waiting list in-flight --group grpc-hung").await;
    assert_eq!(in_flight["msgId"], hung["findings"][0]["messageId"]);
    stage.expect("grpc-healthy", &[]).await;
}

async fn warnings_and_metrics(stage: &Stage) {
    let expected = [
        ("filters", "different_filters"),
        ("grpc-filters", "different_filters"),
        ("grpc-namespace", "namespace_ignored"),
        ("modes", "mixed_modes"),
        ("namespace", "namespace_ignored"),
        ("topics", "different_topics"),
        ("twins", "duplicate_client_id"),
    ];
    eventually("a series for each conflict, and no other", async || {
        let (_, page) = http_get(stage.cluster.metrics_address(), "/metrics").await?;
        let series = page.lines().filter(|line| line.starts_with("gantry_broker_consumer_conflicts{"));
        let label =
            |line: &str, name| line.split(name).nth(1).and_then(|rest| Some(rest.split('"').nth(1)?.to_owned()));
        let found =
            BTreeSet::from_iter(series.filter_map(|line| label(line, "consumer_group=").zip(label(line, "kind="))));
        ensure!(found.iter().map(|(group, kind)| (&**group, &**kind)).eq(expected), "{found:?}");
        Ok(())
    })
    .await;
    let log = std::fs::read_to_string(stage.cluster.data().join("demo-broker-a-0/broker.log")).unwrap();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("gantry group diagnose")));
    for (group, kind) in expected {
        assert!(
            warnings.iter().any(|line| ["WARN", group, kind].iter().all(|part| line.contains(part))),
            "{warnings:#?}"
        );
    }
    assert!(!warnings.iter().any(|line| line.contains("healthy")), "{warnings:#?}");
}
