//! Who reads each topic here, and how much each has left.

use std::collections::{BTreeMap, BTreeSet};

use gantry_model::names;
use gantry_store::{Bounds, Result};

use crate::consumers::QueueKey;
use crate::requests::Services;

/// The consumer groups that are owed one topic's messages.
#[derive(Clone, Default)]
pub struct Audience {
    /// They have an offset in the topic, or are subscribed and will commit one.
    pub sharing: BTreeSet<String>,
    /// They commit nothing, so they are never known to be done.
    pub broadcasting: BTreeSet<String>,
}

/// By topic.
pub fn audiences(services: &Services) -> BTreeMap<String, Audience> {
    let mut audiences = BTreeMap::<String, Audience>::new();
    // In this order, an offset that is being logged is seen in one place or the other.
    let mut committed: BTreeSet<_> = services.commits.unlogged().into_iter().map(|it| (it.topic, it.group)).collect();
    committed.extend(services.log.reader.catalog().readings().map(|(group, topic)| (topic.clone(), group.clone())));
    for (topic, group) in committed {
        audiences.entry(topic.to_string()).or_default().sharing.insert(group.to_string());
    }
    services.groups.read(|roster| {
        for (group, topic, broadcasts) in roster.interests() {
            let audience = audiences.entry(topic.to_owned()).or_default();
            if broadcasts { &mut audience.broadcasting } else { &mut audience.sharing }.insert(group.to_owned());
        }
    });
    audiences
}

/// The messages of one queue that each group has yet to consume, with `None` for those that no group reads.
pub fn unconsumed<'a>(
    services: &Services,
    topic: &'a str,
    queue: u32,
    audience: &'a Audience,
) -> Result<Vec<(Option<&'a str>, u64)>> {
    let Bounds { min, max } = services.log.reader.queue_bounds(topic, queue, u64::MAX)?;
    let mut groups: BTreeSet<_> = audience.sharing.iter().chain(&audience.broadcasting).map(|it| Some(&**it)).collect();
    groups.extend(topic.strip_prefix(names::RETRY_PREFIX).map(Some));
    if groups.is_empty() {
        groups.insert(None);
    }
    let left = groups.into_iter().map(|group| {
        let committed = group.and_then(|group| services.commits.get(&QueueKey::new(group, topic, queue), true));
        (group, max.saturating_sub(committed.unwrap_or(0).max(min)))
    });
    Ok(left.filter(|(_, messages)| *messages > 0).collect())
}
