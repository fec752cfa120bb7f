//! What this broker knows of one consumer group.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use gantry_access::Right;
use gantry_model::consumer::MessageQueue;
use gantry_model::diagnosis::{GroupEvidence, QueueEvidence, TopicEvidence};
use gantry_model::record::Record;
use gantry_model::settings::TopicConfig;
use gantry_model::{names, now_millis};

use super::calls::Diagnostics;
use super::place::{Next, Place, id_of, stored_at};
use super::retries;
use crate::groups::Attendee;
use crate::log::retention;
use crate::manage::{Positions, check_queue_count};
use crate::offsets::QueueKey;
use crate::session::{Principal, SessionId};
use crate::{ErrorKind, Result, catalog, stats};

/// Waits for the disk.
pub fn gather(from: &Diagnostics, user: &Principal, group: &str) -> Result<GroupEvidence> {
    let positions = &from.positions;
    let attendees = positions.groups.attendees(group);
    let (consumer, holds_locks) = positions.groups.read(|roster| (roster.consumer(group), roster.holds_locks(group)));
    let consumer = consumer.unwrap_or_default();
    let mut evidence = GroupEvidence {
        members: attendees.iter().map(Attendee::describe).collect(),
        broadcasts: consumer.broadcasts(),
        subscriptions: consumer.subscription_data_set.into_iter().map(|it| (it.topic, it.sub_string)).collect(),
        ..GroupEvidence::default()
    };
    let session_of = |(index, attendee): (_, &Attendee)| Some((attendee.client.as_ref()?.session.info().id, index));
    let is_fifo = positions.log.reader.catalog().group(group).is_some_and(|group| group.consume_message_orderly);
    let survey = Survey {
        from,
        user,
        members: attendees.iter().enumerate().filter_map(session_of).collect(),
        holders: from.renewals.holders(group),
    };
    let (mut count, mut topics) = (0, positions.topics_of(group));
    // Retries and replays are owed to their group, even before it has an offset there.
    topics.extend(Some(names::retry_topic(group)).filter(|topic| !positions.log.reader.queue_ids(topic).is_empty()));
    topics.retain(|topic| user.demand(Right::Inspect(topic)).is_ok());
    for topic in topics.iter().filter_map(|name| positions.topic(name).ok()) {
        let name = &topic.topic_name;
        count += topic.read_queue_nums as usize;
        check_queue_count(count)?;
        let (tracks, mut queues) = (from.watch.tracks(group, name), Vec::new());
        for queue_id in 0..topic.read_queue_nums {
            let key = QueueKey::new(group, name, queue_id);
            let (place, now) = (Place::of(positions, &key)?, Instant::now());
            let track = tracks.get(queue_id as usize).map(|track| track.followed_by(&place, now));
            let puller = positions.stats.puller(&key).and_then(|session| survey.members.get(&session).copied());
            if let Some(index) = puller {
                let broker_name = positions.config.broker_name.clone();
                evidence.members[index].queues.push(MessageQueue { broker_name, queue_id, topic: name.clone() });
            }
            let uses_pop = positions.log.reader.catalog().in_flight(&key).is_some();
            let mut queue = QueueEvidence {
                queue_id,
                lag: place.progress.lag(),
                in_flight: place.progress.in_flight(),
                missed: place.progress.gantry_missed.unwrap_or(0),
                stalled_millis: track.map_or(0, |track| track.stalled_for(now).as_millis() as u64),
                flow: track.map(|track| track.flow(&place, now)),
                holder: puller.filter(|_| !uses_pop),
                uses_pop,
                is_ordered: holds_locks || is_fifo && uses_pop,
                ..QueueEvidence::default()
            };
            place.next.map(|next| survey.add_next(&topic, &key, next, &mut queue)).transpose()?;
            queues.push(queue);
        }
        let refusal = catalog::readable(&positions.config, &positions.log.reader.catalog(), group, name).err();
        let delivered = positions.stats.served().of(name, group).map(|meter| meter.minute.all(stats::now()));
        evidence.topics.push(TopicEvidence {
            topic: name.clone(),
            refusal: refusal.filter(|error| error.kind == ErrorKind::Forbidden).map(|error| error.message),
            delivered: delivered.map_or(0, |minute| minute.tally.messages),
            queues,
        });
    }
    Ok(GroupEvidence { retries: retries::gather(positions, user, group)?, ..evidence })
}

struct Survey<'a> {
    from: &'a Diagnostics,
    user: &'a Principal,
    /// Each member's index.
    members: HashMap<SessionId, usize>,
    /// Who has each delivery by POP, by its token.
    holders: HashMap<u32, SessionId>,
}

impl Survey<'_> {
    fn add_next(&self, topic: &TopicConfig, key: &QueueKey, next: Next, queue: &mut QueueEvidence) -> Result<()> {
        let positions = &self.from.positions;
        let reader = &positions.log.reader;
        let in_flight = reader.catalog().in_flight(key).and_then(|in_flight| in_flight.get(next.offset));
        if let Some(message) = in_flight {
            queue.holder = self.holders.get(&message.token).and_then(|session| self.members.get(session)).copied();
        }
        let stored = stored_at(positions, &key.topic, key.queue, next.offset)?;
        let record = Record::parse(&stored).ok();
        let since = match &record {
            Some(record) => Some(record.store_timestamp),
            None => reader.archived_near(&key.topic, key.queue, next.offset)?,
        };
        let age = since.map(|since| Duration::from_millis(now_millis().saturating_sub(since).max(0) as u64));
        let left = age.map(|age| time_left(positions, topic, record.as_ref(), age)).transpose()?;
        queue.next_offset = next.offset.0;
        queue.age_millis = age.unwrap_or_default().as_millis() as u64;
        queue.expires_in_millis = left.map(|left| left.as_millis().try_into().unwrap_or(u64::MAX));
        queue.next_id = record.as_ref().filter(|_| self.user.demand(Right::Subscribe(&key.topic)).is_ok()).map(id_of);
        Ok(())
    }
}

/// Until retention may delete a message, if sends go on as in the last minute. `in_log` is `None` if it has left the log.
fn time_left(positions: &Positions, topic: &TopicConfig, in_log: Option<&Record>, age: Duration) -> Result<Duration> {
    let (config, retention) = (&positions.config, retention(&positions.config));
    let growth = positions.stats.stored().broker.meter.minute.all(stats::now()).per_second(|tally| tally.bytes);
    let outlook = positions.log.reader.outlook(&retention)?;
    let local = in_log.map_or(Duration::ZERO, |record| {
        let by_size =
            outlook.room_left(record.log_offset).map(|room| Duration::try_from_secs_f64(room as f64 / growth));
        by_size.and_then(Result::ok).unwrap_or(Duration::MAX).min(retention.max_age.saturating_sub(age))
    });
    let kept = config.archive.as_ref().map_or(local, |archive| archive.retention.saturating_sub(age).max(local));
    let by_topic = topic.retention_hours().map(|hours| Duration::from_hours(hours.into()).saturating_sub(age));
    Ok(by_topic.map_or(kept, |left| left.min(kept)))
}
