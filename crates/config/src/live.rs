//! The settings that a running broker can change.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use crate::{BrokerConfig, ConfigError};

/// The keys that [`BrokerConfig::adopt`] changes. Each one's field is a [`Live`].
pub const LIVE_KEYS: &[&str] = &[
    "autoCreateSubscriptionGroup",
    "autoCreateTopicEnable",
    "defaultTopicQueueNums",
    "cleanFileForciblyEnable",
    "deleteWhen",
    "diskMaxUsedSpaceRatio",
    "diskSpaceCleanForciblyRatio",
    "diskSpaceWarningLevelRatio",
    "fileReservedTime",
    "gantryMaxLogBytes",
];

/// Whether a running broker can take a new value of this key.
pub fn applies_live(key: &str) -> bool {
    LIVE_KEYS.contains(&key)
}

/// A setting that may change at any time, so it is read again at each use.
#[derive(Debug, Default)]
pub struct Live<T>(RwLock<T>);

impl<T: Clone> Live<T> {
    pub fn get(&self) -> T {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn take_from(&self, new: &Self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = new.get();
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self(RwLock::new(value))
    }
}

impl<T: Clone> Clone for Live<T> {
    fn clone(&self) -> Self {
        self.get().into()
    }
}

impl<T: Clone + PartialEq> PartialEq for Live<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Clone + Eq> Eq for Live<T> {}

impl BrokerConfig {
    /// Gives every live key its value in `settings`, or else its default. If one is bad, none changes.
    ///
    /// Other keys are passed over, since a newer operator may know more live keys than this broker does.
    pub fn adopt(&self, settings: &BTreeMap<String, String>) -> Result<(), ConfigError> {
        let live: Vec<_> = settings.clone().into_iter().filter(|(key, _)| applies_live(key)).collect();
        let (new, _) = Self::parse_on(&crate::host::Host::loopback(), "", &live)?;
        self.auto_create_subscription_group.take_from(&new.auto_create_subscription_group);
        self.auto_create_topic_enable.take_from(&new.auto_create_topic_enable);
        self.default_topic_queue_nums.take_from(&new.default_topic_queue_nums);
        self.retention.take_from(&new.retention);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn every_live_key_takes_effect_as_it_would_at_a_start_and_returns_to_its_default() {
        let started_with = |settings: &BTreeMap<String, String>| {
            BrokerConfig::parse("", &Vec::from_iter(settings.clone())).map(|(config, _)| config)
        };
        let defaults = started_with(&settings(&[])).unwrap();
        for key in LIVE_KEYS {
            let candidates = ["false", "true", "17", "70", "95", "1073741824"].map(|value| settings(&[(key, value)]));
            let changes = |settings: &_| started_with(settings).is_ok_and(|config| config != defaults);
            let changed = candidates.into_iter().find(changes).unwrap_or_else(|| panic!("no value changes {key}"));
            let running = defaults.clone();
            running.adopt(&changed).unwrap();
            assert_eq!(running, started_with(&changed).unwrap(), "{key}");
            running.adopt(&settings(&[])).unwrap();
            assert_eq!(running, defaults, "{key}");
        }
    }

    #[test]
    fn a_bad_value_changes_nothing_and_other_keys_are_passed_over() {
        let running = BrokerConfig::default();
        let bad = settings(&[("autoCreateTopicEnable", "false"), ("defaultTopicQueueNums", "0")]);
        assert!(running.adopt(&bad).unwrap_err().to_string().contains("defaultTopicQueueNums"));
        running.adopt(&settings(&[("listenPort", "7"), ("gantryOfTheFuture", "1")])).unwrap();
        assert_eq!(running, BrokerConfig::default());
    }
}
