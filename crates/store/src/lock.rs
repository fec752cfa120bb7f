//! `lock` and `abort`, the two files by which Apache's broker and Gantry know that a store is in use, or was.

use crate::disk::{DiskFile, DiskPath};
use crate::{Error, Result};

/// Exists from open to a clean close.
pub(crate) const ABORT_FILE: &str = "abort";

/// The store is locked until the file is closed.
pub(crate) fn lock(root: &DiskPath) -> Result<DiskFile> {
    let file = root.join("lock").open_or_create()?;
    if !file.try_lock()? {
        return Err(Error::Locked { path: root.to_path_buf() });
    }
    file.write_all_at(b"lock", 0).map(|()| file)
}
