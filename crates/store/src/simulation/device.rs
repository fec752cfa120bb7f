//! A disk that keeps only what it was told to keep.
//!
//! The store writes real files, and its hook tells of each sync. So the device knows every state that each file and
//! directory has been seen in since its last sync, whichever code wrote it. It promises no more than POSIX: a file's
//! sync does not save its name, and a directory's does not save its files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::{DiskHook, DiskOp};

const SECTOR: usize = 512;
/// The power fails just before one sync in so many.
const SYNCS_PER_FAILURE: u8 = 5;

/// Picks, by their paths on the device, the syncs that are ignored.
pub type IgnoredSyncs = fn(&str) -> bool;

/// What a power loss leaves of a file or a directory.
#[derive(Clone)]
pub enum Surviving {
    File(Vec<u8>),
    Dir(BTreeMap<String, Surviving>),
}

/// Every state since the last sync, of which the first is durable.
enum States {
    File(Vec<Vec<u8>>),
    Dir(Vec<BTreeMap<String, u64>>),
}

#[derive(Clone)]
pub struct Device(Arc<Mutex<State>>);

struct State {
    root: PathBuf,
    /// By inode number. Holding each file open keeps its number from being used again.
    nodes: HashMap<u64, (File, States)>,
    rng: Rng,
    is_ignored: IgnoredSyncs,
    /// What power losses have left, while [`Device::run`] collects that.
    failures: Option<Vec<Surviving>>,
}

impl Device {
    /// All that `root` holds now is durable.
    pub fn new(root: &Path, seed: u64, is_ignored: IgnoredSyncs) -> Device {
        let (nodes, rng) = (HashMap::new(), Rng::with_seed(seed));
        let mut state = State { root: root.into(), nodes, rng, is_ignored, failures: None };
        state.observe(root);
        state.nodes.values_mut().for_each(|(_, states)| states.make_durable());
        Device(Arc::new(Mutex::new(state)))
    }

    pub fn hook(&self) -> DiskHook {
        let device = self.clone();
        DiskHook::new(move |op, path| {
            device.before(op, path);
            Ok(())
        })
    }

    pub fn before(&self, op: DiskOp, path: &Path) {
        if matches!(op, DiskOp::Sync | DiskOp::SyncVolume) {
            self.0.lock().sync(op, path);
        }
    }

    /// Runs `work`, and returns what some power losses in the course of it would have left.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Surviving>) {
        self.0.lock().failures = Some(Vec::new());
        (work(), self.0.lock().failures.take().unwrap())
    }

    /// What a power loss would leave now.
    pub fn lose_power(&self) -> Surviving {
        let mut state = self.0.lock();
        let root = state.root.clone();
        state.observe(&root);
        state.lose_power()
    }
}

impl State {
    fn lose_power(&mut self) -> Surviving {
        // How many in 8 of the unsynced sectors, sizes and names are not in their latest state.
        let losses = self.rng.choice([1, 4, 8]).unwrap();
        let mut rng = self.rng.fork();
        self.surviving(fs::metadata(&self.root).unwrap().ino(), losses, &mut rng)
    }

    fn sync(&mut self, op: DiskOp, path: &Path) {
        self.observe(&self.root.clone());
        if self.failures.is_some() && self.rng.u8(..SYNCS_PER_FAILURE) == 0 {
            let surviving = self.lose_power();
            self.failures.get_or_insert_default().push(surviving);
        }
        if !(self.is_ignored)(path.strip_prefix(&self.root).unwrap().to_str().unwrap()) {
            let synced = (op == DiskOp::Sync).then(|| fs::metadata(path).map_or(0, |metadata| metadata.ino()));
            let nodes = self.nodes.iter_mut().filter(|(inode, _)| synced.is_none_or(|synced| synced == **inode));
            nodes.for_each(|(_, (_, states))| states.make_durable());
        }
    }

    fn observe(&mut self, path: &Path) -> u64 {
        let metadata = fs::metadata(path).unwrap();
        let children = fs::read_dir(path).into_iter().flatten().map(Result::unwrap);
        // It is megabytes of zeroes, which would only slow the tests.
        let children = children.filter(|child| child.file_name() != "reserve");
        let children =
            children.map(|child| (child.file_name().into_string().unwrap(), self.observe(&child.path()))).collect();
        let (_, states) = self.nodes.entry(metadata.ino()).or_insert_with(|| {
            let empty = if metadata.is_dir() { States::Dir(vec![[].into()]) } else { States::File(vec![vec![]]) };
            (File::open(path).unwrap(), empty)
        });
        match states {
            States::File(states) => push_if_new(states, fs::read(path).unwrap()),
            States::Dir(states) => push_if_new(states, children),
        }
        metadata.ino()
    }

    fn surviving(&self, inode: u64, losses: u8, rng: &mut Rng) -> Surviving {
        match &self.nodes[&inode].1 {
            States::File(states) => {
                let mut bytes = vec![0; pick(states, losses, rng).len()];
                for (index, sector) in bytes.chunks_mut(SECTOR).enumerate() {
                    let kept = pick(states, losses, rng).get(index * SECTOR..).unwrap_or_default();
                    let length = kept.len().min(sector.len());
                    sector[..length].copy_from_slice(&kept[..length]);
                }
                Surviving::File(bytes)
            }
            States::Dir(states) => {
                let names: BTreeSet<_> = states.iter().flat_map(BTreeMap::keys).collect();
                let kept = names.into_iter().filter_map(|name| {
                    let child = *pick(states, losses, rng).get(name)?;
                    Some((name.clone(), self.surviving(child, losses, rng)))
                });
                Surviving::Dir(kept.collect())
            }
        }
    }
}

impl States {
    fn make_durable(&mut self) {
        match self {
            States::File(states) => _ = states.drain(..states.len() - 1),
            States::Dir(states) => _ = states.drain(..states.len() - 1),
        }
    }
}

impl Surviving {
    pub fn write_to(&self, path: &Path) {
        match self {
            Surviving::File(bytes) => fs::write(path, bytes).unwrap(),
            Surviving::Dir(children) => {
                fs::create_dir_all(path).unwrap();
                children.iter().for_each(|(name, child)| child.write_to(&path.join(name)));
            }
        }
    }
}

fn push_if_new<T: PartialEq>(states: &mut Vec<T>, state: T) {
    if states.last() != Some(&state) {
        states.push(state);
    }
}

fn pick<'a, T>(states: &'a [T], losses: u8, rng: &mut Rng) -> &'a T {
    let latest = states.len() - 1;
    &states[if latest > 0 && rng.u8(..8) < losses { rng.usize(..latest) } else { latest }]
}
