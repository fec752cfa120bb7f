//! The bytes of a segment or a recent object: a header, then the records in chunks. This is the archive's format.
//!
//! A segment's records are sorted by queue, so that a consumer downloads only its own.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use gantry_failover::RunId;
use gantry_model::archive::Beginning;
use gantry_model::record::{END_OF_FILE_MAGIC, records};
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::QueuePosition;
use serde::{Deserialize, Serialize};

use crate::layout::Layout;

pub const FORMAT: u16 = 1;
const MAGIC: &[u8; 6] = b"GANTRY";
/// The magic, the format, and the header's length and checksum.
const PREFIX_BYTES: usize = 16;

/// The `queue` of a chunk whose records are in log order: the store's own, or all those of a recent object.
pub const NO_QUEUE: LogOffset = LogOffset::MAX;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// The object's, so that no other can stand in for it.
    pub name: String,
    /// From its first record to the end of its last, or of its file.
    pub span: Range<LogOffset>,
    /// When the last record up to its end was stored.
    pub newest: i64,
    /// In a file's first segment, if a restore can begin there.
    pub opening: Option<Opening>,
    /// Each queue's next offset after this segment, in the order of the queues' creation.
    pub next: Vec<(LogOffset, QueueOffset)>,
    /// The queues that were created since the last checkpoint.
    pub created: Vec<QueuePosition>,
    /// By queue, and in order within each.
    pub chunks: Vec<Chunk>,
    /// Only in a recent object.
    pub head: Option<Head>,
    /// Where the chunks begin in the object.
    #[serde(skip)]
    pub size: usize,
}

/// A file's checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    pub end: LogOffset,
    /// The oldest timer and the oldest open transaction, each with its queue.
    pub oldest_pending: Vec<(LogOffset, QueueOffset)>,
}

/// Records of one queue, end to end.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    /// The log offset at which the queue was created.
    pub queue: LogOffset,
    pub queue_id: u32,
    pub topic_crc: u32,
    pub first: QueueOffset,
    pub count: u32,
    /// When its first and its last record were stored.
    pub times: (i64, i64),
    /// After the header.
    pub position: u32,
    pub length: u32,
    pub crc: u32,
}

/// What a broker group's archive held when a recent object was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub layout: Layout,
    pub beginning: Beginning,
    /// The first segment that is not whole.
    pub segments_end: u64,
    /// The sequence numbers of the recent objects that follow those segments. The last is this one's.
    pub recent: Vec<u64>,
    pub end: LogOffset,
    /// The newest moment that it can restore.
    pub newest: i64,
    /// It has at some time held the whole log, and so is a backup that somebody may count on.
    pub has_caught_up: bool,
    /// The broker group is being removed, so that a later moment adds no messages.
    pub is_closed: bool,
}

/// `owner.json`. It is written once, before anything else of a broker group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub format: u16,
    pub cluster: String,
    /// The run of the master that began the log, or went on from its last restore.
    pub log: RunId,
}

pub enum Unreadable {
    Newer(u16),
    Damaged(&'static str),
}

impl Header {
    /// Begins `object` anew, with room for its chunks.
    pub fn encode(&self, object: &mut BytesMut) {
        let encoded = postcard::to_allocvec(self).expect("every list has a length");
        let chunks: usize = self.chunks.iter().map(|chunk| chunk.length as usize).sum();
        object.clear();
        object.reserve(PREFIX_BYTES + encoded.len() + chunks);
        object.put_slice(MAGIC);
        object.put_u16(FORMAT);
        object.put_u32(encoded.len() as u32);
        object.put_u32(crc32fast::hash(&encoded));
        object.put_slice(&encoded);
    }

    /// How many of an object's first bytes [`Self::decode`] needs.
    pub fn needed(object: &[u8]) -> Result<usize, Unreadable> {
        let prefix = object.get(..PREFIX_BYTES).and_then(|prefix| prefix.strip_prefix(MAGIC));
        let mut prefix = prefix.ok_or(Unreadable::Damaged("it is no object of an archive"))?;
        match prefix.get_u16() {
            FORMAT => Ok(PREFIX_BYTES + prefix.get_u32() as usize),
            newer => Err(Unreadable::Newer(newer)),
        }
    }

    pub fn decode(object: &[u8], name: &str) -> Result<Self, Unreadable> {
        let size = Self::needed(object)?;
        let mut rest = object.get(PREFIX_BYTES - 4..size).ok_or(Unreadable::Damaged("it is cut short"))?;
        let header = (rest.get_u32() == crc32fast::hash(rest)).then(|| postcard::from_bytes::<Self>(rest).ok());
        match header.flatten() {
            Some(header) if header.name == name && header.is_sound() => Ok(Self { size, ..header }),
            Some(_) => Err(Unreadable::Damaged("it has another object's contents")),
            None => Err(Unreadable::Damaged("its header fails its checksum")),
        }
    }

    fn is_sound(&self) -> bool {
        let is_usable = |head: &Head| head.layout.file_size >= 4096 && !head.recent.is_empty();
        self.span.start <= self.span.end && self.head.as_ref().is_none_or(is_usable)
    }

    pub fn next_of(&self, queue: LogOffset) -> Option<QueueOffset> {
        self.next.binary_search_by_key(&queue, |(queue, _)| *queue).ok().map(|at| self.next[at].1)
    }

    pub fn chunks_of(&self, queue: LogOffset) -> &[Chunk] {
        let from = &self.chunks[self.chunks.partition_point(|chunk| chunk.queue < queue)..];
        &from[..from.partition_point(|chunk| chunk.queue == queue)]
    }

    pub fn range(&self, chunk: &Chunk) -> Range<usize> {
        let start = self.size + chunk.position as usize;
        start..start + chunk.length as usize
    }

    /// One of the chunks of the whole `object`.
    pub fn chunk_in(&self, object: &Bytes, chunk: &Chunk) -> Result<Bytes, Unreadable> {
        let range = self.range(chunk);
        chunk.checked(object.slice(range.start.min(object.len())..range.end.min(object.len())))
    }

    /// The log's bytes, as a slave would be sent them.
    pub fn log_in(&self, object: &Bytes) -> Result<Vec<u8>, Unreadable> {
        let misplaced = || Unreadable::Damaged("a record lies outside it");
        let chunks = self.chunks.iter().map(|chunk| self.chunk_in(object, chunk)).collect::<Result<Vec<_>, _>>()?;
        let size: usize = chunks.iter().map(Bytes::len).sum();
        let mut log = vec![0; size + 8];
        for record in chunks.iter().flat_map(|chunk| records(chunk)) {
            let record = record.map_err(|_| misplaced())?;
            let at = record.log_offset.checked_since(self.span.start).ok_or_else(misplaced)? as usize;
            let place = log.get_mut(at..).and_then(|rest| rest.get_mut(..record.bytes.len()));
            place.ok_or_else(misplaced)?.copy_from_slice(record.bytes);
        }
        log.truncate(size);
        if let room @ 1.. = self.span.end.since(self.span.start + size as u64) {
            log.put_u32(room as u32);
            log.put_u32(END_OF_FILE_MAGIC);
        }
        Ok(log)
    }
}

impl Chunk {
    pub fn offsets(&self) -> Range<QueueOffset> {
        self.first..self.first.saturating_add(self.count.into())
    }

    pub fn checked(&self, bytes: Bytes) -> Result<Bytes, Unreadable> {
        match bytes.len() == self.length as usize {
            false => Err(Unreadable::Damaged("it is cut short")),
            true if crc32fast::hash(&bytes) != self.crc => Err(Unreadable::Damaged("a chunk fails its checksum")),
            true => Ok(bytes),
        }
    }
}

impl Head {
    pub fn first_segment(&self) -> u64 {
        self.layout.segment_at(self.beginning.start)
    }

    /// The end of the log files that it holds whole.
    pub fn files_end(&self) -> LogOffset {
        self.layout.file(self.segments_end)
    }

    pub fn epoch(&self) -> u64 {
        self.layout.epochs.last_epoch()
    }

    /// `None` while it has only the beginning of a log that cannot be restored without the rest.
    pub fn restorable(&self) -> Option<(i64, i64)> {
        Some((self.beginning.oldest, self.newest)).filter(|(oldest, newest)| oldest <= newest)
    }

    /// How far it is the same log as one with these epochs that ends at `end`.
    pub fn shared_with(&self, layout: &Layout, end: LogOffset) -> Option<LogOffset> {
        let shared = self.layout.epochs.shared_end(self.end.0, &layout.epochs, end.0);
        shared.filter(|_| self.layout.file_size == layout.file_size).map(|shared| LogOffset(shared).min(self.end))
    }
}
