//! Stock clients through a change of master. How long they stall is the benchmark's business.

use std::time::Duration;

use gantry_harness::stock::{Clients, Consume, Driver, Kind, Produce};
use gantry_harness::{Cluster, Ledger, Tally, eventually};

use crate::{GROUP, TOPIC, one_group, with_each_client};

pub const FIRST: &str = "demo-broker-a-0";
pub const SECOND: &str = "demo-broker-a-1";

pub struct Traffic {
    producer: Driver,
    consumer: Driver,
}

impl Traffic {
    async fn start(kind: Kind) -> (Cluster, Self) {
        let (cluster, clients) = one_group(kind).await;
        (cluster, Self::between(&clients, &clients).await)
    }

    pub async fn between(producers: &Clients, consumers: &Clients) -> Self {
        let mut consumer = consumers.consume(Consume::new(TOPIC, GROUP)).await;
        let producer = producers.produce(Produce { pause: Duration::from_millis(2), ..Produce::new(TOPIC, "p") }).await;
        consumer.wait_for_messages(200).await;
        Self { producer, consumer }
    }

    pub async fn flows_on(&mut self) {
        let sent = self.producer.events().acks.len();
        self.producer.wait_for_acks(sent + 500).await;
    }

    /// Stops the producer, and waits until the consumer has all that was acknowledged.
    pub async fn settle(&mut self) -> Tally {
        self.producer.stop().await;
        eventually("every message to be accounted for", async || {
            let mut ledger = Ledger::default();
            self.producer.enter(&mut ledger);
            self.consumer.enter(&mut ledger);
            ledger.check(&[GROUP])
        })
        .await
    }
}

/// A consumer that has reconnected, or that reaches a new master at two ports, must not pass for two.
async fn assert_no_conflict(cluster: &Cluster, master: &str) {
    let members = cluster.run(&["group", "members", GROUP, "-o", "json"]).await.output();
    assert_eq!(members.matches("clientId").count(), 1, "{members}");
    let log = std::fs::read_to_string(cluster.data().join(master).join("broker.log")).unwrap();
    assert!(!log.contains("gantry group diagnose"), "{log}");
}

with_each_client!(a_switchover_by_command_and_by_sigterm_loses_nothing);
async fn a_switchover_by_command_and_by_sigterm_loses_nothing(kind: Kind) {
    let (mut cluster, mut traffic) = Traffic::start(kind).await;

    cluster.run(&["switchover", "broker-a"]).await.output();
    cluster.wait_for_master(SECOND).await;
    traffic.flows_on().await;
    cluster.wait_until_whole().await;
    cluster.signal(SECOND, gantry_harness::Signal::TERM).await;
    cluster.wait_for_master(FIRST).await;
    traffic.flows_on().await;

    let tally = traffic.settle().await;
    assert_no_conflict(&cluster, FIRST).await;
    // Only this client knows GO_AWAY. A send of the others can race the reset.
    if kind == Kind::Java55 {
        let sends = traffic.producer.events();
        assert!(sends.failures.is_empty() && tally.stored_twice == 0, "{sends}; {tally:?}");
    }
}

with_each_client!(a_killed_master_loses_nothing);
async fn a_killed_master_loses_nothing(kind: Kind) {
    let (mut cluster, mut traffic) = Traffic::start(kind).await;

    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;

    traffic.flows_on().await;
    traffic.settle().await;
    assert_no_conflict(&cluster, SECOND).await;
}

#[tokio::test]
async fn the_python_client_loses_nothing_in_a_switchover_or_with_a_killed_master() {
    let (mut cluster, mut traffic) = Traffic::start(Kind::Python).await;

    cluster.run(&["switchover", "broker-a"]).await.output();
    cluster.wait_for_master(SECOND).await;
    traffic.flows_on().await;
    cluster.wait_until_whole().await;
    cluster.take_away(SECOND).await;
    cluster.wait_for_master(FIRST).await;

    traffic.flows_on().await;
    traffic.settle().await;
    assert_no_conflict(&cluster, FIRST).await;
}
