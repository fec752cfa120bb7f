//! Deletes the log's oldest files, and with them what the queues and the index know of them.
//!
//! Every member does so for itself. The log can only start at a checkpoint, and only once nothing before that is
//! pending, so a master first appends such entries again, and its slaves wait for that.
//!
//! It waits for no reader. One whose files go meanwhile fails, sees that the log's start has moved, and tries again.

mod age;
mod intent;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};

use self::age::{FirstSeen, age};
pub(crate) use self::intent::finish_deletion;
use crate::disk::ReadMode;
use crate::image::{NoCatalog, Snapshot};
use crate::shared::{SavedState, Shared};
use crate::space::{Facts, MissedCounts, Reason};
use crate::volume::reserve;
use crate::{DiskUsage, Moment, PendingQueue, Result, Retention, sys};

/// Leaves the thread time for its other work.
const MAX_DELETIONS_PER_ROUND: usize = 10;

/// What one round of retention leaves for the next.
#[derive(Default)]
pub(crate) struct Cleaner {
    /// The number of cuts after which the rest was learnt.
    cuts: u64,
    first_seen: FirstSeen,
    next_start: Option<NextStart>,
}

/// The second-oldest place at which the log can start.
struct NextStart {
    offset: LogOffset,
    /// When the file there was begun, which is after all before it was written.
    time: i64,
    /// When this run first saw that file.
    seen: Moment,
    /// The end of its checkpoint.
    checkpoint_end: LogOffset,
    /// Each pending queue with entries that were pending at the checkpoint, and one past the last of those.
    waiting: Vec<(PendingQueue, QueueOffset)>,
    /// The log's end when none of them was pending any more.
    resolved_by: Option<LogOffset>,
}

impl Cleaner {
    /// One round: keeps the reserve, and deletes what `retention` lets go of the log below `confirm_offset`.
    pub fn run(&mut self, shared: &Shared, retention: &Retention, confirm_offset: LogOffset) -> Result<()> {
        let (log, space) = (&shared.log, &shared.space);
        let reviewed = space.review(log, &shared.queues, retention);
        let mut saved_state = shared.saved_state.lock();
        log.check_running()?;
        if self.cuts != saved_state.cuts {
            *self = Cleaner { cuts: saved_state.cuts, ..Cleaner::default() };
        }
        for _ in 0..MAX_DELETIONS_PER_ROUND {
            let Some((start, reason)) = self.due(shared, retention, confirm_offset.min(log.end()))? else { break };
            start_at(shared, &mut saved_state, start, reason)?;
        }
        space.root_usage(log)?.map_or(Ok(()), |usage| reserve::replenish(&shared.root, usage)).and(reviewed)
    }

    /// Where the log should start now, if that is not where it does.
    fn due(
        &mut self,
        shared: &Shared,
        retention: &Retention,
        confirmed: LogOffset,
    ) -> Result<Option<(LogOffset, Reason)>> {
        let (log, space) = (&shared.log, &shared.space);
        let (end, now) = (log.end(), Moment::now());
        self.first_seen.note(log.start()..end, log.file_size(), now);
        if self.next_start.is_none() {
            self.next_start = NextStart::find(shared, &self.first_seen, end, now)?;
        }
        let Some(next) = &mut self.next_start else { return Ok(None) };
        let reason = retention.reason_to_delete(Facts {
            age: age(next.time, next.seen, now),
            hour: (sys::local_time(now.wall) / 10_000_000 % 100) as u8,
            log_bytes: log.end() - log.start(),
            file_size: log.file_size(),
            usage: space.usage(log)?,
        });
        let reason = reason.filter(|_| next.offset <= shared.history.keep_from());
        space.expiring_below.store(reason.map_or(0, |_| next.offset.0), Relaxed);
        let reason = reason.filter(|_| next.is_safe(shared, confirmed));
        Ok(reason.and_then(|reason| Some((self.next_start.take()?.offset, reason))))
    }
}

impl NextStart {
    fn find(shared: &Shared, first_seen: &FirstSeen, end: LogOffset, now: Moment) -> Result<Option<NextStart>> {
        let log = &shared.log;
        let file_size = log.file_size();
        for offset in (log.start() + file_size).steps_to(end, file_size) {
            let layout = log.layout();
            let Some(Snapshot { position, image }) = Snapshot::<NoCatalog>::from_checkpoint(&layout, offset, end)?
            else {
                continue;
            };
            let Some((time, seen)) = begun(shared, first_seen, offset..end, now)? else { continue };
            let waiting =
                PendingQueue::ALL.map(|kind| image.pending.of(kind).max().map(|last| (kind, QueueOffset(last + 1))));
            let waiting = waiting.into_iter().flatten().collect();
            return Ok(Some(NextStart { offset, time, seen, checkpoint_end: position, waiting, resolved_by: None }));
        }
        Ok(None)
    }

    /// Whether no cut can take the checkpoint away, or make an entry before it pending again.
    fn is_safe(&mut self, shared: &Shared, confirmed: LogOffset) -> bool {
        if !self.waiting.is_empty() && self.resolved_by.is_none() {
            let _between_writes = shared.projector.lock();
            let pending = shared.pending.read();
            if self
                .waiting
                .iter()
                .any(|&(kind, until)| pending.of(kind).min().is_some_and(|first| QueueOffset(first) < until))
            {
                return false;
            }
            self.resolved_by = Some(shared.log.end());
        }
        confirmed >= self.resolved_by.unwrap_or(self.checkpoint_end)
    }
}

/// The stamp of the first of `files`, and when it was first seen. If that stamp lies in the future, a clock was wrong,
/// and the file is at least as old as the next one whose stamp does not.
fn begun(
    shared: &Shared,
    first_seen: &FirstSeen,
    files: Range<LogOffset>,
    now: Moment,
) -> Result<Option<(i64, Moment)>> {
    let mut own = None;
    for offset in files.start.steps_to(files.end, shared.log.file_size()) {
        let (mapping, _) = shared.log.map(offset, ReadMode::Blocking)?;
        let Ok(first) = Record::parse(mapping.read(0..mapping.len(), ReadMode::Blocking)?) else { break };
        let (stamp, seen) = (first.store_timestamp, first_seen.first(offset).unwrap_or(now));
        let (own_stamp, own_seen) = *own.get_or_insert((stamp, seen));
        if stamp <= now.wall {
            return Ok(if age(stamp, seen, now) > age(own_stamp, own_seen, now) { Some((stamp, seen)) } else { own });
        }
    }
    Ok(own)
}

fn start_at(shared: &Shared, saved_state: &mut SavedState, start: LogOffset, reason: Reason) -> Result<()> {
    let (log, layout) = (&shared.log, shared.log.layout());
    let checkpoint = Snapshot::<NoCatalog>::from_checkpoint(&layout, start, log.end())?;
    let checkpoint = checkpoint.ok_or_else(|| layout.corrupt(start, "the file's checkpoint is unreadable"))?;
    log.flush(&mut log.lock_flushing())?;
    // Recovery can do without a snapshot, and a full disk may not take one until these files are gone.
    if saved_state.replay_from < checkpoint.position {
        shared.save_snapshot(saved_state).or_else(|_| log.check_running())?;
    }
    let catalog = shared.catalog_snapshot();
    let missed = match shared.history.reaches(start) {
        true => MissedCounts::default(),
        false => MissedCounts::before(&checkpoint.image.queues, &catalog, shared),
    };

    let paths: Vec<_> = log.start().steps_to(start, layout.file_size).map(|file| layout.path(file)).collect();
    // While a file is open, removing it is quick. Its blocks are freed afterwards, with no lock held.
    let held: Vec<_> = paths.iter().filter_map(|path| path.open().ok()).collect();
    if paths.len() > 1 {
        intent::begin(&shared.root, start)?;
    }
    let files_guard = shared.queues.lock_files();
    for path in &paths {
        path.unlink().map_err(|error| if paths.len() == 1 { error } else { log.stop(error) })?;
    }
    // In this order, so that a read which begins with the new start has the new minimums too.
    let expired = shared.queues.raise_mins(&files_guard, &checkpoint.image.queues);
    log.raise_start(start);
    // Entries of those files may now be padded over, so the files must not come back.
    layout.dir.sync().and_then(|()| intent::end(&shared.root)).map_err(|error| log.stop(error))?;
    let cleaned = [
        shared.queues.remove_files(files_guard, &expired),
        // If a look-up has the index, it expires when it next moves on.
        shared.index.try_lock().map_or(Ok(()), |mut index| index.expire(log)),
        layout.inherited.remove_below(start),
    ];
    drop(held);

    tracing::info!(start = start.0, files = paths.len(), ?reason, "deleted the oldest part of the log");
    shared.space.add_missed(missed, &catalog);
    cleaned.into_iter().collect::<Result<()>>().and_then(|()| punch_queue_holes(shared))
}

/// A queue's first file keeps its lost entries, and with many queues on a small volume those could fill it for good.
fn punch_queue_holes(shared: &Shared) -> Result<()> {
    let is_worth_it = |usage: &DiskUsage| usage.is_above(50) && shared.queues.lost_bytes() > usage.total / 32;
    shared.space.root_usage(&shared.log)?.filter(is_worth_it).map_or(Ok(()), |_| shared.queues.punch_holes())
}

/// Fills the holes in the queues' files again, since Apache's broker takes a zeroed entry for the end of its queue.
pub(crate) fn pad_queues(shared: &Shared) -> Result<()> {
    let spare = |usage: DiskUsage| usage.available.saturating_sub(usage.headroom_for_sends(shared.log.file_size()));
    shared.queues.pad(DiskUsage::of(&shared.root)?.map_or(u64::MAX, spare))
}
