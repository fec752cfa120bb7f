//! `gantry message`: finds stored messages by id, key or offset.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{ArgGroup, Args};
use gantry_model::consumer::MessageQueue;
use gantry_model::names::TOOLS_GROUP;
use gantry_model::record::{MessageId, Record, properties, records};
use gantry_protocol::header::{FindByKey, Pull};
use serde::Serialize;

use super::access::if_allowed;
use super::brokers::Broker;
use super::cluster::{Cluster, ClusterArgs};
use super::message::Message;
use super::time;
use crate::output::{Output, pairs};

#[derive(Args)]
#[command(group = ArgGroup::new("by").args(["id", "key", "offset"]).required(true))]
pub struct MessageArgs {
    /// The topic that the message was sent to
    topic: String,
    /// The id that its producer was given: the msgId or the offsetMsgId
    #[arg(long)]
    id: Option<String>,
    /// One of the keys that it was sent with
    #[arg(long)]
    key: Option<String>,
    /// With --key: stored at or after this time, such as 2026-01-31T09:00:00Z, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["id", "offset"])]
    since: Option<i64>,
    /// With --key: stored at or before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["id", "offset"])]
    until: Option<i64>,
    /// With --key: show at most this many, the newest
    #[arg(long, value_name = "N", default_value_t = 32, conflicts_with_all = ["id", "offset"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    count: u32,
    /// Its offset in the queue that --queue names
    #[arg(long, value_name = "N", requires = "queue", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    offset: Option<u64>,
    /// With --offset: the queue
    #[arg(long, value_name = "ID", conflicts_with_all = ["id", "key"])]
    queue: Option<u32>,
    /// With --offset: the queue's broker group, if the topic is on several
    #[arg(long, value_name = "NAME", conflicts_with_all = ["id", "key"])]
    broker: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Found<'a> {
    #[serde(flatten)]
    message: Message<'a>,
    /// Whether each group's committed offset is past it.
    passed_by: BTreeMap<String, bool>,
}

pub async fn run(args: MessageArgs) -> Result<()> {
    let cluster = Cluster::new(&args.cluster)?;
    let brokers = match args.offset {
        Some(_) => vec![Broker::one_of(&cluster, &args.topic, args.broker.as_deref()).await?],
        None => Broker::of(&cluster, &args.topic).await?,
    };
    let mut replies = Vec::new();
    for broker in &brokers {
        replies.push((broker, args.search(broker).await?));
    }
    let mut found = Vec::new();
    for (broker, bytes) in &replies {
        for record in records(bytes) {
            found.extend(Some((*broker, record?)).filter(|(_, record)| args.matches(record)));
        }
    }
    ensure!(!found.is_empty(), "no message of {} has {}; it may have expired", args.topic, args.sought());
    found.sort_by_key(|(_, record)| (record.store_timestamp, record.log_offset));

    for (index, (broker, record)) in found.iter().skip(found.len().saturating_sub(args.count as usize)).enumerate() {
        let message = Message::new(record, Some(&broker.name));
        let found = Found { message, passed_by: passed_by(broker, record).await? };
        args.output.show(&found, || format!("{}{}", if index == 0 { "" } else { "\n" }, found.text()))?;
    }
    Ok(())
}

impl MessageArgs {
    async fn search(&self, broker: &Broker<'_>) -> Result<Bytes> {
        if let (Some(queue), Some(offset)) = (self.queue, self.offset) {
            return at_offset(broker, &self.topic, queue, offset).await;
        }
        // A producer's id reads as an offset id too, so the address in one is never dialled.
        if let Some(id) = self.id.as_deref().and_then(MessageId::parse).filter(|id| id.log_offset <= i64::MAX as u64) {
            // What lies at that offset may be another topic's.
            let bytes = broker.ask(async |client| if_allowed(client.record_at(id.log_offset).await)).await?;
            let bytes = bytes.unwrap_or_default();
            if Record::parse(&bytes).is_ok_and(|record| record.id() == id) {
                return Ok(bytes);
            }
        }
        let find = FindByKey {
            topic: self.topic.clone(),
            key: self.id.as_ref().or(self.key.as_ref()).cloned().unwrap_or_default(),
            max_messages: self.count,
            from_time: self.since.unwrap_or(0),
            until_time: self.until.unwrap_or(i64::MAX),
            is_unique_key: Some(self.id.is_some()),
            index: None,
        };
        broker.ask(async |client| client.find_by_key(&find).await).await
    }

    /// Apache's brokers match by hash.
    fn matches(&self, record: &Record) -> bool {
        let has_key = |key: &String| record.property(properties::KEYS).unwrap_or_default().split(' ').any(|k| k == key);
        let has_id = |id: &String| {
            record.property(properties::UNIQUE_KEY) == Some(id) || MessageId::parse(id) == Some(record.id())
        };
        self.key.as_ref().is_none_or(has_key) && self.id.as_ref().is_none_or(has_id)
    }

    fn sought(&self) -> String {
        let when = if self.since.or(self.until).is_some() { " at that time" } else { "" };
        match (&self.id, &self.key) {
            (Some(id), _) => format!("the id {id}"),
            (_, Some(key)) => format!("the key {key}{when}"),
            _ => "that offset".into(),
        }
    }
}

async fn at_offset(broker: &Broker<'_>, topic: &str, queue: u32, offset: u64) -> Result<Bytes> {
    let pull = Pull { max_messages: 1, ..Pull::new(TOOLS_GROUP, topic, queue, offset) };
    let pulled = broker.ask(async |client| client.pull(&pull).await).await?;
    let (first, end) = (pulled.position.min_offset, pulled.position.max_offset);
    ensure!(first < end, "queue {queue} of {topic} on {} is empty", broker.name);
    let is_there = Record::parse(&pulled.body).is_ok_and(|record| record.queue_offset == offset);
    ensure!(is_there, "queue {queue} of {topic} on {} holds offsets {first} to {}, not {offset}", broker.name, end - 1);
    Ok(pulled.body)
}

async fn passed_by(broker: &Broker<'_>, record: &Record<'_>) -> Result<BTreeMap<String, bool>> {
    let queue =
        MessageQueue { broker_name: broker.name.clone(), queue_id: record.queue_id, topic: record.topic.into() };
    let mut passed = BTreeMap::new();
    for group in broker.ask(async |client| client.groups_of(record.topic).await).await? {
        let progress = broker.ask(async |client| if_allowed(client.progress(&group, Some(record.topic)).await)).await?;
        let progress = progress.unwrap_or_default();
        if let Some(progress) = progress.offset_table.0.get(&queue).filter(|_| group != TOOLS_GROUP) {
            passed.insert(group, progress.consumer_offset > record.queue_offset);
        }
    }
    Ok(passed)
}

impl Found<'_> {
    fn text(&self) -> String {
        let groups = |passed: bool| {
            let named = self.passed_by.iter().filter(|group| *group.1 == passed).map(|group| group.0.as_str());
            named.collect::<Vec<_>>().join(", ")
        };
        let readers = [("Passed by", groups(true)), ("Awaited by", groups(false))];
        pairs(self.message.details().into_iter().chain(readers).chain([("Body", self.message.body())]))
    }
}
