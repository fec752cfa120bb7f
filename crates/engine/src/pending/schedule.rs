//! When to ask about each open transaction. It has no I/O and no clock, and costs nothing for those that only wait.
//!
//! Times are those of [`gantry_store::Moment::steady`], so that setting the wall clock neither holds a transaction up
//! nor gives it up.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use gantry_model::QueueOffset;

use crate::message::timing;

/// How long a transaction waits for any producer to ask, counted from when its first check was due.
const OLDEST: Duration = Duration::from_secs(72 * 60 * 60);
/// One that is older still when this master first sees it, after an import or a long outage, waits this much more.
const LAST_CHANCE: Duration = Duration::from_secs(60 * 60);
/// Java drops the checks that exceed its queue of 2,000, and each would count as a check that it did not answer.
const MAX_UNANSWERED: usize = 1000;
/// A check that has had no verdict for this long is taken to have had the answer "unknown".
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// One open transaction. A new master counts afresh, which only gives the producer more chances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Open {
    /// First, since it orders the heaps.
    next_at: i64,
    pub queue_offset: QueueOffset,
    /// Only checks that reached a session count.
    pub checks: u32,
    given_up_at: i64,
}

impl Open {
    pub fn new(queue_offset: QueueOffset, due: i64, now: i64) -> Self {
        let given_up_at = timing::after(due, OLDEST).max(timing::after(now, LAST_CHANCE));
        Self { next_at: due, queue_offset, checks: 0, given_up_at }
    }

    pub fn is_too_old(&self, now: i64) -> bool {
        now >= self.given_up_at
    }
}

/// All that decides which producers may be asked about a transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Addressee {
    pub producer_group: String,
    pub topic: String,
    pub owner: Option<String>,
}

type Heap = BinaryHeap<Reverse<Open>>;

#[derive(Default)]
pub struct Schedule {
    /// Until their next check is due.
    waiting: Heap,
    /// Those that are due, each with the time at which it is given up as its `next_at`.
    lines: HashMap<Addressee, Heap>,
    /// Of both.
    len: usize,
    /// By producer group: the queue offsets of the latest checks, with their deadlines.
    unanswered: HashMap<String, Vec<(QueueOffset, i64)>>,
}

impl Schedule {
    pub fn add(&mut self, open: Open) {
        self.waiting.push(Reverse(open));
        self.len += 1;
    }

    /// The next whose time has come. It leaves the schedule until it is put in line.
    pub fn take_due(&mut self, now: i64) -> Option<Open> {
        pop_due(&mut self.waiting, now).inspect(|_| self.len -= 1)
    }

    pub fn put_in_line(&mut self, addressee: Addressee, open: Open) {
        self.lines.entry(addressee).or_default().push(Reverse(Open { next_at: open.given_up_at, ..open }));
        self.len += 1;
    }

    /// The next in this line, unless too many checks are unanswered.
    pub fn take_from_line(&mut self, addressee: &Addressee) -> Option<Open> {
        let has_room =
            self.unanswered.get(&addressee.producer_group).is_none_or(|checks| checks.len() < MAX_UNANSWERED);
        self.lines.get_mut(addressee).filter(|_| has_room)?.pop().inspect(|_| self.len -= 1).map(|Reverse(open)| open)
    }

    pub fn note_checked(&mut self, addressee: &Addressee, open: Open, interval: Duration, now: i64) {
        let unanswered = self.unanswered.entry(addressee.producer_group.clone()).or_default();
        unanswered.push((open.queue_offset, timing::after(now, ANSWER_TIMEOUT)));
        self.add(Open { next_at: timing::after(now, interval), checks: open.checks + 1, ..open });
    }

    /// Forgets what has been resolved, and makes those due again that have waited in line for too long. Returns the
    /// addressees that have a line.
    pub fn review(&mut self, is_pending: impl Fn(QueueOffset) -> bool, pending_count: u64, now: i64) -> Vec<Addressee> {
        // Only when half are gone, so that each costs a constant share of a pass.
        if self.len as u64 > 2 * pending_count {
            self.len = 0;
            for heap in self.lines.values_mut().chain([&mut self.waiting]) {
                heap.retain(|Reverse(open)| is_pending(open.queue_offset));
                heap.shrink_to_fit();
                self.len += heap.len();
            }
        }
        self.unanswered.retain(|_, checks| {
            checks.retain(|&(queue_offset, deadline)| now < deadline && is_pending(queue_offset));
            !checks.is_empty()
        });
        self.lines.retain(|_, line| {
            self.waiting.extend(std::iter::from_fn(|| pop_due(line, now)).map(Reverse));
            !line.is_empty()
        });
        self.lines.keys().cloned().collect()
    }
}

fn pop_due(heap: &mut Heap, now: i64) -> Option<Open> {
    heap.peek_mut().filter(|first| first.0.next_at <= now).map(|first| PeekMut::pop(first).0)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const HOUR: i64 = 60 * 60 * 1000;

    fn in_line(count: u64) -> Schedule {
        let mut schedule = Schedule::default();
        (0..count).for_each(|offset| schedule.add(Open::new(QueueOffset(offset), 5, 0)));
        assert_eq!(schedule.take_due(4), None);
        while let Some(open) = schedule.take_due(5) {
            schedule.put_in_line(Addressee::default(), open);
        }
        schedule
    }

    #[test]
    fn a_transaction_waits_three_days_for_a_producer_and_never_less_than_an_hour() {
        assert_eq!([0, 100].map(|now| Open::new(QueueOffset::ZERO, 0, now * HOUR).given_up_at / HOUR), [72, 101]);
        let mut schedule = in_line(1);
        assert_eq!(schedule.review(|_| true, 1, 72 * HOUR).len(), 1);
        assert!(schedule.review(|_| true, 1, 73 * HOUR).is_empty());
        assert!(schedule.take_due(73 * HOUR).unwrap().is_too_old(73 * HOUR));
    }

    #[test]
    fn those_that_wait_are_not_looked_at_until_half_are_resolved() {
        let (mut schedule, looks) = (in_line(10_000), Cell::new(0));
        let is_pending = |offset| {
            looks.set(looks.get() + 1);
            offset < QueueOffset(10)
        };
        schedule.review(is_pending, 5000, HOUR);
        assert_eq!((looks.get(), schedule.take_due(HOUR)), (0, None));
        schedule.review(is_pending, 10, HOUR);
        assert_eq!((looks.get(), schedule.len), (10_000, 10));
    }

    #[test]
    fn a_producer_is_asked_no_faster_than_it_answers_and_again_after_the_interval() {
        let (mut schedule, addressee) = (in_line(3000), Addressee::default());
        let mut ask = |resolved_below: u64, now| {
            schedule.review(|offset| offset.0 >= resolved_below, 3000, now);
            let mut asked = 0;
            while let Some(open) = schedule.take_from_line(&addressee) {
                schedule.note_checked(&addressee, open, Duration::from_secs(30), now);
                asked += 1;
            }
            asked
        };
        assert_eq!([ask(0, 10), ask(0, 20), ask(300, 30), ask(300, 3030)], [1000, 0, 300, 1000]);
        assert_eq!(schedule.take_due(30_009), None);
        assert_eq!(
            schedule.take_due(30_010).map(|open| (open.queue_offset, open.checks)),
            Some((QueueOffset::ZERO, 1))
        );
    }
}
