//! The members' volume claims: growing them, retiring them, and deleting them where the spec says so.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};

use super::layout::{MemberRef, is_in_service};
use super::objects::{Objects, claim_phase, granted_size, requested_size};
use super::status::Unfinished;
use crate::kubernetes::{ApiError, Events, Kind, MetadataPatch, Namespace};
use crate::manifests::{group, users};
use crate::resource::{ClaimPolicy, RocketCluster};
use crate::{labels, quantity};

/// The claims that are not being deleted, by group and ordinal.
fn all(objects: Objects<'_>) -> Vec<(MemberRef, Arc<PersistentVolumeClaim>)> {
    let claims = objects.claims().into_iter();
    let claims = claims.filter(|claim| claim.metadata.deletion_timestamp.is_none());
    claims.filter_map(|claim| Some((MemberRef::of(&claim.metadata)?, claim))).collect()
}

async fn patch(api: &Namespace, claim: &PersistentVolumeClaim, patch: MetadataPatch) -> Result<(), ApiError> {
    api.patch_metadata(Kind::PersistentVolumeClaim, &claim.name_any(), patch).await
}

/// Takes a group's members from ordinal `first` up out of the [layout](super::layout), and returns their names.
///
/// The layout follows the highest ordinal in service. That one is retired last, so they all leave the layout at once.
pub async fn retire(api: &Namespace, objects: Objects<'_>, group: &str, first: u16) -> Result<Vec<String>, ApiError> {
    let mut retired = Vec::new();
    for (member, claim) in all(objects) {
        if member.group == group && member.ordinal >= first && is_in_service(&claim) {
            patch(api, &claim, MetadataPatch::annotation(labels::RETIRED, Some("true")).if_unchanged(&*claim)).await?;
            retired.push(objects.cluster.member_name(group, member.ordinal));
        }
    }
    Ok(retired)
}

/// Whether any member of the group has been given a volume.
pub fn has_volume(objects: Objects<'_>, group: &str) -> bool {
    all(objects).iter().any(|(member, claim)| member.group == group && claim_phase(claim) != Some("Pending"))
}

/// The size that the group's members are held to: the spec's, or more if each of its claims was granted more.
pub fn size_for(objects: Objects<'_>, group: &str) -> Option<u64> {
    let claims = all(objects).into_iter().filter(|(member, claim)| member.group == group && is_in_service(claim));
    let granted = claims.filter_map(|(_, claim)| granted_size(&claim)).min();
    let granted = granted.and_then(|thousandths| (thousandths / 1000).try_into().ok());
    objects.cluster.spec.broker.storage.bytes().max(granted)
}

/// Applies `whenDeleted`, also to the administrator's Secret. Nothing may hold this up, or a user who has gone back to
/// `Retain` would lose the data.
pub async fn correct_owners(api: &Namespace, objects: Objects<'_>) -> Result<(), ApiError> {
    let (claims, admin) = (all(objects), objects.get::<Secret>(&users::admin_name(objects.cluster)));
    let mut retained: Vec<_> = claims.iter().map(|(_, claim)| (Kind::PersistentVolumeClaim, &claim.metadata)).collect();
    retained.extend(admin.as_ref().map(|secret| (Kind::Secret, &secret.metadata)));
    for (kind, metadata) in retained {
        if let Some(owners) = corrected_owners(objects.cluster, metadata) {
            let resource_version = metadata.resource_version.clone();
            let patch = MetadataPatch { resource_version, owner_references: Some(owners), ..Default::default() };
            api.patch_metadata(kind, metadata.name.as_deref().unwrap_or_default(), patch).await?;
        }
    }
    Ok(())
}

/// Puts retired claims back in service when the spec wants them again, and applies `whenScaled`.
pub async fn reuse_or_delete_retired(api: &Namespace, events: &Events, objects: Objects<'_>) -> Result<(), ApiError> {
    let cluster = objects.cluster;
    for (member, claim) in all(objects) {
        if is_in_service(&claim) {
            continue;
        }
        let has_pod = objects.get::<Pod>(&cluster.member_name(&member.group, member.ordinal)).is_some();
        if member.is_wanted_by(cluster) {
            patch(api, &claim, MetadataPatch::annotation(labels::RETIRED, None)).await?;
        } else if cluster.spec.broker.storage.when_scaled == ClaimPolicy::Delete && !has_pod {
            api.delete(&*claim).await?;
            events.normal("Deleted", &format!("deleted PersistentVolumeClaim {}", claim.name_any())).await;
        }
    }
    Ok(())
}

/// A claim goes with the resource if that owns it. The StatefulSet never does, since deleting one must lose nothing.
fn corrected_owners(cluster: &RocketCluster, metadata: &ObjectMeta) -> Option<Vec<OwnerReference>> {
    let us = cluster.owner_ref(&())?;
    let (ours, mut owners): (Vec<_>, Vec<_>) =
        metadata.owner_references.iter().flatten().cloned().partition(|owner| owner.uid == us.uid);
    let should_own = cluster.spec.broker.storage.when_deleted == ClaimPolicy::Delete;
    owners.extend(should_own.then_some(us));
    (should_own == ours.is_empty()).then_some(owners)
}

/// Asks for the spec's size on every claim that has less, and says why one does not have it yet.
pub async fn grow(api: &Namespace, objects: Objects<'_>) -> Option<Unfinished> {
    let size = quantity::parse(&objects.cluster.spec.broker.storage.size);
    let mut unfinished = None;
    for (member, claim) in all(objects) {
        let name = claim.name_any();
        // Kubernetes lets only a bound claim grow.
        if !member.is_wanted_by(objects.cluster) || claim_phase(&claim) != Some("Bound") {
            continue;
        }
        if requested_size(&claim) < size {
            let spec = PersistentVolumeClaimSpec {
                resources: Some(group::storage_request(objects.cluster)),
                ..Default::default()
            };
            if let Err(error) = api.patch_spec(Kind::PersistentVolumeClaim, &name, &spec).await {
                return Some(Unfinished::change("ResizeRefused", error.to_string()));
            }
        }
        if granted_size(&claim) < size {
            let note = claim.status.as_ref().and_then(|status| status.conditions.as_ref()?.first()?.message.as_ref());
            let note = note.map(|note| format!(": {note}")).unwrap_or_default();
            unfinished =
                Some(Unfinished::change("Resizing", format!("waiting for the volume of {name} to grow{note}")));
        }
    }
    unfinished
}
