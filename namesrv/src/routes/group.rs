//! One broker group's addresses and topics, and whose word counts for them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gantry_model::settings::{DataVersion, perm};
use gantry_protocol::body::{BrokerData, MASTER_ID, QueueData};

use super::{Caller, Kind, Queues, Rank, Registration};

/// Every Apache broker has this topic and none can change it, so only a registration of the whole table names it.
const WHOLE_TABLE_MARK: &str = "SELF_TEST_TOPIC";

#[derive(Default)]
pub(super) struct Group {
    pub cluster: String,
    pub members: BTreeMap<u64, Member>,
    pub topics: BTreeMap<String, Topic>,
    /// An administrator has taken the group out of the write routes, until it gets a new master.
    pub writes_wiped: bool,
}

pub(super) struct Member {
    pub address: String,
    pub replication_address: String,
    pub listeners: BTreeMap<String, String>,
    pub caller: Caller,
    pub kind: Kind,
    /// The version of the last whole table that it registered.
    pub version: Option<DataVersion>,
    pub lifetime: Duration,
    pub renewed: Instant,
    /// When it last registered. For a shared address, only the highest rank's registrations count.
    pub claimed: Instant,
    /// For a shared address: when its epoch was first claimed, or first claimed by a master.
    pub elected: Instant,
}

pub(super) struct Topic {
    pub queues: Queues,
    /// The last whole table of an Apache master lacked it.
    missed: bool,
}

impl From<Queues> for Topic {
    fn from(queues: Queues) -> Self {
        Self { queues, missed: false }
    }
}

impl Member {
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Shared(_))
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        now >= self.renewed + self.lifetime
    }

    fn outranks(&self, other: Rank, now: Instant) -> bool {
        matches!(self.kind, Kind::Shared(rank) if rank > other) && now < self.claimed + self.lifetime
    }
}

impl Group {
    pub fn register(&mut self, new: Registration, caller: Caller, now: Instant) {
        if let Kind::Shared(rank) = new.kind
            && let Some(holder) = self.members.get_mut(&MASTER_ID).filter(|holder| holder.outranks(rank, now))
        {
            if holder.address == new.address {
                holder.renewed = now;
            }
            return;
        }
        // One address holds one id, so a broker that changes its role moves.
        self.members.retain(|id, member| *id == new.id || member.address != new.address);
        let is_whole = new.kind != Kind::Apache || new.topics.contains_key(WHOLE_TABLE_MARK);
        let elected = match (self.members.get(&new.id), new.kind) {
            (Some(Member { kind: Kind::Shared(old), elected, .. }), Kind::Shared(new))
                if (old.epoch, old.is_master) == (new.epoch, new.is_master) =>
            {
                *elected
            }
            _ => now,
        };
        let member = Member {
            address: new.address,
            replication_address: new.replication_address,
            listeners: new.listeners,
            caller,
            kind: new.kind,
            version: is_whole.then_some(new.version),
            lifetime: new.lifetime,
            renewed: now,
            claimed: now,
            elected,
        };
        let is_newcomer = self.members.insert(new.id, member).is_none();
        if new.id == MASTER_ID {
            self.cluster = new.cluster;
            self.writes_wiped &= !is_newcomer;
            self.take_masters_topics(new.topics, new.kind, is_whole);
        } else if !self.members.contains_key(&MASTER_ID) {
            // A slave's table may lag, so it fills gaps and changes nothing that a master said.
            self.cluster = new.cluster;
            for (name, queues) in new.topics {
                self.topics.entry(name).or_insert(queues.into());
            }
        }
    }

    fn take_masters_topics(&mut self, topics: BTreeMap<String, Queues>, kind: Kind, is_whole: bool) {
        if kind != Kind::Apache {
            self.topics.clear();
        } else if is_whole {
            // One absence proves nothing: the table may come in parts, or be older than a topic's own registration.
            self.topics.retain(|name, topic| topics.contains_key(name) || !std::mem::replace(&mut topic.missed, true));
        }
        self.topics.extend(topics.into_iter().map(|(name, queues)| (name, queues.into())));
    }

    pub fn broker_data(&self, name: &str) -> BrokerData {
        BrokerData {
            broker_addrs: self.members.iter().map(|(id, member)| (*id, member.address.clone())).collect(),
            broker_name: name.to_owned(),
            cluster: self.cluster.clone(),
            enable_acting_master: false,
        }
    }

    pub fn queue_data(&self, name: &str, topic: &str) -> Option<QueueData> {
        let queues = self.topics.get(topic)?.queues;
        Some(QueueData {
            broker_name: name.to_owned(),
            perm: if self.writes_wiped { queues.perm & !perm::WRITE } else { queues.perm },
            read_queue_nums: queues.read,
            write_queue_nums: queues.write,
            topic_sys_flag: queues.sys_flag,
        })
    }
}
