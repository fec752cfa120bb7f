//! What clients tell a broker about themselves.

use serde::{Deserialize, Serialize};

use super::null_as_default;

/// The body of request 34.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub consumer_data_set: Vec<Consumer>,
    #[serde(deserialize_with = "null_as_default")]
    pub producer_data_set: Vec<Producer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Producer {
    pub group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Consumer {
    pub group_name: String,
    pub consume_type: String,
    pub message_model: String,
    pub consume_from_where: String,
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_data_set: Vec<Subscription>,
}

impl Consumer {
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

/// The body of request 46.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientConfig {
    pub subscription_data: Subscription,
}

/// The reply to request 38.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerList {
    pub consumer_id_list: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MessageQueue {
    pub broker_name: String,
    pub queue_id: u32,
    pub topic: String,
}

/// The body of requests 41 and 42.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueLocks {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub mq_set: Vec<MessageQueue>,
}

/// The reply to request 41.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockedQueues {
    #[serde(rename = "lockOKMQSet", default)]
    pub queues: Vec<MessageQueue>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_in_gos_shape_is_read() {
        let body = br#"{"clientID":"c@1","producerDataSet":null,"consumerDataSet":[{"groupName":"g",
            "consumeFromWhere":"UNKNOWN","subscriptionDataSet":[{"topic":"t","subString":"A","tagsSet":["A"],
            "codeSet":["65"],"subVersion":1766620800000000000,"expressionType":""}]}]}"#;
        let heartbeat: Heartbeat = crate::fastjson::from_slice(body).unwrap();
        assert_eq!(heartbeat.client_id, "c@1");
        assert_eq!(heartbeat.consumer_data_set[0].subscription_data_set[0].sub_string, "A");
    }
}
