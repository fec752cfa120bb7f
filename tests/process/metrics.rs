//! What `/metrics`, `/livez` and `/readyz` say, against what clients have done.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};

use anyhow::ensure;
use gantry_harness::{
    Calls, Certificates, Cluster, Ports, Process, Scratch, Server, Signal, eventually, http_get, settles, until,
};
use gantry_model::names;
use gantry_model::record::BatchEntry;
use gantry_model::record::sys_flag::{TRANSACTION_COMMIT, TRANSACTION_ROLLBACK};
use gantry_model::settings::{TopicConfig, perm};
use gantry_protocol::body::{Heartbeat, ProducerData};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{Pull, SendBack, SendMessage};
use gantry_protocol::tls::{ClientTls, Trust};
use gantry_protocol::{AccessKey, Dialer, Frame};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::waiting::{end, send_half, send_with};
use crate::{BROKER_A, FIRST, GANTRY, GROUP, SECOND, SLOW_DETECTION, TOPIC, cluster, lone_broker};

const IN: &str = "rocketmq_messages_in_total";
const OUT: &str = "rocketmq_messages_out_total";
const LAG: &str = "rocketmq_consumer_lag_messages";
const DEAD_LETTERS: &str = "rocketmq_send_to_dlq_messages_total";
const REFUSALS: &str = "gantry_broker_refusals_total";
const OTHER: &str = "(other)";

type Labels<'a> = &'a [(&'a str, &'a str)];

/// The answer to one scrape.
pub struct Page(String);

impl Page {
    /// Prometheus would refuse a page that has a series, or a metric's type, twice.
    pub async fn at(address: SocketAddr) -> Self {
        let (status, text) = eventually("a scrape", async || http_get(address, "/metrics").await).await;
        assert_eq!(status, 200, "{text}");
        let mut seen = BTreeSet::new();
        for line in text.lines() {
            assert!(seen.insert(line.rsplit_once(' ').unwrap().0), "{line} comes twice");
        }
        Self(text)
    }

    pub fn values(&self, name: &str, labels: Labels) -> Vec<f64> {
        let series = self.0.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let has = |line: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| line.contains(&format!("{before}{label}=\"{value}\"")))
        };
        let chosen = series.filter(|line| labels.iter().all(|label| has(line, label)));
        chosen.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
    }

    /// Of the series that have these labels. `None` if there are none.
    pub fn sum(&self, name: &str, labels: Labels) -> Option<u64> {
        self.values(name, labels).into_iter().reduce(|a, b| a + b).map(|sum| sum.ceil() as u64)
    }

    #[track_caller]
    fn assert(&self, expected: &[(&str, Labels, u64)]) {
        for (name, labels, sum) in expected {
            assert_eq!(self.sum(name, labels), Some(*sum), "{name} {labels:?} in\n{}", self.0);
        }
    }
}

/// The first page on which the series add up to `sum`.
pub async fn page_with(address: SocketAddr, name: &str, labels: Labels<'_>, sum: u64) -> Page {
    eventually(format!("{name} {labels:?} to be {sum}"), async || {
        let page = Page::at(address).await;
        ensure!(page.sum(name, labels) == Some(sum), "it has {:?}", page.values(name, labels));
        Ok(page)
    })
    .await
}

fn metrics_of(cluster: &Cluster, server: &str) -> SocketAddr {
    cluster.address(&format!("{server}/metrics"))
}

/// Returns once both members have given it up.
pub async fn freeze_the_controller(cluster: &mut Cluster) {
    let members = [FIRST, SECOND].map(|member| metrics_of(cluster, member));
    cluster.process().signal(Signal::STOP);
    for address in members {
        page_with(address, "gantry_broker_operator_connections", &[], 0).await;
    }
}

async fn probes(address: SocketAddr) -> anyhow::Result<[u16; 2]> {
    Ok([http_get(address, "/livez").await?.0, http_get(address, "/readyz").await?.0])
}

#[tokio::test]
async fn counts_and_lag_are_what_the_client_did_and_stay_when_it_leaves() {
    let (broker, client) = lone_broker(&[]).await;
    client.send_numbered(TOPIC, 0..40).await;
    let mut batch = Vec::new();
    (0..3).for_each(|_| BatchEntry { flag: 0, body: &[0; 2000], properties: "" }.encode(&mut batch));
    client.send(&SendMessage { batch: true, ..SendMessage::new(TOPIC, 1, "") }, batch).await.unwrap();
    let consumer = broker.client().await;
    consumer.join("reader", GROUP, TOPIC, "*").await.unwrap();
    let producer_data_set = vec![ProducerData { group_name: "writers".into() }];
    let heartbeat = Heartbeat { client_id: "writer".into(), producer_data_set, ..Heartbeat::default() };
    client.heartbeat(&heartbeat).await.unwrap();
    let pulled = consumer.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap().body.len() as u64;
    consumer.commit_offset(GROUP, TOPIC, 0, 10).await.unwrap();
    let mut stored = pulled;
    for (queue, from) in [(0, 32), (1, 0)] {
        stored += client.pull(&Pull::new(names::TOOLS_GROUP, TOPIC, queue, from)).await.unwrap().body.len() as u64;
    }

    let page = Page::at(broker.metrics_address()).await;
    let reader: Labels = &[("topic", TOPIC), ("consumer_group", GROUP)];
    page.assert(&[
        (IN, &[("topic", TOPIC), ("message_type", "normal"), ("node_id", BROKER_A), ("node_type", "broker")], 43),
        ("rocketmq_throughput_in_total", &[], stored),
        ("rocketmq_message_size_bucket", &[("le", "1024")], 40),
        ("rocketmq_message_size_bucket", &[("le", "4096")], 43),
        (OUT, reader, 32),
        ("rocketmq_throughput_out_total", reader, pulled),
        (LAG, reader, 33),
        ("rocketmq_consumer_inflight_messages", reader, 22),
        ("rocketmq_consumer_ready_messages", reader, 11),
        (DEAD_LETTERS, reader, 0),
        ("rocketmq_consumer_connections", &[("consumer_group", GROUP), ("consume_mode", "push")], 1),
        ("rocketmq_producer_connections", &[("version", "v5_3_3")], 1),
        ("rocketmq_rpc_latency_milliseconds_count", &[("request_code", "pull_message")], 3),
        ("gantry_broker_ack_wait_seconds_count", &[], 41),
        ("gantry_broker_connections", &[], 2),
        ("gantry_broker_unmeasured_lags", &[], 0),
        ("gantry_build_info", &[("component", "broker")], 1),
        (REFUSALS, &[], 0),
    ]);
    let age = |name| page.sum(name, reader).unwrap();
    let (lag_age, queue_age) =
        ("rocketmq_consumer_lag_latency_milliseconds", "rocketmq_consumer_queueing_latency_milliseconds");
    assert!((1..=age(lag_age)).contains(&age(queue_age)) && age(lag_age) < 600_000, "{}", page.0);

    drop(consumer);
    client.send_numbered(TOPIC, 40..45).await;
    let page = page_with(broker.metrics_address(), "rocketmq_consumer_ready_messages", reader, 38).await;
    page.assert(&[(LAG, reader, 38), ("rocketmq_consumer_inflight_messages", reader, 0)]);

    let mut broker = broker;
    assert!(broker.process().terminate().await.success());
    broker.start().await;
    Page::at(broker.metrics_address()).await.assert(&[(LAG, reader, 38)]);
}

#[tokio::test]
async fn a_group_that_is_online_lags_only_in_its_subscriptions_and_its_retries() {
    let (broker, client) = lone_broker(&[]).await;
    let retries = names::retry_topic(GROUP);
    for (topic, count) in [(TOPIC, 3), ("Former", 5), (retries.as_str(), 2)] {
        client.send_numbered(topic, 0..count).await;
        client.commit_offset(GROUP, topic, 0, 1).await.unwrap();
    }
    let (address, former): (_, Labels) = (broker.metrics_address(), &[("topic", "Former")]);
    page_with(address, LAG, former, 4).await;

    let consumer = broker.client().await;
    consumer.join("reader", GROUP, TOPIC, "*").await.unwrap();
    let page = page_with(address, LAG, &[("is_retry", "true")], 1).await;
    page.assert(&[(LAG, &[("topic", TOPIC)], 2)]);
    assert_eq!(page.sum(LAG, former), None);

    drop(consumer);
    page_with(address, LAG, former, 4).await;
}

#[tokio::test]
async fn waiting_messages_dead_letters_and_corrections_are_counted_once() {
    let (broker, client) = lone_broker(&[]).await;
    send_with(&client, "ordered", &[("__SHARDINGKEY", "k"), ("RETRY_TOPIC", "Forged")]).await.unwrap();
    send_with(&client, "later", &[("TIMER_DELAY_SEC", "3600")]).await.unwrap();
    let (committed, rolled_back) = (send_half(&client, "a").await, send_half(&client, "b").await);
    send_half(&client, "open").await;
    let verdicts =
        [(&committed, TRANSACTION_COMMIT), (&committed, TRANSACTION_COMMIT), (&rolled_back, TRANSACTION_ROLLBACK)];
    futures::future::try_join_all(verdicts.map(|(half, verdict)| end(&client, half, verdict))).await.unwrap();

    let pulled = client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
    let log_offset = pulled.records().next().unwrap().unwrap().log_offset;
    let back = SendBack { log_offset: log_offset.0, group: GROUP.into(), delay_level: -1, max_reconsume_times: None };
    client.ask(Frame::request(request::SEND_BACK).with_header(&back)).await.unwrap();
    let (retries, origin) = (names::retry_topic(GROUP), format!("RETRY_TOPIC\u{1}{TOPIC}"));
    for properties in [origin.as_str(), "RETRY_TOPIC\u{1}made \" up"] {
        client
            .send(&SendMessage { reconsume_times: 99, ..SendMessage::new(&retries, 0, properties) }, "")
            .await
            .unwrap();
    }
    assert_eq!(client.pull(&Pull::new(GROUP, TOPIC, 0, 99)).await.unwrap().code, response::PULL_OFFSET_MOVED);

    Page::at(broker.metrics_address()).await.assert(&[
        (IN, &[], 5),
        (IN, &[("message_type", "fifo")], 1),
        (IN, &[("message_type", "delay"), ("topic", TOPIC)], 1),
        (IN, &[("message_type", "transaction")], 3),
        ("rocketmq_commit_messages_total", &[("topic", TOPIC)], 1),
        ("rocketmq_rollback_messages_total", &[("topic", TOPIC)], 1),
        ("rocketmq_half_messages", &[], 1),
        ("rocketmq_timing_messages", &[], 1),
        (DEAD_LETTERS, &[("topic", TOPIC), ("consumer_group", GROUP)], 2),
        (DEAD_LETTERS, &[("topic", OTHER)], 1),
        ("gantry_broker_offset_corrections_total", &[("cause", "past_end")], 1),
    ]);
}

#[tokio::test]
async fn expired_messages_are_missed_and_no_longer_lag() {
    let (broker, client) = lone_broker(&["mappedFileSizeCommitLog=1048576", "gantryMaxLogBytes=2000000"]).await;
    client.send_numbered(TOPIC, 0..5).await;
    client.commit_offset(GROUP, TOPIC, 0, 2).await.unwrap();
    let (missed, reader): (_, Labels) = ("gantry_broker_missed_messages_total", &[("consumer_group", GROUP)]);
    Page::at(broker.metrics_address()).await.assert(&[(missed, reader, 0), (LAG, reader, 3)]);

    for _ in 0..32 {
        client.send_text("Filler", 0, &"x".repeat(100_000)).await.unwrap();
    }
    settles(5, async || client.min_offset(TOPIC, 0).await).await;
    client.pull(&Pull::new(GROUP, TOPIC, 0, 2)).await.unwrap();

    let page = page_with(broker.metrics_address(), missed, reader, 3).await;
    page.assert(&[(LAG, reader, 0), ("gantry_broker_offset_corrections_total", &[("cause", "before_start")], 1)]);
    // The headroom is reached before diskSpaceWarningLevelRatio, which is 100 %.
    assert!((0.875..1.0).contains(&page.values("gantry_broker_disk_refusal_ratio", &[])[0]), "{}", page.0);
}

#[tokio::test]
async fn slaves_count_nothing_twice_and_a_failover_is_counted_and_keeps_the_lag() {
    let (mut cluster, client) = cluster(SLOW_DETECTION).await;
    client.send_numbered(TOPIC, 0..20).await;
    client.commit_offset(GROUP, TOPIC, 0, 5).await.unwrap();
    let address = cluster.metrics_address();
    assert!(cluster.process().log().contains(&format!("http://{address}/metrics")));

    let page = page_with(address, "gantry_broker_replication_lag_bytes", &[("replica", SECOND)], 0).await;
    let (failovers, role) = ("gantry_group_failovers_total", "gantry_broker_role");
    page.assert(&[
        (IN, &[], 20),
        (LAG, &[], 15),
        ("rocketmq_consumer_group_number", &[], 1),
        (role, &[("role", "master"), ("member", FIRST), ("pod", FIRST)], 1),
        (role, &[("role", "slave"), ("member", SECOND)], 1),
        ("gantry_broker_in_sync_replicas", &[], 2),
        ("gantry_broker_operator_connections", &[], 2),
        ("gantry_group_takes_sends", &[("cluster", "demo"), ("group", BROKER_A)], 1),
        (failovers, &[("cause", "first_start")], 1),
        (failovers, &[("cause", "master_down")], 0),
        ("gantry_namesrv_groups", &[("cluster", "demo")], 1),
        ("gantry_build_info", &[("cluster", "demo")], 4),
    ]);
    assert!(page.sum("gantry_broker_sync_duration_seconds_count", &[("member", FIRST)]) >= Some(20));
    assert!(page.sum("gantry_namesrv_requests_total", &[("response_code", "success")]) > Some(0));

    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;
    cluster.client(BROKER_A).await.send_numbered(TOPIC, 20..23).await;

    Page::at(address).await.assert(&[
        (IN, &[], 3),
        (LAG, &[("member", SECOND)], 18),
        (role, &[("role", "master")], 1),
        (failovers, &[], 2),
        (failovers, &[("cause", "master_down")], 1),
        ("gantry_group_failover_duration_seconds_count", &[], 1),
        ("gantry_group_in_sync_replicas", &[], 1),
        ("gantry_group_replicas", &[], 2),
        ("gantry_up_server_answers", &[("pod", FIRST)], 0),
    ]);

    // The elections of an earlier run are not this one's.
    cluster.bring_back(FIRST);
    assert!(cluster.process().terminate().await.success());
    cluster.restart();
    page_with(address, failovers, &[], 1).await;
    page_with(address, LAG, &[], 18).await;
}

#[tokio::test]
async fn a_frozen_slave_shows_as_lag_on_its_master() {
    let (cluster, client) = cluster("{broker: {brokerRole: ASYNC_MASTER}, failover: {detectAfterSeconds: 120}}").await;
    let (master, slave): (_, Labels) = (metrics_of(&cluster, FIRST), &[("replica", SECOND)]);
    page_with(master, "gantry_broker_replication_lag_seconds", slave, 0).await;

    cluster.signal(SECOND, Signal::STOP).await;
    client.send_text(TOPIC, 0, &"x".repeat(10_000)).await.unwrap();

    let page = Page::at(master).await;
    let behind = page.sum("gantry_broker_replication_lag_bytes", slave);
    assert!(behind > Some(10_000) && behind == page.sum("gantry_broker_unconfirmed_bytes", &[]), "{}", page.0);
    let age = async || anyhow::Ok(Page::at(master).await.sum("gantry_broker_replication_lag_seconds", slave) > Some(1));
    settles(true, age).await;
    cluster.signal(SECOND, Signal::CONT).await;
    page_with(master, "gantry_broker_replication_lag_seconds", slave, 0).await;
}

#[tokio::test]
async fn the_series_of_a_deleted_topic_or_group_go_away_on_every_member() {
    let (mut cluster, client) = cluster(SLOW_DETECTION).await;
    for (topic, group) in [("Doomed", GROUP), (TOPIC, "leavers"), (TOPIC, GROUP)] {
        client.send_numbered(topic, 0..2).await;
        client.pull(&Pull::new(group, topic, 0, 0)).await.unwrap();
        client.commit_offset(group, topic, 0, 1).await.unwrap();
    }
    let address = cluster.metrics_address();
    Page::at(address).await.assert(&[(LAG, &[("topic", "Doomed")], 1), (OUT, &[("consumer_group", "leavers")], 2)]);

    // The member that counted learns of the deletions as a slave.
    cluster.run(&["switchover", BROKER_A]).await.output();
    cluster.wait_for_master(SECOND).await;
    cluster.wait_until_whole().await;
    let client = cluster.client(BROKER_A).await;
    client.delete_topic("Doomed").await.unwrap();
    client.delete_group("leavers").await.unwrap();

    let page = Page::at(address).await;
    assert!(!page.0.contains("Doomed") && !page.0.contains("leavers"), "{}", page.0);
    page.assert(&[(IN, &[], 4), (OUT, &[], 4), (LAG, &[], 3)]);
}

#[tokio::test]
async fn past_the_limit_series_are_summed_and_the_largest_lags_keep_their_names() {
    let (broker, client) = lone_broker(&["metricsOtelCardinalityLimit=3"]).await;
    for number in 1..=6 {
        let topic = format!("T{number}");
        client.send_numbered(&topic, 0..number).await;
        client.pull(&Pull::new(GROUP, &topic, 0, 0)).await.unwrap();
        client.commit_offset(GROUP, &topic, 0, 0).await.unwrap();
    }
    for code in 5000..5020 {
        client.ask(Frame::request(code)).await.unwrap_err();
    }

    let page = Page::at(broker.metrics_address()).await;
    for name in [IN, OUT, LAG, DEAD_LETTERS] {
        assert_eq!(page.values(name, &[]).len(), 4, "{name} in {}", page.0);
    }
    let other: Labels = &[("topic", OTHER)];
    page.assert(&[(IN, &[], 21), (IN, other, 15), (OUT, other, 15), (LAG, &[("topic", "T4")], 4), (LAG, other, 6)]);
    assert_eq!(page.values("rocketmq_rpc_latency_milliseconds_count", &[("request_code", "other")]), [20.0]);

    client.delete_topic("T1").await.unwrap();
    Page::at(broker.metrics_address()).await;
    client.send_numbered("T6", 0..1).await;
    Page::at(broker.metrics_address()).await.assert(&[(IN, &[("topic", "T6")], 1), (IN, other, 15)]);
}

#[tokio::test]
async fn refusals_are_counted_by_cause_and_are_no_messages() {
    let config = "{autoCreateTopicEnable: 'false', maxMessageSize: 1000}";
    let (cluster, client) = cluster(&format!("{{broker: {{minInSyncReplicas: 2, config: {config}}}}}")).await;
    client.put_topic(&TopicConfig { perm: perm::READ, ..TopicConfig::new("Closed", 1) }).await.unwrap();
    client.send_text("Missing", 0, "").await.unwrap_err();
    client.send_text("Closed", 0, "").await.unwrap_err();
    client.send_text(TOPIC, 0, &"x".repeat(1001)).await.unwrap_err();
    client.send_text(TOPIC, 9, "").await.unwrap_err();
    client.ask(Frame::request(5000)).await.unwrap_err();
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), None);
    cluster.client(SECOND).await.send_text(TOPIC, 0, "").await.unwrap_err();
    let address = cluster.metrics_address();
    Page::at(address).await.assert(&[(REFUSALS, &[("cause", "not_master")], 1), (REFUSALS, &[], 6)]);

    cluster.take_away(SECOND).await;
    page_with(address, "gantry_broker_in_sync_replicas", &[], 1).await;
    client.send_text(TOPIC, 0, "").await.unwrap_err();

    let page = page_with(address, "gantry_group_stuck", &[], 1).await;
    let causes =
        [("no_topic", 1), ("forbidden", 1), ("invalid", 2), ("unsupported", 1), ("too_few_in_sync", 1), ("busy", 0)];
    for (cause, count) in causes {
        page.assert(&[(REFUSALS, &[("cause", cause)], count)]);
    }
    assert_eq!(page.sum(IN, &[]), None);
}

#[tokio::test]
async fn refusals_of_access_and_the_certificates_end_are_shown_with_auth_and_tls_on() {
    let (certificates, scratch) = (Certificates::new(), Scratch::new("users"));
    let users = "accounts: [{accessKey: root, secretKey: root-secret, admin: true}, \
                 {accessKey: guest, secretKey: guest-secret, groupPerms: [readers=SUB]}]";
    let (users, authority) = (scratch.write("users.yml", users), certificates.file("ca.crt"));
    let flags = ["--acl", users.to_str().unwrap(), "--tls", certificates.dir().to_str().unwrap()];
    let tools = [("GANTRY_ACCESS_KEY", "root"), ("GANTRY_SECRET_KEY", "root-secret"), ("GANTRY_TLS_CA", &authority)];
    let spec = "{auth: {enabled: true}, tls: {secretName: unused}}";
    let mut cluster = Cluster::start_with(GANTRY, spec, &flags, &tools).await;
    let welcome = cluster.process().log();
    assert!(welcome.contains(&format!("GANTRY_TLS_CA='{authority}'")) && welcome.contains("GANTRY_SECRET_KEY="));
    cluster.run(&["send", TOPIC, "Hello"]).await.output();
    let admin = cluster.client(BROKER_A).await;
    let sent = admin.send_text(TOPIC, 0, "for nobody else").await.unwrap();

    let tls = Some(ClientTls::new(Trust::Anyone, None).unwrap());
    let guest = Dialer { tls: tls.clone(), key: Some(AccessKey::new("guest", "guest-secret")) };
    for dialer in [Dialer::default(), Dialer { tls, key: None }, guest.clone()] {
        dialer.connect(cluster.address(BROKER_A)).await.unwrap().send_text(TOPIC, 0, "").await.unwrap_err();
    }
    // Only the stored message shows that this one is not allowed.
    let log_offset = gantry_model::record::MessageId::parse(&sent.message_id).unwrap().log_offset;
    let back = SendBack { log_offset: log_offset.0, group: GROUP.into(), delay_level: 0, max_reconsume_times: None };
    let guest = guest.connect(cluster.address(BROKER_A)).await.unwrap();
    guest.ask(Frame::request(request::SEND_BACK).with_header(&back)).await.unwrap_err();

    let page = Page::at(cluster.metrics_address()).await;
    for (cause, count) in [("insecure", 1), ("unauthenticated", 1), ("unauthorized", 2), ("forbidden", 0)] {
        page.assert(&[(REFUSALS, &[("cause", cause)], count)]);
    }
    let expiries = page.values("gantry_tls_certificate_expiry_timestamp_seconds", &[]);
    assert_eq!(expiries, [certificates.expires_at() as f64; 3]);
}

#[tokio::test]
async fn a_taken_port_is_a_warning_and_metrics_can_be_switched_off() {
    let (mut broker, ports) = (Server::broker(GANTRY, &[], &[]), Ports::reserve());
    let _taken = [broker.metrics_address(), ports.address(0)].map(|address| TcpListener::bind(address).unwrap());
    broker.start().await;
    broker.client().await.send_numbered(TOPIC, 0..1).await;
    let address = broker.metrics_address().to_string();
    until("a warning", || broker.process().log().lines().any(|line| line.contains("WARN") && line.contains(&address)))
        .await;

    let (scratch, mut command) = (Scratch::new("taken"), GANTRY.command());
    command.args(["up", "--metrics-port", &ports.port(0).to_string(), "--port", &ports.port(1).to_string()]);
    command.args(["--console-port", "0"]);
    let mut up = Process::spawn(command.arg("--data").arg(scratch.join("data")), &scratch.join("up.log"));
    until("the welcome", || up.log().contains("is ready")).await;
    assert!(up.log().contains("--metrics-port chooses another") && !up.log().contains("Metrics are at"));
    assert!(up.terminate().await.success());

    let silent = Server::name_server(GANTRY, &["metricsExporterType=DISABLE"]).started().await;
    let refused = TcpStream::connect(silent.metrics_address()).await.unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
    assert_eq!(silent.probe("/metrics").await.unwrap(), 404);
}

#[tokio::test]
async fn clients_that_say_nothing_or_too_much_keep_no_probe_out() {
    let server = Server::name_server(GANTRY, &[]).started().await;
    let address = server.metrics_address();
    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(probes(address).await.unwrap(), [200, 200]);
    assert_eq!(http_get(address, "/").await.unwrap().0, 404);

    let mut wordy = TcpStream::connect(address).await.unwrap();
    let _ = wordy.write_all(format!("GET /livez HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000)).as_bytes()).await;
    let mut answer = Vec::new();
    let _ = wordy.read_to_end(&mut answer).await;
    assert!(!answer.starts_with(b"HTTP/1.1 200"));
    for mut connection in silent {
        let closed = tokio::time::timeout(gantry_harness::TIMEOUT, connection.read_to_end(&mut answer)).await;
        assert!(closed.is_ok(), "a silent connection was left open");
    }
}

#[tokio::test]
async fn a_broker_is_alive_but_not_ready_while_it_opens_its_store() {
    let (mut broker, _) = lone_broker(&[]).await;
    assert!(broker.process().terminate().await.success());
    // A pipe in a file's place holds the recovery up for as long as the test likes.
    let identity = broker.store().join("identity.json");
    std::fs::remove_file(&identity).unwrap();
    mknodat(CWD, &identity, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    broker.spawn();
    let open = || rustix::fs::open(&identity, rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK, Mode::empty());
    let mut pipe = std::fs::File::from(eventually("the store to be opened", async || Ok(open()?)).await);
    pipe.write_all(b"{").unwrap();

    assert_eq!(probes(broker.metrics_address()).await.unwrap(), [200, 503]);
    let page = Page::at(broker.metrics_address()).await;
    page.assert(&[("gantry_broker_role", &[("role", "none")], 1), ("gantry_broker_ready", &[], 0)]);
}

#[tokio::test]
async fn members_stay_alive_and_ready_without_the_operator_and_a_restarted_slave_gets_ready_again() {
    let (mut cluster, client) = cluster("{failover: {detectAfterSeconds: 3}}").await;
    let members = [FIRST, SECOND].map(|member| metrics_of(&cluster, member));
    for address in members {
        settles([200, 200], async || probes(address).await).await;
    }

    drop(client);
    freeze_the_controller(&mut cluster).await;

    for address in members {
        assert_eq!(probes(address).await.unwrap(), [200, 200]);
    }
    cluster.client(FIRST).await.send_numbered(TOPIC, 0..1).await;

    // Run by hand, since `gantry up` is in no state to.
    let pid = cluster.signal(SECOND, Signal::KILL).await;
    until("the slave to end", || !gantry_harness::is_running(pid)).await;
    let dir = cluster.data().join(SECOND);
    let mut command = GANTRY.command();
    command.args(["broker", "--config"]).arg(dir.join("broker.conf"));
    let _slave = Process::spawn(&mut command, &dir.join("by-hand.log"));
    page_with(members[1], "gantry_broker_operator_connections", &[], 0).await;
    settles([200, 200], async || probes(members[1]).await).await;
}
