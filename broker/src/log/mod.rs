//! The store's threads, and the handle through which async tasks use them without waiting for the disk.

mod addressing;
mod appender;
mod derived;
mod desk;
mod threads;

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_store::{Appended, Catalog, Change, Error, Reader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

pub use appender::Appender;
pub use derived::Settlement;
use desk::Desk;
pub use threads::start;

use crate::connection::unavailable_because;
use crate::role::TermProgress;

/// The messages waiting for the appender. Past this, connections stop reading and producers slow down.
const QUEUED_BYTES: usize = 16 << 20;
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for the waiting messages in expired files to be appended again, which comes first.
const EXPIRY_ON_REQUEST: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Log {
    /// For the calls that never wait for the disk. The others go through [`Self::read`].
    pub reader: Reader,
    non_blocking_reader: Reader,
    desk: Arc<Desk>,
    room: Arc<Semaphore>,
    marks: Arc<Marks>,
}

/// What the store's threads publish.
#[derive(Default)]
struct Marks {
    end: watch::Sender<u64>,
    /// Flushed under SYNC_FLUSH, written under ASYNC_FLUSH.
    held: watch::Sender<u64>,
    topics_version: watch::Sender<u64>,
    /// Until then, expired files are deleted whatever the hour.
    expiring_until: parking_lot::Mutex<Option<Instant>>,
    /// The error after which the broker must stop.
    failure: watch::Sender<Option<Error>>,
}

enum Job {
    Append(Batch),
    Call(Box<dyn FnOnce(&mut Appender) + Send>),
    Stop,
}

struct Batch {
    /// Each request's unsealed records, end to end.
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    /// The [`Catalog::topics_version`] against which the requests were checked, or an earlier one.
    checked_at: u64,
    stored: oneshot::Sender<Stored>,
    _room: Option<OwnedSemaphorePermit>,
}

/// What became of each request of a batch, and the term in which to wait for its acknowledgement.
pub struct Stored {
    pub outcomes: Vec<Result<Appended, Refusal>>,
    pub term: TermProgress,
}

/// A position in the log of one term as master.
pub struct Written {
    pub end: u64,
    term: TermProgress,
}

impl Written {
    /// Returns once every in-sync member holds the log up to here.
    pub async fn confirmed(mut self) -> Result<(), Refusal> {
        let confirmed = self.term.wait_for(|progress| progress.confirmed >= self.end);
        match tokio::time::timeout(CONFIRM_TIMEOUT, confirmed).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(unavailable_because("the change was not confirmed by the group, and may or may not last")),
        }
    }
}

impl Log {
    /// Queues a batch, in the order of the calls. Its result is an error if this member has stopped taking sends, and
    /// nothing was appended.
    pub async fn append(&self, bytes: Vec<u8>, lengths: Vec<usize>, checked_at: u64) -> oneshot::Receiver<Stored> {
        let room = self.room.clone().acquire_many_owned(bytes.len().min(QUEUED_BYTES) as u32).await.ok();
        let (stored, result) = oneshot::channel();
        self.desk.hand_in(Job::Append(Batch { bytes, lengths, checked_at, stored, _room: room }));
        result
    }

    /// Sees to it that queued batches are written. It must run on the connections' threads, for as long as they do.
    pub async fn write_in_passing(self) {
        self.desk.write_in_passing().await;
    }

    /// Queues `call` for the appender's thread at once, behind everything queued before. If that thread has ended,
    /// the broker is stopping, and the future never finishes.
    pub fn call<T, F>(&self, call: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Appender) -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.desk.hand_in(Job::Call(Box::new(move |appender| drop(done.send(call(appender))))));
        async move {
            match result.await {
                Ok(value) => value,
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Appends the changes that `decide` makes of the catalog, with no other change in between. `None` if this member
    /// has stopped taking writes.
    pub async fn change(
        &self,
        decide: impl FnOnce(&Catalog) -> Result<Vec<Change>, Refusal> + Send + 'static,
    ) -> Result<Option<Written>, Refusal> {
        self.call(|appender| appender.change(decide)).await
    }

    /// Runs `read` here if what it needs is in memory, and otherwise on a thread that may block, under `turns`.
    pub async fn read<T: Send + 'static>(
        &self,
        turns: &Semaphore,
        read: impl Fn(&Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match read(&self.non_blocking_reader) {
            Err(Error::WouldBlock) => {
                let (_turn, reader) = (turns.acquire().await, self.reader.clone());
                blocking(move || read(&reader)).await
            }
            outcome => outcome,
        }
    }

    /// Returns once the write and the sync that are under way, if any, have ended.
    pub async fn wait_for_disk(&self) {
        let flusher = self.call(|appender| appender.flusher.clone()).await;
        blocking(move || drop(flusher.lock())).await;
    }

    pub fn watch_end(&self) -> watch::Receiver<u64> {
        self.marks.end.subscribe()
    }

    pub fn watch_held(&self) -> watch::Receiver<u64> {
        self.marks.held.subscribe()
    }

    /// Has expired files deleted now, as in the hour of `deleteWhen`.
    pub fn expire_now(&self) {
        *self.marks.expiring_until.lock() = Some(Instant::now() + EXPIRY_ON_REQUEST);
    }

    pub fn watch_topics(&self) -> watch::Receiver<u64> {
        self.marks.topics_version.subscribe()
    }

    /// Returns when the store can no longer be trusted.
    pub async fn failed(&self) -> Error {
        let mut failure = self.marks.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            let _ = failure.changed().await;
        }
    }
}

impl Marks {
    /// Passes `result` on, and stops the broker if it says that the store has stopped.
    fn check<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error @ Error::Stopped(_)) = &result {
            self.fail(error.clone());
        }
        result
    }

    fn fail(&self, error: Error) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(error));
    }
}

/// Runs `work` on a thread that may wait for the disk.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// What a client is told of a store's error.
pub fn refusal_of(error: Error) -> Refusal {
    let code = match error {
        Error::TooLarge { .. } | Error::Invalid(_) => response::MESSAGE_ILLEGAL,
        Error::Full { .. } | Error::NoRoomForQueue { .. } | Error::Stopped(_) => response::SERVICE_NOT_AVAILABLE,
        _ => response::SYSTEM_ERROR,
    };
    Refusal::new(code, error.to_string())
}
