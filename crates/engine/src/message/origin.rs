//! Lets a relocated message be known by the place at which it was first stored.

use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::PendingQueue;

use super::owner;

/// Where and when an entry was first stored, which is how its producer knows it. A copy has it in
/// [`PendingQueue::ORIGIN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub log_offset: LogOffset,
    pub queue_offset: QueueOffset,
    pub store_timestamp: i64,
}

impl Origin {
    pub fn of(entry: &Record) -> Self {
        let noted = entry.property(PendingQueue::ORIGIN).and_then(|text| {
            let mut numbers = text.split(':').map(|number| number.parse::<u64>().ok());
            let (log_offset, queue_offset, time) = (numbers.next()??, numbers.next()??, numbers.next()??);
            Some(Self {
                log_offset: LogOffset(log_offset),
                queue_offset: QueueOffset(queue_offset),
                store_timestamp: time as i64,
            })
        });
        let Record { log_offset, queue_offset, store_timestamp, .. } = *entry;
        noted.unwrap_or(Self { log_offset, queue_offset, store_timestamp })
    }

    /// What a copy of `entry` notes, with any [`owner`].
    pub fn text(entry: &Record) -> String {
        let Self { log_offset, queue_offset, store_timestamp } = Self::of(entry);
        let owner = owner::of(entry).map(|owner| format!(":{owner}")).unwrap_or_default();
        format!("{log_offset}:{queue_offset}:{store_timestamp}{owner}")
    }
}
