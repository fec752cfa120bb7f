//! What must be remembered of a deleted topic, in case one of its name is created again.
//!
//! The new topic's queues start at 0, while consumers still hold positions in the old ones, and timers still name it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gantry_model::names;
use serde::{Deserialize, Serialize};

/// Of the topics that have not come back, only this many are remembered, since every checkpoint holds them.
const MAX_ABSENT: usize = 4096;

/// By topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deletions(BTreeMap<Arc<str>, Deletion>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deletion {
    /// The log offset of the latest deletion.
    pub at: u64,
    /// The groups that had an offset in the topic, then or at an earlier deletion.
    pub readers: BTreeSet<Arc<str>>,
}

impl Deletions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, topic: &str) -> Option<&Deletion> {
        self.0.get(topic)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Deletion)> {
        self.0.iter()
    }

    pub fn note(&mut self, topic: &str, at: u64, readers: Vec<Arc<str>>, exists: impl Fn(&str) -> bool) {
        let deletion = self.0.entry(topic.into()).or_default();
        deletion.at = at;
        deletion.readers.extend(readers);
        let absent = || self.0.iter().filter(|(name, _)| !exists(name));
        if self.0.len() > MAX_ABSENT && absent().count() > MAX_ABSENT {
            let oldest = absent().min_by_key(|(_, deletion)| deletion.at).map(|(name, _)| name.clone());
            oldest.and_then(|name| self.0.remove(&name));
        }
    }

    /// A consumer that is still running makes its group and its retry topic again, so that one stays.
    pub fn forget_group(&mut self, group: &str) {
        let others = self.0.iter_mut().filter(|(topic, _)| topic.strip_prefix(names::RETRY_PREFIX) != Some(group));
        others.for_each(|(_, deletion)| _ = deletion.readers.remove(group));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_topic_that_has_not_come_back_is_forgotten() {
        let mut deletions = Deletions::default();
        for number in 0..MAX_ABSENT as u64 + 2 {
            deletions.note(&number.to_string(), number, Vec::new(), |name| name == "0");
        }
        assert_eq!(["0", "1", "2"].map(|name| deletions.of(name).is_some()), [true, false, true]);
    }
}
