//! The files under `consumequeue/`: writing entries, mapping them, and checking them against the log.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memmap2::Advice;
use parking_lot::Mutex;

use super::queue::{ENTRY_SIZE, Entry, Queue};
use super::spill::{Key, Spill};
use crate::error::Context;
use crate::mappings::{Mappings, Patience};
use crate::space::inodes::Inodes;
use crate::{Error, Result, disk};

/// Well within Linux's default limit of 65,530 mappings.
const MAX_MAPPED_FILES: usize = 16_384;

/// Past this many files, one sync of the file system is quicker than one of each.
const MAX_SINGLE_SYNCS: usize = 64;

pub(crate) struct QueueFiles {
    root: PathBuf,
    dir: PathBuf,
    entries_per_file: u64,
    mappings: Mappings<Key>,
    pub spill: Spill,
    /// Stops growing once it is past [`MAX_SINGLE_SYNCS`].
    unsynced: Mutex<HashSet<PathBuf>>,
}

impl QueueFiles {
    pub fn new(root: &Path, file_size: u64) -> QueueFiles {
        QueueFiles {
            root: root.into(),
            spill: Spill::new(root, file_size.next_multiple_of(ENTRY_SIZE)),
            dir: root.join("consumequeue"),
            entries_per_file: file_size.div_ceil(ENTRY_SIZE),
            mappings: Mappings::new(MAX_MAPPED_FILES, Advice::Random),
            unsynced: Mutex::default(),
        }
    }

    /// Up to `count` entries from `index` on, stopping at the end of a file.
    pub fn read(&self, queue: &Queue, index: u64, count: u64, patience: Patience) -> Result<Vec<Entry>> {
        let skipped = index % self.entries_per_file;
        let key = (queue.born, index - skipped);
        let until = self.entries_per_file.min(skipped + count);
        let decode = |bytes: &[u8]| bytes.chunks_exact(ENTRY_SIZE as usize).map(Entry::decode).collect();
        if let Some(start) = self.spill.find(key) {
            return Ok(decode(&self.spill.read(
                start + skipped * ENTRY_SIZE,
                (until - skipped) * ENTRY_SIZE,
                patience,
            )?));
        }
        let mapping = self.mappings.get(key, self.file_size(), patience, || self.path(queue, index));
        let mapping =
            mapping.map_err(|error| if error.is_lost_file() { self.mislisted(queue, index) } else { error })?;
        let bytes = patience.admit(&mapping[(skipped * ENTRY_SIZE) as usize..(until * ENTRY_SIZE) as usize])?;
        Ok(decode(bytes))
    }

    pub fn write(&self, queue: &Queue, mut index: u64, mut entries: &[Entry]) -> Result<()> {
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
    fn write_at(&self, queue: &Queue, first: u64, position: u64, bytes: &[u8]) -> Result<()> {
        let (key, path) = ((queue.born, first), self.path(queue, first));
        if let Some(start) = self.spill.find(key) {
            return self.spill.write(start + position, bytes);
        }
        // If the file has gone, the entries before these are rewritten when they are read.
        let file = match disk::optional(open(&path)).context("open", &path)? {
            Some(file) if position > 0 => file,
            None if Inodes::of(&self.root)?.is_some_and(|inodes| !inodes.allow_a_queue_file()) => {
                return self.spill.write(self.spill.add(key)? + position, bytes);
            }
            _ => self.create(queue, &path)?,
        };
        file.write_all_at(bytes, position).context("write", &path)?;
        self.note_unsynced([path]);
        Ok(())
    }

    pub fn rewrite(&self, queue: &Queue, index: u64, entries: &[Entry]) -> Result<()> {
        let path = self.path(queue, index);
        if path.exists() {
            // It may have the wrong length.
            self.create(queue, &path)?;
        }
        self.write(queue, index, entries)?;
        self.mappings.forget(|&(born, _)| born == queue.born);
        Ok(())
    }

    /// Makes the entries written so far durable. Directories are left alone, since a lost file is noticed and rebuilt.
    ///
    /// A file that cannot be opened is tried again next time. The error of a sync itself goes through `failed`.
    pub fn sync(&self, failed: impl Fn(Error) -> Error) -> Result<()> {
        let paths = std::mem::take(&mut *self.unsynced.lock());
        let synced = if paths.len() > MAX_SINGLE_SYNCS {
            let dir = disk::optional(File::open(&self.dir)).context("sync", &self.dir);
            dir.and_then(|dir| dir.map_or(Ok(()), |dir| disk::sync_file_system(&dir, &self.dir).map_err(&failed)))
        } else {
            paths.iter().try_for_each(|path| {
                let file = disk::optional(File::open(path)).context("sync", path)?;
                file.map_or(Ok(()), |file| disk::sync_data(&file, path).map_err(&failed))
            })
        };
        synced.inspect_err(|_| self.note_unsynced(paths))
    }

    pub fn remove_topic(&self, topic: &str, births: &HashSet<u64>) -> Result<()> {
        self.mappings.forget(|(born, _)| births.contains(born));
        disk::remove_tree(&self.dir.join(topic)).and(self.spill.remove(|(born, _)| births.contains(born)))
    }

    /// Removes the files that a queue no longer needs, now that it has lost the entries `lost`.
    pub fn remove_spent(&self, queue: &Queue, lost: std::ops::Range<u64>) -> Result<()> {
        for file in lost.start / self.entries_per_file..lost.end / self.entries_per_file {
            let index = file * self.entries_per_file;
            self.mappings.remove((queue.born, index));
            self.spill.remove(|&key| key == (queue.born, index))?;
            let path = self.path(queue, index);
            disk::optional(fs::remove_file(&path)).context("remove", &path)?;
        }
        Ok(())
    }

    /// Makes the files hold exactly the filed entries of `queues`. False if some of those are missing or wrong.
    pub fn reconcile<'a>(&self, queues: impl Iterator<Item = &'a Queue>) -> Result<bool> {
        self.mappings.forget(|_| true);
        self.spill.remove(|_| true)?;
        let mut wanted: HashMap<&str, HashSet<String>> = HashMap::new();
        for queue in queues {
            let (filed, filed_end) = {
                let state = queue.state.lock();
                (state.filed, state.filed_end)
            };
            if filed > queue.min() {
                if !self.trim(queue, filed, filed_end)? {
                    tracing::warn!(topic = %queue.topic, queue = queue.id, "a queue's files do not match the log");
                    return Ok(false);
                }
                wanted.entry(&queue.topic).or_default().insert(queue.id.to_string());
            }
        }
        for topic in disk::list(&self.dir)? {
            let dir = self.dir.join(&topic);
            match wanted.get(topic.as_str()) {
                Some(ids) => {
                    let mut strays = disk::list(&dir)?.into_iter().filter(|id| !ids.contains(id));
                    strays.try_for_each(|id| remove_if_dir(&dir.join(id)))?;
                }
                None => remove_if_dir(&dir)?,
            }
        }
        Ok(true)
    }

    /// Drops the entries from `next` on. False unless the files reach that far, with a last record that ends at `end`.
    fn trim(&self, queue: &Queue, next: u64, end: u64) -> Result<bool> {
        let last = next - 1;
        let last_file = last - last % self.entries_per_file;
        let first_file = queue.min() - queue.min() % self.entries_per_file;
        for index in (first_file..=last).step_by(self.entries_per_file as usize) {
            let path = self.path(queue, index);
            let metadata = disk::optional(fs::metadata(&path)).context("read", &path)?;
            if metadata.is_none_or(|metadata| metadata.len() != self.file_size()) {
                return Ok(false);
            }
        }

        let path = self.path(queue, last);
        let file = open(&path).context("open", &path)?;
        let position = (last - last_file) * ENTRY_SIZE;
        let mut bytes = vec![0; (2 * ENTRY_SIZE).min(self.file_size() - position) as usize];
        file.read_exact_at(&mut bytes, position).context("read", &path)?;
        let (entry, following) = bytes.split_at(ENTRY_SIZE as usize);
        if Entry::decode(entry).end() != end {
            return Ok(false);
        }
        if following.iter().any(|&byte| byte != 0) {
            disk::zero_from(&file, &path, position + ENTRY_SIZE, self.file_size())?;
        }
        let dir = self.queue_dir(queue);
        let kept = first_file * ENTRY_SIZE..=last_file * ENTRY_SIZE;
        for start in disk::list_numbered(&dir)?.into_iter().filter(|start| !kept.contains(start)) {
            let path = disk::numbered(&dir, start);
            fs::remove_file(&path).context("remove", &path)?;
        }
        Ok(true)
    }

    fn create(&self, queue: &Queue, path: &Path) -> Result<File> {
        let dir = self.queue_dir(queue);
        fs::create_dir_all(&dir).context("create", &dir)?;
        let file = disk::open_or_create(path)?;
        file.set_len(self.file_size()).context("extend", path)?;
        Ok(file)
    }

    fn note_unsynced(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let mut unsynced = self.unsynced.lock();
        if unsynced.len() <= MAX_SINGLE_SYNCS {
            unsynced.extend(paths);
        }
    }

    fn file_size(&self) -> u64 {
        self.entries_per_file * ENTRY_SIZE
    }

    fn queue_dir(&self, queue: &Queue) -> PathBuf {
        self.dir.join(&*queue.topic).join(queue.id.to_string())
    }

    pub fn mislisted(&self, queue: &Queue, index: u64) -> Error {
        Error::Mislisted { path: self.path(queue, index), index }
    }

    /// The file that holds an entry, and the position in it.
    pub fn place_of(&self, queue: &Queue, index: u64) -> (PathBuf, u64) {
        (self.path(queue, index), index % self.entries_per_file * ENTRY_SIZE)
    }

    fn path(&self, queue: &Queue, index: u64) -> PathBuf {
        disk::numbered(&self.queue_dir(queue), (index - index % self.entries_per_file) * ENTRY_SIZE)
    }
}

fn open(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).open(path)
}

fn remove_if_dir(path: &Path) -> Result<()> {
    if path.is_dir() { disk::remove_tree(path) } else { Ok(()) }
}
