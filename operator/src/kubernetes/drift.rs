//! Compares a live object with its manifest, so that a cluster at rest causes no writes.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{FIELD_MANAGER, quantity};
use crate::manifests::labels;

/// `kubectl rollout restart` works by annotating the pod template, and undoing that would undo the restart.
const WELCOME_MANAGERS: [&str; 2] = [FIELD_MANAGER, "kubectl-rollout"];

/// Whether `live` says all that `manifest` says, and nobody has added to its body. It may have more labels and
/// annotations, and the API server's defaults.
pub fn matches(live: &DynamicObject, manifest: &DynamicObject) -> bool {
    covers(&json!(live.metadata), &json!(manifest.metadata))
        && covers(&live.data, &manifest.data)
        && !has_additions(live)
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
    one == other || quantity::parse(one).is_some_and(|amount| quantity::parse(other) == Some(amount))
}

/// Whether a StatefulSet's claim template has another size or other labels, which only a new StatefulSet can have.
pub fn needs_successor(live: &DynamicObject, manifest: &DynamicObject) -> bool {
    let size = |object: &DynamicObject| {
        quantity::parse(object.data.pointer("/spec/volumeClaimTemplates/0/spec/resources/requests/storage")?)
    };
    let labels = "/spec/volumeClaimTemplates/0/metadata/labels";
    size(live) != size(manifest) || live.data.pointer(labels) != manifest.data.pointer(labels)
}

/// Defaults belong to no manager, which tells them from fields that someone set.
fn has_additions(live: &DynamicObject) -> bool {
    live.managed_fields().iter().any(|entry| {
        let is_welcome = entry.manager.as_deref().is_some_and(|manager| WELCOME_MANAGERS.contains(&manager));
        let owns = |field| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get(field).is_some());
        !is_welcome && (owns("f:spec") || owns("f:data"))
    })
}

/// Whose an object is that has the name of one of a cluster's.
#[derive(Debug, PartialEq, Eq)]
pub enum Ownership {
    /// This cluster's, or left for it by `kubectl delete --cascade=orphan`.
    Ours,
    /// It is being deleted, or soon will be along with an earlier cluster of the same name.
    Leaving,
    Foreign,
}

pub fn ownership(live: &DynamicObject, manifest: &DynamicObject) -> Ownership {
    let controller =
        |object: &DynamicObject| object.owner_references().iter().find(|owner| owner.controller == Some(true)).cloned();
    let is_marked = labels::get(live, labels::CLUSTER) == labels::get(manifest, labels::CLUSTER);
    match (controller(live), controller(manifest)) {
        _ if live.metadata.deletion_timestamp.is_some() => Ownership::Leaving,
        (Some(owner), Some(us)) if owner.uid == us.uid => Ownership::Ours,
        (Some(owner), Some(us)) if (&owner.kind, &owner.name) == (&us.kind, &us.name) => Ownership::Leaving,
        (None, _) if is_marked => Ownership::Ours,
        _ => Ownership::Foreign,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(metadata: Value, spec: Value) -> DynamicObject {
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
        let manifest = service(json!({}), json!({"limits": {"cpu": "0.5"}, "env": [{"value": ""}], "tolerations": []}));
        assert!(matches(&service(json!({}), json!({"limits": {"cpu": "500m"}, "env": [{}]})), &manifest));
        assert!(!matches(&service(json!({}), json!({"limits": {"cpu": "5"}, "env": [{}]})), &manifest));
    }

    #[test]
    fn only_its_own_objects_and_orphans_are_a_clusters_to_write() {
        let judge = |metadata| ownership(&service(metadata, json!({})), &service(owned_by("new"), json!({})));
        assert_eq!(judge(owned_by("new")), Ownership::Ours);
        assert_eq!(judge(json!({"labels": {labels::CLUSTER: "orders"}})), Ownership::Ours);
        assert_eq!(judge(owned_by("old")), Ownership::Leaving);
        assert_eq!(judge(json!({})), Ownership::Foreign);
    }
}
