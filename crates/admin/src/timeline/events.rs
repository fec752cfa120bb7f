//! Each record of a message as an event. Only what has a time is one.

use gantry_model::diagnosis::StoredCopy;
use gantry_model::names::{self, ABANDONED_TRANSACTIONS, DEAD_LETTER_PREFIX};
use gantry_model::record::Record;
use schemars::JsonSchema;
use serde::Serialize;

use super::Records;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// In milliseconds since 1970, by the broker's clock. That of `sent` is by the producer's.
    pub time: i64,
    pub kind: EventKind,
    /// The consumer group that it concerns.
    pub group: Option<String>,
    pub text: String,
    /// When the timer or the retry is, or was, to be delivered.
    pub due: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EventKind {
    Sent,
    /// It was stored as a timer.
    Scheduled,
    /// It was stored as the half message of a transaction.
    Prepared,
    /// No producer said how its transaction ended.
    Abandoned,
    /// It reached its topic, where consumers see it.
    Stored,
    /// A consumer sent it back.
    Failed,
    /// It reached a group's retry topic.
    Retried,
    DeadLettered,
}

impl EventKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::Scheduled => "scheduled",
            Self::Prepared => "prepared",
            Self::Abandoned => "abandoned",
            Self::Stored => "stored",
            Self::Failed => "failed",
            Self::Retried => "retried",
            Self::DeadLettered => "deadLettered",
        }
    }
}

pub(super) fn of(records: &Records, record: &Record) -> Vec<Event> {
    // A retry that a client has sent by itself was born there and then.
    let sent = names::group_of_topic(crate::message::real_topic(record)).is_none().then(|| Event {
        time: record.born_timestamp,
        kind: EventKind::Sent,
        group: None,
        text: format!("Sent from {}.", record.born_host),
        due: None,
    });
    let stored = records.copies.iter().enumerate().map(|(index, (broker, copy))| {
        let (kind, text) = describe(records, index, broker, copy);
        let group = names::group_of_topic(&copy.topic).map(str::to_owned);
        Event { time: copy.stored_at, kind, group, text, due: copy.due.filter(|_| !copy.is_half) }
    });
    sent.into_iter().chain(stored).collect()
}

fn describe(records: &Records, index: usize, broker: &str, copy: &StoredCopy) -> (EventKind, String) {
    let StoredCopy { topic, queue_id, queue_offset, reconsume_times, .. } = copy;
    let copies = || records.copies.iter().map(|(_, copy)| copy);
    let has_ended = |it: &StoredCopy| it.due.is_none() && (it.topic == *topic || it.topic == ABANDONED_TRANSACTIONS);
    let fate = |waiting: &'static str, vanished: &'static str| match copy.is_pending {
        true => waiting,
        false if copies().skip(index).any(has_ended) => "",
        false => vanished,
    };
    let was_dead = |group| copies().take(index).any(|it| it.topic == names::dead_letter_topic(group));
    match (names::group_of_topic(topic), copy.due) {
        (Some(group), _) if topic.starts_with(DEAD_LETTER_PREFIX) => {
            (EventKind::DeadLettered, format!("{group} gave it up, and it became a dead letter."))
        }
        (Some(group), Some(_)) => {
            (EventKind::Failed, format!("{group} failed it, and retry {reconsume_times} was scheduled."))
        }
        (Some(group), None) if *reconsume_times == 0 && was_dead(group) => {
            (EventKind::Retried, format!("Replayed to {group}."))
        }
        (Some(group), None) => (EventKind::Retried, format!("Retry {reconsume_times} became ready for {group}.")),
        (None, Some(_)) if copy.is_half => {
            let fate = fate(" Its transaction is open.", " It never reached its topic, as after a rollback.");
            (EventKind::Prepared, format!("Stored on {broker} as the half message of a transaction.{fate}"))
        }
        (None, Some(_)) => {
            let fate = fate(" It is waiting.", " It never reached its topic, as after a recall or a cancellation.");
            (EventKind::Scheduled, format!("Stored on {broker} as a delayed message.{fate}"))
        }
        (None, None) if *topic != records.topic => {
            (EventKind::Abandoned, format!("No producer said how its transaction ended, so it was moved to {topic}."))
        }
        (None, None) => {
            (EventKind::Stored, format!("Stored in {topic} on {broker}, queue {queue_id}, offset {queue_offset}."))
        }
    }
}
