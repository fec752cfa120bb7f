//! Decides when a file that is always rewritten whole is worth rewriting.
//!
//! The log holds the truth, so such a file may lag. A large one waits until the changes since the last write are as
//! large as it is, or until a slow trickle would have written it. Its cost then follows the changes, and not its size.

use std::time::{Duration, Instant};

/// In bytes a second. A file of 32 KiB may be rewritten every 2 s, and one of 10 MiB about every 11 minutes.
pub(crate) const TRICKLE: u64 = 16 << 10;

pub(crate) struct Pace {
    tried_at: Instant,
    /// As last written. While that is unknown it is 0, so that the first write comes soon.
    size: u64,
}

impl Pace {
    pub fn new(now: Instant) -> Pace {
        Pace { tried_at: now, size: 0 }
    }

    /// Whether to write now, given the bytes of the changes, the least gap between writes and the rate of the trickle.
    pub fn is_due(&mut self, now: Instant, changed: u64, gap: Duration, rate: u64) -> bool {
        let elapsed = now.saturating_duration_since(self.tried_at);
        let is_due = changed > 0 && elapsed >= gap && changed + elapsed.as_secs() * rate >= self.size;
        if is_due {
            self.tried_at = now;
        }
        is_due
    }

    pub fn wrote(&mut self, size: u64) {
        self.size = size;
    }
}
