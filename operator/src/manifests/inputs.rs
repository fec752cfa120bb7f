//! What the manifests depend on besides the spec.

use crate::resource::RocketCluster;

#[derive(Default)]
pub struct Inputs<'a> {
    pub image: &'a str,
    pub secret: &'a str,
    pub groups: &'a [DeployedGroup],
    /// The groups that name servers wait for. A change replaces the name servers, so that they forget a removed group.
    pub routed: &'a [String],
    /// The groups whose volumes may tie several members to one node, where a strict spread would keep one from
    /// starting.
    pub loosely_spread: &'a [String],
    pub operator_namespace: &'a str,
    /// Whether a pod's first address is IPv6.
    pub is_ipv6: bool,
    pub has_scrape_annotations: bool,
    /// False only while a cluster stays on an image from before gRPC.
    pub has_grpc: bool,
    /// The same for the console.
    pub has_console: bool,
}

/// A broker group as it exists, which may have more members than the spec says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeployedGroup {
    pub name: String,
    /// How many members must run.
    pub replicas: u16,
    /// How many take part in elections, which includes those that have been removed but have not stopped yet.
    pub member_count: u16,
    /// The spec no longer has it.
    pub leaving: bool,
}

impl DeployedGroup {
    pub fn member_names(&self, cluster: &RocketCluster) -> Vec<String> {
        (0..self.member_count).map(|ordinal| cluster.member_name(&self.name, ordinal)).collect()
    }
}
