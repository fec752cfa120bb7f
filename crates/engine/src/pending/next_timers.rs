//! The earliest of any number of timers, in bounded memory. The rest stay in their queue on disk.

use std::collections::BTreeSet;

use gantry_model::{LogOffset, QueueOffset};
use gantry_store::PendingEntry;

/// Ordered by time, and then as they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub due: i64,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
}

pub struct NextTimers {
    capacity: usize,
    timers: BTreeSet<Timer>,
    /// The earliest timer that was turned away for lack of room. None from there on is taken in.
    horizon: Option<Timer>,
}

impl NextTimers {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, timers: BTreeSet::new(), horizon: None }
    }

    pub fn offer(&mut self, PendingEntry { due, queue_offset, log_offset }: PendingEntry) {
        let timer = Timer { due, queue_offset, log_offset };
        if self.horizon.is_none_or(|horizon| timer < horizon)
            && self.timers.insert(timer)
            && self.timers.len() > self.capacity
        {
            self.horizon = self.timers.pop_last();
        }
    }

    /// Whether every pending timer must now be offered again. It says so while enough are left to deliver meanwhile.
    pub fn reopen(&mut self) -> bool {
        self.timers.len() <= self.capacity / 4 && self.horizon.take().is_some()
    }

    pub fn next_due(&self) -> Option<i64> {
        self.timers.first().map(|timer| timer.due)
    }

    /// The first `count` of those that are due, which stay in the window until they are removed.
    pub fn due_at(&self, now: i64, count: usize) -> Vec<Timer> {
        self.timers.iter().take_while(|timer| timer.due <= now).take(count).copied().collect()
    }

    pub fn remove(&mut self, timers: &[Timer]) {
        timers.iter().for_each(|timer| _ = self.timers.remove(timer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn far_more_timers_than_fit_all_come_out_in_order_and_on_time() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pending: Vec<PendingEntry> = Vec::new();
        let (mut window, mut delivered) = (NextTimers::new(16), 0);
        for now in 0..3000 {
            if now < 1000 {
                let entry = PendingEntry {
                    queue_offset: QueueOffset(now as u64),
                    log_offset: LogOffset::ZERO,
                    due: now + random.i64(1..2000),
                };
                pending.push(entry);
                window.offer(entry);
            }
            loop {
                if window.reopen() {
                    pending.iter().for_each(|entry| window.offer(*entry));
                }
                assert!(window.timers.len() <= 16);
                let Some(&timer) = window.due_at(now, 1).first() else { break };
                assert_eq!(timer.due, now);
                window.remove(&[timer]);
                pending.retain(|entry| entry.queue_offset != timer.queue_offset);
                delivered += 1;
            }
        }
        assert_eq!((delivered, pending.len()), (1000, 0));
    }
}
