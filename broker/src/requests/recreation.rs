//! Brings the consumers of a deleted topic to the start of a new topic of that name.
//!
//! A group that shares its queues counts as reset to 0 there, by what the log says. A broadcasting consumer keeps its
//! own offsets, so it is known by its connection, or else by an offset that the new queue has not reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use gantry_protocol::Refusal;
use gantry_store::{Catalog, Change, Commit};

use super::{Call, Services, offsets};
use crate::catalog::Subscribers;
use crate::consumers::{QueueKey, RESET_PAUSE};

/// Notes who is reading the topic, and returns the groups that share its queues.
pub fn before_deletion(services: &Services, topic: &str) -> BTreeSet<Arc<str>> {
    let Subscribers { mut sharing, broadcasting } = services.groups.read(|roster| Subscribers::of(roster, topic));
    services.stale_broadcasts.note(topic, &broadcasting, &services.groups.read(|roster| roster.attendance()));
    // A pull consumer names no topic in its heartbeats.
    let pullers = services.stats.pullers(topic).into_iter();
    sharing.extend(pullers.filter(|group| !services.groups.read(|roster| roster.broadcasts(group))));
    sharing
}

pub fn after_deletion(services: &Services, topic: &str) {
    services.arrivals.forget(topic);
    services.stats.forget_topic(topic);
}

/// Whether a pull in a topic that was once deleted must be sent to the queue's start. For a group that shares its
/// queues, it only logs the reset, which the pull then obeys like any other.
pub(super) async fn must_restart(call: &Call<'_>, key: &QueueKey, from: u64) -> Result<bool, Refusal> {
    let services = call.services;
    let (has_offset, is_former_reader) = {
        let catalog = services.log.reader.catalog();
        // A pull that was parked until the deletion must not take the absent queue for an empty one.
        crate::catalog::topic(&services.config, &catalog, &key.topic)?;
        (catalog.offset(&key.group, &key.topic, key.queue).is_some(), is_owed_a_reset(&catalog, key))
    };
    if !services.standing.stance().rules() {
        return Ok(false);
    }
    if is_former_reader {
        // So that the group is listed with its lag. If this fails, the reset holds all the same.
        let owed = key.clone();
        if matches!(services.log.change(move |catalog| Ok(reset(catalog, owed))).await, Ok(Some(_))) && from > 0 {
            services.groups.rebalance_after(RESET_PAUSE, key.group.to_string());
        }
        return Ok(false);
    }
    if services.stale_broadcasts.take(call.caller.id, key) {
        return Ok(from > 0);
    }
    Ok(!has_offset
        && from > offsets::bounds(call, &key.topic, key.queue, u64::MAX).await?.max
        && offsets::starts_at_zero(call, key.topic.to_string(), key.queue).await?)
}

fn is_owed_a_reset(catalog: &Catalog, QueueKey { group, topic, queue }: &QueueKey) -> bool {
    catalog.offset(group, topic, *queue).is_none() && catalog.position(group, topic, *queue).is_some()
}

fn reset(catalog: &Catalog, key: QueueKey) -> Vec<Change> {
    let (is_owed, QueueKey { group, topic, queue }) = (is_owed_a_reset(catalog, &key), key);
    is_owed.then(|| Change::ResetOffsets(vec![Commit { group, topic, queue, offset: 0 }])).into_iter().collect()
}
