//! What the caller chooses when it opens a store.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk::{DiskHook, DiskPath};
use crate::{Error, Result};

/// Whether the broker waits for a flush before it acknowledges.
///
/// The store never flushes because of it. It only needs to know whether a power loss can have cost acknowledged data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FlushMode {
    Sync,
    Async,
}

/// The size of each index file. Apache's broker reads the files if it is given the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexShape {
    pub slots: u32,
    pub entries: u32,
}

impl Default for IndexShape {
    fn default() -> IndexShape {
        IndexShape { slots: 5_000_000, entries: 20_000_000 }
    }
}

impl IndexShape {
    fn check(self) -> Result<()> {
        let IndexShape { slots, entries } = self;
        if slots >= 1 && entries >= 2 && slots.max(entries) <= i32::MAX as u32 {
            return Ok(());
        }
        Err(Error::Invalid(format!("an index file cannot have {slots} slots and {entries} entries")))
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub root: PathBuf,
    /// `commitlog/` under the root, if not given.
    pub commit_log_dir: Option<PathBuf>,
    /// Used only by a store that has no log yet, and lowered if its volume would not hold eight such files.
    pub log_file_size: u64,
    /// Rounded up to whole entries. A change rebuilds the queues.
    pub queue_file_size: u64,
    /// `None` switches the key index off. A change rebuilds it.
    pub index: Option<IndexShape>,
    pub flush_mode: FlushMode,
    /// The address in the records that the store writes itself.
    pub store_host: SocketAddr,
    /// For tests, which can fail or hang any call to the disk with it.
    pub disk_hook: Option<DiskHook>,
}

impl Options {
    /// Upstream's defaults.
    pub fn new(root: impl Into<PathBuf>) -> Options {
        Options {
            root: root.into(),
            commit_log_dir: None,
            log_file_size: 1 << 30,
            queue_file_size: 6_000_000,
            index: Some(IndexShape::default()),
            flush_mode: FlushMode::Async,
            store_host: (Ipv4Addr::LOCALHOST, 10911).into(),
            disk_hook: None,
        }
    }

    pub(crate) fn root_dir(&self) -> DiskPath {
        DiskPath::new(&self.root, self.disk_hook.clone())
    }

    pub(crate) fn log_dir(&self) -> DiskPath {
        let root = self.root_dir();
        self.commit_log_dir.as_ref().map_or_else(|| root.join("commitlog"), |dir| root.with_path(dir))
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_log_file_size(self.log_file_size)?;
        self.index.map_or(Ok(()), IndexShape::check)?;
        check_size("queue", self.queue_file_size, 20)
    }
}

pub(crate) fn check_log_file_size(size: u64) -> Result<()> {
    check_size("log", size, 4096)
}

fn check_size(kind: &str, size: u64, min: u64) -> Result<()> {
    // The end-of-file marker holds the space left as an i32.
    let max = i32::MAX as u64;
    if (min..=max).contains(&size) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a {kind} file must have {min} to {max} bytes, not {size}")))
}
