//! Lets a master name the cause when its group takes no sends because a slave has no space.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Such a slave connects several times a second, and says so each time.
const MEMORY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FullSlaves {
    heard_at: Mutex<Option<Instant>>,
}

impl FullSlaves {
    pub fn note(&self) {
        *self.heard_at.lock() = Some(Instant::now());
    }

    pub fn any(&self) -> bool {
        self.heard_at.lock().is_some_and(|at| at.elapsed() < MEMORY)
    }
}
