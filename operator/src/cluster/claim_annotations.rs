//! Records on the volume claims what must outlive the RocketCluster, since only they do.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use super::addresses;
use super::layout::MemberRef;
use super::objects::{Objects, node};
use crate::kubernetes::{ApiError, Kind, MetadataPatch, Namespace};
use crate::labels;

pub async fn write(api: &Namespace, objects: Objects<'_>) -> Result<(), ApiError> {
    for claim in objects.claims() {
        let Some(member) = MemberRef::of(&claim.metadata) else { continue };
        let outdated =
            wanted(objects, &member).filter(|(key, value)| labels::annotation(&claim.metadata, key) != Some(value));
        let annotations = outdated.map(|(key, value)| (key, Some(value))).collect();
        let mut patch = MetadataPatch { annotations, ..Default::default() };
        if !patch.annotations.is_empty() {
            // A claim of format 1 has this label, and lacks these annotations.
            if labels::get(&claim.metadata, labels::INSTANCE) == Some(objects.cluster.name()) {
                patch.labels.insert(labels::INSTANCE, None);
            }
            api.patch_metadata(Kind::PersistentVolumeClaim, &claim.name_any(), patch).await?;
        }
    }
    Ok(())
}

fn wanted(objects: Objects<'_>, member: &MemberRef) -> impl Iterator<Item = (&'static str, String)> {
    let cluster = objects.cluster;
    let services = addresses::services(objects, &member.group).into_iter();
    let ips = services.filter_map(move |(key, service)| Some((key, objects.service_ip(&service)?.to_string())));
    let pod = objects.get::<Pod>(&cluster.member_name(&member.group, member.ordinal));
    let node = pod.and_then(|pod| Some((labels::NODE, node(&pod)?.to_owned())));
    ips.chain(node).chain([(labels::IN_USE, json!(cluster.in_use()).to_string())])
}
