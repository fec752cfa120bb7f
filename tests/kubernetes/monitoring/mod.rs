//! The dashboards and alerts against a real Prometheus, which watches a cluster under load and through a failover.

pub mod dashboards;
pub mod prometheus;

use std::collections::BTreeSet;

use anyhow::ensure;
use gantry_harness::kubernetes::{Cluster, Load, Namespace, helm, kubectl, lab, master, operators, run, text};
use gantry_harness::stock::{Consume, Produce, Start};
use gantry_harness::{Calls, Certificates, eventually, http_get};
use gantry_model::record::sys_flag::{TRANSACTION_COMMIT, TRANSACTION_ROLLBACK};
use gantry_model::record::{MessageId, properties};
use gantry_model::settings::TopicConfig;
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::{EndTransaction, SendBack, SendMessage, Sent};
use prometheus::Prometheus;
use serde::Deserialize;
use serde_json::{Value, json};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/gantry/files");
const CONSUMED: usize = 200;
const BACKLOG: usize = 70;
const AFTER_FAILOVER: usize = 130;

pub fn chart_file(name: &str) -> String {
    std::fs::read_to_string(format!("{FILES}/{name}")).unwrap()
}

/// The objects of one kind that the chart renders with these arguments.
pub fn rendered(kind: &str, arguments: &str) -> Vec<Value> {
    let yaml = helm(format!("template gantry charts/gantry --set installCRDs=false {arguments}").trim());
    let objects = serde_yaml::Deserializer::from_str(&yaml).map(|document| Value::deserialize(document).unwrap());
    objects.filter(|object| object["kind"] == kind).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

struct Watch<'a> {
    cluster: Cluster<'a>,
    prometheus: Prometheus,
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn prometheus_sees_what_the_clients_did_and_every_panel_has_data() {
    let (namespace, certificates) = (Namespace::new("monitoring").await, Certificates::new());
    namespace.create_tls_secret("certificate", &certificates);
    let home = text(&operators().await.0["metadata"]["namespace"]);
    let prometheus = Prometheus::start(&[&namespace.name, &home]).await;
    let short_log = json!({"mappedFileSizeCommitLog": 1 << 20, "gantryMaxLogBytes": 4_000_000});
    let spec = json!({"tls": {"secretName": "certificate", "mode": "Permissive"}, "broker": {"config": short_log}});
    let watch = Watch { cluster: namespace.start_open(spec).await, prometheus };

    watch.every_pod_is_found_either_way(&home).await;
    watch.counts_and_lag_are_the_clients().await;
    let mut load = Load::start(&watch.cluster).await;
    watch.a_failover_is_counted_once(&mut load).await;
    watch.panel_shows("Name servers", 2).await;
    load.finish_without_rereading().await;
    watch.the_new_master_counts_exactly().await;
    watch.rare_things_happen().await;
    watch.shows("min(gantry_tls_certificate_expiry_timestamp_seconds{@})", certificates.expires_at() as usize).await;
    watch.the_dashboards_are_full().await;
    watch.promtool_accepts_every_page().await;
    watch.the_rules_work().await;
    watch.an_outage_is_seen_with_and_without_the_operator().await;
}

impl Watch<'_> {
    /// `@` stands for the matcher of this test's namespace.
    async fn shows(&self, expression: &str, expected: usize) {
        let matcher = format!("namespace=\"{}\"", self.cluster.namespace.name);
        self.prometheus.shows(&expression.replace('@', &matcher), expected).await;
    }

    /// A panel gives this number, for the group `billing` where it lets one choose.
    async fn panel_shows(&self, title: &str, expected: usize) {
        let choice = [("namespace", &*self.cluster.namespace.name), ("topic", "Orders"), ("consumer_group", "billing")];
        self.prometheus.shows(&dashboards::query_of(title, &choice, &self.prometheus), expected).await;
    }

    /// No Prometheus Operator runs here, so the API server applies the PodMonitors' selectors.
    async fn every_pod_is_found_either_way(&self, home: &str) {
        // Two each of brokers, name servers and operators, and each of them once.
        self.shows("count(up)", 6).await;
        self.shows("sum(up)", 6).await;
        let identity = |labels: &Value| {
            ["pod", "instance", "cluster", "gantry_cluster", "component"].map(|key| text(&labels[key]))
        };
        let targets = self.prometheus.instant("up").await.unwrap();
        let annotated: BTreeSet<_> = targets.iter().map(|target| identity(&target["metric"])).collect();

        let values = format!("monitoring.podMonitors.enabled=true,watchNamespaces={{{}}}", self.cluster.namespace.name);
        let mut monitored = BTreeSet::new();
        for monitor in rendered("PodMonitor", &format!("-n {home} --set {values}")) {
            let (spec, endpoint) = (&monitor["spec"], &monitor["spec"]["podMetricsEndpoints"][0]);
            let labels = spec["selector"]["matchLabels"].as_object().unwrap();
            let selector: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={}", text(value))).collect();
            let namespace = text(&spec["namespaceSelector"]["matchNames"][0]);
            let pods = kubectl(&format!("get pods -n {namespace} -l {} -o json", selector.join(",")));
            for pod in list(&serde_json::from_str::<Value>(&pods).unwrap()["items"]) {
                monitored.insert(identity(&target_of(pod, endpoint)));
            }
        }
        assert_eq!(monitored, annotated);
    }

    async fn counts_and_lag_are_the_clients(&self) {
        let java = self.cluster.java();
        let orders = |name, count: usize| Produce { count: Some(count as u64), ..Produce::new("Orders", name) };
        java.produce(orders("early", CONSUMED)).await.wait_for_acks(CONSUMED).await;
        let mut consumer = java.consume(Consume { start: Start::First, ..Consume::new("Orders", "billing") }).await;
        consumer.wait_for_messages(CONSUMED).await;
        self.panel_shows("Consumers online", 1).await;
        self.panel_shows("Lag", 0).await;
        let delivered = consumer.stop().await.deliveries.len();
        self.shows(r#"sum(rocketmq_messages_out_total{@, topic="Orders", consumer_group="billing"})"#, delivered).await;

        self.shows(r#"absent(rocketmq_consumer_connections{@, consumer_group="billing"} > 0)"#, 1).await;
        java.produce(orders("late", BACKLOG)).await.wait_for_acks(BACKLOG).await;
        self.shows(r#"sum(rocketmq_messages_in_total{@, topic="Orders"})"#, CONSUMED + BACKLOG).await;
        self.panel_shows("Lag", BACKLOG).await;
        self.panel_shows("Unplanned failovers", 0).await;

        let example: Value = serde_yaml::from_str(include_str!("../../../examples/integrations/keda.yaml")).unwrap();
        let query = text(&example["spec"]["triggers"][0]["metadata"]["query"]);
        let query = query.replace(r#"namespace="default""#, "@").replace("orders", "mq");
        self.shows(&query, BACKLOG).await;
        self.shows(&query.replace("billing", "never-started"), 1).await;
    }

    async fn a_failover_is_counted_once(&self, load: &mut Load) {
        let before = self.cluster.first_group().await;
        lab::kill(&self.cluster.pod(master(&before)));
        let after = self.cluster.healed_since(&before).await;
        load.went_through("the master is killed").await;

        let masters = r#"gantry_broker_role{@, role="master"}"#;
        self.shows(&format!(r#"sum({masters} and on (pod) up{{pod="{}"}})"#, master(&after)), 1).await;
        self.shows(r#"sum(gantry_broker_role{@, role="slave"})"#, 1).await;
        self.shows(&format!("sum({masters})"), 1).await;
        self.shows("min(gantry_group_epoch{@})", after.epoch as usize).await;
        self.shows(r#"count(gantry_group_failovers_total{@, cause="master_down"} == 1)"#, 2).await;
        for (title, expected) in [("Unplanned failovers", 1), ("Groups down", 0), ("Members out of sync", 0)] {
            self.panel_shows(title, expected).await;
        }
        // Its consumers have never been to this master.
        self.panel_shows("Lag", BACKLOG).await;
    }

    /// In a topic of its own, since the load's count depends on which sends the failover made it repeat.
    async fn the_new_master_counts_exactly(&self) {
        let java = self.cluster.java();
        let batch = Produce { count: Some(AFTER_FAILOVER as u64), ..Produce::new("Afterwards", "after") };
        java.produce(batch).await.wait_for_acks(AFTER_FAILOVER).await;
        self.shows(r#"sum(rocketmq_messages_in_total{@, topic="Afterwards"})"#, AFTER_FAILOVER).await;
    }

    /// What has no series until it happens: transactions, a dead letter, a backlog that retention deletes, and
    /// consumers that conflict.
    async fn rare_things_happen(&self) {
        let broker = self.cluster.broker("broker-a").await;
        let log_offset = |sent: &Sent| MessageId::parse(&sent.message_id).unwrap().log_offset;
        broker.put_topic(&TopicConfig::new("Rare", 1)).await.unwrap();
        broker.put_topic(&TopicConfig::new("Empty", 1)).await.unwrap();
        let rival = self.cluster.broker("broker-a").await;
        for (client, id, tags) in [(&broker, "one", "Paid"), (&rival, "other", "Shipped")] {
            client.join(id, "mixed", "Empty", tags).await.unwrap();
        }
        let half = properties::join([("TRAN_MSG", "true"), ("PGROUP", "gantry")]);
        for verdict in [TRANSACTION_COMMIT, TRANSACTION_ROLLBACK] {
            let sent = broker.send(&SendMessage::new("Rare", 0, &half), "half").await.unwrap();
            let (queue_offset, log_offset) = (sent.queue_offset, log_offset(&sent));
            let end =
                EndTransaction { producer_group: "gantry".into(), queue_offset, log_offset: log_offset.0, verdict };
            broker.ask(Frame::request(request::END_TRANSACTION).with_header(&end)).await.unwrap();
        }

        let log_offset = log_offset(&broker.send_text("Rare", 0, "poison").await.unwrap());
        let back =
            SendBack { group: "billing".into(), log_offset: log_offset.0, delay_level: -1, ..SendBack::default() };
        broker.ask(Frame::request(request::SEND_BACK).with_header(&back)).await.unwrap();
        self.panel_shows("Dead letters", 1).await;

        for _ in 0..50 {
            broker.send_text("Rare", 0, &"x".repeat(100_000)).await.unwrap();
        }
        self.panel_shows("Missed messages", BACKLOG).await;
        self.panel_shows("Lag", 0).await;
        self.shows(r#"sum(gantry_broker_consumer_conflicts{@, consumer_group="mixed"})"#, 1).await;
    }

    async fn the_dashboards_are_full(&self) {
        let ours = [("namespace", &*self.cluster.namespace.name), ("cluster", "mq"), ("group", "broker-a")];
        for choice in [&ours[..], &[]] {
            let count =
                eventually("every panel", async || dashboards::show_data(&self.prometheus, choice, false).await).await;
            println!("{count} queries have data for {choice:?}");
        }
        let wanted = [&ours[..], &[("topic", "Orders"), ("consumer_group", "billing")]].concat();
        dashboards::offer(&self.prometheus, &wanted).await.unwrap();
        dashboards::obey_their_variables(&self.prometheus).await;
    }

    async fn promtool_accepts_every_page(&self) {
        for target in self.prometheus.instant("up").await.unwrap() {
            let (_, page) = http_get(text(&target["metric"]["instance"]).parse().unwrap(), "/metrics").await.unwrap();
            assert!(page.contains("gantry_build_info"), "{page}");
            let Err(remarks) = run("promtool", &["check", "metrics"], &page) else { continue };
            let is_apaches = |remark: &str| {
                remark.starts_with("rocketmq_") && remark.ends_with(r#""seconds" instead of "milliseconds""#)
            };
            let remarks = remarks.to_string().replace("promtool check metrics: ", "");
            assert!(!remarks.is_empty() && remarks.lines().all(is_apaches), "{}: {remarks}", target["metric"]["pod"]);
        }
    }

    async fn rules(&self) -> Vec<Value> {
        let groups = self.prometheus.get("rules", &[]).await.unwrap();
        list(&groups["groups"]).iter().flat_map(|group| list(&group["rules"])).cloned().collect()
    }

    /// The unit tests make up their series, so only this shows that the rules name real ones.
    async fn the_rules_work(&self) {
        let rules = self.rules().await;
        assert_eq!(rules.len(), chart_file("alerts.yaml").matches("- alert: ").count());
        for rule in &rules {
            assert_eq!(rule["health"], "ok", "{rule}");
            let query = text(&rule["query"]);
            for (start, _) in query.match_indices("gantry_").chain(query.match_indices("rocketmq_")) {
                let rest = &query[start..];
                let name = rest.find(|c: char| c != '_' && !c.is_alphanumeric()).unwrap_or(rest.len());
                // That is a label, and this cluster has no archive.
                if &rest[..name] == "gantry_cluster"
                    || rest.starts_with("gantry_archive_")
                    || rest.starts_with("gantry_restore_")
                {
                    continue;
                }
                let selector = &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }];
                let exists = !self.prometheus.range(selector).await.unwrap().is_empty();
                assert!(exists || selector.contains(r#"component="up""#), "{}: no series {selector}", rule["name"]);
            }
        }
        self.shows(r#"ALERTS{@, alertname="GantryDeadLetters", alertstate="firing", consumer_group="billing"}"#, 1)
            .await;
        self.shows(r#"max(ALERTS{@, alertname="GantryMessagesMissed", alertstate="firing"})"#, 1).await;
        // The failover's refusals may leave the second of these pending for two minutes.
        self.shows(
            r#"absent(ALERTS{@, severity="critical", alertname!~"GantryMessagesMissed|GantrySendsRefused"})"#,
            1,
        )
        .await;
        self.shows(
            r#"absent(ALERTS{@, severity="critical", alertstate="firing", alertname!="GantryMessagesMissed"})"#,
            1,
        )
        .await;
    }

    async fn an_outage_is_seen_with_and_without_the_operator(&self) {
        let mut conditions = Vec::new();
        for rule in self.rules().await {
            if rule["name"] == "GantryNoMaster" || rule["name"] == "GantryNoNameServer" {
                let query = text(&rule["query"]);
                let without_operator = query.replace("gantry_group_", "none_").replace("gantry_cluster_", "none_");
                conditions.extend([query, without_operator]);
            }
        }
        assert_eq!(conditions.len(), 4);
        let all_are = async |holding: bool| {
            for condition in &conditions {
                let series = self.prometheus.instant(condition).await?;
                let holds = series.iter().any(|it| it["metric"]["namespace"] == *self.cluster.namespace.name);
                ensure!(holds == holding, "{condition} gives {}", json!(series));
            }
            Ok(())
        };
        eventually("no outage", async || all_are(false).await).await;
        let pods = [self.cluster.pods("broker"), self.cluster.pods("namesrv")].concat();
        let _frozen: Vec<_> = pods.into_iter().map(lab::freeze).collect();
        eventually("the outage", async || all_are(true).await).await;
    }
}

/// The labels of the target that a PodMonitor's endpoint makes of a pod.
fn target_of(pod: &Value, endpoint: &Value) -> Value {
    assert_eq!((&endpoint["path"], &endpoint["honorLabels"]), (&json!("/metrics"), &json!(true)));
    let port = list(&pod["spec"]["containers"][0]["ports"]).iter().find(|port| port["name"] == endpoint["port"]);
    let address = format!("{}:{}", text(&pod["status"]["podIP"]), port.expect("no such port")["containerPort"]);
    let mut target = json!({"pod": pod["metadata"]["name"], "instance": address});
    for (label, value) in pod["metadata"]["labels"].as_object().unwrap() {
        let source = json!([format!("__meta_kubernetes_pod_label_{}", label.replace(['.', '/', '-'], "_"))]);
        for rule in list(&endpoint["relabelings"]).iter().filter(|rule| rule["sourceLabels"] == source) {
            target[text(&rule["targetLabel"])] = value.clone();
        }
    }
    target
}
