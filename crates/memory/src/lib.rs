//! A number of bytes that all connections draw on. It only counts: whoever holds a share does the allocating.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use gantry_model::now_millis;

/// A share up to this size is not counted, so small requests and replies never wait for anybody's large ones.
pub const FREE_BYTES: usize = 4 << 10;
/// How long a refused claim marks the pool as short. Those who wait ask again well within it.
const SHORTAGE_MILLIS: i64 = 500;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

pub struct Pool {
    limit: usize,
    used: AtomicUsize,
    refused_at: AtomicI64,
}

/// Some of a pool, given back when dropped.
pub struct Share {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), refused_at: AtomicI64::new(0) })
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    /// Whether somebody is waiting for room, or soon will be.
    pub fn is_short(&self) -> bool {
        self.free() < self.limit / 4 || (now_millis() - self.refused_at.load(Relaxed)).abs() < SHORTAGE_MILLIS
    }

    /// An empty share.
    pub fn share(self: &Arc<Self>) -> Share {
        Share { pool: self.clone(), bytes: 0 }
    }

    /// A share that leaves a quarter of its own size free, so that smaller ones always get by larger ones.
    pub fn claim(self: &Arc<Self>, bytes: usize) -> Option<Share> {
        // Something larger than the pool gets all of it, rather than wait for ever.
        let (mut share, bytes) = (self.share(), bytes.min(self.limit / 5 * 4));
        share.try_resize(bytes, bytes / 4).then_some(share)
    }

    /// Repeats `attempt` until it succeeds. Asking again costs the few who wait, where being woken would cost
    /// everybody who gives memory back.
    pub async fn wait_until(mut attempt: impl FnMut() -> bool) {
        let mut pause = FIRST_PAUSE;
        while !attempt() {
            // Boxed, so that the many connections that never wait do not carry a timer.
            Box::pin(tokio::time::sleep(pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Share {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_counted(&self) -> bool {
        counted(self.bytes) > 0
    }

    /// For memory that is already in use, and so may overdraw the pool.
    pub fn resize(&mut self, bytes: usize) {
        match (counted(std::mem::replace(&mut self.bytes, bytes)), counted(bytes)) {
            (old, new) if new > old => _ = self.pool.used.fetch_add(new - old, Relaxed),
            (old, new) if new < old => _ = self.pool.used.fetch_sub(old - new, Relaxed),
            _ => {}
        }
    }

    /// Grows only if that leaves `headroom` bytes free. Shrinking always succeeds.
    pub fn try_resize(&mut self, bytes: usize, headroom: usize) -> bool {
        let growth = counted(bytes).saturating_sub(counted(self.bytes));
        if growth == 0 {
            self.resize(bytes);
            return true;
        }
        let Pool { limit, used, refused_at } = &*self.pool;
        let grow = |used| (used + growth + headroom <= *limit).then_some(used + growth);
        let has_grown = used.fetch_update(Relaxed, Relaxed, grow).is_ok();
        if has_grown {
            self.bytes = bytes;
        } else {
            refused_at.store(now_millis(), Relaxed);
        }
        has_grown
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

fn counted(bytes: usize) -> usize {
    if bytes > FREE_BYTES { bytes } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_claims_leave_room_for_smaller_ones_and_tiny_ones_need_none() {
        let pool = Pool::new(1000 << 10);
        let mut large = pool.claim(500 << 10).unwrap();
        assert!(!pool.is_short());
        assert!(pool.claim(500 << 10).is_none() && pool.is_short());
        assert!(pool.claim(400 << 10).is_some());

        large.resize(2000 << 10);
        assert!(pool.claim(FREE_BYTES).is_some() && pool.claim(FREE_BYTES + 1).is_none());
        drop(large);
        assert_eq!(pool.free(), 1000 << 10);
        assert!(pool.claim(usize::MAX).is_some());
    }
}
