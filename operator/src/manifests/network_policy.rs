//! The NetworkPolicies that say who may reach the brokers and the name servers.

use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::common::{child, matching};
use super::{Inputs, group, name_server, pod};
use crate::labels::{self, Labels};
use crate::resource::RocketCluster;

/// The policies that the cluster should have. With no `from`, its clients may come from anywhere.
pub fn policies(cluster: &RocketCluster, inputs: &Inputs<'_>) -> Vec<NetworkPolicy> {
    let Inputs { operator_namespace, has_grpc, has_console, .. } = *inputs;
    let spec = &cluster.spec.network_policy;
    if !spec.enabled {
        return Vec::new();
    }
    let pods = |selector| NetworkPolicyPeer { pod_selector: Some(selector), ..Default::default() };
    let operators = NetworkPolicyPeer {
        namespace_selector: Some(matching(&labels::from_pairs([("kubernetes.io/metadata.name", operator_namespace)]))),
        ..pods(matching(&labels::from_pairs([("app.kubernetes.io/name", "gantry"), (labels::COMPONENT, "operator")])))
    };
    let members = labels::broker_selector(cluster);
    let peers = rule([group::PEER_PORT], Some(vec![pods(matching(&members)), operators.clone()]));
    let brokers = |rules| policy(cluster, &format!("{}-brokers", cluster.name()), &members, rules);
    // A policy sees the port that a Service has chosen, so the group's address needs the group port.
    let client_ports = [group::CLIENT_PORT, group::VIP_PORT, group::GROUP_PORT];
    let Some(from) = &spec.from else {
        return vec![brokers(vec![rule(client_ports.into_iter().chain([pod::HTTP_PORT]), None), peers])];
    };

    let clients: Vec<_> = [pods(Default::default()), operators].into_iter().chain(from.iter().cloned()).collect();
    // A listener's clients arrive with any node's address, so its ports cannot be limited here.
    let for_listeners = (!cluster.spec.listeners.is_empty()).then_some(group::GROUP_PORT);
    let to_brokers = vec![
        rule(client_ports, Some(clients.clone())),
        peers,
        rule([pod::HTTP_PORT].into_iter().chain(for_listeners), None),
    ];
    let listener_ports = name_server::listener_ports(cluster).chain(name_server::grpc_listener_ports(cluster));
    let console = (has_console && cluster.spec.auth.is_on()).then_some(name_server::CONSOLE_PORT);
    let for_clients = [Some(name_server::PORT), has_grpc.then_some(name_server::GRPC_PORT), console];
    let to_name_servers = vec![
        rule(for_clients.into_iter().flatten(), Some(clients)),
        rule([pod::HTTP_PORT].into_iter().chain(listener_ports.map(|it| it.1)), None),
    ];
    let name_servers = labels::name_server_selector(cluster);
    vec![brokers(to_brokers), policy(cluster, &name_server::name(cluster), &name_servers, to_name_servers)]
}

/// With no `from`, any source may reach these ports.
fn rule(ports: impl IntoIterator<Item = u16>, from: Option<Vec<NetworkPolicyPeer>>) -> NetworkPolicyIngressRule {
    let port = |port: u16| NetworkPolicyPort { port: Some(IntOrString::Int(port.into())), ..Default::default() };
    NetworkPolicyIngressRule { ports: Some(ports.into_iter().map(port).collect()), from }
}

fn policy(
    cluster: &RocketCluster,
    name: &str,
    selector: &Labels,
    rules: Vec<NetworkPolicyIngressRule>,
) -> NetworkPolicy {
    let spec = NetworkPolicySpec {
        pod_selector: Some(matching(selector)),
        policy_types: Some(vec!["Ingress".to_owned()]),
        ingress: Some(rules),
        egress: None,
    };
    child(cluster, name, selector, NetworkPolicy { spec: Some(spec), ..Default::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The ports of each policy that any source may reach.
    fn open_ports(spec: Value) -> Value {
        let inputs = Inputs { operator_namespace: "gantry", has_grpc: true, has_console: true, ..Inputs::default() };
        let policies = policies(&RocketCluster::new("orders", serde_json::from_value(spec).unwrap()), &inputs);
        let open = |policy: NetworkPolicy| {
            let rules = policy.spec.unwrap().ingress.unwrap().into_iter().filter(|rule| rule.from.is_none());
            Vec::from_iter(rules.flat_map(|rule| rule.ports.unwrap()).map(|port| port.port))
        };
        json!(Vec::from_iter(policies.into_iter().map(open)))
    }

    #[test]
    fn only_metrics_and_listeners_are_open_to_all() {
        let policy = json!({"enabled": true, "from": []});
        assert_eq!(open_ports(json!({"networkPolicy": policy})), json!([[5557], [5557]]));
        let listeners = json!([{"name": "outside", "type": "NodePort"}]);
        let with_listener = json!({"networkPolicy": policy, "listeners": listeners});
        assert_eq!(open_ports(with_listener), json!([[5557, 10913], [5557, 9877]]));
        let listeners = json!([{"name": "outside", "type": "NodePort", "grpc": true}]);
        let with_grpc = json!({"networkPolicy": policy, "listeners": listeners});
        assert_eq!(open_ports(with_grpc), json!([[5557, 10913], [5557, 9877, 8082]]));
    }

    #[test]
    fn a_cluster_that_has_always_admitted_any_source_goes_on_doing_so() {
        assert_eq!(open_ports(json!({"networkPolicy": {"enabled": true}})), json!([[10911, 10909, 10913, 5557]]));
    }
}
