//! One cluster of two broker groups, with ways to feed it and to ask `gantry` about it.

use std::io::{BufRead, BufReader};
use std::process::{ChildStdin, Command};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use gantry_harness::stock::{LIGHT_JVM, built};
use gantry_harness::{Cluster, Process, Scratch, TIMEOUT, eventually_within};
use gantry_model::record::properties;
use gantry_protocol::RemotingClient;
use gantry_protocol::header::SendMessage;
use serde_json::Value;

use crate::GANTRY;

pub struct Stage {
    pub cluster: Cluster,
    pub brokers: [RemotingClient; 2],
}

/// A JVM that runs `Consumers.java`.
pub struct Jvm {
    _process: Process,
    _input: ChildStdin,
    _scratch: Scratch,
}

impl Stage {
    /// The first three retries take a second each, and the fourth an hour. Each topic has one queue on each broker group.
    pub async fn with_topics(topics: &[&str]) -> Self {
        let broker = "{groups: 2, replicas: 1, config: {messageDelayLevel: 1s 1s 1s 1s 1s 1h}}";
        let cluster =
            Cluster::start(GANTRY, &format!("{{broker: {broker}, failover: {{detectAfterSeconds: 120}}}}")).await;
        for topic in topics {
            cluster.create_topic(topic, 1).await;
        }
        Self { brokers: [cluster.client("broker-a").await, cluster.client("broker-b").await], cluster }
    }

    /// Returns once all have started.
    pub async fn consumers(&self, consumers: &[&str]) -> Jvm {
        let (scratch, jars, mut command) = (Scratch::new("consumers"), built("java-5.5"), Command::new("java"));
        let jars = jars.display();
        command.args(LIGHT_JVM).args(["-Xmx256m", "-Xlog:disable", "-Drocketmq.log.level=WARN"]);
        command.args([
            format!("-XX:SharedArchiveFile={jars}/classes.jsa"),
            format!("-Duser.home={}", scratch.path().display()),
        ]);
        command.args([
            "-cp",
            &format!("{jars}/driver.jar:{jars}/lib/*:{}", built("diagnosis-java").display()),
            "Consumers",
        ]);
        command.arg(self.cluster.name_server().to_string()).args(consumers).current_dir(scratch.path());
        let (process, input, output) = Process::spawn_piped(&mut command, &scratch.join("consumers.log"));
        let ready = tokio::task::spawn_blocking(|| {
            BufReader::new(output).lines().map_while(Result::ok).any(|it| it == "ready")
        });
        assert!(tokio::time::timeout(2 * TIMEOUT, ready).await.unwrap().unwrap(), "{}", process.log());
        Jvm { _process: process, _input: input, _scratch: scratch }
    }

    /// The body is also its key and its tag.
    pub async fn send(&self, broker: usize, topic: &str, body: &'static str, count: usize) {
        let send = async |_| {
            let id = format!("{:032X}", fastrand::u128(..));
            let text =
                properties::join([(properties::UNIQUE_KEY, &*id), (properties::KEYS, body), (properties::TAGS, body)]);
            self.brokers[broker].send(&SendMessage::new(topic, 0, &text), body).await.unwrap();
        };
        stream::iter(0..count).for_each_concurrent(100, send).await;
    }

    pub async fn text(&self, command: &str) -> String {
        self.cluster.run(&Vec::from_iter(command.split(' '))).await.output()
    }

    /// The last line that it prints.
    pub async fn value(&self, command: &str) -> Value {
        serde_json::from_str(self.text(&format!("{command} -o json")).await.lines().last().unwrap()).unwrap()
    }

    /// Waits until the group has findings of exactly these kinds, and returns its diagnosis.
    pub async fn expect(&self, group: &str, kinds: &[&str]) -> Value {
        eventually_within(2 * TIMEOUT, format!("{group} to have {kinds:?}"), async || {
            let outcome = self.cluster.run(&["group", "diagnose", group, "--max-wait", "10", "-o", "json"]).await;
            ensure!(outcome.succeeded(), "{}", outcome.stderr);
            let diagnosis: Value = serde_json::from_str(&outcome.stdout)?;
            let mut found = column(&diagnosis["findings"], "kind");
            found.sort_unstable();
            found.dedup();
            ensure!(found == kinds && diagnosis["gaps"] == Value::Array(Vec::new()), "{diagnosis}");
            println!("{group}: {}", diagnosis["findings"]);
            Ok(diagnosis)
        })
        .await
    }

    /// Waits until the newest message with this key is in this state with the group of its topic's name.
    pub async fn expect_state(&self, topic: &str, key: &str, state: &str) -> Value {
        eventually_within(2 * TIMEOUT, format!("{key} of {topic} to be {state}"), async || {
            let message = self.value(&format!("message {topic} --key {key} --count 1")).await;
            ensure!(column(&message["timeline"]["groups"], "state") == [state], "{message}");
            assert_eq!(message["passedBy"][topic] == true, state == "passed");
            Ok(message)
        })
        .await
    }
}

pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}
