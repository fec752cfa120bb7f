//! Which keys exist, and which values of them Gantry must not ignore.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::near_miss::{intended, nearest};
use crate::value::boolean;

pub(crate) const MODE: &str = "tls.server.mode";
pub(crate) const CERTIFICATE: &str = "tls.server.certPath";
pub(crate) const KEY: &str = "tls.server.keyPath";
pub(crate) const AUTHORITIES: &str = "tls.server.trustCertPath";
pub(crate) const CLIENT_AUTH: &str = "tls.server.need.client.auth";
const TLS_KEYS: [&str; 5] = [MODE, CERTIFICATE, KEY, AUTHORITIES, CLIENT_AUTH];

/// The keys of one kind of server.
pub(crate) struct ConfigKeys {
    /// Apache RocketMQ's keys: one `name kind` pair a line, sorted.
    upstream: &'static str,
    /// The same, by name.
    kinds: OnceLock<HashMap<&'static str, &'static str>>,
    own: &'static [&'static str],
    off_only: &'static [OffOnly],
}

/// Keys that may only have the value which turns their feature off.
struct OffOnly {
    keys: &'static [&'static str],
    off: &'static str,
    reason: &'static str,
}

const NO_TLS: OffOnly = OffOnly {
    keys: &["useTLS"],
    off: "false",
    reason: "set tls.server.mode instead; Gantry calls every server that has TLS over TLS",
};

const ONE_STORE: &str = "Gantry has only the default, file-based store";

pub(crate) static BROKER: ConfigKeys = ConfigKeys {
    upstream: include_str!("../keys/broker.txt"),
    kinds: OnceLock::new(),
    own: &[
        "gantryAclFile",
        "gantryArchiveEndpoint",
        "gantryArchiveKeysDir",
        "gantryArchiveRegion",
        "gantryArchiveRetentionHours",
        "gantryArchiveUrl",
        "gantryClusterName",
        "gantryClientThreads",
        "gantryCoalesceMicros",
        "gantryDetectAfterSeconds",
        "gantryGroupListenPort",
        "gantryGrpcMaxDelaySec",
        "gantryGrpcMinInvisibleMillis",
        "gantryJoinListener",
        "gantryJoinNameServers",
        "gantryJoinTls",
        "gantryMaxInFlight",
        "gantryMaxLogBytes",
        "gantryMember",
        "gantrySecretFile",
        "gantrySlaveReadLagBytes",
        "gantrySourceEndpoint",
        "gantrySourceKeysDir",
        "gantrySourceRegion",
        "gantrySourceUrl",
    ],
    off_only: &[
        NO_TLS,
        OffOnly {
            keys: &["authenticationEnabled", "authorizationEnabled"],
            off: "false",
            reason: "Gantry keeps its users in plain_acl.yml; set aclEnable=true instead",
        },
        OffOnly {
            keys: &["enableDLegerCommitLog", "enableControllerMode", "enableSlaveActingMaster", "duplicationEnable"],
            off: "false",
            reason: "Gantry fails over through its operator or `gantry up`",
        },
        OffOnly {
            keys: &[
                "enableLmq",
                "enableMultiDispatch",
                "indexRocksDBEnable",
                "rocksdbCQDoubleWriteEnable",
                "timerRocksDBEnable",
                "transRocksDBEnable",
            ],
            off: "false",
            reason: ONE_STORE,
        },
        OffOnly { keys: &["storeType"], off: "default", reason: ONE_STORE },
        OffOnly { keys: &["configManagerVersion"], off: "v1", reason: ONE_STORE },
        OffOnly { keys: &["messageStorePlugIn", "readOnlyCommitLogStorePaths"], off: "", reason: ONE_STORE },
    ],
};

pub(crate) static NAME_SERVER: ConfigKeys = ConfigKeys {
    upstream: include_str!("../keys/namesrv.txt"),
    kinds: OnceLock::new(),
    own: &[
        "gantryClusterName",
        "gantryConsoleListenPort",
        "gantryConsoleSignIn",
        "gantryExpectedGroups",
        "gantryGrpcListenPort",
        "gantryGrpcListeners",
        "gantryListeners",
        "gantrySecretFile",
    ],
    off_only: &[
        NO_TLS,
        OffOnly { keys: &["enableControllerInNamesrv"], off: "false", reason: "Gantry has no controller mode" },
        OffOnly {
            keys: &["enableAllTopicList", "enableTopicList"],
            off: "true",
            reason: "Gantry lists its topics to any client",
        },
    ],
};

/// Every key that a broker accepts, Gantry's own included, sorted.
pub fn broker_keys() -> Vec<&'static str> {
    let mut keys: Vec<_> = BROKER.names().collect();
    keys.sort_unstable();
    keys
}

impl ConfigKeys {
    fn upstream(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.upstream.lines().filter_map(|line| line.split_once(' '))
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.upstream().map(|(name, _)| name).chain(self.own.iter().copied()).chain(TLS_KEYS)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.kind(key).is_some() || self.own.contains(&key) || TLS_KEYS.contains(&key)
    }

    fn kind(&self, key: &str) -> Option<&'static str> {
        self.kinds.get_or_init(|| self.upstream().collect()).get(key).copied()
    }

    /// The key that was probably meant.
    pub fn nearest(&self, key: &str) -> Option<&'static str> {
        intended(key, self.names()).or_else(|| nearest(key, self.names()))
    }

    /// Whether an unknown key looks like another program's, so that ignoring it withholds nothing that was asked for.
    pub fn is_foreign(&self, key: &str) -> bool {
        let is_name = key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let lowercase = key.to_ascii_lowercase();
        // Whoever names these wants a feature of Gantry's, or a protection.
        let is_ours = ["gantry", "tls", "ssl", "acl", "auth"].iter().any(|word| lowercase.contains(word));
        // A broker's key shows that a name server was given the wrong file.
        is_name && key.len() <= 100 && !is_ours && !BROKER.contains(key) && intended(key, self.names()).is_none()
    }

    /// Checks the value of a key that has no effect. Returns whether it merely turns off what Gantry does not have.
    pub fn check_unused(&self, key: &str, value: &str) -> Result<bool, String> {
        match self.kind(key) {
            Some("boolean") => _ = boolean(value)?,
            Some("integer") if value.parse::<i64>().is_err() => return Err("expected a whole number".into()),
            Some("decimal") if value.parse::<f64>().is_err() => return Err("expected a number".into()),
            _ => {}
        }
        match self.off_only.iter().find(|feature| feature.keys.contains(&key)) {
            Some(feature) if value.eq_ignore_ascii_case(feature.off) => Ok(true),
            Some(feature) => Err(format!("not supported: {}", feature.reason)),
            None => Ok(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_are_sorted_and_hold_every_refused_key() {
        for keys in [&BROKER, &NAME_SERVER] {
            assert_eq!(keys.upstream().count(), keys.upstream.lines().count());
            assert!(keys.upstream().is_sorted_by(|a, b| a.0 < b.0));
            for key in keys.off_only.iter().flat_map(|feature| feature.keys) {
                assert!(keys.contains(key), "{key}");
            }
        }
    }
}
