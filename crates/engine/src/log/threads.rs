//! Starts and stops the store's three threads: appender, flusher and maintenance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use gantry_config::{BrokerConfig, FlushDiskType};
use gantry_failover::Event;
use gantry_store::{Flusher, Maintenance, Reader, Retention, Writer};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::appender::Appender;
use super::coalescing::Coalescer;
use super::handle::{Log, QUEUED_BYTES};
use super::published::Published;
use super::queue::{AppendQueue, Job};
use crate::offsets::{Arrivals, Commits};
use crate::role::RoleState;
use crate::stats::Stats;
use crate::task::{LastFailure, set};

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(100);
const WRITEBACK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Threads {
    queue: Arc<AppendQueue>,
    stopping: Arc<AtomicBool>,
    role_state: Arc<RoleState>,
    appender: JoinHandle<Writer>,
    flusher: JoinHandle<()>,
    maintenance: JoinHandle<Maintenance>,
}

pub fn start(
    config: &Arc<BrokerConfig>,
    (writer, reader, flusher, maintenance): (Writer, Reader, Flusher, Maintenance),
    role_state: Arc<RoleState>,
    arrivals: Arc<Arrivals>,
    commits: Arc<Commits>,
    stats: Arc<Stats>,
) -> Result<(Log, Threads)> {
    let published = Arc::new(Published::default());
    set(&published.end, reader.end());
    set(&published.held, reader.end());
    set(&published.topics_version, reader.catalog().topics_version());
    let stopping = Arc::new(AtomicBool::new(false));
    let upkeep = || Upkeep { role_state: role_state.clone(), published: published.clone(), stopping: stopping.clone() };

    let flusher = Arc::new(Mutex::new(flusher));
    let interval = (config.flush_disk_type == FlushDiskType::AsyncFlush).then_some(config.flush_interval_commit_log);
    let flusher_thread = spawn("flusher", {
        let (upkeep, flusher, reader, stats) = (upkeep(), flusher.clone(), reader.clone(), stats.clone());
        move || upkeep.flush(&flusher, interval, &reader, &stats)
    })?;
    let maintenance = spawn("maintenance", {
        let (upkeep, config) = (upkeep(), config.clone());
        move || upkeep.maintain(maintenance, &config)
    })?;

    let appender = Appender {
        writer,
        reader: reader.clone(),
        flusher,
        sync_flusher: interval.is_none().then(|| flusher_thread.thread().clone()),
        role_state: role_state.clone(),
        arrivals,
        commits,
        stats,
        published: published.clone(),
        term: None,
    };
    let coalescer = Arc::new(Coalescer::new(config.gantry_coalesce));
    let queue = Arc::new(AppendQueue::new(appender, coalescer.clone()));
    let appender = spawn("appender", {
        let queue = queue.clone();
        move || queue.run()
    })?;

    let room = Arc::new(Semaphore::new(QUEUED_BYTES));
    let (non_blocking_reader, recent_sends) = (reader.without_waiting(), Arc::default());
    let log = Log { reader, coalescer, recent_sends, non_blocking_reader, queue: queue.clone(), room, published };
    Ok((log, Threads { queue, stopping, role_state, appender, flusher: flusher_thread, maintenance }))
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).with_context(|| format!("cannot start the {name} thread"))
}

impl Threads {
    /// Finishes what is queued and closes the store cleanly. Waits for the disk.
    pub fn stop(self) -> Result<()> {
        self.queue.push(Job::Stop);
        let writer = join(self.appender)?;
        self.stopping.store(true, Ordering::Relaxed);
        join(self.flusher)?;
        Ok(join(self.maintenance)?.close(writer, self.role_state.confirmed())?)
    }
}

fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.thread().unpark();
    thread.join().map_err(|_| anyhow!("one of the store's threads panicked"))
}

struct Upkeep {
    role_state: Arc<RoleState>,
    published: Arc<Published>,
    stopping: Arc<AtomicBool>,
}

impl Upkeep {
    /// Flushes at each `interval` or, without one, whenever the appender has written. All that arrives during one
    /// sync shares the next, which is the whole of group commit.
    fn flush(&self, flusher: &Mutex<Flusher>, interval: Option<Duration>, reader: &Reader, stats: &Stats) {
        while !self.stopping.load(Ordering::Relaxed) {
            interval.map_or_else(thread::park, |interval| self.write_back_for(interval, flusher, reader));
            let flusher = flusher.lock();
            let began = (reader.flushed() < reader.end()).then(Instant::now);
            match flusher.flush() {
                Ok(end) if interval.is_none() => {
                    // The sync may have caught a write that the appender has yet to announce.
                    self.role_state.raise_all(&[Event::Appended(end.0), Event::Held(end.0)]);
                    set(&self.published.held, end);
                }
                Ok(_) => {}
                Err(error) => return self.published.fail(error),
            }
            began.inspect(|began| stats.count_sync(began.elapsed()));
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

    fn maintain(&self, mut maintenance: Maintenance, config: &BrokerConfig) -> Maintenance {
        let mut failure = LastFailure::default();
        while !self.stopping.load(Ordering::Relaxed) {
            let mut retention = retention(config);
            if self.published.expiring_until.lock().is_some_and(|until| Instant::now() < until) {
                retention.hours = (0..24).collect();
            }
            let reclaimed = self.published.check(maintenance.reclaim(&retention, self.role_state.confirmed()));
            thread::park_timeout(MAINTENANCE_INTERVAL);
            let outcome = self.published.check(maintenance.run_once(self.role_state.confirmed())).and(reclaimed);
            if let Some(error) = failure.if_new(&outcome) {
                tracing::warn!(error, "the store's upkeep failed, and will be tried again");
            }
        }
        maintenance
    }
}

/// The retention settings as they stand now, since these keys can change while the broker runs.
pub fn retention(config: &BrokerConfig) -> Retention {
    let keys = config.retention.get();
    Retention {
        max_age: keys.file_reserved_time,
        hours: keys.delete_when,
        hurry_above_percent: keys.disk_max_used_space_ratio,
        max_bytes: Some(keys.gantry_max_log_bytes).filter(|&bytes| bytes > 0),
        drop_above_percent: keys.clean_file_forcibly_enable.then_some(keys.disk_space_clean_forcibly_ratio),
        refuse_above_percent: keys.disk_space_warning_level_ratio,
    }
}
