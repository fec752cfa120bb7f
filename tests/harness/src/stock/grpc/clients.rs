//! The producers and consumers in a driver. An error is one that the client gave to its application.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::program::{Language, Program, Report};
use crate::{TIMEOUT, eventually, eventually_within};

/// Starts clients of one language. They and those of its clones share one process, which starts with the first.
#[derive(Clone)]
pub struct GrpcClients {
    pub language: Language,
    options: Value,
    prefix: Vec<String>,
    authority: Option<PathBuf>,
    program: Arc<OnceLock<Arc<Program>>>,
}

/// What a consumer reads.
#[derive(Clone, Copy, Serialize)]
pub struct Subscribe<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    pub filter: &'a str,
    pub sql: bool,
}

/// A message to send. `tests/clients/grpc/README.md` lists the properties that steer a driver.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub body: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub message_group: Option<String>,
    /// In milliseconds since 1970.
    pub deliver_at: Option<u64>,
    pub transactional: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    pub message_id: String,
    pub recall_handle: String,
    #[serde(skip)]
    command: u64,
}

/// A message that a consumer or a transaction checker was given.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub message_id: String,
    pub topic: String,
    pub body: String,
    pub tag: Option<String>,
    pub keys: BTreeSet<String>,
    pub properties: BTreeMap<String, String>,
    pub message_group: Option<String>,
    pub attempt: u32,
    #[serde(skip, default = "SystemTime::now")]
    pub time: SystemTime,
    /// The receive that returned it, and its place in that.
    #[serde(skip)]
    origin: (u64, usize),
}

#[derive(Clone)]
struct Client {
    program: Arc<Program>,
    id: u64,
}

#[derive(Clone)]
pub struct Producer {
    client: Client,
    topic: String,
}

pub struct PushConsumer(Client);

pub struct SimpleConsumer(Client);

impl<'a> Subscribe<'a> {
    pub fn new(topic: &'a str, group: &'a str) -> Self {
        Self { topic, group, filter: "*", sql: false }
    }
}

impl Message {
    pub fn new(body: impl ToString) -> Self {
        Self { body: body.to_string(), ..Self::default() }
    }

    pub fn with(mut self, property: &str, value: impl ToString) -> Self {
        self.properties.insert(property.into(), value.to_string());
        self
    }

    pub fn tagged(self, tag: &str) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    pub fn in_group(self, message_group: impl ToString) -> Self {
        Self { message_group: Some(message_group.to_string()), ..self }
    }

    /// The Python client keeps whole seconds only, so this does too.
    pub fn due_at(self, time: SystemTime) -> Self {
        Self { deliver_at: Some(time.duration_since(UNIX_EPOCH).unwrap().as_secs() * 1000), ..self }
    }

    pub fn in_transaction(self) -> Self {
        Self { transactional: true, ..self }
    }
}

impl GrpcClients {
    pub fn new(language: Language, endpoints: impl ToString) -> Self {
        let options = json!({"endpoints": endpoints.to_string()});
        Self { language, options, prefix: Vec::new(), authority: None, program: Arc::default() }
    }

    /// Runs a new driver through a command such as `nsenter --net=PATH`, which must keep the working directory.
    pub fn with_prefix(self, prefix: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { prefix: prefix.into_iter().map(Into::into).collect(), ..self.in_new_process() }
    }

    /// Has a new driver check servers against this file. Java checks nothing.
    pub fn trusting(self, authority: PathBuf) -> Self {
        Self { authority: Some(authority), ..self.in_new_process() }
    }

    /// The process is killed when these clients, their clones and all that they started are dropped.
    pub fn in_new_process(&self) -> Self {
        Self { program: Arc::default(), ..self.clone() }
    }

    pub fn as_user(&self, access_key: &str, secret_key: &str) -> Self {
        self.with("user", access_key).with("secret", secret_key)
    }

    /// By default only Java uses TLS.
    pub fn with_tls(&self, is_on: bool) -> Self {
        self.with("tls", is_on)
    }

    /// Only Java's driver takes it.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        self.with("namespace", namespace)
    }

    fn with(&self, option: &str, value: impl Into<Value>) -> Self {
        let mut changed = self.clone();
        changed.options[option] = value.into();
        changed
    }

    pub async fn producer(&self, topic: &str) -> Result<Producer> {
        Ok(Producer { client: self.start("producer", json!({"topic": topic})).await?, topic: topic.into() })
    }

    pub async fn push_consumer(&self, what: Subscribe<'_>) -> Result<PushConsumer> {
        self.start("push", json!(what)).await.map(PushConsumer)
    }

    /// Its receives wait for 5 s, the least that Apache's proxy allows.
    pub async fn simple_consumer(&self, what: Subscribe<'_>) -> Result<SimpleConsumer> {
        self.with("seconds", 5).start("simple", json!(what)).await.map(SimpleConsumer)
    }

    /// The clients' own log, which is the only place where a push consumer tells of a refusal.
    pub fn log(&self) -> String {
        self.program().log()
    }

    fn program(&self) -> &Arc<Program> {
        self.program.get_or_init(|| Program::start(self.language, &self.prefix, self.authority.as_deref()).into())
    }

    async fn start(&self, call: &str, mut fields: Value) -> Result<Client> {
        fields.as_object_mut().unwrap().extend(self.options.as_object().unwrap().clone());
        let id = answer(call, self.program().ask(call, fields)).await?.id;
        Ok(Client { program: self.program().clone(), id })
    }
}

async fn answer(call: &str, answer: oneshot::Receiver<Report>) -> Result<Report> {
    let report = tokio::time::timeout(2 * TIMEOUT, answer).await.unwrap_or_else(|_| panic!("{call} did not return"));
    let report = report.unwrap_or_else(|_| panic!("the driver ended during {call}"));
    report.result()?;
    Ok(report)
}

impl Client {
    async fn call(&self, call: &str, mut fields: Value) -> Result<Report> {
        fields["target"] = self.id.into();
        answer(call, self.program.ask(call, fields)).await
    }

    fn given(&self, skipped: usize) -> Vec<Delivery> {
        let read = |report: Report| Delivery::read(report.message.as_ref().unwrap(), &report, 0);
        self.program.messages(self.id, skipped).into_iter().map(read).collect()
    }
}

impl Delivery {
    fn read(fields: &Value, report: &Report, index: usize) -> Self {
        Self { time: report.time(), origin: (report.id, index), ..Self::deserialize(fields).unwrap() }
    }
}

impl Producer {
    pub async fn send(&self, message: Message) -> Result<Sent> {
        let report = answer("send", self.begin_send(&message)).await?;
        Ok(Sent { command: report.id, ..Sent::deserialize(report.result()?).unwrap() })
    }

    pub(super) fn begin_send(&self, message: &Message) -> oneshot::Receiver<Report> {
        let mut fields = json!(message);
        (fields["target"], fields["topic"]) = (self.client.id.into(), self.topic.as_str().into());
        self.client.program.ask("send", fields)
    }

    pub async fn commit(&self, sent: &Sent) -> Result<()> {
        Client { id: sent.command, ..self.client.clone() }.call("commit", json!({})).await.map(drop)
    }

    pub async fn roll_back(&self, sent: &Sent) -> Result<()> {
        Client { id: sent.command, ..self.client.clone() }.call("rollback", json!({})).await.map(drop)
    }

    /// Returns the id of the recalled message.
    pub async fn recall(&self, sent: &Sent) -> Result<String> {
        let report = self.client.call("recall", json!({"topic": self.topic, "handle": sent.recall_handle})).await?;
        Ok(String::deserialize(report.result()?).unwrap())
    }

    /// The messages of the transactions that the broker has asked about.
    pub fn checks(&self) -> Vec<Delivery> {
        self.client.given(0)
    }

    pub async fn close(self) -> Result<()> {
        self.client.call("close", json!({})).await.map(drop)
    }
}

impl PushConsumer {
    /// In the order in which the listener was called.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries_after(0)
    }

    pub(super) fn deliveries_after(&self, skipped: usize) -> Vec<Delivery> {
        self.0.given(skipped)
    }

    /// Waits for `count` different bodies in all, and returns every delivery.
    pub async fn wait_for(&self, count: usize) -> Vec<Delivery> {
        eventually(format!("{count} messages"), async || {
            let deliveries = self.deliveries();
            let bodies: BTreeSet<_> = deliveries.iter().map(|got| format!("{:.40}", got.body)).collect();
            ensure!(bodies.len() >= count, "got {bodies:?}");
            Ok(deliveries)
        })
        .await
    }

    pub async fn close(&self) -> Result<()> {
        self.0.call("close", json!({})).await.map(drop)
    }
}

impl SimpleConsumer {
    /// One call, which may return nothing. The Python client keeps whole seconds only.
    pub async fn receive(&self, count: usize, invisible: Duration) -> Result<Vec<Delivery>> {
        let report = self.0.call("receive", json!({"count": count, "seconds": invisible.as_secs()})).await?;
        let messages = report.result()?.as_array().unwrap().iter().enumerate();
        Ok(messages.map(|(index, fields)| Delivery::read(fields, &report, index)).collect())
    }

    /// Receives until it has `count` messages. No call may fail.
    pub async fn take(&self, count: usize, invisible: Duration) -> Vec<Delivery> {
        let mut all = Vec::new();
        eventually_within(TIMEOUT, format!("{count} messages"), async || {
            all.extend(self.receive(count - all.len(), invisible).await.expect("a receive failed"));
            ensure!(all.len() >= count, "got {}", all.len());
            Ok(())
        })
        .await;
        all
    }

    pub async fn ack(&self, message: &Delivery) -> Result<()> {
        self.0.call("ack", json!({"batch": message.origin.0, "index": message.origin.1})).await.map(drop)
    }

    pub async fn change_invisible(&self, message: &Delivery, invisible: Duration) -> Result<()> {
        let (batch, index) = message.origin;
        self.0.call("change", json!({"batch": batch, "index": index, "seconds": invisible.as_secs()})).await.map(drop)
    }

    pub async fn close(&self) -> Result<()> {
        self.0.call("close", json!({})).await.map(drop)
    }
}
