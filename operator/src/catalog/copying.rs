//! Decides which undeclared topics and consumer groups a broker group is given.
//!
//! A new group gets all that the others have, but for ordered topics. Any group gets what would otherwise vanish with
//! one that is leaving. Nothing else is copied, since a person may have put a topic on one group for a reason.

use std::collections::{BTreeMap, BTreeSet};

use gantry_model::dead_letters::HANDLED_ATTRIBUTE;
use gantry_model::management::Edit;
use gantry_model::settings::{GroupConfig, TopicConfig};

use super::plan::{CatalogGroup, Survey};

/// The names that resources claim.
#[derive(Default)]
pub struct Declared {
    pub topics: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Copies {
    pub edits: Vec<Edit>,
    /// Nothing more will be needed once the edits are made.
    pub is_complete: bool,
}

/// `survey` must hold whole inventories.
pub fn for_group(group: &CatalogGroup, survey: &Survey<'_>, declared: &Declared) -> Copies {
    let others = || survey.groups.iter().filter(|other| other.name != group.name);
    let inventories = || others().filter_map(|other| other.inventory.as_ref().ok());
    let mut copies = Copies { edits: Vec::new(), is_complete: survey.groups.iter().all(|it| it.inventory.is_ok()) };
    if group.is_leaving || group.inventory.is_err() {
        return copies;
    }
    // Whether a name is on no group that stays is known only if they all answer.
    let is_rescue = others().any(|it| it.is_leaving) && survey.staying().all(|it| it.inventory.is_ok());

    // Consumer groups go first, so that their settings are in force when the topics draw consumers here.
    let consumer_groups: BTreeMap<_, _> = inventories().flat_map(|inventory| &inventory.groups).collect();
    for (name, config) in consumer_groups.into_iter().filter(|(name, _)| !declared.groups.contains(*name)) {
        // A heartbeat may have come first, and created it with the defaults.
        let is_missing =
            group.consumer_group(name).is_none_or(|held| held != config && *held == GroupConfig::new(name));
        let would_vanish = is_rescue && survey.staying().all(|it| it.consumer_group(name).is_none());
        if is_missing && (group.is_new || would_vanish) {
            copies.edits.push(Edit::PutGroup(config.clone()));
        }
    }

    let mut widest = BTreeMap::<&String, &TopicConfig>::new();
    for (name, held) in inventories().flat_map(|inventory| &inventory.topics) {
        let known = widest.entry(name).or_insert(&held.config);
        if (held.config.is_ordered(), held.config.write_queue_nums) > (known.is_ordered(), known.write_queue_nums) {
            *known = &held.config;
        }
    }
    for (name, config) in widest.into_iter().filter(|(name, _)| !declared.topics.contains(*name)) {
        let is_missing = group.topic(name).is_none_or(|held| held.config.write_queue_nums == 0);
        let would_vanish = is_rescue && !survey.has_queues_that_stay(name);
        if is_missing && ((group.is_new && !config.is_ordered()) || would_vanish) {
            let goal = config.write_queue_nums;
            let mut queues = survey.step(group, name, goal);
            queues.read = queues.read.max(if goal == 0 { config.read_queue_nums } else { 0 });
            copies.is_complete &= queues.write == goal;
            let mut config = queues.given_to(config.clone());
            // These speak of the other group's messages.
            config.attributes.retain(|key, _| !key.starts_with(HANDLED_ATTRIBUTE));
            copies.edits.extend(survey.put_topic(group, config));
        }
    }
    copies
}

#[cfg(test)]
mod tests {
    use gantry_model::management::HeldTopic;

    use super::*;
    use crate::catalog::plan::tests::{group, held, put, silent, survey};

    fn topics() -> [HeldTopic; 3] {
        let ordered = TopicConfig { order: true, ..TopicConfig::new("ordered", 2) };
        [TopicConfig::new("declared", 1), ordered, TopicConfig::new("plain", 4)].map(held)
    }

    /// What the first group is given.
    fn copies(groups: impl Into<Vec<CatalogGroup>>) -> Copies {
        let survey = survey(groups);
        for_group(&survey.groups[0], &survey, &Declared { topics: ["declared".into()].into(), ..Declared::default() })
    }

    fn new_group() -> CatalogGroup {
        CatalogGroup { is_new: true, ..group("b", &[]) }
    }

    #[test]
    fn only_a_new_group_gets_the_others_topics_and_never_the_ordered_ones() {
        let given = copies([new_group(), group("a", &topics())]);
        assert_eq!((given.edits, given.is_complete), (vec![put("b", TopicConfig::new("plain", 4)).1], true));
        assert_eq!(copies([group("b", &[]), group("a", &topics())]).edits, []);
        assert!(!copies([new_group(), silent("a")]).is_complete);
    }

    #[test]
    fn a_fifo_topic_is_ordered() {
        let attributes = [("message.type".to_owned(), "FIFO".to_owned())].into();
        let fifo = held(TopicConfig { attributes, ..TopicConfig::new("fifo", 4) });
        assert_eq!(copies([new_group(), group("a", &[fifo])]).edits, []);
    }

    #[test]
    fn a_broadcast_topic_is_readable_first() {
        let broadcast = HeldTopic { is_broadcast: true, ..held(TopicConfig::new("news", 4)) };
        let given = copies([new_group(), group("a", &[broadcast])]);
        let readable = TopicConfig { write_queue_nums: 0, ..TopicConfig::new("news", 4) };
        assert_eq!((given.edits, given.is_complete), (vec![put("b", readable).1], false));
    }

    #[test]
    fn a_topic_that_only_a_leaving_group_has_moves_even_if_it_is_ordered() {
        let [_, ordered, plain] = topics();
        let leaving = CatalogGroup { is_leaving: true, ..group("c", &topics()) };
        assert_eq!(copies([group("a", &[]), group("b", &[plain]), leaving]).edits, [put("a", ordered.config).1]);
    }
}
