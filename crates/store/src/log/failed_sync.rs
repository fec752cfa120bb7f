//! What a failed sync leaves behind, and how the next start gets over it.
//!
//! Linux reports a failed write once, and marks its pages clean. They still read back from the page cache, and every
//! later sync succeeds without writing them. They are lost when the cache drops them, even without a reboot.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Layout, Scanner, Step};
use crate::error::Context;
use crate::{Result, disk};

const WRITE_SIZE: usize = 1 << 20;

/// Leaves an empty file, which needs no data block. The disk may take not even that.
pub(super) fn note(root: &Path) {
    if let Err(error) = disk::open_or_create(&note_path(root)).and_then(|_| disk::sync(root)) {
        tracing::warn!(%error, "cannot note the failed sync for the next start");
    }
}

/// Whether a write to `unflushed` has failed. The last run noted that, unless it was killed before it was told.
pub(crate) fn happened(root: &Path, layout: &Layout, unflushed: Range<u64>) -> bool {
    if let Err(error) = layout.sync(unflushed.start, unflushed.end) {
        tracing::warn!(%error, "some of the last run's writes did not reach the disk");
        note(root);
        return true;
    }
    note_path(root).exists()
}

pub(crate) fn forget(root: &Path) -> Result<()> {
    disk::remove(&note_path(root))
}

/// Writes the items in `span` over themselves, so that the next sync has to take them to the disk.
pub(crate) fn write_again(layout: &Layout, span: Range<u64>) -> Result<()> {
    let mut scanner = Scanner::new(layout, span.start, span.end);
    while scanner.offset() < span.end {
        let (from, mut bytes) = (scanner.offset(), Vec::new());
        let until = span.end.min(layout.file_start(from) + layout.file_size);
        while scanner.offset() < until && bytes.len() < WRITE_SIZE {
            // Only verified bytes, since the cache may have dropped a page since the replay.
            let (offset, size) = match scanner.step()? {
                Step::Item(item) => (item.offset, item.stored_size()),
                Step::Invalid(reason) => return Err(layout.corrupt(scanner.offset(), reason)),
                Step::Done => break,
            };
            bytes.extend_from_slice(scanner.last_bytes(offset, size));
        }
        let path = layout.path(from);
        let file = File::options().write(true).open(&path).context("open", &path)?;
        file.write_all_at(&bytes, from % layout.file_size).context("write", &path)?;
    }
    Ok(())
}

fn note_path(root: &Path) -> PathBuf {
    root.join("sync-failed")
}
