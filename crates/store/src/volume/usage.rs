//! The file system under the log: how full it is, and who may take what is left.

use crate::Result;
use crate::disk::DiskPath;

/// Retention frees whole files, so a volume should hold this many.
const MIN_FILES: u64 = 8;
/// Holds the largest message and a checkpoint.
const SMALLEST_FITTED_FILE: u64 = 16 << 20;
/// What the queues, the index and the snapshot may need at once.
const PROJECTIONS: u64 = 32 << 20;

/// In bytes, as `df` counts them: blocks that are reserved for root are in neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUsage {
    pub total: u64,
    pub available: u64,
}

/// What a write to the log is for. As the disk fills, they are refused in this order. Changes never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteKind {
    NewMessages,
    /// Deliveries of waiting messages.
    Deliveries,
    /// Waiting messages that are appended again, and a slave's copies. No file can go without them, so deliveries must
    /// not use up their room.
    Relocations,
}

impl DiskUsage {
    /// The available bytes below which new messages are refused.
    pub fn headroom_for_sends(self, file_size: u64) -> u64 {
        self.headroom(WriteKind::NewMessages, file_size)
    }

    /// `None` if the file system does not tell its size.
    pub(crate) fn of(dir: &DiskPath) -> Result<Option<DiskUsage>> {
        let stats = dir.volume_stats()?;
        let blocks = stats.f_blocks.saturating_sub(stats.f_bfree).saturating_add(stats.f_bavail);
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Ok((blocks > 0).then(|| DiskUsage { total: bytes(blocks), available: bytes(stats.f_bavail) }))
    }

    /// The part in use, from 0 to 1.
    pub fn ratio(self) -> f64 {
        self.total.saturating_sub(self.available) as f64 / self.total.max(1) as f64
    }

    pub(crate) fn is_above(self, percent: u8) -> bool {
        self.ratio() * 100.0 > percent.into()
    }

    /// The bytes that a kind of write must leave free. New messages leave enough to move one file's waiting messages.
    pub(crate) fn headroom(self, kind: WriteKind, file_size: u64) -> u64 {
        let whole = (self.total / MIN_FILES).min(file_size + file_size / 2 + PROJECTIONS);
        match kind {
            WriteKind::NewMessages => whole,
            WriteKind::Deliveries => whole / 4,
            WriteKind::Relocations => whole / 16,
        }
    }

    /// The size for a new store's log files: as wanted, or less if the volume is small.
    fn fit_file_size(self, wanted: u64) -> u64 {
        let most = (self.total / MIN_FILES).max(SMALLEST_FITTED_FILE);
        if wanted <= most { wanted } else { 1 << most.ilog2() }
    }
}

/// The size for a new store's log files in `dir`, which need not exist yet.
pub(crate) fn fit_file_size(dir: &DiskPath, wanted: u64) -> Result<u64> {
    let mut existing = dir.clone();
    while !existing.exists()? && existing.as_path() != existing.parent().as_path() {
        existing = existing.parent();
    }
    let size = DiskUsage::of(&existing)?.map_or(wanted, |usage| usage.fit_file_size(wanted));
    if size != wanted {
        tracing::info!(size, wanted, "the volume is small, so the log gets smaller files");
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn files_shrink_only_where_eight_would_not_fit() {
        let fitted = |total, wanted| DiskUsage { total: total * MIB, available: 0 }.fit_file_size(wanted * MIB) / MIB;
        assert_eq!([fitted(8192, 1024), fitted(970, 1024), fitted(970, 100), fitted(50, 1024)], [1024, 64, 100, 16]);
        assert_eq!(fitted(4, 1), 1);
    }
}
