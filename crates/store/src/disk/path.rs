//! A path within a store, and what can be done by name.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfs;

use super::hook::{DiskHook, DiskOp};
use crate::error::{Context, Error, Optional, Result};

/// Every path that is derived from it has the same hook.
#[derive(Clone, Debug)]
pub(crate) struct DiskPath {
    path: PathBuf,
    hook: Option<DiskHook>,
}

impl DiskPath {
    pub fn new(path: impl Into<PathBuf>, hook: Option<DiskHook>) -> DiskPath {
        DiskPath { path: path.into(), hook }
    }

    pub fn with_path(&self, path: impl Into<PathBuf>) -> DiskPath {
        DiskPath::new(path, self.hook.clone())
    }

    pub fn join(&self, name: impl AsRef<Path>) -> DiskPath {
        self.with_path(self.path.join(name))
    }

    /// Log and queue files are named by the offset of their first byte.
    pub fn numbered(&self, offset: impl std::fmt::Display) -> DiskPath {
        self.join(format!("{offset:020}"))
    }

    pub fn parent(&self) -> DiskPath {
        self.with_path(self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
    }

    pub fn as_path(&self) -> &Path {
        &self.path
    }

    pub fn to_path_buf(&self) -> PathBuf {
        self.path.clone()
    }

    pub fn display(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    pub fn corrupt(&self, position: u64, reason: impl ToString) -> Error {
        Error::Corrupt { path: self.to_path_buf(), position, reason: reason.to_string() }
    }

    /// Makes one call to the disk. `action` is the verb of its error.
    #[inline]
    pub(super) fn call<T>(
        &self,
        op: DiskOp,
        action: &'static str,
        call: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let allowed = self.hook.as_ref().map_or(Ok(()), |hook| hook.0(op, &self.path));
        allowed.and_then(|()| call(&self.path)).context(action, &self.path)
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.call(DiskOp::Stat, "read", |path| fs::metadata(path))
    }

    /// Does not follow a symbolic link.
    pub fn link_metadata(&self) -> Result<Metadata> {
        self.call(DiskOp::Stat, "read", |path| fs::symlink_metadata(path))
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.file_type()?.is_some())
    }

    /// Whether this directory holds any of the names.
    pub fn has_any(&self, names: &[&str]) -> Result<bool> {
        names.iter().try_fold(false, |found, name| Ok(found || self.join(name).exists()?))
    }

    pub fn is_dir(&self) -> Result<bool> {
        Ok(self.file_type()?.is_some_and(|file_type| file_type.is_dir()))
    }

    fn file_type(&self) -> Result<Option<fs::FileType>> {
        match self.metadata().optional() {
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotADirectory => Ok(None),
            metadata => Ok(metadata?.map(|metadata| metadata.file_type())),
        }
    }

    /// The first path in this directory that does not exist, of those that `name` gives for `first` and higher numbers.
    pub fn unused_name(&self, first: i64, name: impl Fn(i64) -> String) -> Result<DiskPath> {
        let taken = self.list()?;
        Ok(self.join((first..).map(name).find(|name| !taken.contains(name)).expect("the range has no end")))
    }

    /// Of the file system that holds it.
    pub fn volume_stats(&self) -> Result<StatVfs> {
        self.call(DiskOp::Stat, "measure", |path| Ok(rustix::fs::statvfs(path)?))
    }

    /// Fails unless it is a directory that can be read.
    pub fn check_dir(&self) -> Result<()> {
        self.call(DiskOp::Stat, "read", |path| fs::read_dir(path).map(drop))
    }

    /// The names in a directory, which need not exist.
    pub fn list(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = self.call(DiskOp::Stat, "list", |path| fs::read_dir(path)?.map(name).collect());
        Ok(names.optional()?.unwrap_or_default())
    }

    /// The offsets of the numbered files in a directory, in order.
    pub fn list_numbered(&self) -> Result<Vec<u64>> {
        let mut offsets: Vec<u64> =
            self.list()?.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse().ok()).collect();
        offsets.sort_unstable();
        Ok(offsets)
    }

    /// `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        self.call(DiskOp::Read, "read", |path| fs::read(path)).optional()
    }

    pub fn rename_to(&self, target: &DiskPath) -> Result<()> {
        target.call(DiskOp::Rename, "replace", |target| fs::rename(&self.path, target))
    }

    pub fn link_as(&self, target: &DiskPath) -> Result<()> {
        target.call(DiskOp::Create, "create", |target| fs::hard_link(&self.path, target))
    }

    /// Removes a file without waiting for the disk, and returns whether it existed.
    pub fn unlink(&self) -> Result<bool> {
        Ok(self.call(DiskOp::Remove, "remove", |path| fs::remove_file(path)).optional()?.is_some())
    }

    /// Removes a file durably, if it exists.
    pub fn remove(&self) -> Result<()> {
        if self.unlink()? { self.parent().sync() } else { Ok(()) }
    }

    pub fn remove_tree(&self) -> Result<()> {
        self.call(DiskOp::Remove, "remove", |path| fs::remove_dir_all(path)).optional().map(drop)
    }

    /// Creates a directory and its missing parents, durably.
    pub fn create_dir(&self) -> Result<()> {
        let missing = self.path.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists());
        let missing: Vec<_> = missing.collect();
        self.create_dir_unsynced()?;
        missing.into_iter().try_for_each(|dir| self.with_path(dir).parent().sync())
    }

    pub fn create_dir_unsynced(&self) -> Result<()> {
        self.call(DiskOp::Create, "create", |path| fs::create_dir_all(path))
    }

    /// Makes a file's content, or a directory's entries, durable.
    pub fn sync(&self) -> Result<()> {
        self.call(DiskOp::Sync, "sync", |path| fs::File::open(path)?.sync_all())
    }
}

/// What a file takes of its volume, which for a sparse one is less than its length.
pub(crate) fn blocks_size(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}
