//! Housekeeping: everything that is written behind the log, and a clean close.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_model::LogOffset;
use parking_lot::MutexGuard;

use crate::disk::DiskFile;
use crate::export::Exports;
use crate::index::KeyIndex;
use crate::lock::ABORT_FILE;
use crate::log::Log;
use crate::marks::Marks;
use crate::pace::TRICKLE;
use crate::queues::MAX_BUFFERED;
use crate::retention::{self, Cleaner};
use crate::shared::{SavedState, Shared};
use crate::{Result, Retention, Writer};

/// Writing out the tails costs a write for each busy queue, so it waits this long unless the tails grow large.
const WRITE_OUT_EVERY: Duration = Duration::from_secs(5);

/// These bound how much of the log a recovery replays. A large snapshot also waits for as many bytes of log.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(30);
const SNAPSHOT_AFTER_BYTES: u64 = 512 << 20;
const MIN_SNAPSHOT_GAP: Duration = Duration::from_secs(2);
/// In bytes a second, for a snapshot that recovery could not use. Until it is replaced, a crash costs a whole replay.
const STALE_SNAPSHOT_RATE: u64 = 512 << 10;

/// The key index reads this much of the log in a round, a slice at a time so that look-ups and cuts get a turn.
const INDEX_SLICE_BYTES: u64 = 8 << 20;
const INDEX_SLICES: usize = 32;
/// A look-up may hold the index while it waits for the disk. It moves the index on itself, so a round can do without.
const INDEX_WAIT: Duration = Duration::from_millis(10);

/// It holds the store's lock. Dropping it without [`Maintenance::close`] is an unclean stop.
pub struct Maintenance {
    shared: Arc<Shared>,
    exports: Exports,
    cleaner: Cleaner,
    previous_confirm_offset: LogOffset,
    written_out_at: Instant,
    index_saved_at: Instant,
    _lock: DiskFile,
}

impl Maintenance {
    pub(crate) fn new(shared: Arc<Shared>, lock: DiskFile) -> Maintenance {
        let now = Instant::now();
        Maintenance {
            exports: Exports::new(&shared.root, now),
            cleaner: Cleaner::default(),
            shared,
            previous_confirm_offset: LogOffset::ZERO,
            written_out_at: now,
            index_saved_at: now,
            _lock: lock,
        }
    }

    /// Does what is due, and no I/O if nothing has changed. Call it about every 100 ms, on a thread that may block.
    ///
    /// Whatever fails is tried again later, so only [`Stopped`](crate::Error::Stopped) is a reason to give up.
    pub fn run_once(&mut self, confirm_offset: LogOffset) -> Result<()> {
        self.run_once_at(Instant::now(), confirm_offset)
    }

    /// Deletes what `retention` lets go of the confirmed log, and sets blocks aside for a full disk. Call it as often
    /// as [`Maintenance::run_once`].
    pub fn reclaim(&mut self, retention: &Retention, confirm_offset: LogOffset) -> Result<()> {
        self.cleaner.run(&self.shared, retention, confirm_offset)
    }

    pub(crate) fn run_once_at(&mut self, now: Instant, confirm_offset: LogOffset) -> Result<()> {
        let shared = self.shared.clone();
        let indexed = shared.index.try_lock_for(INDEX_WAIT).map_or(Ok(()), |index| {
            extend_index(index, &shared.log, is_due(&mut self.index_saved_at, now, SNAPSHOT_EVERY))
        });
        let mut saved_state = shared.saved_state.lock();
        shared.log.check_running()?;
        let mut outcome = save_marks(&shared, &mut saved_state, confirm_offset);

        // Consumers that keep up read the newest entries, so those stay in memory if they can.
        let read_by_now = std::mem::replace(&mut self.previous_confirm_offset, confirm_offset);
        let crowded = shared.queues.buffered() >= MAX_BUFFERED / 2;
        if is_due(&mut self.written_out_at, now, WRITE_OUT_EVERY) || crowded || shared.queues.has_long_tails() {
            let limit = if crowded { confirm_offset } else { read_by_now };
            outcome = outcome.and(shared.queues.write_out(limit.min(shared.log.end())));
        }
        let behind = shared.log.end() - saved_state.replay_from;
        let (gap, rate) = match behind {
            1.. if shared.projector.lock().snapshot_is_stale => (MIN_SNAPSHOT_GAP, STALE_SNAPSHOT_RATE),
            SNAPSHOT_AFTER_BYTES.. => (MIN_SNAPSHOT_GAP, TRICKLE),
            _ => (SNAPSHOT_EVERY, TRICKLE),
        };
        if saved_state.snapshot_pace.is_due(now, behind, gap, rate) {
            outcome = outcome.and(shared.save_snapshot(&mut saved_state));
        }
        drop(saved_state);
        outcome = outcome.and(self.exports.write_due(&shared.catalog_snapshot(), now));
        shared.log.check_running().and(outcome).and(indexed)
    }

    /// Brings every file up to date, marks the stop as clean and releases the lock.
    ///
    /// It takes the writer so that nothing can be appended afterwards.
    pub fn close(mut self, writer: Writer, confirm_offset: LogOffset) -> Result<()> {
        drop(writer);
        let shared = &*self.shared;
        let mut saved_state = shared.saved_state.lock();
        let end = shared.log.flush(&mut shared.log.lock_flushing())?;
        save_marks(shared, &mut saved_state, confirm_offset)?;
        saved_state.marks.sync()?;
        // The log is safe, so the stop counts as clean even if what follows from it cannot be written.
        let projections = [
            shared.queues.write_out(end),
            if end > saved_state.replay_from { shared.save_snapshot(&mut saved_state) } else { Ok(()) },
            self.exports.write_changed(&shared.catalog_snapshot()),
        ];
        if let Err(error) = retention::pad_queues(shared) {
            tracing::warn!(%error, "Apache's broker could not read this store's queues as they are");
        }
        if let Err(error) = extend_index(shared.index.lock(), &shared.log, true) {
            tracing::warn!(%error, "the key index is behind the log until the next start");
        }
        shared.root.join(ABORT_FILE).remove()?;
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

fn extend_index(mut index: MutexGuard<KeyIndex>, log: &Log, and_save: bool) -> Result<()> {
    let end = log.end();
    let mutex = MutexGuard::mutex(&index);
    for _ in 0..INDEX_SLICES {
        if index.advance(log, end, INDEX_SLICE_BYTES)? == 0 {
            break;
        }
        MutexGuard::unlock_fair(index);
        let Some(again) = mutex.try_lock_for(INDEX_WAIT) else { return Ok(()) };
        index = again;
    }
    if and_save { index.save(log) } else { Ok(()) }
}

fn save_marks(shared: &Shared, saved_state: &mut SavedState, confirm_offset: LogOffset) -> Result<()> {
    let flushed = shared.log.flushed();
    saved_state.marks.save(Marks { flushed, confirmed: confirm_offset.min(flushed) })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use gantry_model::QueueOffset;
    use gantry_model::record::Draft;
    use gantry_model::settings::TopicConfig;

    use super::*;
    use crate::image::Snapshot;
    use crate::{Change, Commit, DiskHook, DiskOp, Options, Store};

    fn open(root: &Path) -> Store {
        crate::open(Options::new(root)).unwrap()
    }

    fn send(store: &mut Store, count: usize) -> LogOffset {
        let mut record = Vec::new();
        Draft::new("T", 0, b"", ([127, 0, 0, 1], 1).into()).encode(&mut record).unwrap();
        store.writer.append(&mut [record.repeat(count)], |_| ()).remove(0).unwrap().end
    }

    /// Runs maintenance as a broker does, on a clock that does not wait.
    fn run_for(seconds: u32, now: &mut Instant, store: &mut Store, confirm_offset: LogOffset) {
        for _ in 0..seconds * 10 {
            *now += Duration::from_millis(100);
            store.maintenance.run_once_at(*now, confirm_offset).unwrap();
        }
    }

    #[test]
    fn changes_are_written_behind_the_log_and_then_nothing_is() {
        let dir = tempfile::tempdir().unwrap();
        let (root, mut store) = (dir.path(), open(dir.path()));
        let now = &mut Instant::now();
        store.writer.record(&Change::PutTopic(TopicConfig::new("T", 1))).unwrap();
        let (confirmed, end) = (send(&mut store, 3), send(&mut store, 2));

        run_for(5, now, &mut store, confirmed);
        assert!(fs::read_to_string(root.join("config/topics.json")).unwrap().contains(r#""topicName":"T""#));
        assert_eq!(store.maintenance.shared.queues.buffered(), 2);
        run_for(26, now, &mut store, end);
        assert_eq!(
            (<Snapshot>::load(&store.maintenance.shared.root).unwrap().unwrap().position, store.reader.flushed()),
            (end, end)
        );

        fs::remove_dir_all(root.join("config")).unwrap();
        fs::remove_file(root.join("snapshot")).unwrap();
        fs::write(root.join("marks"), b"").unwrap();
        run_for(100, now, &mut store, end);
        assert!(!root.join("config").exists() && !root.join("snapshot").exists());
        assert_eq!(fs::read(root.join("marks")).unwrap(), b"");
    }

    #[test]
    fn large_files_are_rewritten_only_as_the_changes_add_up_and_at_a_clean_stop() {
        let (dir, renamed) = (tempfile::tempdir().unwrap(), Arc::new(parking_lot::Mutex::new(Vec::new())));
        let seen = renamed.clone();
        let hook = DiskHook::new(move |op, path| {
            let name = path.file_name().unwrap_or_default().to_str().unwrap();
            if op == DiskOp::Rename && ["snapshot", "consumerOffset.json"].contains(&name) {
                seen.lock().push(name.to_owned());
            }
            Ok(())
        });
        let options = Options { disk_hook: Some(hook), ..Options::new(dir.path()) };
        let mut store = crate::open(options.clone()).unwrap();
        let commit = |store: &mut Store, groups: u32, offset| {
            let commit = |n| Commit { group: format!("{n:0100}").into(), topic: "T".into(), queue: 0, offset };
            store.writer.record(&Change::Offsets((0..groups).map(commit).collect())).unwrap()
        };
        let now = &mut Instant::now();
        store.writer.record(&Change::PutTopic(TopicConfig::new("T", 1))).unwrap();
        let end = commit(&mut store, 20_000, QueueOffset::ZERO);
        run_for(31, now, &mut store, end);
        assert_eq!(std::mem::take(&mut *renamed.lock()), ["consumerOffset.json", "snapshot"]);

        // Each file has a little over 2 MiB, which the trickle takes a little over two minutes to pay for.
        let mut rewrites = [100, 60].map(|seconds| {
            for second in 0..seconds {
                let end = commit(&mut store, 1, QueueOffset(second));
                run_for(1, now, &mut store, end);
            }
            std::mem::take(&mut *renamed.lock()).len()
        });
        assert_eq!(rewrites, [0, 2]);

        let end = (0..8).map(|offset| commit(&mut store, 20_000, QueueOffset(offset))).last().unwrap();
        run_for(31, now, &mut store, end);
        rewrites[0] = std::mem::take(&mut *renamed.lock()).len();
        let end = commit(&mut store, 1, QueueOffset(77));
        store.maintenance.close(store.writer, end).unwrap();
        rewrites[1] = renamed.lock().len();
        assert_eq!(rewrites, [2, 2]);
        assert!(fs::read_to_string(dir.path().join("config/consumerOffset.json")).unwrap().contains("{0:77}"));

        // The next run goes by the size of the snapshot that it finds.
        let mut store = crate::open(options).unwrap();
        renamed.lock().clear();
        let end = commit(&mut store, 1, QueueOffset(78));
        run_for(40, &mut Instant::now(), &mut store, end);
        assert_eq!(*renamed.lock(), ["consumerOffset.json"]);
    }

    #[test]
    fn recovery_replays_only_what_follows_the_snapshot() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        let snapshot_at = send(&mut store, 3);
        run_for(31, &mut Instant::now(), &mut store, snapshot_at);
        send(&mut store, 2);
        drop(store);
        let store = open(dir.path());
        let shared = &store.maintenance.shared;
        assert_eq!((shared.saved_state.lock().replay_from, shared.queues.buffered()), (snapshot_at, 2));
    }

    #[test]
    fn without_maintenance_the_writer_writes_out_the_tails_itself() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        send(&mut store, MAX_BUFFERED);
        assert!(!store.writer.is_quick(1));
        let end = send(&mut store, 1);
        assert!(store.writer.is_quick(1));
        assert_eq!(store.maintenance.shared.queues.buffered(), 1);
        assert_eq!(store.reader.queue_bounds("T", 0, end).unwrap().max, QueueOffset(MAX_BUFFERED as u64 + 1));
    }
}
