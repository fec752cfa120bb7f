//! One cluster's objects as the cache has them.

use std::net::IpAddr;
use std::sync::Arc;

use kube::api::DynamicObject;

use crate::kubernetes::{Cache, Kind};
use crate::manifests::labels;
use crate::resource::RocketCluster;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub cache: &'a Cache,
    pub cluster: &'a RocketCluster,
}

impl Objects<'_> {
    pub fn get(&self, kind: Kind, name: &str) -> Option<Arc<DynamicObject>> {
        let object = self.cache.get(kind, self.namespace(), name);
        object.filter(|object| labels::get(object, labels::CLUSTER) == Some(self.cluster.name()))
    }

    pub fn labelled(&self, kind: Kind, label: &str, value: &str) -> Vec<Arc<DynamicObject>> {
        let mut objects = self.cache.of_cluster(kind, self.namespace(), self.cluster.name());
        objects.retain(|object| labels::get(object, label) == Some(value));
        objects
    }

    pub fn name_server_pods(&self) -> Vec<Arc<DynamicObject>> {
        self.labelled(Kind::Pod, labels::COMPONENT, "namesrv")
    }

    pub fn service_ip(&self, name: &str) -> Option<IpAddr> {
        service_ip(&*self.get(Kind::Service, name)?)
    }

    fn namespace(&self) -> &str {
        self.cluster.metadata.namespace.as_deref().unwrap_or_default()
    }
}

pub fn service_ip(service: &DynamicObject) -> Option<IpAddr> {
    service.data["spec"]["clusterIP"].as_str()?.parse().ok()
}

/// A terminating pod keeps its address, since a master hands over on SIGTERM. One that has ended loses it, since
/// another pod may get it.
pub fn pod_ip(pod: &DynamicObject) -> Option<IpAddr> {
    let status = &pod.data["status"];
    let has_ended = matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"));
    status["podIP"].as_str().filter(|_| !has_ended)?.parse().ok()
}

/// The node that a pod has been given.
pub fn node(pod: &DynamicObject) -> Option<&str> {
    pod.data["spec"]["nodeName"].as_str()
}

/// Whether a Service sends new connections to this pod.
pub fn is_serving(pod: &DynamicObject) -> bool {
    let mut conditions = pod.data["status"]["conditions"].as_array().into_iter().flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_has_an_address_while_it_terminates_and_none_once_it_has_ended() {
        let ip_in = |phase: &str| {
            let metadata = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
            let pod = json!({"metadata": metadata, "status": {"phase": phase, "podIP": "10.0.0.7"}});
            pod_ip(&serde_json::from_value(pod).unwrap())
        };
        assert_eq!(ip_in("Running"), Some([10, 0, 0, 7].into()));
        assert_eq!(ip_in("Failed"), None);
    }
}
