//! Frees a consumer from the pulls that a failed master took with it.
//!
//! Go waits out a lost pull for 30 s, even on a connection that it knows is dead. So does Java, if one of its threads
//! replaces the connection before another has dealt with the reset. A new master tells such a client, once for each of
//! its topics, that it is not in its group. It drops its queues, is asked to rebalance again, and takes them back with
//! new pulls.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Lets the commits of the dropped queues arrive before their offsets are asked for again.
pub const NOTICE_DELAY: Duration = Duration::from_millis(200);

/// Java repeats a pull 1 s after it knows it to have failed, which is before it connects again.
pub const JAVA_TIMEOUT: Duration = Duration::from_millis(1500);
/// Java ignores an empty list of members, so it is given one of just this.
pub const NOBODY: &str = "gantry-takeover";

/// Java 4 unlocks a dropped queue 20 s late if it has messages of it, even if it has taken the queue back by then.
const LATE_UNLOCK: Duration = Duration::from_secs(25);

/// How far one connection has been made to pull again.
#[derive(Default)]
pub struct ForcedRepulls {
    /// By group: how often, and when last.
    forced: HashMap<String, (usize, Instant)>,
    notice_at: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum MemberList {
    True,
    /// A notice that is on its way will follow this too: the client rebalances all its groups, one round at a time.
    Nobody,
    /// The client must be asked to rebalance after [`NOTICE_DELAY`].
    NobodyThenNotice,
}

impl ForcedRepulls {
    /// The request does not name its topic, so the answers are counted, up to `limit` for a group.
    pub fn answer(&mut self, group: &str, limit: usize, now: Instant) -> MemberList {
        let (given, last) = self.forced.entry(group.into()).or_insert((0, now));
        if *given >= limit {
            return MemberList::True;
        }
        (*given, *last) = (*given + 1, now);
        if self.notice_at.is_some_and(|at| now < at) {
            return MemberList::Nobody;
        }
        self.notice_at = Some(now + NOTICE_DELAY);
        MemberList::NobodyThenNotice
    }

    /// Whether an unlock may come of a forced re-pull, and not of the client's wish to give up the queue.
    pub fn explains_unlock(&self, group: &str, now: Instant) -> bool {
        self.forced.get(group).is_some_and(|(_, last)| now < *last + LATE_UNLOCK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlocks_count_again_once_the_late_ones_have_come() {
        let (mut repulls, now) = (ForcedRepulls::default(), Instant::now());
        repulls.answer("g", 1, now);
        assert!(repulls.explains_unlock("g", now + Duration::from_secs(21)));
        assert!(!repulls.explains_unlock("g", now + LATE_UNLOCK) && !repulls.explains_unlock("other", now));
    }

    #[test]
    fn each_topic_of_each_group_is_forced_once_however_slowly_the_client_asks() {
        let (mut repulls, now) = (ForcedRepulls::default(), Instant::now());
        let later = now + 10 * NOTICE_DELAY;
        assert_eq!(repulls.answer("g", 2, now), MemberList::NobodyThenNotice);
        assert_eq!(repulls.answer("g", 2, later), MemberList::NobodyThenNotice);
        assert_eq!(repulls.answer("other", 1, later), MemberList::Nobody);
        assert_eq!(
            [("g", 2), ("other", 1)].map(|(g, n)| repulls.answer(g, n, later)),
            [MemberList::True, MemberList::True]
        );
    }
}
