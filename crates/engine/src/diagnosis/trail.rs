//! Finds every record of one message. Timers, retries and dead letters keep its id, so the key index has them all.

use std::collections::{BTreeMap, BTreeSet};

use gantry_access::Right;
use gantry_model::diagnosis::{GroupTrail, Reading, StoredCopy, Trail, TrailQuery};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::record::{Record, properties, records};
use gantry_store::{KeyQuery, PendingQueue};

use super::place::brief;
use super::waiting::due_of;
use crate::groups::Filter;
use crate::manage::{Positions, dead_letters};
use crate::message::{Origin, is_of_a_deleted_topic, real_topic};
use crate::offsets::QueueKey;
use crate::session::Principal;
use crate::{Error, Result};

const MAX_GROUPS: usize = 1000;
/// Of one topic, the newest.
const MAX_FOUND: u32 = 1000;
const MAX_FOUND_BYTES: usize = 16 << 20;
/// Of all topics together, where each group's place in a copy counts as another.
const MAX_ENTRIES: usize = 20_000;

/// Waits for the disk.
pub fn follow(positions: &Positions, user: &Principal, query: &TrailQuery) -> Result<Trail> {
    let (topic, mut groups) = (&*query.topic, positions.readers(&query.topic));
    groups.extend(query.groups.iter().filter(|group| names::check_group(group).is_ok()).cloned());
    groups.retain(|group| group != TOOLS_GROUP && user.demand_unless_admin(Right::Join(group)).is_ok());
    let mut trail = Trail { is_partial: groups.len() > MAX_GROUPS, ..Trail::default() };
    let groups = BTreeSet::from_iter(groups.into_iter().take(MAX_GROUPS));

    let of_groups = groups.iter().flat_map(|group| [names::retry_topic(group), names::dead_letter_topic(group)]);
    let shared = [PendingQueue::Timers.topic(), PendingQueue::Transactions.topic(), names::ABANDONED_TRANSACTIONS];
    let (mut copies, mut sample, mut entries) = (BTreeMap::new(), Vec::new(), 0);
    for searched in BTreeSet::from_iter(shared.into_iter().chain([topic]).map(str::to_owned).chain(of_groups)) {
        let (found, is_cut) = with_key(positions, &searched, &query.id)?;
        trail.is_partial |= is_cut;
        for record in records(&found).flatten().filter(|record| is_a_copy(positions, record, query, &groups)) {
            let copy = describe(positions, &record, topic, &groups);
            entries += 1 + copy.readings.len();
            if entries > MAX_ENTRIES {
                trail.is_partial = true;
                break;
            }
            if sample.is_empty() || record.topic == topic {
                sample = record.bytes.to_vec();
            }
            // A relocated entry takes the place of the one that it was copied from.
            copies.insert(Origin::of(&record).log_offset, copy);
        }
    }
    trail.copies = copies.into_values().collect();
    trail.groups =
        groups.into_iter().map(|group| (group.clone(), group_trail(positions, &group, topic, &sample))).collect();
    Ok(trail)
}

/// The records of a topic that have this key or id, and whether there may be more.
pub fn with_key(positions: &Positions, topic: &str, key: &str) -> Result<(Vec<u8>, bool)> {
    let (times, limit) = (0..=i64::MAX, positions.role_state.confirmed());
    let query = KeyQuery { topic, key, times, max_messages: MAX_FOUND, max_bytes: MAX_FOUND_BYTES, limit };
    let found = positions.log.reader.find_by_key(&query).map_err(|why| Error::other(why.to_string()))?;
    let average = found.bytes.len() / found.count.max(1) as usize;
    let is_cut = found.count == MAX_FOUND || found.bytes.len() + average > MAX_FOUND_BYTES;
    Ok((found.bytes, is_cut))
}

/// Another message can have this id as a key, or be sent to another topic with it.
fn is_a_copy(positions: &Positions, record: &Record, query: &TrailQuery, groups: &BTreeSet<String>) -> bool {
    let destination = real_topic(record);
    let origin = match names::group_of_topic(destination) {
        Some(group) => record.property(properties::RETRY_TOPIC).filter(|_| groups.contains(group)),
        None if destination == names::ABANDONED_TRANSACTIONS => record.property(properties::REAL_TOPIC),
        None => None,
    };
    record.property(properties::UNIQUE_KEY) == Some(&query.id)
        && (destination == query.topic || origin == Some(&query.topic))
        && !is_of_a_deleted_topic(record, &positions.log.reader.catalog())
}

fn describe(positions: &Positions, record: &Record, topic: &str, groups: &BTreeSet<String>) -> StoredCopy {
    let pending_queue = PendingQueue::of_topic(record.topic);
    let reading = |group: &str| (group.to_owned(), reading(positions, group, record));
    let readings = match names::group_of_topic(record.topic) {
        Some(group) => BTreeMap::from([reading(group)]),
        None if record.topic == topic => groups.iter().map(|group| reading(group)).collect(),
        None => BTreeMap::new(),
    };
    StoredCopy {
        topic: real_topic(record).into(),
        queue_id: record.queue_id,
        queue_offset: record.queue_offset.0,
        stored_at: Origin::of(record).store_timestamp,
        reconsume_times: record.reconsume_times.max(0).unsigned_abs(),
        due: due_of(record),
        is_half: pending_queue == Some(PendingQueue::Transactions),
        is_pending: pending_queue.is_some_and(|queue| positions.log.reader.is_pending(queue, record.queue_offset)),
        readings,
    }
}

fn reading(positions: &Positions, group: &str, record: &Record) -> Reading {
    if record.topic.starts_with(names::DEAD_LETTER_PREFIX) {
        let is_handled =
            dead_letters::is_handled(positions, group, record.queue_id, record.queue_offset).unwrap_or(false);
        return if is_handled { Reading::Passed } else { Reading::Unread };
    }
    let key = QueueKey::new(group, record.topic, record.queue_id);
    let (offset, in_flight) = (record.queue_offset, positions.log.reader.catalog().in_flight(&key).cloned());
    if let Some(message) = in_flight.as_ref().and_then(|in_flight| in_flight.get(offset)) {
        return Reading::InFlight { deliveries: message.deliveries.into(), visible_at: message.visible_at };
    }
    let committed = || positions.commits.get(&key, positions.role_state.role().is_master());
    if in_flight.map(|in_flight| in_flight.cursor()).or_else(committed) > Some(offset) {
        Reading::Passed
    } else if positions.stats.pulled(&key) > Some(offset) {
        Reading::Pulled
    } else {
        Reading::Unread
    }
}

fn group_trail(positions: &Positions, group: &str, topic: &str, message: &[u8]) -> GroupTrail {
    let attendees = positions.groups.attendees(group);
    let declared = attendees.iter().filter_map(|attendee| attendee.profile.as_ref()?.filters.get(topic));
    let filters = BTreeSet::from_iter(declared).into_iter().filter(|_| !message.is_empty()).take(8);
    let verdict =
        |(kind, text): &(String, String)| Some((brief(text), Filter::parse(kind, text).ok()?.accepts(message)));
    GroupTrail {
        is_online: !attendees.is_empty(),
        broadcasts: positions.groups.read(|roster| roster.broadcasts(group)),
        filters: filters.filter_map(verdict).collect(),
    }
}
