//! The name servers: a Deployment, a Service for clients, a headless one through which brokers find every pod, and one
//! for the console, which they serve too.

use gantry_config::NameServerConfig;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{EnvVar, PodTemplateSpec, Service, ServicePort, ServiceSpec, Volume};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::common::{self, child, matching, service_port};
use super::inputs::Inputs;
use super::{pod, secret};
use crate::labels;
use crate::resource::{ListenerSpec, RocketCluster};

pub const PORT: u16 = 9876;
pub const GRPC_PORT: u16 = NameServerConfig::DEFAULT_GRPC_PORT;
/// In pods and in Services.
pub const GRPC_PORT_NAME: &str = "grpc";
pub const CONSOLE_PORT: u16 = 8080;
pub const CONSOLE_PORT_NAME: &str = "console";
/// Holds settings that an earlier image would refuse as arguments. A cluster can be rolled back to such an image.
pub const OPTIONAL_SETTINGS: &str = "GANTRY_OPTIONAL_SETTINGS";

/// The name of the Deployment and of the clients' Service.
pub fn name(cluster: &RocketCluster) -> String {
    format!("{}-namesrv", cluster.name())
}

/// The name of the console's Service, given the cluster's.
pub fn console_name(cluster: &str) -> String {
    format!("{cluster}-console")
}

fn headless_name(cluster: &RocketCluster) -> String {
    format!("{}-all", name(cluster))
}

pub fn client_address(cluster: &RocketCluster) -> String {
    address(cluster, &name(cluster), PORT)
}

pub fn grpc_address(cluster: &RocketCluster) -> String {
    address(cluster, &name(cluster), GRPC_PORT)
}

pub(super) fn address_of_all(cluster: &RocketCluster) -> String {
    address(cluster, &headless_name(cluster), PORT)
}

/// The pod's search path supplies the cluster's domain, whatever that is.
fn address(cluster: &RocketCluster, service: &str, port: u16) -> String {
    format!("{service}.{}.svc:{port}", cluster.namespace().unwrap_or_default())
}

/// Whether name servers that are to run `image` get the port of this name. Those that an earlier operator made get it
/// with their next image, so that a new operator alone changes nothing. `own_image` is this operator's.
pub fn has_port(name: &str, live: Option<&Deployment>, image: &str, own_image: &str) -> bool {
    let container = live.and_then(|live| live.spec.as_ref()?.template.spec.as_ref()?.containers.first());
    let Some(container) = container.filter(|it| it.image.as_deref() == Some(image)) else { return true };
    image == own_image || container.ports.iter().flatten().any(|port| port.name.as_deref() == Some(name))
}

pub(super) fn services(cluster: &RocketCluster, has_grpc: bool) -> [Service; 2] {
    let selector = labels::name_server_selector(cluster);
    let ports = Some(vec![service_port("namesrv", PORT, PORT)]);
    let spec = ServiceSpec { selector: Some(selector.clone()), ports, ..Default::default() };
    let mut for_clients = ServiceSpec { type_: Some("ClusterIP".to_owned()), ..spec.clone() };
    for_clients.ports.get_or_insert_default().extend(has_grpc.then(|| grpc_service_port(GRPC_PORT_NAME.to_owned())));
    // A pod turns ready when brokers have registered with it, so they must find it before that.
    let for_brokers =
        ServiceSpec { cluster_ip: Some("None".to_owned()), publish_not_ready_addresses: Some(true), ..spec };
    [(name(cluster), for_clients), (headless_name(cluster), for_brokers)]
        .map(|(name, spec)| child(cluster, &name, &selector, Service { spec: Some(spec), ..Default::default() }))
}

/// Without auth it leads nowhere, since the console then listens only on each pod's loopback.
pub(super) fn console_service(cluster: &RocketCluster) -> Service {
    let (selector, target_port) =
        (labels::name_server_selector(cluster), IntOrString::String(CONSOLE_PORT_NAME.to_owned()));
    let port =
        ServicePort { target_port: Some(target_port), ..service_port(CONSOLE_PORT_NAME, CONSOLE_PORT, CONSOLE_PORT) };
    let spec = ServiceSpec {
        type_: Some("ClusterIP".to_owned()),
        selector: Some(selector.clone()),
        ports: Some(vec![port]),
        ..Default::default()
    };
    child(cluster, &console_name(cluster.name()), &selector, Service { spec: Some(spec), ..Default::default() })
}

/// The target is a name, so that while name servers are replaced, only those that have the port get its clients.
pub(super) fn grpc_service_port(target: String) -> ServicePort {
    ServicePort { target_port: Some(IntOrString::String(target)), ..service_port(GRPC_PORT_NAME, GRPC_PORT, GRPC_PORT) }
}

pub(super) fn disruption_budget(cluster: &RocketCluster) -> PodDisruptionBudget {
    common::disruption_budget(cluster, &name(cluster), &labels::name_server_selector(cluster))
}

pub(super) fn deployment(cluster: &RocketCluster, inputs: &Inputs<'_>) -> Deployment {
    let selector = labels::name_server_selector(cluster);
    let mut args = vec![
        pod::setting("gantryClusterName", cluster.name()),
        pod::setting("gantrySecretFile", secret::FILE),
        pod::setting("gantryExpectedGroups", &inputs.routed.join(",")),
        pod::setting("kvConfigPath", "/data/kvConfig.json"),
        pod::setting("metricsPromExporterPort", &pod::HTTP_PORT.to_string()),
    ];
    args.extend(cluster.tls_settings(pod::tls_directory()).iter().map(|(key, value)| pod::setting(key, value)));
    let mut ports = vec![("namesrv", PORT)];
    ports.extend(inputs.has_grpc.then_some((GRPC_PORT_NAME, GRPC_PORT)));
    ports.extend(inputs.has_console.then_some((CONSOLE_PORT_NAME, CONSOLE_PORT)));
    let console = format!("gantryConsoleListenPort={CONSOLE_PORT} gantryConsoleSignIn={}", cluster.spec.auth.is_on());
    let console = EnvVar { name: OPTIONAL_SETTINGS.to_owned(), value: Some(console), value_from: None };
    let server = pod::ServerPod {
        command: "namesrv",
        args,
        env: Vec::from_iter(inputs.has_console.then_some(console)),
        ports: &ports,
        cpu: "10m",
        // A page of the console holds all topics and consumer groups while it is made.
        memory: if inputs.has_console { "64Mi" } else { "32Mi" },
        mounts: vec![pod::data_mount()],
        volumes: vec![Volume { name: "data".to_owned(), empty_dir: Some(Default::default()), ..Default::default() }],
        has_metrics: true,
    };
    let mut template = pod::template(cluster, &selector, inputs, &cluster.spec.name_server.pod, server);
    add_listener_ports(&mut template, "gantryListeners", listener_ports(cluster), listener_port_name);
    add_listener_ports(&mut template, "gantryGrpcListeners", grpc_listener_ports(cluster), grpc_listener_port_name);
    let rolling_update = Some(RollingUpdateDeployment { max_unavailable: Some(IntOrString::Int(0)), max_surge: None });
    let spec = DeploymentSpec {
        replicas: Some(cluster.spec.name_server.replicas.into()),
        selector: matching(&selector),
        strategy: Some(DeploymentStrategy { rolling_update, type_: None }),
        template,
        ..Default::default()
    };
    child(cluster, &name(cluster), &selector, Deployment { spec: Some(spec), ..Default::default() })
}

/// Name servers have a port for each listener, on which their routes hold that listener's addresses.
pub(super) fn listener_ports(cluster: &RocketCluster) -> impl Iterator<Item = (&ListenerSpec, u16)> {
    cluster.spec.listeners.iter().zip(PORT + 1..)
}

pub(super) fn listener_port_name(listener: &ListenerSpec) -> String {
    format!("for-{}", listener.name)
}

pub(super) fn grpc_listener_ports(cluster: &RocketCluster) -> impl Iterator<Item = (&ListenerSpec, u16)> {
    cluster.spec.listeners.iter().zip(GRPC_PORT + 1..).filter(|(listener, _)| listener.grpc)
}

pub(super) fn grpc_listener_port_name(listener: &ListenerSpec) -> String {
    format!("{GRPC_PORT_NAME}-{}", listener.name)
}

fn add_listener_ports<'a>(
    template: &mut PodTemplateSpec,
    key: &str,
    listeners: impl Iterator<Item = (&'a ListenerSpec, u16)>,
    port_name: fn(&ListenerSpec) -> String,
) {
    let container = &mut template.spec.get_or_insert_default().containers[0];
    let mut ports = Vec::new();
    for (listener, port) in listeners {
        container.ports.get_or_insert_default().push(pod::port(&port_name(listener), port));
        ports.push(format!("{}:{port}", listener.name));
    }
    if !ports.is_empty() {
        container.args.get_or_insert_default().push(pod::setting(key, &ports.join(",")));
    }
}
