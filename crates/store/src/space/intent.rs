//! `log-start`: exists while several log files are deleted in one step.
//!
//! Only the first of them has a checkpoint, so the log could not start at any other if a crash left it there.

use std::path::{Path, PathBuf};

use super::reserve;
use crate::log::Layout;
use crate::{Result, disk};

pub(super) fn announce(root: &Path, start: u64) -> Result<()> {
    reserve::draw_on(root, || disk::replace(&path(root), start.to_string().as_bytes()))
}

pub(super) fn withdraw(root: &Path) -> Result<()> {
    disk::remove(&path(root))
}

/// Completes a deletion that was under way.
pub(crate) fn finish_deletion(root: &Path, layout: &Layout) -> Result<()> {
    let Some(text) = disk::read(&path(root))? else { return Ok(()) };
    let files = disk::list_numbered(&layout.dir)?;
    let start = String::from_utf8_lossy(&text).parse().ok().filter(|start| files.contains(start)).unwrap_or(0);
    files.into_iter().take_while(|&file| file < start).try_for_each(|file| disk::remove(&layout.path(file)))?;
    withdraw(root)
}

fn path(root: &Path) -> PathBuf {
    root.join("log-start")
}
