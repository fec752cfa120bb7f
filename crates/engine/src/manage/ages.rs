//! Finds out when the oldest message of each lag was stored.
//!
//! That takes a read of an old record from each queue. The lags with the oldest records are those that stand still, so
//! what one list has found is kept for the next.

use std::collections::HashMap;
use std::time::Instant;

use gantry_model::{LogOffset, QueueOffset};
use gantry_store::Catalog;

use super::census::CountedTopic;
use super::positions::Positions;

/// A topic, and the oldest unconsumed offset in each of its queues.
type Lag = (String, Vec<(u32, QueueOffset)>);

#[derive(Default)]
pub struct Ages {
    /// Between two epochs the log may have been cut.
    epoch: u64,
    /// With where the topic was last deleted, which tells it from an earlier one of its name.
    known: HashMap<Lag, (Option<LogOffset>, i64)>,
}

impl Ages {
    /// Forgets the lags that have moved.
    pub fn keep_only(&mut self, catalog: &Catalog, counted: &[CountedTopic]) {
        let (mut earlier, epoch) = (std::mem::take(&mut self.known), catalog.epochs().last_epoch());
        if std::mem::replace(&mut self.epoch, epoch) != epoch || earlier.is_empty() {
            return;
        }
        for CountedTopic { config, readers, .. } in counted {
            let topic = &config.topic_name;
            let kept = readers.iter().filter_map(|it| earlier.remove_entry(&(topic.clone(), it.oldest.clone())));
            self.known.extend(kept.filter(|(_, (deleted_at, _))| *deleted_at == catalog.deleted_at(topic)));
        }
    }

    /// The outer `None` says that there was no time to find out. Waits for the disk.
    pub fn of(&mut self, positions: &Positions, catalog: &Catalog, lag: Lag, deadline: Instant) -> Option<Option<i64>> {
        if let Some(&(_, since)) = self.known.get(&lag) {
            return Some(Some(since));
        }
        let (reader, limit, (topic, places)) = (&positions.log.reader, positions.role_state.confirmed(), &lag);
        let stored_at = |&(queue, offset): &(u32, QueueOffset)| {
            (Instant::now() < deadline).then_some(())?;
            match reader.locate(topic, queue, offset, limit).ok()? {
                Some(located) => Some(Some(located.store_timestamp)),
                None => reader.archived_near(topic, queue, offset).ok(),
            }
        };
        let since = places.iter().map(stored_at).collect::<Option<Vec<_>>>()?.into_iter().flatten().min();
        let deleted_at = catalog.deleted_at(topic);
        self.known.extend(since.map(|since| (lag, (deleted_at, since))));
        Some(since)
    }
}
