//! Each way of sending, with each client.

use gantry_harness::stock::{Clients, Consume, Kind, Mode, Produce};
use gantry_harness::{Cluster, TIMEOUT, Tally};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::{GANTRY, GROUP, TOPIC, account, one_group, send, with_each_client};

with_each_client!(every_way_of_sending_reaches_a_push_consumer);
async fn every_way_of_sending_reaches_a_push_consumer(kind: Kind) {
    let cluster = Cluster::start(GANTRY, "{failover: {detectAfterSeconds: 30}}").await;
    let clients = Clients::new(kind, cluster.name_server());

    // The first creates the topic. Its bodies are large enough for the client to compress them.
    let mut drivers = vec![send(&clients, 50, Produce { size: 10_000, ..Produce::new(TOPIC, "Sync") }).await];
    let mut consumer = clients.consume(Consume::new(TOPIC, GROUP)).await;
    for mode in [Mode::Async, Mode::Batch, Mode::Queue, Mode::OneWay] {
        drivers.push(send(&clients, 50, Produce { mode, ..Produce::new(TOPIC, &format!("{mode:?}")) }).await);
    }

    consumer.wait_for_messages(250).await;
    drivers.push(consumer);
    assert_eq!(account(GROUP, &mut drivers), Tally { acknowledged: 200, ..Tally::default() });
}

#[tokio::test]
async fn java_works_with_binary_headers() {
    const BINARY: [&str; 2] = ["env", "ROCKETMQ_SERIALIZE_TYPE=ROCKETMQ"];
    let (_cluster, java) = one_group(Kind::Java55).await;
    let java = java.with_prefix(BINARY);
    let mut producer = send(&java, 20, Produce::new(TOPIC, "p")).await;
    let mut consumer = java.consume(Consume::new(TOPIC, GROUP)).await;
    consumer.wait_for_messages(20).await;
    assert_eq!(account(GROUP, [&mut producer, &mut consumer]).acknowledged, 20);

    // The above proves nothing unless that setting does change what the client writes.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let observed = Clients::new(Kind::Java55, listener.local_addr().unwrap()).with_prefix(BINARY);
    let _producer = observed.produce(Produce { count: Some(1), ..Produce::new(TOPIC, "p") }).await;
    let mut start = [0; 5];
    timeout(TIMEOUT, listener.accept()).await.unwrap().unwrap().0.read_exact(&mut start).await.unwrap();
    assert_eq!(start[4], 1);
}

with_each_client!(a_refused_send_tells_the_application_why);
async fn a_refused_send_tells_the_application_why(kind: Kind) {
    let cluster = Cluster::start(GANTRY, "{broker: {replicas: 1, config: {maxMessageSize: 1000}}}").await;
    let clients = Clients::new(kind, cluster.name_server());

    let mut producer = clients.produce(Produce { count: Some(1), size: 2000, ..Produce::new(TOPIC, "p") }).await;

    producer.wait_for("a failure", |events| !events.failures.is_empty()).await;
    assert!(producer.events().failures[0].reason.contains("maxMessageSize"), "{}", producer.events());
}
