//! The requests that tools make of a broker, typed.

use std::collections::BTreeSet;

use bytes::Bytes;
use gantry_model::consumer::MessageQueue;
use gantry_model::dead_letters::{DeadLetterQueue, MarkHandled};
use gantry_model::listing::{BrokerListing, ListingQuery, Point, Subject, UserList};
use gantry_model::settings::{GroupConfig, GroupTable, TopicConfig};
use serde::de::DeserializeOwned;

use super::{ClientError, RemotingClient};
use crate::body::{ByQueue, Connections, ConsumeStats, GroupList, NewOffsets, TopicStats};
use crate::code::{request, response};
use crate::header::{
    ConsumerGroup, DeleteGroup, FindByKey, GroupProgress, Offset, OffsetAtTime, ResetOffsets, ShowGroup, Topic,
    ViewMessage,
};
use crate::{Frame, Header, Refusal};

impl RemotingClient {
    async fn ask_for<T: DeserializeOwned>(&self, code: i32, header: &impl Header) -> Result<T, ClientError> {
        Ok(self.ask(Frame::request(code).with_header(header)).await?.json()?)
    }

    /// The reply, or `None` if its code is `absent`.
    async fn look_for(&self, code: i32, header: &impl Header, absent: i32) -> Result<Option<Frame>, ClientError> {
        let reply = self.call(Frame::request(code).with_header(header)).await?;
        Ok(if reply.code == absent { None } else { Some(reply.into_success()?) })
    }

    pub async fn topic_config(&self, topic: &str) -> Result<TopicConfig, ClientError> {
        self.ask_for(request::TOPIC_CONFIG, &Topic { topic: topic.into() }).await
    }

    pub async fn topic_stats(&self, topic: &str) -> Result<TopicStats, ClientError> {
        self.ask_for(request::TOPIC_STATS, &Topic { topic: topic.into() }).await
    }

    /// The consumer groups that subscribe to the topic, or have an offset in it.
    pub async fn groups_of(&self, topic: &str) -> Result<BTreeSet<String>, ClientError> {
        Ok(self.ask_for::<GroupList>(request::TOPIC_CONSUMERS, &Topic { topic: topic.into() }).await?.group_list)
    }

    pub async fn group_names(&self) -> Result<BTreeSet<String>, ClientError> {
        let table: GroupTable = self.ask(Frame::request(request::ALL_GROUPS)).await?.json()?;
        Ok(table.subscription_group_table.into_keys().collect())
    }

    pub async fn group_config(&self, group: &str) -> Result<Option<GroupConfig>, ClientError> {
        let header = ShowGroup { group: group.into() };
        let reply = self.look_for(request::GROUP_CONFIG, &header, response::GROUP_NOT_EXIST).await?;
        Ok(reply.map(|reply| reply.json()).transpose()?)
    }

    pub async fn put_group_config(&self, config: &GroupConfig) -> Result<(), ClientError> {
        self.ask(Frame::request(request::PUT_GROUP).with_json(config)).await.map(drop)
    }

    /// In one topic, or in all that the group reads.
    pub async fn progress(&self, group: &str, topic: Option<&str>) -> Result<ConsumeStats, ClientError> {
        let header = GroupProgress { group: group.into(), topic: topic.map(str::to_owned), ..GroupProgress::default() };
        self.ask_for(request::CONSUME_STATS, &header).await
    }

    /// Whether the group is done with a message. `None` if it has no progress in that queue.
    pub async fn has_consumed(
        &self,
        group: &str,
        queue: &MessageQueue,
        offset: u64,
    ) -> Result<Option<bool>, ClientError> {
        let header =
            GroupProgress { group: group.into(), topic: Some(queue.topic.clone()), topics: None, about: Some(offset) };
        let stats: ConsumeStats = self.ask_for(request::CONSUME_STATS, &header).await?;
        Ok(stats.offset_table.0.get(queue).map(|it| it.gantry_has_consumed.unwrap_or(it.consumer_offset > offset)))
    }

    /// `None` if no member of the group is online.
    pub async fn consumers(&self, group: &str) -> Result<Option<Connections>, ClientError> {
        let header = ConsumerGroup { group: group.into() };
        let reply = self.look_for(request::CONSUMER_CONNECTIONS, &header, response::CONSUMER_NOT_ONLINE).await?;
        Ok(reply.map(|reply| reply.json()).transpose()?)
    }

    pub async fn reset_offsets(&self, reset: &ResetOffsets) -> Result<ByQueue<u64>, ClientError> {
        Ok(self.ask_for::<NewOffsets>(request::RESET_OFFSETS, reset).await?.offset_table)
    }

    /// Its offsets go too.
    pub async fn delete_group(&self, group: &str) -> Result<(), ClientError> {
        let header = DeleteGroup { group: group.into(), clean_offsets: Some(true) };
        self.ask(Frame::request(request::DELETE_GROUP).with_header(&header)).await.map(drop)
    }

    /// The offset of the first message stored at or after `timestamp`, or else the queue's end.
    pub async fn offset_at_time(&self, topic: &str, queue_id: u32, timestamp: i64) -> Result<u64, ClientError> {
        let header = OffsetAtTime { topic: topic.into(), queue_id, timestamp, boundary: None };
        Ok(self.ask(Frame::request(request::OFFSET_AT_TIME).with_header(&header)).await?.header::<Offset>()?.offset)
    }

    pub async fn listing(&self, query: &ListingQuery) -> Result<BrokerListing, ClientError> {
        let reply = self.ask(Frame::request(request::LISTING).with_json(query)).await?;
        // It is large and plain JSON, so it is spared the slower parser of fastjson's dialect.
        Ok(serde_json::from_slice(&reply.body)
            .map_err(|error| Refusal::invalid(format!("unreadable body: {error}")))?)
    }

    pub async fn history(&self, subject: &Subject) -> Result<Vec<Point>, ClientError> {
        Ok(self.ask(Frame::request(request::HISTORY).with_json(subject)).await?.json()?)
    }

    pub async fn users(&self) -> Result<UserList, ClientError> {
        Ok(self.ask(Frame::request(request::USERS)).await?.json()?)
    }

    /// `None` from Apache's broker, and from an earlier release.
    pub async fn dead_letter_queues(&self, group: &str) -> Result<Option<Vec<DeadLetterQueue>>, ClientError> {
        let header = ShowGroup { group: group.into() };
        let reply = self.look_for(request::DEAD_LETTERS, &header, response::NOT_SUPPORTED).await?;
        Ok(reply.map(|reply| reply.json()).transpose()?)
    }

    pub async fn mark_dead_letters(&self, order: &MarkHandled) -> Result<(), ClientError> {
        self.ask(Frame::request(request::MARK_DEAD_LETTERS).with_json(order)).await.map(drop)
    }

    /// The matching records, end to end.
    pub async fn find_by_key(&self, find: &FindByKey) -> Result<Bytes, ClientError> {
        let reply = self.look_for(request::FIND_BY_KEY, find, response::QUERY_NOT_FOUND).await?;
        Ok(reply.map(|reply| reply.body).unwrap_or_default())
    }

    /// The record that starts at a log offset. It is empty if none does.
    pub async fn record_at(&self, log_offset: u64) -> Result<Bytes, ClientError> {
        let header = ViewMessage { log_offset, topic: None };
        let reply = self.look_for(request::VIEW_MESSAGE, &header, response::SYSTEM_ERROR).await?;
        Ok(reply.map(|reply| reply.body).unwrap_or_default())
    }
}
