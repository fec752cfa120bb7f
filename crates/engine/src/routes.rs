//! What the engine needs of the name servers: that they have its topics, and that other broker groups get new ones.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use gantry_store::Reader;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

/// How long a change of topics waits to be seen in the routes. Clients give such a request 3 s.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);
/// More than a broker may have.
const QUEUED_TOPICS: usize = 65_536;

/// How far each name server is up to date.
pub struct Routes {
    reader: Reader,
    /// The version of the topics that each has taken. One that is unreachable has no entry.
    versions: watch::Sender<HashMap<SocketAddr, u64>>,
    created: mpsc::Sender<String>,
}

impl Routes {
    /// Also returns the names of the topics that sends create.
    pub(crate) fn new(reader: Reader) -> (Self, mpsc::Receiver<String>) {
        let (created, names) = mpsc::channel(QUEUED_TOPICS);
        (Self { reader, versions: watch::Sender::default(), created }, names)
    }

    pub(crate) fn spread(&self, topic: &str) {
        let _ = self.created.try_send(topic.into());
    }

    /// Returns when every reachable name server has the topics as they are now, or after a short while.
    pub(crate) async fn caught_up(&self) {
        let wanted = self.reader.catalog().topics_version();
        let mut versions = self.versions.subscribe();
        let _ = timeout(CATCH_UP_LIMIT, versions.wait_for(|all| all.values().all(|&version| version >= wanted))).await;
    }

    pub fn note(&self, name_server: SocketAddr, version: Option<u64>) {
        self.versions.send_modify(|all| match version {
            Some(version) => _ = all.insert(name_server, version),
            None => _ = all.remove(&name_server),
        });
    }
}
