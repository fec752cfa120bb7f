//! A disk that keeps only what it was told to keep.
//!
//! The store writes real files, and its syncs come here. So the device knows every state that each file and directory
//! has been seen in since its last sync, whichever code wrote it. It promises no more than POSIX: a file's sync does
//! not save its name, and a directory's does not save its files.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

const SECTOR: usize = 512;
/// The power fails just before one sync in so many.
const SYNCS_PER_FAILURE: u8 = 5;

thread_local! {
    static DEVICE: RefCell<Option<Device>> = const { RefCell::new(None) };
}

/// Picks, by their paths on the device, the syncs that are ignored.
pub type Deafness = fn(&str) -> bool;

/// What a power loss leaves of a file or a directory.
#[derive(Clone)]
pub enum Remains {
    File(Vec<u8>),
    Dir(BTreeMap<String, Remains>),
}

/// Every state since the last sync, of which the first is durable.
enum States {
    File(Vec<Vec<u8>>),
    Dir(Vec<BTreeMap<String, u64>>),
}

pub struct Device {
    root: PathBuf,
    /// By inode number. Holding each file open keeps its number from being used again.
    nodes: HashMap<u64, (File, States)>,
    rng: Rng,
    is_deaf_to: Deafness,
    failures: Vec<Remains>,
}

/// Takes the place of a sync, on a thread that runs on a device. Without a file, it is of the whole file system.
pub fn intercept(file: Option<&File>, path: &Path) -> bool {
    DEVICE.with_borrow_mut(|device| device.as_mut().map(|device| device.sync(file, path)).is_some())
}

impl Device {
    /// All that `root` holds now is durable.
    pub fn new(root: &Path, seed: u64, is_deaf_to: Deafness) -> Device {
        let (nodes, failures) = (HashMap::new(), Vec::new());
        let mut device = Device { root: root.into(), nodes, rng: Rng::with_seed(seed), is_deaf_to, failures };
        device.observe(root);
        device.nodes.values_mut().for_each(|(_, states)| states.settle());
        device
    }

    /// Runs `work`, and returns what some power losses in the course of it would have left.
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> (T, Vec<Remains>) {
        let lent = Device {
            root: self.root.clone(),
            nodes: HashMap::new(),
            rng: self.rng.fork(),
            failures: Vec::new(),
            ..*self
        };
        DEVICE.set(Some(std::mem::replace(self, lent)));
        let outcome = work();
        *self = DEVICE.take().unwrap();
        self.observe(&self.root.clone());
        (outcome, std::mem::take(&mut self.failures))
    }

    /// What a power loss would leave now.
    pub fn lose_power(&mut self) -> Remains {
        // How many in 8 of the unsynced sectors, sizes and names are not in their latest state.
        let losses = self.rng.choice([1, 4, 8]).unwrap();
        let mut rng = self.rng.fork();
        self.remains(fs::metadata(&self.root).unwrap().ino(), losses, &mut rng)
    }

    fn sync(&mut self, file: Option<&File>, path: &Path) {
        self.observe(&self.root.clone());
        if self.rng.u8(..SYNCS_PER_FAILURE) == 0 {
            let remains = self.lose_power();
            self.failures.push(remains);
        }
        if !(self.is_deaf_to)(path.strip_prefix(&self.root).unwrap().to_str().unwrap()) {
            let synced = file.map(|file| file.metadata().unwrap().ino());
            let nodes = self.nodes.iter_mut().filter(|(inode, _)| synced.is_none_or(|synced| synced == **inode));
            nodes.for_each(|(_, (_, states))| states.settle());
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

    fn remains(&self, inode: u64, losses: u8, rng: &mut Rng) -> Remains {
        match &self.nodes[&inode].1 {
            States::File(states) => {
                let mut bytes = vec![0; pick(states, losses, rng).len()];
                for (index, sector) in bytes.chunks_mut(SECTOR).enumerate() {
                    let kept = pick(states, losses, rng).get(index * SECTOR..).unwrap_or_default();
                    let length = kept.len().min(sector.len());
                    sector[..length].copy_from_slice(&kept[..length]);
                }
                Remains::File(bytes)
            }
            States::Dir(states) => {
                let names: BTreeSet<_> = states.iter().flat_map(BTreeMap::keys).collect();
                let kept = names.into_iter().filter_map(|name| {
                    let child = *pick(states, losses, rng).get(name)?;
                    Some((name.clone(), self.remains(child, losses, rng)))
                });
                Remains::Dir(kept.collect())
            }
        }
    }
}

impl States {
    fn settle(&mut self) {
        match self {
            States::File(states) => _ = states.drain(..states.len() - 1),
            States::Dir(states) => _ = states.drain(..states.len() - 1),
        }
    }
}

impl Remains {
    pub fn write_to(&self, path: &Path) {
        match self {
            Remains::File(bytes) => fs::write(path, bytes).unwrap(),
            Remains::Dir(children) => {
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
