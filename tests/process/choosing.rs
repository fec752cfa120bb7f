//! The flags with which `gantry send`, `consume` and `group` choose queues, times and dead letters.

use std::collections::BTreeSet;

use gantry_admin::BrokerGroup;
use gantry_admin::consumer_group::{Choice, ConsumerGroup};
use gantry_harness::{Calls, Cluster, Scratch, bodies, settles};
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendBack};
use serde_json::json;

use crate::daily_work::{printed_bodies, run, text, value, values};
use crate::lists::admin;
use crate::{BROKER_A, FIRST, GANTRY, SECOND, SLOW_DETECTION};

/// A time that lies after all that has been stored so far, and before all that follows.
async fn mark_time() -> String {
    let pause = || tokio::time::sleep(std::time::Duration::from_millis(3));
    pause().await;
    let time = jiff::Timestamp::now();
    pause().await;
    time.to_string()
}

#[tokio::test]
async fn a_send_takes_a_file_a_delay_a_queue_or_a_sharding_key() {
    let (cluster, scratch) = (Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await, Scratch::new("send"));
    text(&cluster, "topic create Orders --queues 3").await;
    let contents = "\u{feff}{\r\n  \"id\": 1\r\n}\r\n";
    let (file, empty) = (scratch.write("order.json", contents), scratch.write("empty", ""));
    let sent = value(&cluster, &format!("send Orders --file {} --broker broker-b --queue 2", file.display())).await;
    assert_eq!(json!([sent["brokerName"], sent["queueId"], sent["queueOffset"]]), json!(["broker-b", 2, 0]));
    assert_eq!(printed_bodies(&cluster, "consume Orders --queue 2").await, [contents]);

    // Java's hash of "order-1" is -1207111310, which is 2 modulo the six queues.
    let sharded = values(&cluster, "send Orders a b c --sharding-key order-1").await;
    let places = BTreeSet::from_iter(sharded.iter().map(|it| format!("{} {}", it["brokerName"], it["queueId"])));
    assert_eq!(Vec::from_iter(places), ["\"broker-a\" 2"]);
    let read = values(&cluster, "consume Orders --broker broker-a --queue 2").await;
    assert_eq!([&read[2]["body"], &read[2]["properties"]["__SHARDINGKEY"]], ["c", "order-1"]);

    let place = "--broker broker-a --queue 1";
    let soon = value(&cluster, &format!("send Orders soon --delay 300ms {place}")).await;
    assert_eq!(json!([soon["queueId"], soon["queueOffset"]]), json!([1, null]));
    for delay in ["--delay 2h", "--property DELAY=18"] {
        let printed = text(&cluster, &format!("send Orders later {delay} {place}")).await;
        assert!(printed.ends_with("broker-a queue 1, where it gets its offset once it is due\n"), "{printed}");
    }
    settles(["soon"], async || anyhow::Ok(printed_bodies(&cluster, "consume Orders --queue 1").await)).await;

    for (flags, complaint) in [
        (&*format!("--file {} --file {}", file.display(), empty.display()), "empty is empty"),
        ("--file absent.json", "cannot read absent.json"),
        ("m --queue 1", "name one of these with --broker"),
        ("m --queue 3 --broker broker-a", "has 3 queues on broker-a"),
        ("m --delay 2001-01-01T00:00:00Z", "has passed"),
        ("m --delay soon", "such as 90s"),
        ("m --delay 1s --property DELAY=1", "either a delay or a property"),
    ] {
        run(&cluster, &format!("send Orders {flags}")).await.failed_with(complaint);
    }
    assert_eq!(values(&cluster, "consume Orders").await.len(), 5);
}

#[tokio::test]
async fn a_reader_chooses_a_time_and_a_filter_and_leaves_live_consumers_alone() {
    let cluster = Cluster::start(GANTRY, "{broker: {replicas: 1}}").await;
    text(&cluster, "topic create Orders --queues 1").await;
    text(&cluster, "send Orders a --property amount=5").await;
    let between = mark_time().await;
    text(&cluster, "send Orders b c --property amount=500").await;
    assert_eq!(printed_bodies(&cluster, &format!("consume Orders --from {between}")).await, ["b", "c"]);
    assert_eq!(printed_bodies(&cluster, "consume Orders --from 2001-01-01 --sql amount<100").await, ["a"]);
    run(&cluster, "consume Orders --sql amount<").await.failed_with("cannot read queue 0");
    run(&cluster, "consume Orders --queue 1 --follow").await.failed_with("has no queue 1");

    text(&cluster, "consume Orders -g billing --count 1").await;
    let member = cluster.client(BROKER_A).await;
    let join_while_following = async {
        settles(Some(3), async || member.committed_offset("audit", "Orders", 0).await).await;
        member.join("worker-2", "audit", "Orders", "*").await.unwrap();
    };
    let (followed, ()) = tokio::join!(run(&cluster, "consume Orders -g audit --follow"), join_while_following);
    followed.failed_with("audit has consumers online");

    run(&cluster, "consume Orders -g billing --sql a>1").await.failed_with("never get the messages that --sql rejects");
    member.join("worker-1", "billing", "Orders", "*").await.unwrap();
    run(&cluster, "consume Orders -g billing").await.failed_with("consumers online, such as worker-1");
    assert_eq!(printed_bodies(&cluster, "consume Orders -g billing --no-commit").await, ["b", "c"]);
    assert_eq!(member.committed_offset("billing", "Orders", 0).await.unwrap(), Some(1));
    assert_eq!(printed_bodies(&cluster, "consume Orders -g billing --force").await, ["b", "c"]);
    assert_eq!(member.committed_offset("billing", "Orders", 0).await.unwrap(), Some(3));
}

#[tokio::test]
async fn a_reset_covers_all_of_a_groups_topics_and_can_come_before_its_first_start() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    for topic in ["Orders", "Refunds"] {
        text(&cluster, &format!("topic create {topic} --queues 1")).await;
        text(&cluster, &format!("send {topic} old old")).await;
        text(&cluster, &format!("consume {topic} -g billing-1")).await;
    }
    let between = mark_time().await;
    text(&cluster, "send Orders new").await;
    let shown = text(&cluster, "group reset billing-1 --to 2001-01-01").await;
    assert!(shown.contains("\nRefunds broker-b 0 1 0\n") && shown.contains("2001-01-01T00:00:00Z"), "{shown}");
    assert_eq!(value(&cluster, "group progress billing-1").await["lag"], 5);

    let reset = format!("group reset billing-2 Orders --to {between}");
    assert!(text(&cluster, &format!("{reset} --dry-run")).await.contains("billing-2 is a new consumer group"));
    run(&cluster, "group show billing-2").await.failed_with("no broker has");
    text(&cluster, &reset).await;
    assert_eq!(printed_bodies(&cluster, "consume Orders -g billing-2").await, ["new"]);

    run(&cluster, "group reset biling-1 Orders --to last").await.failed_with("did you mean billing-1?");
    run(&cluster, "group reset audit --to last").await.failed_with("gantry group list");
    text(&cluster, "group create audit").await;
    run(&cluster, "group reset audit --to last").await.failed_with("gantry group reset audit TOPIC");
}

#[tokio::test]
async fn chosen_dead_letters_leave_the_list_for_good_and_the_others_stay() {
    let mut cluster = Cluster::start(GANTRY, SLOW_DETECTION).await;
    cluster.create_topic("Orders", 1).await;
    cluster.create_topic("Refunds", 1).await;
    let member = cluster.client(BROKER_A).await;
    member.join("worker-1", "billing", "Orders", "*").await.unwrap();
    let mut times = Vec::new();
    for number in 0..4 {
        times.push(mark_time().await);
        for (topic, body) in [("Orders", format!("o{number}")), ("Refunds", format!("r{number}"))] {
            member.send_text(topic, 0, &body).await.unwrap();
            let pulled = member.pull(&Pull::new("billing", topic, 0, number)).await.unwrap();
            let log_offset = pulled.records().next().unwrap().unwrap().log_offset.0;
            let header = SendBack { group: "billing".into(), log_offset, delay_level: -1, ..SendBack::default() };
            member.ask(Frame::request(request::SEND_BACK).with_header(&header)).await.unwrap();
        }
    }
    let listed = async |cluster: &Cluster, flags: &str| {
        printed_bodies(cluster, format!("group dead-letters billing {flags}").trim()).await
    };
    assert_eq!(listed(&cluster, &format!("--since {} --until {}", times[1], times[2])).await, ["o1", "r1"]);

    let preview = text(&cluster, "group replay billing --dry-run").await;
    assert!(preview.contains("would be replayed to billing: 8\nOrders: 4\nRefunds: 4\n"), "{preview}");
    let choice = format!("billing --topic Refunds --since {}", times[1]);
    assert_eq!(value(&cluster, &format!("group discard {choice} --dry-run")).await["discarded"], 3);
    run(&cluster, "group discard billing").await.failed_with("--all");
    assert_eq!(listed(&cluster, "").await.len(), 8);
    assert_eq!(value(&cluster, &format!("group discard {choice}")).await["discarded"], 3);
    let id = value(&cluster, &format!("group dead-letters billing --since {}", times[2])).await["offsetMsgId"].clone();
    let id = id.as_str().unwrap();
    run(&cluster, &format!("group replay billing --id {id} --id 0A")).await.failed_with("with the id 0A");
    assert_eq!(value(&cluster, &format!("group replay billing --id {id}")).await["replayed"], 1);
    let log = std::fs::read_to_string(cluster.data().join(FIRST).join("broker.log")).unwrap();
    let audited = Vec::from_iter(log.lines().filter(|line| line.contains("deadletters.")));
    assert!(audited.len() == 2 && audited[0].contains("count=3 queue=0 offsets=3-3,5-5,7-7"), "{audited:?}");

    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;
    assert_eq!(listed(&cluster, "").await, ["o0", "r0", "o1", "o3"]);
    assert_eq!(value(&cluster, "group list").await[0]["deadLetters"], 4);
    let admin = admin(&cluster);
    let brokers = BrokerGroup::all(&admin).await.unwrap();
    let group = ConsumerGroup { name: "billing", cluster: &admin, brokers: &brokers };
    let orders = Choice { topic: Some("Orders".into()), ..Choice::default() };
    let first = group.dead_letter_page(&orders, true, None, 3).await.unwrap();
    let second = group.dead_letter_page(&orders, true, first.next.as_ref(), 3).await.unwrap();
    let rows = first.letters.iter().chain(&second.letters).map(|it| json!([json!(it)["body"], it.is_handled]));
    assert_eq!(json!(Vec::from_iter(rows)), json!([["o0", false], ["o1", false], ["o2", true], ["o3", false]]));
    assert_eq!((second.total, second.next), (4, None));

    assert_eq!(value(&cluster, "group replay billing --topic Orders").await["replayed"], 3);
    assert_eq!(value(&cluster, "group discard billing --all").await["discarded"], 1);
    assert_eq!((listed(&cluster, "").await.len(), listed(&cluster, "--all").await.len()), (0, 8));
    let master = cluster.client(BROKER_A).await;
    let retries = master.pull(&Pull::new("billing", "%RETRY%billing", 0, 0)).await.unwrap();
    assert_eq!(bodies(&retries), ["o2", "o0", "o1", "o3"]);
    // With none left in between, the offset says it all.
    assert_eq!(master.committed_offset("TOOLS_CONSUMER", "%DLQ%billing", 0).await.unwrap(), Some(8));
    assert!(master.topic_config("%DLQ%billing").await.unwrap().attributes.is_empty());
}
