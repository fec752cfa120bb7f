//! Deletes the log's oldest files, and with them what the queues and the index know of them.
//!
//! Every member does so for itself. The log can only start at a checkpoint, and only once nothing before that is
//! pending, so a master first appends such entries again, and its slaves wait for that.

use std::fs::{self, File};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use gantry_model::record::Record;

use super::age::age;
use super::missed::Counts;
use super::policy::{Facts, Reason};
use super::{Claim, DiskUsage, Retention, intent, reserve};
use crate::error::Context;
use crate::image::Snapshot;
use crate::maintenance::save_snapshot;
use crate::mappings::Patience;
use crate::shared::{Shared, Upkeep};
use crate::{Moment, PendingQueue, Result, disk, sys};

/// Leaves the maintenance time for its other work.
const MAX_DELETIONS_PER_ROUND: usize = 10;

/// The second-oldest place at which the log can start.
pub(super) struct NextStart {
    offset: u64,
    /// When the file there was begun, which is after all before it was written.
    time: i64,
    /// When this run first saw that file.
    seen: Moment,
    /// The end of its checkpoint.
    checkpoint_end: u64,
    /// Each agenda with entries that were pending at the checkpoint, and one past the last of those.
    waiting: Vec<(PendingQueue, u64)>,
    /// The log's end when none of them was pending any more.
    settled_by: Option<u64>,
}

/// One round: keeps the reserve, and deletes what `retention` lets go of the log below `confirm_offset`.
pub(crate) fn reclaim(shared: &Shared, retention: &Retention, confirm_offset: u64) -> Result<()> {
    let reviewed = shared.space.quota.review(shared, retention);
    let mut upkeep = shared.upkeep.lock();
    shared.log.check_running()?;
    shared.space.refuse_above(retention.refuse_above_percent);
    for _ in 0..MAX_DELETIONS_PER_ROUND {
        if !delete_oldest(shared, &mut upkeep, retention, confirm_offset.min(shared.log.end()))? {
            break;
        }
    }
    let usage = shared.space.quota.apply(DiskUsage::of(&shared.root)?, shared.log.end() - shared.log.start());
    usage.map_or(Ok(()), |usage| reserve::replenish(&shared.root, usage)).and(reviewed)
}

fn delete_oldest(shared: &Shared, upkeep: &mut Upkeep, retention: &Retention, confirmed: u64) -> Result<bool> {
    let (log, space) = (&shared.log, &shared.space);
    let (end, now) = (log.end(), Moment::now());
    space.sightings.lock().note(log.start()..end, log.file_size(), now);
    let mut cached = space.next_start.lock();
    if cached.is_none() {
        *cached = NextStart::find(shared, end, now)?;
    }
    let Some(next) = cached.as_mut() else { return Ok(false) };
    let reason = retention.reason_to_delete(Facts {
        age: age(next.time, next.seen, now),
        hour: (sys::local_time(now.wall) / 10_000_000 % 100) as u8,
        log_bytes: log.end() - log.start(),
        file_size: log.file_size(),
        usage: space.usage(log)?,
    });
    space.expiring_below.store(reason.map_or(0, |_| next.offset), Relaxed);
    let Some(reason) = reason.filter(|_| next.is_safe(shared, confirmed)) else { return Ok(false) };
    let offset = next.offset;
    *cached = None;
    start_at(shared, upkeep, offset, reason)?;
    Ok(true)
}

impl NextStart {
    fn find(shared: &Shared, end: u64, now: Moment) -> Result<Option<NextStart>> {
        let log = &shared.log;
        let file_size = log.file_size();
        for offset in (log.start() + file_size..end).step_by(file_size as usize) {
            let layout = log.layout();
            let Some(Snapshot { position, image }) = Snapshot::from_checkpoint(&layout, offset, end)? else { continue };
            let Some((time, seen)) = begun(shared, offset..end, now)? else { continue };
            let waiting = PendingQueue::ALL.map(|agenda| image.pending.of(agenda).max().map(|last| (agenda, last + 1)));
            let waiting = waiting.into_iter().flatten().collect();
            return Ok(Some(NextStart { offset, time, seen, checkpoint_end: position, waiting, settled_by: None }));
        }
        Ok(None)
    }

    /// Whether no cut can take the checkpoint away, or make an entry before it pending again.
    fn is_safe(&mut self, shared: &Shared, confirmed: u64) -> bool {
        if !self.waiting.is_empty() && self.settled_by.is_none() {
            let _between_writes = shared.projector.lock();
            let agendas = shared.agendas.read();
            if self.waiting.iter().any(|&(agenda, until)| agendas.of(agenda).min().is_some_and(|first| first < until)) {
                return false;
            }
            self.settled_by = Some(shared.log.end());
        }
        confirmed >= self.settled_by.unwrap_or(self.checkpoint_end)
    }
}

/// The stamp of the first of `files`, and when it was first seen. If that stamp lies in the future, a clock was wrong,
/// and the file is at least as old as the next one whose stamp does not.
fn begun(shared: &Shared, files: Range<u64>, now: Moment) -> Result<Option<(i64, Moment)>> {
    let mut own = None;
    for offset in files.step_by(shared.log.file_size() as usize) {
        let (mapping, _) = shared.log.map(offset, Patience::Wait)?;
        let Ok(first) = Record::parse(&mapping) else { break };
        let (stamp, seen) = (first.store_timestamp, shared.space.sightings.lock().first(offset).unwrap_or(now));
        let (own_stamp, own_seen) = *own.get_or_insert((stamp, seen));
        if stamp <= now.wall {
            return Ok(if age(stamp, seen, now) > age(own_stamp, own_seen, now) { Some((stamp, seen)) } else { own });
        }
    }
    Ok(own)
}

fn start_at(shared: &Shared, upkeep: &mut Upkeep, start: u64, reason: Reason) -> Result<()> {
    let (log, layout) = (&shared.log, shared.log.layout());
    let checkpoint = Snapshot::from_checkpoint(&layout, start, log.end())?;
    let checkpoint = checkpoint.ok_or_else(|| layout.corrupt(start, "the file's checkpoint is unreadable"))?;
    log.flush(&mut log.lock_flushing())?;
    // Recovery can do without a snapshot, and a full disk may not take one until these files are gone.
    if upkeep.replay_from < checkpoint.position {
        save_snapshot(shared, upkeep).or_else(|_| log.check_running())?;
    }
    let missed = Counts::before(shared, &checkpoint.image.queues);

    let paths: Vec<_> = (log.start()..start).step_by(layout.file_size as usize).map(|file| layout.path(file)).collect();
    // While a file is open, removing it is quick. Its blocks are freed afterwards, with no reader held up.
    let held: Vec<_> = paths.iter().filter_map(|path| File::open(path).ok()).collect();
    let mut index = shared.index.lock();
    if paths.len() > 1 {
        intent::announce(&shared.root, start)?;
    }
    let (readers_out, filing) = (shared.cutting.write(), shared.queues.hold_filing());
    for path in &paths {
        let outcome = disk::optional(fs::remove_file(path)).context("remove", path);
        outcome.map_err(|error| if paths.len() == 1 { error } else { log.stop(error) })?;
    }
    log.raise_start(start);
    let spent = shared.queues.raise_mins(&filing, &checkpoint.image.queues);
    drop(readers_out);
    log.unmap_below(start);
    // Filing may now pad over the entries of those files, so they must not come back.
    disk::sync(&layout.dir).and_then(|()| intent::withdraw(&shared.root)).map_err(|error| log.stop(error))?;
    let tidied = [shared.queues.remove_files(filing, &spent), index.expire(log), layout.inherited.tidy(start)];
    drop((index, held));

    tracing::info!(start, files = paths.len(), ?reason, "deleted the oldest part of the log");
    missed.report(shared);
    tidied.into_iter().collect::<Result<()>>().and_then(|()| hollow_queues(shared))
}

/// A queue's first file keeps its lost entries, and with many queues on a small volume those could fill it for good.
fn hollow_queues(shared: &Shared) -> Result<()> {
    let is_worth_it = |usage: &DiskUsage| usage.is_above(50) && shared.queues.lost_bytes() > usage.total / 32;
    let usage = shared.space.quota.apply(DiskUsage::of(&shared.root)?, shared.log.end() - shared.log.start());
    usage.filter(is_worth_it).map_or(Ok(()), |_| shared.queues.hollow())
}

/// Fills the holes in the queues' files again, since Apache's broker takes a zeroed entry for the end of its queue.
pub(crate) fn pad_queues(shared: &Shared) -> Result<()> {
    let spare =
        |usage: DiskUsage| usage.available.saturating_sub(usage.headroom(Claim::NewMessages, shared.log.file_size()));
    shared.queues.pad(DiskUsage::of(&shared.root)?.map_or(u64::MAX, spare))
}
