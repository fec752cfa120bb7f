//! How far a group has come in each queue.

use std::collections::BTreeSet;

use gantry_model::names::RETRY_PREFIX;
use gantry_protocol::body::ConsumeStats;
use serde::Serialize;

use super::ConsumerGroup;
use super::online::Online;
use crate::broker_group::BrokerGroup;
use crate::error::Result;

#[derive(Default, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgressReport {
    pub group: String,
    pub lag: u64,
    pub messages_per_second: f64,
    pub queues: Vec<QueuePosition>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub topic: String,
    pub broker_name: String,
    pub queue_id: u32,
    pub offset: u64,
    pub max_offset: u64,
    pub lag: u64,
    pub in_flight: u64,
    /// When the oldest message that lags was stored.
    pub waiting_since: Option<i64>,
    /// How many messages expired before the group came to them.
    pub missed: u64,
}

impl ConsumerGroup<'_> {
    pub async fn progress(&self, topic: Option<&str>) -> Result<ProgressReport> {
        let mut all = ProgressReport { group: self.name.into(), ..ProgressReport::default() };
        for stats in self.reports(topic).await? {
            all.messages_per_second += stats.consume_tps;
            all.queues.extend(stats.offset_table.0.into_iter().map(|(queue, progress)| QueuePosition {
                topic: queue.topic,
                broker_name: queue.broker_name,
                queue_id: queue.queue_id,
                offset: progress.consumer_offset,
                max_offset: progress.broker_offset,
                lag: progress.lag(),
                in_flight: progress.in_flight(),
                waiting_since: progress.gantry_waiting_since,
                missed: progress.gantry_missed.unwrap_or(0),
            }));
        }
        all.queues.sort_by(|a, b| (&a.topic, &a.broker_name).cmp(&(&b.topic, &b.broker_name)));
        all.lag = all.queues.iter().map(|queue| queue.lag).sum();
        Ok(all)
    }

    async fn reports(&self, topic: Option<&str>) -> Result<Vec<ConsumeStats>> {
        let ask = async |broker: &BrokerGroup, topic| {
            broker.ask(async |client| client.progress(self.name, topic).await).await
        };
        let topics_in = |stats: &ConsumeStats| stats.offset_table.0.keys().map(|queue| queue.topic.clone()).collect();
        let mut reports = Vec::new();
        for broker in self.brokers {
            reports.push(ask(broker, topic).await?);
        }
        // The group also lags on a broker where it has never been, but only if asked does that one say so.
        let reported: Vec<BTreeSet<_>> = reports.iter().map(topics_in).collect();
        let all: BTreeSet<_> = reported.iter().flatten().cloned().collect();
        for (broker, reported) in self.brokers.iter().zip(&reported) {
            for topic in all.difference(reported) {
                reports.push(ask(broker, Some(topic)).await?);
            }
        }
        Ok(reports)
    }
}

impl ProgressReport {
    pub fn waiting_since(&self) -> Option<i64> {
        self.queues.iter().filter_map(|queue| queue.waiting_since).min()
    }

    /// Those in which the group has offsets or subscribers, but for its retries.
    pub fn topics(&self, online: &Online) -> BTreeSet<String> {
        let topics = self.queues.iter().map(|queue| &queue.topic).chain(online.subscriptions.keys());
        topics.filter(|topic| !topic.starts_with(RETRY_PREFIX)).cloned().collect()
    }
}
