//! The files under `consumequeue/`: writing entries, mapping them, and checking them against the log.

use std::collections::{HashMap, HashSet};

use gantry_model::{LogOffset, QueueOffset};
use memmap2::Advice;
use parking_lot::Mutex;

use super::queue::{ENTRY_SIZE, Entry, Queue};
use super::spill::{Key, Spill};
use crate::disk::{DiskFile, DiskPath, Mappings, ReadMode};
use crate::error::Optional;
use crate::volume::inodes::Inodes;
use crate::{Error, Result};

/// Well within Linux's default limit of 65,530 mappings.
const MAX_MAPPED_FILES: usize = 16_384;

/// Past this many files, one sync of the file system is quicker than one of each.
const MAX_SINGLE_SYNCS: usize = 64;

pub(crate) struct QueueFiles {
    root: DiskPath,
    dir: DiskPath,
    entries_per_file: u64,
    mappings: Mappings<Key>,
    pub spill: Spill,
    /// Stops growing once it is past [`MAX_SINGLE_SYNCS`].
    unsynced: Mutex<HashSet<std::path::PathBuf>>,
}

impl QueueFiles {
    pub fn new(root: &DiskPath, file_size: u64) -> QueueFiles {
        QueueFiles {
            root: root.clone(),
            spill: Spill::new(root, file_size.next_multiple_of(ENTRY_SIZE)),
            dir: root.join("consumequeue"),
            entries_per_file: file_size.div_ceil(ENTRY_SIZE),
            mappings: Mappings::new(MAX_MAPPED_FILES, Advice::Random),
            unsynced: Mutex::default(),
        }
    }

    /// Up to `count` entries from `index` on, stopping at the end of a file.
    pub fn read(&self, queue: &Queue, index: QueueOffset, count: u64, mode: ReadMode) -> Result<Vec<Entry>> {
        let skipped = index % self.entries_per_file;
        let key = (queue.created_at, index - skipped);
        let until = self.entries_per_file.min(skipped + count);
        let decode = |bytes: &[u8]| bytes.chunks_exact(ENTRY_SIZE as usize).map(Entry::decode).collect();
        if let Some(start) = self.spill.find(key) {
            return Ok(decode(&self.spill.read(start + skipped * ENTRY_SIZE, (until - skipped) * ENTRY_SIZE, mode)?));
        }
        let mapping = self.mappings.get(key, self.file_size(), mode, || self.path(queue, index));
        let mapping =
            mapping.map_err(|error| if error.is_lost_file() { self.bad_entry(queue, index) } else { error })?;
        let bytes = mapping.read((skipped * ENTRY_SIZE) as usize..(until * ENTRY_SIZE) as usize, mode)?;
        Ok(decode(bytes))
    }

    pub fn write(&self, queue: &Queue, mut index: QueueOffset, mut entries: &[Entry]) -> Result<()> {
        while !entries.is_empty() {
            let skipped = index % self.entries_per_file;
            let (here, later) = entries.split_at(entries.len().min((self.entries_per_file - skipped) as usize));
            let padding = if index == queue.min() { skipped } else { 0 };
            let mut bytes = Vec::with_capacity((padding as usize + here.len()) * ENTRY_SIZE as usize);
            (0..padding).for_each(|_| Entry::PADDING.encode(&mut bytes));
            here.iter().for_each(|entry| entry.encode(&mut bytes));

            self.write_at(queue, index - skipped, (skipped - padding) * ENTRY_SIZE, &bytes)?;
            index += here.len() as u64;
            entries = later;
        }
        Ok(())
    }

    /// Writes to the file that begins with entry `first`, or to what stands in for it.
    fn write_at(&self, queue: &Queue, first: QueueOffset, position: u64, bytes: &[u8]) -> Result<()> {
        let (key, path) = ((queue.created_at, first), self.path(queue, first));
        if let Some(start) = self.spill.find(key) {
            return self.spill.write(start + position, bytes);
        }
        // If the file has gone, the entries before these are rewritten when they are read.
        let file = match path.open_writable().optional()? {
            Some(file) if position > 0 => file,
            None if Inodes::of(&self.root)?.is_some_and(|inodes| !inodes.allow_a_queue_file()) => {
                return self.spill.write(self.spill.add(key)? + position, bytes);
            }
            _ => self.create(&path)?,
        };
        file.write_all_at(bytes, position)?;
        self.note_unsynced([path.to_path_buf()]);
        Ok(())
    }

    pub fn rewrite(&self, queue: &Queue, index: QueueOffset, entries: &[Entry]) -> Result<()> {
        let path = self.path(queue, index);
        if path.exists()? {
            // It may have the wrong length.
            self.create(&path)?;
        }
        self.write(queue, index, entries)?;
        self.mappings.forget(|&(created_at, _)| created_at == queue.created_at);
        Ok(())
    }

    /// Makes the entries written so far durable. Directories are left alone, since a lost file is noticed and rebuilt.
    ///
    /// A file that cannot be opened is tried again next time. The error of a sync itself goes through `failed`.
    pub fn sync(&self, failed: impl Fn(Error) -> Error) -> Result<()> {
        let paths = std::mem::take(&mut *self.unsynced.lock());
        let synced = if paths.len() > MAX_SINGLE_SYNCS {
            let dir = self.dir.open().optional();
            dir.and_then(|dir| dir.map_or(Ok(()), |dir| dir.sync_volume().map_err(&failed)))
        } else {
            paths.iter().try_for_each(|path| {
                let file = self.dir.with_path(path).open().optional()?;
                file.map_or(Ok(()), |file| file.sync_data().map_err(&failed))
            })
        };
        synced.inspect_err(|_| self.note_unsynced(paths))
    }

    pub fn remove_topic(&self, topic: &str, queues: &HashSet<LogOffset>) -> Result<()> {
        self.mappings.forget(|(created_at, _)| queues.contains(created_at));
        self.dir.join(topic).remove_tree().and(self.spill.remove(|(created_at, _)| queues.contains(created_at)))
    }

    /// Removes the files that a queue no longer needs, now that it has lost the entries `lost`.
    pub fn remove_expired(&self, queue: &Queue, lost: std::ops::Range<QueueOffset>) -> Result<()> {
        let per_file = self.entries_per_file;
        for index in lost.start.align_down(per_file).steps_to(lost.end.align_down(per_file), per_file) {
            self.mappings.remove((queue.created_at, index));
            self.spill.remove(|&key| key == (queue.created_at, index))?;
            self.path(queue, index).unlink()?;
        }
        Ok(())
    }

    /// Makes the files hold exactly the written entries of `queues`. False if some of those are missing or wrong.
    pub fn reconcile<'a>(&self, queues: impl Iterator<Item = &'a Queue>) -> Result<bool> {
        self.mappings.forget(|_| true);
        self.spill.remove(|_| true)?;
        let mut wanted: HashMap<&str, HashSet<String>> = HashMap::new();
        for queue in queues {
            let (written, written_end) = {
                let state = queue.state.lock();
                (state.written, state.written_end)
            };
            if written > queue.min() {
                if !self.trim(queue, written, written_end)? {
                    tracing::warn!(topic = %queue.topic, queue = queue.id, "a queue's files do not match the log");
                    return Ok(false);
                }
                wanted.entry(&queue.topic).or_default().insert(queue.id.to_string());
            }
        }
        for topic in self.dir.list()? {
            let dir = self.dir.join(&topic);
            match wanted.get(topic.as_str()) {
                Some(ids) => {
                    let mut strays = dir.list()?.into_iter().filter(|id| !ids.contains(id));
                    strays.try_for_each(|id| remove_if_dir(&dir.join(id)))?;
                }
                None => remove_if_dir(&dir)?,
            }
        }
        Ok(true)
    }

    /// Drops the entries from `next` on. False unless the files reach that far, with a last record that ends at `end`.
    fn trim(&self, queue: &Queue, next: QueueOffset, end: LogOffset) -> Result<bool> {
        let last = next - 1;
        let last_file = last.align_down(self.entries_per_file);
        let first_file = queue.min().align_down(self.entries_per_file);
        for index in first_file.steps_to(next, self.entries_per_file) {
            let metadata = self.path(queue, index).metadata().optional()?;
            if metadata.is_none_or(|metadata| metadata.len() != self.file_size()) {
                return Ok(false);
            }
        }

        let file = self.path(queue, last).open_writable()?;
        let position = (last - last_file) * ENTRY_SIZE;
        let mut bytes = vec![0; (2 * ENTRY_SIZE).min(self.file_size() - position) as usize];
        file.read_exact_at(&mut bytes, position)?;
        let (entry, following) = bytes.split_at(ENTRY_SIZE as usize);
        if Entry::decode(entry).end() != end {
            return Ok(false);
        }
        if following.iter().any(|&byte| byte != 0) {
            file.zero_from(position + ENTRY_SIZE, self.file_size())?;
        }
        let dir = self.queue_dir(queue);
        let kept = first_file.0 * ENTRY_SIZE..=last_file.0 * ENTRY_SIZE;
        for start in dir.list_numbered()?.into_iter().filter(|start| !kept.contains(start)) {
            dir.numbered(start).unlink()?;
        }
        Ok(true)
    }

    fn create(&self, path: &DiskPath) -> Result<DiskFile> {
        path.parent().create_dir_unsynced()?;
        path.open_with_len(self.file_size())
    }

    fn note_unsynced(&self, paths: impl IntoIterator<Item = std::path::PathBuf>) {
        let mut unsynced = self.unsynced.lock();
        if unsynced.len() <= MAX_SINGLE_SYNCS {
            unsynced.extend(paths);
        }
    }

    fn file_size(&self) -> u64 {
        self.entries_per_file * ENTRY_SIZE
    }

    fn queue_dir(&self, queue: &Queue) -> DiskPath {
        self.dir.join(&*queue.topic).join(queue.id.to_string())
    }

    pub fn bad_entry(&self, queue: &Queue, index: QueueOffset) -> Error {
        Error::BadEntry { path: self.path(queue, index).to_path_buf(), index }
    }

    /// Where an entry lies in its file.
    pub fn position_of(&self, index: QueueOffset) -> u64 {
        index % self.entries_per_file * ENTRY_SIZE
    }

    /// The file that holds an entry.
    pub fn path(&self, queue: &Queue, index: QueueOffset) -> DiskPath {
        self.queue_dir(queue).numbered(index.align_down(self.entries_per_file).0 * ENTRY_SIZE)
    }
}

fn remove_if_dir(path: &DiskPath) -> Result<()> {
    if path.is_dir()? { path.remove_tree() } else { Ok(()) }
}
