//! Seeded histories of a store under SYNC_FLUSH on a [`Device`] whose power fails at any moment, recovery included.

pub(crate) mod device;
mod promise;

use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gantry_failover::Stamp;
use gantry_model::record::Draft;
use gantry_model::settings::TopicConfig;
use tempfile::TempDir;

use self::device::{Deafness, Device, Remains};
use self::promise::{Event, Promise, QUEUES, TOPICS};
use crate::{Change, Commit, FlushMode, IndexShape, KeptOffset, Options, Retention, Store};

const STEPS: usize = 40;
const FILE_SIZE: u64 = 8192;

struct History {
    rng: Rng,
    dir: TempDir,
    device: Device,
    is_deaf_to: Deafness,
    promise: Promise,
    now: Instant,
}

fn options(dir: &Path) -> Options {
    let (flush_mode, index) = (FlushMode::Sync, Some(IndexShape { slots: 7, entries: 50 }));
    Options { log_file_size: FILE_SIZE, queue_file_size: 100, index, flush_mode, ..Options::new(dir.join("store")) }
}

fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

/// Runs one history, up to the first promise that it breaks.
fn live(seed: u64, is_deaf_to: Deafness) -> Result<(), String> {
    let dir = scratch();
    let device = Device::new(dir.path(), seed, is_deaf_to);
    let (rng, promise) = (Rng::with_seed(seed), Promise::default());
    let mut history = History { rng, dir, device, is_deaf_to, promise, now: Instant::now() };
    let mut store = history.open()?;
    for step in 0..STEPS {
        store = history.step(store).map_err(|broken| format!("seed {seed}, step {step}: {broken}"))?;
    }
    Ok(())
}

impl History {
    fn step(&mut self, mut store: Store) -> Result<Store, String> {
        match self.rng.u8(..17) {
            0..6 => (0..self.rng.u8(1..8)).try_for_each(|_| self.write(&mut store))?,
            6..8 => self.promise.flushed = self.attempt(|| store.flusher.flush())?,
            8..10 => {
                self.now += Duration::from_secs(self.rng.choice([0, 6, 31]).unwrap());
                let (now, confirmed) = (self.now, self.promise.flushed);
                self.attempt(|| store.maintenance.tend_at(now, confirmed))?;
            }
            10 => self.cut(&mut store)?,
            11 => self.persist(&mut store)?,
            12 => {
                let (end, Store { maintenance, writer, .. }) = (store.reader.end(), store);
                self.attempt(|| maintenance.close(writer, end))?;
                self.promise.flushed = end;
                self.check_now()?;
                return self.open();
            }
            // Only the process dies, and the next one inherits its unsynced writes.
            13 => {
                drop(store);
                return self.open();
            }
            14 => {
                let retention =
                    Retention { max_bytes: Some(FILE_SIZE), refuse_above_percent: 100, ..Retention::default() };
                let confirmed = self.promise.flushed;
                self.promise.expirable = confirmed;
                self.attempt(|| store.maintenance.reclaim(&retention, confirmed))?;
            }
            _ => {
                drop(store);
                let remains = self.device.lose_power();
                self.dir = scratch();
                remains.write_to(self.dir.path());
                self.device = Device::new(self.dir.path(), self.rng.u64(..), self.is_deaf_to);
                return self.open();
            }
        }
        self.check_now().map(|()| store)
    }

    fn open(&mut self) -> Result<Store, String> {
        let options = options(self.dir.path());
        let store = self.attempt(|| crate::open(options))?;
        self.promise.check(&store, &self.dir.path().join("store"))?;
        self.promise.ends_at(store.reader.end());
        self.promise.store_id = Some(store.identity.store_id());
        self.check_now().map(|()| store)
    }

    fn write(&mut self, store: &mut Store) -> Result<(), String> {
        let rng = &mut self.rng;
        let (topic, queue) = (rng.choice(TOPICS).unwrap(), rng.u32(..QUEUES));
        let (event, change) = match rng.u8(..30) {
            0 => (Event::Deleted(topic), Change::DeleteTopic { name: topic.into() }),
            1..4 => (Event::Created(topic), Change::PutTopic(TopicConfig::new(topic, QUEUES))),
            4..10 => {
                let offset = rng.u64(1..100);
                let commit = Commit { group: "G".into(), topic: topic.into(), queue, offset };
                (Event::Committed(topic, queue, offset), Change::Offsets(vec![commit]))
            }
            _ => {
                let (body, mut record) = (rng.u32(..).to_string().repeat(rng.usize(1..100)), Vec::new());
                let draft = Draft::new(topic, queue, body.as_bytes(), ([127, 0, 0, 1], 1).into());
                Draft { properties: "KEYS\u{1}key\u{2}", ..draft }.encode(&mut record).unwrap();
                let append = || store.writer.append(&mut [record], |_| ()).remove(0).map(|appended| appended.end);
                return self.record(Event::Sent(topic, queue, body), append);
            }
        };
        self.record(event, || store.writer.record(&change))
    }

    fn record(&mut self, event: Event, write: impl FnOnce() -> crate::Result<u64>) -> Result<(), String> {
        let (end, failures) = self.device.run(write);
        self.promise.events.push((end.map_err(|error| error.to_string())?, event));
        failures.iter().try_for_each(|remains| self.check(remains))
    }

    /// As a slave does, whose new master lacks its last records.
    fn cut(&mut self, store: &mut Store) -> Result<(), String> {
        let ends = self.promise.events.iter().rev().take(20).map(|&(end, _)| end);
        let ends = ends.filter(|&end| end > store.reader.start()).collect::<Vec<_>>();
        let offset = self.rng.choice(ends).filter(|_| self.rng.u8(..8) > 0).unwrap_or(0);
        self.promise.flushed = self.attempt(|| store.flusher.flush())?;
        self.promise.begin_cut(offset, store.reader.start());
        self.attempt(|| if offset == 0 { store.writer.restart_at(0, FILE_SIZE) } else { store.writer.cut(offset) })?;
        self.promise.ends_at(offset);
        Ok(())
    }

    /// The two promises that are not in the log.
    fn persist(&mut self, store: &mut Store) -> Result<(), String> {
        let next = self.promise.epoch + 1;
        self.attempt(|| store.identity.persist(Stamp { epoch: next, version: 0 }))?;
        self.promise.epoch = next;
        let kept = KeptOffset { group: "G".into(), topic: "A".into(), queue: 0, offset: next, at: 0 };
        self.attempt(|| store.kept_offsets.save(&[kept]))?;
        self.promise.kept_offset = next;
        Ok(())
    }

    /// Whenever the power fails during `work`, what was promised before it must hold.
    fn attempt<T>(&mut self, work: impl FnOnce() -> crate::Result<T>) -> Result<T, String> {
        let (outcome, failures) = self.device.run(work);
        failures.iter().try_for_each(|remains| self.check(remains))?;
        outcome.map_err(|error| error.to_string())
    }

    fn check_now(&mut self) -> Result<(), String> {
        let remains = self.device.lose_power();
        self.check(&remains)
    }

    fn check(&self, remains: &Remains) -> Result<(), String> {
        let dir = scratch();
        remains.write_to(dir.path());
        let options = options(dir.path());
        let store = crate::open(options.clone()).map_err(|error| format!("the store does not open: {error}"))?;
        self.promise.check(&store, &options.root)
    }
}

#[test]
fn whenever_the_power_fails_all_that_was_flushed_is_kept() {
    for seed in 0..std::env::var("GANTRY_STORE_SEEDS").map_or(8, |count| count.parse().unwrap()) {
        live(seed, |_| false).unwrap();
    }
}

/// The histories must be able to fail. Syncs of queues and the snapshot are not here, since the log can replace those.
#[test]
fn no_sync_that_a_promise_rests_on_can_be_removed_unnoticed() {
    let syncs: [(&str, Deafness); 9] = [
        ("log files", |path| path.starts_with("store/commitlog/")),
        ("the log's directory", |path| path == "store/commitlog"),
        ("the store's directory", |path| path == "store"),
        ("the directory above the store", str::is_empty),
        ("the identity", |path| path.contains("identity.json")),
        ("the marks", |path| path.contains("marks")),
        ("kept offsets", |path| path.contains("kept-offsets.json")),
        ("a diverged tail's log", |path| path.starts_with("store/diverged/.draft/0")),
        ("the list of diverged tails", |path| path == "store/diverged"),
    ];
    for (what, is_deaf_to) in syncs {
        let seed = (0..30).find(|&seed| live(seed, is_deaf_to).is_err());
        // With them, the same history must hold.
        live(seed.unwrap_or_else(|| panic!("nothing broke without the syncs of {what}")), |_| false).unwrap();
    }
}
