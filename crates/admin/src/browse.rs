//! Reads a topic page by page, with its queues merged by the time of storing. It commits nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_protocol::header::Pull;
use gantry_protocol::{ClientError, RemotingClient};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
pub use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::message::StoredMessage;
use crate::partial::{Missing, ask_each};

pub const MAX_LIMIT: usize = 500;
/// A page has fewer messages rather than more bytes than this, but at least one.
pub(crate) const MAX_PAGE_BYTES: usize = 8 << 20;
const QUEUES_AT_ONCE: usize = 4;

pub struct Browse {
    pub topic: String,
    /// Only this broker group.
    pub broker: Option<String>,
    /// Only the queue with this id.
    pub queue: Option<u32>,
    pub start: Start,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub enum Start {
    /// The page ends with the newest message.
    Newest,
    Oldest,
    /// The first message stored at or after this time, in milliseconds since 1970.
    Time(i64),
    /// It needs `queue`, and `broker` if the topic is on several.
    Offset(u64),
    After(Cursor),
    Before(Cursor),
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "MessagePage")]
pub struct Page {
    /// Oldest first.
    pub messages: Vec<StoredMessage>,
    /// Where the page before this one ends, if there is one.
    pub older: Option<Cursor>,
    /// Where the next page begins, if there is one.
    pub newer: Option<Cursor>,
    pub missing: Vec<Missing>,
}

struct Queue<'a> {
    broker: &'a BrokerGroup<'a>,
    id: u32,
    offsets: Range<u64>,
}

pub async fn page(cluster: &Cluster, browse: &Browse) -> Result<Page> {
    let Browse { topic, start, .. } = browse;
    names::check_topic(topic)?;
    let mut groups = cluster.route(topic).await?.ok_or_else(|| Error::NoSuchTopic(topic.clone()))?.broker_datas;
    let choices = groups.iter().map(|group| group.broker_name.clone()).collect();
    groups.retain(|group| browse.broker.as_ref().is_none_or(|name| *name == group.broker_name));
    let is_offset = matches!(start, Start::Offset(_));
    if is_offset && browse.queue.is_none() {
        return Err(Error::Invalid("an offset is a place in one queue, so name the queue too".into()));
    }
    if (browse.broker.is_some() || is_offset) && groups.len() != 1 {
        return Err(Error::BrokerGroupNeeded { topic: topic.clone(), choices });
    }
    let stats = ask_each(cluster, &groups, async |client| client.topic_stats(topic).await).await?;
    let (brokers, mut queues) = (BrokerGroup::listed(cluster, groups), Vec::new());
    for (name, stats) in &stats.given {
        let Some(broker) = brokers.iter().find(|broker| broker.name == *name) else { continue };
        let all = stats.offset_table.0.iter().filter(|(queue, _)| browse.queue.is_none_or(|id| id == queue.queue_id));
        queues.extend(all.map(|(queue, it)| Queue {
            broker,
            id: queue.queue_id,
            offsets: it.min_offset..it.max_offset,
        }));
    }
    if let (true, Some((broker, stats))) = (queues.is_empty(), stats.given.first()) {
        return Err(Error::NoSuchQueue {
            topic: topic.clone(),
            count: stats.offset_table.0.len(),
            broker: broker.clone(),
        });
    }

    let is_backwards = matches!(start, Start::Newest | Start::Before(_));
    let nearest = Mutex::new(Nearest::new(browse.limit.clamp(1, MAX_LIMIT), is_backwards));
    let reads = stream::iter(&queues).map(|queue| {
        let nearest = &nearest;
        queue.broker.ask(async move |client| queue.read(client, browse, nearest).await)
    });
    let places: Vec<u64> = reads.buffered(QUEUES_AT_ONCE).try_collect().await?;
    let messages = nearest.into_inner().into_messages();

    // A cursor keeps what it says of broker groups that are missing for now.
    let earlier =
        if let Start::After(cursor) | Start::Before(cursor) = start { cursor.clone() } else { Cursor::default() };
    let (mut older, mut newer, mut has_older, mut has_newer) = (earlier.clone(), earlier, false, false);
    let records: Vec<_> = messages.iter().map(|message| (&message.broker_name, message.record())).collect();
    for (queue, place) in queues.iter().zip(places) {
        let shown = records.iter().filter(|(broker, it)| (*broker, it.queue_id) == (&queue.broker.name, queue.id));
        let shown = shown.map(|(_, record)| record.queue_offset.0);
        let (from, to) = shown.fold((place, place), |(from, to), offset| (from.min(offset), to.max(offset + 1)));
        (has_older, has_newer) = (has_older || from > queue.offsets.start, has_newer || to < queue.offsets.end);
        older.set(&queue.broker.name, queue.id, from);
        newer.set(&queue.broker.name, queue.id, to);
    }
    drop(records);
    Ok(Page { messages, older: has_older.then_some(older), newer: has_newer.then_some(newer), missing: stats.missing })
}

impl Queue<'_> {
    /// Offers the messages that could be on the page. Returns the place that the page starts from.
    async fn read(
        &self,
        client: &RemotingClient,
        browse: &Browse,
        nearest: &Mutex<Nearest>,
    ) -> Result<u64, ClientError> {
        let Range { start: first, end } = self.offsets;
        let place = match &browse.start {
            _ if first >= end => return Ok(end),
            Start::Oldest => first,
            Start::Newest => end,
            Start::Time(time) => client.offset_at_time(&browse.topic, self.id, *time).await?,
            Start::Offset(offset) => *offset,
            Start::After(cursor) | Start::Before(cursor) => cursor.get(&self.broker.name, self.id),
        };
        let (place, (limit, is_backwards)) = (place.clamp(first, end), nearest.lock().shape());
        let Range { start: mut next, end } = match is_backwards {
            true => place.saturating_sub(limit).max(first)..place,
            false => place..end.min(place.saturating_add(limit)),
        };
        while next < end {
            let max_messages = (end - next).min(32) as u32;
            let pulled =
                client.pull(&Pull { max_messages, ..Pull::new(TOOLS_GROUP, &browse.topic, self.id, next) }).await?;
            let mut is_wanted = true;
            for record in pulled.records().map_while(Result::ok).filter(|record| record.queue_offset.0 < end) {
                is_wanted = nearest.lock().offer(StoredMessage::new(&self.broker.name, &record));
            }
            // Forwards, all that follow a message which is too far away are so too.
            if pulled.position.next_offset <= next || !(is_wanted || is_backwards) {
                break;
            }
            next = pulled.position.next_offset;
        }
        Ok(place)
    }
}

/// The time of storing, the broker group and the log offset.
type Key = (i64, String, u64);

/// Keeps those of the messages offered that are nearest to where the page starts.
struct Nearest {
    limit: usize,
    is_backwards: bool,
    kept: BTreeMap<Key, StoredMessage>,
    bytes: usize,
    /// The nearest that was dropped. To keep one beyond it would leave a hole in the page.
    dropped: Option<Key>,
}

impl Nearest {
    fn new(limit: usize, is_backwards: bool) -> Self {
        Self { limit, is_backwards, kept: BTreeMap::new(), bytes: 0, dropped: None }
    }

    fn shape(&self) -> (u64, bool) {
        (self.limit as u64, self.is_backwards)
    }

    /// Returns whether it is kept, for now.
    fn offer(&mut self, message: StoredMessage) -> bool {
        let record = message.record();
        let key = (record.store_timestamp, message.broker_name.clone(), record.log_offset.0);
        if self
            .dropped
            .as_ref()
            .is_some_and(|dropped| if self.is_backwards { key <= *dropped } else { key >= *dropped })
        {
            return false;
        }
        self.bytes += message.size();
        self.bytes -= self.kept.insert(key.clone(), message).map_or(0, |repeated| repeated.size());
        while self.kept.len() > self.limit || (self.bytes > MAX_PAGE_BYTES && self.kept.len() > 1) {
            let farthest = if self.is_backwards { self.kept.pop_first() } else { self.kept.pop_last() };
            let Some((key, message)) = farthest else { break };
            (self.bytes, self.dropped) = (self.bytes - message.size(), Some(key));
        }
        self.kept.contains_key(&key)
    }

    fn into_messages(self) -> Vec<StoredMessage> {
        self.kept.into_values().collect()
    }
}
