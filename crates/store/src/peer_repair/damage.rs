//! Finds damage in the log, and remembers it in `damaged-file`, so that no restart can forget it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::image::Snapshot;
use crate::log::{Layout, Scanner, Step};
use crate::marks::{self, Marks, MarksFile};
use crate::shared::Shared;
use crate::{Error, Result, disk};

const WINDOW: u64 = 1 << 20;

/// The first unreadable item that a scan met.
pub(crate) struct Spot {
    pub offset: u64,
    pub error: Error,
}

/// Whether the store at `root` stays closed because of damage in its log.
pub fn is_damaged(root: &Path) -> bool {
    note_path(root).exists()
}

/// Scans from the item at `from` to the end of its file, or to `until`.
pub(crate) fn scan_file(layout: &Layout, from: u64, until: u64) -> Result<Option<Spot>> {
    let until = until.min(layout.file_start(from) + layout.file_size);
    let mut scanner = Scanner::new(layout, from, u64::MAX);
    while scanner.offset() < until {
        let offset = scanner.offset();
        if let Step::Invalid(reason) = scanner.step()? {
            let reason = if layout.path(offset).exists() { reason } else { "the file is missing".into() };
            return Ok(Some(Spot { offset, error: layout.corrupt(offset, reason) }));
        }
    }
    Ok(None)
}

/// The damage that was noted, if it is still there. Somebody may have restored the file.
pub(crate) fn noted(root: &Path, layout: &Layout) -> Result<Option<Spot>> {
    let Some(text) = disk::read(&note_path(root))? else { return Ok(None) };
    let file = String::from_utf8_lossy(&text).trim().parse().unwrap_or(0);
    let start = disk::list_numbered(&layout.dir)?.first().copied().unwrap_or(0);
    let spot = scan_file(layout, layout.file_start(file.max(start)), flushed(root, layout)?)?;
    if spot.is_none() {
        forget(root)?;
    }
    Ok(spot)
}

pub(crate) fn forget(root: &Path) -> Result<()> {
    disk::remove(&note_path(root))
}

/// What must hold before recovery may begin: no noted damage, and a mark below which nothing counts as torn.
pub(crate) fn admit(root: &Path, layout: &Layout) -> Result<()> {
    if marks::load(root)?.is_none() {
        let marks = Marks { flushed: flushed(root, layout)?, confirmed: 0 };
        MarksFile::create(root, marks)?;
    }
    restore_lengths(layout)?;
    noted(root, layout)?.map_or(Ok(()), |spot| Err(spot.error))
}

/// A file that is short only after its end-of-file marker has lost nothing.
fn restore_lengths(layout: &Layout) -> Result<()> {
    for start in disk::list_numbered(&layout.dir)?.into_iter().filter(|start| start % layout.file_size == 0) {
        let path = layout.path(start);
        let is_short = path.metadata().context("read", &path)?.len() < layout.file_size;
        if is_short && scan_file(layout, start, u64::MAX)?.is_none() {
            let file = disk::open_or_create(&path)?;
            file.set_len(layout.file_size).context("extend", &path)?;
            disk::sync_all(&file, &path)?;
        }
    }
    Ok(())
}

/// Notes the damage that made a recovery fail, if that was the cause.
pub(crate) fn explain(root: &Path, layout: &Layout, error: Error) -> Error {
    let Error::Corrupt { path, .. } = &error else { return error };
    let file = path.strip_prefix(&layout.dir).ok().and_then(|name| name.to_str()?.parse().ok());
    match file.map(|file| scan_file(layout, layout.file_start(file), flushed(root, layout)?)) {
        Some(Ok(Some(spot))) => note(root, layout, spot),
        _ => error,
    }
}

/// Looks into a read that failed at `offset`, where perhaps no record ever began. The error is that of true damage.
pub(crate) fn suspect(shared: &Shared, offset: u64) -> Result<()> {
    if let Some(known) = shared.damage.get() {
        return Err(known.clone());
    }
    let layout = shared.log.layout();
    let spot = scan_file(&layout, layout.file_start(offset), shared.log.end())?;
    spot.map_or(Ok(()), |spot| Err(shared.damage.get_or_init(|| note(&shared.root, &layout, spot)).clone()))
}

fn note(root: &Path, layout: &Layout, spot: Spot) -> Error {
    let name = format!("{:020}\n", layout.file_start(spot.offset));
    if let Err(error) = disk::replace(&note_path(root), name.as_bytes()) {
        tracing::warn!(%error, "cannot note the damage, so only a read will find it again");
    }
    spot.error
}

/// The offset below which an unreadable item is damage, and not a torn tail. Without marks, that is all of the log.
pub(crate) fn flushed(root: &Path, layout: &Layout) -> Result<u64> {
    let marked = marks::load(root)?.map_or_else(|| written_end(layout), |marks| Ok(marks.flushed))?;
    Ok(marked.max(Snapshot::load(root)?.map_or(0, |snapshot| snapshot.position)))
}

/// One past the last byte of the log's files that is not zero.
pub(crate) fn written_end(layout: &Layout) -> Result<u64> {
    let zeroes = vec![0; WINDOW as usize];
    for file in disk::list_numbered(&layout.dir)?.into_iter().rev().filter(|file| file % layout.file_size == 0) {
        for window in (0..layout.file_size.div_ceil(WINDOW)).rev() {
            let start = file.saturating_add(window * WINDOW);
            let bytes = read(layout, start, WINDOW)?;
            if bytes != zeroes[..bytes.len()] {
                return Ok(start + bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1));
            }
        }
    }
    Ok(0)
}

/// As many of the bytes as their file has.
pub(crate) fn read(layout: &Layout, offset: u64, length: u64) -> Result<Vec<u8>> {
    let (path, mut bytes) = (layout.path(offset), vec![0; length.min(layout.file_size) as usize]);
    let read = File::open(&path).and_then(|file| file.read_at(&mut bytes, offset % layout.file_size));
    bytes.truncate(disk::optional(read).context("read", &path)?.unwrap_or(0));
    Ok(bytes)
}

fn note_path(root: &Path) -> PathBuf {
    root.join("damaged-file")
}
