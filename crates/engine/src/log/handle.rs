//! The handle through which async tasks use the store without waiting for the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_memory::Share;
use gantry_model::LogOffset;
use gantry_store::{Bounds, Catalog, Change, PopChange, Reader};
use tokio::sync::{Semaphore, oneshot, watch};

use super::appender::Appender;
use super::coalescing::Coalescer;
use super::pop::PopWrite;
use super::published::Published;
use super::queue::{AppendQueue, Call, Job};
use super::recent_sends::RecentSends;
use super::written::{Append, Outline, Stored, Written};
use crate::session::Caller;
use crate::task::blocking;
use crate::{Error, Result};

/// The messages waiting for the appender. Past this, connections stop reading and producers slow down.
pub(super) const QUEUED_BYTES: usize = 16 << 20;

/// Long enough for the waiting messages in expired files to be appended again, which comes first.
const EXPIRY_ON_REQUEST: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Log {
    /// For the calls that never wait for the disk. The others go through [`Self::read`].
    pub reader: Reader,
    pub coalescer: Arc<Coalescer>,
    pub(crate) recent_sends: Arc<RecentSends>,
    pub(super) non_blocking_reader: Reader,
    pub(super) queue: Arc<AppendQueue>,
    pub(super) room: Arc<Semaphore>,
    pub(super) published: Arc<Published>,
}

impl Log {
    /// Queues a batch, in the order of the calls. Its result is an error if this member has stopped taking sends, and
    /// nothing was appended.
    pub(crate) async fn append(
        &self,
        bytes: Vec<u8>,
        requests: Vec<Outline>,
        checked_at: u64,
    ) -> oneshot::Receiver<Stored> {
        let room = self.room.clone().acquire_many_owned(bytes.len().min(QUEUED_BYTES) as u32).await.ok();
        let (stored, result) = oneshot::channel();
        self.coalescer.count(requests.len());
        self.recent_sends.note();
        self.queue.push(Job::Append(Append { bytes, requests, checked_at, stored, _room: room }));
        result
    }

    /// Queues the changes at once, and says for each action whether it had an effect. There are no outcomes if the topics
    /// have changed since `read_at`.
    pub(crate) fn write_pop(
        &self,
        changes: Vec<PopChange>,
        read_at: Option<u64>,
    ) -> impl Future<Output = Result<(Vec<bool>, Written)>> + use<> {
        let (done, result) = oneshot::channel();
        self.coalescer.count(changes.iter().map(|change| change.actions.len()).sum());
        self.queue.push(Job::Pop(PopWrite { changes, read_at, done }));
        async { result.await.map_err(|_| Error::role_changed())? }
    }

    /// Sees to it that queued batches are written. It must run on the connections' threads, for as long as they do.
    pub async fn write_inline(self) {
        self.queue.write_inline().await;
    }

    /// Queues `call` for the appender's thread at once, behind everything queued before. If that thread has ended,
    /// the broker is stopping, and the future never finishes.
    pub fn call<T, F>(&self, call: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Appender) -> T + Send + 'static,
    {
        self.queue_call(Job::Call, call)
    }

    /// As [`Self::call`], for one that only appends about `bytes`. It cuts no batch of sends short, and may run inline.
    pub(super) fn call_to_append<T, F>(&self, bytes: usize, call: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Appender) -> T + Send + 'static,
    {
        self.coalescer.count(1);
        self.queue_call(move |call| Job::Derived { bytes, call }, call)
    }

    fn queue_call<T, F, J>(&self, job: J, call: F) -> impl Future<Output = T> + use<T, F, J>
    where
        T: Send + 'static,
        F: FnOnce(&mut Appender) -> T + Send + 'static,
        J: FnOnce(Call) -> Job,
    {
        let (done, result) = oneshot::channel();
        self.queue.push(job(Box::new(move |appender| drop(done.send(call(appender))))));
        async move {
            match result.await {
                Ok(value) => value,
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Appends the changes that `decide` makes of the catalog, with no other change in between.
    pub(crate) async fn change(
        &self,
        decide: impl FnOnce(&Catalog) -> Result<Vec<Change>> + Send + 'static,
    ) -> Result<Written> {
        self.call(|appender| appender.change(decide)).await
    }

    /// Runs `read` here if what it needs is in memory, and otherwise on a thread that may block, under `turns`.
    pub async fn read<T: Send + 'static>(
        &self,
        turns: &Semaphore,
        read: impl Fn(&Reader) -> gantry_store::Result<T> + Send + 'static,
    ) -> gantry_store::Result<T> {
        match read(&self.non_blocking_reader) {
            Err(gantry_store::Error::WouldBlock) => {
                let (_turn, reader) = (turns.acquire().await, self.reader.clone());
                blocking(move || read(&reader)).await
            }
            outcome => outcome,
        }
    }

    /// As [`Self::read`], for a client.
    pub async fn read_for<T: Send + 'static>(
        &self,
        caller: Caller<'_>,
        read: impl Fn(&Reader) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.read(&caller.budget().disk_reads, read).await?)
    }

    /// Reads messages, with a share of memory for their `size`. `None` means that it had to wait for room, and that
    /// the caller must decide again what to read.
    pub(crate) async fn read_if_room<T: Send + 'static>(
        &self,
        caller: Caller<'_>,
        size: fn(&T) -> usize,
        read: impl Fn(&Reader) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<Option<(T, Share)>> {
        let (budget, pool) = (caller.budget(), caller.budget().replies().clone());
        if budget.lacks_room() {
            Box::pin(budget.wait_for_room()).await;
            return Ok(None);
        }
        let attempt = self.read_for(caller, move |reader| {
            let (bytes, found) = read(reader).map(|found| (size(&found), found))?;
            Ok(pool.claim(bytes).map(|share| (found, share)).ok_or(bytes))
        });
        Ok(attempt.await?.inspect_err(|&bytes| budget.note_lack(bytes)).ok())
    }

    /// The queue's offsets below the log offset `limit`.
    pub(crate) async fn bounds(
        &self,
        caller: Caller<'_>,
        topic: &str,
        queue_id: u32,
        limit: LogOffset,
    ) -> Result<Bounds> {
        let topic = topic.to_owned();
        self.read_for(caller, move |reader| reader.queue_bounds(&topic, queue_id, limit)).await
    }

    /// Returns once the write and the sync that are under way, if any, have ended.
    pub async fn wait_for_disk(&self) {
        let flusher = self.call(|appender| appender.flusher.clone()).await;
        blocking(move || drop(flusher.lock())).await;
    }

    pub fn watch_end(&self) -> watch::Receiver<LogOffset> {
        self.published.end.subscribe()
    }

    pub fn watch_held(&self) -> watch::Receiver<LogOffset> {
        self.published.held.subscribe()
    }

    /// Has expired files deleted now, as in the hour of `deleteWhen`.
    pub fn expire_now(&self) {
        *self.published.expiring_until.lock() = Some(Instant::now() + EXPIRY_ON_REQUEST);
    }

    pub fn watch_topics(&self) -> watch::Receiver<u64> {
        self.published.topics_version.subscribe()
    }

    /// Returns when the store can no longer be trusted.
    pub async fn failed(&self) -> gantry_store::Error {
        let mut failure = self.published.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            let _ = failure.changed().await;
        }
    }
}
