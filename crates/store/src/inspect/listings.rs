//! What the queue files say, read without trusting them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::queues::{ENTRY_SIZE, Entry};
use crate::{Options, Result, disk};

const ENTRIES_PER_READ: u64 = 128;

pub(super) struct Listings {
    dir: PathBuf,
    entries_per_file: u64,
    /// For each queue, the entries last read and the offset of the first.
    read: HashMap<(String, u32), (u64, Vec<Entry>)>,
}

impl Listings {
    pub fn new(options: &Options) -> Listings {
        let entries_per_file = options.queue_file_size.div_ceil(ENTRY_SIZE);
        Listings { dir: options.root.join("consumequeue"), entries_per_file, read: HashMap::new() }
    }

    pub fn entry(&mut self, topic: &str, id: u32, queue_offset: u64) -> Result<Option<Entry>> {
        let (first, entries) = self.read.entry((topic.into(), id)).or_default();
        if queue_offset.checked_sub(*first).is_none_or(|index| index >= entries.len() as u64) {
            let skipped = queue_offset % self.entries_per_file;
            let file_start = (queue_offset - skipped).saturating_mul(ENTRY_SIZE);
            let path = disk::numbered(&self.dir.join(topic).join(id.to_string()), file_start);
            let mut bytes = [0; (ENTRIES_PER_READ * ENTRY_SIZE) as usize];
            let read = File::open(&path).and_then(|file| file.read_at(&mut bytes, skipped * ENTRY_SIZE));
            let length = disk::optional(read).context("read", &path)?.unwrap_or(0);
            *first = queue_offset;
            *entries = bytes[..length].chunks_exact(ENTRY_SIZE as usize).map(Entry::decode).collect();
        }
        Ok(entries.get((queue_offset - *first) as usize).copied().filter(|entry| entry.size > 0))
    }
}

/// The size of the store's queue files: the largest among a few, since any one may have been cut short.
pub(super) fn file_size(root: &Path) -> Result<Option<u64>> {
    let children = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = children(&root.join("consumequeue")).flat_map(|topic| children(&topic)).flat_map(|id| children(&id));
    let sizes = files.take(16).map(|path| Ok(fs::metadata(&path).context("read", &path)?.len()));
    Ok(sizes
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .filter(|size| size % ENTRY_SIZE == 0)
        .max()
        .filter(|&size| size > 0))
}
