//! Reads the log and the catalog, from any number of threads.

mod bad_entries;
mod history;
mod keys;
mod lifetime;
mod pending;
mod queue;
mod sizes;
mod space;
mod view;

use std::ops::Deref;
use std::sync::Arc;

use gantry_model::LogOffset;
use parking_lot::RwLockReadGuard;

pub use self::keys::{KeyMatches, KeyQuery};
pub use self::lifetime::Lifetimes;
pub use self::pending::{Pending, PendingEntry};
pub use self::queue::{Boundary, Bounds, Listed, Located, Messages, QueueRead};
pub use self::view::LogView;
use crate::disk::ReadMode;
use crate::log::item::{self, PREFIX_SIZE};
use crate::shared::Shared;
use crate::{Catalog, Error, Inheritance, Result};

/// The calls that return a `Result` may wait for the disk; the others never do.
#[derive(Clone)]
pub struct Reader {
    shared: Arc<Shared>,
    mode: ReadMode,
    saved_confirm_offset: LogOffset,
}

/// A stretch of the log, for [`Writer::copy`](crate::Writer::copy).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub bytes: Vec<u8>,
    /// Where to read next. After an end-of-file marker that is further on than the length of `bytes`.
    pub next: LogOffset,
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>, saved_confirm_offset: LogOffset) -> Reader {
        Reader { shared, mode: ReadMode::Blocking, saved_confirm_offset }
    }

    /// A reader for async tasks, which fails with [`Error::WouldBlock`] where this one would wait for the disk.
    ///
    /// Repeat such a read with the ordinary reader, on a thread that may block.
    pub fn without_waiting(&self) -> Reader {
        Reader { mode: ReadMode::NonBlocking, ..self.clone() }
    }

    /// Whether this reader is on a thread that may block, and so also compute for long.
    pub fn may_wait(&self) -> bool {
        self.mode == ReadMode::Blocking
    }

    /// The offset of the oldest log file.
    pub fn start(&self) -> LogOffset {
        self.shared.log.start()
    }

    pub fn end(&self) -> LogOffset {
        self.shared.log.end()
    }

    /// The offset up to which the log is durable.
    pub fn flushed(&self) -> LogOffset {
        self.shared.log.flushed()
    }

    pub fn file_size(&self) -> u64 {
        self.shared.log.file_size()
    }

    /// What a slave needs to begin at [`Reader::start`], if Apache's broker wrote that file.
    pub fn inheritance(&self) -> Result<Option<Inheritance>> {
        let _reading = self.enter()?;
        self.retrying(|| Inheritance::of(&self.shared.log))
    }

    /// The confirm offset that the last run saved, for use right after open. It may be low, and is within the log.
    pub fn saved_confirm_offset(&self) -> LogOffset {
        self.saved_confirm_offset.max(self.start()).min(self.end())
    }

    /// The catalog as it is now, for scans and for anything else that takes time. It is cheap to take, and holds up
    /// nobody however long it is kept.
    pub fn snapshot(&self) -> Arc<Catalog> {
        Arc::new(self.shared.catalog_snapshot())
    }

    /// For a few look-ups. It holds up the writer's changes while it lives, so never take two at once.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> + '_ {
        self.shared.catalog.read()
    }

    /// Whole records from `offset` on, within one file: as many as fit `max_bytes`, but at least one.
    ///
    /// The chunk is empty only at the log's end.
    pub fn read_log(&self, offset: LogOffset, max_bytes: usize) -> Result<LogChunk> {
        self.read_log_with_room(offset, max_bytes, 0)
    }

    /// As [`Self::read_log`], for a caller that will add `room` bytes to the chunk.
    pub fn read_log_with_room(&self, offset: LogOffset, max_bytes: usize, room: usize) -> Result<LogChunk> {
        let _reading = self.enter()?;
        let log = &self.shared.log;
        let (start, end) = (log.start(), log.end());
        if !(start..=end).contains(&offset) {
            return Err(Error::Invalid(format!("cannot read at offset {offset}: the log runs from {start} to {end}")));
        }
        if offset == end {
            return Ok(LogChunk { bytes: Vec::new(), next: end });
        }
        let (mapping, position) = self.map_log(offset)?;
        let written = log.room(offset).min(end - offset) as usize;
        let read = |length| mapping.read(position..position + length, self.mode);
        let window = read(written.min(max_bytes.max(PREFIX_SIZE)))?;

        let (mut length, mut next) = (0, offset);
        while length + PREFIX_SIZE <= window.len() && next - offset < written as u64 {
            let extent = item::extent(&window[length..], log.room(next));
            let extent = extent.map_err(|reason| self.unreadable(next, reason))?;
            if length > 0 && length + extent.stored > window.len() {
                break;
            }
            length += extent.stored;
            next += extent.spanned;
        }
        if length == 0 || next > end {
            return Err(self.unreadable(offset, "the record runs past the log's end"));
        }
        let bytes = if length > window.len() { read(length)? } else { &window[..length] };
        let mut copy = Vec::with_capacity(bytes.len() + room);
        copy.extend_from_slice(bytes);
        Ok(LogChunk { bytes: copy, next })
    }

    /// Repeats a read that failed while retention deleted files, since it may have counted on one of them.
    fn retrying<T>(&self, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let start = self.start();
            match read() {
                Err(_) if self.mode == ReadMode::Blocking && self.shared.start_after_deletion() != start => {}
                outcome => return outcome,
            }
        }
    }

    /// Keeps a cut from starting.
    fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let reading = match self.mode {
            ReadMode::Blocking => self.shared.cutting.read(),
            ReadMode::NonBlocking => self.shared.cutting.try_read().ok_or(Error::WouldBlock)?,
        };
        // A cut that failed has left the queues half rebuilt.
        self.shared.log.check_running()?;
        Ok(reading)
    }
}
