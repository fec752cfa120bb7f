//! Disk space: what retention deletes, and what a filling disk still takes.

mod age;
mod expiry;
pub(crate) mod inodes;
mod intent;
mod missed;
mod outlook;
mod policy;
mod quota;
pub(crate) mod reserve;
mod volume;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use parking_lot::Mutex;

pub(crate) use self::expiry::{pad_queues, reclaim};
use self::inodes::Inodes;
pub(crate) use self::intent::finish_deletion;
pub use self::missed::Missed;
pub use self::outlook::Outlook;
pub use self::policy::Retention;
use self::quota::Quota;
pub(crate) use self::volume::Claim;
pub use self::volume::DiskUsage;
use crate::log::Log;
use crate::shared::Shared;
use crate::{Error, Result};

/// The disk is measured once for this many bytes of writes.
const GRANT_STEP: u64 = 2 << 20;
/// A block each for the directory and the first file of a queue.
const BYTES_PER_QUEUE: u64 = 8 << 10;

/// What the maintenance's rounds leave for the writer and the readers.
pub(crate) struct Space {
    quota: Quota,
    sightings: Mutex<age::Sightings>,
    refuse_above_percent: AtomicU8,
    /// For each claim, the log offset up to which it need not measure the disk again.
    granted: [AtomicU64; 3],
    /// The log offset below which files are due to go, or 0.
    expiring_below: AtomicU64,
    next_start: Mutex<Option<expiry::NextStart>>,
    missed: Mutex<missed::Counts>,
}

impl Space {
    pub fn new(root: &Path) -> Space {
        let (granted, next_start, missed) = Default::default();
        let (quota, sightings) = (Quota::new(root), Mutex::default());
        Space {
            quota,
            sightings,
            refuse_above_percent: 100.into(),
            granted,
            expiring_below: 0.into(),
            next_start,
            missed,
        }
    }

    /// Of the log's volume, or of the size that the store is held to. `None` if there is neither.
    pub fn usage(&self, log: &Log) -> Result<Option<DiskUsage>> {
        Ok(self.quota.apply(DiskUsage::of(&log.layout().dir)?, log.end().saturating_sub(log.start())))
    }

    pub fn hold_to(&self, size: Option<u64>) {
        if self.quota.set(size) {
            self.revoke_grants();
        }
    }

    pub fn exceeds_size(&self) -> bool {
        self.quota.is_exceeded()
    }

    /// Fails as full if `size` more bytes would leave less than the claim must. Only the writer calls it.
    pub fn admit(&self, claim: Claim, size: u64, log: &Log) -> Result<()> {
        let (granted, end) = (&self.granted[claim as usize], log.end());
        if end + size > granted.load(Relaxed) {
            let allowed = self.allowance(claim, size, log)?;
            granted.store(end + allowed.min(size + GRANT_STEP), Relaxed);
        }
        Ok(())
    }

    fn refuse_above(&self, percent: u8) {
        if self.refuse_above_percent.swap(percent, Relaxed) != percent {
            self.revoke_grants();
        }
    }

    fn revoke_grants(&self) {
        self.granted.iter().for_each(|granted| granted.store(0, Relaxed));
    }

    /// How many bytes a claim may write to the log. Fails if that is less than `needed`.
    fn allowance(&self, claim: Claim, needed: u64, log: &Log) -> Result<u64> {
        let (dir, file_size) = (log.layout().dir, log.file_size());
        // A slave is bounded by its master, and has to hold whatever that holds.
        let usage = if claim == Claim::Reclaiming { DiskUsage::of(&dir)? } else { self.usage(log)? };
        let Some(usage) = usage else { return Ok(u64::MAX) };
        let full = |action| Err(Error::Full { action, path: dir.clone() });
        if claim == Claim::NewMessages && usage.is_above(self.refuse_above_percent.load(Relaxed)) {
            return full("go past diskSpaceWarningLevelRatio in");
        }
        match usage.available.saturating_sub(usage.headroom(claim, file_size)) {
            allowed if allowed >= needed => Ok(allowed),
            _ if DiskUsage::of(&dir)?.is_none_or(|volume| volume.total != usage.total) => {
                full("go past storage.size, or the room on its volume, in")
            }
            _ => full("take more messages in"),
        }
    }

    pub fn expiring_below(&self) -> u64 {
        self.expiring_below.load(Relaxed)
    }

    pub fn missed(&self) -> Vec<Missed> {
        self.missed.lock().sums()
    }

    pub fn missed_in(&self, group: &Arc<str>, topic: &Arc<str>, born: u64) -> Option<u64> {
        self.missed.lock().in_queue(group, topic, born)
    }

    /// Forgets all that rests on log offsets, as a cut must.
    pub fn start_over(&self) {
        *self.next_start.lock() = None;
        *self.sightings.lock() = Default::default();
        self.expiring_below.store(0, Relaxed);
        self.revoke_grants();
    }
}

/// How many more queues the volume has inodes for. `None` if it has no fixed number of them.
pub(crate) fn queues_left(shared: &Shared) -> Result<Option<u64>> {
    Ok(Inodes::of(&shared.root)?.map(|inodes| inodes.queues_left(shared.queues.fileless() * inodes::PER_QUEUE)))
}

/// Fails unless there is room for one more queue. Its files come seconds later, so those of other new queues count too.
pub(crate) fn admit_queue(shared: &Shared, topic: &str, queue: u32) -> Result<()> {
    let refusal = |lacking| Err(Error::NoRoomForQueue { topic: topic.into(), queue, lacking });
    if queues_left(shared)? == Some(0) {
        return refusal("inodes");
    }
    // With no more than the headroom, the message is refused for a full disk instead.
    let spare = shared
        .space
        .usage(&shared.log)?
        .and_then(|usage| usage.available.checked_sub(usage.headroom(Claim::NewMessages, shared.log.file_size())));
    if spare.is_some_and(|spare| spare < shared.queues.fileless() * BYTES_PER_QUEUE) {
        return refusal("free blocks");
    }
    Ok(())
}

/// The size for a new store's log files in `dir`, which need not exist yet.
pub(crate) fn fit_file_size(dir: &Path, wanted: u64) -> Result<u64> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
    let size = DiskUsage::of(existing)?.map_or(wanted, |usage| usage.fit_file_size(wanted));
    if size != wanted {
        tracing::info!(size, wanted, "the volume is small, so the log gets smaller files");
    }
    Ok(size)
}
