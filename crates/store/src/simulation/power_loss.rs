//! Seeded histories of a store under SYNC_FLUSH on a [`Device`] whose power fails at any moment, recovery included.

use std::time::{Duration, Instant};

use fastrand::Rng;
use gantry_failover::Stamp;
use gantry_model::{LogOffset, QueueOffset};
use tempfile::TempDir;

use super::device::{Device, IgnoredSyncs, Surviving};
use super::expected::Expected;
use super::{FILE_SIZE, check_after_power_loss, one_file, options, random_event, scratch, write};
use crate::{KeptOffset, Store};

const STEPS: usize = 40;

struct History {
    rng: Rng,
    dir: TempDir,
    device: Device,
    is_ignored: IgnoredSyncs,
    expected: Expected,
    now: Instant,
}

/// Runs one history, up to the first promise that it breaks.
fn live(seed: u64, is_ignored: IgnoredSyncs) -> Result<(), String> {
    let dir = scratch();
    let device = Device::new(dir.path(), seed, is_ignored);
    let (rng, expected) = (Rng::with_seed(seed), Expected::default());
    let mut history = History { rng, dir, device, is_ignored, expected, now: Instant::now() };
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
            6..8 => self.expected.flushed = self.attempt(|| store.flusher.flush())?,
            8..10 => {
                self.now += Duration::from_secs(self.rng.choice([0, 6, 31]).unwrap());
                let (now, confirmed) = (self.now, self.expected.flushed);
                self.attempt(|| store.maintenance.run_once_at(now, confirmed))?;
            }
            10 => self.cut(&mut store)?,
            11 => self.persist(&mut store)?,
            12 => {
                let (end, Store { maintenance, writer, .. }) = (store.reader.end(), store);
                self.attempt(|| maintenance.close(writer, end))?;
                self.expected.flushed = end;
                self.check_now()?;
                return self.open();
            }
            // Only the process dies, and the next one inherits its unsynced writes.
            13 => {
                drop(store);
                return self.open();
            }
            14 => {
                let confirmed = self.expected.flushed;
                self.expected.expirable = confirmed;
                self.attempt(|| store.maintenance.reclaim(&one_file(), confirmed))?;
            }
            _ => {
                drop(store);
                let surviving = self.device.lose_power();
                self.dir = scratch();
                surviving.write_to(self.dir.path());
                self.device = Device::new(self.dir.path(), self.rng.u64(..), self.is_ignored);
                return self.open();
            }
        }
        self.check_now().map(|()| store)
    }

    fn open(&mut self) -> Result<Store, String> {
        let options = options(self.dir.path(), Some(self.device.hook()));
        let store = self.attempt(|| crate::open(options))?;
        self.expected.check(&store, &self.dir.path().join("store"))?;
        self.expected.ends_at(store.reader.end());
        self.expected.store_id = Some(store.identity.store_id());
        self.check_now().map(|()| store)
    }

    fn write(&mut self, store: &mut Store) -> Result<(), String> {
        let event = random_event(&mut self.rng);
        let (end, failures) = self.device.run(|| write(store, &event));
        self.expected.events.push((end.map_err(|error| error.to_string())?, event));
        failures.iter().try_for_each(|surviving| self.check(surviving))
    }

    /// As a slave does, whose new master lacks its last records.
    fn cut(&mut self, store: &mut Store) -> Result<(), String> {
        let ends = self.expected.events.iter().rev().take(20).map(|&(end, _)| end);
        let ends = ends.filter(|&end| end > store.reader.start()).collect::<Vec<_>>();
        let offset = self.rng.choice(ends).filter(|_| self.rng.u8(..8) > 0).unwrap_or(LogOffset::ZERO);
        self.expected.flushed = self.attempt(|| store.flusher.flush())?;
        self.expected.begin_cut(offset, store.reader.start());
        self.attempt(|| {
            if offset == LogOffset::ZERO {
                store.writer.restart_at(LogOffset::ZERO, FILE_SIZE)
            } else {
                store.writer.cut(offset)
            }
        })?;
        self.expected.ends_at(offset);
        Ok(())
    }

    /// The two promises that are not in the log.
    fn persist(&mut self, store: &mut Store) -> Result<(), String> {
        let next = self.expected.epoch + 1;
        self.attempt(|| store.identity.persist(Stamp { epoch: next, version: 0 }))?;
        self.expected.epoch = next;
        let kept = KeptOffset {
            group: "G".into(),
            topic: "A".into(),
            queue: 0,
            offset: QueueOffset(next),
            at: LogOffset::ZERO,
        };
        self.attempt(|| store.kept_offsets.save(&[kept]))?;
        self.expected.kept_offset = next;
        Ok(())
    }

    /// Whenever the power fails during `work`, what was promised before it must hold.
    fn attempt<T>(&mut self, work: impl FnOnce() -> crate::Result<T>) -> Result<T, String> {
        let (outcome, failures) = self.device.run(work);
        failures.iter().try_for_each(|surviving| self.check(surviving))?;
        outcome.map_err(|error| error.to_string())
    }

    fn check_now(&mut self) -> Result<(), String> {
        let surviving = self.device.lose_power();
        self.check(&surviving)
    }

    fn check(&self, surviving: &Surviving) -> Result<(), String> {
        check_after_power_loss(surviving, &self.expected)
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
fn no_sync_that_a_guarantee_rests_on_can_be_removed_unnoticed() {
    let syncs: [(&str, IgnoredSyncs); 9] = [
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
    for (what, is_ignored) in syncs {
        let seed = (0..30).find(|&seed| live(seed, is_ignored).is_err());
        // With them, the same history must hold.
        live(seed.unwrap_or_else(|| panic!("nothing broke without the syncs of {what}")), |_| false).unwrap();
    }
}
