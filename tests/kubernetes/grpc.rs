//! Apache's Java gRPC client, inside Kubernetes and through a listener.

use std::time::Duration;

use gantry_harness::kubernetes::declared::TOPIC;
use gantry_harness::kubernetes::{Namespace, lab, master};
use gantry_harness::stock::grpc::{GrpcClients, GrpcTraffic, Language, Subscribe};
use gantry_harness::{TIMEOUT, eventually};
use serde_json::json;

use crate::listeners::{A_NODE, Outside};

#[tokio::test]
#[ignore = "needs the lab, to which it adds a network"]
async fn inside_and_outside_clients_lose_nothing_when_the_master_is_killed() {
    let namespace = Namespace::new("grpc").await;
    let mut listener = json!({"name": "far", "type": "NodePort", "advertisedHost": A_NODE, "firstNodePort": 30050});
    let spec = json!({"nameServer": {"replicas": 1}, "broker": {"replicas": 2}, "listeners": [listener]});
    let cluster = namespace.start(spec).await;
    for topic in ["near", "far"] {
        cluster.declare(TOPIC, topic, json!({}));
    }
    let (without, members) = (cluster.healthy().await.listeners.remove(0), cluster.member_runs());
    assert_eq!(without.grpc_address, None);

    listener["grpc"] = true.into();
    cluster.patch(json!({"listeners": [listener]}));
    let status = cluster.status_where("a gRPC port", |status| status.listeners[0].grpc_address.is_some()).await;
    namespace.kubectl("rollout status deployment/mq-namesrv --timeout=120s");
    let with = &status.listeners[0];
    assert_eq!(with.grpc_address.as_deref(), Some("10.200.0.1:30077"));
    assert_eq!((&with.name_server_address, &with.groups), (&without.name_server_address, &without.groups));
    assert_eq!(cluster.member_runs(), members);

    let [user, key] = ["accessKey", "secretKey"].map(|field| namespace.secret_value("mq-admin", field));
    let java =
        |address: &Option<String>| GrpcClients::new(Language::Java, address.as_ref().unwrap()).as_user(&user, &key);
    let network = Outside::new(201);
    let (inside, outside) = (java(&status.grpc_address), java(&with.grpc_address).with_prefix(network.prefix()));
    let start =
        |clients, topic| GrpcTraffic::start(clients, clients, Subscribe::new(topic, topic), Duration::from_millis(20));
    let (mut near, mut far) = tokio::join!(start(&inside, "near"), start(&outside, "far"));

    let before = cluster.first_group().await;
    lab::kill(&cluster.pod(master(&before)));
    cluster.failed_over_since(&before).await;
    tokio::join!(near.flows_within(TIMEOUT), far.flows_within(TIMEOUT));
    // A new client gets the address as it is spelt after an election.
    let newcomers =
        eventually("a new consumer", async || outside.push_consumer(Subscribe::new("far", "new")).await).await;
    newcomers.wait_for(1).await;
    for (name, traffic) in [("inside", &mut near), ("outside", &mut far)] {
        println!("gRPC {name}: {:?}, {} failed sends", traffic.settle().await, traffic.events().failures.len());
    }
    crate::console::with_auth_each_has_its_own_rights(&cluster, "near", "far").await;
}
