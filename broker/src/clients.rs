//! The clients that are connected, for the times when the broker must call one of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gantry_access::User;
use gantry_protocol::{Frame, Language};
use parking_lot::Mutex;

use crate::connection::Caller;
use crate::consumers::ConnectionId;

/// The names that one connection may go by, of each kind.
const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

/// One connection of a client.
#[derive(Clone)]
pub struct Client {
    /// Empty until the client has said it.
    pub id: String,
    pub caller: Arc<Caller>,
    /// Who last spoke for it, on a broker that has users.
    pub user: Option<Arc<User>>,
    pub language: Language,
    pub version: i32,
    /// When it last announced itself.
    pub heard_at: i64,
}

#[derive(Default)]
pub struct Directory(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    connections: HashMap<ConnectionId, Entry>,
    by_id: Index,
    by_producer_group: Index,
}

struct Entry {
    client: Client,
    producer_groups: BTreeSet<String>,
}

#[derive(Default)]
struct Index(HashMap<String, BTreeSet<ConnectionId>>);

impl Index {
    fn add(&mut self, name: &str, connection: ConnectionId) {
        self.0.entry(name.into()).or_default().insert(connection);
    }

    fn remove(&mut self, name: &str, connection: ConnectionId) {
        if self.0.get_mut(name).is_some_and(|connections| connections.remove(&connection) && connections.is_empty()) {
            self.0.remove(name);
        }
    }

    fn get(&self, name: &str) -> impl DoubleEndedIterator<Item = &ConnectionId> {
        self.0.get(name).into_iter().flatten()
    }
}

impl Directory {
    /// Notes what `request` shows of its sender. Sends can tell too, so that a new master need not wait for a
    /// heartbeat before it checks a transaction or passes on a reply.
    pub fn meet(
        &self,
        caller: &Arc<Caller>,
        request: &Frame,
        user: Option<&Arc<User>>,
        id: Option<&str>,
        producer_groups: &[&str],
    ) {
        let Entries { connections, by_id, by_producer_group } = &mut *self.0.lock();
        let entry = connections.entry(caller.id).or_insert_with(|| {
            let (language, version) = (request.language, request.version);
            let client =
                Client { id: String::new(), caller: caller.clone(), user: None, language, version, heard_at: 0 };
            Entry { client, producer_groups: BTreeSet::new() }
        });
        entry.client.user = user.cloned();
        entry.client.heard_at = gantry_model::now_millis();
        if let Some(id) = id.filter(|id| *id != entry.client.id && id.len() <= MAX_NAME_BYTES) {
            by_id.remove(&std::mem::replace(&mut entry.client.id, id.into()), caller.id);
            by_id.add(id, caller.id);
        }
        for &group in producer_groups.iter().filter(|group| group.len() <= MAX_NAME_BYTES) {
            if !entry.producer_groups.contains(group) && entry.producer_groups.len() < MAX_NAMES {
                entry.producer_groups.insert(group.into());
                by_producer_group.add(group, caller.id);
            }
        }
    }

    pub fn leave_producer_group(&self, connection: ConnectionId, group: &str) {
        let entries = &mut *self.0.lock();
        if entries.connections.get_mut(&connection).is_some_and(|entry| entry.producer_groups.remove(group)) {
            entries.by_producer_group.remove(group, connection);
        }
    }

    /// Returns whether the connection was known.
    pub fn part(&self, connection: ConnectionId) -> bool {
        let entries = &mut *self.0.lock();
        let Some(entry) = entries.connections.remove(&connection) else { return false };
        entries.by_id.remove(&entry.client.id, connection);
        entry.producer_groups.iter().for_each(|group| entries.by_producer_group.remove(group, connection));
        true
    }

    pub fn on(&self, connection: ConnectionId) -> Option<Client> {
        self.0.lock().connections.get(&connection).map(|entry| entry.client.clone())
    }

    /// The client's newest connection, which is the least likely to be dead. Anybody can claim any id, so one that two
    /// users claim leads to neither.
    pub fn find(&self, id: &str) -> Option<Client> {
        let entries = self.0.lock();
        let mut claimants =
            entries.by_id.get(id).filter_map(|id| entries.connections.get(id)).map(|entry| &entry.client);
        let newest = claimants.next_back()?;
        let user = |client: &Client| client.user.as_ref().map(|user| user.name().clone());
        claimants.all(|other| user(other) == user(newest)).then(|| newest.clone())
    }

    pub fn all_producers(&self) -> Vec<Client> {
        let entries = self.0.lock();
        let producers = entries.connections.values().filter(|entry| !entry.producer_groups.is_empty());
        producers.map(|entry| entry.client.clone()).collect()
    }

    pub fn producer_groups(&self) -> Vec<String> {
        self.0.lock().by_producer_group.0.keys().cloned().collect()
    }

    pub fn producers(&self, group: &str) -> Vec<Client> {
        let entries = self.0.lock();
        let connected = entries.by_producer_group.get(group).filter_map(|id| entries.connections.get(id));
        connected.map(|entry| entry.client.clone()).collect()
    }
}
