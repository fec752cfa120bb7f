//! Lets a test fail, hang or watch any of a store's calls to the disk.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiskOp {
    /// Opens a file that exists, locks it or maps it.
    Open,
    /// Makes a file, a directory or a link, or opens a file that it would otherwise make.
    Create,
    /// Lists a directory, or measures a file or a volume.
    Stat,
    /// A read that may wait for the disk, from a file or from a mapping.
    Read,
    /// A non-blocking reader asks whether mapped bytes are in memory. An error means that they are not. The caller may
    /// be an async task, so a hook should not hang this one.
    Probe,
    Write,
    /// Changes a file's length, or takes or gives back its blocks.
    Resize,
    /// Of a file or a directory.
    Sync,
    /// Of the whole file system that holds the path.
    SyncVolume,
    Rename,
    Remove,
}

/// Runs before each call to the disk, on the caller's thread. If it returns an error, the call fails with that and
/// does nothing. If it blocks, the call hangs.
///
/// ```
/// # use gantry_store::{DiskHook, DiskOp, Options};
/// let failing_syncs = DiskHook::new(|op, _path| match op {
///     DiskOp::Sync => Err(std::io::Error::other("injected")),
///     _ => Ok(()),
/// });
/// let options = Options { disk_hook: Some(failing_syncs), ..Options::new("store") };
/// ```
#[derive(Clone)]
pub struct DiskHook(pub(super) Arc<HookFn>);

type HookFn = dyn Fn(DiskOp, &Path) -> io::Result<()> + Send + Sync;

impl DiskHook {
    pub fn new(hook: impl Fn(DiskOp, &Path) -> io::Result<()> + Send + Sync + 'static) -> DiskHook {
        DiskHook(Arc::new(hook))
    }
}

impl fmt::Debug for DiskHook {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("DiskHook")
    }
}
