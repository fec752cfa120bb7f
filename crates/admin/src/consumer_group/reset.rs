//! Moves a group's offsets in one topic or all, with its consumers online or not.

use gantry_protocol::RemotingClient;
use gantry_protocol::code::response;
use gantry_protocol::header::ResetOffsets;
use serde::Serialize;

use super::ConsumerGroup;
use crate::broker_group::BrokerGroup;
use crate::error::{Context, Error, Result};

/// The time that a broker reads as a queue's end.
const END: i64 = -1;

#[derive(Clone, Copy)]
pub enum Target {
    /// The first message stored at or after this time, in milliseconds since 1970.
    Time(i64),
    End,
    Offset(u64),
}

pub struct Reset {
    /// `None` stands for all that the group reads, but for its retries.
    pub topic: Option<String>,
    pub to: Target,
    /// Only this queue.
    pub queue: Option<u32>,
    /// Only this broker group. It is needed with `queue` if the topic is on several.
    pub broker: Option<String>,
    pub dry_run: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub topic: String,
    pub broker_name: String,
    pub queue_id: u32,
    pub from: u64,
    pub to: u64,
}

impl ConsumerGroup<'_> {
    /// A group that has never run gets its first offsets, and starts from them.
    pub async fn reset(&self, reset: &Reset) -> Result<Vec<Move>> {
        // Everything is checked before anything moves.
        let mut plans = Vec::new();
        for topic in self.topics_to(reset).await? {
            let brokers = match reset.queue.is_some() || reset.broker.is_some() {
                true => vec![BrokerGroup::one_of(self.cluster, &topic, reset.broker.as_deref()).await?],
                false => BrokerGroup::of(self.cluster, &topic).await?,
            };
            for broker in brokers {
                plans.push((reset.plan(self.name, &topic, &broker).await?, broker));
            }
        }
        for (moves, broker) in plans.iter_mut().filter(|_| !reset.dry_run) {
            let applied = reset.apply(self.name, broker, moves).await;
            applied.context("the reset is not complete, and can be repeated")?;
        }
        Ok(plans.into_iter().flat_map(|(moves, _)| moves).collect())
    }

    async fn topics_to(&self, reset: &Reset) -> Result<Vec<String>> {
        if let Some(topic) = &reset.topic {
            return Ok(vec![topic.clone()]);
        }
        if reset.queue.is_some() || reset.broker.is_some() {
            return Err(Error::Invalid("a reset of one queue or broker group needs a topic".into()));
        }
        let mut topics = Vec::new();
        // A consumer may subscribe to a topic that does not exist.
        for topic in self.row().await?.topics {
            topics.extend(self.cluster.route(&topic).await?.map(|_| topic));
        }
        if topics.is_empty() { Err(Error::NoTopicsKnown(self.name.into())) } else { Ok(topics) }
    }
}

impl Reset {
    async fn plan(&self, group: &str, topic: &str, broker: &BrokerGroup<'_>) -> Result<Vec<Move>> {
        let queues = broker.ask(async |client| client.progress(group, Some(topic)).await).await?.offset_table.0;
        if self.queue.is_some_and(|id| id as usize >= queues.len()) {
            return Err(Error::NoSuchQueue { topic: topic.into(), count: queues.len(), broker: broker.name.clone() });
        }
        let mut moves = Vec::new();
        for (queue, progress) in
            queues.into_iter().filter(|(queue, _)| self.queue.is_none_or(|id| id == queue.queue_id))
        {
            let (queue_id, end) = (queue.queue_id, progress.broker_offset);
            let to = match self.to {
                Target::End => end,
                Target::Time(time) => {
                    broker.ask(async |client| client.offset_at_time(topic, queue_id, time).await).await?
                }
                Target::Offset(offset) => {
                    let first = broker.ask(async |client| client.min_offset(topic, queue_id).await).await?;
                    (first..=end).contains(&offset).then_some(offset).ok_or(Error::OffsetOutOfRange { first, end })?
                }
            };
            let (topic, broker_name) = (queue.topic, queue.broker_name);
            moves.push(Move { topic, broker_name, queue_id, from: progress.consumer_offset, to });
        }
        Ok(moves)
    }

    /// The queues may have grown since the plan, so the broker has the last word.
    async fn apply(&self, group: &str, broker: &BrokerGroup<'_>, moves: &mut [Move]) -> Result<()> {
        let (timestamp, offset) = match self.to {
            Target::Time(time) => (time, -1),
            Target::End => (END, -1),
            Target::Offset(offset) => (0, offset as i64),
        };
        let Some(&Move { ref topic, queue_id, from, .. }) = moves.first() else { return Ok(()) };
        let order = ResetOffsets {
            group: group.into(),
            topic: topic.clone(),
            timestamp,
            may_skip: Some(true),
            queue_id: Some(self.queue.map_or(-1, |id| id as i32)),
            offset: Some(offset),
        };
        let reset = async |client: &RemotingClient| match client.reset_offsets(&order).await {
            // The group has never run, or only been to other brokers. Its first commit creates it here.
            Err(error) if error.code() == Some(response::GROUP_NOT_EXIST) => {
                client.commit_offset(group, &order.topic, queue_id, from).await?;
                client.reset_offsets(&order).await
            }
            outcome => outcome,
        };
        for (queue, to) in broker.ask(reset).await?.0 {
            moves.iter_mut().filter(|it| it.queue_id == queue.queue_id).for_each(|planned| planned.to = to);
        }
        Ok(())
    }
}
