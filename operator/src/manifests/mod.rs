//! A cluster's Kubernetes objects, as pure functions of its resource.
//!
//! Each kind of name has a suffix of its own, so two clusters in one namespace never want the same one.

pub mod group;
pub mod labels;
pub mod listeners;
pub mod name_server;
pub mod network_policy;
mod pod;
pub mod secret;
pub mod users;

use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::kubernetes::Kind;
use crate::resource::RocketCluster;
use labels::Labels;

pub struct Manifest {
    pub kind: Kind,
    pub object: DynamicObject,
}

/// What pods start from, besides the spec.
pub struct Runtime<'a> {
    pub image: &'a str,
    pub secret: &'a str,
    pub groups: &'a [Group],
    /// The groups that name servers wait for. A change replaces those, which is how they forget a removed group.
    pub routed: &'a [String],
    /// The groups whose volumes may tie several members to one node, where a strict spread would keep one from starting.
    pub loosely_spread: &'a [String],
    pub operator_namespace: &'a str,
    pub has_scrape_annotations: bool,
}

/// A group as it is, which may be more than the spec says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// How many members must run.
    pub members: u16,
    /// How many must be heard, which includes those that have been removed but have not stopped yet.
    pub seats: u16,
    /// The spec no longer has it.
    pub leaving: bool,
}

impl Group {
    pub fn member_names(&self, cluster: &RocketCluster) -> Vec<String> {
        (0..self.seats).map(|ordinal| cluster.member_name(&self.name, ordinal)).collect()
    }
}

/// A digest of all that a broker takes from the spec only as it starts. Members are replaced when it changes.
///
/// It covers what the user wrote, not what the operator makes of it, so that a new operator restarts nothing.
pub fn revision(cluster: &RocketCluster, image: &str) -> String {
    let broker = &cluster.spec.broker;
    let config: Vec<_> = broker.config.iter().filter(|(key, _)| !gantry_config::applies_live(key)).collect();
    let durability = json!([broker.broker_role, broker.flush_disk_type, broker.min_in_sync()]);
    let mut inputs = vec![
        json!(image),
        durability,
        json!(cluster.spec.failover.detect_after_seconds),
        json!(config),
        json!(broker.pod),
    ];
    // Only when set, so that a spec from before these fields has the revision that it had.
    inputs.extend(cluster.spec.auth.is_on().then(|| json!("auth")));
    inputs.extend(cluster.spec.tls.as_ref().map(|tls| json!(tls)));
    let mut inputs = json!(inputs);
    inputs.sort_all_objects();
    digest(&inputs.to_string())
}

/// Everything that the operator applies after the Secret, each object after those that it needs.
///
/// A group's record and EndpointSlice are not among them: those are its controllers' to write.
pub fn all(cluster: &RocketCluster, runtime: &Runtime<'_>) -> Vec<Manifest> {
    let mut manifests = network_policy::manifests(cluster, runtime.operator_namespace);
    manifests.extend(name_server::manifests(cluster, runtime));
    manifests.extend(runtime.groups.iter().flat_map(|group| group::manifests(cluster, group, runtime)));
    manifests.extend(listeners::services(cluster, runtime.groups));
    manifests
}

/// An object that is labelled as the cluster's, and is deleted with it.
fn child(cluster: &RocketCluster, kind: Kind, name: &str, selector: &Labels, body: Value) -> Manifest {
    let mut object = kind.object(name, body);
    object.metadata.labels = Some(labels::full(cluster, selector));
    object.metadata.owner_references = cluster.controller_owner_ref(&()).map(|owner| vec![owner]);
    // Without this, a field that left the manifest would look like one of the API server's defaults.
    let digest = digest(&json!([object.metadata.labels, object.data]).to_string());
    object.annotations_mut().insert(labels::MANIFEST_DIGEST.to_owned(), digest);
    Manifest { kind, object }
}

/// Lets a node drain take one pod at a time, and any that is not ready. A member is ready while it is in sync.
fn disruption_budget(cluster: &RocketCluster, name: &str, selector: &Labels) -> Manifest {
    let spec = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": selector}});
    child(cluster, Kind::PodDisruptionBudget, name, selector, json!({"spec": spec}))
}

pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
    use k8s_openapi::api::core::v1::{ConfigMap, Service};
    use k8s_openapi::api::networking::v1::NetworkPolicy;
    use k8s_openapi::api::policy::v1::PodDisruptionBudget;
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::kubernetes::drift;
    use crate::resource::{ConfigValue, FailoverPolicy, InUse, TlsSpec};

    const SECRET: &str = "very secret";

    fn all(cluster: &RocketCluster) -> Vec<Manifest> {
        let (routed, members) = (&cluster.group_names(), cluster.spec.broker.members());
        let group = |name: &String| Group { name: name.clone(), members, seats: members, leaving: false };
        let groups = &Vec::from_iter(routed.iter().map(group));
        super::all(
            cluster,
            &Runtime {
                image: "gantry:1",
                secret: SECRET,
                groups,
                routed,
                loosely_spread: &[],
                operator_namespace: "gantry",
                has_scrape_annotations: true,
            },
        )
    }

    fn example() -> RocketCluster {
        let mut cluster = RocketCluster::from_yaml(include_str!("../../../examples/cluster.yaml")).unwrap();
        cluster.metadata.uid = Some("uid".to_owned());
        cluster.metadata.namespace = Some("shop".to_owned());
        cluster
    }

    fn tls() -> Option<TlsSpec> {
        serde_json::from_value(json!({"secretName": "orders-tls", "clientAuth": "Require"})).unwrap()
    }

    /// The objects whose pods a change of the spec replaces.
    fn restarted_by(change: impl FnOnce(&mut RocketCluster)) -> Vec<String> {
        let mut changed = example();
        change(&mut changed);
        let template = |manifest: &Manifest| manifest.object.data["spec"]["template"].clone();
        let pairs = all(&example()).into_iter().zip(all(&changed));
        pairs.filter(|(old, new)| template(old) != template(new)).map(|(old, _)| old.object.name_any()).collect()
    }

    #[test]
    fn every_field_is_one_that_kubernetes_knows() {
        fn through<T: Serialize + DeserializeOwned>(object: &DynamicObject) -> DynamicObject {
            serde_json::from_value(json!(serde_json::from_value::<T>(json!(object)).unwrap())).unwrap()
        }
        let mut cluster = example();
        (cluster.spec.auth.enabled, cluster.spec.network_policy.enabled, cluster.spec.tls) = (Some(true), true, tls());
        cluster.spec.network_policy.from = Some(Vec::new());
        for Manifest { kind, object } in all(&cluster) {
            let typed = match kind {
                Kind::ConfigMap => through::<ConfigMap>(&object),
                Kind::Deployment => through::<Deployment>(&object),
                Kind::NetworkPolicy => through::<NetworkPolicy>(&object),
                Kind::PodDisruptionBudget => through::<PodDisruptionBudget>(&object),
                Kind::Service => through::<Service>(&object),
                _ => through::<StatefulSet>(&object),
            };
            assert!(drift::matches(&typed, &object), "{kind} {}", object.name_any());
            assert_eq!(object.owner_references()[0].uid, "uid");
        }
    }

    #[test]
    fn clusters_named_like_each_others_objects_share_no_name() {
        let mut taken = HashSet::new();
        for name in ["orders", "orders-namesrv", "orders-broker-a", "orders-broker", "orders-namesrv-all"] {
            let mut cluster = example();
            cluster.metadata.name = Some(name.to_owned());
            for Manifest { kind, object } in all(&cluster) {
                assert!(taken.insert((kind, object.name_any())), "{kind} {}", object.name_any());
            }
        }
    }

    #[test]
    fn only_a_change_that_brokers_read_restarts_them() {
        assert!(restarted_by(|cluster| cluster.spec.name_server.replicas = 3).is_empty());
        assert!(restarted_by(|cluster| cluster.spec.failover.policy = FailoverPolicy::Resync).is_empty());
        assert!(restarted_by(|cluster| cluster.spec.broker.storage.size = "1Gi".to_owned()).is_empty());
        let restarted_by_key = |key: &str| {
            restarted_by(|cluster| _ = cluster.spec.broker.config.insert(key.to_owned(), ConfigValue("2".to_owned())))
        };
        assert!(restarted_by_key("defaultTopicQueueNums").is_empty());
        assert_eq!(restarted_by_key("maxMessageSize"), ["orders-broker-a", "orders-broker-b"]);
    }

    #[test]
    fn auth_and_tls_each_make_a_new_revision_and_the_network_policy_does_not() {
        let after = |change: fn(&mut RocketCluster)| {
            let mut cluster = example();
            change(&mut cluster);
            revision(&cluster, "gantry:1")
        };
        let plain = after(|_| {});
        assert_eq!(after(|cluster| cluster.spec.network_policy.enabled = true), plain);
        assert_ne!(after(|cluster| cluster.spec.auth.enabled = Some(true)), plain);
        assert_ne!(after(|cluster| cluster.spec.tls = tls()), plain);
        assert_eq!(
            restarted_by(|cluster| cluster.spec.auth.enabled = Some(true)),
            ["orders-broker-a", "orders-broker-b"]
        );
        assert_eq!(restarted_by(|cluster| cluster.spec.tls = tls()).len(), 3);
    }

    #[test]
    fn a_spec_has_the_same_revision_under_every_operator() {
        let spec = r#"["gantry:1",["SYNC_MASTER","SYNC_FLUSH",1],3,[],{}]"#;
        let mut cluster = RocketCluster::new("orders", Default::default());
        cluster.fill_in(InUse { replicas: 2, auth: false, any_source: true, exposed: false });
        assert_eq!(revision(&cluster, "gantry:1"), digest(spec), "an upgrade would restart every broker");
    }

    #[test]
    fn allowing_anonymous_clients_changes_no_object() {
        let objects = |allowed: bool| {
            let mut cluster = example();
            let listener = json!({"name": "outside", "type": "NodePort", "allowAnonymous": allowed});
            cluster.spec.listeners = vec![serde_json::from_value(listener).unwrap()];
            Vec::from_iter(all(&cluster).into_iter().map(|manifest| manifest.object))
        };
        assert_eq!(objects(true), objects(false));
    }

    #[test]
    fn the_secret_is_in_the_secret_alone() {
        let encoded = secret::manifest(&example(), SECRET).object.data["data"]["secret"].to_string();
        for manifest in all(&example()) {
            let text = json!(manifest.object).to_string();
            assert!(!text.contains(SECRET) && !text.contains(encoded.trim_matches('"')));
        }
    }
}
