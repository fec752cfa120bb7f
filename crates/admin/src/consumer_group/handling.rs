//! Replays or discards the dead letters that a person has chosen.
//!
//! A replay goes through the group's retry topic, so no other group sees the message again. A discarded letter only
//! leaves the list, and expires like any message.

use std::collections::{BTreeMap, BTreeSet};

use gantry_model::dead_letters::{Handling, MarkHandled, OffsetSet};
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::record::Record;
use schemars::JsonSchema;
use serde::Serialize;

use super::ConsumerGroup;
use super::dead_letters::{Choice, DeadLetter, DeadLetters, Source};
use crate::error::{Context, Error, Result};
use crate::message;
use crate::producer::{TopicSender, without_waits};

/// What was replayed or discarded, or would be.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handled {
    pub count: u64,
    /// By the topic that the messages were first sent to.
    pub by_topic: BTreeMap<String, u64>,
    /// Those that stay in the list, since their brokers are Apache's or of an earlier release.
    pub still_listed: u64,
}

/// The letters that a choice comes to.
struct Selection<'a> {
    queues: Vec<(Source<'a>, OffsetSet)>,
    summary: Handled,
}

impl Selection<'_> {
    fn add(&mut self, letter: &DeadLetter) {
        let (broker, record) = (&letter.message.broker_name, letter.message.record());
        let is_its = |source: &Source| (&source.broker.name, source.queue.queue_id) == (broker, record.queue_id);
        if let Some((_, offsets)) = self.queues.iter_mut().find(|(source, _)| is_its(source)) {
            offsets.insert(record.queue_offset.0);
            self.summary.count += 1;
            *self.summary.by_topic.entry(letter.original_topic.clone().unwrap_or_default()).or_default() += 1;
        }
    }
}

impl<'a> ConsumerGroup<'a> {
    /// A `msgId` also finds a letter that has been replayed or discarded before.
    pub async fn replay(&self, choice: &Choice, dry_run: bool) -> Result<Handled> {
        let Selection { queues, summary } = self.select(choice, Handling::Replay).await?;
        if !dry_run && summary.count > 0 {
            let mut sent = 0;
            let outcome = self.resend(queues, &mut sent).await;
            outcome.context(format_args!("the replay stopped after {sent}, and the others are still in the list"))?;
        }
        Ok(summary)
    }

    pub async fn discard(&self, choice: &Choice, dry_run: bool) -> Result<Handled> {
        let Selection { mut queues, summary } = self.select(choice, Handling::Discard).await?;
        for (source, offsets) in queues.iter_mut().filter(|_| !dry_run) {
            self.mark(source, offsets.clone(), Handling::Discard).await?;
        }
        Ok(summary)
    }

    /// Everything is checked before anything is sent or discarded.
    async fn select(&self, choice: &Choice, handling: Handling) -> Result<Selection<'a>> {
        let mut reader = self.dead_letters(!choice.ids.is_empty()).await?;
        let queues = reader.unread.iter().map(|source| (source.clone(), OffsetSet::default())).collect();
        let (mut selection, most) =
            (Selection { queues, summary: Handled::default() }, choice.most.unwrap_or(u64::MAX));
        reader.skip_before(choice.since).await?;
        // For each id that has been met: the last handled letter to replay again, unless one is still listed.
        let mut met = BTreeMap::<&String, Option<DeadLetter>>::new();
        // An `offsetMsgId` names one letter at most, so the search can end once all ids have proved to be such.
        let mut open = BTreeSet::from_iter(choice.ids.iter().map(|id| id.to_ascii_uppercase()));
        while selection.summary.count < most && (choice.ids.is_empty() || !open.is_empty()) {
            let Some(letters) = reader.next(choice).await? else { break };
            for letter in letters {
                if !letter.is_handled && selection.summary.count < most {
                    selection.add(&letter);
                }
                let record = letter.message.record();
                if !open.is_empty() && message::id_of(&record) != record.id().to_string() {
                    open.remove(&record.id().to_string());
                }
                let is_again = letter.is_handled && handling == Handling::Replay;
                let again = choice.ids.iter().find(|id| is_again && **id == message::id_of(&record));
                for id in choice.ids.iter().filter(|id| Some(*id) != again && choice.names(id, &record)) {
                    met.insert(id, None);
                }
                if let Some(id) = again.filter(|id| !matches!(met.get(id), Some(None))) {
                    met.insert(id, Some(letter));
                }
            }
        }
        if let Some(id) = choice.ids.iter().find(|id| !met.contains_key(id) && selection.summary.count < most) {
            return Err(Error::NoSuchDeadLetter { group: self.name.into(), id: id.clone() });
        }
        met.values().flatten().for_each(|letter| selection.add(letter));
        selection.queues.retain(|(_, offsets)| !offsets.is_empty());

        for (source, offsets) in &selection.queues {
            let Source { broker, queue, marks_single_letters } = source;
            if *marks_single_letters {
                let order = MarkHandled { dry_run: true, ..self.order(source, offsets.clone(), handling) };
                broker.ask(async |client| client.mark_dead_letters(&order).await).await?;
                continue;
            }
            let reached = queue.handled.union(offsets).next_absent(0);
            selection.summary.still_listed += offsets.count_below(u64::MAX) - offsets.count_below(reached);
            if handling == Handling::Discard && selection.summary.still_listed > 0 {
                return Err(Error::Invalid(format!(
                    "the brokers of {} are Apache's or of an earlier release, and can discard only the oldest letters",
                    broker.name
                )));
            }
        }
        Ok(selection)
    }

    async fn resend(&self, queues: Vec<(Source<'a>, OffsetSet)>, sent: &mut u64) -> Result<()> {
        let (retries, all) = (names::retry_topic(self.name), Choice::default());
        let mut producer = TopicSender::new(self.cluster, &retries).await?;
        for (mut source, offsets) in queues {
            let mut reader = DeadLetters::of(self.name, true, [source.clone()]);
            while let Some(Source { queue, .. }) = reader.unread.front_mut() {
                let Some(next) = offsets.next_present(queue.offsets.start) else { break };
                queue.offsets.start = next;
                let (letters, mut done) = (reader.next(&all).await?.unwrap_or_default(), OffsetSet::default());
                let records = letters.iter().map(|letter| letter.message.record());
                let sends = async {
                    for record in records.filter(|record| offsets.contains(record.queue_offset.0)) {
                        let (offset, properties) = (record.queue_offset.0, without_waits(record.properties));
                        let retry = Record { topic: &retries, reconsume_times: 0, properties: &properties, ..record };
                        producer.resend(&retry).await?;
                        done.insert(offset);
                        *sent += 1;
                    }
                    Ok::<_, Error>(())
                };
                let outcome = sends.await;
                let marked =
                    if done.is_empty() { Ok(()) } else { self.mark(&mut source, done, Handling::Replay).await };
                outcome.and(marked)?;
            }
        }
        Ok(())
    }

    async fn mark(&self, source: &mut Source<'_>, offsets: OffsetSet, handling: Handling) -> Result<()> {
        if source.marks_single_letters {
            let order = self.order(source, offsets, handling);
            return source.broker.ask(async |client| client.mark_dead_letters(&order).await).await;
        }
        let Source { broker, queue, .. } = source;
        queue.handled = queue.handled.union(&offsets);
        let (topic, next) = (names::dead_letter_topic(self.name), queue.handled.next_absent(0));
        broker.ask(async |client| client.commit_offset(TOOLS_GROUP, &topic, queue.queue_id, next).await).await
    }

    fn order(&self, source: &Source, offsets: OffsetSet, handling: Handling) -> MarkHandled {
        MarkHandled { group: self.name.into(), queue_id: source.queue.queue_id, offsets, handling, dry_run: false }
    }
}
