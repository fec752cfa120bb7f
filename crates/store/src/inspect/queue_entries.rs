//! What the queue files say, read without trusting them.

use std::collections::HashMap;

use gantry_model::QueueOffset;

use crate::disk::DiskPath;
use crate::error::Optional;
use crate::queues::{ENTRY_SIZE, Entry};
use crate::{Options, Result};

const ENTRIES_PER_READ: u64 = 128;

pub(super) struct QueueEntries {
    dir: DiskPath,
    entries_per_file: u64,
    /// For each queue, the entries last read and the offset of the first.
    read: HashMap<(String, u32), (QueueOffset, Vec<Entry>)>,
}

impl QueueEntries {
    pub fn new(options: &Options) -> QueueEntries {
        let entries_per_file = options.queue_file_size.div_ceil(ENTRY_SIZE);
        QueueEntries { dir: options.root_dir().join("consumequeue"), entries_per_file, read: HashMap::new() }
    }

    pub fn entry(&mut self, topic: &str, id: u32, queue_offset: QueueOffset) -> Result<Option<Entry>> {
        let (first, entries) = self.read.entry((topic.into(), id)).or_default();
        if queue_offset.checked_since(*first).is_none_or(|index| index >= entries.len() as u64) {
            let skipped = queue_offset % self.entries_per_file;
            let file_start = (queue_offset - skipped).0.saturating_mul(ENTRY_SIZE);
            let path = self.dir.join(topic).join(id.to_string()).numbered(file_start);
            let mut bytes = Vec::new();
            if let Some(mut file) = path.open().optional()? {
                file.read_up_to(&mut bytes, skipped * ENTRY_SIZE, ENTRIES_PER_READ * ENTRY_SIZE)?;
            }
            *first = queue_offset;
            *entries = bytes.chunks_exact(ENTRY_SIZE as usize).map(Entry::decode).collect();
        }
        Ok(entries.get((queue_offset - *first) as usize).copied().filter(|entry| entry.size > 0))
    }
}

/// The size of the store's queue files: the largest among a few, since any one may have been cut short.
pub(super) fn file_size(root: &DiskPath) -> Result<Option<u64>> {
    let children = |dir: DiskPath| dir.list().into_iter().flatten().map(move |name| dir.join(name));
    let files = children(root.join("consumequeue")).flat_map(children).flat_map(children);
    let sizes = files.take(16).map(|path| Ok(path.metadata()?.len()));
    Ok(sizes
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .filter(|size| size % ENTRY_SIZE == 0)
        .max()
        .filter(|&size| size > 0))
}
