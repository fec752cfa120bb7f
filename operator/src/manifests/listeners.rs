//! The Services through which clients outside Kubernetes come, and the name servers' ports for them.

use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::labels::{self, Labels};
use super::{Group, Manifest, child, digest, group, name_server, pod};
use crate::kubernetes::Kind;
use crate::resource::{ListenerSpec, ListenerType, RocketCluster, all_group_names};

/// On a listener's Services and EndpointSlices, with its name.
pub const LABEL: &str = "gantry.rs/listener";
/// Stands in for a group's name where the name servers are meant.
pub const NAME_SERVERS: &str = "namesrv";

/// `target` is a group's name, or [`NAME_SERVERS`].
pub fn service_name(cluster: &RocketCluster, target: &str, listener: &ListenerSpec) -> String {
    format!("{}-{target}-{}", cluster.name(), listener.name)
}

pub(super) fn services(cluster: &RocketCluster, groups: &[Group]) -> Vec<Manifest> {
    let running = (1..).zip(all_group_names()).filter(|(_, name)| groups.iter().any(|group| group.name == *name));
    let targets: Vec<_> = [(0, NAME_SERVERS.to_owned())].into_iter().chain(running).collect();
    let of_listener = |listener| targets.iter().map(move |(place, target)| service(cluster, listener, target, *place));
    cluster.spec.listeners.iter().flat_map(of_listener).collect()
}

fn service(cluster: &RocketCluster, listener: &ListenerSpec, target: &str, place: u16) -> Manifest {
    let (mut own_labels, mut spec): (Labels, _) = if target == NAME_SERVERS {
        let selector = labels::name_server_selector(cluster);
        // By name, so that while name servers are replaced, only those that know the listener get its clients.
        let port = json!({"name": "namesrv", "port": name_server::PORT, "targetPort": port_name(listener)});
        (selector.clone(), json!({"selector": selector, "ports": [port]}))
    } else {
        let port = json!({"name": "broker", "port": group::CLIENT_PORT, "targetPort": group::GROUP_PORT});
        (labels::group_selector(cluster, target), json!({"ports": [port]}))
    };
    own_labels.insert(LABEL.to_owned(), listener.name.clone());
    spec["type"] = json!(listener.kind);
    if let (ListenerType::NodePort, Some(first)) = (listener.kind, listener.first_node_port) {
        spec["ports"][0]["nodePort"] = json!(first.saturating_add(place));
    }
    if !listener.load_balancer_source_ranges.is_empty() {
        spec["loadBalancerSourceRanges"] = json!(listener.load_balancer_source_ranges);
    }
    let name = service_name(cluster, target, listener);
    let mut manifest = child(cluster, Kind::Service, &name, &own_labels, json!({"spec": spec}));
    // They count towards the digest, or one that left the spec would stay on the Service.
    let annotations = manifest.object.annotations_mut();
    let digest = digest(&json!([annotations, listener.annotations]).to_string());
    annotations.extend(listener.annotations_of(target));
    annotations.insert(labels::MANIFEST_DIGEST.to_owned(), digest);
    manifest
}

fn port_name(listener: &ListenerSpec) -> String {
    format!("for-{}", listener.name)
}

pub(super) fn name_server_ports(cluster: &RocketCluster) -> impl Iterator<Item = (&ListenerSpec, u16)> {
    cluster.spec.listeners.iter().zip(name_server::PORT + 1..)
}

/// Gives the name servers' pod template a port for each listener.
pub(super) fn with_ports(cluster: &RocketCluster, mut template: Value) -> Value {
    let container = &mut template["spec"]["containers"][0];
    let mut push = |list: &str, item| container[list].as_array_mut().map(|list| list.push(item));
    let mut ports = Vec::new();
    for (listener, port) in name_server_ports(cluster) {
        push("ports", json!({"name": port_name(listener), "containerPort": port}));
        ports.push(format!("{}:{port}", listener.name));
    }
    if !ports.is_empty() {
        push("args", json!(pod::setting("gantryListeners", &ports.join(","))));
    }
    template
}

/// Sends a listener's `service` to where `original`, the group's own EndpointSlice, points. It goes with the Service.
pub fn endpoint_slice(service: &DynamicObject, original: &DynamicObject) -> DynamicObject {
    let (name, original) = (service.name_any(), &original.data);
    let ports = json!([{"name": "broker", "port": group::GROUP_PORT}]);
    let endpoints = original["endpoints"].as_array().cloned().unwrap_or_default();
    let body = json!({"addressType": original["addressType"], "endpoints": endpoints, "ports": ports});
    let mut slice = Kind::EndpointSlice.object(&name, body);
    slice.metadata.labels = service.metadata.labels.clone();
    slice.labels_mut().insert("kubernetes.io/service-name".to_owned(), name);
    slice.labels_mut().insert("endpointslice.kubernetes.io/managed-by".to_owned(), "gantry.rs".to_owned());
    slice.metadata.owner_references = service.owner_ref(&Kind::Service.resource()).map(|owner| vec![owner]);
    slice
}
