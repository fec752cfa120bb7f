//! Says which of a consumer group's dead letters are handled, and notes those that a tool replays or discards.

use gantry_access::Right;
use gantry_access::audit::{Actor, Entry};
use gantry_model::QueueOffset;
use gantry_model::dead_letters::{DeadLetterQueue, HANDLED_ATTRIBUTE, Handling, MarkHandled, OffsetSet};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::settings::TopicConfig;
use gantry_store::{Bounds, Catalog, Change, Commit};

use super::audit;
use super::positions::Positions;
use crate::offsets::QueueKey;
use crate::session::Caller;
use crate::{Error, Result, catalog};

/// Leaves room for the topic's other settings. Any choice among 12,000 letters in a row fits.
const MAX_ATTRIBUTE_BYTES: usize = 3200;
/// The ranges that one line of the audit log spells out.
const AUDITED_RANGES: usize = 64;

pub struct DeadLetters(pub(crate) Positions);

pub struct DeadLetterMarks(pub(crate) Positions);

/// How many of the group's dead letters have been neither replayed nor discarded. Waits for the disk.
pub(crate) fn unhandled(positions: &Positions, group: &str) -> gantry_store::Result<u64> {
    Ok(queues(positions, &names::dead_letter_topic(group))?.iter().map(DeadLetterQueue::unhandled).sum())
}

/// Whether one of the group's dead letters has been replayed or discarded. Waits for the disk.
pub fn is_handled(positions: &Positions, group: &str, queue: u32, offset: QueueOffset) -> gantry_store::Result<bool> {
    let queues = queues(positions, &names::dead_letter_topic(group))?;
    Ok(queues.iter().any(|it| it.queue_id == queue && it.handled.contains(offset.0)))
}

/// Those that have had a message. Waits for the disk.
fn queues(positions: &Positions, topic: &str) -> gantry_store::Result<Vec<DeadLetterQueue>> {
    let (reader, role_state) = (&positions.log.reader, &positions.role_state);
    let describe = |queue_id| {
        let Bounds { min, max } = reader.queue_bounds(topic, queue_id, role_state.confirmed())?;
        // The offset is read last, since it moves up before the attribute lets go of what it has passed.
        let chosen = chosen(&reader.catalog(), topic, &attribute(&positions.config.broker_name, queue_id));
        let offset = positions.commits.get(&QueueKey::new(TOOLS_GROUP, topic, queue_id), role_state.role().is_master());
        let handled = chosen.union(&OffsetSet::below(offset.unwrap_or(min).max(min).0));
        Ok(DeadLetterQueue { queue_id, offsets: min.0..max.0, handled })
    };
    reader.queue_ids(topic).into_iter().map(describe).collect()
}

/// It names the broker group, since a topic's settings may be copied to another.
fn attribute(broker_name: &str, queue_id: u32) -> String {
    format!("{HANDLED_ATTRIBUTE}{broker_name}.{queue_id}")
}

fn chosen(catalog: &Catalog, topic: &str, attribute: &str) -> OffsetSet {
    let text = catalog.topic(topic).and_then(|topic| topic.attributes.get(attribute));
    text.map(|text| OffsetSet::decode(text)).unwrap_or_default()
}

impl DeadLetters {
    pub async fn queues(&self, caller: Caller<'_>, group: &str) -> Result<Vec<DeadLetterQueue>> {
        let (positions, topic) = (self.0.clone(), names::dead_letter_topic(group));
        caller.demand(Right::Inspect(&topic))?;
        Ok(caller.budget().off_thread(move || queues(&positions, &topic)).await?)
    }
}

impl DeadLetterMarks {
    /// Returns once that would survive a failover. Repeating it is fine.
    pub async fn mark(&self, caller: Caller<'_>, order: MarkHandled) -> Result<()> {
        let topic = names::dead_letter_topic(&order.group);
        caller.demand(Right::Subscribe(&topic))?;
        let Positions { config, log, role_state, .. } = &self.0;
        let bounds = log.bounds(caller, &topic, order.queue_id, role_state.confirmed()).await?;
        if order.offsets.ranges().last().is_none_or(|last| last.end > bounds.max.0) {
            return Err(Error::invalid(format!("name offsets below {}, the end of that queue", bounds.max)));
        }
        let (by, attribute) = (caller.actor(), attribute(&config.broker_name, order.queue_id));
        let entry = (!order.dry_run).then(|| entry(&by, &order));
        let decide = move |catalog: &Catalog| changes(catalog, &topic, attribute, bounds.min, &order);
        let outcome = async { log.change(decide).await?.confirmed().await }.await;
        entry.into_iter().for_each(|entry| audit::conclude(entry, &outcome));
        outcome
    }
}

fn entry<'a>(by: &'a Actor, order: &MarkHandled) -> Entry<'a> {
    let action = match order.handling {
        Handling::Replay => "deadletters.replay",
        Handling::Discard => "deadletters.discard",
    };
    let ranges = order.offsets.ranges();
    let listed = ranges.iter().take(AUDITED_RANGES).map(|range| format!("{}-{}", range.start, range.end - 1));
    let more = if ranges.len() > AUDITED_RANGES { ",..." } else { "" };
    let (count, listed) = (order.offsets.count_below(u64::MAX), Vec::from_iter(listed).join(","));
    Entry::begin(by, action, &order.group, &format!("count={count} queue={} offsets={listed}{more}", order.queue_id))
}

fn changes(
    catalog: &Catalog,
    topic: &str,
    attribute: String,
    min: QueueOffset,
    order: &MarkHandled,
) -> Result<Vec<Change>> {
    let before = catalog.topic(topic).ok_or_else(|| catalog::no_such_topic(topic))?;
    let offset = catalog.offset(TOOLS_GROUP, topic, order.queue_id).map_or(min, |it| it.offset.max(min));
    let handled = chosen(catalog, topic, &attribute).union(&OffsetSet::below(offset.0)).union(&order.offsets);
    let mut config = TopicConfig::clone(before);
    match handled.encode() {
        text if text.is_empty() => config.attributes.remove(&attribute),
        text => config.attributes.insert(attribute, text),
    };
    if config.attributes.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ATTRIBUTE_BYTES {
        return Err(Error::invalid(
            "the chosen dead letters are too scattered among the others to keep track of; choose those of a shorter \
             time, or replay or discard the oldest first",
        ));
    }
    if order.dry_run {
        return Ok(Vec::new());
    }
    let offset = QueueOffset(handled.next_absent(0));
    let commit = Commit { group: TOOLS_GROUP.into(), topic: topic.into(), queue: order.queue_id, offset };
    let put = (config != **before).then_some(Change::PutTopic(config));
    Ok([Change::Offsets(vec![commit])].into_iter().chain(put).collect())
}
