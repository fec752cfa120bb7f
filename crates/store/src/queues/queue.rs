//! One consume queue in memory: its bounds, and the entries not yet in its files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use bytes::{Buf, BufMut};
use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::PendingQueue;

pub(crate) const ENTRY_SIZE: u64 = 20;

/// Where one message of a queue lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub offset: LogOffset,
    pub size: u32,
    pub tag_code: i64,
}

impl Entry {
    /// Upstream's filler before the first entry of a queue that starts in the middle of a file.
    pub const PADDING: Entry = Entry { offset: LogOffset::ZERO, size: i32::MAX as u32, tag_code: 0 };

    /// The tag code of a placeholder for a message that a repair gave up. No tag has it, and reads pass over it.
    pub const LOST: i64 = i64::MAX;

    pub fn of(record: &Record, offset: LogOffset) -> Entry {
        let tag_code = match PendingQueue::entered_by(record) {
            _ if record.is_placeholder() => Entry::LOST,
            Some(_) => record.property(PendingQueue::DUE).and_then(|due| due.parse().ok()).unwrap_or(0),
            None => record.tag_code(),
        };
        Entry { offset, size: record.bytes.len() as u32, tag_code }
    }

    pub fn end(&self) -> LogOffset {
        self.offset.saturating_add(self.size.into())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.offset.0);
        out.put_u32(self.size);
        out.put_i64(self.tag_code);
    }

    pub fn decode(mut bytes: &[u8]) -> Entry {
        Entry { offset: LogOffset(bytes.get_u64()), size: bytes.get_u32(), tag_code: bytes.get_i64() }
    }
}

/// By topic.
pub(crate) type QueueImages = BTreeMap<Arc<str>, Vec<QueueImage>>;

/// A queue as checkpoints and the snapshot hold it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct QueueImage {
    pub id: u32,
    /// The log offset of the queue's first record ever.
    #[serde(rename = "born")]
    pub created_at: LogOffset,
    pub next: QueueOffset,
    /// The log offset at which its last record ends.
    pub end: LogOffset,
}

pub(crate) struct Queue {
    pub topic: Arc<str>,
    pub id: u32,
    /// The log offset of its first message ever. It tells a queue from its namesake in a topic deleted earlier.
    pub created_at: LogOffset,
    /// It came from an image, and not from a record of this run.
    pub(super) is_loaded: bool,
    pub(super) min: AtomicU64,
    /// Reads pass over the messages below this, which are older than their topic's lifetime.
    pub hidden_below: AtomicU64,
    pub state: Mutex<State>,
}

impl Queue {
    /// As it stood when the log ended at `limit`. No later entry may have been written out.
    pub fn image(&self, limit: LogOffset) -> QueueImage {
        let state = self.state.lock();
        let tail = state.tail_below(limit);
        let (next, end) = (state.written + tail.len() as u64, tail.last().map_or(state.written_end, Entry::end));
        QueueImage { id: self.id, created_at: self.created_at, next, end }
    }

    /// The first queue offset that the log still holds. It may rise during a read, but not while files are written.
    pub fn min(&self) -> QueueOffset {
        QueueOffset(self.min.load(Acquire))
    }
}

/// Entries below `written` are in the queue's files, and the others in `tail`.
pub(crate) struct State {
    pub written: QueueOffset,
    /// Where the record of entry `written - 1` ends in the log.
    pub written_end: LogOffset,
    /// Its last entries may point past the log's end, while their records are being written.
    pub tail: Vec<Entry>,
    pub deleted: bool,
}

impl State {
    pub fn next(&self) -> QueueOffset {
        self.written + self.tail.len() as u64
    }

    /// The part of the tail whose records lie wholly below `limit`.
    pub fn tail_below(&self, limit: LogOffset) -> &[Entry] {
        // Mostly that is all of it, and a search would touch memory that is no longer in the processor's cache.
        if self.tail.last().is_none_or(|last| last.end() <= limit) {
            return &self.tail;
        }
        &self.tail[..self.tail.partition_point(|entry| entry.end() <= limit)]
    }
}
