//! `gantry topic`, `group`, `message` and `completions`, as a user runs them.

use gantry_harness::{Calls, Cluster, Outcome, bodies, connect, eventually, settles};
use gantry_model::consumer::{ConsumerData, Subscription};
use gantry_model::record::properties;
use gantry_protocol::body::Heartbeat;
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendBack};
use gantry_protocol::{Frame, RemotingClient};
use serde_json::{Value, json};

use crate::{BROKER_A, FIRST, GANTRY, SECOND, SLOW_DETECTION};

pub async fn run(cluster: &Cluster, command: &str) -> Outcome {
    cluster.run(&command.split(' ').collect::<Vec<_>>()).await
}

/// The output, with one space between columns.
pub async fn text(cluster: &Cluster, command: &str) -> String {
    let output = run(cluster, command).await.output();
    output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

pub async fn values(cluster: &Cluster, command: &str) -> Vec<Value> {
    let output = run(cluster, &format!("{command} -o json")).await.output();
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub async fn value(cluster: &Cluster, command: &str) -> Value {
    values(cluster, command).await.remove(0)
}

pub async fn printed_bodies(cluster: &Cluster, command: &str) -> Vec<Value> {
    values(cluster, command).await.iter().map(|message| message["body"].clone()).collect()
}

/// `Orders` has one queue, with the messages `a` to `e`.
async fn five_orders() -> Cluster {
    let cluster = Cluster::start(GANTRY, "{broker: {replicas: 1}}").await;
    text(&cluster, "topic create Orders --queues 1").await;
    text(&cluster, "send Orders a b c d e").await;
    cluster
}

#[tokio::test]
async fn a_topic_is_shown_and_changed_on_every_group_and_strands_no_message() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    text(&cluster, "topic create Orders --queues 2").await;
    text(&cluster, "send Orders m --count 8").await;
    text(&cluster, "consume Orders -g billing --count 1").await;
    let shown = text(&cluster, "topic show Orders").await;
    assert!(shown.contains("\nbroker-b 1 0 2 2 20") && shown.ends_with("\nbilling 7\n"), "{shown}");
    // The group has been to only one of the brokers.
    assert_eq!(value(&cluster, "group progress billing").await["lag"], 7);
    assert!(text(&cluster, "group reset billing Orders --to last").await.ends_with("To skip: 7.\n"));
    assert_eq!(value(&cluster, "group progress billing").await["lag"], 0);

    run(&cluster, "topic update Orders --queues 1").await.failed_with("--write-queues 1");
    run(&cluster, "topic update Orders --write-queues 3").await.failed_with("raise --queues");
    run(&cluster, "topic update Absent --queues 3").await.failed_with("gantry topic list");
    assert!(
        text(&cluster, "topic update Orders --write-queues 1")
            .await
            .ends_with("a 2 1 MIXED\nOrders broker-b 2 1 MIXED\n")
    );
    assert!(text(&cluster, "topic update Orders --allow read").await.ends_with("broker-b 2 - MIXED\n"));
    assert!(text(&cluster, "topic update Orders --queues 1 --allow read-write").await.ends_with("b 1 1 MIXED\n"));

    run(&cluster, "message Orders --queue 0 --offset 0").await.failed_with("broker-a, broker-b; name one");
    assert_eq!(
        value(&cluster, "message Orders --queue 0 --offset 1 --broker broker-b").await["brokerName"],
        "broker-b"
    );
}

#[tokio::test]
async fn a_groups_lag_follows_its_commits_and_resets() {
    let cluster = five_orders().await;
    text(&cluster, "consume Orders -g billing --count 2").await;
    let progress = value(&cluster, "group progress billing").await;
    let queue = &progress["queues"][0];
    assert_eq!(["offset", "maxOffset", "lag", "inFlight"].map(|key| &queue[key]), [2, 5, 3, 3]);
    assert_eq!(queue["waitingSince"], value(&cluster, "message Orders --queue 0 --offset 2").await["storeTimestamp"]);
    assert!(text(&cluster, "group lag billing Orders").await.contains("\nOrders broker-a 0 2 5 3 3 "));
    let listed = &value(&cluster, "group list").await[0];
    assert_eq!(
        json!([listed["name"], listed["members"], listed["lag"], listed["topics"]]),
        json!(["billing", 0, 3, ["Orders"]])
    );

    let reset = async |flags| text(&cluster, &format!("group reset billing Orders {flags}")).await;
    assert!(reset("--to last --dry-run").await.contains("broker-a 0 2 5\n\nMessages to deliver again: 0. To skip: 3."));
    assert!(reset("--to 1h").await.contains("broker-a 0 2 0\n"));
    assert!(reset("--to 2999-01-01T00:00:00Z").await.contains("broker-a 0 0 5\n"));
    assert!(reset("--queue 0 --offset 3").await.contains("broker-a 0 5 3\n"));
    assert_eq!(printed_bodies(&cluster, "consume Orders -g billing").await, ["d", "e"]);
    assert_eq!(value(&cluster, "group progress billing").await["lag"], 0);

    run(&cluster, "group reset billing Orders --queue 0 --offset 6").await.failed_with("from 0 to 5");
    run(&cluster, "group reset billing Orders --queue 1 --to first").await.failed_with("has 1 queues");
    run(&cluster, "group reset billing Orders --to yesterday").await.failed_with("such as 90s");
    run(&cluster, "group reset biling Orders --to first").await.failed_with("gantry group list");
}

/// Reads `Orders` as a member of `billing`, and gives up on its first `count` messages.
async fn give_up(cluster: &Cluster, count: usize) -> RemotingClient {
    let member = cluster.client(BROKER_A).await;
    member.join("worker-1", "billing", "Orders", "A || B").await.unwrap();
    for record in member.pull(&Pull::new("billing", "Orders", 0, 0)).await.unwrap().records().take(count) {
        let log_offset = record.unwrap().log_offset;
        let header =
            SendBack { group: "billing".into(), log_offset: log_offset.0, delay_level: -1, ..SendBack::default() };
        member.ask(Frame::request(request::SEND_BACK).with_header(&header)).await.unwrap();
    }
    let dead = async || anyhow::Ok(value(cluster, "group list").await[0]["deadLetters"].clone());
    settles(json!(count), dead).await;
    member
}

#[tokio::test]
async fn dead_letters_are_replayed_once_and_only_to_their_group() {
    let cluster = five_orders().await;
    let member = give_up(&cluster, 3).await;
    let letters = values(&cluster, "group dead-letters billing").await;
    assert_eq!(letters.iter().map(|letter| &letter["body"]).collect::<Vec<_>>(), ["a", "b", "c"]);

    assert_eq!(value(&cluster, "group replay billing --count 2").await["replayed"], 2);
    assert_eq!(printed_bodies(&cluster, "group dead-letters billing").await, ["c"]);
    assert_eq!(value(&cluster, "group replay billing").await["replayed"], 1);
    assert_eq!(value(&cluster, "group replay billing").await["replayed"], 0);
    assert_eq!(printed_bodies(&cluster, "group dead-letters billing --all --count 2").await, ["a", "b"]);
    text(&cluster, &format!("group replay billing --id {}", letters[1]["msgId"].as_str().unwrap())).await;
    run(&cluster, "group replay billing --id 0A").await.failed_with("no dead letter with the id 0A");

    let retries = member.pull(&Pull::new("billing", "%RETRY%billing", 0, 0)).await.unwrap();
    assert_eq!(bodies(&retries), ["a", "b", "c", "b"]);
    let first = retries.records().next().unwrap().unwrap();
    assert_eq!((first.reconsume_times, first.property(properties::RETRY_TOPIC)), (0, Some("Orders")));
    assert_eq!(first.property(properties::UNIQUE_KEY), letters[0]["msgId"].as_str());
    assert_eq!(member.max_offset("Orders", 0).await.unwrap(), 5);
}

#[tokio::test]
async fn new_queues_take_no_sends_until_broadcasting_consumers_can_have_found_them() {
    let cluster = five_orders().await;
    let (listener, routes) = (cluster.client(BROKER_A).await, connect(cluster.name_server()).await);
    let mut consumer = ConsumerData::new("news", vec![Subscription::tags("Orders", "*")]);
    consumer.message_model = "BROADCASTING".into();
    let heartbeat = Heartbeat { client_id: "tv".into(), consumer_data_set: vec![consumer], ..Heartbeat::default() };
    listener.heartbeat(&heartbeat).await.unwrap();

    let counts = async || {
        let share = routes.route("Orders").await?.unwrap().queue_datas.remove(0);
        anyhow::Ok((share.read_queue_nums, share.write_queue_nums))
    };
    tokio::select! {
        () = settles((3, 1), counts) => {}
        _ = run(&cluster, "topic update Orders --queues 3") => panic!("the command did not wait"),
    }
    assert!(text(&cluster, "topic update Orders --queues 4 --force").await.ends_with("broker-a 4 4 MIXED\n"));
}

#[tokio::test]
async fn a_group_is_deleted_only_without_members_and_with_its_dead_letters_only_by_force() {
    let cluster = five_orders().await;
    let member = give_up(&cluster, 1).await;
    let members = text(&cluster, "group members billing").await;
    assert!(members.contains("\nworker-1 127.0.0.1:") && members.ends_with("\nOrders A || B\n"), "{members}");
    run(&cluster, "group delete billing --force").await.failed_with("are online");

    drop(member);
    settles("No consumer of billing is online.\n", async || anyhow::Ok(text(&cluster, "group members billing").await))
        .await;
    run(&cluster, "group delete billing").await.failed_with("has dead letters");
    text(&cluster, "group delete billing --force").await;
    assert_eq!(value(&cluster, "group list").await, json!([]));
    assert!(!text(&cluster, "topic list --all").await.contains("billing"));
}

#[tokio::test]
async fn a_message_is_found_in_every_way_after_its_master_is_lost() {
    let mut cluster = Cluster::start(GANTRY, SLOW_DETECTION).await;
    text(&cluster, "topic create Orders --queues 1").await;
    let first = value(&cluster, "send Orders first --key order-1 --key Aa --tag Paid").await;
    text(&cluster, "send Orders second --key order-1 --key BB").await;
    let waiting = value(&cluster, "send Orders later --property TIMER_DELAY_SEC=3600").await;
    text(&cluster, "consume Orders -g billing --count 1").await;
    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;

    eventually("the index", async || {
        anyhow::ensure!(
            run(&cluster, &format!("message Orders --id {}", waiting["msgId"].as_str().unwrap())).await.succeeded()
        );
        Ok(())
    })
    .await;
    let find = async |flags: &str| printed_bodies(&cluster, &format!("message Orders {flags}")).await;
    for (sent, body) in [(&first, "first"), (&waiting, "later")] {
        for id in ["msgId", "offsetMsgId"] {
            assert_eq!(find(&format!("--id {}", sent[id].as_str().unwrap())).await, [body]);
        }
    }
    assert_eq!(find("--key order-1 --since 1h").await, ["first", "second"]);
    assert_eq!(find("--key order-1 --count 1").await, ["second"]);
    assert_eq!(find("--key Aa").await, ["first"], "BB has the same hash");
    let shown = text(&cluster, "message Orders --queue 0 --offset 0").await;
    assert!(
        shown.contains("\nTag Paid\nKeys order-1 Aa\n")
            && shown.contains("\nBody first\n")
            && shown.contains("\nbilling passed "),
        "{shown}"
    );
    assert_eq!(value(&cluster, "message Orders --key BB").await["passedBy"], json!({"billing": false}));

    run(&cluster, "message Orders --key order-1 --until 1h").await.failed_with("the key order-1 at that time");
    run(&cluster, "message Orders --id 7F000001000000010000000000000001").await.failed_with("no message of Orders");
    run(&cluster, "message Orders --queue 0 --offset 2").await.failed_with("holds offsets 0 to 1, not 2");
}

#[tokio::test]
async fn bash_completes_a_subcommand_with_the_printed_script() {
    let script = GANTRY.run(["completions", "bash"]).await.output();
    let ask = "COMP_WORDS=(gantry group dead); COMP_CWORD=2; _gantry gantry dead group; echo \"${COMPREPLY[@]}\"";
    let scratch = gantry_harness::Scratch::new("completions");
    let completed = std::process::Command::new("bash").arg(scratch.write("ask", &format!("{script}\n{ask}"))).output();
    assert_eq!(String::from_utf8_lossy(&completed.unwrap().stdout), "dead-letters\n");
}

#[tokio::test]
async fn a_benchmark_reaches_every_broker_group() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    let phases = values(&cluster, "bench send --connections 1 --count 200").await;
    assert_eq!([&phases[0]["messages"], &phases[0]["failed"], &phases[1]["messages"]], [200, 0, 200]);
}

#[tokio::test]
async fn a_topics_type_and_a_groups_order_and_retries_are_set_on_every_broker_group() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    assert!(text(&cluster, "topic create Orders --type fifo").await.ends_with("broker-b 8 8 FIFO\n"));
    assert_eq!(value(&cluster, "topic create Orders").await["messageType"], "FIFO");
    run(&cluster, "topic create Orders --type delay").await.failed_with("with the message type FIFO");
    run(&cluster, "topic create Other --type lite").await.failed_with("TRANSACTION");
    // Remoting's sends are not held to the type.
    text(&cluster, "send Orders plain").await;
    text(&cluster, "topic update Orders --type DELAY").await;
    assert_eq!(value(&cluster, "topic update Orders --queues 9").await["messageType"], "DELAY");
    assert_eq!(value(&cluster, "topic list").await[0]["messageType"], "DELAY");
    assert!(text(&cluster, "topic show Orders").await.contains("\nMessage type: DELAY.\n"));

    run(&cluster, "group update billing --fifo").await.failed_with("no broker has the consumer group");
    text(&cluster, "group create billing --fifo --retry-delays 500ms,90s").await;
    text(&cluster, "group create billing").await;
    run(&cluster, "group create billing --fifo false").await.failed_with("gantry group update billing");
    assert!(text(&cluster, "group show billing").await.ends_with("billing broker-b yes 16 500ms,1m30s\n"));
    let updated = text(&cluster, "group update billing --retries 3 --retry-backoff 1s,2,5m").await;
    assert!(updated.ends_with("billing broker-b yes 3 1s, times 2 up to 5m\n"), "{updated}");
    for (flags, complaint) in
        [("", "required"), ("--retry-delays 13h", "12 hours"), ("--retry-backoff 1s,2", "1s,2,5m")]
    {
        run(&cluster, format!("group update billing {flags}").trim()).await.failed_with(complaint);
    }

    let client = cluster.client("broker-b").await;
    assert_eq!(client.topic_config("Orders").await.unwrap().attributes["message.type"], "DELAY");
    let mut group = client.group_config("billing").await.unwrap().unwrap();
    assert_eq!((group.consume_message_orderly, group.retry_policy().delay_after(3).as_secs()), (true, 4));
    group.group_retry_policy = Some(serde_json::json!({"type": "LINEAR"}));
    assert!(client.put_group_config(&group).await.unwrap_err().to_string().contains("LINEAR"));
}
