//! Housekeeping: everything that is written behind the log, and a clean close.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::export::Exports;
use crate::image::Snapshot;
use crate::marks::Marks;
use crate::open::ABORT_FILE;
use crate::queues::MAX_UNFILED;
use crate::shared::{Shared, Upkeep};
use crate::{Result, Retention, Writer, disk, space};

/// Filing costs a write for each busy queue, so it waits this long unless the tails grow large.
const FILE_EVERY: Duration = Duration::from_secs(5);
const EXPORT_EVERY: Duration = Duration::from_secs(2);

/// Between them, these bound how much of the log a recovery replays.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(30);
const SNAPSHOT_AFTER_BYTES: u64 = 512 << 20;
const MIN_SNAPSHOT_GAP: Duration = Duration::from_secs(2);

/// The key index reads this much of the log in a round, a slice at a time so that look-ups and cuts get a turn.
const INDEX_SLICE_BYTES: u64 = 8 << 20;
const INDEX_SLICES: usize = 32;

/// It holds the store's lock. Dropping it without [`Maintenance::close`] is an unclean stop.
pub struct Maintenance {
    shared: Arc<Shared>,
    exports: Exports,
    previous_confirm_offset: u64,
    filed_at: Instant,
    exported_at: Instant,
    snapshot_at: Instant,
    index_saved_at: Instant,
    _lock: File,
}

impl Maintenance {
    pub(crate) fn new(shared: Arc<Shared>, lock: File) -> Maintenance {
        let (exports, now) = (Exports::new(&shared.root), Instant::now());
        Maintenance {
            shared,
            exports,
            previous_confirm_offset: 0,
            filed_at: now,
            exported_at: now,
            snapshot_at: now,
            index_saved_at: now,
            _lock: lock,
        }
    }

    /// Does what is due, and no I/O if nothing has changed. Call it about every 100 ms, on a thread that may block.
    ///
    /// Whatever fails is tried again later, so only [`Stopped`](crate::Error::Stopped) is a reason to give up.
    pub fn run_once(&mut self, confirm_offset: u64) -> Result<()> {
        self.tend_at(Instant::now(), confirm_offset)
    }

    /// Deletes what `retention` lets go of the confirmed log, and sets blocks aside for a full disk. Call it as often
    /// as [`Maintenance::run_once`].
    pub fn reclaim(&mut self, retention: &Retention, confirm_offset: u64) -> Result<()> {
        space::reclaim(&self.shared, retention, confirm_offset)
    }

    pub(crate) fn tend_at(&mut self, now: Instant, confirm_offset: u64) -> Result<()> {
        let shared = self.shared.clone();
        let indexed = extend_index(&shared, is_due(&mut self.index_saved_at, now, SNAPSHOT_EVERY));
        let mut upkeep = shared.upkeep.lock();
        shared.log.check_running()?;
        let mut outcome = save_marks(&shared, &mut upkeep, confirm_offset);

        // Consumers that keep up read the newest entries, so those stay in memory if they can.
        let read_by_now = std::mem::replace(&mut self.previous_confirm_offset, confirm_offset);
        let crowded = shared.queues.unfiled() >= MAX_UNFILED / 2;
        if is_due(&mut self.filed_at, now, FILE_EVERY) || crowded || shared.queues.has_long_tails() {
            let limit = if crowded { confirm_offset } else { read_by_now };
            outcome = outcome.and(shared.queues.file(limit.min(shared.log.end())));
        }
        if is_due(&mut self.exported_at, now, EXPORT_EVERY) {
            outcome = outcome.and(self.exports.write_changed(&shared.catalog));
        }
        let behind = shared.log.end() - upkeep.replay_from;
        if behind > 0 {
            let urgent = behind >= SNAPSHOT_AFTER_BYTES || shared.projector.lock().snapshot_is_stale;
            if is_due(&mut self.snapshot_at, now, if urgent { MIN_SNAPSHOT_GAP } else { SNAPSHOT_EVERY }) {
                outcome = outcome.and(save_snapshot(&shared, &mut upkeep));
            }
        }
        shared.log.check_running().and(outcome).and(indexed)
    }

    /// Brings every file up to date, marks the stop as clean and releases the lock.
    ///
    /// It takes the writer so that nothing can be appended afterwards.
    pub fn close(mut self, writer: Writer, confirm_offset: u64) -> Result<()> {
        drop(writer);
        let shared = &*self.shared;
        let mut upkeep = shared.upkeep.lock();
        let end = shared.log.flush(&mut shared.log.lock_flushing())?;
        save_marks(shared, &mut upkeep, confirm_offset)?;
        upkeep.marks.sync()?;
        // The log is safe, so the stop counts as clean even if what follows from it cannot be written.
        let projections = [
            shared.queues.file(end),
            if end > upkeep.replay_from { save_snapshot(shared, &mut upkeep) } else { Ok(()) },
            self.exports.write_changed(&shared.catalog),
        ];
        if let Err(error) = space::pad_queues(shared) {
            tracing::warn!(%error, "Apache's broker could not read this store's queues as they are");
        }
        if let Err(error) = extend_index(shared, true) {
            tracing::warn!(%error, "the key index is behind the log until the next start");
        }
        disk::remove(&shared.root.join(ABORT_FILE))?;
        projections.into_iter().collect()
    }
}

fn is_due(last: &mut Instant, now: Instant, period: Duration) -> bool {
    let due = now >= *last + period;
    if due {
        *last = now;
    }
    due
}

fn extend_index(shared: &Shared, and_save: bool) -> Result<()> {
    let (log, mut index) = (&shared.log, shared.index.lock());
    let end = log.end();
    for _ in 0..INDEX_SLICES {
        if index.advance(log, end, INDEX_SLICE_BYTES)? == 0 {
            break;
        }
        parking_lot::MutexGuard::bump(&mut index);
    }
    if and_save { index.save(log) } else { Ok(()) }
}

fn save_marks(shared: &Shared, upkeep: &mut Upkeep, confirm_offset: u64) -> Result<()> {
    let flushed = shared.log.flushed();
    upkeep.marks.save(Marks { flushed, confirmed: confirm_offset.min(flushed) })
}

pub(crate) fn save_snapshot(shared: &Shared, upkeep: &mut Upkeep) -> Result<()> {
    let snapshot = {
        let mut projector = shared.projector.lock();
        // A replay that began here would not know that the file still lacks its checkpoint.
        if !projector.is_settled() {
            return Ok(());
        }
        projector.snapshot_is_stale = false;
        Snapshot { position: shared.log.end(), image: shared.image() }
    };
    shared.queues.file(snapshot.position)?;
    shared.log.flush(&mut shared.log.lock_flushing())?;
    // A second sync would succeed without the entries. Recovery writes all those after the last snapshot again.
    shared.queues.sync(|error| shared.log.stop(error))?;
    snapshot.save(&shared.root)?;
    upkeep.replay_from = snapshot.position;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use gantry_model::record::Draft;
    use gantry_model::settings::TopicConfig;

    use super::*;
    use crate::{Change, Options, Store};

    fn open(root: &Path) -> Store {
        crate::open(Options::new(root)).unwrap()
    }

    fn send(store: &mut Store, count: usize) -> u64 {
        let mut record = Vec::new();
        Draft::new("T", 0, b"", ([127, 0, 0, 1], 1).into()).encode(&mut record).unwrap();
        store.writer.append(&mut [record.repeat(count)], |_| ()).remove(0).unwrap().end
    }

    /// Tends as a broker does, on a clock that does not wait.
    fn tend_for(seconds: u32, now: &mut Instant, store: &mut Store, confirm_offset: u64) {
        for _ in 0..seconds * 10 {
            *now += Duration::from_millis(100);
            store.maintenance.tend_at(*now, confirm_offset).unwrap();
        }
    }

    #[test]
    fn changes_are_written_behind_the_log_and_then_nothing_is() {
        let dir = tempfile::tempdir().unwrap();
        let (root, mut store) = (dir.path(), open(dir.path()));
        let now = &mut Instant::now();
        store.writer.record(&Change::PutTopic(TopicConfig::new("T", 1))).unwrap();
        let (confirmed, end) = (send(&mut store, 3), send(&mut store, 2));

        tend_for(5, now, &mut store, confirmed);
        assert!(fs::read_to_string(root.join("config/topics.json")).unwrap().contains(r#""topicName":"T""#));
        assert_eq!(store.maintenance.shared.queues.unfiled(), 2);
        tend_for(26, now, &mut store, end);
        assert_eq!((Snapshot::load(root).unwrap().unwrap().position, store.reader.flushed()), (end, end));

        fs::remove_dir_all(root.join("config")).unwrap();
        fs::remove_file(root.join("snapshot")).unwrap();
        fs::write(root.join("marks"), b"").unwrap();
        tend_for(100, now, &mut store, end);
        assert!(!root.join("config").exists() && !root.join("snapshot").exists());
        assert_eq!(fs::read(root.join("marks")).unwrap(), b"");
    }

    #[test]
    fn recovery_replays_only_what_follows_the_snapshot() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        let snapshot_at = send(&mut store, 3);
        tend_for(31, &mut Instant::now(), &mut store, snapshot_at);
        send(&mut store, 2);
        drop(store);
        let store = open(dir.path());
        let shared = &store.maintenance.shared;
        assert_eq!((shared.upkeep.lock().replay_from, shared.queues.unfiled()), (snapshot_at, 2));
    }

    #[test]
    fn without_the_keeper_the_writer_files_the_tails_itself() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        send(&mut store, MAX_UNFILED);
        assert!(!store.writer.is_quick(1));
        let end = send(&mut store, 1);
        assert!(store.writer.is_quick(1));
        assert_eq!(store.maintenance.shared.queues.unfiled(), 1);
        assert_eq!(store.reader.queue_bounds("T", 0, end).unwrap().max, MAX_UNFILED as u64 + 1);
    }
}
