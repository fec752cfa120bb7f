//! What has happened to one message, as far as the brokers' records and offsets show.
//!
//! Brokers do not record deliveries. They know where each group's offset is, and keep a copy for each failure that a
//! consumer reports. The modules beside this one put those into words, as pure functions.

mod events;
mod outcomes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use gantry_model::consumer::MessageQueue;
use gantry_model::diagnosis::{GroupTrail, StoredCopy, TrailQuery};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::record::{Record, properties};
use gantry_protocol::{ClientError, RemotingClient};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::events::{Event, EventKind};
pub use self::outcomes::{GroupOutcome, GroupState};
use crate::cluster::Cluster;
use crate::error::{Result, if_allowed};
use crate::message;
use crate::partial::ask_each;
use crate::status::routed_groups;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// The oldest first.
    pub events: Vec<Event>,
    /// Where the message stands now with each consumer group that the user may know about.
    pub groups: Vec<GroupOutcome>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

/// All the broker groups' records of a message.
#[derive(Default)]
struct Records {
    topic: String,
    /// Each with its broker group's name, the oldest first.
    copies: Vec<(String, StoredCopy)>,
    groups: BTreeMap<String, GroupTrail>,
}

/// `record` can be any of the message's: as stored, while it waits, a retry or a dead letter.
pub async fn of(cluster: &Cluster, broker_name: &str, record: &Record<'_>) -> Result<Timeline> {
    let (home, others): (Vec<_>, Vec<_>) =
        routed_groups(cluster).await?.into_iter().partition(|broker| broker.broker_name == broker_name);
    let mut query = TrailQuery { topic: first_topic(record).into(), id: message::id_of(record), groups: Vec::new() };
    query.groups.extend(names::group_of_topic(message::real_topic(record)).map(str::to_owned));
    let (mut records, mut gaps) = (Records { topic: query.topic.clone(), ..Records::default() }, Vec::new());
    let mut is_supported = true;
    // The other broker groups are asked about the groups that this one knows, since a retry can be on any.
    for brokers in [&home, &others] {
        let answers = ask_each(cluster, brokers, async |client| if_allowed(client.message_trail(&query).await)).await?;
        is_supported &= !answers.missing.iter().any(|it| it.is_unsupported && it.broker_name == broker_name);
        gaps.extend(answers.gaps());
        for (broker, trail) in answers.given {
            let Some(trail) = trail else {
                gaps.push(format!("This user may not read {} on {broker}.", query.topic));
                continue;
            };
            gaps.extend(trail.is_partial.then(|| format!("{broker} has more records of it than one answer holds.")));
            records.copies.extend(trail.copies.into_iter().map(|copy| (broker.clone(), copy)));
            trail.groups.into_iter().for_each(|(name, group)| _ = records.groups.entry(name).or_insert(group));
        }
        query.groups = records.groups.keys().cloned().collect();
    }
    // The key index lacks a message that only the archive has, or that has no id of its producer's.
    let is_indexed = records.has(broker_name, record);
    records.copies.extend((!is_indexed).then(|| (broker_name.to_owned(), copy_of(record))));
    records.copies.sort_by_key(|(_, copy)| copy.stored_at);
    if !is_indexed && message::due_of(record).is_none() && record.topic == records.topic {
        let passed = ask_each(cluster, &home, async |client| passed_by(client, broker_name, record).await).await?;
        records.add_offsets(broker_name, record, passed.given.into_iter().flat_map(|(_, passed)| passed));
    }
    let mut groups = outcomes::of(&records, broker_name, record);
    if !is_supported {
        gaps.push(
            "Its retries, dead letters and filters are unknown, so a group that has passed it may have failed it."
                .into(),
        );
        groups.iter_mut().for_each(GroupOutcome::doubt);
    }
    Ok(Timeline { events: events::of(&records, record), groups, gaps })
}

/// The topic that the message's producer sent it to.
fn first_topic<'a>(record: &Record<'a>) -> &'a str {
    match message::real_topic(record) {
        names::ABANDONED_TRANSACTIONS => record.property(properties::REAL_TOPIC),
        topic => names::group_of_topic(topic).and(record.property(properties::RETRY_TOPIC)),
    }
    .unwrap_or(message::real_topic(record))
}

fn copy_of(record: &Record) -> StoredCopy {
    StoredCopy {
        topic: message::real_topic(record).into(),
        queue_id: record.queue_id,
        queue_offset: record.queue_offset.0,
        stored_at: record.store_timestamp,
        reconsume_times: record.reconsume_times.max(0).unsigned_abs(),
        due: message::due_of(record),
        is_half: record.topic == message::HALF_TOPIC,
        // Whether it still waits is unknown, and "no longer waits" would say more than that.
        is_pending: true,
        readings: BTreeMap::new(),
    }
}

fn is_copy_of(record: &Record, copy: &StoredCopy) -> bool {
    copy.topic == message::real_topic(record)
        && match copy.due {
            // A waiting message may have been moved within the log since.
            Some(_) => message::due_of(record).is_some(),
            None => {
                (&*copy.topic, copy.queue_id, copy.queue_offset)
                    == (record.topic, record.queue_id, record.queue_offset.0)
            }
        }
}

impl Records {
    fn has(&self, broker_name: &str, record: &Record) -> bool {
        self.copies.iter().any(|(broker, copy)| broker == broker_name && is_copy_of(record, copy))
    }

    fn add_offsets(&mut self, broker_name: &str, record: &Record, passed: impl Iterator<Item = (String, bool)>) {
        use gantry_model::diagnosis::Reading::{Passed, Unread};
        let own = self.copies.iter_mut().find(|(broker, copy)| broker == broker_name && is_copy_of(record, copy));
        let Some((_, own)) = own else { return };
        for (group, has_passed) in passed {
            // Nothing says that it is offline.
            self.groups.entry(group.clone()).or_insert(GroupTrail { is_online: true, ..GroupTrail::default() });
            own.readings.insert(group, if has_passed { Passed } else { Unread });
        }
    }
}

/// Whether each group's offset is past the record, from the requests that every broker knows.
async fn passed_by(
    client: &RemotingClient,
    broker: &str,
    record: &Record<'_>,
) -> Result<Vec<(String, bool)>, ClientError> {
    let queue = MessageQueue { broker_name: broker.into(), queue_id: record.queue_id, topic: record.topic.into() };
    let mut passed = Vec::new();
    for group in client.groups_of(record.topic).await?.into_iter().filter(|group| group != TOOLS_GROUP) {
        let has_passed = if_allowed(client.has_consumed(&group, &queue, record.queue_offset.0).await)?.flatten();
        passed.extend(has_passed.map(|has_passed| (group, has_passed)));
    }
    Ok(passed)
}
