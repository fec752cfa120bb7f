//! Counts and lists the messages that wait. A count takes the right to see a topic or group, and a list the right to read
//! the messages.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gantry_access::Right;
use gantry_model::QueueOffset;
use gantry_model::diagnosis::{
    MAX_PAGE, Scope, WaitingCount, WaitingCounts, WaitingKind, WaitingMessage, WaitingPage, WaitingQuery,
};
use gantry_model::record::{Record, properties, records};
use gantry_store::{PendingQueue, QueueKey, Unacked};
use roaring::RoaringTreemap;

use super::place::{brief, id_of, stored_at};
use super::trail::with_key;
use crate::manage::Positions;
use crate::message::Origin;
use crate::pending::Recipient;
use crate::session::Principal;
use crate::{Error, Result};

/// Keeps a reply within a frame.
const MAX_COUNTS: usize = 40_000;
/// A page ends early after this long, as with large messages on a slow disk.
const READ_LIMIT: Duration = Duration::from_secs(1);

/// Waits for the disk.
pub fn count(positions: &Positions, user: &Principal, scope: &Scope) -> Result<WaitingCounts> {
    let (mut counts, mut is_partial) = (BTreeMap::<_, u64>::new(), false);
    let mut add = |kind, topic: &str, group: Option<&str>, count| {
        let right = group.map_or(Right::Inspect(topic), Right::Join);
        if scope.covers(topic, group) && user.demand_unless_admin(right).is_ok() {
            *counts.entry((kind, topic.to_owned(), group.map(str::to_owned))).or_default() += count;
        }
    };
    for queue in PendingQueue::ALL {
        positions.waiting.read(queue, |sorted| {
            is_partial |= sorted.is_partial;
            sorted
                .iter()
                .for_each(|(it, entries)| add(kind_of(queue, it), &it.topic, it.group.as_deref(), entries.len()));
        })?;
    }
    for (key, in_flight) in positions.log.reader.snapshot().all_in_flight() {
        add(WaitingKind::InFlight, &key.topic, Some(&key.group), in_flight.count());
    }
    let is_cut = counts.len() > MAX_COUNTS;
    let counts = counts.into_iter().map(|((kind, topic, group), count)| WaitingCount { kind, topic, group, count });
    Ok(WaitingCounts { counts: counts.take(MAX_COUNTS).collect(), is_partial, is_cut })
}

fn kind_of(queue: PendingQueue, recipient: &Recipient) -> WaitingKind {
    match (queue, &recipient.group) {
        (PendingQueue::Transactions, _) => WaitingKind::Transaction,
        (PendingQueue::Timers, Some(_)) => WaitingKind::Retry,
        (PendingQueue::Timers, None) => WaitingKind::Timer,
    }
}

/// Waits for the disk.
pub fn list(positions: &Positions, user: &Principal, query: &WaitingQuery) -> Result<WaitingPage> {
    let queue = match query.kind {
        WaitingKind::Timer | WaitingKind::Retry => PendingQueue::Timers,
        WaitingKind::Transaction => PendingQueue::Transactions,
        WaitingKind::InFlight => return list_in_flight(positions, user, query),
    };
    let is_wanted = |recipient: &Recipient| {
        kind_of(queue, recipient) == query.kind
            && query.scope.covers(&recipient.topic, recipient.group.as_deref())
            && user.demand(Right::Subscribe(&recipient.destination())).is_ok()
    };
    if let Some(key) = &query.key {
        let (reader, (found, is_partial)) = (&positions.log.reader, with_key(positions, queue.topic(), key)?);
        let is_listed = |entry: &Record| {
            let recipient = Recipient::of(entry, &reader.catalog());
            reader.is_pending(queue, entry.queue_offset) && is_wanted(&recipient)
        };
        let entries = records(&found).flatten().filter(is_listed);
        let messages = entries.map(|entry| pending_message(positions, &entry)).collect();
        return Ok(WaitingPage { messages, next: None, is_partial });
    }
    let (wanted, is_partial) = positions.waiting.read(queue, |sorted| {
        let wanted = sorted.iter().filter(|(recipient, _)| is_wanted(recipient));
        (wanted.fold(RoaringTreemap::new(), |all, (_, entries)| all | entries), sorted.is_partial)
    })?;
    let mut offsets = wanted.iter();
    offsets.advance_to(query.from.as_deref().map_or(Ok(0), str::parse).map_err(|_| no_such_page())?);
    let read = |&offset: &u64| {
        let stored = stored_at(positions, queue.topic(), 0, QueueOffset(offset))?;
        Ok(Record::parse(&stored).ok().map(|entry| pending_message(positions, &entry)))
    };
    Ok(WaitingPage { is_partial, ..fill(query, offsets, read, u64::to_string)? })
}

/// By group, topic, queue and offset.
fn list_in_flight(positions: &Positions, user: &Principal, query: &WaitingQuery) -> Result<WaitingPage> {
    let parse = |text: &str| match text.split(':').collect::<Vec<_>>()[..] {
        [group, topic, queue, offset] => Some((QueueKey::new(group, topic, queue.parse().ok()?), offset.parse().ok()?)),
        _ => None,
    };
    let from: Option<(_, QueueOffset)> =
        query.from.as_deref().map(|it| parse(it).ok_or_else(no_such_page)).transpose()?;
    let catalog = positions.log.reader.snapshot();
    let queues = catalog.all_in_flight().filter(|(key, _)| {
        from.as_ref().is_none_or(|(first, _)| *key >= first)
            && query.scope.covers(&key.topic, Some(&key.group))
            && user.demand_unless_admin(Right::Join(&key.group)).is_ok()
            && user.demand(Right::Subscribe(&key.topic)).is_ok()
    });
    let messages = queues.flat_map(|(key, in_flight)| in_flight.iter().map(move |message| (key, message)));
    let messages =
        messages.skip_while(|(key, it)| from.as_ref().is_some_and(|(at, first)| *key == at && it.offset < *first));
    fill(
        query,
        messages,
        |(key, message)| in_flight_message(positions, key, message),
        |(key, message)| format!("{}:{}:{}:{}", key.group, key.topic, key.queue, message.offset),
    )
}

fn no_such_page() -> Error {
    Error::invalid("the place to go on from is not one that an earlier page of this list gave")
}

fn fill<T>(
    query: &WaitingQuery,
    entries: impl Iterator<Item = T>,
    read: impl Fn(&T) -> gantry_store::Result<Option<WaitingMessage>>,
    name: impl Fn(&T) -> String,
) -> Result<WaitingPage> {
    let (mut page, deadline) = (WaitingPage::default(), Instant::now() + READ_LIMIT);
    for (index, entry) in entries.enumerate() {
        if page.messages.len() == query.limit.clamp(1, MAX_PAGE) as usize || index > 0 && Instant::now() >= deadline {
            page.next = Some(name(&entry));
            break;
        }
        page.messages.extend(read(&entry)?);
    }
    Ok(page)
}

/// For a record of a pending queue.
pub fn pending_message(positions: &Positions, entry: &Record) -> WaitingMessage {
    let queue = PendingQueue::of_topic(entry.topic).unwrap_or(PendingQueue::Timers);
    let recipient = Recipient::of(entry, &positions.log.reader.catalog());
    let producers = entry.property(properties::PRODUCER_GROUP).filter(|_| queue == PendingQueue::Transactions);
    WaitingMessage {
        kind: kind_of(queue, &recipient),
        topic: recipient.topic,
        group: producers.map(brief).or(recipient.group),
        stored_at: Origin::of(entry).store_timestamp,
        due: due_of(entry).unwrap_or_default(),
        ..describe(positions, entry)
    }
}

pub fn due_of(entry: &Record) -> Option<i64> {
    PendingQueue::of_topic(entry.topic).and(entry.property(PendingQueue::DUE))?.parse().ok()
}

/// `None` if the log no longer has it.
pub fn in_flight_message(
    positions: &Positions,
    key: &QueueKey,
    message: &Unacked,
) -> gantry_store::Result<Option<WaitingMessage>> {
    let stored = stored_at(positions, &key.topic, key.queue, message.offset)?;
    Ok(Record::parse(&stored).ok().map(|record| describe(positions, &record)).map(|described| WaitingMessage {
        kind: WaitingKind::InFlight,
        group: Some(key.group.to_string()),
        due: message.visible_at,
        attempts: described.attempts + u32::from(message.deliveries),
        ..described
    }))
}

fn describe(positions: &Positions, record: &Record) -> WaitingMessage {
    WaitingMessage {
        broker_name: positions.config.broker_name.clone(),
        topic: record.topic.into(),
        msg_id: id_of(record),
        offset_msg_id: record.id().to_string(),
        tag: record.property(properties::TAGS).map(brief),
        keys: record.property(properties::KEYS).map(brief),
        stored_at: record.store_timestamp,
        attempts: record.reconsume_times.max(0).unsigned_abs(),
        ..WaitingMessage::default()
    }
}
