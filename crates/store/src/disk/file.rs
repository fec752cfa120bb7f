//! An open file, and the ways to get one.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, IoSlice, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap};
use serde::Serialize;

use super::hook::DiskOp;
use super::path::DiskPath;
use crate::error::Result;
use crate::sys;

const WRITE_BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct DiskFile {
    file: File,
    pub path: DiskPath,
}

impl DiskPath {
    pub fn open(&self) -> Result<DiskFile> {
        self.open_with(DiskOp::Open, "open", File::options().read(true))
    }

    pub fn open_writable(&self) -> Result<DiskFile> {
        self.open_with(DiskOp::Open, "open", File::options().read(true).write(true))
    }

    pub fn open_or_create(&self) -> Result<DiskFile> {
        self.open_with(DiskOp::Create, "open", File::options().read(true).write(true).create(true))
    }

    /// Opens or creates a file, and gives it exactly this length.
    pub fn open_with_len(&self, length: u64) -> Result<DiskFile> {
        let file = self.open_or_create()?;
        file.call(DiskOp::Resize, "extend", |file| file.set_len(length)).map(|()| file)
    }

    /// A file that loses its name at once, so that a crash leaves nothing behind.
    pub fn create_unnamed(&self) -> Result<DiskFile> {
        let file = self.create()?;
        self.unlink().map(|_| file)
    }

    /// Replaces a file durably: after a crash it has either its old content or the new.
    pub fn replace(&self, content: &[u8]) -> Result<()> {
        self.replace_with(|out| out.write_all(content)).map(drop)
    }

    /// [`Self::replace`], with indented JSON.
    pub fn replace_json(&self, value: &impl Serialize) -> Result<()> {
        self.replace_with(|out| Ok(serde_json::to_writer_pretty(out, value)?)).map(drop)
    }

    /// [`Self::replace`], for content that is streamed. Returns its size.
    pub fn replace_with(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<u64> {
        let draft = self.with_path(self.as_path().with_added_extension("tmp")).create()?;
        let size = draft.call(DiskOp::Write, "write", |file| {
            let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
            write(&mut out).and_then(|()| out.flush())?;
            out.stream_position()
        })?;
        draft.sync_data()?;
        draft.path.rename_to(self)?;
        self.parent().sync().map(|()| size)
    }

    /// Durably copies some of a file's bytes to `position` in a new file.
    pub fn copy_to(&self, bytes: Range<u64>, target: &DiskPath, position: u64) -> Result<()> {
        let (from, to) = (self.open()?, target.create()?);
        from.call(DiskOp::Read, "read", |mut file| file.seek(SeekFrom::Start(bytes.start)))?;
        to.call(DiskOp::Write, "write", |mut file| {
            file.seek(SeekFrom::Start(position))?;
            io::copy(&mut from.file.take(bytes.end - bytes.start), &mut file)
        })?;
        to.sync_all()
    }

    fn create(&self) -> Result<DiskFile> {
        self.open_with(DiskOp::Create, "create", File::options().read(true).write(true).create(true).truncate(true))
    }

    fn open_with(&self, op: DiskOp, action: &'static str, options: &std::fs::OpenOptions) -> Result<DiskFile> {
        Ok(DiskFile { file: self.call(op, action, |path| options.open(path))?, path: self.clone() })
    }
}

impl DiskFile {
    pub fn metadata(&self) -> Result<Metadata> {
        self.call(DiskOp::Stat, "read", File::metadata)
    }

    pub fn read_exact_at(&self, bytes: &mut [u8], position: u64) -> Result<()> {
        self.call(DiskOp::Read, "read", |file| file.read_exact_at(bytes, position))
    }

    /// Adds `size` bytes to `buffer`, or as many as the file has.
    pub fn read_up_to(&mut self, buffer: &mut Vec<u8>, position: u64, size: u64) -> Result<()> {
        buffer.reserve_exact(size as usize);
        self.call(DiskOp::Read, "read", |mut file| {
            file.seek(SeekFrom::Start(position))?;
            file.take(size).read_to_end(buffer).map(drop)
        })
    }

    pub fn write_all_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.call(DiskOp::Write, "write", |file| file.write_all_at(bytes, position))
    }

    pub fn write_parts_at(&self, mut parts: &mut [IoSlice<'_>], mut position: u64) -> Result<()> {
        self.call(DiskOp::Write, "write", |file| {
            while !parts.is_empty() {
                let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, parts, position))?;
                position += written as u64;
                IoSlice::advance_slices(&mut parts, written);
            }
            Ok(())
        })
    }

    pub fn set_len(&self, length: u64) -> Result<()> {
        self.call(DiskOp::Resize, "resize", |file| file.set_len(length))
    }

    /// Zeroes the file from `position` on, gives those blocks back, and leaves it `size` bytes long.
    pub fn zero_from(&self, position: u64, size: u64) -> Result<()> {
        self.set_len(position).and_then(|()| self.set_len(size))
    }

    /// Takes blocks without writing them. False if that cannot be done here, and a write has to find out for itself
    /// that the disk is full.
    pub fn reserve(&self, bytes: Range<u64>) -> Result<bool> {
        self.call(DiskOp::Resize, "reserve space in", |file| sys::allocate(file, bytes, false))
    }

    /// Gives blocks back, where that can be done. The bytes then read as zeroes.
    pub fn release(&self, bytes: Range<u64>) -> Result<()> {
        self.call(DiskOp::Resize, "free space in", |file| sys::allocate(file, bytes, true)).map(drop)
    }

    /// Has the kernel begin to write these bytes to the disk. It promises nothing, and leaves errors for the next sync.
    pub fn start_writeback(&self, bytes: Range<u64>) {
        let _ = self.call(DiskOp::Write, "write", |file| {
            sys::start_writeback(file, bytes);
            Ok(())
        });
    }

    pub fn sync_all(&self) -> Result<()> {
        self.call(DiskOp::Sync, "sync", File::sync_all)
    }

    pub fn sync_data(&self) -> Result<()> {
        self.call(DiskOp::Sync, "sync", File::sync_data)
    }

    /// Syncs a repair of bytes that count as flushed. If that fails, the next try must see what the disk holds, and not
    /// find the repair done in the page cache.
    pub fn sync_or_uncache(&self) -> Result<()> {
        self.sync_all().inspect_err(|_| {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        })
    }

    /// Makes everything on its file system durable.
    pub fn sync_volume(&self) -> Result<()> {
        self.call(DiskOp::SyncVolume, "sync", |_file| {
            #[cfg(target_os = "linux")]
            rustix::fs::syncfs(_file)?;
            #[cfg(not(target_os = "linux"))]
            rustix::fs::sync();
            Ok(())
        })
    }

    /// Locks it until it is closed. False if somebody else holds the lock.
    pub fn try_lock(&self) -> Result<bool> {
        self.call(DiskOp::Open, "lock", sys::try_lock)
    }

    pub(super) fn map(&self, advice: Advice) -> Result<Mmap> {
        self.call(DiskOp::Open, "map", |file| {
            let mapping = sys::map(file)?;
            mapping.advise(advice).map(|()| mapping)
        })
    }

    #[inline]
    fn call<T>(&self, op: DiskOp, action: &'static str, call: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        self.path.call(op, action, |_| call(&self.file))
    }
}
