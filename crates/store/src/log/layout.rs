//! Where log offsets lie on disk, and operations on the log's files as a whole.

use std::fs;
use std::path::PathBuf;

use crate::error::Context;
use crate::import::inherited::Inherited;
use crate::{Error, Result, disk};

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub dir: PathBuf,
    pub file_size: u64,
    pub inherited: Inherited,
}

impl Layout {
    pub fn file_start(&self, offset: u64) -> u64 {
        offset - offset % self.file_size
    }

    pub fn path(&self, offset: u64) -> PathBuf {
        disk::numbered(&self.dir, self.file_start(offset))
    }

    pub fn corrupt(&self, offset: u64, reason: impl std::fmt::Display) -> Error {
        Error::corrupt(&self.path(offset), offset % self.file_size, format!("{reason} (log offset {offset})"))
    }

    /// The offsets that the files cover, after checking that none is missing or short below `flushed`.
    pub fn survey(&self, flushed: u64) -> Result<std::ops::Range<u64>> {
        let starts = disk::list_numbered(&self.dir)?;
        let first = starts.first().copied().unwrap_or(0);
        let mut reach = first;
        for start in starts {
            let path = disk::numbered(&self.dir, start);
            let length = fs::metadata(&path).context("read", &path)?.len();
            if start % self.file_size != 0 || length > self.file_size {
                return Err(Error::corrupt(&path, 0, format!("this store's files have {} bytes", self.file_size)));
            }
            if start != reach {
                break;
            }
            reach = start + length;
        }
        if reach < flushed {
            return Err(self.corrupt(reach, "the file is missing or cut short"));
        }
        Ok(first..reach)
    }

    /// Makes the files that hold `from..to` durable.
    pub fn sync(&self, from: u64, to: u64) -> Result<()> {
        let mut starts = (self.file_start(from)..to).step_by(self.file_size as usize);
        starts.try_for_each(|start| disk::sync(&self.path(start)))?;
        disk::sync(&self.dir)
    }

    /// Durably removes the files that start at or after `offset`.
    ///
    /// The newest goes first, so that a crash on the way leaves a shorter log and never a gap.
    pub fn remove_from(&self, offset: u64) -> Result<()> {
        let mut doomed = disk::list_numbered(&self.dir)?.into_iter().filter(|&start| start >= offset).rev();
        doomed.try_for_each(|start| disk::remove(&disk::numbered(&self.dir, start)))
    }

    /// Durably ends the log at `end`, with nothing but zeroes after it.
    pub fn truncate(&self, start: u64, end: u64) -> Result<()> {
        let file_start = self.file_start(end);
        self.remove_from(end)?;
        // A log that is empty but starts past 0 needs one file, whose name says where.
        if end == file_start && (end > start || end == 0) {
            return Ok(());
        }
        let path = self.path(end);
        let file = disk::open_or_create(&path)?;
        disk::zero_from(&file, &path, end - file_start, self.file_size)?;
        disk::sync_all(&file, &path)?;
        disk::sync(&self.dir)
    }
}
