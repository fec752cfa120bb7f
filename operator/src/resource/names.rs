//! What a cluster's groups and members are called.

use super::RocketCluster;

/// Every name that a group can have, in order.
pub(crate) fn all_group_names() -> impl Iterator<Item = String> {
    ('a'..='z').map(|letter| format!("broker-{letter}"))
}

impl RocketCluster {
    /// The resource's name, which is also its brokers' `brokerClusterName`.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// `broker-a`, `broker-b` and so on.
    pub fn group_names(&self) -> Vec<String> {
        all_group_names().take(self.spec.broker.groups.into()).collect()
    }

    /// Such as `orders-broker-a-0`, which on Kubernetes is the name of the member's pod.
    pub fn member_name(&self, group: &str, ordinal: u16) -> String {
        format!("{}-{group}-{ordinal}", self.name())
    }

    /// The members of one group, by ordinal.
    pub fn member_names(&self, group: &str) -> Vec<String> {
        (0..self.spec.broker.members()).map(|ordinal| self.member_name(group, ordinal)).collect()
    }
}
