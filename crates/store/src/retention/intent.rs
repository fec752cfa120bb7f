//! `log-start`: exists while several log files are deleted in one step.
//!
//! Only the first of them has a checkpoint, so the log could not start at any other if a crash left it there.

use gantry_model::LogOffset;

use crate::Result;
use crate::disk::DiskPath;
use crate::log::Layout;
use crate::volume::reserve;

pub(super) fn begin(root: &DiskPath, start: LogOffset) -> Result<()> {
    reserve::with_reserve(root, || path(root).replace(start.to_string().as_bytes()))
}

pub(super) fn end(root: &DiskPath) -> Result<()> {
    path(root).remove()
}

/// Completes a deletion that was under way.
pub(crate) fn finish_deletion(root: &DiskPath, layout: &Layout) -> Result<()> {
    let Some(text) = path(root).read()? else { return Ok(()) };
    let files = layout.list()?;
    let start =
        String::from_utf8_lossy(&text).parse().ok().filter(|start| files.contains(start)).unwrap_or(LogOffset::ZERO);
    files.into_iter().take_while(|&file| file < start).try_for_each(|file| layout.path(file).remove())?;
    end(root)
}

fn path(root: &DiskPath) -> DiskPath {
    root.join("log-start")
}
