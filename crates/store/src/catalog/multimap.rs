//! A set of names for each name, for the look-ups that run against a table's own order.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

/// It holds no empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Multimap(OrdMap<Arc<str>, OrdSet<Arc<str>>>);

impl Multimap {
    /// In order.
    pub fn get<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Arc<str>> + use<'a> {
        self.0.get(key).into_iter().flatten()
    }

    /// Returns its own copy of the key, so that the caller need not keep another.
    pub fn insert(&mut self, key: Arc<str>, value: Arc<str>) -> Arc<str> {
        let key = self.0.get_key_value(&key).map_or(key, |(own, _)| own.clone());
        self.0.entry(key.clone()).or_default().insert(value);
        key
    }

    pub fn remove(&mut self, key: &str, value: &str) {
        let Some(values) = self.0.get_mut(key) else { return };
        values.remove(value);
        if values.is_empty() {
            self.0.remove(key);
        }
    }

    pub fn take(&mut self, key: &str) -> OrdSet<Arc<str>> {
        self.0.remove(key).unwrap_or_default()
    }
}
