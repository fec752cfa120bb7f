//! Consume queues: for each topic and queue id, where its messages lie in the log.
//!
//! An append only pushes to a queue's tail in memory. Tails are *filed* later, many entries to a write.

mod expiry;
mod files;
mod queue;
mod spill;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};

use self::files::QueueFiles;
use self::queue::State;
pub(crate) use self::queue::{ENTRY_SIZE, Entry, Queue};
use crate::image::{QueueImage, QueueImages};
use crate::mappings::Patience;
use crate::{Error, Result};

/// With this many entries in tails (about 10 MB), whoever adds more files them first.
pub(crate) const MAX_UNFILED: usize = 400_000;

const LONG_TAIL: usize = 256;

type Table = foldhash::HashMap<Arc<str>, BTreeMap<u32, Arc<Queue>>>;

pub(crate) struct Queues {
    table: RwLock<Table>,
    unfiled: AtomicUsize,
    /// How many queues have yet to get their first file.
    fileless: AtomicUsize,
    files: QueueFiles,
    /// Held while one queue's files change. Readers never take it.
    filing: Mutex<()>,
}

impl Queues {
    pub fn new(root: &Path, file_size: u64) -> Queues {
        let files = QueueFiles::new(root, file_size);
        Queues { table: RwLock::default(), unfiled: 0.into(), fileless: 0.into(), files, filing: Mutex::new(()) }
    }

    pub fn get(&self, topic: &str, id: u32) -> Option<Arc<Queue>> {
        self.table.read().get(topic)?.get(&id).cloned()
    }

    pub fn ids(&self, topic: &str) -> Vec<u32> {
        self.table.read().get(topic).map(|queues| queues.keys().copied().collect()).unwrap_or_default()
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.table.read().contains_key(topic)
    }

    pub fn unfiled(&self) -> usize {
        self.unfiled.load(Relaxed)
    }

    pub fn fileless(&self) -> u64 {
        self.fileless.load(Relaxed) as u64
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.files.spill.disk_bytes()
    }

    /// Whether filing would be cheap for the memory that it frees, since the entries are in few queues.
    pub fn has_long_tails(&self) -> bool {
        let unfiled = self.unfiled();
        unfiled >= MAX_UNFILED / 16
            && unfiled >= LONG_TAIL * self.table.read().values().map(BTreeMap::len).sum::<usize>()
    }

    /// The queue for a message at log offset `offset`, which creates it if need be.
    pub fn get_or_create(&self, topic: &str, id: u32, offset: u64) -> Result<Arc<Queue>, String> {
        if let Some(queue) = self.get(topic, id) {
            return Ok(queue);
        }
        if matches!(topic, "" | "." | "..") || topic.len() > 255 || topic.contains(['/', '\0']) {
            return Err(format!("the topic {topic:?} cannot name a directory"));
        }
        self.fileless.fetch_add(1, Relaxed);
        Ok(insert(&mut self.table.write(), topic, QueueImage { id, born: offset, next: 0, end: 0 }, 0))
    }

    /// Adds an entry, and returns its queue offset.
    pub fn push(&self, queue: &Queue, entry: Entry) -> u64 {
        self.unfiled.fetch_add(1, Relaxed);
        let mut state = queue.state.lock();
        state.tail.push(entry);
        state.next() - 1
    }

    /// Takes back the entries of records from `offset` on, which never reached the log.
    pub fn retract(&self, queue: &Queue, offset: u64) {
        {
            let mut state = queue.state.lock();
            let kept = state.tail_below(offset).len();
            self.unfiled.fetch_sub(state.tail.len() - kept, Relaxed);
            state.tail.truncate(kept);
        }
        if queue.born >= offset {
            let mut table = self.table.write();
            let Some(queues) = table.get_mut(&queue.topic) else { return };
            if queues.remove(&queue.id).is_some() {
                self.strike_from_fileless(&queue.state.lock());
            }
            if queues.is_empty() {
                table.remove(&queue.topic);
            }
        }
    }

    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        let _filing = self.filing.lock();
        let Some(queues) = self.table.write().remove(topic) else { return Ok(()) };
        for queue in queues.values() {
            let mut state = queue.state.lock();
            state.deleted = true;
            self.strike_from_fileless(&state);
            self.unfiled.fetch_sub(std::mem::take(&mut state.tail).len(), Relaxed);
        }
        self.files.remove_topic(topic, &queues.values().map(|queue| queue.born).collect())
    }

    /// Writes out the entries of all records below `limit`, which must not be past the log's end.
    pub fn file(&self, limit: u64) -> Result<()> {
        if self.unfiled() == 0 {
            return Ok(());
        }
        self.all().iter().try_for_each(|queue| self.file_one(queue, limit))
    }

    /// Comes before a queue has entries filed, or ends.
    fn strike_from_fileless(&self, state: &State) {
        if state.filed == 0 {
            self.fileless.fetch_sub(1, Relaxed);
        }
    }

    /// Keeps memory bounded when the maintenance falls behind, at the cost of the caller's time.
    pub fn make_room(&self, limit: u64) -> Result<()> {
        if self.unfiled() >= MAX_UNFILED { self.file(limit) } else { Ok(()) }
    }

    fn file_one(&self, queue: &Queue, limit: u64) -> Result<()> {
        let _filing = self.filing.lock();
        let (index, entries) = {
            let state = queue.state.lock();
            (state.filed, state.tail_below(limit).to_vec())
        };
        let Some(last) = entries.last() else { return Ok(()) };
        self.files.write(queue, index, &entries)?;
        let mut state = queue.state.lock();
        self.strike_from_fileless(&state);
        state.filed += entries.len() as u64;
        state.filed_end = last.end();
        // A fresh allocation, so that a queue does not hold on to the memory of its busiest moment.
        state.tail = state.tail[entries.len()..].to_vec();
        self.unfiled.fetch_sub(entries.len(), Relaxed);
        Ok(())
    }

    pub fn sync(&self, failed: impl Fn(Error) -> Error) -> Result<()> {
        self.files.sync(failed)
    }

    pub fn mislisted(&self, queue: &Queue, index: u64) -> Error {
        self.files.mislisted(queue, index)
    }

    /// Replaces filed entries, whatever has become of their files.
    pub fn rewrite(&self, queue: &Queue, index: u64, entries: &[Entry]) -> Result<()> {
        let _filing = self.filing.lock();
        if queue.state.lock().deleted { Ok(()) } else { self.files.rewrite(queue, index, entries) }
    }

    /// One past the last queue offset whose record lies wholly below `limit`.
    pub fn max_below(&self, queue: &Queue, limit: u64, patience: Patience) -> Result<u64> {
        let filed = {
            let state = queue.state.lock();
            if state.filed_end <= limit {
                return Ok(state.filed + state.tail_below(limit).len() as u64);
            }
            state.filed
        };
        partition_point(queue.min()..filed, |index| Ok(self.files.read(queue, index, 1, patience)?[0].end() <= limit))
    }

    /// Up to `count` entries from `index` on, and whether they came from the tail. Empty only past the queue's end.
    pub fn read(&self, queue: &Queue, index: u64, count: u64, patience: Patience) -> Result<(Vec<Entry>, bool)> {
        let filed = {
            let state = queue.state.lock();
            if let Some(skipped) = index.checked_sub(state.filed) {
                return Ok((state.tail.iter().skip(skipped as usize).take(count as usize).copied().collect(), true));
            }
            state.filed
        };
        Ok((self.files.read(queue, index, count.min(filed - index), patience)?, false))
    }

    /// Only meaningful between appends.
    pub fn images(&self) -> QueueImages {
        let image = |queue: &Arc<Queue>| {
            let state = queue.state.lock();
            QueueImage { id: queue.id, born: queue.born, next: state.next(), end: state.end() }
        };
        self.table.read().iter().map(|(topic, queues)| (topic.clone(), queues.values().map(image).collect())).collect()
    }

    /// Replaces all queues with `images`, of which the log holds what came after `oldest`.
    pub fn load(&self, images: &QueueImages, oldest: &QueueImages) {
        let mins: HashMap<u64, u64> = oldest.values().flatten().map(|queue| (queue.born, queue.next)).collect();
        let mut table = Table::default();
        for (topic, queues) in images {
            for &queue in queues {
                insert(&mut table, topic, queue, mins.get(&queue.born).copied().unwrap_or(0));
            }
        }
        *self.table.write() = table;
        self.unfiled.store(0, Relaxed);
        self.fileless.store(images.values().flatten().filter(|queue| queue.next == 0).count(), Relaxed);
    }

    /// Drops from the files whatever the loaded queues do not have. False if the files lack something instead.
    pub fn reconcile_files(&self) -> Result<bool> {
        self.files.reconcile(self.all().iter().map(Arc::as_ref))
    }

    fn all(&self) -> Vec<Arc<Queue>> {
        self.table.read().values().flat_map(BTreeMap::values).cloned().collect()
    }
}

fn insert(table: &mut Table, topic: &str, image: QueueImage, min: u64) -> Arc<Queue> {
    let topic = table.get_key_value(topic).map_or_else(|| Arc::from(topic), |(name, _)| name.clone());
    let state = Mutex::new(State { filed: image.next, filed_end: image.end, tail: Vec::new(), deleted: false });
    let queue = Arc::new(Queue { topic: topic.clone(), id: image.id, born: image.born, min: min.into(), state });
    table.entry(topic).or_default().insert(image.id, queue.clone());
    queue
}

/// The first index for which `is_before` is false, given that it is true up to some point and false from there.
pub(crate) fn partition_point(
    mut range: std::ops::Range<u64>,
    mut is_before: impl FnMut(u64) -> Result<bool>,
) -> Result<u64> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle)? {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}
