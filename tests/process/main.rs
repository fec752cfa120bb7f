//! Our own client against real `gantry` processes. Needs a Rust toolchain, and util-linux's `script`.

mod access;
mod admin_requests;
mod admin_rights;
mod archive;
mod broker_status;
mod built_in_topics;
mod by_hand;
mod choosing;
mod clocks;
mod console;
mod consuming;
mod copies;
mod daily_work;
mod damage;
mod diagnosis;
mod grpc;
mod grpc_routes;
mod largest_messages;
mod limits;
mod lists;
mod logs;
mod loose_input;
mod management;
mod metrics;
mod misaddressed;
mod missed;
mod name_server;
mod peer_encryption;
mod pop;
mod promotion;
mod pull_size;
mod queue_counts;
mod recalling;
mod recovery;
mod recreation;
mod released_folders;
mod resets;
mod retention;
mod sending;
mod sharing;
mod slow_disks;
mod static_replication;
mod storage_size;
mod store;
mod store_format;
mod stuck;
mod switchover;
mod tls;
mod tool_access;
mod top;
mod transaction_owners;
mod unreachable;
mod up;
mod validate;
mod waiting;

use std::fmt::Debug;
use std::time::Duration;

use gantry_harness::{Calls, Cluster, Gantry, Server, TIMEOUT, settles};
use gantry_model::settings::TopicConfig;
use gantry_protocol::code::request;
use gantry_protocol::{ClientError, Frame, RemotingClient};
use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TryRecvError;

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));
const TOPIC: &str = "DemoTopic";
const GROUP: &str = "readers";

// A group under `gantry up`, and its members. The first is master at the start.
const BROKER_A: &str = "broker-a";
const FIRST: &str = "demo-broker-a-0";
const SECOND: &str = "demo-broker-a-1";
const THIRD: &str = "demo-broker-a-2";

/// How long a test watches for something that must not happen.
const QUIET: Duration = Duration::from_millis(400);

/// A spec under which silence never counts as loss, so that only what the test does changes the roles.
const SLOW_DETECTION: &str = "{failover: {detectAfterSeconds: 120}}";

/// A master without slaves or name servers, on which [`TOPIC`] has four queues.
async fn lone_broker(settings: &[&str]) -> (Server, RemotingClient) {
    let broker = Server::broker(GANTRY, &[], settings).started().await;
    let client = broker.client().await;
    client.put_topic(&TopicConfig::new(TOPIC, 4)).await.unwrap();
    (broker, client)
}

/// A cluster on which [`TOPIC`] has four queues, and a connection to the address of [`BROKER_A`].
async fn cluster(spec: &str) -> (Cluster, RemotingClient) {
    let cluster = Cluster::start(GANTRY, spec).await;
    cluster.create_topic(TOPIC, 4).await;
    let client = cluster.client(BROKER_A).await;
    (cluster, client)
}

/// Waits until queue 0 reads as `expected` at the own address of each member.
async fn assert_members_hold(cluster: &Cluster, members: &[&str], expected: &[String]) {
    for member in members {
        settles(expected, async || cluster.client(member).await.read_queue(TOPIC, 0).await).await;
    }
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, ClientError>, code: i32, cause: &str) {
    match result {
        Err(ClientError::Refused(refusal)) if refusal.code == code && refusal.remark.contains(cause) => {}
        other => panic!("expected code {code} with {cause:?} in its remark, not {other:?}"),
    }
}

/// Returns once the broker has read what the client sent before, and the client what the broker sent before.
async fn round_trip(client: &RemotingClient) {
    client.with_timeout(TIMEOUT).call(Frame::request(request::BROKER_CONFIG)).await.unwrap();
}

/// Asserts that the broker holds the request that `work` makes on `client`, while it answers later ones.
async fn assert_waits(client: &RemotingClient, work: impl Future<Output: Debug>) {
    let overtake = async {
        round_trip(client).await;
        tokio::time::sleep(QUIET).await;
        round_trip(client).await;
    };
    tokio::select! {
        biased;
        outcome = work => panic!("expected a wait, not {outcome:?}"),
        () = overtake => {}
    }
}

/// Asserts that the broker has sent no request on a connection that is still open.
async fn assert_not_asked(client: &RemotingClient, requests: &mut Receiver<Frame>) {
    round_trip(client).await;
    assert_eq!(requests.try_recv().map(|request| request.code), Err(TryRecvError::Empty));
}
