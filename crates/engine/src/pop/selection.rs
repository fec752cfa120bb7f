//! Decides what one receive takes. It only reads the store; the caller writes the changes.

use std::sync::Arc;

use gantry_model::record::{Record, records};
use gantry_model::{LogOffset, QueueOffset, names};
use gantry_store::{
    Catalog, Error, InFlight, Messages, PopAction, PopChange, QueueKey, QueueRead, Reader, Result, Unacked,
};

use super::order::restore_overtakers;
use crate::consume::{MAX_SCANNED, is_young};
use crate::groups::Filter;

/// Looking at more queues than this would hold up the other clients of a thread.
const MAX_QUICK_QUEUES: u32 = 256;
/// An ordered group has one batch of a queue in flight, unless it has only just become ordered.
const MAX_ORDERED: usize = 128;

/// What a receive asks for, with the group's settings filled in.
#[derive(Clone)]
pub(super) struct ReceiveTerms {
    pub group: Arc<str>,
    /// In the order in which they are looked at, each with the ids of its queues.
    pub sources: Vec<(Arc<str>, std::ops::Range<u32>)>,
    /// Which of all those queues comes first, so that none is starved.
    pub first: u32,
    pub filter: Arc<Filter>,
    pub max_messages: usize,
    /// How many more the group may have in flight.
    pub max_new: usize,
    pub max_bytes: usize,
    pub max_attempts: u32,
    pub is_ordered: bool,
    /// A group that is new to a queue reads all of it, however old it is.
    pub starts_at_zero: bool,
    pub token: u32,
    pub is_renewed: bool,
    pub now: i64,
    pub visible_at: i64,
}

/// Some messages of one queue.
#[derive(Debug)]
pub(super) struct Taken {
    pub key: QueueKey,
    /// End to end.
    pub records: Vec<u8>,
    /// As the log has each of them now.
    pub messages: Vec<Unacked>,
}

#[derive(Debug, Default)]
pub(super) struct ReceivePlan {
    /// Each action with the messages that it hands out, if any.
    pub steps: Vec<(PopAction, Taken)>,
    /// Messages that have had their last attempt, each with its record.
    pub exhausted: Vec<(QueueKey, Unacked, Vec<u8>)>,
    /// When a message in flight next becomes visible.
    pub next_due: Option<i64>,
    /// There are new messages that the limit on those in flight holds back.
    pub is_at_limit: bool,
    pub bytes: usize,
    messages: usize,
    new_messages: usize,
}

impl ReceiveTerms {
    pub fn select(&self, reader: &Reader, catalog: &Catalog) -> Result<ReceivePlan> {
        let count: u32 = self.sources.iter().map(|(_, queues)| queues.len() as u32).sum();
        if count > MAX_QUICK_QUEUES && !reader.may_wait() {
            return Err(Error::WouldBlock);
        }
        let all = self.sources.iter().flat_map(|(topic, queues)| queues.clone().map(move |queue| (topic, queue)));
        let mut selection = ReceivePlan::default();
        for (topic, queue) in all.cycle().skip((self.first % count.max(1)) as usize).take(count as usize) {
            let key = QueueKey { group: self.group.clone(), topic: topic.clone(), queue };
            let (in_flight, cursor) = (catalog.in_flight(&key), catalog.cursor(&key));
            // A new group gets its place in every queue at once, or it would miss what arrives meanwhile.
            if self.room(&selection) == 0 && cursor.is_some() {
                continue;
            }
            if let Some(in_flight) = in_flight {
                self.take_again(reader, &key, in_flight, &mut selection)?;
            }
            if !self.is_ordered || in_flight.is_none() {
                self.take_new(reader, catalog, key, cursor, &mut selection)?;
            }
        }
        Ok(selection)
    }

    fn room(&self, selection: &ReceivePlan) -> usize {
        if selection.bytes < self.max_bytes { self.max_messages.saturating_sub(selection.messages) } else { 0 }
    }

    /// The messages that may be handed out again, and when that next changes.
    fn due(&self, in_flight: &InFlight) -> (Vec<Unacked>, Option<i64>) {
        if !self.is_ordered {
            return (
                in_flight.due(self.now).take(self.max_messages).copied().collect(),
                in_flight.earliest_visible_at(),
            );
        }
        let batch = Vec::from_iter(in_flight.iter().take(MAX_ORDERED).copied());
        // A receive that is repeated, since its reply was lost, has the token of its first try.
        let blocked_until = batch.iter().filter(|it| it.token != self.token).map(|it| it.visible_at).max();
        (if blocked_until > Some(self.now) { Vec::new() } else { batch }, blocked_until)
    }

    fn take_again(&self, reader: &Reader, key: &QueueKey, in_flight: &InFlight, out: &mut ReceivePlan) -> Result<()> {
        let (due, next_due) = self.due(in_flight);
        out.next_due = out.next_due.into_iter().chain(next_due).min();
        let is_coming_again =
            |first: &&Unacked| first.visible_at <= self.now && u32::from(first.deliveries) < self.max_attempts;
        if let Some(&first) = due.first().filter(is_coming_again).filter(|_| self.is_ordered && self.room(out) > 0) {
            let restored = restore_overtakers(reader, key, in_flight, first, self.filter_of(&key.topic))?;
            if !restored.is_empty() {
                // The next look hands them all out.
                restored.into_iter().for_each(|action| out.add(key, action, Vec::new(), Vec::new()));
                return Ok(());
            }
        }
        for (at, &old) in due.iter().enumerate() {
            if self.room(out) == 0 {
                break;
            }
            let bytes = read_one(reader, key, old.offset)?;
            let is_repeated = old.token == self.token && old.visible_at > self.now;
            match Record::parse(&bytes) {
                // Retention has deleted it, and counted it as missed.
                Err(_) => out.add(key, PopAction::Ack { offset: old.offset, token: old.token }, Vec::new(), Vec::new()),
                Ok(record) if !is_repeated && old.deliveries > 0 && attempts(&record, &old) >= self.max_attempts => {
                    if self.restart_attempts(key, &due[at + 1..], out) {
                        // The next look gives it up, so that no failover comes between the two.
                        break;
                    }
                    (out.messages, out.bytes) = (out.messages + 1, out.bytes + 2 * bytes.len());
                    out.exhausted.push((key.clone(), old, bytes));
                }
                Ok(_) => {
                    let deliveries = old.deliveries.saturating_add(u16::from(!is_repeated));
                    let new = Unacked { deliveries, ..self.first_delivery(old.offset) };
                    out.add(key, PopAction::Replace { old, new }, bytes, vec![new]);
                }
            }
        }
        Ok(())
    }

    /// What waited behind a failing message of an ordered queue has not been tried, so it keeps all its attempts.
    /// Returns whether that takes a change.
    fn restart_attempts(&self, key: &QueueKey, behind: &[Unacked], out: &mut ReceivePlan) -> bool {
        let steps = out.steps.len();
        for &old in behind.iter().filter(|it| self.is_ordered && it.deliveries > 0 && it.visible_at <= self.now) {
            out.add(key, PopAction::Replace { old, new: Unacked { deliveries: 0, ..old } }, Vec::new(), Vec::new());
        }
        out.steps.len() > steps
    }

    fn take_new(
        &self,
        reader: &Reader,
        catalog: &Catalog,
        key: QueueKey,
        cursor: Option<QueueOffset>,
        out: &mut ReceivePlan,
    ) -> Result<()> {
        // The record of a hand-out follows its messages in the log, so they are confirmed by the time that it is.
        let (topic, queue, limit) = (&*key.topic, key.queue, LogOffset::MAX);
        let bounds = reader.queue_bounds(topic, queue, limit)?;
        // The store keeps no offsets in a built-in topic that has had no message.
        if bounds.max == QueueOffset::ZERO && cursor.is_none() && catalog.topic(topic).is_none() {
            return Ok(());
        }
        let is_own = names::group_of_topic(topic).is_some();
        let from = match cursor.or_else(|| Some(catalog.position(&key.group, topic, queue)?.offset)) {
            Some(offset) => offset.clamp(bounds.min, bounds.max),
            None if is_own || self.starts_at_zero => bounds.min,
            None => match reader.locate(topic, queue, QueueOffset::ZERO, limit)? {
                Some(first) if is_young(first, reader.end(), self.now) => bounds.min,
                _ => bounds.max,
            },
        };
        let allowed = self.max_new.saturating_sub(out.new_messages);
        out.is_at_limit |= allowed == 0 && from < bounds.max;
        let mut found = Messages { next: from, ..Messages::default() };
        if let max_messages @ 1.. = self.room(out).min(allowed) as u32
            && from < bounds.max
        {
            let max_bytes = self.max_bytes - out.bytes;
            let read = QueueRead { topic, queue, from, limit, max_messages, max_bytes, max_scanned: MAX_SCANNED };
            found = self.filter_of(topic).read_exactly(reader, &read)?;
        }
        if cursor != Some(found.next) {
            let offsets = Vec::from_iter(records(&found.bytes).flatten().map(|record| record.queue_offset));
            let messages = Vec::from_iter(offsets.iter().map(|&offset| self.first_delivery(offset)));
            let Self { token, visible_at, is_renewed, .. } = *self;
            out.new_messages += messages.len();
            let action = PopAction::Deliver { from: cursor, to: found.next, offsets, token, visible_at, is_renewed };
            out.add(&key, action, found.bytes, messages);
        }
        Ok(())
    }

    /// A retry has passed its own topic's filter.
    fn filter_of(&self, topic: &str) -> &Filter {
        if topic.starts_with(names::RETRY_PREFIX) { &Filter::All } else { &self.filter }
    }

    fn first_delivery(&self, offset: QueueOffset) -> Unacked {
        Unacked { offset, visible_at: self.visible_at, token: self.token, deliveries: 1, is_renewed: self.is_renewed }
    }
}

impl ReceivePlan {
    fn add(&mut self, key: &QueueKey, action: PopAction, records: Vec<u8>, messages: Vec<Unacked>) {
        (self.messages, self.bytes) = (self.messages + messages.len(), self.bytes + records.len());
        self.steps.push((action, Taken { key: key.clone(), records, messages }));
    }

    /// The changes to write, and what each of their actions hands out if it has an effect.
    pub fn split(steps: Vec<(PopAction, Taken)>) -> (Vec<PopChange>, Vec<Taken>) {
        let (actions, taken): (Vec<_>, _) =
            steps.into_iter().map(|(action, taken)| ((taken.key.clone(), action), taken)).unzip();
        (PopChange::gather(actions), taken)
    }
}

/// A retry that was sent back over remoting has had attempts before it came to this queue.
pub(super) fn attempts(record: &Record, message: &Unacked) -> u32 {
    record.reconsume_times.max(0).unsigned_abs() + u32::from(message.deliveries)
}

/// Empty if the message has expired.
pub(super) fn read_one(reader: &Reader, key: &QueueKey, from: QueueOffset) -> Result<Vec<u8>> {
    let (topic, queue, limit) = (&*key.topic, key.queue, LogOffset::MAX);
    let read = QueueRead { topic, queue, from, limit, max_messages: 1, max_bytes: 0, max_scanned: 1 };
    Ok(reader.read_queue(&read, |_| true)?.bytes)
}
