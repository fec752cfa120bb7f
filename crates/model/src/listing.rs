//! What a broker group tells of all its topics and consumer groups at once, of their recent past, and of its users.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::MessageType;

/// Which part of the list is wanted. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListingQuery {
    /// A consumer group, or a topic with the groups that read it. Their topics come too.
    pub about: Subject,
    /// Further topics, which those groups read on other broker groups.
    pub topics: BTreeSet<String>,
}

/// Only what the asking user may see. Times are milliseconds since 1970, and rates are over the last minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerListing {
    pub topics: Vec<ListedTopic>,
    pub groups: Vec<ListedGroup>,
    /// There was no time to read the oldest message of every lag.
    pub lacks_ages: bool,
    /// There was no time to find out whose all the waiting retries are.
    pub lacks_retries: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListedTopic {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message_type: Option<MessageType>,
    /// Those that take sends.
    pub queues: u32,
    pub perm: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub messages: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub in_per_second: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub out_per_second: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub is_internal: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub declared_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListedGroup {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub members: usize,
    pub readings: Vec<Reading>,
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_retries: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub dead_letters: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub is_fifo: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub broadcasts: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub declared_by: Option<String>,
}

/// A consumer group in one of its topics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    pub topic: String,
    /// `None` if the group broadcasts, and so keeps no offsets here.
    pub lag: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub out_per_second: f64,
}

/// Whose figures are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    #[default]
    Cluster,
    Topic(String),
    Group(String),
}

/// The ten seconds that ended at `at`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// Milliseconds since 1970.
    pub at: i64,
    /// Messages stored. For a consumer group, those in its topics.
    pub in_per_second: f64,
    /// Messages handed out. It is unknown for the time before a change of master.
    pub out_per_second: Option<f64>,
    /// For a topic it is the largest of any consumer group, which only an administrator is told.
    pub lag: Option<u64>,
}

/// Who is asking, and the users that they may see. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserList {
    pub has_auth: bool,
    /// The access key that signed the request.
    pub me: Option<String>,
    /// Without auth, everybody is.
    pub is_admin: bool,
    /// All for an administrator, and otherwise only the one who asks.
    pub users: Vec<UserEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserEntry {
    /// The access key.
    pub name: String,
    pub is_admin: bool,
    pub rules: Vec<UserRule>,
    /// By the name of the setting. What is absent has no limit.
    pub quotas: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserRule {
    /// Such as `Topic:Orders` or `Group:billing-*`.
    pub resource: String,
    pub actions: Vec<String>,
    pub allows: bool,
    /// It applies where no other does.
    pub is_default: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
