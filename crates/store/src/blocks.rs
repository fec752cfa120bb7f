//! Takes and gives back a file's blocks without writing them. Only Linux can, and not on every file system.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use crate::Result;
use crate::error::Context;

/// False if blocks cannot be reserved here. A write then finds out for itself that the disk is full.
pub(crate) fn reserve(file: &File, path: &Path, bytes: Range<u64>) -> Result<bool> {
    allocate(file, bytes, false).context("reserve space in", path)
}

/// Where it can be done, the bytes then read as zeroes.
pub(crate) fn release(file: &File, path: &Path, bytes: Range<u64>) -> Result<()> {
    allocate(file, bytes, true).context("free space in", path).map(drop)
}

#[cfg(target_os = "linux")]
fn allocate(file: &File, bytes: Range<u64>, as_hole: bool) -> rustix::io::Result<bool> {
    use rustix::fs::{FallocateFlags as Flags, fallocate};

    let flags = if as_hole { Flags::PUNCH_HOLE | Flags::KEEP_SIZE } else { Flags::empty() };
    match rustix::io::retry_on_intr(|| fallocate(file, flags, bytes.start, bytes.end - bytes.start)) {
        Err(rustix::io::Errno::OPNOTSUPP) => Ok(false),
        other => other.map(|()| true),
    }
}

/// rustix has a `fallocate` for macOS, but it cuts the file to the end of the range.
#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: Range<u64>, _: bool) -> rustix::io::Result<bool> {
    Ok(false)
}
