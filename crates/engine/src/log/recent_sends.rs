//! Whether sends are arriving, to which the reads of a backlog then yield.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use gantry_model::now_millis;

/// For this long after a send, more are expected.
const RECENT_MILLIS: i64 = 100;

#[derive(Default)]
pub struct RecentSends(AtomicI64);

impl RecentSends {
    pub fn note(&self) {
        self.0.store(now_millis(), Relaxed);
    }

    pub fn exist(&self) -> bool {
        (now_millis() - self.0.load(Relaxed)).abs() < RECENT_MILLIS
    }
}
