//! The [`Roster`] with its connections: it tells clients to rebalance, and slaves' feeds that something changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::ConsumerGroup;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::roster::{Parting, Roster};
use crate::clients::{Client, Directory};
use crate::connection::Caller;
use crate::role::{Standing, set};

const EXPIRY_SCAN: Duration = Duration::from_secs(5);
const LOCK_SCAN: Duration = Duration::from_millis(500);

pub struct Groups {
    roster: Mutex<Roster>,
    clients: Arc<Directory>,
    revision: watch::Sender<u64>,
    standing: Arc<Standing>,
}

impl Groups {
    pub fn new(standing: Arc<Standing>, clients: Arc<Directory>) -> Self {
        Self { roster: Mutex::default(), clients, revision: watch::Sender::default(), standing }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Roster) -> T) -> T {
        look(&self.roster.lock())
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Roster, Instant) -> T) -> T {
        let mut roster = self.roster.lock();
        let outcome = change(&mut roster, Instant::now());
        set(&self.revision, roster.revision());
        outcome
    }

    /// Found through the roster, so that nobody from outside the group can stand in for it.
    pub fn member(&self, group: &str, id: &str) -> Option<Client> {
        self.clients.on(self.read(|roster| roster.connection_of(group, id))?)
    }

    pub fn watch_revision(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    pub fn disconnect(&self, caller: &Caller) {
        if !self.clients.part(caller.id) {
            return;
        }
        let parting = match (caller.is_moving(), self.standing.stance().follows()) {
            (_, true) => Parting::Unknown,
            (true, false) => Parting::Moving,
            (false, false) => Parting::Left,
        };
        self.rebalance(self.change(|roster, now| roster.close(caller.id, parting, now)));
    }

    /// Asks the members of these groups to share out their queues again. A slave leaves that to its master.
    pub fn rebalance(&self, groups: impl IntoIterator<Item = String>) {
        if self.standing.stance().follows() {
            return;
        }
        for group in groups {
            let connections: Vec<_> = self.read(|roster| roster.connections(&group).collect());
            let notice = rebalance_notice(group);
            for client in connections.into_iter().filter_map(|connection| self.clients.on(connection)) {
                client.caller.notify(&notice);
            }
        }
    }

    pub fn rebalance_after(self: &Arc<Self>, pause: Duration, group: String) {
        if self.read(|roster| roster.is_online(&group)) {
            let groups = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                groups.rebalance([group]);
            });
        }
    }

    pub async fn expire_forever(&self, silence: Duration) {
        let members = async {
            loop {
                tokio::time::sleep(EXPIRY_SCAN.min(silence)).await;
                self.rebalance(self.change(|roster, now| roster.expire(silence, now)));
            }
        };
        // Go and Java 4 would ask for a refused lock again only at their next rebalance, up to 20 s later.
        let locks = async {
            loop {
                tokio::time::sleep(LOCK_SCAN).await;
                self.rebalance(self.change(Roster::take_freed_locks));
            }
        };
        tokio::join!(members, locks);
    }
}

pub fn rebalance_notice(group: String) -> Frame {
    Frame::request(request::CONSUMERS_CHANGED).with_header(&ConsumerGroup { group }).one_way()
}
