//! The clock, and a network that loses, delays and repeats.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::broker::Work;
use super::replication::{Connection, Packet};
use crate::{Assignment, Input, Report, RunId, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Broker(usize),
    Controller(usize),
    /// Keeps the state and the group's address.
    Backend,
}

#[derive(Clone, Debug)]
pub enum Message {
    Assignment(Rc<Assignment>),
    Report(Report),
    /// The answer to an assignment from a host on which no broker runs.
    Refused,
    Replication(Connection, Packet),
    Call(u64, Step),
    Answer(u64, Input),
    /// From a host to itself, for the process that set it.
    Tick(RunId),
    Finished(RunId, Work),
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub from: Host,
    pub to: Host,
    pub message: Message,
}

/// How many messages in a thousand meet each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkFaults {
    pub lost: u32,
    pub late: u32,
    pub repeated: u32,
}

pub struct Network {
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub faults: NetworkFaults,
    /// Directions in which everything is lost.
    pub cut: BTreeSet<(Host, Host)>,
    /// Directions in which everything waits.
    held: BTreeMap<(Host, Host), Vec<Envelope>>,
    queue: BTreeMap<(Duration, u64), Envelope>,
    serial: u64,
}

impl Network {
    pub fn new(rng: fastrand::Rng) -> Self {
        let (cut, held, queue) = Default::default();
        Self { now: Duration::ZERO, rng, faults: NetworkFaults::default(), cut, held, queue, serial: 0 }
    }

    pub fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    pub fn send(&mut self, from: Host, to: Host, message: Message) {
        let envelope = Envelope { from, to, message };
        if self.cut.contains(&(from, to)) || self.happens(self.faults.lost) {
            return;
        }
        if let Some(held) = self.held.get_mut(&(from, to)) {
            return held.push(envelope);
        }
        if self.happens(self.faults.repeated) {
            let delay = self.millis(1..=5000);
            self.deliver_after(delay, envelope.clone());
        }
        let delay = if self.happens(self.faults.late) { self.millis(1..=5000) } else { Duration::from_millis(1) };
        self.deliver_after(delay, envelope);
    }

    pub fn remind(&mut self, host: Host, delay: Duration, message: Message) {
        self.deliver_after(delay, Envelope { from: host, to: host, message });
    }

    pub fn deliver_after(&mut self, delay: Duration, envelope: Envelope) {
        let serial = self.unique();
        self.queue.insert((self.now + delay, serial), envelope);
    }

    pub fn hold(&mut self, from: Host, to: Host) {
        self.held.entry((from, to)).or_default();
    }

    /// Delivers what was held, in order, with time to act on each message.
    pub fn release(&mut self) {
        for held in std::mem::take(&mut self.held).into_values() {
            for (index, envelope) in (0..).zip(held) {
                self.deliver_after(index * Duration::from_millis(10), envelope);
            }
        }
    }

    /// The next message due by `limit`. The clock moves to it, or to the limit.
    pub fn next(&mut self, limit: Duration) -> Option<Envelope> {
        let due = self.queue.first_entry().filter(|first| first.key().0 <= limit);
        self.now = due.as_ref().map_or(limit, |due| due.key().0);
        due.map(|due| due.remove())
    }

    fn happens(&mut self, in_a_thousand: u32) -> bool {
        in_a_thousand > 0 && self.rng.u32(..1000) < in_a_thousand
    }
}
