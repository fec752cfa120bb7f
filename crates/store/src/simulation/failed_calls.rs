//! Fails each disk call of a workload in turn. The store must go on, or stop and reopen with all it had synced.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gantry_failover::Stamp;
use gantry_model::{LogOffset, QueueOffset};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::device::Device;
use super::expected::{Event, Expected, View};
use super::{FILE_SIZE, check_after_power_loss, one_file, options, random_event, scratch, write};
use crate::{DiskHook, Error, KeptOffset, Options, Result, Store};

/// One run in so many also loses power after the failure, since that makes it much slower.
const RUNS_PER_POWER_LOSS: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Failure {
    /// One call fails.
    Glitch,
    /// Every call fails from then on, until the store's own call has returned.
    Outage(ErrorKind),
}

#[derive(Default)]
struct Injector {
    is_armed: bool,
    calls: usize,
    /// The call that failed first.
    failed: Option<String>,
    is_failing: bool,
}

struct Run {
    options: Options,
    injector: Arc<Mutex<Injector>>,
    device: Option<Device>,
    store: Option<Store>,
    expected: Expected,
    now: Instant,
    _dir: TempDir,
}

impl Run {
    fn new(call: usize, failure: Failure) -> Run {
        let (dir, injector) = (scratch(), Arc::new(Mutex::new(Injector::default())));
        let device = call.is_multiple_of(RUNS_PER_POWER_LOSS).then(|| Device::new(dir.path(), call as u64, |_| false));
        let (shared, watcher) = (injector.clone(), device.clone());
        let hook = DiskHook::new(move |op, path| {
            let mut injector = shared.lock();
            injector.calls += usize::from(injector.is_armed);
            let begins = injector.is_armed && injector.calls == call + 1;
            if begins {
                (injector.failed, injector.is_failing) = (Some(format!("{op:?} of {}", path.display())), true);
            }
            match failure {
                Failure::Glitch if begins => return Err(ErrorKind::Other.into()),
                Failure::Outage(kind) if injector.is_failing => return Err(kind.into()),
                _ => watcher.iter().for_each(|device| device.before(op, path)),
            }
            Ok(())
        });
        let (options, expected) = (options(dir.path(), Some(hook)), Expected::default());
        Run { options, injector, device, store: None, expected, now: Instant::now(), _dir: dir }
    }

    fn store(&mut self) -> &mut Store {
        self.store.as_mut().unwrap()
    }

    /// Runs one of the store's calls, and then `note` with what it returned. After the failure, checks the store.
    fn step<T>(&mut self, call: impl FnOnce(&mut Run) -> Result<T>, note: impl FnOnce(&mut Expected, T)) {
        self.injector.lock().is_armed = true;
        let outcome = call(self);
        let has_failed = {
            let mut injector = self.injector.lock();
            injector.is_armed = false;
            std::mem::take(&mut injector.is_failing)
        };
        let error = outcome.map(|value| note(&mut self.expected, value)).err();
        self.require(error.filter(|_| !has_failed).map_or(Ok(()), |error| Err(error.to_string())));
        if !has_failed {
            return;
        }
        if let Some(device) = &self.device {
            self.require(check_after_power_loss(&device.lose_power(), &self.expected));
        }
        // Not every call that stops the store has an error to return.
        let is_running =
            |store: &Store| !matches!(store.reader.queue_bounds("A", 0, LogOffset::ZERO), Err(Error::Stopped(_)));
        if self.store.as_ref().is_some_and(is_running) {
            self.check();
        } else {
            self.reopen();
        }
    }

    fn reopen(&mut self) {
        self.store = None;
        let open = |run: &mut Run| crate::open(run.options.clone()).map(|store| run.store = Some(store));
        self.step(open, |_, ()| ());
        self.check();
        let (end, id) = (self.store().reader.end(), self.store().identity.store_id());
        self.expected.ends_at(end);
        self.expected.store_id = Some(id);
    }

    fn check(&self) {
        let store = self.store.as_ref().unwrap();
        self.require(store.reader.damage().map_or(Ok(()), |damage| Err(format!("false damage: {damage}"))));
        self.require(self.expected.check(store, &self.options.root));
    }

    fn require(&self, outcome: Result<(), String>) {
        if let Err(broken) = outcome {
            let Injector { calls, failed, .. } = &*self.injector.lock();
            panic!("after {calls} calls, of which {failed:?} failed: {broken}");
        }
    }

    fn flush_and_maintain(&mut self) {
        self.step(|run| run.store().flusher.flush(), |expected, flushed| expected.flushed = flushed);
        self.now += Duration::from_secs(31);
        let (now, confirmed) = (self.now, self.expected.flushed);
        self.step(|run| run.store().maintenance.run_once_at(now, confirmed), |_, ()| ());
        self.expected.expirable = self.expected.expirable.max(confirmed);
        self.step(|run| run.store().maintenance.reclaim(&one_file(), confirmed), |_, ()| ());
        self.step(|run| View::of(run.store()), |_, _| ());
    }

    fn close_and_reopen(&mut self) {
        let Store { maintenance, writer, reader, .. } = self.store.take().unwrap();
        self.step(|_| maintenance.close(writer, reader.end()), |expected, ()| expected.flushed = reader.end());
        self.reopen();
    }

    fn write(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            let noted = event.clone();
            self.step(|run| write(run.store(), &event), |expected, end| expected.events.push((end, noted)));
        }
    }
}

fn events(seed: u64, count: usize) -> impl Iterator<Item = Event> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || random_event(&mut rng)).take(count)
}

fn fail_each_call(workload: impl Fn(&mut Run)) {
    for failure in [Failure::Glitch, Failure::Outage(ErrorKind::Other), Failure::Outage(ErrorKind::StorageFull)] {
        let is_reached = |&call: &usize| {
            let mut run = Run::new(call, failure);
            run.reopen();
            workload(&mut run);
            run.injector.lock().failed.is_some()
        };
        let calls = (0..).take_while(is_reached).count();
        assert!(calls > 200, "the workload made only {calls} calls");
    }
}

#[test]
fn a_master_survives_the_failure_of_any_disk_call() {
    fail_each_call(|run| {
        run.write(events(1, 20));
        run.flush_and_maintain();
        run.write([Event::Deleted("A")].into_iter().chain(events(2, 4)));
        run.step(|run| run.store().identity.persist(Stamp { epoch: 1, version: 0 }), |expected, ()| expected.epoch = 1);
        let kept =
            KeptOffset { group: "G".into(), topic: "A".into(), queue: 0, offset: QueueOffset(1), at: LogOffset::ZERO };
        run.step(|run| run.store().kept_offsets.save(&[kept]), |expected, ()| expected.kept_offset = 1);
        run.reopen();
        run.close_and_reopen();
    });
}

#[test]
fn a_slave_survives_the_failure_of_any_disk_call() {
    let dir = scratch();
    let mut master = crate::open(options(dir.path(), None)).unwrap();
    let written: Vec<_> = events(3, 45).map(|event| (write(&mut master, &event).unwrap(), event)).collect();
    let (master, cut_at) = (&master.reader, written[written.len() - 4].0);
    assert!(cut_at > LogOffset(2 * FILE_SIZE));

    let catch_up = |run: &mut Run| {
        while run.store().reader.end() < master.end() {
            let offset = run.store().reader.end();
            let chunk = master.read_log(offset, 3000).unwrap();
            run.expected.events = written.clone();
            run.step(|run| run.store().writer.copy(offset, &chunk.bytes, |_| ()), |_, _| ());
        }
    };
    fail_each_call(|run| {
        run.expected.expirable = LogOffset(FILE_SIZE);
        run.step(|run| run.store().writer.restart_at(LogOffset(FILE_SIZE), FILE_SIZE), |_, ()| ());
        catch_up(run);
        run.flush_and_maintain();
        let start = run.store().reader.start();
        run.expected.begin_cut(cut_at, start);
        run.step(|run| run.store().writer.cut(cut_at), |expected, ()| expected.ends_at(cut_at));
        catch_up(run);
        run.check();
    });
}
