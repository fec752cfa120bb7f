//! A cluster's Kubernetes objects, as pure functions of its resource.
//!
//! Each kind of name has a suffix of its own, so two clusters in one namespace never want the same one.

mod archive;
mod common;
mod digest;
pub mod group;
pub mod image_check;
mod inputs;
pub mod listeners;
pub mod name_server;
mod network_policy;
mod pod;
pub mod secret;
#[cfg(test)]
mod tests;
pub mod users;

pub use digest::{digest, revision};
pub use inputs::{DeployedGroup, Inputs};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::resource::RocketCluster;

pub enum Manifest {
    ConfigMap(ConfigMap),
    Deployment(Deployment),
    NetworkPolicy(NetworkPolicy),
    PodDisruptionBudget(PodDisruptionBudget),
    Service(Service),
    StatefulSet(StatefulSet),
}

/// Everything that the operator applies after the Secret, each object after those that it needs.
///
/// A group's election state and its EndpointSlice are not among them, since the group's controllers write those.
pub fn all(cluster: &RocketCluster, inputs: &Inputs<'_>) -> Vec<Manifest> {
    let policies = network_policy::policies(cluster, inputs);
    let mut manifests: Vec<_> = policies.into_iter().map(Manifest::NetworkPolicy).collect();
    manifests.extend(name_server::services(cluster, inputs.has_grpc).map(Manifest::Service));
    manifests.extend(inputs.has_console.then(|| Manifest::Service(name_server::console_service(cluster))));
    manifests.push(Manifest::Deployment(name_server::deployment(cluster, inputs)));
    manifests.push(Manifest::PodDisruptionBudget(name_server::disruption_budget(cluster)));
    manifests.push(Manifest::Service(group::headless_service(cluster)));
    for group in inputs.groups {
        manifests.push(Manifest::Service(group::service(cluster, &group.name)));
        manifests.push(Manifest::ConfigMap(group::config(cluster, &group.name)));
        manifests.push(Manifest::StatefulSet(group::stateful_set(cluster, group, inputs)));
        manifests.push(Manifest::PodDisruptionBudget(group::disruption_budget(cluster, &group.name)));
    }
    manifests.extend(listeners::services(cluster, inputs.groups).into_iter().map(Manifest::Service));
    manifests
}
