//! Where a message stands now with each consumer group.

use gantry_model::diagnosis::{GroupTrail, Reading, StoredCopy};
use gantry_model::names::{self, DEAD_LETTER_PREFIX};
use gantry_model::record::Record;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Records, is_copy_of};
use crate::diagnosis::counted;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupOutcome {
    pub group: String,
    pub state: GroupState,
    pub text: String,
    /// When the group gets it next, in milliseconds since 1970.
    pub due: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum GroupState {
    /// The group has yet to come to it.
    Awaited,
    /// A consumer has been handed it, and has not finished.
    Delivered,
    /// The group has failed it, and will get it again.
    Retrying,
    DeadLettered,
    /// It does not match the filter that the group has now.
    Filtered,
    /// The group has gone past it, and no failure is outstanding.
    Passed,
    Unknown,
}

impl GroupState {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Awaited => "awaited",
            Self::Delivered => "delivered",
            Self::Retrying => "retrying",
            Self::DeadLettered => "deadLettered",
            Self::Filtered => "filtered",
            Self::Passed => "passed",
            Self::Unknown => "unknown",
        }
    }
}

impl GroupOutcome {
    /// For a broker that tells only the offsets.
    pub(super) fn doubt(&mut self) {
        match self.state {
            GroupState::Passed => self.text = "Its offset is past the message.".into(),
            _ => self.text = "Its offset is not past the message.".into(),
        }
    }
}

type Verdict = (GroupState, String, Option<i64>);

pub(super) fn of(records: &Records, broker_name: &str, record: &Record) -> Vec<GroupOutcome> {
    // A send that was repeated is stored twice. The copy that was asked about counts, or else the last.
    let stored = || records.copies.iter().filter(|(_, copy)| copy.topic == records.topic && copy.due.is_none());
    let asked = stored().find(|(broker, copy)| broker == broker_name && is_copy_of(record, copy));
    let stored = asked.or_else(|| stored().next_back()).map(|(_, copy)| copy);
    let outcome = |(group, trail): (&String, &GroupTrail)| {
        let is_own = |copy: &&StoredCopy| names::group_of_topic(&copy.topic) == Some(group);
        let failure = records.copies.iter().map(|(_, copy)| copy).rfind(is_own);
        let reading = |copy: &StoredCopy| copy.readings.get(group).copied();
        let (state, text, due) = match failure {
            Some(copy) => after_failure(copy, reading(copy)),
            None => without_failure(reading(stored?), trail),
        };
        Some(GroupOutcome { group: group.clone(), state, text, due })
    };
    records.groups.iter().filter_map(outcome).collect()
}

/// From the newest of the group's retries and dead letters.
fn after_failure(copy: &StoredCopy, reading: Option<Reading>) -> Verdict {
    let attempt = match copy.reconsume_times {
        0 => "Its replay".to_owned(),
        retry => format!("Retry {retry}"),
    };
    let (state, text) = match reading {
        Some(Reading::Passed) if copy.topic.starts_with(DEAD_LETTER_PREFIX) => {
            (GroupState::DeadLettered, "It became a dead letter, which has since been replayed or discarded.".into())
        }
        _ if copy.topic.starts_with(DEAD_LETTER_PREFIX) => {
            (GroupState::DeadLettered, "It is a dead letter, and is not delivered again unless it is replayed.".into())
        }
        None if copy.is_pending => {
            return (GroupState::Retrying, format!("It failed. {attempt} is not due yet."), copy.due);
        }
        None => {
            (GroupState::Unknown, format!("It failed, and what became of retry {} is unknown.", copy.reconsume_times))
        }
        Some(Reading::Unread) => (GroupState::Retrying, format!("It failed. {attempt} waits for a consumer.")),
        Some(Reading::Pulled | Reading::InFlight { .. }) => {
            (GroupState::Retrying, format!("It failed. {attempt} has been handed out, and is not finished."))
        }
        Some(Reading::Passed) => {
            (GroupState::Passed, format!("{attempt} was passed, with no further failure reported."))
        }
    };
    (state, text, None)
}

fn without_failure(reading: Option<Reading>, GroupTrail { is_online, broadcasts, filters }: &GroupTrail) -> Verdict {
    let rejecting =
        Vec::from_iter(filters.iter().filter(|(_, matches)| !**matches).map(|(text, _)| format!("{text:?}")));
    let (is_filtered, rejecting) = (!rejecting.is_empty() && rejecting.len() == filters.len(), rejecting.join(" or "));
    let (state, text) = match reading {
        Some(Reading::InFlight { deliveries, visible_at }) => {
            let state = if deliveries > 1 { GroupState::Retrying } else { GroupState::Delivered };
            let times = counted(deliveries.into(), "time");
            return (state, format!("It has been handed out {times}, and is not acknowledged."), Some(visible_at));
        }
        _ if is_filtered => {
            (GroupState::Filtered, format!("It does not match the filter that the group has now, {rejecting}."))
        }
        _ if *broadcasts => {
            (GroupState::Unknown, "The group broadcasts, and its members keep their own offsets.".into())
        }
        None => (GroupState::Unknown, "The broker group that has the message does not know this group.".into()),
        Some(Reading::Unread) if *is_online => (GroupState::Awaited, "The group has not come to it yet.".into()),
        Some(Reading::Unread | Reading::Pulled) if !is_online => {
            (GroupState::Awaited, "The group has not committed it, and has no consumer online.".into())
        }
        Some(_) if !rejecting.is_empty() => (
            GroupState::Unknown,
            format!("It may have been skipped: the members' filters differ, and it does not match {rejecting}."),
        ),
        Some(Reading::Passed) => (
            GroupState::Passed,
            match is_online {
                true => "Its offset is past the message, and no failure was reported.".into(),
                false => "Its offset is past the message, and no failure was reported. Its filter is unknown.".into(),
            },
        ),
        Some(_) => (GroupState::Delivered, "It has been pulled, and is not committed yet.".into()),
    };
    (state, text, None)
}
