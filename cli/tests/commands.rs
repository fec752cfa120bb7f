//! The everyday commands, as a user runs them against real servers.

use gantry_harness::{Cluster, Gantry, Outcome, Process, Scratch, Server, until};
use serde_json::{Value, json};

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));

/// Runs a command with `-o json`, and returns the value on each line.
async fn values(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let output = cluster.run(&[arguments, &["-o", "json"]].concat()).await.output();
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn bodies(cluster: &Cluster, arguments: &[&str]) -> Vec<String> {
    values(cluster, arguments).await.iter().map(|message| message["body"].as_str().unwrap().to_owned()).collect()
}

async fn lone_member() -> Cluster {
    Cluster::start(GANTRY, "{broker: {replicas: 1}}").await
}

#[tokio::test]
async fn a_message_comes_back_with_all_that_it_was_sent_with() {
    let cluster = lone_member().await;
    let flags = ["--tag", "Paid", "--key", "k1", "--key", "k2", "--property", "region=e=u"];
    let sent = values(&cluster, &[&["send", "Orders", "你好\n\u{1b}[2J"][..], &flags].concat()).await;

    let [message] = &values(&cluster, &["consume", "Orders"]).await[..] else { panic!("not one message") };
    assert_eq!(message["body"], "你好\n\u{1b}[2J");
    for field in ["msgId", "offsetMsgId", "brokerName", "queueId", "queueOffset"] {
        assert_eq!(message[field], sent[0][field], "{field}");
    }
    assert_eq!(["TAGS", "KEYS", "region"].map(|key| &message["properties"][key]), ["Paid", "k1 k2", "e=u"]);
    assert!(cluster.run(&["consume", "Orders"]).await.output().ends_with("你好\\n\\u{1b}[2J\n"));
}

#[tokio::test]
async fn a_group_goes_on_after_the_last_message_that_was_printed() {
    let cluster = lone_member().await;
    cluster.run(&["topic", "create", "Orders", "--queues", "1"]).await.output();
    cluster.run(&["send", "Orders", "a", "b", "c"]).await.output();

    assert_eq!(bodies(&cluster, &["consume", "Orders", "-g", "billing", "--count", "2"]).await, ["a", "b"]);
    assert_eq!(bodies(&cluster, &["consume", "Orders", "-g", "billing"]).await, ["c"]);
    assert!(bodies(&cluster, &["consume", "Orders", "-g", "billing"]).await.is_empty());
    assert!(bodies(&cluster, &["consume", "Orders", "-g", "late", "--from", "last"]).await.is_empty());
    cluster.run(&["send", "Orders", "d"]).await.output();
    assert_eq!(bodies(&cluster, &["consume", "Orders", "-g", "late", "--from", "last"]).await, ["d"]);
    assert_eq!(bodies(&cluster, &["consume", "Orders"]).await, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_tag_filter_tells_apart_tags_with_one_hash() {
    let cluster = lone_member().await;
    for tag in ["Aa", "BB"] {
        cluster.run(&["send", "Orders", tag, "--tag", tag, "--count", "150"]).await.output();
    }
    assert_eq!(bodies(&cluster, &["consume", "Orders", "--tag", "BB || C"]).await, ["BB"; 150]);
}

#[tokio::test]
async fn following_waits_for_the_topic_and_rides_out_a_switchover() {
    let cluster = Cluster::start(GANTRY, "{}").await;
    let scratch = Scratch::new("follow");
    let mut command = GANTRY.command();
    command.args(["consume", "Orders", "--follow", "--count", "2", "-n", &cluster.name_server().to_string()]);
    let mut follower = Process::spawn(&mut command, &scratch.join("log"));

    cluster.run(&["send", "Orders", "before"]).await.output();
    until("the first message", || follower.log().contains("before")).await;
    assert_eq!(values(&cluster, &["switchover", "broker-a"]).await[0]["master"], "demo-broker-a-1");
    cluster.run(&["send", "Orders", "after"]).await.output();

    assert!(follower.exited().await.success() && follower.log().contains("after"));
}

#[tokio::test]
async fn a_topic_is_created_on_every_group_listed_and_deleted() {
    let cluster =
        Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1, config: {autoCreateTopicEnable: 'false'}}}").await;
    cluster.run(&["send", "Orders", "a"]).await.failed_with("gantry topic create Orders");

    cluster.run(&["topic", "create", "Orders", "--queues", "2"]).await.output();
    cluster.run(&["topic", "create", "Orders"]).await.output();
    cluster.run(&["topic", "create", "Orders", "--queues", "1"]).await.failed_with("already exists");
    let sent = values(&cluster, &["send", "Orders", "a", "--count", "4"]).await;
    assert_eq!(sent.iter().filter(|receipt| receipt["brokerName"] == "broker-b").count(), 2);
    cluster.run(&["consume", "Orders", "-g", "billing"]).await.output();

    let listing = cluster.run(&["topic", "list"]).await.output();
    let rows: Vec<Vec<_>> = listing.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows, [["Orders", "broker-a", "2", "2", "MIXED"], ["Orders", "broker-b", "2", "2", "MIXED"]]);

    cluster.run(&["topic", "delete", "Orders"]).await.output();
    assert_eq!(values(&cluster, &["topic", "list"]).await, [json!([])]);
    cluster.run(&["consume", "Orders"]).await.failed_with("no broker has the topic Orders");
}

#[tokio::test]
async fn status_shows_static_brokers_and_groups_that_are_missing() {
    let name_server = Server::name_server(GANTRY, &["gantryExpectedGroups=broker-a"]);
    let mut broker = Server::broker(GANTRY, &[&name_server], &[]);
    let (name_server, ()) = tokio::join!(name_server.started(), broker.start());
    let address = name_server.address().to_string();
    let run = async |arguments: &[&str]| GANTRY.run([arguments, &["-n", &address]].concat()).await;
    let shows = async |text: &str| {
        let look = async || anyhow::Ok(run(&["status"]).await.stdout.contains(text));
        gantry_harness::settles(true, look).await
    };

    shows(&format!("yes    {}", broker.address())).await;
    run(&["switchover", "broker-a"]).await.failed_with("broker-a");
    broker.process().kill().await;
    shows("Not ready: broker-a").await;
}

#[tokio::test]
async fn a_mistaken_order_is_refused_and_changes_nothing() {
    let cluster = Cluster::start(GANTRY, "{}").await;
    let data = cluster.data().display().to_string();
    let promote =
        async |arguments: &[&str]| -> Outcome { GANTRY.run([&["promote", "--data", &data], arguments].concat()).await };

    promote(&["broker-a", "--to", "demo-broker-a-1"]).await.failed_with("--accept-data-loss");
    promote(&["broker-z", "--to", "demo-broker-a-1", "--accept-data-loss"]).await.failed_with("no group");
    promote(&["broker-a", "--to", "nobody", "--accept-data-loss"])
        .await
        .failed_with("demo-broker-a-0, demo-broker-a-1");
    promote(&["broker-a", "--to", "demo-broker-a-1", "--accept-data-loss"]).await.failed_with("switchover");
    cluster.run(&["switchover", "broker-z"]).await.failed_with("there are broker-a");
    cluster.run(&["send", "../etc", "a"]).await.failed_with("topic name");
    GANTRY.run(["store", "diverged", &data]).await.failed_with("is not a store");

    assert_eq!(cluster.status().await.unwrap().groups[0].master.as_deref(), Some("demo-broker-a-0"));
}

#[tokio::test]
async fn up_gives_up_with_the_cause_when_a_whole_group_cannot_start() {
    let (scratch, ports) = (Scratch::new("hopeless"), gantry_harness::Ports::reserve());
    for member in ["local-broker-a-0", "local-broker-a-1", "local-broker-a-2"] {
        scratch.write(member, "a file where the directory should be");
    }
    let (port, data) = (ports.port(0).to_string(), scratch.path().display().to_string());
    let metrics_port = ports.port(1).to_string();
    GANTRY
        .run(["up", "--port", &port, "--metrics-port", &metrics_port, "--console-port", "0", "--data", &data])
        .await
        .failed_with("cannot start in");
}
