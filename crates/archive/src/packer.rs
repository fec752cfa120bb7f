//! Turns stretches of the log into objects. It waits for the disk, and verifies each record that it takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{LogView, QueuePosition, Reader};

use crate::layout::Layout;
use crate::object::{Chunk, Head, Header, NO_QUEUE, Opening};
use crate::{Error, Reason, Result};

/// What a consumer downloads at once.
const CHUNK_BYTES: usize = 1 << 20;

/// Follows the log segment by segment.
pub struct Packer {
    reader: Reader,
    layout: Layout,
    /// The next to pack.
    pub segment: u64,
    /// Where its first record starts.
    pub position: LogOffset,
    /// When the last record before that was stored.
    pub newest: i64,
    queues: QueueTable,
}

/// The queues as they stand at the packer's position, which the store knows only for its end and its checkpoints.
#[derive(Default)]
struct QueueTable {
    /// The creation of the latest queue of each name.
    latest: foldhash::HashMap<Arc<str>, BTreeMap<u32, LogOffset>>,
    next: BTreeMap<LogOffset, QueueOffset>,
    created: Vec<QueuePosition>,
}

impl QueueTable {
    fn at_checkpoint(queues: &[QueuePosition]) -> Self {
        let mut table = Self { next: queues.iter().map(|it| (it.created_at, it.next)).collect(), ..Self::default() };
        queues.iter().for_each(|queue| table.name(queue));
        table
    }

    fn name(&mut self, queue: &QueuePosition) {
        let latest = self.latest.entry(queue.topic.clone()).or_default().entry(queue.id).or_default();
        *latest = queue.created_at.max(*latest);
    }

    /// An import keeps only some of the queues that the inherited files hold.
    fn queue_of(&mut self, record: &Record, is_inherited: bool) -> LogOffset {
        if !record.is_queued() {
            return NO_QUEUE;
        }
        let known = self.latest.get(record.topic).and_then(|queues| queues.get(&record.queue_id)).copied();
        if record.queue_offset == QueueOffset::ZERO && !is_inherited {
            let (topic, id, created_at) = (record.topic.into(), record.queue_id, record.log_offset);
            let queue = QueuePosition { topic, id, created_at, next: QueueOffset::ZERO };
            self.name(&queue);
            self.created.push(queue);
            return created_at;
        }
        known.filter(|&created_at| created_at <= record.log_offset).unwrap_or(NO_QUEUE)
    }
}

impl Packer {
    /// `previous` is the header of the segment before, unless `segment` is the first of the log.
    pub fn new(reader: Reader, layout: Layout, segment: u64, previous: Option<Header>) -> Result<Self> {
        let (position, newest) = previous.as_ref().map_or((layout.start(segment), 0), |it| (it.span.end, it.newest));
        let mut queues = QueueTable::default();
        if let Some(previous) = previous {
            let files = reader.start().steps_to(layout.file(segment) + 1, layout.file_size).collect::<Vec<_>>();
            let checkpoint = files.into_iter().rev().find_map(|file| reader.checkpoint(file, reader.end()).transpose());
            queues = QueueTable::at_checkpoint(&checkpoint.transpose()?.unwrap_or_default().queues);
            previous.created.iter().for_each(|queue| queues.name(queue));
            (queues.next, queues.created) = (previous.next.into_iter().collect(), previous.created);
        }
        Ok(Self { reader, layout, segment, position, newest, queues })
    }

    /// The next segment's name, and its bytes in `buffer`. The log must be `confirmed` up to the segment's end.
    pub fn pack_segment(&mut self, confirmed: LogOffset, buffer: BytesMut) -> Result<(String, Bytes)> {
        let (start, inherited_until) = (self.layout.start(self.segment), self.reader.inherited_until());
        let mut header = Header { name: self.layout.name(self.segment).to_string(), ..Header::default() };
        if start % self.layout.file_size == 0
            && let Some(checkpoint) = self.reader.checkpoint(start, confirmed)?
        {
            self.queues = QueueTable::at_checkpoint(&checkpoint.queues);
            let opening = Opening { end: checkpoint.end, oldest_pending: checkpoint.oldest_pending };
            header.opening = Some(opening).filter(|_| start >= inherited_until);
        }
        let (mut queues, range) =
            (std::mem::take(&mut self.queues), self.position..self.layout.start(self.segment + 1));
        let (log, chunks) = self.read(range, |record| queues.queue_of(record, record.log_offset < inherited_until))?;
        let queued = chunks.iter().map(|it| &it.chunk).filter(|chunk| chunk.queue != NO_QUEUE);
        queues.next.extend(queued.map(|chunk| (chunk.queue, chunk.offsets().end)));
        header.span = self.position..log.next;
        header.newest = newest(&chunks).unwrap_or(self.newest);
        (header.next, header.created) = (queues.next.iter().map(|(&a, &b)| (a, b)).collect(), queues.created.clone());
        let object = encode(&mut header, log, chunks, buffer);
        self.check_term()?;
        (self.segment, self.position, self.newest) = (self.segment + 1, header.span.end, header.newest);
        self.queues = queues;
        Ok((header.name, object))
    }

    /// The log from `from` to the head's end, as a recent object.
    pub fn pack_recent(&self, name: String, from: LogOffset, head: Head) -> Result<Bytes> {
        let (log, chunks) = self.read(from..head.end, |_| NO_QUEUE)?;
        let newest = newest(&chunks).unwrap_or(self.newest);
        let mut header = Header { name, span: from..log.next, newest, head: Some(head), ..Header::default() };
        let object = encode(&mut header, log, chunks, BytesMut::new());
        self.check_term().map(|()| object)
    }

    /// After a forced promotion, even confirmed bytes can have been cut and replaced.
    fn check_term(&self) -> Result<()> {
        match *self.reader.catalog().epochs() == self.layout.epochs {
            true => Ok(()),
            false => Err(Error::new(Reason::StoreFailed, "this member's term as master has ended")),
        }
    }

    /// The records that start in `range`, and their chunks sorted by queue.
    fn read(
        &self,
        range: Range<LogOffset>,
        mut queue_of: impl FnMut(&Record) -> LogOffset,
    ) -> Result<(LogView<'_>, Vec<Packed>)> {
        let (mut chunks, mut open) = (Vec::<Packed>::new(), foldhash::HashMap::<LogOffset, usize>::default());
        let log = self.reader.view_log(range.clone(), |record| {
            let queue = queue_of(record);
            let at = open.entry(queue).or_insert(usize::MAX);
            if chunks.get(*at).is_none_or(|open| open.chunk.length as usize + record.bytes.len() > CHUNK_BYTES) {
                *at = chunks.len();
                chunks.push(Packed::opened_by(record, queue));
            }
            chunks[*at].add(record, (record.log_offset - range.start) as usize);
        });
        let log = log.or_else(|error| self.check_term().and(Err(error.into())))?;
        chunks.sort_by_key(|packed| packed.chunk.queue);
        Ok((log, chunks))
    }
}

/// A chunk, and where its records lie in the bytes that were read.
struct Packed {
    chunk: Chunk,
    /// Of the bytes as they were verified, so that it shows any later change.
    crc: crc32fast::Hasher,
    runs: Vec<Range<usize>>,
}

impl Packed {
    fn opened_by(record: &Record, queue: LogOffset) -> Self {
        let (queue_id, first, times) = (record.queue_id, record.queue_offset, (record.store_timestamp, 0));
        let topic_crc = crc32fast::hash(record.topic.as_bytes());
        let chunk = Chunk { queue, queue_id, topic_crc, first, times, ..Chunk::default() };
        Self { chunk, crc: crc32fast::Hasher::new(), runs: Vec::new() }
    }

    fn add(&mut self, record: &Record, position: usize) {
        let (chunk, size) = (&mut self.chunk, record.bytes.len());
        (chunk.count, chunk.length, chunk.times.1) =
            (chunk.count + 1, chunk.length + size as u32, record.store_timestamp);
        self.crc.update(record.bytes);
        match self.runs.last_mut() {
            Some(last) if last.end == position => last.end += size,
            _ => self.runs.push(position..position + size),
        }
    }
}

fn newest(chunks: &[Packed]) -> Option<i64> {
    chunks.iter().max_by_key(|packed| packed.runs.last().map(|run| run.end)).map(|packed| packed.chunk.times.1)
}

fn encode(header: &mut Header, log: LogView, chunks: Vec<Packed>, mut object: BytesMut) -> Bytes {
    let placed = chunks.iter().scan(0, |position, Packed { chunk, crc, .. }| {
        let position = std::mem::replace(position, *position + chunk.length);
        Some(Chunk { position, crc: crc.clone().finalize(), ..*chunk })
    });
    header.chunks = placed.collect();
    header.encode(&mut object);
    let log = log.bytes();
    chunks.into_iter().flat_map(|packed| packed.runs).for_each(|run| object.extend_from_slice(&log[run]));
    object.freeze()
}
