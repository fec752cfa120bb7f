//! Starts and stops the store's three threads: appender, flusher and maintenance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use gantry_config::{BrokerConfig, FlushDiskType};
use gantry_failover::Event;
use gantry_store::{Flusher, Maintenance, Reader, Writer};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Appender, Desk, Job, Log, Marks, QUEUED_BYTES};
use crate::consumers::{Arrivals, Commits};
use crate::metrics::Counts;
use crate::role::{Standing, set};
use crate::setup;
use crate::stats::Stats;

const TENDING_INTERVAL: Duration = Duration::from_millis(100);
const WRITEBACK_INTERVAL: Duration = Duration::from_millis(10);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Threads {
    desk: Arc<Desk>,
    stopping: Arc<AtomicBool>,
    standing: Arc<Standing>,
    appender: JoinHandle<Writer>,
    flusher: JoinHandle<()>,
    maintenance: JoinHandle<Maintenance>,
}

pub fn start(
    config: &Arc<BrokerConfig>,
    (writer, reader, flusher, maintenance): (Writer, Reader, Flusher, Maintenance),
    standing: Arc<Standing>,
    arrivals: Arc<Arrivals>,
    commits: Arc<Commits>,
    stats: Arc<Stats>,
    counts: Arc<Counts>,
) -> Result<(Log, Threads)> {
    let marks = Arc::new(Marks::default());
    set(&marks.end, reader.end());
    set(&marks.held, reader.end());
    set(&marks.topics_version, reader.catalog().topics_version());
    let stopping = Arc::new(AtomicBool::new(false));
    let chores = || Chores { standing: standing.clone(), marks: marks.clone(), stopping: stopping.clone() };

    let flusher = Arc::new(Mutex::new(flusher));
    let interval = (config.flush_disk_type == FlushDiskType::AsyncFlush).then_some(config.flush_interval_commit_log);
    let flusher_thread = spawn("flusher", {
        let (chores, flusher, reader) = (chores(), flusher.clone(), reader.clone());
        move || chores.flush(&flusher, interval, &reader, &counts)
    })?;
    let maintenance = spawn("maintenance", {
        let (chores, config) = (chores(), config.clone());
        move || chores.run_once(maintenance, &config)
    })?;

    let appender = Appender {
        writer,
        reader: reader.clone(),
        flusher,
        sync_flusher: interval.is_none().then(|| flusher_thread.thread().clone()),
        standing: standing.clone(),
        arrivals,
        commits,
        stats,
        marks: marks.clone(),
        term: None,
    };
    let desk = Arc::new(Desk::new(appender));
    let appender = spawn("appender", {
        let desk = desk.clone();
        move || desk.run()
    })?;

    let room = Arc::new(Semaphore::new(QUEUED_BYTES));
    let log = Log { non_blocking_reader: reader.without_waiting(), reader, desk: desk.clone(), room, marks };
    Ok((log, Threads { desk, stopping, standing, appender, flusher: flusher_thread, maintenance }))
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).with_context(|| format!("cannot start the {name} thread"))
}

impl Threads {
    /// Finishes what is queued and closes the store cleanly. Waits for the disk.
    pub fn stop(self) -> Result<()> {
        self.desk.hand_in(Job::Stop);
        let writer = join(self.appender)?;
        self.stopping.store(true, Ordering::Relaxed);
        join(self.flusher)?;
        Ok(join(self.maintenance)?.close(writer, self.standing.confirmed())?)
    }
}

fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.thread().unpark();
    thread.join().map_err(|_| anyhow!("one of the store's threads panicked"))
}

struct Chores {
    standing: Arc<Standing>,
    marks: Arc<Marks>,
    stopping: Arc<AtomicBool>,
}

impl Chores {
    /// Flushes at each `interval` or, without one, whenever the appender has written. All that arrives during one
    /// sync shares the next, which is the whole of group commit.
    fn flush(&self, flusher: &Mutex<Flusher>, interval: Option<Duration>, reader: &Reader, counts: &Counts) {
        while !self.stopping.load(Ordering::Relaxed) {
            interval.map_or_else(thread::park, |interval| self.write_back_for(interval, flusher, reader));
            let flusher = flusher.lock();
            let began = (reader.flushed() < reader.end()).then(Instant::now);
            match flusher.flush() {
                Ok(end) if interval.is_none() => {
                    // The sync may have caught a write that the appender has yet to announce.
                    self.standing.raise_all(&[Event::Appended(end), Event::Held(end)]);
                    set(&self.marks.held, end);
                }
                Ok(_) => {}
                Err(error) => return self.marks.fail(error),
            }
            began.inspect(|began| counts.sync(began.elapsed()));
        }
    }

    /// Keeps the disk busy with small writes until the next flush is due, and sleeps longer while the log stands still.
    fn write_back_for(&self, interval: Duration, flusher: &Mutex<Flusher>, reader: &Reader) {
        let (due, mut pause) = (Instant::now() + interval, WRITEBACK_INTERVAL);
        while let Some(left) = due.checked_duration_since(Instant::now())
            && !self.stopping.load(Ordering::Relaxed)
        {
            let end = reader.end();
            thread::park_timeout(pause.min(left));
            flusher.lock().write_back();
            pause = if reader.end() == end { 4 * pause } else { WRITEBACK_INTERVAL };
        }
    }

    fn run_once(&self, mut maintenance: Maintenance, config: &BrokerConfig) -> Maintenance {
        let mut complained: Option<Instant> = None;
        while !self.stopping.load(Ordering::Relaxed) {
            let mut retention = setup::retention(config);
            if self.marks.expiring_until.lock().is_some_and(|until| Instant::now() < until) {
                retention.hours = (0..24).collect();
            }
            let reclaimed = self.marks.check(maintenance.reclaim(&retention, self.standing.confirmed()));
            thread::park_timeout(TENDING_INTERVAL);
            if let Err(error) = self.marks.check(maintenance.run_once(self.standing.confirmed())).and(reclaimed)
                && complained.is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL)
            {
                complained = Some(Instant::now());
                tracing::warn!(%error, "the store's upkeep failed, and will be tried again");
            }
        }
        maintenance
    }
}
