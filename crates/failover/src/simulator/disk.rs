//! A member's volume. A log is a list of entries, and an offset counts them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use crate::{Assignment, EpochStart, Epochs, LastUse, LogPosition, Stamp, StoreId, store_id_on_open};

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Unique in a run.
    pub id: usize,
    pub starts: Option<EpochStart>,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub entries: Vec<Entry>,
    /// For each entry, a hash of the log up to it.
    pub prefixes: Vec<u64>,
    pub epochs: Epochs,
    pub flushed: u64,
    pub diverged: Vec<Entry>,
    pub stamp: Stamp,
    pub last_use: Option<LastUse>,
    /// Flushes in the background do not finish.
    pub stalled: bool,
    /// Each sync takes this many milliseconds longer.
    pub slow_ms: u64,
    /// The saved confirm offset.
    pub confirmed: u64,
    pub assignment: Option<Rc<Assignment>>,
    /// It was put back from a snapshot, and so holds less than its store id vouches for.
    pub older_copy: bool,
}

impl Disk {
    pub fn open(&mut self, sync_flush: bool, random: u64) -> StoreId {
        let store = store_id_on_open(self.last_use, random);
        self.last_use = Some(LastUse { store, stopped_cleanly: false, sync_flush, same_boot: true, damaged: false });
        self.flush();
        store
    }

    pub fn close(&mut self) {
        self.flush();
        self.last_use.iter_mut().for_each(|last| last.stopped_cleanly = true);
    }

    pub fn flush(&mut self) {
        self.flushed = self.end();
    }

    /// Keeps the flushed entries, and `lucky` more.
    pub fn lose_power(&mut self, lucky: u64) {
        self.truncate(self.end().min(self.flushed + lucky));
        self.flush();
        self.last_use.iter_mut().for_each(|last| last.same_boot = false);
    }

    /// Whether this is that store, and has kept all it vouched for.
    pub fn is_intact(&self, store: StoreId) -> bool {
        self.last_use.is_some_and(|l| l.store == store && (l.same_boot || l.sync_flush || l.stopped_cleanly))
    }

    pub fn is_volume_of(&self, store: StoreId) -> bool {
        self.last_use.is_some_and(|last| last.store.same_volume(store))
    }

    pub fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn position(&self) -> LogPosition {
        LogPosition { last_epoch: self.epochs.last_epoch(), end: self.end() }
    }

    pub fn append(&mut self, entry: Entry) {
        let mut hasher = DefaultHasher::new();
        (self.prefixes.last(), entry.id).hash(&mut hasher);
        self.prefixes.push(hasher.finish());
        self.entries.push(entry);
        entry.starts.into_iter().for_each(|start| self.epochs.push(start));
    }

    pub fn cut(&mut self, end: u64) {
        self.diverged.extend(&self.entries[end as usize..]);
        self.truncate(end);
        self.flush();
    }

    fn truncate(&mut self, end: u64) {
        self.entries.truncate(end as usize);
        self.prefixes.truncate(end as usize);
        self.epochs.cut(end);
        self.confirmed = self.confirmed.min(end);
    }
}
