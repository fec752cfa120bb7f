//! Counts the messages of every topic, and each consumer group's lag in it, in one pass that reads no record.

use std::sync::Arc;

use gantry_model::settings::TopicConfig;
use gantry_model::{QueueOffset, names};
use gantry_store::{Catalog, Result};

use super::positions::Positions;
use crate::offsets::QueueKey;

pub struct CountedTopic {
    pub config: Arc<TopicConfig>,
    pub messages: u64,
    pub readers: Vec<CountedReader>,
}

pub struct CountedReader {
    pub group: String,
    /// `None` if it broadcasts.
    pub lag: Option<u64>,
    /// In each queue in which it lags, the oldest message that it has not consumed.
    pub oldest: Vec<(u32, QueueOffset)>,
}

/// In order of name. It holds no lock for longer than one look-up, and may wait for the disk.
pub fn take(positions: &Positions, catalog: &Catalog) -> Result<Vec<CountedTopic>> {
    let (reader, limit) = (&positions.log.reader, positions.role_state.confirmed());
    let mut audiences = positions.audiences();
    let count = |config: &Arc<TopicConfig>| {
        let (name, mut queues) = (&config.topic_name, Vec::new());
        for queue in reader.queue_ids(name).into_iter().filter(|&queue| queue < config.read_queue_nums) {
            queues.push((queue, reader.queue_bounds(name, queue, limit)?));
        }
        queues.retain(|(_, bounds)| bounds.min < bounds.max);
        let measure = |group: &String| {
            let (key, mut lag, mut oldest) = (QueueKey::new(group, name, 0), 0, Vec::new());
            for &(queue, bounds) in &queues {
                let bookmark = positions.bookmark(QueueKey { queue, ..key.clone() });
                let behind = bookmark.within(bounds).lag();
                lag += behind;
                oldest.extend((behind > 0).then(|| (queue, bookmark.oldest_from(bounds.min))));
            }
            CountedReader { group: group.clone(), lag: Some(lag), oldest }
        };
        let mut audience = audiences.remove(name).unwrap_or_default();
        // Retries and replays are owed to their group, even before it has an offset there.
        audience.sharing.extend(name.strip_prefix(names::RETRY_PREFIX).filter(|_| !queues.is_empty()).map(Into::into));
        let broadcasting = audience.broadcasting.difference(&audience.sharing);
        let broadcasting = broadcasting.map(|it| CountedReader { group: it.clone(), lag: None, oldest: Vec::new() });
        // A group can be deleted without its offsets.
        let is_group = |it: &CountedReader| it.group != names::TOOLS_GROUP && catalog.group(&it.group).is_some();
        Ok(CountedTopic {
            config: config.clone(),
            messages: queues.iter().map(|(_, bounds)| bounds.max - bounds.min).sum(),
            readers: audience.sharing.iter().map(measure).chain(broadcasting).filter(is_group).collect(),
        })
    };
    catalog.topics().map(count).collect()
}
