//! What a user may set on the pods of brokers and of name servers. The comments are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, PodSecurityContext, ResourceRequirements, SecurityContext, Toleration,
    TopologySpreadConstraint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::without_descriptions;

// Unset fields are not serialised, so adding one changes no pod's revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// The container's requests and limits. Without it a broker requests 100m and 256Mi, and a name server 10m and
    /// 64Mi. A new cluster's brokers are also limited to 1Gi, or their page cache could get them evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub resources: Option<ResourceRequirements>,
    /// The pods' affinity. Unless it has a podAntiAffinity, they also prefer different nodes and zones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub affinity: Option<Affinity>,
    /// The pods' tolerations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub tolerations: Option<Vec<Toleration>>,
    /// The labels that a node must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The pods' spread. A constraint without a labelSelector counts one group's members, or the name servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// The pods' priority class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Further labels for the pods. Gantry's own cannot be changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Further annotations for the pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// Further environment variables. A broker's POD_NAME and POD_IP cannot be changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub env: Option<Vec<EnvVar>>,
    /// The Secrets with which to pull the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Overrides fields of the pods' security context, in which user, group and fsGroup are 65532. An empty one
    /// leaves those three to the platform, as OpenShift requires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub security_context: Option<PodSecurityContext>,
    /// Overrides fields of the container's security context, which has no capabilities and a read-only root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = without_descriptions)]
    pub container_security_context: Option<SecurityContext>,
}
