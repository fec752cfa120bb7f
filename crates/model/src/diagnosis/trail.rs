//! Every record that one broker has of a message, and how far each consumer group has come with it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TrailQuery {
    /// The topic that it was sent to.
    pub topic: String,
    /// The id that its producer gave it.
    pub id: String,
    /// Groups to look at beside the topic's readers here. A client may send its retry to any broker.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trail {
    /// In the order of the log.
    pub copies: Vec<StoredCopy>,
    /// Those that the user may know about.
    pub groups: BTreeMap<String, GroupTrail>,
    /// There were more groups or copies than one answer holds.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredCopy {
    /// The topic that it is in, or on its way to.
    pub topic: String,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub stored_at: i64,
    pub reconsume_times: u32,
    /// Only for a timer or a half message: when it is delivered, or first checked.
    pub due: Option<i64>,
    pub is_half: bool,
    /// A timer or half message that still waits.
    pub is_pending: bool,
    /// By group. A dead letter is [`Reading::Passed`] once it has been replayed or discarded.
    pub readings: BTreeMap<String, Reading>,
}

/// Where a consumer group stands with one record in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Reading {
    Unread,
    /// A pull has gone past it, and no commit has.
    Pulled,
    InFlight {
        deliveries: u32,
        visible_at: i64,
    },
    Passed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupTrail {
    pub is_online: bool,
    pub broadcasts: bool,
    /// Each filter that an online member has for the topic now, and whether the message matches it.
    pub filters: BTreeMap<String, bool>,
}
