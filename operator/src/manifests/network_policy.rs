//! The NetworkPolicies that say who may reach the brokers and the name servers.

use serde_json::{Value, json};

use super::labels::{self, Labels};
use super::{Manifest, child, group, listeners, name_server, pod};
use crate::kubernetes::Kind;
use crate::resource::RocketCluster;

/// The policies that the cluster should have. With no `from`, its clients may come from anywhere.
pub fn manifests(cluster: &RocketCluster, operator_namespace: &str) -> Vec<Manifest> {
    let spec = &cluster.spec.network_policy;
    if !spec.enabled {
        return Vec::new();
    }
    let operators = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "gantry", labels::COMPONENT: "operator"}},
    });
    let members = labels::broker_selector(cluster);
    let peers =
        json!({"ports": ports([group::PEER_PORT]), "from": [{"podSelector": {"matchLabels": members}}, operators]});
    let brokers = |rules| policy(cluster, &format!("{}-brokers", cluster.name()), &members, rules);
    // A policy sees the port that a Service has chosen, so the group's address needs the group port.
    let client_ports = [group::CLIENT_PORT, group::VIP_PORT, group::GROUP_PORT];
    let Some(from) = &spec.from else {
        return vec![brokers(json!([{"ports": ports(client_ports.into_iter().chain([pod::HTTP_PORT]))}, peers]))];
    };

    let further = from.iter().map(|source| json!(source));
    let clients: Vec<_> = [json!({"podSelector": {}}), operators].into_iter().chain(further).collect();
    // A listener's clients arrive with any node's address, so its ports cannot be limited here.
    let for_listeners = (!cluster.spec.listeners.is_empty()).then_some(group::GROUP_PORT);
    let to_brokers = json!([
        {"ports": ports(client_ports), "from": clients},
        peers,
        {"ports": ports([pod::HTTP_PORT].into_iter().chain(for_listeners))},
    ]);
    let to_name_servers = json!([
        {"ports": ports([name_server::PORT]), "from": clients},
        {"ports": ports([pod::HTTP_PORT].into_iter().chain(listeners::name_server_ports(cluster).map(|it| it.1)))},
    ]);
    let name_servers = labels::name_server_selector(cluster);
    vec![brokers(to_brokers), policy(cluster, &name_server::name(cluster), &name_servers, to_name_servers)]
}

fn ports(ports: impl IntoIterator<Item = u16>) -> Vec<Value> {
    ports.into_iter().map(|port| json!({"port": port})).collect()
}

fn policy(cluster: &RocketCluster, name: &str, selector: &Labels, rules: Value) -> Manifest {
    let spec = json!({"podSelector": {"matchLabels": selector}, "policyTypes": ["Ingress"], "ingress": rules});
    child(cluster, Kind::NetworkPolicy, name, selector, json!({"spec": spec}))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ports of each policy that any source may reach.
    fn open_ports(spec: Value) -> Value {
        let policies = manifests(&RocketCluster::new("orders", serde_json::from_value(spec).unwrap()), "gantry");
        let open = |policy: &Manifest| {
            let rules = policy.object.data["spec"]["ingress"].as_array().unwrap().iter();
            let ports = rules.filter(|rule| rule["from"].is_null()).flat_map(|rule| rule["ports"].as_array().unwrap());
            Vec::from_iter(ports.map(|port| port["port"].clone()))
        };
        json!(Vec::from_iter(policies.iter().map(open)))
    }

    #[test]
    fn only_metrics_and_listeners_are_open_to_all() {
        let policy = json!({"enabled": true, "from": []});
        assert_eq!(open_ports(json!({"networkPolicy": policy})), json!([[5557], [5557]]));
        let listeners = json!([{"name": "outside", "type": "NodePort"}]);
        let with_listener = json!({"networkPolicy": policy, "listeners": listeners});
        assert_eq!(open_ports(with_listener), json!([[5557, 10913], [5557, 9877]]));
    }

    #[test]
    fn a_cluster_that_has_always_admitted_any_source_goes_on_doing_so() {
        assert_eq!(open_ports(json!({"networkPolicy": {"enabled": true}})), json!([[10911, 10909, 10913, 5557]]));
    }
}
