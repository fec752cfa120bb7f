//! What a consumer says of itself, and how it names a queue.

use serde::{Deserialize, Serialize};

use crate::null_as_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: String,
    pub message_model: String,
    pub consume_from_where: String,
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_data_set: Vec<Subscription>,
}

impl ConsumerData {
    /// A push consumer in clustering mode.
    pub fn new(group: &str, subscriptions: Vec<Subscription>) -> Self {
        Self {
            group_name: group.into(),
            consume_type: "CONSUME_PASSIVELY".into(),
            message_model: "CLUSTERING".into(),
            consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
            subscription_data_set: subscriptions,
        }
    }

    pub fn broadcasts(&self) -> bool {
        self.message_model.eq_ignore_ascii_case("BROADCASTING")
    }
}

/// Which of a topic's messages a group wants. The tag hashes that clients add are not read: Go's differ from Java's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Subscription {
    pub topic: String,
    #[serde(deserialize_with = "null_as_default")]
    pub sub_string: String,
    pub sub_version: i64,
    /// `TAG` or `SQL92`. Empty means `TAG`.
    #[serde(deserialize_with = "null_as_default")]
    pub expression_type: String,
}

impl Subscription {
    pub fn tags(topic: &str, expression: &str) -> Self {
        Self { topic: topic.into(), sub_string: expression.into(), sub_version: 0, expression_type: "TAG".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MessageQueue {
    pub broker_name: String,
    pub queue_id: u32,
    pub topic: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueProgress {
    /// The queue's end.
    pub broker_offset: u64,
    pub consumer_offset: u64,
    /// The end of what the group has been given.
    pub pull_offset: u64,
    /// When the last consumed message was stored, or 0.
    pub last_timestamp: i64,
    /// Only from Gantry: when the oldest message that the group has not consumed was stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gantry_waiting_since: Option<i64>,
    /// Only from Gantry: how many messages were deleted before the group consumed them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gantry_missed: Option<u64>,
    /// Only from Gantry, if asked about an offset, and while messages are in flight under POP. It acknowledges in any
    /// order, so `consumer_offset` gives the lag but does not say which messages are done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gantry_has_consumed: Option<bool>,
}

impl QueueProgress {
    /// The messages that the group has yet to commit.
    pub fn lag(&self) -> u64 {
        self.broker_offset.saturating_sub(self.consumer_offset)
    }

    /// Those of them that its consumers have been given.
    pub fn in_flight(&self) -> u64 {
        self.pull_offset.saturating_sub(self.consumer_offset)
    }
}
