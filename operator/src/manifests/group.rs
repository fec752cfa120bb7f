//! One group of brokers: its StatefulSet and broker.conf, its stable address, and its record.

use std::net::SocketAddr;
use std::path::Path;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::labels::{self, Labels};
use super::{Group, Manifest, Runtime, child, disruption_budget, name_server, pod, revision, secret, users};
use crate::kubernetes::Kind;
use crate::resource::{RocketCluster, properties_text};

pub const CLIENT_PORT: u16 = 10911;
/// Clients with `vipChannelEnabled` dial two below the port in the route.
pub(super) const VIP_PORT: u16 = CLIENT_PORT - 2;
pub const PEER_PORT: u16 = 10912;
/// Where a member takes the connections that came through the group's Service.
pub const GROUP_PORT: u16 = 10913;
pub const RECORD_KEY: &str = "record";

/// The name of the StatefulSet, the Service and its EndpointSlice.
pub fn name(cluster: &RocketCluster, group: &str) -> String {
    format!("{}-{group}", cluster.name())
}

pub fn config_name(cluster: &RocketCluster, group: &str) -> String {
    format!("{}-config", name(cluster, group))
}

pub fn record_name(cluster: &RocketCluster, group: &str) -> String {
    format!("{}-record", name(cluster, group))
}

pub(super) fn manifests(cluster: &RocketCluster, group: &Group, runtime: &Runtime<'_>) -> [Manifest; 4] {
    let Group { name: group, members, .. } = group;
    let (name, selector) = (name(cluster, group), labels::group_selector(cluster, group));
    let (config_name, config) = (config_name(cluster, group), broker_conf(cluster, group));
    let port = |name: &str, port: u16| json!({"name": name, "port": port, "targetPort": GROUP_PORT});
    // With no selector, Kubernetes leaves the endpoints to the group's controllers.
    let service = json!({"type": "ClusterIP", "ports": [port("broker", CLIENT_PORT), port("vip", VIP_PORT)]});

    let mut template =
        pod::template(cluster, &selector, runtime, &cluster.spec.broker.pod, server(cluster, &config_name));
    template["metadata"]["annotations"][labels::REVISION] = json!(revision(cluster, runtime.image));
    if cluster.spec.auth.is_on() {
        template["metadata"]["annotations"][labels::AUTH] = json!("true");
    }
    if !runtime.loosely_spread.contains(group) {
        pod::spread_strictly(&mut template, &cluster.spec.broker.pod, &selector);
    }
    let stateful_set = json!({
        "replicas": members,
        "serviceName": name,
        "selector": {"matchLabels": selector},
        // No member is ready before an election, and an election may need all of them.
        "podManagementPolicy": "Parallel",
        // Kubernetes would replace members by ordinal. The operator does it by role.
        "updateStrategy": {"type": "OnDelete"},
        "template": template,
        "volumeClaimTemplates": [claim_template(cluster, &selector)],
    });
    [
        child(cluster, Kind::Service, &name, &selector, json!({"spec": service})),
        child(cluster, Kind::ConfigMap, &config_name, &selector, json!({"data": {"broker.conf": config}})),
        child(cluster, Kind::StatefulSet, &name, &selector, json!({"spec": stateful_set})),
        disruption_budget(cluster, &name, &selector),
    ]
}

fn broker_conf(cluster: &RocketCluster, group: &str) -> String {
    let placement = [
        ("namesrvAddr", name_server::address_of_all(cluster)),
        ("listenPort", CLIENT_PORT.to_string()),
        ("haListenPort", PEER_PORT.to_string()),
        ("gantryGroupListenPort", GROUP_PORT.to_string()),
        ("gantrySecretFile", secret::FILE.to_owned()),
        ("storePathRootDir", "/data/store".to_owned()),
    ];
    let mut settings = cluster.broker_settings(group);
    settings.extend(placement.map(|(key, value)| (key.to_owned(), value)));
    properties_text(&settings)
}

fn server(cluster: &RocketCluster, config_name: &str) -> pod::Server<'static> {
    let from_pod = |name: &str, field: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
    let args = ["-c", "/etc/gantry/config/broker.conf", "--set=gantryMember=$(POD_NAME)", "--set=brokerIP1=$(POD_IP)"];
    let exporter = cluster.spec.broker.config.get("metricsExporterType");
    let mut server = pod::Server {
        command: "broker",
        args: args.map(str::to_owned).into(),
        env: vec![from_pod("POD_NAME", "metadata.name"), from_pod("POD_IP", "status.podIP")],
        ports: &[("broker", CLIENT_PORT), ("vip", VIP_PORT), ("peer", PEER_PORT), ("group", GROUP_PORT)],
        requests: json!({"cpu": "100m", "memory": "256Mi"}),
        mounts: vec![
            json!({"name": "data", "mountPath": "/data"}),
            json!({"name": "config", "mountPath": "/etc/gantry/config", "readOnly": true}),
        ],
        volumes: vec![json!({"name": "config", "configMap": {"name": config_name}})],
        has_metrics: exporter.is_none_or(|exporter| !exporter.0.trim().eq_ignore_ascii_case("DISABLE")),
    };
    // Not in broker.conf, which a container also reads when it restarts in an older pod that lacks these mounts.
    let security = cluster.security_settings(&Path::new(users::DIRECTORY).join(users::FILE), pod::tls_directory());
    server.args.extend(security.iter().map(|(key, value)| pod::setting(key, value)));
    if cluster.spec.auth.is_on() {
        server.mount_secret("users", &users::file_name(cluster), users::DIRECTORY, &[users::FILE]);
    }
    server
}

fn claim_template(cluster: &RocketCluster, selector: &Labels) -> Value {
    let storage = &cluster.spec.broker.storage;
    let mut spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}});
    if let Some(class) = &storage.storage_class_name {
        spec["storageClassName"] = json!(class);
    }
    json!({"metadata": {"name": "data", "labels": labels::retained(cluster, selector)}, "spec": spec})
}

/// Sends the group's Service to one member's group port.
///
/// The endpoint is ready for as long as its pod has the address: a Service without one would refuse connections that
/// a slave could have served.
pub fn endpoint_slice(cluster: &RocketCluster, group: &str, member: SocketAddr) -> DynamicObject {
    let name = name(cluster, group);
    let body = json!({
        "addressType": if member.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [member.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": "broker", "port": member.port()}, {"name": "vip", "port": member.port()}],
    });
    let mut slice = child(cluster, Kind::EndpointSlice, &name, &labels::group_selector(cluster, group), body).object;
    slice.labels_mut().insert("kubernetes.io/service-name".to_owned(), name);
    slice.labels_mut().insert("endpointslice.kubernetes.io/managed-by".to_owned(), "gantry.rs".to_owned());
    // Replicas of two versions both write it, and must not take each other's digest for drift.
    slice.metadata.annotations = None;
    slice
}

pub fn record(cluster: &RocketCluster, group: &str, json: &str) -> DynamicObject {
    let (name, selector) = (record_name(cluster, group), labels::group_selector(cluster, group));
    let mut record = child(cluster, Kind::ConfigMap, &name, &selector, json!({"data": {RECORD_KEY: json}})).object;
    record.metadata.annotations = None;
    record
}

#[cfg(test)]
mod tests {
    use gantry_config::BrokerConfig;

    use super::*;

    #[test]
    fn a_member_starts_from_its_broker_conf_without_a_warning() {
        let mut cluster = RocketCluster::new("orders", Default::default());
        cluster.metadata.namespace = Some("shop".to_owned());
        let member = [("gantryMember".to_owned(), cluster.member_name("broker-a", 1))];
        let (config, warnings) = BrokerConfig::parse(&broker_conf(&cluster, "broker-a"), &member).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(config.namesrv_addr, ["orders-namesrv-all.shop.svc:9876"]);
        assert_eq!(config.managed.unwrap().group_listen_port, GROUP_PORT);
    }
}
