//! The commit log: its files, how far it is written and flushed, and mapped access to it.

pub(crate) mod failed_sync;
mod head;
pub(crate) mod item;
mod layout;
mod scan;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use memmap2::{Advice, Mmap};
use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::head::Head;
pub(crate) use self::layout::Layout;
pub(crate) use self::scan::{Scanner, Step};
use crate::import::inherited::Inherited;
use crate::mappings::{Mappings, Patience};
use crate::{Error, Result, disk, sys};

const MAX_MAPPED_FILES: usize = 256;

/// `start <= flushed <= end` holds except within a cut.
pub(crate) struct Log {
    root: PathBuf,
    dir: PathBuf,
    file_size: AtomicU64,
    inherited: Inherited,
    inherited_until: AtomicU64,
    start: AtomicU64,
    flushed: AtomicU64,
    end: AtomicU64,
    mappings: Mappings<u64>,
    unsynced: Mutex<Vec<Arc<OpenFile>>>,
    /// Held for a whole flush, and for a whole cut.
    flushing: Mutex<Flushing>,
    failure: OnceLock<Arc<Error>>,
}

struct OpenFile {
    start: u64,
    path: PathBuf,
    file: File,
}

pub(crate) struct Flushing {
    /// The newest file whose directory entry is durable.
    listed: Option<u64>,
}

impl Log {
    pub fn new(root: &Path, layout: Layout) -> Log {
        Log {
            root: root.into(),
            dir: layout.dir,
            file_size: layout.file_size.into(),
            inherited_until: layout.inherited.until.into(),
            inherited: layout.inherited,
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
        let inherited = self.inherited.with_end(self.inherited_until());
        Layout { dir: self.dir.clone(), file_size: self.file_size(), inherited }
    }

    /// Below this offset, records have a checksum of their body only.
    pub fn inherited_until(&self) -> u64 {
        self.inherited_until.load(Acquire)
    }

    pub fn set_inherited_until(&self, until: u64) {
        self.inherited_until.store(until, Release);
    }

    pub fn file_size(&self) -> u64 {
        self.file_size.load(Acquire)
    }

    pub fn start(&self) -> u64 {
        self.start.load(Acquire)
    }

    pub fn flushed(&self) -> u64 {
        self.flushed.load(Acquire)
    }

    pub fn end(&self) -> u64 {
        self.end.load(Acquire)
    }

    /// Shows readers and the flusher everything written below `end`.
    pub fn publish(&self, end: u64) {
        self.end.store(end, Release);
    }

    /// The bytes from `offset` to the end of its file.
    pub fn room(&self, offset: u64) -> u64 {
        let file_size = self.file_size();
        file_size - offset % file_size
    }

    /// The file that holds `offset`, and the position in it.
    pub fn map(&self, offset: u64, patience: Patience) -> Result<(Arc<Mmap>, usize)> {
        let file_size = self.file_size();
        let start = offset - offset % file_size;
        let mapping = self.mappings.get(start, file_size, patience, || disk::numbered(&self.dir, start))?;
        Ok((mapping, (offset - start) as usize))
    }

    pub fn lock_flushing(&self) -> MutexGuard<'_, Flushing> {
        self.flushing.lock()
    }

    /// Makes everything published durable, and returns how far that is.
    pub fn flush(&self, flushing: &mut Flushing) -> Result<u64> {
        self.check_running()?;
        let end = self.end();
        if end > self.flushed() {
            // After a failed sync the kernel may have dropped the pages, so a second try could succeed untruly.
            self.sync_files(flushing, end).map_err(|error| self.stop_unsynced(error))?;
            self.flushed.store(end, Release);
        }
        Ok(end)
    }

    /// Begins to write the log between two offsets to the disk, and does not wait.
    pub fn start_writeback(&self, from: u64, to: u64) {
        let files = self.unsynced.lock().clone();
        for OpenFile { start, file, .. } in files.iter().map(Arc::as_ref) {
            let part = from.saturating_sub(*start)..to.saturating_sub(*start).min(self.file_size());
            if !part.is_empty() {
                sys::start_writeback(file, part);
            }
        }
    }

    fn sync_files(&self, flushing: &mut Flushing, end: u64) -> Result<()> {
        let files = self.unsynced.lock().clone();
        for open in &files {
            disk::sync_data(&open.file, &open.path)?;
        }
        let newest = files.last().map(|open| open.start);
        if newest > flushing.listed {
            disk::sync(&self.dir)?;
            flushing.listed = newest;
        }
        self.unsynced.lock().retain(|open| open.start + self.file_size() > end);
        Ok(())
    }

    /// Takes the files on disk, all durable, as the log from `start` to `end`.
    pub fn adopt(&self, flushing: &mut Flushing, file_size: u64, start: u64, end: u64) {
        flushing.listed = None;
        self.unsynced.lock().clear();
        self.mappings.forget(|_| true);
        self.file_size.store(file_size, Release);
        self.start.store(start, Release);
        self.flushed.store(end, Release);
        self.end.store(end, Release);
    }

    /// Follows the removal of the files below `start`. No reader may be in the log meanwhile.
    pub fn raise_start(&self, start: u64) {
        self.start.store(start, Release);
    }

    /// A removed file keeps its blocks for as long as it is mapped.
    pub fn unmap_below(&self, start: u64) {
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
