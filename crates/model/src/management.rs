//! What the operator sees of a broker group's topics and consumer groups, and how it changes them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::settings::{GroupConfig, TopicConfig};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selection {
    All,
    Named { topics: BTreeSet<String>, groups: BTreeSet<String> },
}

/// The topics and consumer groups of one broker group, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub topics: BTreeMap<String, HeldTopic>,
    pub groups: BTreeMap<String, GroupConfig>,
    /// An older master keeps a topic's quota as a mere attribute.
    pub enforces_backlog_quotas: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeldTopic {
    pub config: TopicConfig,
    /// The consumer groups that keep offsets in it, or are about to.
    pub readers: BTreeSet<String>,
    /// A broadcasting consumer is subscribed. Its offsets are its own secret.
    pub is_broadcast: bool,
    /// How many queues must be readable so that no message is stranded past the writable ones. 0 if none is.
    pub queues_in_use: u32,
    /// The groups that have yet to consume those messages.
    pub awaited: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// `readers` will start the queues that this adds from their first message, however late they come.
    PutTopic {
        config: TopicConfig,
        readers: BTreeSet<String>,
    },
    DeleteTopic(String),
    PutGroup(GroupConfig),
    /// With its offsets, retries and dead letters.
    DeleteGroup(String),
}

/// The Kubernetes resource that declares each topic and consumer group, such as `RocketTopic shop/orders`, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declarations {
    pub topics: BTreeMap<String, String>,
    pub groups: BTreeMap<String, String>,
}
