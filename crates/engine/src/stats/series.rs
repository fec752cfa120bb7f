//! The two ways in which the number of series is bounded, although clients choose the names in them.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

/// The label of what did not fit. No topic or group can have this name.
pub const OTHER: &str = "(other)";

/// Counters by topic and one more label. The first to come keep their places, so that none ever falls.
#[derive(Clone)]
pub struct Series<V> {
    limit: usize,
    len: usize,
    by_topic: HashMap<Arc<str>, HashMap<Arc<str>, V>>,
    overflow: Option<V>,
}

impl<V: Default> Series<V> {
    pub fn new(limit: usize) -> Self {
        Self { limit, len: 0, by_topic: HashMap::default(), overflow: None }
    }

    /// Allocates only for a new series.
    pub fn update(&mut self, topic: &str, label: &str, update: impl FnOnce(&mut V)) {
        if let Some(value) = self.by_topic.get_mut(topic).and_then(|values| values.get_mut(label)) {
            update(value);
        } else if self.len < self.limit && topic != OTHER {
            self.len += 1;
            update(self.by_topic.entry(topic.into()).or_default().entry(label.into()).or_default());
        } else {
            update(self.overflow.get_or_insert_default());
        }
    }

    pub fn remove(&mut self, topic: &str, label: &str) {
        let Some(values) = self.by_topic.get_mut(topic) else { return };
        self.len -= usize::from(values.remove(label).is_some());
        if values.is_empty() {
            self.by_topic.remove(topic);
        }
    }

    /// The series that have names of their own.
    pub fn named(&self) -> impl Iterator<Item = (&str, &str, &V)> {
        self.by_topic.iter().flat_map(|(topic, values)| values.iter().map(|(label, value)| (&**topic, &**label, value)))
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str, &V)> {
        self.named().chain(self.overflow.iter().map(|value| (OTHER, OTHER, value)))
    }

    /// Adds these at zero while there is room, so that `increase()` sees their first events.
    pub fn with_zeros(mut self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().for_each(|(topic, label)| self.update(topic, label, |_| ()));
        self
    }
}

/// For gauges: leaves the `limit` largest rows, largest first, and returns the others. Ties keep their order.
pub fn keep_largest<T>(rows: &mut Vec<T>, limit: usize, size: impl Fn(&T) -> u64) -> Vec<T> {
    rows.sort_by_key(|row| Reverse(size(row)));
    rows.split_off(limit.min(rows.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(series: &Series<u64>) -> Vec<(&str, &str, u64)> {
        let mut rows: Vec<_> = series.all().map(|(topic, label, value)| (topic, label, *value)).collect();
        rows.sort();
        rows
    }

    #[test]
    fn what_does_not_fit_is_summed_until_a_place_is_free() {
        let mut series = Series::<u64>::new(2);
        for (topic, group) in [("a", "g"), ("a", "h"), ("b", "g"), ("a", "g"), ("c", "g")] {
            series.update(topic, group, |count| *count += 1);
        }
        assert_eq!(rows(&series), [(OTHER, OTHER, 2), ("a", "g", 2), ("a", "h", 1)]);
        series.remove("a", "h");
        series.remove("a", "unknown");
        let series = series.with_zeros(&[("a", "g"), ("c", "g"), ("d", "g")]);
        assert_eq!(rows(&series), [(OTHER, OTHER, 2), ("a", "g", 2), ("c", "g", 0)]);
    }
}
