//! The parts that several manifests share.

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::digest::digest;
use crate::kubernetes::{Object, to_dynamic};
use crate::labels::{self, Labels};
use crate::resource::RocketCluster;

/// Names `object`, labels it as the cluster's, and has it deleted with the cluster.
pub fn owned<K: Object>(cluster: &RocketCluster, name: &str, selector: &Labels, mut object: K) -> K {
    object.meta_mut().labels = Some(labels::full(cluster, selector));
    object.meta_mut().owner_references = cluster.controller_owner_ref(&()).map(|owner| vec![owner]);
    object.named(name)
}

/// As [`owned`], with a digest. Without that, a field that left the manifest would look like an API server's default.
pub fn child<K: Object>(cluster: &RocketCluster, name: &str, selector: &Labels, object: K) -> K {
    let mut object = owned(cluster, name, selector, object);
    let digest = digest(&json!([object.labels(), to_dynamic(&object).data]).to_string());
    object.annotations_mut().insert(labels::MANIFEST_DIGEST.to_owned(), digest);
    object
}

/// Lets a node drain take one pod at a time, and any that is not ready. A member is ready while it is in sync.
pub fn disruption_budget(cluster: &RocketCluster, name: &str, selector: &Labels) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
        selector: Some(matching(selector)),
        ..Default::default()
    };
    child(cluster, name, selector, PodDisruptionBudget { spec: Some(spec), ..Default::default() })
}

pub fn matching(labels: &Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels.clone()), match_expressions: None }
}

pub fn service_port(name: &str, port: u16, target: u16) -> ServicePort {
    let target_port = Some(IntOrString::Int(target.into()));
    ServicePort { name: Some(name.to_owned()), port: port.into(), target_port, ..Default::default() }
}
