//! Says whom a cluster lets in, and how to close one that is open.

use kube::ResourceExt;

use super::objects::Objects;
use crate::labels;
use crate::manifests::users;
use crate::resource::RocketCluster;

/// The condition `Open`.
#[derive(Default)]
pub struct Access {
    pub is_open: bool,
    pub reason: &'static str,
    pub message: String,
}

pub fn of(objects: Objects<'_>) -> Access {
    let pods = objects.broker_pods();
    let unchecked = pods.iter().filter(|pod| labels::annotation(&pod.metadata, labels::AUTH).is_none());
    let secret = objects.get(&users::admin_name(objects.cluster));
    let has_admin = secret.is_some_and(|secret| users::admin_account_in(&secret).is_some());
    judge(objects.cluster, &Vec::from_iter(unchecked.map(|pod| pod.name_any())), has_admin)
}

/// `unchecked` are the members that started without auth.
fn judge(cluster: &RocketCluster, unchecked: &[String], has_admin: bool) -> Access {
    let (spec, secret) = (&cluster.spec, users::admin_name(cluster));
    let open = |reason, message: &str| Access { is_open: true, reason, message: message.to_owned() };
    if !spec.auth.is_on() {
        return open(
            "AuthOff",
            "any client that reaches the cluster may read and delete every topic; to close it, declare a RocketUser \
             for each application, have each sign with its key, and then set spec.auth.enabled: true",
        );
    }
    if !unchecked.is_empty() {
        return open(
            "AuthPending",
            &format!("these members let any client in until they are replaced: {}", unchecked.join(", ")),
        );
    }
    if spec.network_policy.enabled && spec.network_policy.from.is_none() {
        return open(
            "AnySource",
            "clients need a key, but the NetworkPolicy admits them from anywhere; to close it, list the sources \
             outside this namespace in spec.networkPolicy.from, or set that to []",
        );
    }
    let mut message = if has_admin {
        format!("clients need a key; the administrator's is in the Secret {secret}")
    } else {
        format!(
            "clients need a key; there is no administrator while the Secret {secret} is missing, is not this cluster's or has a bad key"
        )
    };
    if spec.listeners.iter().any(|listener| listener.allow_anonymous) {
        message.push_str("; allowAnonymous has no effect while auth is on");
    }
    Access { is_open: false, reason: "AuthOn", message }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::InUse;

    #[test]
    fn a_cluster_is_open_until_every_member_checks_keys_and_its_policy_names_its_sources() {
        let verdict = |before, unchecked: &[String]| {
            let mut cluster = RocketCluster::new("orders", Default::default());
            cluster.spec.network_policy.enabled = true;
            cluster.fill_in(before);
            let access = judge(&cluster, unchecked, true);
            (access.is_open, access.reason)
        };
        let new = InUse::NEW_CLUSTER;
        assert_eq!(verdict(new, &[]), (false, "AuthOn"));
        assert_eq!(verdict(InUse { auth: false, ..new }, &[]), (true, "AuthOff"));
        assert_eq!(verdict(new, &["orders-broker-a-0".to_owned()]), (true, "AuthPending"));
        assert_eq!(verdict(InUse { any_source: true, ..new }, &[]), (true, "AnySource"));
    }
}
