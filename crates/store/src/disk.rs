//! Small file operations that several parts of the store share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::Context;

/// Log and queue files are named by the offset of their first byte.
pub(crate) fn numbered(dir: &Path, offset: u64) -> PathBuf {
    dir.join(format!("{offset:020}"))
}

/// The offsets of the numbered files in `dir`, in order.
pub(crate) fn list_numbered(dir: &Path) -> Result<Vec<u64>> {
    let mut offsets: Vec<u64> =
        list(dir)?.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse().ok()).collect();
    offsets.sort_unstable();
    Ok(offsets)
}

/// The names in `dir`, which need not exist.
pub(crate) fn list(dir: &Path) -> Result<Vec<String>> {
    let Some(entries) = optional(fs::read_dir(dir)).context("list", dir)? else { return Ok(Vec::new()) };
    entries.map(|entry| Ok(entry.context("list", dir)?.file_name().to_string_lossy().into_owned())).collect()
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    optional(fs::read(path)).context("read", path)
}

/// What a file takes of its volume, which for a sparse one is less than its length.
pub(crate) fn blocks_size(metadata: &fs::Metadata) -> u64 {
    metadata.blocks() * 512
}

pub(crate) fn open_or_create(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).context("open", path)
}

/// Replaces a file durably: after a crash it has either its old content or the new.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("tmp");
    let mut file = File::create(&draft).context("create", &draft)?;
    file.write_all(content).context("write", &draft)?;
    sync_data(&file, &draft)?;
    fs::rename(&draft, path).context("replace", path)?;
    sync_parent(path)
}

/// Removes a file durably, if it exists.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match optional(fs::remove_file(path)).context("remove", path)? {
        Some(()) => sync_parent(path),
        None => Ok(()),
    }
}

pub(crate) fn remove_tree(dir: &Path) -> Result<()> {
    optional(fs::remove_dir_all(dir)).context("remove", dir).map(drop)
}

/// Creates a directory and its missing parents, durably.
pub(crate) fn create_dir(dir: &Path) -> Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists()).collect();
    fs::create_dir_all(dir).context("create", dir)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Makes a file's content, or a directory's entries, durable.
pub(crate) fn sync(path: &Path) -> Result<()> {
    sync_all(&File::open(path).context("sync", path)?, path)
}

pub(crate) fn sync_all(file: &File, path: &Path) -> Result<()> {
    sync_by(Some(file), path, || file.sync_all())
}

/// Syncs a repair of bytes that count as flushed. If that fails, the next try must see what the disk holds, and not
/// find the repair done in the page cache.
pub(crate) fn sync_or_uncache(file: &File, path: &Path) -> Result<()> {
    sync_all(file, path).inspect_err(|_| {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    })
}

pub(crate) fn sync_data(file: &File, path: &Path) -> Result<()> {
    sync_by(Some(file), path, || file.sync_data())
}

/// Every sync passes through here, since the tests of power loss count no other.
fn sync_by(_file: Option<&File>, path: &Path, sync: impl FnOnce() -> io::Result<()>) -> Result<()> {
    #[cfg(test)]
    if crate::power_loss::device::intercept(_file, path) {
        return Ok(());
    }
    sync().context("sync", path)
}

pub(crate) fn sync_parent(path: &Path) -> Result<()> {
    sync(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Makes everything on the file system of an open directory durable.
pub(crate) fn sync_file_system(_dir: &File, path: &Path) -> Result<()> {
    sync_by(None, path, || {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(_dir)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(())
    })
}

/// Zeroes a file from `position` on, gives those blocks back, and leaves it `size` bytes long.
pub(crate) fn zero_from(file: &File, path: &Path, position: u64, size: u64) -> Result<()> {
    file.set_len(position).and_then(|()| file.set_len(size)).context("truncate", path)
}
