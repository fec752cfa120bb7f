//! Who may connect to a cluster, and how. The comments on the fields are what `kubectl explain` prints.

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::without_descriptions;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuthSpec {
    /// Brokers serve only clients that sign their requests with a RocketUser's key, and only within its rights.
    /// Without this field, a new cluster has it on, and one that has run keeps what it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

impl AuthSpec {
    /// For a spec whose unset fields have been [filled in](super::RocketCluster::fill_in).
    pub fn is_on(&self) -> bool {
        self.enabled == Some(true)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkPolicySpec {
    /// NetworkPolicies admit clients only from the cluster's namespace and from the sources in from, and close the
    /// brokers' peer port to all but the members and the operator. Metrics and listeners stay open.
    pub enabled: bool,
    /// Further sources of clients, as in a NetworkPolicy's ingress rule. An empty list admits no further source.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), transform = without_descriptions)]
    pub from: Option<Vec<NetworkPolicyPeer>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsSpec {
    /// A Secret in this namespace with tls.crt and tls.key, such as cert-manager writes. A renewal needs no restart.
    #[schemars(length(max = 253))]
    pub secret_name: String,
    /// Enforcing refuses clients that do not use TLS. Permissive serves both kinds on the same ports.
    #[serde(default)]
    pub mode: TlsMode,
    /// Whether a client that uses TLS may or must show a certificate, which the Secret's ca.crt must have signed.
    #[serde(default)]
    pub client_auth: ClientAuth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsMode {
    Permissive,
    #[default]
    Enforcing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientAuth {
    #[default]
    None,
    Optional,
    Require,
}

impl TlsSpec {
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const AUTHORITY: &str = "ca.crt";

    /// The files that a server reads.
    pub fn files(&self) -> &'static [&'static str] {
        match self.client_auth {
            ClientAuth::None => &[Self::CERTIFICATE, Self::KEY],
            ClientAuth::Optional | ClientAuth::Require => &[Self::CERTIFICATE, Self::KEY, Self::AUTHORITY],
        }
    }
}
