//! The log file being written: reserves its blocks and writes to it.

use std::io::IoSlice;
use std::sync::Arc;

use gantry_model::LogOffset;

use super::{Log, OpenFile};
use crate::disk::ReadMode;
use crate::{Error, Result};

const RESERVE_STEP: u64 = 4 << 20;

/// With more files than this waiting for the flusher, the writer flushes them itself.
const MAX_UNSYNCED_FILES: usize = 16;

#[derive(Default)]
pub(crate) struct Head {
    open: Option<Arc<OpenFile>>,
    /// The position in the open file up to which blocks are reserved.
    reserved: u64,
}

impl Head {
    /// Writes `parts` at the log's end, all within one file, and leaves it to the caller to publish them.
    ///
    /// Fails as full unless `spare` more bytes can be had too. After any failure nothing is left past the end.
    pub fn write(&mut self, log: &Log, parts: &mut [IoSlice<'_>], spare: u64) -> Result<()> {
        let end = log.end();
        let open = self.open_at(log, end)?;
        let position = end - open.start;
        let size: u64 = parts.iter().map(|part| part.len() as u64).sum();
        self.reserve(&open, position + size + spare, log.file_size())?;
        open.file.write_parts_at(parts, position).or_else(|error| self.discard_unpublished(log).and(Err(error)))
    }

    /// Whether `size` more bytes fit the open file's reserved blocks.
    pub fn has_reserved(&self, log: &Log, size: u64) -> bool {
        let position = self.open.as_ref().and_then(|open| log.end().checked_since(open.start));
        position.is_some_and(|position| position + size <= self.reserved)
    }

    /// Zeroes what was written past the log's end, so that recovery cannot take it for records.
    pub fn discard_unpublished(&mut self, log: &Log) -> Result<()> {
        let Some(open) = &self.open else { return Ok(()) };
        self.reserved = log.end() - open.start;
        // This sync may be the one that is told of a failed write, and a flush beside it would then succeed untruly.
        let _flushing = log.lock_flushing();
        open.file
            .zero_from(self.reserved, log.file_size())
            .and_then(|()| open.file.sync_all())
            .map_err(|error| log.stop_unsynced(error))
    }

    fn open_at(&mut self, log: &Log, end: LogOffset) -> Result<Arc<OpenFile>> {
        let start = end.align_down(log.file_size());
        if let Some(open) = self.open.as_ref().filter(|open| open.start == start) {
            return Ok(open.clone());
        }
        if log.unsynced.lock().len() >= MAX_UNSYNCED_FILES {
            log.flush(&mut log.lock_flushing())?;
        }
        let file = log.dir.numbered(start).open_with_len(log.file_size())?;
        if start == log.start() {
            // Recovery takes the oldest file for the log's start, so a later one must never outlive it.
            log.dir.sync()?;
        }
        // Readers that may not wait cannot map a file themselves.
        log.map(start, ReadMode::Blocking)?;
        let open = Arc::new(OpenFile { start, file });
        log.unsynced.lock().push(open.clone());
        *self = Head { open: Some(open.clone()), reserved: end - start };
        Ok(open)
    }

    fn reserve(&mut self, open: &OpenFile, needed: u64, file_size: u64) -> Result<()> {
        if needed.min(file_size) <= self.reserved {
            return Ok(());
        }
        match self.reserve_up_to(open, (needed + RESERVE_STEP).min(file_size)) {
            Err(Error::Full { .. }) => self.reserve_up_to(open, needed.min(file_size)),
            other => other,
        }
    }

    fn reserve_up_to(&mut self, open: &OpenFile, position: u64) -> Result<()> {
        open.file.reserve(self.reserved..position)?;
        self.reserved = position;
        Ok(())
    }
}
