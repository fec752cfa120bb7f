//! Finds messages by id, key or offset, and tells what has become of each.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::diagnosis::{Scope, WaitingKind, WaitingQuery};
use gantry_model::names::TOOLS_GROUP;
use gantry_model::record::{MessageId, Record, properties, records};
use gantry_model::{LogOffset, QueueOffset, now_millis};
use gantry_protocol::RemotingClient;
use gantry_protocol::code::response;
use gantry_protocol::header::{FindByKey, Pull};

use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
use crate::error::{Error, Result, if_allowed};
use crate::message::{TIMER_TOPIC, due_of};
use crate::timeline::{self, GroupState, Timeline};

const TIMELINES_AT_ONCE: usize = 32;

/// Times are in milliseconds since 1970.
pub enum Query {
    /// The `msgId` or the `offsetMsgId`.
    Id(String),
    Key {
        key: String,
        since: Option<i64>,
        until: Option<i64>,
    },
    /// `broker` can be left out if the topic is on one broker group.
    Offset {
        broker: Option<String>,
        queue: u32,
        offset: u64,
    },
}

pub struct Found {
    pub broker_name: String,
    /// The stored record, for [`Record::parse`].
    pub record: Bytes,
    pub timeline: Timeline,
}

impl Found {
    /// Whether each consumer group has gone past it, without its filter or a failure in the way.
    pub fn passed_by(&self) -> BTreeMap<String, bool> {
        let known = self.timeline.groups.iter().filter(|outcome| outcome.state != GroupState::Unknown);
        known.map(|outcome| (outcome.group.clone(), outcome.state == GroupState::Passed)).collect()
    }
}

/// The newest `count` matches, oldest first, with those that still wait for their time or a commit. Fails if there is none.
pub async fn find(cluster: &Cluster, topic: &str, query: &Query, count: u32) -> Result<Vec<Found>> {
    let brokers = match query {
        Query::Offset { broker, .. } => vec![BrokerGroup::one_of(cluster, topic, broker.as_deref()).await?],
        _ => BrokerGroup::of(cluster, topic).await?,
    };
    let (mut replies, mut has_all_waiting) = (Vec::new(), true);
    for broker in &brokers {
        // In this order, a timer that comes due in between is found twice rather than not at all.
        let waiting = query.search_waiting(broker, topic, count).await?;
        has_all_waiting &= waiting.is_some();
        replies.extend(waiting.into_iter().flatten().map(|bytes| (broker, bytes)));
        replies.push((broker, query.search(broker, topic, count).await?));
    }
    let mut matches = Vec::new();
    for (broker, bytes) in &replies {
        for record in records(bytes) {
            let record = record?;
            matches.extend(query.matches(&record).then_some((*broker, bytes.slice_ref(record.bytes), record)));
        }
    }
    if matches.is_empty() {
        let why = match query {
            Query::Id(id) if was_recalled(&brokers, topic, id).await => {
                "it was recalled or cancelled before it was due"
            }
            Query::Id(_) => "it may have been recalled or rolled back, or have expired",
            Query::Offset { .. } => "it may have expired",
            _ if has_all_waiting => {
                "none is waiting either, so it may have been recalled or rolled back, or have expired"
            }
            _ => "it may have expired, or still wait for its time or a commit, which these brokers cannot tell by key",
        };
        return Err(Error::NoSuchMessage(format!("no message of {topic} has {}; {why}", query.describe())));
    }
    matches.sort_by_key(|(.., record)| (record.store_timestamp, record.log_offset));
    let follow = async |(broker, stored, record): (&BrokerGroup<'_>, Bytes, Record<'_>)| {
        let timeline = timeline::of(cluster, &broker.name, &record).await?;
        Ok(Found { broker_name: broker.name.clone(), record: stored, timeline })
    };
    let newest = matches.split_off(matches.len().saturating_sub(count as usize));
    stream::iter(newest).map(follow).buffered(TIMELINES_AT_ONCE).try_collect().await
}

impl Query {
    async fn search(&self, broker: &BrokerGroup<'_>, topic: &str, count: u32) -> Result<Bytes> {
        let (key, since, until) = match self {
            Self::Offset { queue, offset, .. } => return at_offset(broker, topic, *queue, *offset).await,
            Self::Key { key, since, until } => (key, *since, *until),
            Self::Id(id) => match at_offset_id(broker, id).await? {
                Some(bytes) => return Ok(bytes),
                None => (id, None, None),
            },
        };
        let find = FindByKey {
            topic: topic.into(),
            key: key.clone(),
            max_messages: count,
            from_time: since.unwrap_or(0),
            until_time: until.unwrap_or(i64::MAX),
            is_unique_key: Some(matches!(self, Self::Id(_))),
            index: None,
        };
        broker.ask(async |client| client.find_by_key(&find).await).await
    }

    /// The timers and half messages that have the key. `None` if the broker cannot tell. An id finds them by itself.
    async fn search_waiting(&self, broker: &BrokerGroup<'_>, topic: &str, count: u32) -> Result<Option<Vec<Bytes>>> {
        let Self::Key { key, since, until } = self else { return Ok(Some(Vec::new())) };
        let (times, mut found) = (since.unwrap_or(0)..=until.unwrap_or(i64::MAX), Vec::new());
        for kind in [WaitingKind::Timer, WaitingKind::Transaction] {
            let scope = Scope { topic: Some(topic.into()), group: None };
            let query = WaitingQuery { kind, scope, key: Some(key.clone()), ..WaitingQuery::default() };
            let list = async |client: &RemotingClient| match client.list_waiting(&query).await {
                Err(error) if error.code() == Some(response::NOT_SUPPORTED) => Ok(None),
                outcome => outcome.map(Some),
            };
            let Some(page) = broker.ask(list).await? else { return Ok(None) };
            for message in page.messages.iter().rev().filter(|it| times.contains(&it.stored_at)).take(count as usize) {
                found.extend(at_offset_id(broker, &message.offset_msg_id).await?);
            }
        }
        Ok(Some(found))
    }

    /// Apache's brokers match by hash.
    fn matches(&self, record: &Record) -> bool {
        match self {
            Self::Id(id) => {
                record.property(properties::UNIQUE_KEY) == Some(id) || MessageId::parse(id) == Some(record.id())
            }
            Self::Key { key, .. } => record.property(properties::KEYS).unwrap_or_default().split(' ').any(|k| k == key),
            Self::Offset { .. } => true,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Id(id) => format!("the id {id}"),
            Self::Key { key, since: None, until: None } => format!("the key {key}"),
            Self::Key { key, .. } => format!("the key {key} at that time"),
            Self::Offset { .. } => "that offset".into(),
        }
    }
}

/// For an id that found nothing. It would have found a timer that still waits, so one that is not due was recalled.
/// Only an administrator may look.
async fn was_recalled(brokers: &[BrokerGroup<'_>], topic: &str, id: &str) -> bool {
    let is_ahead =
        |timer: Record| timer.property(properties::REAL_TOPIC) == Some(topic) && due_of(&timer) > Some(now_millis());
    let by_key = Query::Key { key: id.to_owned(), since: None, until: None };
    for broker in brokers {
        let timers = by_key.search(broker, TIMER_TOPIC, 32).await.unwrap_or_default();
        if records(&timers).map_while(Result::ok).any(is_ahead) {
            return true;
        }
    }
    false
}

/// A producer's id reads as an offset id too, so the address in one is never dialled.
async fn at_offset_id(broker: &BrokerGroup<'_>, id: &str) -> Result<Option<Bytes>> {
    let Some(id) = MessageId::parse(id).filter(|id| id.log_offset <= LogOffset(i64::MAX as u64)) else {
        return Ok(None);
    };
    // What lies at that offset may be another topic's.
    let bytes = broker.ask(async |client| if_allowed(client.record_at(id.log_offset.0).await)).await?;
    Ok(bytes.filter(|bytes| Record::parse(bytes).is_ok_and(|record| record.id() == id)))
}

async fn at_offset(broker: &BrokerGroup<'_>, topic: &str, queue: u32, offset: u64) -> Result<Bytes> {
    let pull = Pull { max_messages: 1, ..Pull::new(TOOLS_GROUP, topic, queue, offset) };
    let pulled = broker.ask(async |client| client.pull(&pull).await).await?;
    let (first, end) = (pulled.position.min_offset, pulled.position.max_offset);
    let problem = match Record::parse(&pulled.body) {
        _ if first >= end => "is empty".to_owned(),
        Ok(record) if record.queue_offset == QueueOffset(offset) => return Ok(pulled.body),
        _ => format!("holds offsets {first} to {}, not {offset}", end - 1),
    };
    Err(Error::NoSuchMessage(format!("queue {queue} of {topic} on {} {problem}", broker.name)))
}
