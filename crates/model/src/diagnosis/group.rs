//! What one broker knows of a consumer group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Member;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupEvidence {
    pub members: Vec<Member>,
    /// The filter for each topic, as the broker applies it to the whole group's pulls.
    pub subscriptions: BTreeMap<String, String>,
    pub broadcasts: bool,
    pub topics: Vec<TopicEvidence>,
    pub retries: RetryEvidence,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicEvidence {
    pub topic: String,
    /// Why the broker does not let the group read it.
    pub refusal: Option<String>,
    /// Messages handed to the group in the last minute.
    pub delivered: u64,
    pub queues: Vec<QueueEvidence>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueEvidence {
    pub queue_id: u32,
    pub lag: u64,
    pub in_flight: u64,
    /// Messages that were deleted before the group came to them.
    pub missed: u64,
    /// The message that the group must finish next. Under POP without order, a retry does not count as that.
    pub next_offset: u64,
    /// Its id, for a user who may read the topic.
    pub next_id: Option<String>,
    /// How long ago it was stored, by the broker's clock.
    pub age_millis: u64,
    /// For how long the broker has seen the group online, and not getting past it.
    pub stalled_millis: u64,
    /// About how long retention will keep it.
    pub expires_in_millis: Option<u64>,
    /// The member that has the queue, or under POP that message, as an index into the members.
    pub holder: Option<usize>,
    /// The group consumes the queue in order, so one message holds up all after it.
    pub is_ordered: bool,
    /// It has messages in flight under POP.
    pub uses_pop: bool,
    pub flow: Option<Flow>,
}

/// What has entered a queue lately, and how much of it the group has finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Flow {
    pub millis: u64,
    pub stored: u64,
    pub finished: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RetryEvidence {
    /// Retries that are not due yet. They are in no queue, and so in no lag.
    pub waiting: u64,
    /// The broker has not read all its timers yet, so there may be more.
    pub is_partial: bool,
    /// Messages in flight under POP that have been handed out before.
    pub redelivered: u64,
    /// Retries that came due in the last minute.
    pub recent_retries: u64,
    /// Dead letters of the last minute.
    pub recent_dead_letters: u64,
    /// A few of the messages that have failed most often, the worst first.
    pub worst: Vec<FailingMessage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FailingMessage {
    pub topic: String,
    pub id: String,
    pub failures: u32,
    pub next_attempt_in_millis: u64,
}
