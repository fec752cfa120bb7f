//! One consumer group in one queue.

use std::sync::Arc;

use gantry_store::KeptOffset;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueKey {
    pub group: Arc<str>,
    pub topic: Arc<str>,
    pub queue: u32,
}

impl QueueKey {
    pub fn new(group: &str, topic: &str, queue: u32) -> Self {
        Self { group: group.into(), topic: topic.into(), queue }
    }

    pub(super) fn of(kept: &KeptOffset) -> Self {
        Self { group: kept.group.clone(), topic: kept.topic.clone(), queue: kept.queue }
    }
}
