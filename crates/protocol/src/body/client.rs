//! What clients tell a broker about themselves.

use gantry_model::consumer::{ConsumerData, MessageQueue, Subscription};
use gantry_model::null_as_default;
use serde::{Deserialize, Serialize};

/// The body of request 34.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub consumer_data_set: Vec<ConsumerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub producer_data_set: Vec<ProducerData>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: String,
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
        let heartbeat: Heartbeat = gantry_model::fastjson::from_slice(body).unwrap();
        assert_eq!(heartbeat.client_id, "c@1");
        assert_eq!(heartbeat.consumer_data_set[0].subscription_data_set[0].sub_string, "A");
    }
}
