//! `reserve`: blocks set aside so that a broker can start, lead and take commits after something else has filled its
//! disk to the last byte.

use super::usage::DiskUsage;
use crate::disk::DiskPath;
use crate::{Error, Result};

const MAX_SIZE: u64 = 16 << 20;
/// Given up a little at a time, since whatever filled the disk may take it.
const STEP: u64 = 128 << 10;

/// Brings the file to its size, if the disk can well spare that.
pub(crate) fn replenish(root: &DiskPath, usage: DiskUsage) -> Result<()> {
    let (path, size) = (path(root), MAX_SIZE.min(usage.total / 64));
    if usage.available < 4 * size || path.metadata().is_ok_and(|metadata| metadata.len() + STEP > size) {
        return Ok(());
    }
    let file = path.open_or_create()?;
    match file.reserve(0..size.max(1))? {
        true => Ok(()),
        // Such a file system cannot promise blocks.
        false => file.set_len(size),
    }
}

/// Runs a small write that the store cannot do without, and gives up the reserve for it as far as need be.
pub(crate) fn with_reserve<T>(root: &DiskPath, mut write: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match write() {
            Err(Error::Full { .. }) if shrink(&path(root)).unwrap_or(false) => {}
            outcome => return outcome,
        }
    }
}

fn shrink(path: &DiskPath) -> Result<bool> {
    let file = path.open_writable()?;
    let size = file.metadata()?.len();
    file.set_len(size.saturating_sub(STEP))?;
    // A journal holds freed blocks back until their freeing is durable.
    file.sync_all()?;
    Ok(size > 0)
}

fn path(root: &DiskPath) -> DiskPath {
    root.join("reserve")
}
