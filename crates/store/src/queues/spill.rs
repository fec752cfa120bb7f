//! Stands in for the queue files that the volume has no inodes for.
//!
//! A slave must take whatever queues its master has, and a store may already hold more than its volume can name. Such
//! queues share one sparse file without a name. It ends with the process, and the next start rebuilds it from the log.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::RwLock;

use crate::error::Context;
use crate::mappings::Patience;
use crate::{Error, Result, blocks, disk};

/// A queue's birth, and the first entry of one of its files.
pub(super) type Key = (u64, u64);

pub(super) struct Spill {
    path: PathBuf,
    /// Of the stretch that stands in for one file. Whole blocks, so that each can be given back.
    slot_size: u64,
    file: OnceLock<File>,
    slots: RwLock<Slots>,
}

#[derive(Default)]
struct Slots {
    starts: HashMap<Key, u64>,
    free: Vec<u64>,
}

impl Spill {
    pub fn new(root: &Path, file_size: u64) -> Spill {
        let (path, slot_size) = (root.join("queues.tmp"), file_size.next_multiple_of(4096));
        Spill { path, slot_size, file: OnceLock::new(), slots: RwLock::default() }
    }

    /// Where the stand-in for a file starts, if there is one.
    pub fn find(&self, key: Key) -> Option<u64> {
        self.file.get().and_then(|_| self.slots.read().starts.get(&key).copied())
    }

    /// Makes a stand-in. The caller is the only one filing.
    pub fn add(&self, key: Key) -> Result<u64> {
        if self.file.get().is_none() {
            let file = disk::open_or_create(&self.path)?;
            fs::remove_file(&self.path).context("remove", &self.path)?;
            self.file.get_or_init(|| file);
            tracing::warn!(
                "the volume is short of inodes, so some queues get no files, and starts replay the whole log"
            );
        }
        let end = {
            let slots = self.slots.read();
            (slots.starts.len() + slots.free.len()) as u64 * self.slot_size
        };
        self.file().set_len(end + self.slot_size).context("extend", &self.path)?;
        let mut slots = self.slots.write();
        let start = slots.free.pop().unwrap_or(end);
        slots.starts.insert(key, start);
        Ok(start)
    }

    pub fn read(&self, position: u64, size: u64, patience: Patience) -> Result<Vec<u8>> {
        if patience == Patience::MemoryOnly {
            return Err(Error::WouldBlock);
        }
        let mut bytes = vec![0; size as usize];
        self.file().read_exact_at(&mut bytes, position).context("read", &self.path).map(|()| bytes)
    }

    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.file().write_all_at(bytes, position).context("write", &self.path)
    }

    /// The caller is the only one filing.
    pub fn remove(&self, which: impl Fn(&Key) -> bool) -> Result<()> {
        let freed: Vec<_> = {
            let mut slots = self.slots.write();
            let freed: Vec<_> = slots.starts.extract_if(|key, _| which(key)).map(|(_, start)| start).collect();
            slots.free.extend(&freed);
            freed
        };
        freed.into_iter().try_for_each(|start| blocks::release(self.file(), &self.path, start..start + self.slot_size))
    }

    /// The size of its blocks, which no listing of the store shows.
    pub fn disk_bytes(&self) -> u64 {
        self.file.get().and_then(|file| file.metadata().ok()).map_or(0, |metadata| disk::blocks_size(&metadata))
    }

    fn file(&self) -> &File {
        self.file.get().expect("a position comes from a stand-in, which has made the file")
    }
}
