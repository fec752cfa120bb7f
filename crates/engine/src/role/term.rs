//! One term as master: how far its log has come, and who waits for it to come further.
//!
//! The waiters are ordered by offset, so that an advance wakes only those whom it serves.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use gantry_model::LogOffset;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TermProgress {
    pub held: LogOffset,
    pub acknowledged: LogOffset,
    pub confirmed: LogOffset,
    /// Sends past this are stored, but no slave has them.
    pub replicated: LogOffset,
}

/// What can be waited for.
#[derive(Clone, Copy)]
pub enum Milestone {
    Acknowledged,
    Confirmed,
}

impl Milestone {
    fn of(self, progress: &TermProgress) -> LogOffset {
        match self {
            Self::Acknowledged => progress.acknowledged,
            Self::Confirmed => progress.confirmed,
        }
    }
}

/// It keeps its last progress after it has ended, since a later term may reuse the same offsets.
#[derive(Default)]
pub struct Term(Mutex<State>);

#[derive(Default)]
struct State {
    progress: TermProgress,
    has_ended: bool,
    /// For each milestone, by offset and ticket.
    waiters: [BTreeMap<(LogOffset, u64), Waker>; 2],
    last_ticket: u64,
}

impl Term {
    pub fn progress(&self) -> TermProgress {
        self.0.lock().progress
    }

    /// False if the term ends first.
    pub async fn reaches(&self, milestone: Milestone, offset: LogOffset) -> bool {
        let mut waiter = Waiter { term: self, milestone, key: None };
        poll_fn(|context| {
            let state = &mut *self.0.lock();
            let is_reached = milestone.of(&state.progress) >= offset;
            if is_reached || state.has_ended {
                waiter.key = None;
                return Poll::Ready(is_reached);
            }
            state.last_ticket += 1;
            let key = *waiter.key.get_or_insert((offset, state.last_ticket));
            state.waiters[milestone as usize].insert(key, context.waker().clone());
            Poll::Pending
        })
        .await
    }

    pub(super) fn advance(&self, progress: TermProgress) {
        let mut state = self.0.lock();
        state.progress = progress;
        let mut served = Vec::new();
        for milestone in [Milestone::Acknowledged, Milestone::Confirmed] {
            let reached = ..=(milestone.of(&progress), u64::MAX);
            served.extend(state.waiters[milestone as usize].extract_if(reached, |_, _| true));
        }
        drop(state);
        served.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn end(&self) {
        let mut state = self.0.lock();
        state.has_ended = true;
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().flatten().for_each(|(_, waker)| waker.wake());
    }
}

/// Takes its entry away if it gives up.
struct Waiter<'a> {
    term: &'a Term,
    milestone: Milestone,
    key: Option<(LogOffset, u64)>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.term.0.lock().waiters[self.milestone as usize].remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::Milestone::*;
    use super::*;

    #[test]
    fn an_advance_wakes_only_those_whom_it_serves_and_the_end_all_others() {
        let term = Term::default();
        let waiting = || term.0.lock().waiters.each_ref().map(BTreeMap::len);
        let mut waiters = [(Acknowledged, 10), (Acknowledged, 10), (Acknowledged, 20), (Confirmed, 10)]
            .map(|(milestone, offset)| Box::pin(term.reaches(milestone, LogOffset(offset))));
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        assert_eq!(term.reaches(Confirmed, LogOffset(5)).now_or_never(), None);
        assert_eq!(waiting(), [3, 1]);

        term.advance(TermProgress { acknowledged: LogOffset(10), ..TermProgress::default() });
        assert_eq!(waiting(), [1, 1]);
        term.end();
        assert_eq!(waiting(), [0, 0]);
        assert_eq!(waiters.map(FutureExt::now_or_never), [true, true, false, false].map(Some));
    }
}
