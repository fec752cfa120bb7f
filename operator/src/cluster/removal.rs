//! Removes the groups that the spec no longer has, once nothing in them is left to deliver.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use gantry_controller::GroupView;
use gantry_model::drain::Remains;
use gantry_protocol::peer::Manager;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::timeout;

use super::objects::{Objects, pod_ip};
use super::status::Unfinished;
use super::{Observation, claims};
use crate::kubernetes::{ApiError, Events, Kind, Namespace};
use crate::manifests::{Group, group, labels, secret};
use crate::resource::all_group_names;

/// Names the groups, joined by commas, that may go with whatever they still hold.
const FORCE: &str = "gantry.rs/force-removal";
const DEADLINE: Duration = Duration::from_secs(2);

/// Retires each leaving group that is empty or forced. Returns what remains in the others, by group.
pub async fn advance(
    api: &Namespace,
    events: &Events,
    objects: Objects<'_>,
    seen: &Observation,
) -> Result<BTreeMap<String, String>, ApiError> {
    let cluster = objects.cluster;
    let order = cluster.annotations().get(FORCE);
    let forced: Vec<_> = order.iter().flat_map(|order| order.split(',')).map(str::trim).collect();
    let leaving: Vec<_> = seen.layout.iter().filter(|group| group.leaving).map(|group| &group.name).collect();
    let answers = join_all(leaving.iter().map(|name| ask(objects, seen.views.get(*name), seen.secret.as_deref())));

    let mut remaining = BTreeMap::new();
    for (&name, answer) in leaving.iter().zip(answers.await) {
        let is_empty = answer.as_ref().is_ok_and(Remains::is_empty) || !claims::has_volume(objects, name);
        let remains = answer.map_or_else(|why| format!("unknown, since {why}"), |remains| remains.to_string());
        let may_go = !cluster.spec.paused && (is_empty || forced.contains(&name.as_str()));
        if may_go && !claims::retire(api, objects, name, 0).await?.is_empty() {
            if is_empty {
                events.normal("GroupRemoved", &format!("removing {name}, which has nothing left to deliver")).await;
            } else {
                events.warning("RemovalForced", &format!("removing {name} by order; what remains: {remains}")).await;
            }
        }
        remaining.insert(name.clone(), remains);
    }

    // Left in place, the order would one day apply to a group that nobody meant.
    if order.is_some() && !cluster.spec.paused && !leaving.iter().any(|name| forced.contains(&name.as_str())) {
        let metadata = json!({"resourceVersion": cluster.resource_version(), "annotations": {FORCE: null}});
        api.merge(Kind::RocketCluster, cluster.name(), json!({"metadata": metadata})).await?;
        let is_gone = |name: &&str| all_group_names().skip(cluster.spec.broker.groups.into()).any(|gone| gone == *name);
        if let Some(name) = forced.iter().find(|name| !is_gone(name)) {
            let note = format!("{FORCE}: {name:?} is not a group that is leaving; lower spec.broker.groups first");
            events.warning("OrderDeclined", &note).await;
        }
    }
    Ok(remaining)
}

/// `routed` are the groups that exist in any form.
pub fn unfinished(objects: Objects<'_>, remaining: &BTreeMap<String, String>, routed: &[String]) -> Option<Unfinished> {
    let wanted = objects.cluster.group_names();
    let line = |name: &String| match remaining.get(name) {
        Some(remains) => format!("{name} goes when nothing remains, or by the annotation {FORCE}={name}: {remains}"),
        None => format!("waiting for {name} to stop"),
    };
    let lines: Vec<_> = routed.iter().filter(|name| !wanted.contains(name)).map(line).collect();
    (!lines.is_empty()).then(|| Unfinished::change("Draining", lines.join(". ")))
}

async fn ask(objects: Objects<'_>, view: Option<&GroupView>, secret: Option<&str>) -> Result<Remains, String> {
    let address = view.and_then(|view| pod_ip(&*objects.get(Kind::Pod, view.master.as_ref()?)?));
    let (Some(ip), Some(secret)) = (address, secret) else { return Err("the group has no master".to_owned()) };
    let credentials = secret::credentials(objects.cluster, secret);
    let question =
        async { Manager::connect(SocketAddr::new(ip, group::PEER_PORT), &credentials).await?.remains().await };
    match timeout(DEADLINE, question).await {
        Ok(answer) => answer.map_err(|error| format!("its master cannot say: {error}")),
        Err(_) => Err("its master does not answer".to_owned()),
    }
}

/// Deletes the objects of the groups that have been retired: the StatefulSet first, the rest when its pods are gone.
pub async fn sweep(api: &Namespace, events: &Events, objects: Objects<'_>, layout: &[Group]) -> Result<(), ApiError> {
    for kind in [Kind::StatefulSet, Kind::PodDisruptionBudget, Kind::Service, Kind::EndpointSlice, Kind::ConfigMap] {
        for object in objects.labelled(kind, labels::COMPONENT, "broker") {
            let Some(name) = labels::get(&object, labels::GROUP) else { continue };
            let is_ours =
                object.owner_references().iter().any(|owner| Some(&owner.uid) == objects.cluster.uid().as_ref());
            let is_retired = is_ours && layout.iter().all(|group| group.name != name);
            let is_due = || kind == Kind::StatefulSet || objects.labelled(Kind::Pod, labels::GROUP, name).is_empty();
            if is_retired && object.metadata.deletion_timestamp.is_none() && is_due() {
                api.delete(kind, &object).await?;
                events.normal("Deleted", &format!("deleted {kind} {}", object.name_any())).await;
            }
        }
    }
    Ok(())
}
