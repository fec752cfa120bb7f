//! Who may connect to a cluster, and how. The comments on the fields are what `kubectl explain` prints.

use std::path::Path;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RocketCluster;
use super::crd::borrowed;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuthSpec {
    /// Brokers serve only clients that sign their requests with a RocketUser's key, and only within its rights.
    /// Without this field, a new cluster has it on, and one that has run keeps what it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

impl AuthSpec {
    /// For a spec whose silent fields have been [filled in](RocketCluster::fill_in).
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
    #[schemars(length(max = 64), transform = borrowed)]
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

impl RocketCluster {
    /// A broker's keys for `spec.auth` and `spec.tls`.
    pub fn security_settings(&self, acl_file: &Path, tls_dir: &Path) -> Vec<(String, String)> {
        let mut settings = self.tls_settings(tls_dir);
        if self.spec.auth.is_on() {
            settings.push(("aclEnable".to_owned(), "true".to_owned()));
            settings.push(("gantryAclFile".to_owned(), acl_file.display().to_string()));
        }
        settings
    }

    /// A name server's keys for `spec.tls`. `tls_dir` holds [`TlsSpec::files`].
    pub fn tls_settings(&self, tls_dir: &Path) -> Vec<(String, String)> {
        let Some(tls) = &self.spec.tls else { return Vec::new() };
        let path = |file: &str| tls_dir.join(file).display().to_string();
        let mut settings = vec![
            ("mode", format!("{:?}", tls.mode).to_lowercase()),
            ("certPath", path(TlsSpec::CERTIFICATE)),
            ("keyPath", path(TlsSpec::KEY)),
        ];
        if tls.client_auth != ClientAuth::None {
            settings.push(("trustCertPath", path(TlsSpec::AUTHORITY)));
            settings.push(("need.client.auth", format!("{:?}", tls.client_auth).to_lowercase()));
        }
        settings.into_iter().map(|(key, value)| (format!("tls.server.{key}"), value)).collect()
    }
}
