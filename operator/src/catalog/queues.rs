//! Moves a topic's queue counts towards a goal in steps that neither strand a message nor make a consumer skip one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gantry_model::management::HeldTopic;
use gantry_model::settings::TopicConfig;

/// Producers fetch their routes every 30 s.
const PRODUCERS_LEARN: Duration = Duration::from_secs(35);
/// Consumers do too, and then take up to 20 s to rebalance.
const CONSUMERS_LEARN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues {
    pub read: u32,
    pub write: u32,
}

impl Queues {
    pub fn of(config: &TopicConfig) -> Self {
        Self { read: config.read_queue_nums, write: config.write_queue_nums }
    }

    pub fn given_to(self, config: TopicConfig) -> TopicConfig {
        TopicConfig { read_queue_nums: self.read, write_queue_nums: self.write, ..config }
    }
}

/// The counts to have now on a group that has had `held`'s for `age`.
///
/// A broadcasting consumer starts a new queue at its end, whatever the broker says. With `waits_for_consumers`, new
/// queues therefore take writes only once such consumers have them.
pub fn step(held: Option<&HeldTopic>, age: Duration, goal: u32, waits_for_consumers: bool) -> Queues {
    let now = held.map(|held| Queues::of(&held.config)).unwrap_or_default();
    let are_known = now.read >= goal && age >= CONSUMERS_LEARN;
    let write = if goal > now.write && waits_for_consumers && !are_known { now.write } else { goal };
    let may_be_written = now.write > goal || age < PRODUCERS_LEARN;
    let needed = goal.max(held.map_or(0, |held| held.queues_in_use));
    Queues { read: if may_be_written { needed.max(now.read) } else { needed }, write }
}

/// Since when topics that are between two counts have had the ones that they have. A new leader counts afresh.
#[derive(Default)]
pub struct Ages(HashMap<(String, String), (Queues, Instant)>);

impl Ages {
    /// Forgets every topic that is not in `seen`, which has each with its broker group.
    pub fn observe<'a>(&mut self, seen: impl Iterator<Item = (&'a str, &'a TopicConfig)>, now: Instant) {
        let uneven = seen.filter(|(_, config)| config.read_queue_nums != config.write_queue_nums);
        let ages = uneven.map(|(group, config)| {
            let (key, queues) = ((group.to_owned(), config.topic_name.clone()), Queues::of(config));
            let since = self.0.get(&key).filter(|(before, _)| *before == queues).map_or(now, |(_, since)| *since);
            (key, (queues, since))
        });
        self.0 = ages.collect();
    }

    pub fn of(&self, group: &str, topic: &str, now: Instant) -> Duration {
        self.0.get(&(group.to_owned(), topic.to_owned())).map_or(Duration::ZERO, |(_, since)| now - *since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next((read, write): (u32, u32), in_use: u32, seconds: u64, goal: u32, broadcast: bool) -> (u32, u32) {
        let config = Queues { read, write }.given_to(TopicConfig::default());
        let held = HeldTopic { config, queues_in_use: in_use, ..HeldTopic::default() };
        let next = step(Some(&held), Duration::from_secs(seconds), goal, broadcast);
        (next.read, next.write)
    }

    #[test]
    fn a_queue_goes_only_when_no_producer_knows_it_and_it_has_been_consumed() {
        assert_eq!(next((8, 8), 0, 999, 2, false), (8, 2));
        assert_eq!(next((8, 2), 0, 34, 2, false), (8, 2));
        assert_eq!(next((8, 2), 5, 35, 2, false), (5, 2));
        assert_eq!(next((5, 2), 0, 35, 2, false), (2, 2));
    }

    #[test]
    fn a_queue_comes_back_for_a_message_that_was_stranded_in_it() {
        assert_eq!(next((2, 2), 7, 0, 2, false), (7, 2));
    }

    #[test]
    fn new_queues_wait_only_for_broadcasting_consumers() {
        assert_eq!(next((2, 2), 0, 0, 4, false), (4, 4));
        assert_eq!(next((2, 2), 0, 999, 4, true), (4, 2));
        assert_eq!(next((4, 2), 0, 59, 4, true), (4, 2));
        assert_eq!(next((4, 2), 0, 60, 4, true), (4, 4));
        assert_eq!(step(None, Duration::ZERO, 4, true), Queues { read: 4, write: 0 });
    }
}
