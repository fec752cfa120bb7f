//! Tells how the store stands for disk space.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gantry_model::LogOffset;

use super::Reader;
use crate::{DiskUsage, Missed, Outlook, Result, Retention};

impl Reader {
    /// Of the file system that holds the log, or of the size that the store is held to. All zero if there is neither.
    pub fn disk_usage(&self) -> Result<DiskUsage> {
        Ok(self.shared.space.usage(&self.shared.log)?.unwrap_or(DiskUsage { total: 0, available: 0 }))
    }

    /// Has the store treat a larger volume as one of `size` bytes, from the first round in which it fits that.
    pub fn hold_to(&self, size: Option<u64>) {
        self.shared.space.hold_to(size);
    }

    /// Whether the store was already too large for its size when it was given that, and still is.
    pub fn exceeds_size(&self) -> bool {
        self.shared.space.exceeds_size()
    }

    /// How many more queues the volume has inodes for. `None` if it has no fixed number of them.
    pub fn queues_left(&self) -> Result<Option<u64>> {
        self.shared.space.queues_left(&self.shared.queues)
    }

    /// The log below this offset is gone, or goes as soon as nothing in it is pending.
    pub fn expiring_below(&self) -> LogOffset {
        LogOffset(self.shared.space.expiring_below.load(Relaxed)).max(self.start())
    }

    /// What retention has deleted ahead of committed offsets since the store was opened, by group and topic.
    pub fn missed(&self) -> Vec<Missed> {
        let totals = self.shared.space.missed.lock().clone();
        totals.sums()
    }

    /// The part of [`Self::missed`] that was in one queue.
    pub fn missed_in(&self, group: &Arc<str>, topic: &Arc<str>, queue: u32) -> Option<u64> {
        let created_at = self.shared.queues.get(topic, queue)?.created_at;
        self.shared.space.missed.lock().in_queue(group, topic, created_at)
    }

    pub fn outlook(&self, retention: &Retention) -> Result<Outlook> {
        Ok(Outlook::new(retention, self.start()..self.end(), self.file_size(), self.disk_usage()?))
    }
}
