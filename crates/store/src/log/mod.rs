//! The commit log: its files, how far it is written and flushed, and mapped access to it.

pub(crate) mod failed_sync;
mod head;
pub(crate) mod item;
mod layout;
mod scan;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use gantry_model::LogOffset;
use memmap2::Advice;
use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::head::Head;
pub(crate) use self::layout::{InheritedFiles, Layout, list};
pub(crate) use self::scan::{ScanStep, Scanner};
use crate::disk::DiskPath;
use crate::disk::{DiskFile, Mapping, Mappings, ReadMode};
use crate::{Error, Result};

const MAX_MAPPED_FILES: usize = 256;

/// `start <= flushed <= end` holds except within a cut.
pub(crate) struct Log {
    root: DiskPath,
    dir: DiskPath,
    file_size: AtomicU64,
    inherited_until: AtomicU64,
    start: AtomicU64,
    flushed: AtomicU64,
    end: AtomicU64,
    mappings: Mappings<LogOffset>,
    unsynced: Mutex<Vec<Arc<OpenFile>>>,
    /// Held for a whole flush, and for a whole cut.
    flushing: Mutex<Flushing>,
    failure: OnceLock<Arc<Error>>,
}

struct OpenFile {
    start: LogOffset,
    file: DiskFile,
}

pub(crate) struct Flushing {
    /// The newest file whose directory entry is durable.
    listed: Option<LogOffset>,
}

impl Log {
    pub fn new(root: &DiskPath, layout: Layout) -> Log {
        Log {
            root: root.clone(),
            dir: layout.dir,
            file_size: layout.file_size.into(),
            inherited_until: layout.inherited.until.0.into(),
            start: 0.into(),
            flushed: 0.into(),
            end: 0.into(),
            mappings: Mappings::new(MAX_MAPPED_FILES, Advice::Normal),
            unsynced: Mutex::default(),
            flushing: Mutex::new(Flushing { listed: None }),
            failure: OnceLock::new(),
        }
    }

    pub fn layout(&self) -> Layout {
        Layout::new(&self.root, self.dir.clone(), self.file_size(), self.inherited_until())
    }

    /// Below this offset, records have a checksum of their body only.
    pub fn inherited_until(&self) -> LogOffset {
        LogOffset(self.inherited_until.load(Acquire))
    }

    pub fn set_inherited_until(&self, until: LogOffset) {
        self.inherited_until.store(until.0, Release);
    }

    pub fn file_size(&self) -> u64 {
        self.file_size.load(Acquire)
    }

    pub fn start(&self) -> LogOffset {
        LogOffset(self.start.load(Acquire))
    }

    pub fn flushed(&self) -> LogOffset {
        LogOffset(self.flushed.load(Acquire))
    }

    pub fn end(&self) -> LogOffset {
        LogOffset(self.end.load(Acquire))
    }

    /// Shows readers and the flusher everything written below `end`.
    pub fn publish(&self, end: LogOffset) {
        self.end.store(end.0, Release);
    }

    /// The bytes from `offset` to the end of its file.
    pub fn room(&self, offset: LogOffset) -> u64 {
        let file_size = self.file_size();
        file_size - offset % file_size
    }

    /// The file that holds `offset`, and the position in it.
    pub fn map(&self, offset: LogOffset, mode: ReadMode) -> Result<(Arc<Mapping>, usize)> {
        let file_size = self.file_size();
        let start = offset.align_down(file_size);
        let mapping = self.mappings.get(start, file_size, mode, || self.dir.numbered(start))?;
        if start < self.start() {
            // Retention deleted the file while it was being mapped.
            self.mappings.remove(start);
        }
        Ok((mapping, (offset - start) as usize))
    }

    pub fn lock_flushing(&self) -> MutexGuard<'_, Flushing> {
        self.flushing.lock()
    }

    /// Makes everything published durable, and returns how far that is.
    pub fn flush(&self, flushing: &mut Flushing) -> Result<LogOffset> {
        self.check_running()?;
        let end = self.end();
        if end > self.flushed() {
            // After a failed sync the kernel may have dropped the pages, so a second try could succeed untruly.
            self.sync_files(flushing, end).map_err(|error| self.stop_unsynced(error))?;
            self.flushed.store(end.0, Release);
        }
        Ok(end)
    }

    /// Begins to write the log between two offsets to the disk, and does not wait.
    pub fn start_writeback(&self, from: LogOffset, to: LogOffset) {
        let files = self.unsynced.lock().clone();
        for OpenFile { start, file } in files.iter().map(Arc::as_ref) {
            let part = from.since(*start)..to.since(*start).min(self.file_size());
            if !part.is_empty() {
                file.start_writeback(part);
            }
        }
    }

    fn sync_files(&self, flushing: &mut Flushing, end: LogOffset) -> Result<()> {
        let files = self.unsynced.lock().clone();
        for open in &files {
            open.file.sync_data()?;
        }
        let newest = files.last().map(|open| open.start);
        if newest > flushing.listed {
            self.dir.sync()?;
            flushing.listed = newest;
        }
        self.unsynced.lock().retain(|open| open.start + self.file_size() > end);
        Ok(())
    }

    /// Takes the files on disk, all durable, as the log from `start` to `end`.
    pub fn adopt(&self, flushing: &mut Flushing, file_size: u64, start: LogOffset, end: LogOffset) {
        flushing.listed = None;
        self.unsynced.lock().clear();
        self.mappings.forget(|_| true);
        self.file_size.store(file_size, Release);
        self.start.store(start.0, Release);
        self.flushed.store(end.0, Release);
        self.end.store(end.0, Release);
    }

    /// Follows the removal of the files below `start`, each of which keeps its blocks for as long as it is mapped.
    pub fn raise_start(&self, start: LogOffset) {
        self.start.store(start.0, Release);
        self.mappings.forget(|&file| file < start);
    }

    /// Refuses every later write and flush.
    pub fn stop(&self, cause: Error) -> Error {
        Error::Stopped(self.failure.get_or_init(|| Arc::new(cause)).clone())
    }

    /// Stops after a failed sync. The next start is told first, since the process may end as soon as this is known.
    fn stop_unsynced(&self, cause: Error) -> Error {
        failed_sync::note(&self.root);
        self.stop(cause)
    }

    pub fn check_running(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Stopped(cause.clone())))
    }
}
