//! The members' volume claims: growing them, retiring them, and deleting them where the spec says so.

use std::sync::Arc;

use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::layout::{Seat, is_in_service};
use super::objects::Objects;
use super::status::Unfinished;
use crate::kubernetes::{ApiError, Events, Kind, Namespace, quantity};
use crate::manifests::{labels, users};
use crate::resource::{ClaimPolicy, RocketCluster};

/// The claims that are not being deleted, by group and ordinal.
fn all(objects: Objects<'_>) -> Vec<(Seat, Arc<DynamicObject>)> {
    let claims = objects.labelled(Kind::PersistentVolumeClaim, labels::COMPONENT, "broker").into_iter();
    let claims = claims.filter(|claim| claim.metadata.deletion_timestamp.is_none());
    claims.filter_map(|claim| Some((Seat::of(&claim)?, claim))).collect()
}

async fn patch(api: &Namespace, claim: &DynamicObject, patch: Value) -> Result<(), ApiError> {
    api.merge(Kind::PersistentVolumeClaim, &claim.name_any(), patch).await.map(drop)
}

/// Takes a group's members from ordinal `first` up out of the [layout](super::layout), and returns their names.
///
/// The highest goes last, so they all leave it at once.
pub async fn retire(api: &Namespace, objects: Objects<'_>, group: &str, first: u16) -> Result<Vec<String>, ApiError> {
    let mut retired = Vec::new();
    for (seat, claim) in all(objects) {
        if seat.group == group && seat.ordinal >= first && is_in_service(&claim) {
            let metadata =
                json!({"resourceVersion": claim.resource_version(), "annotations": {labels::RETIRED: "true"}});
            patch(api, &claim, json!({"metadata": metadata})).await?;
            retired.push(objects.cluster.member_name(group, seat.ordinal));
        }
    }
    Ok(retired)
}

/// Whether any member of the group has been given a volume.
pub fn has_volume(objects: Objects<'_>, group: &str) -> bool {
    all(objects).iter().any(|(seat, claim)| seat.group == group && claim.data["status"]["phase"] != "Pending")
}

/// The size that the group's members are held to: the spec's, or more if each of its claims was granted more.
pub fn size_for(objects: Objects<'_>, group: &str) -> Option<u64> {
    let claims = all(objects).into_iter().filter(|(seat, claim)| seat.group == group && is_in_service(claim));
    let granted = claims.filter_map(|(_, claim)| quantity::parse(&claim.data["status"]["capacity"]["storage"])).min();
    objects
        .cluster
        .spec
        .broker
        .storage
        .bytes()
        .max(granted.and_then(|thousandths| (thousandths / 1000).try_into().ok()))
}

/// Applies `whenDeleted`, also to the administrator's Secret. Nothing may hold this up, or a user who has gone back to
/// `Retain` would lose the data.
pub async fn correct_owners(api: &Namespace, objects: Objects<'_>) -> Result<(), ApiError> {
    let admin = objects.get(Kind::Secret, &users::admin_name(objects.cluster)).map(|secret| (Kind::Secret, secret));
    for (kind, object) in all(objects).into_iter().map(|(_, claim)| (Kind::PersistentVolumeClaim, claim)).chain(admin) {
        if let Some(owners) = corrected_owners(objects.cluster, &object) {
            let metadata = json!({"resourceVersion": object.resource_version(), "ownerReferences": owners});
            api.merge(kind, &object.name_any(), json!({"metadata": metadata})).await?;
        }
    }
    Ok(())
}

/// Puts retired claims back in service when the spec wants them again, and applies `whenScaled`.
pub async fn tend(api: &Namespace, events: &Events, objects: Objects<'_>) -> Result<(), ApiError> {
    let cluster = objects.cluster;
    for (seat, claim) in all(objects) {
        if is_in_service(&claim) {
            continue;
        }
        let has_pod = objects.get(Kind::Pod, &cluster.member_name(&seat.group, seat.ordinal)).is_some();
        if seat.is_wanted_by(cluster) {
            patch(api, &claim, json!({"metadata": {"annotations": {labels::RETIRED: null}}})).await?;
        } else if cluster.spec.broker.storage.when_scaled == ClaimPolicy::Delete && !has_pod {
            api.delete(Kind::PersistentVolumeClaim, &claim).await?;
            events.normal("Deleted", &format!("deleted PersistentVolumeClaim {}", claim.name_any())).await;
        }
    }
    Ok(())
}

/// A claim goes with the resource if that owns it. The StatefulSet never does, since deleting one must lose nothing.
fn corrected_owners(cluster: &RocketCluster, claim: &DynamicObject) -> Option<Value> {
    let us = cluster.owner_ref(&())?;
    let (ours, mut owners): (Vec<_>, Vec<_>) =
        claim.owner_references().iter().cloned().partition(|owner| owner.uid == us.uid);
    let should_own = cluster.spec.broker.storage.when_deleted == ClaimPolicy::Delete;
    owners.extend(should_own.then_some(us));
    (should_own == ours.is_empty()).then(|| json!(owners))
}

/// Asks for the spec's size on every claim that has less, and says why one does not have it yet.
pub async fn grow(api: &Namespace, objects: Objects<'_>) -> Option<Unfinished> {
    let size = json!(objects.cluster.spec.broker.storage.size);
    let is_short = |actual: &Value| quantity::parse(actual) < quantity::parse(&size);
    let mut unfinished = None;
    for (seat, claim) in all(objects) {
        let (name, status) = (claim.name_any(), &claim.data["status"]);
        // Kubernetes lets only a bound claim grow.
        if !seat.is_wanted_by(objects.cluster) || status["phase"] != "Bound" {
            continue;
        }
        if is_short(&claim.data["spec"]["resources"]["requests"]["storage"])
            && let Err(error) =
                patch(api, &claim, json!({"spec": {"resources": {"requests": {"storage": size}}}})).await
        {
            return Some(Unfinished::change("ResizeRefused", error.to_string()));
        }
        if is_short(&status["capacity"]["storage"]) {
            let note = status["conditions"][0]["message"].as_str().map(|note| format!(": {note}")).unwrap_or_default();
            unfinished =
                Some(Unfinished::change("Resizing", format!("waiting for the volume of {name} to grow{note}")));
        }
    }
    unfinished
}
