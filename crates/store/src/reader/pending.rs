//! Reads the pending queues. Like the catalog, what is pending follows the log's end.

use gantry_model::{LogOffset, QueueOffset};

use super::Reader;
use crate::{PendingQueue, Result};

/// The most entries that are read from a queue at once.
const WINDOW: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingEntry {
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    /// Milliseconds since 1970.
    pub due: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pending {
    pub entries: Vec<PendingEntry>,
    /// Where to go on. With fewer entries than were asked for, there are no more below the limit.
    pub next: QueueOffset,
}

impl Reader {
    pub fn is_pending(&self, kind: PendingQueue, queue_offset: QueueOffset) -> bool {
        self.shared.pending.read().contains(kind, queue_offset)
    }

    /// Leaves those of the queue offsets that are pending.
    pub fn retain_pending(&self, kind: PendingQueue, queue_offsets: &mut roaring::RoaringTreemap) {
        *queue_offsets &= self.shared.pending.read().of(kind);
    }

    pub fn pending_count(&self, kind: PendingQueue) -> u64 {
        self.shared.pending.read().of(kind).len()
    }

    /// Up to `max_count` pending entries from the queue offset `from` on, whose records lie below `limit`.
    pub fn pending(
        &self,
        kind: PendingQueue,
        from: QueueOffset,
        max_count: usize,
        limit: LogOffset,
    ) -> Result<Pending> {
        let pending = self.in_queue(kind.topic(), 0, limit, |queue, bounds| {
            let (mut entries, mut next) = (Vec::new(), from.max(bounds.min));
            while entries.len() < max_count && next < bounds.max {
                let wanted = self.next_pending(kind, next..bounds.max, max_count - entries.len());
                let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else {
                    next = bounds.max;
                    break;
                };
                let (read, _) = self.entries(queue, first, last + 1 - first)?;
                entries.extend(wanted.into_iter().map_while(|queue_offset| {
                    let entry = read.get((queue_offset - first) as usize)?;
                    Some(PendingEntry { queue_offset, log_offset: entry.offset, due: entry.tag_code })
                }));
                next = first + read.len() as u64;
            }
            Ok(Pending { entries, next })
        })?;
        Ok(pending.unwrap_or(Pending { entries: Vec::new(), next: from }))
    }

    /// The first pending queue offset in `range`, and those within a window of it.
    fn next_pending(
        &self,
        kind: PendingQueue,
        range: std::ops::Range<QueueOffset>,
        max_count: usize,
    ) -> Vec<QueueOffset> {
        let pending = self.shared.pending.read();
        let mut offsets = pending.of(kind).iter();
        offsets.advance_to(range.start.0);
        let mut offsets = offsets.map(QueueOffset).peekable();
        let until = offsets.peek().map_or(QueueOffset::ZERO, |&first| range.end.min(first + WINDOW));
        offsets.take_while(|&offset| offset < until).take(max_count).collect()
    }
}
