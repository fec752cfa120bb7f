//! Where jobs wait for the [`Appender`], and who runs them.
//!
//! Its own thread runs all that may be slow. But waking that thread, and being woken by it, costs more than a small
//! write to the page cache. So while the disk keeps up, a task among the connections makes such writes inline.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use gantry_store::{PopChange, Writer};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::appender::Appender;
use super::coalescing::Coalescer;
use super::pop::PopWrite;
use super::written::Append;

/// The most that one write gathers, so that the first batch's flush and replication can start.
const GATHERED_BYTES: usize = 1 << 20;
/// More than this is worth a second core.
const MAX_INLINE_BYTES: usize = 16 << 10;
/// While requests are coalesced the first core has time, and a reply from the second would wait for the next round.
const MAX_COALESCED_INLINE_BYTES: usize = 256 << 10;
/// An inline write that takes this long has waited for the disk, and the next ones are left to the thread.
const SLOW: Duration = Duration::from_millis(5);
/// For this many times as long as it took, so that a slow disk holds clients up for a small share of their time.
const BACKOFF_FACTOR: u32 = 50;
const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub(super) type Call = Box<dyn FnOnce(&mut Appender) + Send>;

pub(super) enum Job {
    Append(Append),
    Pop(PopWrite),
    /// Appends about `bytes` that follow from stored messages. Sends that come later may overtake it.
    Derived {
        bytes: usize,
        call: Call,
    },
    Call(Call),
    Stop,
}

impl Job {
    /// `None` for a job that is not written together with others.
    fn bytes(&self) -> Option<usize> {
        match self {
            Self::Append(batch) => Some(batch.bytes.len()),
            Self::Pop(write) => Some(write.changes.iter().map(PopChange::size).sum()),
            Self::Derived { bytes, .. } => Some(*bytes),
            Self::Call(_) | Self::Stop => None,
        }
    }
}

/// The jobs that are written together.
#[derive(Default)]
struct Gathered {
    batches: Vec<Append>,
    pop: Vec<PopWrite>,
    derived: Vec<Call>,
}

impl Gathered {
    /// Gives back a job of another kind.
    fn add(&mut self, job: Job) -> Option<Job> {
        match job {
            Job::Append(batch) => self.batches.push(batch),
            Job::Pop(write) => self.pop.push(write),
            Job::Derived { call, .. } => self.derived.push(call),
            other => return Some(other),
        }
        None
    }

    fn write(&mut self, appender: &mut Appender) {
        appender.append(&mut self.batches);
        appender.write_pop(&mut self.pop);
        self.derived.drain(..).for_each(|call| call(appender));
    }
}

/// Jobs leave the queue only under the appender's lock, so none overtakes a [`Job::Call`], nor one of its own kind.
pub(super) struct AppendQueue {
    /// `None` once the appender has stopped. Sends hold room in it, and every other job has a caller that waits.
    jobs: Mutex<Option<VecDeque<Job>>>,
    appender: Mutex<Option<Appender>>,
    thread: Condvar,
    task: Notify,
    coalescer: Arc<Coalescer>,
}

impl AppendQueue {
    pub fn new(appender: Appender, coalescer: Arc<Coalescer>) -> Self {
        let (jobs, appender) = (Mutex::new(Some(VecDeque::new())), Mutex::new(Some(appender)));
        Self { jobs, appender, thread: Condvar::new(), task: Notify::new(), coalescer }
    }

    pub fn push(&self, job: Job) {
        let may_be_inline = matches!(job, Job::Append(_) | Job::Pop(_) | Job::Derived { .. });
        if let Some(jobs) = &mut *self.jobs.lock() {
            jobs.push_back(job);
        }
        if may_be_inline {
            self.task.notify_one();
        } else {
            self.thread.notify_one();
        }
    }

    /// The thread's work, until [`Job::Stop`].
    pub fn run(&self) -> Writer {
        let mut gathered = Gathered::default();
        loop {
            self.thread.wait_while(&mut self.jobs.lock(), |jobs| jobs.as_ref().is_some_and(VecDeque::is_empty));
            let mut guard = self.appender.lock();
            let appender = guard.as_mut().expect("only this thread takes the appender");
            let other = self.gather(&mut gathered);
            gathered.write(appender);
            match other {
                Some(Job::Call(call)) => call(appender),
                Some(Job::Stop) => {
                    let unserved = self.jobs.lock().take();
                    drop(unserved);
                    return guard.take().expect("it was just used").writer;
                }
                _ => {}
            }
        }
    }

    /// The task's work. It must run on the connections' threads.
    pub async fn write_inline(&self) {
        let (mut gathered, mut inline_again_at) = (Gathered::default(), Instant::now());
        loop {
            self.task.notified().await;
            let_ready_tasks_run().await;
            let began = Instant::now();
            if began < inline_again_at || !self.try_write(&mut gathered) {
                self.thread.notify_one();
            } else if began.elapsed() > SLOW {
                inline_again_at = Instant::now() + MAX_BACKOFF.min(BACKOFF_FACTOR * began.elapsed());
            }
        }
    }

    /// False if the jobs are for the thread.
    fn try_write(&self, gathered: &mut Gathered) -> bool {
        let mut guard = self.appender.try_lock();
        let Some(Some(appender)) = guard.as_deref_mut() else { return false };
        {
            let mut jobs = self.jobs.lock();
            let bytes: Option<usize> = jobs.iter().flatten().map(Job::bytes).sum();
            let limit = if self.coalescer.take_spare_time() { MAX_COALESCED_INLINE_BYTES } else { MAX_INLINE_BYTES };
            if bytes.is_none_or(|bytes| bytes > limit || !appender.writer.is_quick(bytes)) {
                return false;
            }
            jobs.iter_mut().flat_map(|jobs| jobs.drain(..)).for_each(|job| _ = gathered.add(job));
        }
        gathered.write(appender);
        true
    }

    /// Takes the writes at the front, and returns the job that follows them if it is of another kind.
    fn gather(&self, gathered: &mut Gathered) -> Option<Job> {
        let (mut jobs, mut bytes) = (self.jobs.lock(), 0);
        while bytes < GATHERED_BYTES {
            let job = jobs.as_mut()?.pop_front()?;
            bytes += job.bytes().unwrap_or(0);
            if let Some(other) = gathered.add(job) {
                return Some(other);
            }
        }
        None
    }
}

/// Lets every other connection that is ready add its sends. `yield_now` would also cost a system call, to look for more.
async fn let_ready_tasks_run() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
