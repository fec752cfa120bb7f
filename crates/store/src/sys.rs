//! The system calls that have no safe or portable wrapper. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use memmap2::{Mmap, MmapMut};

pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the store's lock keeps other processes out. Within this one, readers look only at bytes that are
    // already written, and those change or go only in a cut, which first waits for every reader to leave.
    unsafe { Mmap::map(file) }
}

/// A writable mapping of a new file, for the benchmark that shows why the log is not written through one.
#[doc(hidden)]
pub fn map_scratch_file(path: &Path, prepare: impl FnOnce(&File) -> io::Result<()>) -> io::Result<MmapMut> {
    let file = File::options().read(true).write(true).create_new(true).open(path)?;
    std::fs::remove_file(path)?;
    prepare(&file)?;
    // SAFETY: the file is new and no longer has a name, so nothing but this mapping can change it.
    unsafe { MmapMut::map_mut(&file) }
}

/// Whether mapped bytes are in memory, so that reading them will not wait for the disk.
pub(crate) fn is_resident(bytes: &[u8]) -> bool {
    const PAGES_PER_CALL: usize = 512;
    let page = rustix::param::page_size();
    let range = bytes.as_ptr_range();
    let first_page = range.start as usize / page * page;
    (first_page..range.end as usize).step_by(PAGES_PER_CALL * page).all(|address| {
        let pages = (range.end as usize - address).div_ceil(page).min(PAGES_PER_CALL);
        let mut flags = [0u8; PAGES_PER_CALL];
        // SAFETY: the pages overlap a live slice, so they are mapped, and `flags` has a byte for each.
        let status = unsafe { libc::mincore(address as *mut _, pages * page, flags.as_mut_ptr().cast()) };
        status == 0 && flags[..pages].iter().all(|flag| flag & 1 == 1)
    })
}

/// Has the kernel begin to write these bytes to the disk. It promises nothing, and leaves errors for the next sync.
#[cfg(target_os = "linux")]
pub(crate) fn start_writeback(file: &File, bytes: std::ops::Range<u64>) {
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            bytes.start as _,
            (bytes.end - bytes.start) as _,
            libc::SYNC_FILE_RANGE_WRITE,
        )
    };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn start_writeback(_: &File, _: std::ops::Range<u64>) {}

/// Takes a file's blocks, or punches a hole in it. False if its file system cannot.
#[cfg(target_os = "linux")]
pub(crate) fn allocate(file: &File, bytes: std::ops::Range<u64>, as_hole: bool) -> io::Result<bool> {
    use rustix::fs::{FallocateFlags as Flags, fallocate};

    let flags = if as_hole { Flags::PUNCH_HOLE | Flags::KEEP_SIZE } else { Flags::empty() };
    match rustix::io::retry_on_intr(|| fallocate(file, flags, bytes.start, bytes.end - bytes.start)) {
        Err(rustix::io::Errno::OPNOTSUPP) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// rustix has a `fallocate` for macOS, but it cuts the file to the end of the range.
#[cfg(not(target_os = "linux"))]
pub(crate) fn allocate(_: &File, _: std::ops::Range<u64>, _: bool) -> io::Result<bool> {
    Ok(false)
}

/// Unlike [`std::time::Instant`], it goes on while the machine is suspended.
pub(crate) fn millis_since_boot() -> i64 {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: `timespec` holds integers, for which all zeroes are valid, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(CLOCK, &mut time);
        time
    };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_millis() as i64
}

/// A time in milliseconds since 1970 as the number `yyyyMMddHHmmssSSS`, in the machine's time zone.
pub(crate) fn local_time(millis: i64) -> u64 {
    let seconds = millis.div_euclid(1000) as _;
    // SAFETY: `tm` holds integers and a pointer, for which all zeroes are valid. The call writes only to it, and
    // nothing in this program changes the environment that it reads.
    let tm = unsafe {
        let mut tm: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut tm);
        tm
    };
    let parts = [tm.tm_year + 1900, tm.tm_mon + 1, tm.tm_mday, tm.tm_hour, tm.tm_min, tm.tm_sec];
    parts.into_iter().fold(0, |number, part| number * 100 + part as u64) * 1000 + millis.rem_euclid(1000) as u64
}

/// Locks byte 0, as Apache's broker does, until `file` is closed. False if somebody else holds it.
///
/// The lock belongs to the descriptor rather than the process, so it also stops a second open from within this one.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: `flock` is a struct of integers, for which all zeroes are valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    lock.l_len = 1;
    // SAFETY: the descriptor is open, and the command takes a pointer to a `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => Ok(false),
        _ => Err(error),
    }
}
