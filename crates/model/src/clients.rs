//! Who is connected to a broker, or lately was, and whether each signs and encrypts.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// What the connections of one [`ClientEntry`] have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientIdentity {
    /// `None` for requests without a signature.
    pub user: Option<String>,
    /// Whether the broker has checked the user's key. One without users cannot.
    pub verified: bool,
    pub tls: bool,
    pub address: IpAddr,
    pub protocol: String,
    pub language: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientEntry {
    #[serde(flatten)]
    pub identity: ClientIdentity,
    /// Those that are open.
    pub connections: u64,
    /// In milliseconds since 1970.
    pub last_seen: i64,
}

/// One member's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientReport {
    pub member: String,
    /// No client that has been connected since this time is left out.
    pub complete_since: i64,
    pub clients: Vec<ClientEntry>,
}
