//! `gantry up`, and the everyday commands against it.

use gantry_harness::{Calls, Cluster, Ports, Scratch, Signal, connect, is_running, numbered, settles, until};
use gantry_protocol::code::response;

use crate::name_server::{on, queues};
use crate::{BROKER_A, FIRST, GANTRY, GROUP, SECOND, TOPIC, assert_members_hold, cluster};

#[tokio::test]
async fn without_a_manifest_it_runs_a_master_and_two_slaves_and_says_what_to_try() {
    let mut cluster = Cluster::start_default(GANTRY).await;
    let address = cluster.name_server().to_string();
    until("a hint", || ["gantry send", &address].iter().all(|text| cluster.process().log().contains(text))).await;

    let status = cluster.status().await.unwrap();
    assert_eq!(status.name_server_address, address);
    let [group] = &status.groups[..] else { panic!("{status:?}") };
    assert_eq!((&*group.name, group.in_sync.len(), group.master.as_ref()), (BROKER_A, 3, group.in_sync.first()));
    for member in &group.in_sync {
        assert!(cluster.pid(member).is_some_and(is_running));
        assert!(cluster.data().join(member).join("commitlog").is_dir());
    }
    assert!(cluster.run(&["status"]).await.output().contains(&group.in_sync[0]));

    cluster.run(&["send", TOPIC, "Hello RocketMQ"]).await.output();
    assert!(cluster.run(&["consume", TOPIC, "--count", "1"]).await.output().contains("Hello RocketMQ"));
}

#[tokio::test]
async fn by_default_a_paused_slave_and_a_lost_master_lose_no_message() {
    let mut cluster = Cluster::start_default(GANTRY).await;
    cluster.create_topic(TOPIC, 4).await;
    let client = cluster.client(BROKER_A).await;
    let members = cluster.status().await.unwrap().groups.remove(0).in_sync;
    let [master, paused, other] = &members[..] else { panic!("{members:?}") };

    cluster.signal(paused, Signal::STOP).await;
    cluster.wait_for("the paused slave to be dropped", |status| status.groups[0].in_sync.len() == 2).await;
    client.send_numbered(TOPIC, 0..20).await;
    cluster.signal(other, Signal::STOP).await;
    // The remark depends on whether the master already knows that too few members are in sync.
    crate::assert_refused(client.send_text(TOPIC, 1, "one copy").await, response::SERVICE_NOT_AVAILABLE, "");

    let volume = cluster.data().join(master);
    cluster.signal(master, Signal::STOP).await;
    std::fs::rename(&volume, cluster.data().join("lost")).unwrap();
    let lost = std::fs::read_to_string(cluster.data().join("lost/pid")).unwrap();
    gantry_harness::signal(lost.trim().parse().unwrap(), Signal::KILL);
    for slave in [paused, other] {
        cluster.signal(slave, Signal::CONT).await;
    }
    cluster
        .wait_for("another master", |status| status.is_whole() && status.groups[0].master.as_ref() != Some(master))
        .await;
    assert_members_hold(&cluster, &[master, paused, other], &numbered(0..20)).await;
}

#[tokio::test]
async fn a_folder_keeps_its_members_and_its_auth_where_the_manifest_is_silent() {
    let scratch = Scratch::new("users");
    let users = scratch.write("users.yml", "accounts: [{accessKey: root, secretKey: root-secret, admin: true}]");
    let acl = ["--acl", users.to_str().unwrap()];
    let tools = [("GANTRY_ACCESS_KEY", "root"), ("GANTRY_SECRET_KEY", "root-secret")];
    let mut cluster = Cluster::start_with(GANTRY, "{broker: {replicas: 2}, auth: {enabled: true}}", &acl, &tools).await;
    cluster.process().signal(Signal::INT);
    cluster.process().exited().await;

    cluster.reconfigure("{}", &[]);
    cluster.restart();
    assert!(!cluster.process().exited().await.success());
    assert!(cluster.process().log().contains("this cluster has auth"));

    cluster.reconfigure("{}", &acl);
    cluster.restart();
    cluster.wait_until_whole().await;
    assert_eq!(cluster.status().await.unwrap().groups[0].in_sync.len(), 2);
    let address = cluster.name_server().to_string();
    GANTRY.run(["send", TOPIC, "unsigned", "-n", &address]).await.failed_with("needs an AccessKey");
}

#[tokio::test]
async fn a_topic_created_by_a_send_appears_on_both_groups_of_the_example() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 2, storage: {size: 10Gi}}}").await;

    cluster.client("broker-b").await.send_text(TOPIC, 0, "the first").await.unwrap();

    let routes = connect(cluster.name_server()).await;
    settles(on(&["broker-a", "broker-b"], 4), async || queues(&routes, TOPIC).await).await;
}

#[tokio::test]
async fn ctrl_c_stops_every_server_cleanly_and_the_next_run_has_the_data() {
    let (mut cluster, client) = cluster("{}").await;
    client.send_numbered(TOPIC, 0..20).await;
    client.commit_offset(GROUP, TOPIC, 0, 20).await.unwrap();
    let pids = cluster.pids();

    cluster.process().signal(Signal::INT);

    assert!(cluster.process().exited().await.success());
    assert!(!pids.into_iter().any(is_running) && cluster.pids().is_empty());
    assert!([FIRST, SECOND].iter().all(|member| !cluster.data().join(member).join("abort").exists()));
    cluster.restart();
    cluster.wait_until_whole().await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
    assert_eq!(cluster.client(BROKER_A).await.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(20));
}

#[tokio::test]
async fn killing_it_ends_its_servers_and_loses_nothing() {
    let (mut cluster, client) = cluster("{}").await;
    client.send_numbered(TOPIC, 0..20).await;
    let pids = cluster.pids();

    cluster.process().kill().await;

    until("the servers to end", || !pids.iter().copied().any(is_running)).await;
    cluster.restart();
    cluster.wait_until_whole().await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..20)).await;
}

#[tokio::test]
async fn it_restarts_every_server_that_dies() {
    let (mut cluster, client) = cluster("{}").await;
    client.send_numbered(TOPIC, 0..20).await;
    let epoch = cluster.status().await.unwrap().groups[0].epoch;

    cluster.pids().into_iter().for_each(|pid| gantry_harness::signal(pid, Signal::KILL));

    cluster.wait_for("a new epoch", |status| status.is_whole() && status.groups[0].epoch > epoch).await;
    settles(on(&[BROKER_A], 4), async || queues(&connect(cluster.name_server()).await, TOPIC).await).await;
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 20..21).await;
    assert_members_hold(&cluster, &[FIRST, SECOND], &numbered(0..21)).await;
}

#[tokio::test]
async fn a_second_run_cannot_take_the_first_ones_data_or_port() {
    let (cluster, client) = cluster("{broker: {replicas: 1}}").await;
    let (scratch, ports) = (Scratch::new("second"), Ports::reserve());
    let up = async |port: u16, data: &std::path::Path| {
        GANTRY.run(["up", "--port", &port.to_string(), "--data", data.to_str().unwrap()]).await
    };

    up(ports.port(0), &cluster.data()).await.failed_with("in use");
    let taken = cluster.name_server().port();
    up(taken, scratch.path()).await.failed_with(&taken.to_string());

    client.send_numbered(TOPIC, 0..1).await;
}

#[tokio::test]
async fn a_bad_manifest_is_refused_by_the_name_of_its_field() {
    let (scratch, ports) = (Scratch::new("manifest"), Ports::reserve());
    let (port, data) = (ports.port(0).to_string(), scratch.join("data"));
    for (spec, cause) in [
        ("{broker: {replica: 2}}", "replica"),
        ("{broker: {replicas: 0}}", "replicas"),
        ("{broker: {replicas: 2, minInSyncReplicas: 3}}", "minInSyncReplicas"),
        ("{broker: {brokerRole: SLAVE}}", "brokerRole"),
        ("{broker: {config: {flushDiskTyp: SYNC_FLUSH}}}", "flushDiskTyp"),
        ("{broker: {config: {inSyncReplicas: 2}}}", "has no effect in Gantry; use spec.broker.minInSyncReplicas"),
        ("{failover: {policy: Hope}}", "policy"),
        ("{broker: [", "cluster.yaml"),
    ] {
        let text =
            format!("apiVersion: gantry.rs/v1alpha1\nkind: RocketCluster\nmetadata: {{name: demo}}\nspec: {spec}");
        let manifest = scratch.write("cluster.yaml", &text);
        let arguments = ["up", manifest.to_str().unwrap(), "--port", &port, "--data", data.to_str().unwrap()];
        GANTRY.run(arguments).await.failed_with(cause);
    }
}

#[tokio::test]
async fn users_and_certificates_go_with_their_fields_or_not_at_all() {
    let (scratch, ports) = (Scratch::new("security"), Ports::reserve());
    let port = ports.port(0).to_string();
    let (dir, bad_users) = (scratch.path().to_str().unwrap(), scratch.write("users.yml", "accounts: 7"));
    let (auth, tls) = ("{auth: {enabled: true}}", "{tls: {secretName: any}}");
    for (spec, flags, cause) in [
        (auth, &[][..], "--acl"),
        (tls, &[], "--tls"),
        ("{}", &["--acl", dir], "spec.auth"),
        ("{}", &["--tls", dir], "spec.tls"),
        (auth, &["--acl", dir], "is not a file"),
        (auth, &["--acl", bad_users.to_str().unwrap()], "users.yml"),
        (tls, &["--tls", dir], "tls.crt"),
    ] {
        let text =
            format!("apiVersion: gantry.rs/v1alpha1\nkind: RocketCluster\nmetadata: {{name: demo}}\nspec: {spec}");
        let (manifest, data) = (scratch.write("cluster.yaml", &text), Scratch::new("data"));
        let arguments = ["up", manifest.to_str().unwrap(), "--port", &port, "--data", data.path().to_str().unwrap()];
        GANTRY
            .run([&arguments, flags, &["--metrics-port", &ports.port(1).to_string(), "--console-port", "0"]].concat())
            .await
            .failed_with(cause);
    }
}

#[tokio::test]
async fn a_command_that_finds_no_cluster_names_the_address() {
    let ports = Ports::reserve();
    let address = ports.address(0).to_string();
    for command in [&["status"][..], &["send", TOPIC, "text"], &["consume", TOPIC], &["switchover", BROKER_A]] {
        GANTRY.run([command, &["-n", &address]].concat()).await.failed_with(&address);
    }
}
