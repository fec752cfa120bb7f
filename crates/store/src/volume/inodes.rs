//! The volume's inodes. Each queue takes two, and the store cannot run without some to spare.

use crate::Result;
use crate::disk::DiskPath;

/// A directory and a file.
pub(crate) const PER_QUEUE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inodes {
    total: u64,
    free: u64,
}

impl Inodes {
    /// `None` if the file system has no fixed number of them.
    pub fn of(dir: &DiskPath) -> Result<Option<Inodes>> {
        let stats = dir.volume_stats()?;
        Ok((stats.f_files > 0).then_some(Inodes { total: stats.f_files, free: stats.f_favail }))
    }

    /// Those that no queue's file may take. They are for log files, the index, and files that are being replaced.
    fn kept(self) -> u64 {
        (self.total / 64).clamp(32, 16_384)
    }

    pub fn allow_a_queue_file(self) -> bool {
        self.free > self.kept()
    }

    /// How many more queues may start, if `promised` inodes are yet to be taken. As many again as are kept stay for
    /// the next files of the queues that exist.
    pub fn queues_left(self, promised: u64) -> u64 {
        self.free.saturating_sub(2 * self.kept() + promised) / PER_QUEUE
    }
}

/// Removes the queues' files if the store needs their inodes to start. Recovery rebuilds as many as there is room for.
pub(crate) fn recover_kept(root: &DiskPath) -> Result<()> {
    if Inodes::of(root)?.is_some_and(|inodes| inodes.free < inodes.kept() / 4) {
        tracing::warn!("the volume has run out of inodes, so the queues are rebuilt from the log");
        root.join("consumequeue").remove_tree()?;
    }
    Ok(())
}
