//! Apache's unmodified clients against real `gantry` processes. Run `tests/clients/build` first.

mod access;
mod apache_broker;
mod archive;
mod consuming;
mod diagnosis;
mod failover;
mod grpc;
mod grpc_numbers;
mod main_job;
mod quotas;
mod recovery;
mod recreation;
mod sending;

use gantry_harness::stock::{Clients, Driver, Kind, Produce};
use gantry_harness::{Cluster, Gantry, Ledger, Tally};

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));
const TOPIC: &str = "DemoTopic";
const GROUP: &str = "readers";

/// Runs `async fn NAME(kind: Kind)` as one test for each stock client.
#[macro_export]
macro_rules! with_each_client {
    ($name:ident) => {
        mod $name {
            use gantry_harness::stock::Kind;

            #[tokio::test]
            async fn java_5_5() {
                super::$name(Kind::Java55).await
            }

            #[tokio::test]
            async fn java_4_9() {
                super::$name(Kind::Java49).await
            }

            #[tokio::test]
            async fn go() {
                super::$name(Kind::Go).await
            }
        }
    };
}

/// A master and a slave on which [`TOPIC`] has four queues, and clients for them.
async fn one_group(kind: Kind) -> (Cluster, Clients) {
    // On a machine busy with starting JVMs, a slow member must not pass for a lost one.
    let cluster = Cluster::start(GANTRY, "{failover: {detectAfterSeconds: 30}}").await;
    cluster.create_topic(TOPIC, 4).await;
    let clients = Clients::new(kind, cluster.name_server());
    (cluster, clients)
}

/// Runs a producer to its end. Every send must succeed.
async fn send(clients: &Clients, count: usize, what: Produce<'_>) -> Driver {
    let mut producer = clients.produce(Produce { count: Some(count as u64), ..what }).await;
    let all_tried = |events: &gantry_harness::stock::Events| {
        events.acks.len() + events.one_way_sends + events.failures.len() >= count
    };
    producer.wait_for("every send to end", all_tried).await;
    assert!(producer.events().failures.is_empty(), "{}", producer.events());
    producer
}

/// Checks that `group` got everything acknowledged, by the reports of these drivers.
#[track_caller]
fn account<'a>(group: &str, drivers: impl IntoIterator<Item = &'a mut Driver>) -> Tally {
    let mut ledger = Ledger::default();
    drivers.into_iter().for_each(|driver| driver.enter(&mut ledger));
    ledger.check(&[group]).unwrap()
}
