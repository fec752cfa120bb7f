//! The `RocketConsumerGroup` resource. The comments on the fields are what `kubectl explain` prints.

use gantry_model::names::MAX_GROUP_BYTES;
use gantry_model::settings::GroupConfig;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::declared::{DeclaredStatus, DeletionPolicy, name_rules};

/// The consumer group that a cluster should have.
#[allow(clippy::duplicated_attributes, reason = "columns share a type")]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gantry.rs",
    version = "v1alpha1",
    kind = "RocketConsumerGroup",
    namespaced,
    shortname = "rmqgroup",
    status = "DeclaredStatus",
    doc = "A consumer group on the groups of a RocketCluster.",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Group", type_ = "string", json_path = ".status.name"),
    printcolumn(name = "Enabled", type_ = "boolean", json_path = ".spec.enabled"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSpec {
    /// The name of a RocketCluster in this namespace. It cannot change.
    #[schemars(length(max = 63))]
    pub cluster: String,
    /// The group's name in RocketMQ, such as Billing_Service. Defaults to metadata.name, and cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_GROUP_BYTES))]
    pub group_name: Option<String>,
    /// How often a failed message is retried before it becomes a dead letter, whatever the consumer asks for. Without
    /// it, each consumer's maxReconsumeTimes counts, which is 16 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub retries: Option<u16>,
    /// Whether consumers may use broadcasting mode, in which each of them gets every message.
    #[serde(default = "yes")]
    pub broadcast: bool,
    /// While false, the group's consumers get no messages. They go on from where they were.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// When this resource is deleted, Retain leaves the group as it is. Delete removes it, with its offsets, retries
    /// and dead letters.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn yes() -> bool {
    true
}

impl ConsumerGroupSpec {
    /// `config` with the settings that this spec decides.
    pub fn applied_to(&self, mut config: GroupConfig) -> GroupConfig {
        config.consume_enable = self.enabled;
        config.consume_broadcast_enable = self.broadcast;
        config.retry_max_times = self.retries.map_or(GroupConfig::default().retry_max_times, i32::from);
        match self.retries {
            Some(_) => config.attributes.insert(GroupConfig::BINDING_RETRIES.to_owned(), "true".to_owned()),
            None => config.attributes.remove(GroupConfig::BINDING_RETRIES),
        };
        config
    }
}

pub(super) fn rules() -> Vec<(&'static str, Value)> {
    name_rules("groupName", MAX_GROUP_BYTES, None)
}
