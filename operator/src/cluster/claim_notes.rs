//! Notes on the volume claims what must outlive the RocketCluster, since only they do.

use kube::ResourceExt;
use serde_json::{Map, json};

use super::addresses;
use super::layout::Seat;
use super::objects::{Objects, node};
use crate::kubernetes::{ApiError, Kind, Namespace};
use crate::manifests::labels;

pub async fn write(api: &Namespace, objects: Objects<'_>) -> Result<(), ApiError> {
    for claim in objects.labelled(Kind::PersistentVolumeClaim, labels::COMPONENT, "broker") {
        let Some(seat) = Seat::of(&claim) else { continue };
        let outdated = notes(objects, &seat).filter(|(key, note)| labels::annotation(&claim, key) != Some(note));
        let annotations: Map<_, _> = outdated.map(|(key, note)| (key.to_owned(), json!(note))).collect();
        if !annotations.is_empty() {
            let mut metadata = json!({"annotations": annotations});
            // A claim of format 1 has this label, and lacks notes.
            if labels::get(&claim, labels::INSTANCE) == Some(objects.cluster.name()) {
                metadata["labels"] = json!({labels::INSTANCE: null});
            }
            api.merge(Kind::PersistentVolumeClaim, &claim.name_any(), json!({"metadata": metadata})).await?;
        }
    }
    Ok(())
}

fn notes(objects: Objects<'_>, seat: &Seat) -> impl Iterator<Item = (&'static str, String)> {
    let cluster = objects.cluster;
    let services = addresses::services(objects, &seat.group).into_iter();
    let ips = services.filter_map(move |(key, service)| Some((key, objects.service_ip(&service)?.to_string())));
    let pod = objects.get(Kind::Pod, &cluster.member_name(&seat.group, seat.ordinal));
    let node = pod.and_then(|pod| Some((labels::NODE, node(&pod)?.to_owned())));
    ips.chain(node).chain([(labels::IN_USE, json!(cluster.in_use()).to_string())])
}
