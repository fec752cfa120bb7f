//! Corrects the groups' EndpointSlices between elections, in which the controllers write them.

use std::net::{IpAddr, SocketAddr};

use gantry_controller::MemberId;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;
use tracing::warn;

use super::Observation;
use super::home::KubernetesHome;
use super::objects::{Objects, pod_ip};
use crate::kubernetes::{ApiError, Events, Kind, Namespace, drift};
use crate::manifests::{Group, group, labels};

/// Controllers look at a deleted or edited EndpointSlice only every few seconds, and meanwhile no client can connect.
pub async fn restore(api: &Namespace, events: &Events, objects: Objects<'_>, seen: &Observation) {
    let cluster = objects.cluster;
    for (group @ Group { name, .. }, view) in seen.groups().filter(|(_, view)| view.takes_sends) {
        let mut members = (0..).map(MemberId).zip(group.member_names(cluster));
        let Some((id, master)) = members.find(|(_, member)| view.master.as_ref() == Some(member)) else { continue };
        let Some(ip) = objects.get(Kind::Pod, &master).and_then(|pod| pod_ip(&pod)) else { continue };
        let address = SocketAddr::new(ip, group::GROUP_PORT);
        let slice = group::endpoint_slice(cluster, name, address);
        if objects.get(Kind::EndpointSlice, &slice.name_any()).is_some_and(|live| drift::matches(&live, &slice)) {
            continue;
        }
        let (api, events) = (api.clone(), events.clone());
        let home = KubernetesHome { api, events, cluster: cluster.clone(), group: name.clone() };
        if let Err(error) = home.point_if(&master, address, |master| master == Some(id)).await {
            warn!(group = name, %error, "the group's controllers will restore its address");
        }
    }
}

/// Empties each slice whose IP no member of its group has any more, since any other pod may be given that IP.
pub async fn withdraw_stale(api: &Namespace, objects: Objects<'_>, layout: &[Group]) -> Result<(), ApiError> {
    for group in layout {
        let name = group::name(objects.cluster, &group.name);
        let Some(ip) = objects.get(Kind::EndpointSlice, &name).and_then(|slice| target(&slice)) else { continue };
        if objects.labelled(Kind::Pod, labels::GROUP, &group.name).iter().any(|pod| pod_ip(pod) == Some(ip)) {
            continue;
        }
        // Another replica's controller may know of a pod that this cache lacks. Its next write fails the swap.
        let Some(mut slice) = api.get(Kind::EndpointSlice, &name).await? else { continue };
        let mut is_stale = target(&slice) == Some(ip);
        for member in group.member_names(objects.cluster) {
            is_stale = is_stale && api.get(Kind::Pod, &member).await?.and_then(|pod| pod_ip(&pod)) != Some(ip);
        }
        if is_stale {
            slice.data["endpoints"] = json!([]);
            api.swap(Kind::EndpointSlice, &slice).await?;
        }
    }
    Ok(())
}

fn target(slice: &DynamicObject) -> Option<IpAddr> {
    slice.data["endpoints"][0]["addresses"][0].as_str()?.parse().ok()
}
