use std::collections::HashSet;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;

use super::*;
use crate::kubernetes::to_dynamic;
use crate::resource::{ConfigValue, FailoverPolicy, InUse, TlsSpec};

const SECRET: &str = "very secret";

/// As they are sent.
fn all(cluster: &RocketCluster) -> Vec<DynamicObject> {
    all_with(cluster, true, true)
}

fn all_with(cluster: &RocketCluster, has_grpc: bool, has_console: bool) -> Vec<DynamicObject> {
    let (routed, members) = (&cluster.group_names(), cluster.spec.broker.members());
    let group =
        |name: &String| DeployedGroup { name: name.clone(), replicas: members, member_count: members, leaving: false };
    let groups = &Vec::from_iter(routed.iter().map(group));
    let inputs = Inputs {
        image: "gantry:1",
        secret: SECRET,
        groups,
        routed,
        loosely_spread: &[],
        operator_namespace: "gantry",
        is_ipv6: false,
        has_scrape_annotations: true,
        has_grpc,
        has_console,
    };
    super::all(cluster, &inputs).iter().map(as_sent).collect()
}

pub fn as_sent(manifest: &Manifest) -> DynamicObject {
    match manifest {
        Manifest::ConfigMap(it) => to_dynamic(it),
        Manifest::Deployment(it) => to_dynamic(it),
        Manifest::NetworkPolicy(it) => to_dynamic(it),
        Manifest::PodDisruptionBudget(it) => to_dynamic(it),
        Manifest::Service(it) => to_dynamic(it),
        Manifest::StatefulSet(it) => to_dynamic(it),
    }
}

fn example() -> RocketCluster {
    stored(include_str!("../../../examples/cluster.yaml"))
}

fn stored(yaml: &str) -> RocketCluster {
    let mut cluster = RocketCluster::from_yaml(yaml).unwrap();
    cluster.metadata.uid = Some("uid".to_owned());
    cluster.metadata.namespace = Some("shop".to_owned());
    cluster
}

fn tls() -> Option<TlsSpec> {
    serde_json::from_value(json!({"secretName": "orders-tls", "clientAuth": "Require"})).unwrap()
}

/// The objects whose pods a change of the spec replaces.
fn restarted_by(change: impl FnOnce(&mut RocketCluster)) -> Vec<String> {
    let mut changed = example();
    change(&mut changed);
    let template = |manifest: &DynamicObject| manifest.data["spec"]["template"].clone();
    let pairs = all(&example()).into_iter().zip(all(&changed));
    pairs.filter(|(old, new)| template(old) != template(new)).map(|(old, _)| old.name_any()).collect()
}

#[test]
fn a_spec_has_the_same_manifests_under_every_operator() {
    let digest_of = |yaml, before| {
        let mut cluster = stored(yaml);
        cluster.fill_in(before);
        let mut objects = all_with(&cluster, false, false);
        // The last release lacks it, and it restarts nothing.
        objects.retain(|object| object.name_any() != "orders-broker-all");
        digest(&json!(objects).to_string())
    };
    let minimal = "{apiVersion: gantry.rs/v1alpha1, kind: RocketCluster, metadata: {name: orders}}";
    let open_pair = InUse { replicas: 2, auth: false, any_source: true, exposed: true, memory_limit: false };
    let why = "an upgrade would rewrite these objects, and replace the name servers if their template differs";
    assert_eq!(digest_of(minimal, InUse { memory_limit: false, ..InUse::NEW_CLUSTER }), "5c75fc7908d016d7", "{why}");
    assert_eq!(digest_of(minimal, open_pair), "ee917a0cc97a7c76", "{why}");
    assert_eq!(digest_of(include_str!("every_option.yaml"), InUse::NEW_CLUSTER), "d8fcee3c56bcd716", "{why}");
}

#[test]
fn clusters_named_like_each_others_objects_share_no_name() {
    let mut taken = HashSet::new();
    for name in ["orders", "orders-namesrv", "orders-broker-a", "orders-broker", "orders-namesrv-all"] {
        let mut cluster = example();
        cluster.metadata.name = Some(name.to_owned());
        for object in all(&cluster) {
            let kind = object.types.clone().unwrap().kind;
            assert!(taken.insert((kind.clone(), object.name_any())), "{kind} {}", object.name_any());
        }
    }
}

#[test]
fn only_a_change_that_brokers_read_restarts_them() {
    assert!(restarted_by(|cluster| cluster.spec.name_server.replicas = 3).is_empty());
    assert!(restarted_by(|cluster| cluster.spec.failover.policy = FailoverPolicy::Resync).is_empty());
    assert!(restarted_by(|cluster| cluster.spec.broker.storage.size = "1Gi".to_owned()).is_empty());
    let restarted_by_key = |key: &str| {
        restarted_by(|cluster| _ = cluster.spec.broker.config.insert(key.to_owned(), ConfigValue("2".to_owned())))
    };
    assert!(restarted_by_key("defaultTopicQueueNums").is_empty());
    assert_eq!(restarted_by_key("maxMessageSize"), ["orders-broker-a", "orders-broker-b"]);
}

#[test]
fn auth_and_tls_each_make_a_new_revision_and_the_network_policy_does_not() {
    let after = |change: fn(&mut RocketCluster)| {
        let mut cluster = example();
        change(&mut cluster);
        revision(&cluster, "gantry:1")
    };
    let plain = after(|_| {});
    assert_eq!(after(|cluster| cluster.spec.network_policy.enabled = true), plain);
    assert_ne!(after(|cluster| cluster.spec.auth.enabled = Some(true)), plain);
    assert_ne!(after(|cluster| cluster.spec.tls = tls()), plain);
    assert_eq!(
        restarted_by(|cluster| cluster.spec.auth.enabled = Some(true)),
        ["orders-namesrv", "orders-broker-a", "orders-broker-b"]
    );
    assert_eq!(restarted_by(|cluster| cluster.spec.tls = tls()).len(), 3);
}

#[test]
fn a_spec_has_the_same_revision_under_every_operator() {
    let spec = r#"["gantry:1",["SYNC_MASTER","SYNC_FLUSH",1],3,[],{}]"#;
    let mut cluster = RocketCluster::new("orders", Default::default());
    cluster.fill_in(InUse { replicas: 2, auth: false, any_source: true, exposed: false, memory_limit: false });
    assert_eq!(revision(&cluster, "gantry:1"), digest(spec), "an upgrade would restart every broker");
}

#[test]
fn allowing_anonymous_clients_changes_no_object() {
    let objects = |allowed: bool| {
        let mut cluster = example();
        let listener = json!({"name": "outside", "type": "NodePort", "allowAnonymous": allowed});
        cluster.spec.listeners = vec![serde_json::from_value(listener).unwrap()];
        all(&cluster)
    };
    assert_eq!(objects(true), objects(false));
}

#[test]
fn grpc_changes_only_the_name_servers_and_waits_for_a_new_image() {
    let cluster = stored(include_str!("every_option.yaml"));
    let (old, new) = (all_with(&cluster, false, true), all(&cluster));
    let changed = old.iter().zip(&new).filter(|(old, new)| old != new).map(|(old, _)| old.name_any());
    assert_eq!(changed.collect::<Vec<_>>(), ["orders-namesrv"; 3], "the policy, the Service and the Deployment");
    let deployment =
        |has_grpc| name_server::deployment(&example(), &Inputs { image: "gantry:1", has_grpc, ..Inputs::default() });
    assert!(!name_server::has_port("grpc", Some(&deployment(false)), "gantry:1", "gantry:2"));
    assert!(name_server::has_port("grpc", Some(&deployment(false)), "gantry:1", "gantry:1"));
    assert!(name_server::has_port("grpc", Some(&deployment(false)), "mirror:2", "gantry:2"));
    assert!(name_server::has_port("grpc", Some(&deployment(true)), "gantry:1", "gantry:2"));
    assert!(name_server::has_port("grpc", None, "gantry:1", "gantry:2"));
}

#[test]
fn the_console_adds_no_argument_that_an_earlier_image_would_refuse_and_is_open_only_with_auth() {
    let parts = |auth: bool, has_console| {
        let mut cluster = example();
        cluster.spec.network_policy = serde_json::from_value(json!({"enabled": true, "from": []})).unwrap();
        cluster.spec.auth.enabled = Some(auth);
        let objects = all_with(&cluster, true, has_console);
        let spec = |kind: &str, name: &str| {
            let is_it = |it: &&DynamicObject| it.types.as_ref().unwrap().kind == kind && it.name_any() == name;
            objects.iter().find(is_it).map(|it| it.data["spec"].clone()).unwrap_or_default()
        };
        let server = &spec("Deployment", "orders-namesrv")["template"]["spec"]["containers"][0];
        let admitted = spec("NetworkPolicy", "orders-namesrv")["ingress"].to_string().contains("8080");
        let port = &spec("Service", "orders-console")["ports"][0]["port"];
        (server["args"].clone(), json!([server["env"][0]["value"], port, admitted]))
    };
    let (old, open, guarded) = (parts(true, false), parts(false, true), parts(true, true));
    assert_eq!((&old.0, old.1), (&guarded.0, json!([null, null, false])));
    assert_eq!(open.1, json!(["gantryConsoleListenPort=8080 gantryConsoleSignIn=false", 8080, false]));
    assert_eq!(guarded.1, json!(["gantryConsoleListenPort=8080 gantryConsoleSignIn=true", 8080, true]));
}

#[test]
fn grpc_on_a_listener_adds_a_port_and_moves_none() {
    let node_ports = |grpc: bool| {
        let mut cluster = example();
        let listener = json!({"name": "outside", "type": "NodePort", "firstNodePort": 30900, "grpc": grpc});
        cluster.spec.listeners = vec![serde_json::from_value(listener).unwrap()];
        let services = all(&cluster).into_iter().filter(|object| object.name_any().ends_with("-outside"));
        let ports = services.flat_map(|service| service.data["spec"]["ports"].as_array().unwrap().clone());
        json!(Vec::from_iter(ports.map(|port| json!([port["port"], port["nodePort"]]))))
    };
    assert_eq!(node_ports(false), json!([[9876, 30900], [10911, 30901], [10911, 30902]]));
    assert_eq!(node_ports(true), json!([[9876, 30900], [8081, 30927], [10911, 30901], [10911, 30902]]));
}

#[test]
fn every_port_that_is_dialled_at_a_brokers_own_address_is_in_a_headless_service() {
    let spec = |name: &str, field: &str| {
        let objects = all(&example()).into_iter().filter(|object| object.name_any() == name);
        objects.map(|mut object| object.data["spec"].take()).find(|spec| !spec[field].is_null()).unwrap()
    };
    let (service, set) = (spec("orders-broker-all", "clusterIP"), spec("orders-broker-a", "template"));
    let listed = service["ports"].as_array().unwrap();
    for port in set["template"]["spec"]["containers"][0]["ports"].as_array().unwrap() {
        assert!(port["name"] == "http" || listed.iter().any(|it| it["port"] == port["containerPort"]), "{port}");
    }
    assert_eq!((&service["clusterIP"], &service["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
}

#[test]
fn the_secret_is_in_the_secret_alone() {
    let encoded = to_dynamic(&secret::manifest(&example(), SECRET)).data["data"]["secret"].to_string();
    for manifest in all(&example()) {
        let text = json!(manifest).to_string();
        assert!(!text.contains(SECRET) && !text.contains(encoded.trim_matches('"')));
    }
}
