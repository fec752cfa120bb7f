//! A small real file system, and a small amount of memory. Both need root.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use gantry_harness::Scratch;

/// An ext4 file system on a loop device. Declare it before the servers on it, so that it is dropped after them.
pub struct Volume {
    scratch: Scratch,
}

impl Volume {
    pub fn new(mebibytes: u64) -> Self {
        Self::blank().formatted(mebibytes, &[])
    }

    pub fn with_inodes(mebibytes: u64, inodes: u32) -> Self {
        Self::blank().formatted(mebibytes, &[&format!("-N{inodes}")])
    }

    /// Like a thinly provisioned disk, its device takes blocks from a pool when they are first written.
    pub fn thin(mebibytes: u64) -> Self {
        let volume = Self::blank();
        let size = format!("size={}m", mebibytes + 1);
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "pool"]).arg(volume.pool()));
        let volume = volume.formatted(mebibytes, &["-Elazy_itable_init=0"]);
        // The journal and the tables get their blocks now, so that only files' contents can fail.
        let image = File::options().write(true).open(volume.image()).unwrap();
        rustix::fs::fallocate(&image, rustix::fs::FallocateFlags::empty(), 0, mebibytes << 20).unwrap();
        run(Command::new("fstrim").arg(volume.path()));
        volume
    }

    fn blank() -> Self {
        let volume = Self { scratch: Scratch::new("volume") };
        [volume.path(), volume.pool()].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
        volume
    }

    fn formatted(self, mebibytes: u64, options: &[&str]) -> Self {
        File::create(self.image()).unwrap().set_len(mebibytes << 20).unwrap();
        // No blocks for root, which the brokers here are.
        let common = ["-q", "-m0", "-b4096", "-Elazy_journal_init=1"];
        run(Command::new("mkfs.ext4").args(common).args(options).arg(self.image()));
        self.mount();
        self
    }

    fn mount(&self) {
        run(Command::new("mount").args(["-o", "loop"]).arg(self.image()).arg(self.path()));
    }

    /// Empties the page cache of this volume, so that only what its device holds is left.
    pub fn remount(&self) {
        // A process that another test is just starting holds copies of this one's descriptors.
        let unmounts = |_| Command::new("umount").arg(self.path()).output().unwrap().status.success();
        assert!((0..1000).any(unmounts), "the volume is still in use");
        self.mount();
    }

    /// Uses up the pool of a [thin](Self::thin) volume.
    pub fn fail_new_blocks(&self) {
        self.write_back();
        let mut filler = File::create(self.pool().join("filler")).unwrap();
        while filler.write_all(&[1; 1 << 16]).is_ok() {}
    }

    pub fn repair(&self) {
        File::create(self.pool().join("filler")).unwrap();
    }

    /// As the kernel does in the background, which tells no file's user of a failure.
    pub fn write_back(&self) {
        let _ = rustix::fs::syncfs(File::open(self.path()).unwrap());
    }

    fn pool(&self) -> PathBuf {
        self.scratch.join("pool")
    }

    fn image(&self) -> PathBuf {
        self.pool().join("image")
    }

    pub fn path(&self) -> PathBuf {
        self.scratch.join("mounted")
    }

    /// The setting that puts a broker's store here.
    pub fn store_setting(&self) -> String {
        format!("storePathRootDir={}", self.path().join("store").display())
    }

    pub fn available(&self) -> u64 {
        let stats = rustix::fs::statvfs(self.path()).unwrap();
        stats.f_bavail * stats.f_frsize
    }

    /// Takes space as another program would, until only `bytes` are left.
    pub fn leave_only(&self, bytes: u64) {
        let mut filler = File::options().append(true).create(true).open(self.path().join("filler")).unwrap();
        let bulk = self.available().saturating_sub(bytes + (1 << 20));
        if bulk > 0 {
            rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), filler.metadata().unwrap().len(), bulk)
                .unwrap();
        }
        while self.available() > bytes && filler.write_all(&[1; 4096]).is_ok() {}
    }

    pub fn give_back(&self) {
        fs::remove_file(self.path().join("filler")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // Lazily, since a broker that was just killed may still have files open. The loop device goes with the mount.
        let _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
        let _ = fs::remove_file(self.image());
        let _ = Command::new("umount").arg("--lazy").arg(self.pool()).output();
    }
}

/// A control group that limits memory as a container's does, the page cache included.
pub struct MemoryLimit(PathBuf);

impl MemoryLimit {
    pub fn new(mebibytes: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (parent, knob) = match own.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, path)) => (Path::new("/sys/fs/cgroup/memory").join(path), "memory.limit_in_bytes"),
            // In version 2, a group with processes in it cannot have limited children.
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let group = Self(parent.join(format!("gantry-test-{}", std::process::id())));
        fs::create_dir(&group.0).expect("cannot create a control group");
        fs::write(group.0.join(knob), (mebibytes << 20).to_string()).expect("cannot limit memory");
        group
    }

    pub fn confine(&self, pid: u32) {
        fs::write(self.0.join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
}
