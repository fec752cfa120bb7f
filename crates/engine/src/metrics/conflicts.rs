//! The consumer groups whose members are set up so that they skip or repeat messages.

use gantry_metrics::{Metric, Page};

use crate::diagnosis::Watch;

const CONFLICTS: Metric = Metric::gauge(
    "gantry_broker_consumer_conflicts",
    "1 while a consumer group's members are set up so that they skip or repeat messages.",
);

pub fn write(watch: &Watch, limit: usize, page: &mut Page) {
    for (group, kinds) in watch.conflicts().into_iter().take(limit) {
        for kind in kinds {
            page.put(CONFLICTS, &[("consumer_group", &*group), ("kind", kind.label())], 1_u64);
        }
    }
}
