//! Sorts the pending entries by topic and consumer group, for tools that count and list them.
//!
//! Only a record says whose an entry is. Each is read once, and only when a tool asks, so sends pay nothing for this.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_model::record::{Record, properties};
use gantry_model::{LogOffset, QueueOffset, names};
use gantry_store::{Catalog, PendingQueue, Reader, Result};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::message::{is_of_a_deleted_topic, real_topic};
use crate::role::RoleState;

/// How long one question may read records. The next goes on from there.
const READ_LIMIT: Duration = Duration::from_secs(1);
const STEP: usize = 1024;

/// Whom an entry waits for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipient {
    /// The topic that it was sent to. It is empty for a retry that names none of this broker's.
    pub topic: String,
    /// The consumer group of a retry.
    pub group: Option<String>,
}

impl Recipient {
    pub fn of(entry: &Record, catalog: &Catalog) -> Self {
        let topic = real_topic(entry);
        let Some(group) = topic.strip_prefix(names::RETRY_PREFIX) else {
            return Self { topic: topic.into(), group: None };
        };
        // A client can name anything here, and each name would take memory.
        let origin = entry.property(properties::RETRY_TOPIC).filter(|origin| catalog.topic(origin).is_some());
        Self { topic: origin.unwrap_or_default().into(), group: Some(group.into()) }
    }

    /// The topic to which its entries will be delivered.
    pub fn destination(&self) -> String {
        self.group.as_deref().map_or_else(|| self.topic.clone(), names::retry_topic)
    }
}

pub struct WaitingIndex {
    reader: Reader,
    role_state: Arc<RoleState>,
    timers: Mutex<Sorted>,
    transactions: Mutex<Sorted>,
}

#[derive(Default)]
pub struct Sorted {
    /// Another term may reuse the same offsets.
    term: (Option<u64>, u64),
    /// The queue offset of the first entry that has not been read.
    unseen: QueueOffset,
    /// With when the destination was last deleted, which tells it from an earlier topic of its name.
    entries: BTreeMap<Recipient, (Option<LogOffset>, RoaringTreemap)>,
    /// Some entries have not been read yet.
    pub is_partial: bool,
}

impl WaitingIndex {
    pub fn new(reader: Reader, role_state: Arc<RoleState>) -> Self {
        Self { reader, role_state, timers: Mutex::default(), transactions: Mutex::default() }
    }

    /// Shows the entries that are pending now. Waits for the disk.
    pub fn read<T>(&self, queue: PendingQueue, look: impl FnOnce(&Sorted) -> T) -> Result<T> {
        let deadline = Instant::now() + READ_LIMIT;
        let mut sorted = if queue == PendingQueue::Timers { &self.timers } else { &self.transactions }.lock();
        let term = (self.role_state.role().leading, self.reader.catalog().epochs().last_epoch());
        if sorted.term != term {
            *sorted = Sorted { term, ..Sorted::default() };
        }
        sorted.drop_ended(&self.reader, queue);
        sorted.is_partial = !sorted.catch_up(&self.reader, queue, self.role_state.confirmed(), deadline)?;
        Ok(look(&sorted))
    }

    /// The retries that are not due yet. `None` while some timers have not been read. Waits for the disk.
    pub fn retries_by_group(&self) -> Result<Option<BTreeMap<String, u64>>> {
        self.read(PendingQueue::Timers, |sorted| {
            let mut counts = BTreeMap::new();
            for (recipient, entries) in sorted.iter() {
                recipient.group.iter().for_each(|group| *counts.entry(group.clone()).or_default() += entries.len());
            }
            (!sorted.is_partial).then_some(counts)
        })
    }
}

impl Sorted {
    /// Each recipient, with the queue offsets of its entries.
    pub fn iter(&self) -> impl Iterator<Item = (&Recipient, &RoaringTreemap)> {
        self.entries.iter().map(|(recipient, (_, entries))| (recipient, entries))
    }

    fn drop_ended(&mut self, reader: &Reader, queue: PendingQueue) {
        let catalog = reader.snapshot();
        self.entries.retain(|recipient, (deleted_at, entries)| {
            reader.retain_pending(queue, entries);
            !entries.is_empty() && *deleted_at == catalog.deleted_at(&recipient.destination())
        });
    }

    /// Returns whether it reached the queue's end.
    fn catch_up(&mut self, reader: &Reader, queue: PendingQueue, limit: LogOffset, deadline: Instant) -> Result<bool> {
        let catalog = reader.snapshot();
        loop {
            let pending = reader.pending(queue, self.unseen, STEP, limit)?;
            for entry in &pending.entries {
                if Instant::now() >= deadline {
                    self.unseen = entry.queue_offset;
                    return Ok(false);
                }
                let stored = reader.read_message(entry.log_offset, limit)?.unwrap_or_default();
                if let Some(record) = Record::parse(&stored).ok().filter(|it| !is_of_a_deleted_topic(it, &catalog)) {
                    let known = self.entries.entry(Recipient::of(&record, &catalog));
                    let (_, entries) =
                        known.or_insert_with(|| (catalog.deleted_at(real_topic(&record)), <_>::default()));
                    entries.insert(entry.queue_offset.0);
                }
            }
            self.unseen = pending.next;
            if pending.entries.len() < STEP {
                return Ok(true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::record::Draft;
    use gantry_store::Options;

    use super::*;

    #[test]
    fn reading_that_runs_out_of_time_says_so_and_goes_on_from_there() {
        let (dir, timers) = (tempfile::TempDir::new().unwrap(), PendingQueue::Timers);
        let mut store = gantry_store::open(Options { log_file_size: 1 << 20, ..Options::new(dir.path()) }).unwrap();
        let (reader, mut sorted) = (store.reader.clone(), Sorted::default());
        let mut append = |destination, count| {
            let (text, mut record) = (properties::join([(properties::REAL_TOPIC, destination)]), Vec::new());
            let draft = Draft::new(timers.topic(), 0, b"", ([127, 0, 0, 1], 1).into());
            Draft { properties: &text, ..draft }.encode(&mut record).unwrap();
            assert!(store.writer.append(&mut vec![record; count], |_| ()).iter().all(Result::is_ok));
        };
        let mut counts_within = |time| {
            let is_complete = sorted.catch_up(&reader, timers, LogOffset::MAX, Instant::now() + time).unwrap();
            (is_complete, Vec::from_iter(sorted.iter().map(|(it, entries)| (it.destination(), entries.len()))))
        };
        let (of_topic, of_group) = (("T".to_owned(), STEP as u64 + 5), ("%RETRY%g".to_owned(), 2));
        append("T", STEP + 5);
        assert_eq!(counts_within(Duration::from_hours(1)), (true, vec![of_topic.clone()]));
        append("%RETRY%g", 2);
        assert_eq!(counts_within(Duration::ZERO), (false, vec![of_topic.clone()]));
        assert_eq!(counts_within(Duration::from_hours(1)), (true, vec![of_group, of_topic]));
    }
}
