//! Counts the messages that retention deletes before a group has consumed them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gantry_model::names;

use crate::image::QueueImages;
use crate::shared::Shared;

/// Messages that were deleted before a group had consumed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    pub group: Arc<str>,
    pub topic: Arc<str>,
    pub messages: u64,
}

/// By group and topic, and then by the birth of each queue, which tells it from its namesake in a deleted topic.
#[derive(Clone, Default)]
pub(super) struct Counts(BTreeMap<(Arc<str>, Arc<str>), BTreeMap<u64, u64>>);

impl Counts {
    /// What each group has not consumed of the messages before `oldest`. A group that has an offset in any queue of a
    /// topic is owed all of them, as its lag says too.
    pub fn before(shared: &Shared, oldest: &QueueImages) -> Self {
        let (mut counts, mut readers) = (Self::default(), BTreeMap::<Arc<str>, BTreeSet<Arc<str>>>::new());
        let catalog = shared.catalog.read().clone();
        for (group, topic) in catalog.readings() {
            readers.entry(topic.clone()).or_default().insert(group.clone());
        }
        for (topic, images) in oldest {
            let mut groups = readers.remove(topic).unwrap_or_default();
            let owner = topic.strip_prefix(names::RETRY_PREFIX).filter(|_| groups.is_empty());
            groups.extend(owner.map(Arc::from));
            for image in images {
                let Some(queue) = shared.queues.get(topic, image.id).filter(|it| it.born == image.born) else {
                    continue;
                };
                for group in &groups {
                    let committed = catalog.offset(group, topic, image.id).map_or(0, |committed| committed.offset);
                    let messages = image.next.saturating_sub(committed.max(queue.min()));
                    if messages > 0 {
                        counts.0.entry((group.clone(), topic.clone())).or_default().insert(queue.born, messages);
                    }
                }
            }
        }
        counts
    }

    /// Logs these, and adds them to the store's totals.
    pub fn report(self, shared: &Shared) {
        for Missed { group, topic, messages } in self.sums() {
            tracing::warn!(%group, %topic, messages, "messages were deleted before this group consumed them");
        }
        let mut totals = shared.space.missed.lock().clone();
        // Only while a group reads a topic, so that the table is bounded as the offsets are.
        totals.0.retain(|(group, topic), _| {
            let catalog = shared.catalog.read();
            let is_own = topic.strip_prefix(names::RETRY_PREFIX) == Some(group) && catalog.topic(topic).is_some();
            is_own
                || catalog.offsets_of(group).any(|commit| commit.topic == *topic)
                || catalog.position(group, topic, 0).is_some()
        });
        for (key, queues) in self.0 {
            let total = totals.0.entry(key).or_default();
            queues.into_iter().for_each(|(born, messages)| *total.entry(born).or_default() += messages);
        }
        *shared.space.missed.lock() = totals;
    }

    pub fn sums(&self) -> Vec<Missed> {
        let sums = self.0.iter().map(|(key, queues)| (key.clone(), queues.values().sum()));
        sums.map(|((group, topic), messages)| Missed { group, topic, messages }).collect()
    }

    pub fn in_queue(&self, group: &Arc<str>, topic: &Arc<str>, born: u64) -> Option<u64> {
        self.0.get(&(group.clone(), topic.clone()))?.get(&born).copied()
    }
}
