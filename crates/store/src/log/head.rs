//! The log file being written: reserves its blocks and writes to it.

use std::io::IoSlice;
use std::sync::Arc;

use super::{Log, OpenFile};
use crate::error::Context;
use crate::mappings::Patience;
use crate::{Error, Result, blocks, disk};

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
    pub fn write(&mut self, log: &Log, mut parts: &mut [IoSlice<'_>], spare: u64) -> Result<()> {
        let end = log.end();
        let open = self.open_at(log, end)?;
        let mut position = end - open.start;
        let size: u64 = parts.iter().map(|part| part.len() as u64).sum();
        self.reserve(&open, position + size + spare, log.file_size())?;
        while !parts.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pwritev(&open.file, parts, position)) {
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut parts, written);
                }
                Err(cause) => {
                    self.discard_unpublished(log)?;
                    return Err(cause).context("write", &open.path);
                }
            }
        }
        Ok(())
    }

    /// Whether `size` more bytes fit the open file's reserved blocks.
    pub fn has_reserved(&self, log: &Log, size: u64) -> bool {
        let position = self.open.as_ref().and_then(|open| log.end().checked_sub(open.start));
        position.is_some_and(|position| position + size <= self.reserved)
    }

    /// Zeroes what was written past the log's end, so that recovery cannot take it for records.
    pub fn discard_unpublished(&mut self, log: &Log) -> Result<()> {
        let Some(open) = &self.open else { return Ok(()) };
        self.reserved = log.end() - open.start;
        // This sync may be the one that is told of a failed write, and a flush beside it would then succeed untruly.
        let _flushing = log.lock_flushing();
        disk::zero_from(&open.file, &open.path, self.reserved, log.file_size())
            .and_then(|()| disk::sync_all(&open.file, &open.path))
            .map_err(|error| log.stop_unsynced(error))
    }

    fn open_at(&mut self, log: &Log, end: u64) -> Result<Arc<OpenFile>> {
        let start = end - end % log.file_size();
        if let Some(open) = self.open.as_ref().filter(|open| open.start == start) {
            return Ok(open.clone());
        }
        if log.unsynced.lock().len() >= MAX_UNSYNCED_FILES {
            log.flush(&mut log.lock_flushing())?;
        }
        let path = disk::numbered(&log.dir, start);
        let file = disk::open_or_create(&path)?;
        file.set_len(log.file_size()).context("extend", &path)?;
        if start == log.start() {
            // Recovery takes the oldest file for the log's start, so a later one must never outlive it.
            disk::sync(&log.dir)?;
        }
        // Readers that may not wait cannot map a file themselves.
        log.map(start, Patience::Wait)?;
        let open = Arc::new(OpenFile { start, path, file });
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
        blocks::reserve(&open.file, &open.path, self.reserved..position)?;
        self.reserved = position;
        Ok(())
    }
}
