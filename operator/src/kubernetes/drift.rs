//! Compares a live object with its manifest, so that a cluster at rest causes no writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use serde_json::Value;

use super::api::FIELD_MANAGER;
use super::kind::{Object, to_json};
use crate::{labels, quantity};

/// `kubectl rollout restart` works by annotating the pod template, and undoing that would undo the restart.
const ALLOWED_MANAGERS: [&str; 2] = [FIELD_MANAGER, "kubectl-rollout"];

/// Whether `live` says all that `manifest` says, and nobody has added to its body. It may have more labels and
/// annotations, and the API server's defaults.
pub fn matches<K: Object>(live: &K, manifest: &K) -> bool {
    covers(&to_json(live), &to_json(manifest)) && !live.managed_fields().iter().any(is_addition)
}

fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        // The API server leaves out what is empty.
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| match (key.as_str(), &live[key]) {
            ("requests" | "limits", live) if wanted.is_object() => {
                wanted.as_object().into_iter().flatten().all(|(name, amount)| is_same_amount(&live[name], amount))
            }
            ("divisor", live) => is_same_amount(live, wanted),
            (_, live) => covers(live, wanted),
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| covers(live, wanted))
        }
        _ => live == wanted,
    }
}

fn is_same_amount(one: &Value, other: &Value) -> bool {
    let parse = |amount: &Value| quantity::parse(amount.as_str()?);
    one == other || parse(one).is_some_and(|amount| parse(other) == Some(amount))
}

/// Defaults belong to no manager, which tells them from fields that someone set.
fn is_addition(entry: &ManagedFieldsEntry) -> bool {
    let is_allowed = entry.manager.as_deref().is_some_and(|manager| ALLOWED_MANAGERS.contains(&manager));
    let owns = |field| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get(field).is_some());
    !is_allowed && (owns("f:spec") || owns("f:data"))
}

/// Who owns a live object that has the name of one of a cluster's manifests.
#[derive(Debug, PartialEq, Eq)]
pub enum Ownership {
    /// This cluster's, or left for it by `kubectl delete --cascade=orphan`.
    Ours,
    /// It is being deleted, or soon will be along with an earlier cluster of the same name.
    Terminating,
    Foreign,
}

pub fn ownership<K: Object>(live: &K, manifest: &K) -> Ownership {
    let controller =
        |object: &K| object.owner_references().iter().find(|owner| owner.controller == Some(true)).cloned();
    let is_labelled = labels::get(live.meta(), labels::CLUSTER) == labels::get(manifest.meta(), labels::CLUSTER);
    match (controller(live), controller(manifest)) {
        _ if live.meta().deletion_timestamp.is_some() => Ownership::Terminating,
        (Some(owner), Some(us)) if owner.uid == us.uid => Ownership::Ours,
        (Some(owner), Some(us)) if (&owner.kind, &owner.name) == (&us.kind, &us.name) => Ownership::Terminating,
        (None, _) if is_labelled => Ownership::Ours,
        _ => Ownership::Foreign,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Service};
    use serde_json::json;

    use super::*;

    fn service(metadata: Value, spec: Value) -> Service {
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn owned_by(uid: &str) -> Value {
        let owner =
            json!({"apiVersion": "v", "kind": "RocketCluster", "name": "orders", "uid": uid, "controller": true});
        json!({"labels": {labels::CLUSTER: "orders"}, "ownerReferences": [owner]})
    }

    #[test]
    fn defaults_are_no_drift_but_changes_and_additions_are() {
        let manifest = service(json!({"labels": {"a": "1"}}), json!({"ports": [{"port": 1}]}));
        let defaulted = json!({"type": "ClusterIP", "ports": [{"port": 1, "protocol": "TCP"}]});
        let written_by = |manager: &str| json!({"labels": {"a": "1", "b": "2"}, "managedFields": [{"manager": manager, "fieldsV1": {"f:spec": {}}}]});
        assert!(matches(&service(written_by(FIELD_MANAGER), defaulted.clone()), &manifest));
        assert!(!matches(&service(written_by("kubectl-edit"), defaulted.clone()), &manifest));
        assert!(!matches(&service(json!({}), defaulted), &manifest));
        assert!(!matches(&service(written_by(FIELD_MANAGER), json!({"ports": [{"port": 2}]})), &manifest));
        assert!(!matches(&service(written_by(FIELD_MANAGER), json!({"ports": [{"port": 1}, {"port": 2}]})), &manifest));
    }

    #[test]
    fn the_api_servers_spelling_is_no_drift() {
        let pod = |cpu: &str, variable: Value, tolerations: Value| -> Pod {
            let container = json!({"resources": {"limits": {"cpu": cpu}}, "env": [variable]});
            serde_json::from_value(json!({"spec": {"containers": [container], "tolerations": tolerations}})).unwrap()
        };
        let manifest = pod("0.5", json!({"value": ""}), json!([]));
        assert!(matches(&pod("500m", json!({}), Value::Null), &manifest));
        assert!(!matches(&pod("5", json!({}), Value::Null), &manifest));
    }

    #[test]
    fn only_its_own_objects_and_orphans_are_a_clusters_to_write() {
        let judge = |metadata| ownership(&service(metadata, json!({})), &service(owned_by("new"), json!({})));
        assert_eq!(judge(owned_by("new")), Ownership::Ours);
        assert_eq!(judge(json!({"labels": {labels::CLUSTER: "orders"}})), Ownership::Ours);
        assert_eq!(judge(owned_by("old")), Ownership::Terminating);
        assert_eq!(judge(json!({})), Ownership::Foreign);
    }
}
