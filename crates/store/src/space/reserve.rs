//! `reserve`: blocks set aside so that a broker can start, lead and take commits after something else has filled its
//! disk to the last byte.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::DiskUsage;
use crate::error::Context;
use crate::{Error, Result, blocks, disk};

const MAX_SIZE: u64 = 16 << 20;
/// Given up a little at a time, since whatever filled the disk may take it.
const STEP: u64 = 128 << 10;

/// Brings the file to its size, if the disk can well spare that.
pub(super) fn replenish(root: &Path, usage: DiskUsage) -> Result<()> {
    let (path, size) = (path(root), MAX_SIZE.min(usage.total / 64));
    if usage.available < 4 * size || fs::metadata(&path).is_ok_and(|metadata| metadata.len() + STEP > size) {
        return Ok(());
    }
    let file = disk::open_or_create(&path)?;
    match blocks::reserve(&file, &path, 0..size.max(1))? {
        true => Ok(()),
        // Such a file system cannot promise blocks.
        false => file.set_len(size).context("extend", &path),
    }
}

/// Runs a small write that the store cannot do without, and gives up the reserve for it as far as need be.
pub(crate) fn draw_on<T>(root: &Path, mut write: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match write() {
            Err(Error::Full { .. }) if shrink(&path(root)).unwrap_or(false) => {}
            outcome => return outcome,
        }
    }
}

fn shrink(path: &Path) -> Result<bool> {
    let file = File::options().write(true).open(path).context("open", path)?;
    let size = file.metadata().context("read", path)?.len();
    file.set_len(size.saturating_sub(STEP)).context("truncate", path)?;
    // A journal holds freed blocks back until their freeing is durable.
    disk::sync_all(&file, path)?;
    Ok(size > 0)
}

fn path(root: &Path) -> PathBuf {
    root.join("reserve")
}
