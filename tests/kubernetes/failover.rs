//! Faults under a stock client's load. Every test ends by accounting for each acknowledged message.

use anyhow::ensure;
use gantry_harness::kubernetes::{Cluster, Load, Namespace, cause, lab, master, poll, slave};
use serde_json::json;

#[tokio::test]
async fn planned_disruptions_fail_no_send() {
    let namespace = Namespace::new("planned").await;
    let cluster = namespace.start_open(json!({})).await;
    let mut load = Load::start(&cluster).await;
    delete_the_masters_pod(&cluster, &mut load).await;
    order_switchovers(&cluster, &mut load).await;
    delete_the_slaves_volume(&cluster, &mut load).await;
    replace_every_name_server(&cluster, &mut load).await;
    // The consumer that this starts can learn the route only from the new name servers.
    load.finish().await;
}

async fn delete_the_masters_pod(cluster: &Cluster<'_>, load: &mut Load) {
    let before = cluster.first_group().await;
    cluster.namespace.kubectl(&format!("delete pod {}", master(&before)));
    let after = cluster.healed_since(&before).await;
    assert_eq!((master(&after), cause(&after)), (slave(&before), "MasterStopping"));
    cluster.event("MasterElected", &format!("took over from {}", master(&before))).await;
    load.was_spared("the master's pod is deleted").await;
}

async fn order_switchovers(cluster: &Cluster<'_>, load: &mut Load) {
    let first = cluster.first_group().await;
    cluster.order("gantry.rs/switchover", "broker-a").await;
    let second = cluster.healed_since(&first).await;
    assert_eq!((master(&second), cause(&second), second.epoch), (slave(&first), "Switchover", first.epoch + 1));
    let labelled = cluster.namespace.kubectl("get pods -l gantry.rs/role=master -o name");
    assert_eq!(labelled.trim(), format!("pod/{}", master(&second)));

    cluster.order("gantry.rs/switchover", "broker-z").await;
    cluster.event("OrderDeclined", "broker-z").await;
    cluster.order("gantry.rs/force-promotion", slave(&second)).await;
    cluster.event("OrderDeclined", "working master").await;
    load.was_spared("a switchover is ordered").await;
    assert_eq!(cluster.first_group().await, second);
}

async fn delete_the_slaves_volume(cluster: &Cluster<'_>, load: &mut Load) {
    let (namespace, before) = (cluster.namespace, cluster.first_group().await);
    let claim = format!("persistentvolumeclaim/data-{}", slave(&before));
    let old_volume = namespace.get(&claim)["spec"]["volumeName"].take();

    namespace.kubectl(&format!("delete {claim} pod/{}", slave(&before)));
    poll("the slave to be ready on a new volume", || {
        ensure!(namespace.try_get(&claim)?["spec"]["volumeName"] != old_volume, "it has the old one");
        namespace.try_kubectl(&format!("wait --for=condition=Ready pod/{} --timeout=5s", slave(&before)), "")
    })
    .await;
    cluster.event("SlaveDropped", slave(&before)).await;
    assert_eq!(cluster.first_group().await.master, before.master);

    // All that is read from here on comes from its copy of the log.
    cluster.order("gantry.rs/switchover", slave(&before)).await;
    assert_eq!(master(&cluster.healed_since(&before).await), slave(&before));
    load.was_spared("the slave's claim is deleted").await;
}

async fn replace_every_name_server(cluster: &Cluster<'_>, load: &mut Load) {
    let before = cluster.first_group().await;
    cluster.namespace.kubectl("delete pods -l app.kubernetes.io/component=namesrv");
    cluster.namespace.kubectl("wait --for=condition=Ready pods -l app.kubernetes.io/component=namesrv --timeout=120s");
    assert_eq!(cluster.first_group().await, before);
    load.was_spared("every name server is replaced").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_killed_master_and_a_deleted_resource_lose_no_message() {
    let namespace = Namespace::new("unplanned").await;
    let cluster = namespace.start_open(json!({})).await;
    let mut load = Load::start(&cluster).await;
    kill_the_master(&cluster, &mut load).await;
    delete_and_apply_again(&cluster, &mut load).await;
    load.finish().await;
}

async fn kill_the_master(cluster: &Cluster<'_>, load: &mut Load) {
    // Pausing must not stop failover.
    cluster.patch(json!({"paused": true}));
    cluster.condition("Applied", false, "Paused").await;
    let before = cluster.first_group().await;
    lab::kill(&cluster.pod(master(&before)));
    let after = cluster.healed_since(&before).await;
    assert_eq!((master(&after), cause(&after)), (slave(&before), "MasterDown"));
    load.went_through("the master's process is killed").await;
    cluster.patch(json!({"paused": false}));
    cluster.rolled_out().await;
}

/// The new spec lacks the member that has the newest messages.
async fn delete_and_apply_again(cluster: &Cluster<'_>, load: &mut Load) {
    let (namespace, before) = (cluster.namespace, cluster.first_group().await);
    assert_eq!(master(&before), "mq-broker-a-1");
    // No client keeps the console's.
    let for_clients = "services --field-selector metadata.name!=mq-console";
    let addresses = || namespace.kubectl(&format!("get {for_clients} -o jsonpath={{.items[*].spec.clusterIP}}"));
    let old_addresses = addresses();
    let frozen = lab::freeze(cluster.pod(slave(&before)));
    cluster.condition("Degraded", true, "NoSlaveInSync").await;
    load.went_through("the slave is frozen").await;

    namespace.kubectl("delete rocketcluster/mq");
    namespace.kubectl(&format!("wait --for=delete pod/{} --timeout=120s", master(&before)));
    drop(frozen);
    namespace.try_apply("mq", &json!({"broker": {"replicas": 1}})).unwrap();

    let after = cluster.rolled_out().await.groups.remove(0);
    cluster.event("MasterElected", "mq-broker-a-1 is master at epoch 10").await;
    assert_eq!(after.in_sync, ["mq-broker-a-0"]);
    assert_eq!(addresses(), old_addresses);
    load.went_through("the resource is deleted and applied again").await;
}
