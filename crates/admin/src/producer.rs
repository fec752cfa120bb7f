//! Sends messages as a stock producer does: to each queue in turn, creating the topic if the brokers allow it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::names::AUTO_CREATE_TEMPLATE;
use gantry_model::now_millis;
use gantry_model::record::{Record, properties, sys_flag, tag_code};
use gantry_model::settings::perm;
use gantry_protocol::body::TopicRoute;
use gantry_protocol::code::response;
use gantry_protocol::header::SendMessage;
use serde::Serialize;

use crate::cluster::{Cluster, retrying};
use crate::error::{Context, Error, Result};

/// How many queues stock producers ask a new topic to have.
const NEW_TOPIC_QUEUES: u32 = 4;
const CONCURRENT_QUEUES: usize = 64;

pub struct TopicSender<'a> {
    cluster: &'a Cluster,
    /// Never empty.
    queues: Vec<WritableQueue>,
    turn: usize,
}

#[derive(Clone)]
struct WritableQueue {
    group: String,
    address: String,
    id: u32,
}

/// Where a message was stored.
#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SendResult {
    pub broker_name: String,
    pub queue_id: u32,
    /// Absent for a message that waits for its time, or for a commit. It gets its offset only then.
    pub queue_offset: Option<u64>,
    pub msg_id: String,
    pub offset_msg_id: String,
}

impl<'a> TopicSender<'a> {
    pub async fn new(cluster: &'a Cluster, topic: &str) -> Result<Self> {
        let queues = match cluster.route(topic).await? {
            Some(route) => writable_queues(&route, u32::MAX),
            None => {
                let Some(template) = cluster.route(AUTO_CREATE_TEMPLATE).await? else {
                    cluster.info().await?;
                    return Err(Error::TopicNotCreated(topic.into()));
                };
                writable_queues(&template, NEW_TOPIC_QUEUES)
            }
        };
        if queues.is_empty() {
            return Err(Error::NotWritable(topic.into()));
        }
        Ok(Self { cluster, turn: fastrand::usize(..queues.len()), queues })
    }

    /// Sends only to this broker group, or to this queue, or both.
    pub(crate) fn only(mut self, topic: &str, broker: Option<&str>, queue: Option<u32>) -> Result<Self> {
        let choices = BTreeSet::from_iter(self.queues.iter().map(|it| it.group.clone()));
        if broker.map_or(queue.is_some() && choices.len() > 1, |name| !choices.contains(name)) {
            return Err(Error::BrokerGroupNeeded { topic: topic.into(), choices: choices.into_iter().collect() });
        }
        self.queues.retain(|it| broker.is_none_or(|name| name == it.group));
        let (count, broker) = (self.queues.len(), self.queues[0].group.clone());
        self.queues.retain(|it| queue.is_none_or(|id| id == it.id));
        match self.queues.len() {
            0 => Err(Error::NoSuchQueue { topic: topic.into(), count, broker }),
            left => Ok(Self { turn: self.turn % left, ..self }),
        }
    }

    /// Sends only to the queue that Java's `SelectMessageQueueByHash` chooses for this key.
    pub(crate) fn sharded_by(mut self, key: &str) -> Self {
        self.queues.sort_by(|a, b| (&a.group, a.id).cmp(&(&b.group, b.id)));
        // A tag's code is Java's hash of a string.
        let queue = self.queues.swap_remove(tag_code(key).unsigned_abs() as usize % self.queues.len());
        Self { queues: vec![queue], turn: 0, ..self }
    }

    /// Sends to the next queue, whatever the header says. It tries again through a failover, so the message may be
    /// stored twice.
    pub async fn send(&mut self, header: &SendMessage<'_>, body: Bytes) -> Result<SendResult> {
        self.send_stepping(1, header, body).await
    }

    /// Sends a stored message once more, to the queue that it was in if the route still has that.
    pub async fn resend(&mut self, record: &Record<'_>) -> Result<SendResult> {
        let host = record.store_host.to_string();
        let distance = |(_, queue): &(usize, &WritableQueue)| (queue.address != host, queue.id != record.queue_id);
        self.turn = self.queues.iter().enumerate().min_by_key(distance).map_or(0, |(index, _)| index);
        self.send_record(record).await
    }

    /// Sends the messages that the broker group `origin` stored to this sender's `topic`, for delivery at once. Those
    /// that were in one queue go to one queue, in order, and to the same one if the route has it.
    pub async fn copy(&self, records: &[Record<'_>], origin: &str, topic: &str) -> Result<()> {
        let all = || self.queues.iter().enumerate();
        let mut turns = Vec::from_iter(all().filter(|(_, queue)| queue.group == origin).map(|(turn, _)| turn));
        if turns.is_empty() {
            turns = all().map(|(turn, _)| turn).collect();
        }
        let mut by_queue = BTreeMap::<usize, Vec<&Record>>::new();
        records.iter().for_each(|it| by_queue.entry(turns[it.queue_id as usize % turns.len()]).or_default().push(it));
        let send = async |(turn, records): (usize, Vec<&Record<'_>>)| {
            let mut sender = Self { cluster: self.cluster, queues: vec![self.queues[turn].clone()], turn: 0 };
            for record in records {
                let properties = without_waits(record.properties);
                sender.send_record(&Record { topic, properties: &properties, ..record.clone() }).await?;
            }
            Ok(())
        };
        stream::iter(by_queue).map(send).buffer_unordered(CONCURRENT_QUEUES).try_collect().await
    }

    async fn send_record(&mut self, record: &Record<'_>) -> Result<SendResult> {
        let added_by_broker = [properties::CHECKSUM, properties::CLUSTER, properties::REGION, properties::WAIT];
        let kept =
            properties::join(properties::iter(record.properties).filter(|(key, _)| !added_by_broker.contains(key)));
        let header = SendMessage {
            sys_flag: record.sys_flag
                & !(sys_flag::TRANSACTION_MASK | sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6),
            born_timestamp: record.born_timestamp,
            flag: record.flag,
            reconsume_times: record.reconsume_times,
            ..SendMessage::new(record.topic, 0, &kept)
        };
        self.send_stepping(0, &header, Bytes::copy_from_slice(record.body)).await
    }

    /// Moves on by `step` queues before each try.
    async fn send_stepping(&mut self, step: usize, header: &SendMessage<'_>, body: Bytes) -> Result<SendResult> {
        let waits = waits(header.properties);
        let (cluster, queues, turn) = (self.cluster, &self.queues, &mut self.turn);
        let sent = retrying(async || {
            *turn = (*turn + step) % queues.len();
            let queue = &queues[*turn];
            let header = SendMessage { queue_id: queue.id as i32, ..header.clone() };
            cluster.at(&queue.address, async |broker| broker.send(&header, body.clone()).await).await
        })
        .await;
        let group = &self.queues[self.turn].group;
        let verdict = match sent.as_ref().err().and_then(|error| error.code()) {
            Some(response::FLUSH_DISK_TIMEOUT) => "stored the message, but did not flush it in time",
            Some(response::SLAVE_NOT_AVAILABLE) => "stored the message, but has no slave to copy it",
            Some(response::FLUSH_SLAVE_TIMEOUT) => "stored the message, but no slave confirmed it in time",
            Some(_) => "refused the message",
            None => "did not acknowledge the message",
        };
        let sent = sent.context(format_args!("{group} {verdict}"))?;
        Ok(SendResult {
            broker_name: group.clone(),
            queue_id: if waits { self.queues[self.turn].id } else { sent.queue_id },
            queue_offset: (!waits).then_some(sent.queue_offset),
            msg_id: properties::get(header.properties, properties::UNIQUE_KEY).unwrap_or(&sent.message_id).to_owned(),
            offset_msg_id: sent.message_id,
        })
    }
}

/// Whether a broker holds the message back. The offset in its reply is then one in a queue of its own.
fn waits(all: &str) -> bool {
    let number = |key| properties::get(all, key).and_then(|text| text.parse::<i64>().ok());
    let [seconds, millis, at] = properties::TIMERS.map(number);
    number(properties::DELAY_LEVEL) > Some(0)
        || seconds.or(millis).or(at.map(|at| at.saturating_sub(now_millis()))) > Some(0)
        || properties::get(all, properties::TRANSACTION) == Some("true")
}

/// Drops what would make the message wait again, or count its earlier tries.
pub(crate) fn without_waits(all: &str) -> String {
    let stale = [properties::DELAY_LEVEL, properties::TRANSACTION, "RECONSUME_TIME"];
    properties::join(properties::iter(all).filter(|(key, _)| !stale.contains(key) && !properties::TIMERS.contains(key)))
}

/// In an order that alternates between the groups, so that a second try goes to another.
fn writable_queues(route: &TopicRoute, most_per_group: u32) -> Vec<WritableQueue> {
    let mut queues = Vec::new();
    for share in route.queue_datas.iter().filter(|share| share.perm & perm::WRITE != 0) {
        let group = route.broker_datas.iter().find(|group| group.broker_name == share.broker_name);
        let Some(address) = group.and_then(|group| group.master()) else { continue };
        let ids = 0..share.write_queue_nums.min(most_per_group).min(u16::MAX.into());
        queues.extend(ids.map(|id| WritableQueue {
            group: share.broker_name.clone(),
            address: address.to_owned(),
            id,
        }));
    }
    queues.sort_by_key(|queue| queue.id);
    queues
}

#[cfg(test)]
mod tests {
    use gantry_protocol::body::{BrokerData, QueueData};

    use super::*;

    #[test]
    fn queues_alternate_between_the_groups_that_can_be_written() {
        let mut route = TopicRoute::default();
        for (name, id, perm) in [("a", 0, 6), ("b", 0, 7), ("masterless", 1, 6), ("read-only", 0, 4)] {
            let broker_addrs = [(id, "h:1".to_owned())].into();
            route.broker_datas.push(BrokerData { broker_name: name.into(), broker_addrs, ..Default::default() });
            route.queue_datas.push(QueueData {
                broker_name: name.into(),
                perm,
                write_queue_nums: 8,
                ..Default::default()
            });
        }
        let queues: Vec<_> =
            writable_queues(&route, 2).iter().map(|queue| format!("{}{}", queue.group, queue.id)).collect();
        assert_eq!(queues, ["a0", "b0", "a1", "b1"]);
    }
}
