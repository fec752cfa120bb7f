//! What one session may take of the threads and the memory that all share, so that it cannot stall another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gantry_memory::{FREE_BYTES, Pool};
use tokio::sync::Semaphore;

use crate::task::blocking;

const DISK_READS: usize = 4;
const COPIES: usize = 8;
const READS_PER_YIELD: usize = 2;

pub struct Budget {
    /// Its turns on the threads that may wait for the disk.
    pub(crate) disk_reads: Semaphore,
    /// The stored messages that it may have the broker copy at once: send-backs and commits.
    pub copies: Semaphore,
    /// Its one turn at filtering on another thread.
    pub(crate) filtering: Semaphore,
    yielding: Semaphore,
    replies: Arc<Pool>,
    /// The size of the last stored messages for which there was no room, until there is.
    lacking: AtomicUsize,
    /// Lets one call at a time watch for that room.
    watching: Semaphore,
}

impl Budget {
    /// The most that [`Self::allowance`] is.
    pub const MAX_ALLOWANCE: usize = 256 << 10;

    pub(super) fn new(replies: Arc<Pool>) -> Self {
        Self {
            disk_reads: Semaphore::new(DISK_READS),
            copies: Semaphore::new(COPIES),
            filtering: Semaphore::new(1),
            yielding: Semaphore::new(READS_PER_YIELD),
            replies,
            lacking: AtomicUsize::new(0),
            watching: Semaphore::new(1),
        }
    }

    /// The bytes of replies that one client may have waiting. It shrinks as the pool empties, to leave some for each.
    pub fn allowance(replies: &Pool) -> usize {
        (replies.free() / 16).clamp(FREE_BYTES / 4, Self::MAX_ALLOWANCE)
    }

    pub(crate) fn replies(&self) -> &Arc<Pool> {
        &self.replies
    }

    /// Runs `work` on a thread that may wait for the disk.
    pub async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _turn = self.disk_reads.acquire().await;
        blocking(work).await
    }

    /// Returns after the runtime has looked for new requests, which it does again after every few of this session's calls.
    /// The turns are the session's own, since a client that does not read would never give shared ones back.
    pub(crate) async fn yield_to_new_requests(&self) {
        let _turn = self.yielding.acquire().await;
        tokio::task::yield_now().await;
    }

    pub(crate) fn note_lack(&self, bytes: usize) {
        self.lacking.store(bytes, Ordering::Relaxed);
    }

    pub(crate) fn lacks_room(&self) -> bool {
        self.lacking.load(Ordering::Relaxed) > 0
    }

    pub(crate) async fn wait_for_room(&self) {
        let _turn = self.watching.acquire().await;
        Pool::wait_until(|| self.replies.claim(self.lacking.load(Ordering::Relaxed)).is_some()).await;
        self.note_lack(0);
    }
}
