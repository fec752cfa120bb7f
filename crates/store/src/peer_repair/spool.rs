//! Lent bytes, kept on disk until they are known to be the right ones. A lost log file is too large for memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::log::Layout;
use crate::{Result, disk};

pub(super) struct Spool {
    path: PathBuf,
    /// It has no name, so a crash leaves nothing behind.
    file: File,
    /// The log offset and the length of each piece, none of which spans two log files.
    pieces: Vec<(u64, usize)>,
    length: u64,
}

impl Spool {
    pub fn new(root: &Path) -> Result<Spool> {
        let path = root.join("mending.tmp");
        let file = disk::open_or_create(&path)?;
        fs::remove_file(&path).context("remove", &path)?;
        Ok(Spool { path, file, pieces: Vec::new(), length: 0 })
    }

    pub fn add(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, self.length).context("write", &self.path)?;
        self.pieces.push((offset, bytes.len()));
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Durably moves all the bytes into the log.
    pub fn write_to(&mut self, layout: &Layout) -> Result<()> {
        let mut position = 0;
        for pieces in self.pieces.chunk_by(|one, next| layout.file_start(one.0) == layout.file_start(next.0)) {
            let path = layout.path(pieces[0].0);
            let file = disk::open_or_create(&path)?;
            file.set_len(layout.file_size).context("extend", &path)?;
            for &(offset, length) in pieces {
                let mut bytes = vec![0; length];
                self.file.read_exact_at(&mut bytes, position).context("read", &self.path)?;
                file.write_all_at(&bytes, offset % layout.file_size).context("write", &path)?;
                position += length as u64;
            }
            disk::sync_or_uncache(&file, &path)?;
        }
        disk::sync(&layout.dir)?;
        self.clear()
    }

    pub fn clear(&mut self) -> Result<()> {
        (self.pieces, self.length) = (Vec::new(), 0);
        self.file.set_len(0).context("truncate", &self.path)
    }
}
