//! Who reads each topic here, and how much each has left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gantry_config::BrokerConfig;
use gantry_model::consumer::QueueProgress;
use gantry_model::settings::TopicConfig;
use gantry_model::{LogOffset, QueueOffset, names};
use gantry_store::InFlight;
use tokio::task::coop::consume_budget;

use super::bookmark::Bookmark;
use crate::groups::Groups;
use crate::log::Log;
use crate::offsets::{Commits, QueueKey};
use crate::pending::WaitingIndex;
use crate::role::RoleState;
use crate::session::Caller;
use crate::stats::Stats;
use crate::{Error, Result, catalog, stats};

/// Keeps an answer within what any protocol can carry.
const MAX_REPORTED_QUEUES: usize = 32_768;

/// The consumer groups that are owed one topic's messages.
#[derive(Clone, Default)]
pub struct Audience {
    /// They have an offset in the topic, or are subscribed and will commit one.
    pub sharing: BTreeSet<String>,
    /// They commit nothing, so they are never known to be done.
    pub broadcasting: BTreeSet<String>,
}

/// One group's progress in each queue of a topic.
pub struct TopicProgress {
    pub topic: Arc<TopicConfig>,
    /// By queue id.
    pub queues: Vec<QueueProgress>,
    /// Messages a second.
    pub rate: f64,
    /// By queue id.
    in_flight: Vec<Option<InFlight>>,
}

impl TopicProgress {
    /// Fills in [`QueueProgress::gantry_has_consumed`].
    pub fn ask_about(&mut self, offset: QueueOffset) {
        for (progress, in_flight) in self.queues.iter_mut().zip(&self.in_flight) {
            progress.gantry_has_consumed =
                in_flight.as_ref().map(|it| offset < it.cursor() && it.get(offset).is_none());
        }
    }
}

/// Joins the log's offsets with those that are not logged yet, and with the groups that are online.
#[derive(Clone)]
pub struct Positions {
    pub config: Arc<BrokerConfig>,
    pub log: Log,
    pub role_state: Arc<RoleState>,
    pub groups: Arc<Groups>,
    pub(crate) commits: Arc<Commits>,
    pub(crate) stats: Arc<Stats>,
    pub(crate) waiting: Arc<WaitingIndex>,
}

impl Positions {
    pub fn topic(&self, name: &str) -> Result<Arc<TopicConfig>> {
        catalog::topic(&self.config, &self.log.reader.catalog(), name)
    }

    pub fn bookmark(&self, key: QueueKey) -> Bookmark {
        let committed = self.commits.get(&key, self.role_state.role().is_master());
        let in_flight = self.log.reader.catalog().in_flight(&key).cloned();
        Bookmark { committed, pulled: self.stats.pulled(&key), in_flight, key, limit: self.role_state.confirmed() }
    }

    pub async fn measure(&self, caller: Caller<'_>, group: &str, topic: Arc<TopicConfig>) -> Result<TopicProgress> {
        let (mut queues, mut in_flight) = (Vec::new(), Vec::new());
        for queue in 0..topic.read_queue_nums {
            let bookmark = self.bookmark(QueueKey::new(group, &topic.topic_name, queue));
            in_flight.push(bookmark.in_flight.clone());
            queues.push(self.log.read_for(caller, move |reader| bookmark.measure(reader)).await?);
            consume_budget().await;
        }
        let rate = self.stats.served().of(&topic.topic_name, group).map_or(0.0, |meter| meter.rate(stats::now()));
        Ok(TopicProgress { topic, queues, rate, in_flight })
    }

    /// The topics in which the group has an offset, or will have one once its members commit.
    pub fn topics_of(&self, group: &str) -> BTreeSet<String> {
        let sharing = self.groups.read(|roster| roster.consumer(group)).filter(|consumer| !consumer.broadcasts());
        let subscribed = sharing.into_iter().flat_map(|consumer| consumer.subscription_data_set);
        let mut topics: BTreeSet<_> = subscribed.map(|subscription| subscription.topic).collect();
        let unlogged = self.commits.unlogged().into_iter().filter(|kept| *kept.group == *group);
        topics.extend(unlogged.map(|kept| kept.topic.to_string()));
        topics.extend(self.log.reader.catalog().topics_of(group).map(|topic| topic.to_string()));
        topics
    }

    /// The groups that subscribe to the topic, or have an offset in it.
    pub fn readers(&self, topic: &str) -> BTreeSet<String> {
        let mut groups: BTreeSet<_> =
            self.groups.read(|roster| roster.subscribers(topic).map(|(group, _)| group.to_owned()).collect());
        let unlogged = self.commits.unlogged().into_iter().filter(|kept| *kept.topic == *topic);
        groups.extend(unlogged.map(|kept| kept.group.to_string()));
        groups.extend(self.log.reader.catalog().readers(topic).map(ToString::to_string));
        groups
    }

    /// By topic. It looks at every offset, so it is not for a thread that serves clients.
    pub fn audiences(&self) -> BTreeMap<String, Audience> {
        let mut audiences = BTreeMap::<String, Audience>::new();
        // In this order, an offset that is being logged is seen in one place or the other.
        let mut committed: BTreeSet<_> = self.commits.unlogged().into_iter().map(|it| (it.topic, it.group)).collect();
        committed.extend(self.log.reader.snapshot().readings().map(|(group, topic)| (topic.clone(), group.clone())));
        for (topic, group) in committed {
            audiences.entry(topic.to_string()).or_default().sharing.insert(group.to_string());
        }
        self.groups.read(|roster| {
            for (group, topic, broadcasts) in roster.interests() {
                let audience = audiences.entry(topic.to_owned()).or_default();
                if broadcasts { &mut audience.broadcasting } else { &mut audience.sharing }.insert(group.to_owned());
            }
        });
        audiences
    }

    /// The messages of one queue that each group has yet to consume, with `None` for those that no group reads.
    pub(super) fn unconsumed<'a>(
        &self,
        topic: &'a str,
        queue: u32,
        audience: &'a Audience,
    ) -> gantry_store::Result<Vec<(Option<&'a str>, u64)>> {
        let bounds = self.log.reader.queue_bounds(topic, queue, LogOffset::MAX)?;
        let mut groups: BTreeSet<_> =
            audience.sharing.iter().chain(&audience.broadcasting).map(|it| Some(&**it)).collect();
        groups.extend(topic.strip_prefix(names::RETRY_PREFIX).map(Some));
        if groups.is_empty() {
            groups.insert(None);
        }
        let left = groups.into_iter().map(|group| {
            let key = group.map(|group| QueueKey::new(group, topic, queue));
            (group, key.map_or(bounds.max - bounds.min, |key| self.bookmark(key).within(bounds).lag()))
        });
        Ok(left.filter(|(_, messages)| *messages > 0).collect())
    }
}

pub fn check_queue_count(queues: usize) -> Result<()> {
    if queues > MAX_REPORTED_QUEUES {
        return Err(Error::other(format!("one answer covers at most {MAX_REPORTED_QUEUES} queues; ask about fewer")));
    }
    Ok(())
}
