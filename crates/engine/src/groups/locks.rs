//! Which orderly consumer holds which queue.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use gantry_model::consumer::MessageQueue;
use serde::{Deserialize, Serialize};

/// Clients renew every 20 s. A member that has stopped renewing may still be in a long call of its listener.
const LEASE: Duration = Duration::from_secs(60);
/// The lease of a holder that is not in the group. It may only have lost its connection, and then consumes until 30 s
/// after its last grant arrived. It waits 1 s for a grant, and one more second is margin.
const ABSENT_LEASE: Duration = Duration::from_secs(32);

/// One consumer group's locks.
#[derive(Default)]
pub struct Locks {
    held: HashMap<MessageQueue, Lease>,
    /// The queues that another client was refused.
    wanted: HashSet<MessageQueue>,
}

struct Lease {
    client: String,
    until: Instant,
}

impl Lease {
    fn has_ended(&self, is_member: impl Fn(&str) -> bool, now: Instant) -> bool {
        self.until <= now || (self.until <= now + (LEASE - ABSENT_LEASE) && !is_member(&self.client))
    }
}

/// A lock as it travels between members, whose clocks have nothing in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLock {
    pub(super) queue: MessageQueue,
    pub(super) client: String,
    remaining: Duration,
}

impl Locks {
    /// Grants or renews the lock, unless another client holds it.
    pub fn take(&mut self, queue: &MessageQueue, client: &str, is_member: impl Fn(&str) -> bool, now: Instant) -> bool {
        let free = self.held.get(queue).is_none_or(|lease| lease.client == client || lease.has_ended(is_member, now));
        if free {
            self.held.insert(queue.clone(), Lease { client: client.into(), until: now + LEASE });
        } else {
            self.wanted.insert(queue.clone());
        }
        free
    }

    /// Whether a queue that was refused has become free since the last call.
    pub fn take_freed(&mut self, is_member: impl Fn(&str) -> bool, now: Instant) -> bool {
        let before = self.wanted.len();
        self.wanted.retain(|queue| self.held.get(queue).is_some_and(|lease| !lease.has_ended(&is_member, now)));
        self.wanted.len() < before
    }

    pub fn release(&mut self, queue: &MessageQueue, client: &str) {
        if self.held.get(queue).is_some_and(|lease| lease.client == client) {
            self.held.remove(queue);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.held.retain(|_, lease| lease.until > now);
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn has(&self, queue: &MessageQueue) -> bool {
        self.held.contains_key(queue)
    }

    pub fn holders(&self) -> impl Iterator<Item = (&MessageQueue, &str)> {
        self.held.iter().map(|(queue, lease)| (queue, lease.client.as_str()))
    }

    pub fn export(&self, now: Instant) -> Vec<HeldLock> {
        let held = |(queue, lease): (&MessageQueue, &Lease)| HeldLock {
            queue: queue.clone(),
            client: lease.client.clone(),
            remaining: lease.until.saturating_duration_since(now),
        };
        self.held.iter().map(held).collect()
    }

    /// Takes in another member's locks. Where both know a queue, the later grant stands.
    pub fn merge(&mut self, locks: Vec<HeldLock>, now: Instant) {
        for HeldLock { queue, client, remaining } in locks {
            let until = now + remaining.min(LEASE);
            if self.held.get(&queue).is_none_or(|lease| lease.until < until) {
                self.held.insert(queue, Lease { client, until });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_one_holder_until_it_is_released_or_its_lease_ends() {
        let (mut locks, queue, now) = (Locks::default(), MessageQueue::default(), Instant::now());
        assert!(locks.take(&queue, "a", |_| true, now));
        locks.release(&queue, "b");
        assert!(!locks.take(&queue, "b", |_| true, now + LEASE / 2));
        assert!(locks.take(&queue, "b", |_| true, now + LEASE));
        locks.release(&queue, "b");
        assert!(locks.take(&queue, "a", |_| true, now + LEASE));
    }

    #[test]
    fn another_member_honours_what_is_left_of_a_lease() {
        let (mut first, mut second) = (Locks::default(), Locks::default());
        let (queue, now) = (MessageQueue::default(), Instant::now());
        first.take(&queue, "a", |_| true, now);
        second.merge(first.export(now + LEASE / 2), now);
        assert!(!second.take(&queue, "b", |_| true, now + LEASE / 4));
        assert!(second.take(&queue, "b", |_| true, now + LEASE / 2));
    }
}
