//! Reads a group's dead letters: all that it has, or those that have been neither replayed nor discarded.

use std::collections::VecDeque;

use gantry_model::dead_letters::{DeadLetterQueue, OffsetSet};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::record::{Record, properties};
use gantry_protocol::RemotingClient;
use gantry_protocol::header::Pull;
use schemars::JsonSchema;
use serde::Serialize;

use super::ConsumerGroup;
use crate::broker_group::BrokerGroup;
use crate::browse::{MAX_LIMIT, MAX_PAGE_BYTES};
use crate::cursor::Cursor;
use crate::error::Result;
use crate::message::{self, StoredMessage};

/// The pulls that one page may take. A page for which few letters match can therefore be short, or empty.
const PULLS_PER_PAGE: usize = 300;

/// Which dead letters are meant. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Each is a `msgId`, or a letter's own `offsetMsgId`.
    pub ids: Vec<String>,
    /// The topic that the message was first sent to.
    pub topic: Option<String>,
    /// When the group gave the message up, in milliseconds since 1970. Both ends count.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Only this many, the oldest of each broker group first.
    pub most: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    /// The topic that the message was first sent to.
    pub original_topic: Option<String>,
    /// It has been replayed or discarded.
    pub is_handled: bool,
    #[serde(flatten)]
    pub message: StoredMessage,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterPage {
    /// The oldest of each broker group first.
    pub letters: Vec<DeadLetter>,
    /// Where the next page begins, if there may be more.
    pub next: Option<Cursor>,
    /// All of the group's dead letters that are not handled, whatever was chosen.
    pub total: u64,
}

/// One queue of the dead-letter topic.
#[derive(Clone)]
pub(super) struct Source<'a> {
    pub broker: &'a BrokerGroup<'a>,
    pub queue: DeadLetterQueue,
    /// Apache's brokers and earlier releases can note only that all letters up to some offset are handled.
    pub marks_single_letters: bool,
}

/// Reads queue by queue. Each queue's end is fixed, so a letter that dies again is not met twice.
pub struct DeadLetters<'a> {
    topic: String,
    with_handled: bool,
    /// The start of each one's offsets moves on as it is read.
    pub(super) unread: VecDeque<Source<'a>>,
}

impl Choice {
    pub(super) fn includes(&self, record: &Record) -> bool {
        let is_named = |id: &String| self.names(id, record);
        (self.since.unwrap_or(i64::MIN)..=self.until.unwrap_or(i64::MAX)).contains(&record.store_timestamp)
            && self.topic.as_deref().is_none_or(|topic| record.property(properties::RETRY_TOPIC) == Some(topic))
            && (self.ids.is_empty() || self.ids.iter().any(is_named))
    }

    pub(super) fn names(&self, id: &str, record: &Record) -> bool {
        id == message::id_of(record) || id.eq_ignore_ascii_case(&record.id().to_string())
    }
}

impl<'a> DeadLetters<'a> {
    pub(super) fn of(group: &str, with_handled: bool, sources: impl IntoIterator<Item = Source<'a>>) -> Self {
        Self { topic: names::dead_letter_topic(group), with_handled, unread: sources.into_iter().collect() }
    }

    /// How many have yet to be read.
    pub fn remaining(&self) -> u64 {
        let left = |DeadLetterQueue { offsets, handled, .. }: &DeadLetterQueue| {
            let passed_over = handled.count_below(offsets.end).saturating_sub(handled.count_below(offsets.start));
            offsets.end.saturating_sub(offsets.start) - if self.with_handled { 0 } else { passed_over }
        };
        self.unread.iter().map(|source| left(&source.queue)).sum()
    }

    /// Passes over the letters from before `since`, without reading them.
    pub async fn skip_before(&mut self, since: Option<i64>) -> Result<()> {
        let (Some(since), topic) = (since, &self.topic) else { return Ok(()) };
        for Source { broker, queue, .. } in &mut self.unread {
            let first = broker.ask(async |client| client.offset_at_time(topic, queue.queue_id, since).await).await?;
            queue.offsets.start = queue.offsets.start.max(first);
        }
        Ok(())
    }

    /// Those of the next few letters that `choice` includes, which may be none. `None` once all have been read.
    pub async fn next(&mut self, choice: &Choice) -> Result<Option<Vec<DeadLetter>>> {
        while let Some(Source { broker, queue, .. }) = self.unread.front_mut() {
            let DeadLetterQueue { queue_id, offsets, handled } = queue;
            let from = if self.with_handled { offsets.start } else { handled.next_absent(offsets.start) };
            if from < offsets.end {
                let max_messages = (offsets.end - from).min(32) as u32;
                let pull = Pull { max_messages, ..Pull::new(TOOLS_GROUP, &self.topic, *queue_id, from) };
                let (pulled, mut letters) = (broker.ask(async |client| client.pull(&pull).await).await?, Vec::new());
                let mut is_past = pulled.position.next_offset <= from;
                for record in pulled.records() {
                    let record = record?;
                    let is_handled = handled.contains(record.queue_offset.0);
                    is_past |= choice.until.is_some_and(|until| record.store_timestamp > until);
                    if (self.with_handled || !is_handled) && choice.includes(&record) {
                        let original_topic = record.property(properties::RETRY_TOPIC).map(str::to_owned);
                        let message = StoredMessage::new(&broker.name, &record);
                        letters.push(DeadLetter { original_topic, is_handled, message });
                    }
                }
                offsets.start = if is_past { offsets.end } else { pulled.position.next_offset };
                return Ok(Some(letters));
            }
            self.unread.pop_front();
        }
        Ok(None)
    }
}

impl<'a> ConsumerGroup<'a> {
    pub async fn dead_letters(&self, with_handled: bool) -> Result<DeadLetters<'a>> {
        let mut sources = Vec::new();
        for broker in self.brokers {
            let told = broker.ask(async |client| client.dead_letter_queues(self.name).await).await?;
            let marks_single_letters = told.is_some();
            let queues = match told {
                Some(queues) => queues,
                None => self.dead_letter_queues_by_offset(broker).await?,
            };
            sources.extend(queues.into_iter().map(|queue| Source { broker, queue, marks_single_letters }));
        }
        Ok(DeadLetters::of(self.name, with_handled, sources))
    }

    /// Those that have been neither replayed nor discarded.
    pub async fn dead_letter_count(&self) -> Result<u64> {
        Ok(self.dead_letters(false).await?.remaining())
    }

    /// It does not heed [`Choice::most`].
    pub async fn dead_letter_page(
        &self,
        choice: &Choice,
        with_handled: bool,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<DeadLetterPage> {
        let (mut reader, mut cursor) = (self.dead_letters(with_handled).await?, after.cloned().unwrap_or_default());
        let total = reader.unread.iter().map(|source| source.queue.unhandled()).sum();
        for Source { broker, queue, .. } in &mut reader.unread {
            queue.offsets.start = queue.offsets.start.max(cursor.get(&broker.name, queue.queue_id));
            cursor.set(&broker.name, queue.queue_id, queue.offsets.end);
        }
        reader.skip_before(choice.since).await?;
        let (mut letters, mut bytes, mut left_over) = (Vec::new(), 0, None);
        'pulls: for _ in 0..PULLS_PER_PAGE {
            let Some(read) = reader.next(choice).await? else { break };
            for letter in read {
                bytes += letter.message.size();
                if letters.len() == limit.clamp(1, MAX_LIMIT) || (bytes > MAX_PAGE_BYTES && !letters.is_empty()) {
                    left_over = Some(letter.message);
                    break 'pulls;
                }
                letters.push(letter);
            }
        }
        reader.unread.iter().for_each(|it| cursor.set(&it.broker.name, it.queue.queue_id, it.queue.offsets.start));
        if let Some((broker, record)) = left_over.as_ref().map(|message| (&message.broker_name, message.record())) {
            cursor.set(broker, record.queue_id, record.queue_offset.0);
        }
        Ok(DeadLetterPage { letters, next: (left_over.is_some() || reader.remaining() > 0).then_some(cursor), total })
    }

    /// From a broker that knows only the offset of the tools' group in the dead-letter topic.
    async fn dead_letter_queues_by_offset(&self, broker: &BrokerGroup<'_>) -> Result<Vec<DeadLetterQueue>> {
        let (topic, mut queues) = (names::dead_letter_topic(self.name), Vec::new());
        let shares = self.cluster.route(&topic).await?.unwrap_or_default().queue_datas;
        for queue_id in 0..shares.iter().find(|it| it.broker_name == broker.name).map_or(0, |it| it.read_queue_nums) {
            let describe = async |client: &RemotingClient| {
                let replayed = client.committed_offset(TOOLS_GROUP, &topic, queue_id).await?.unwrap_or(0);
                let offsets = client.min_offset(&topic, queue_id).await?..client.max_offset(&topic, queue_id).await?;
                Ok(DeadLetterQueue { queue_id, handled: OffsetSet::below(replayed.max(offsets.start)), offsets })
            };
            queues.push(broker.ask(describe).await?);
        }
        Ok(queues)
    }
}
