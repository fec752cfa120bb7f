//! What each queue of a topic holds, and how far behind its readers are.

use std::collections::{BTreeMap, BTreeSet};

use gantry_model::Amount;
use gantry_model::consumer::{MessageQueue, QueueProgress};
use gantry_model::names::TOOLS_GROUP;
use serde::Serialize;

use super::message_types::type_of;
use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
use crate::error::{Result, if_allowed};

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub name: String,
    /// `None` from a broker that does not say.
    pub message_type: Option<&'static str>,
    /// In bytes, on each broker group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_quota: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_hours: Option<u32>,
    pub queues: Vec<QueueContents>,
    /// `None` for a group that the user may not see, and altogether if it may not see who reads the topic.
    pub lag_by_group: Option<BTreeMap<String, Option<u64>>>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueContents {
    pub broker_name: String,
    pub queue_id: u32,
    pub min_offset: u64,
    pub max_offset: u64,
    pub messages: u64,
    pub last_store_timestamp: Option<i64>,
    /// The largest lag of any group that is known to read the topic.
    #[serde(skip)]
    lag: Option<u64>,
}

impl QueueContents {
    pub fn is_unread(&self) -> bool {
        self.lag.unwrap_or(self.messages) > 0
    }
}

pub async fn contents(cluster: &Cluster, name: &str) -> Result<Contents> {
    let mut contents = Contents {
        name: name.into(),
        message_type: None,
        backlog_quota: None,
        retention_hours: None,
        queues: Vec::new(),
        lag_by_group: None,
    };
    let (brokers, mut groups) = (BrokerGroup::of(cluster, name).await?, Some(BTreeSet::new()));
    for broker in &brokers {
        let config = broker.ask(async |client| Ok(client.topic_config(name).await.ok())).await?;
        contents.message_type = contents.message_type.or(config.as_ref().map(type_of));
        contents.backlog_quota = contents.backlog_quota.or(config.as_ref().and_then(|it| it.backlog_quota()));
        contents.retention_hours = contents.retention_hours.or(config.and_then(|config| config.retention_hours()));
        let stats = broker.ask(async |client| client.topic_stats(name).await).await?;
        contents.queues.extend(stats.offset_table.0.into_iter().map(|(queue, stats)| QueueContents {
            broker_name: queue.broker_name,
            queue_id: queue.queue_id,
            min_offset: stats.min_offset,
            max_offset: stats.max_offset,
            messages: stats.max_offset.saturating_sub(stats.min_offset),
            last_store_timestamp: Some(stats.last_update_timestamp).filter(|&time| time > 0),
            lag: None,
        }));
        let readers = broker.ask(async |client| if_allowed(client.groups_of(name).await)).await?;
        groups = groups.zip(readers).map(|(known, more)| &known | &more);
    }
    let Some(groups) = groups else { return Ok(contents) };
    let lag_by_group = contents.lag_by_group.insert(BTreeMap::new());
    // A group also lags on a broker where it has never been.
    for group in groups.into_iter().filter(|group| group != TOOLS_GROUP) {
        let mut lag = Some(0);
        for broker in &brokers {
            let progress = broker.ask(async |client| if_allowed(client.progress(&group, Some(name)).await)).await?;
            for queue in contents.queues.iter_mut().filter(|queue| queue.broker_name == broker.name) {
                let key =
                    MessageQueue { broker_name: broker.name.clone(), queue_id: queue.queue_id, topic: name.into() };
                let known = progress.as_ref().and_then(|progress| progress.offset_table.0.get(&key));
                queue.lag = queue.lag.max(Some(known.map_or(queue.messages, QueueProgress::lag)));
            }
            let here = progress.map(|progress| progress.offset_table.0.values().map(QueueProgress::lag).sum::<u64>());
            lag = lag.zip(here).map(|(lag, here)| lag + here);
        }
        lag_by_group.insert(group, lag);
    }
    Ok(contents)
}
