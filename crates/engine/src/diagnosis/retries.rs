//! How much of a consumer group's work is failing, and which messages fail most.

use std::cmp::Reverse;

use gantry_access::Right;
use gantry_model::diagnosis::{FailingMessage, RetryEvidence};
use gantry_model::record::Record;
use gantry_model::{QueueOffset, names, now_millis};
use gantry_store::PendingQueue::Timers;
use gantry_store::Result;
use roaring::RoaringTreemap;

use super::place::stored_at;
use super::waiting::{in_flight_message, pending_message};
use crate::manage::Positions;
use crate::session::Principal;
use crate::stats;

const WORST: usize = 3;
/// The waiting retries that are read. Delays grow with each failure, so the worst are among those that have waited longest.
const SAMPLE: usize = 64;

/// Waits for the disk.
pub fn gather(positions: &Positions, user: &Principal, group: &str) -> Result<RetryEvidence> {
    let (waiting, is_partial) = positions.waiting.read(Timers, |sorted| {
        let own = sorted.iter().filter(|(recipient, _)| recipient.group.as_deref() == Some(group));
        (own.fold(RoaringTreemap::new(), |all, (_, entries)| all | entries), sorted.is_partial)
    })?;
    let may_read = |topic: &str| user.demand(Right::Subscribe(topic)).is_ok();
    let mut failing = Vec::new();
    for offset in waiting.iter().take(if may_read(&names::retry_topic(group)) { SAMPLE } else { 0 }) {
        let stored = stored_at(positions, Timers.topic(), 0, QueueOffset(offset))?;
        failing
            .extend(Record::parse(&stored).map(|entry| pending_message(positions, &entry)).map(|it| (it.attempts, it)));
    }

    let (catalog, mut redelivered) = (positions.log.reader.snapshot(), Vec::new());
    for (key, in_flight) in catalog.all_in_flight().filter(|(key, _)| *key.group == *group) {
        redelivered.extend(in_flight.iter().filter(|message| message.deliveries > 1).map(|message| (key, message)));
    }
    redelivered.sort_by_key(|(_, message)| Reverse(message.deliveries));
    for (key, message) in redelivered.iter().filter(|(key, _)| may_read(&key.topic)).take(WORST) {
        // Its latest attempt may yet succeed.
        failing.extend(in_flight_message(positions, key, message)?.map(|it| (it.attempts - 1, it)));
    }

    failing.sort_by_key(|(failures, _)| Reverse(*failures));
    let worst = failing.into_iter().take(WORST).map(|(failures, message)| FailingMessage {
        next_attempt_in_millis: message.due.saturating_sub(now_millis()).max(0) as u64,
        topic: message.topic,
        id: message.msg_id,
        failures,
    });
    let stored_lately = |topic: String| {
        positions.stats.stored().topics.get(&*topic).map_or(0, |meter| meter.minute.all(stats::now()).tally.messages)
    };
    Ok(RetryEvidence {
        waiting: waiting.len(),
        is_partial,
        redelivered: redelivered.len() as u64,
        recent_retries: stored_lately(names::retry_topic(group)),
        recent_dead_letters: stored_lately(names::dead_letter_topic(group)),
        worst: worst.collect(),
    })
}
