//! Looks over the topics that a new master finds. An import or an earlier release may have stored what is now refused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::Service;
use gantry_model::settings::TopicConfig;

use crate::catalog::{MAX_QUEUES, attributes, check_own_topic, set_topic};
use crate::log::Log;
use crate::role::RoleState;
use crate::{ErrorKind, Result};

const RETRY: Duration = Duration::from_secs(10);

pub async fn review_forever(log: Log, role_state: Arc<RoleState>) {
    let mut role = role_state.watch_role();
    let mut reviewed = None;
    loop {
        let serving = role.wait_for(|now| now.service == Service::Serve && Some(now.leading) != reviewed);
        let Ok(epoch) = serving.await.map(|now| now.leading) else { return };
        match review(&log).await {
            Ok(()) => reviewed = Some(epoch),
            Err(error) if error.kind == ErrorKind::RoleChanged => {}
            Err(error) => {
                tracing::warn!(cause = error.message, "cannot make every queue readable, and will go on trying");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn review(log: &Log) -> Result<()> {
    let topics: Vec<_> = log.reader.catalog().topics().cloned().collect();
    for topic in topics {
        let name = topic.topic_name.clone();
        for why in topic.attributes.iter().filter_map(|(key, value)| attributes::unsupported(key, value)) {
            tracing::warn!(topic = name, "{why}");
        }
        if readable(&topic).is_none() || check_own_topic(&name).is_err() {
            continue;
        }
        let widen = log.change(move |catalog| match catalog.topic(&name).and_then(|topic| readable(topic)) {
            Some(topic) => set_topic(catalog, topic, BTreeSet::new()),
            None => Ok(Vec::new()),
        });
        widen.await?;
        tracing::warn!(topic = topic.topic_name, "a topic had queues that nobody could read, which are now readable");
    }
    Ok(())
}

/// The topic with a read queue for each write queue, unless it has that already.
fn readable(topic: &TopicConfig) -> Option<TopicConfig> {
    let queues = topic.write_queue_nums.clamp(1, MAX_QUEUES);
    let write_queue_nums = topic.write_queue_nums.min(queues);
    (topic.read_queue_nums < queues).then(|| TopicConfig { read_queue_nums: queues, write_queue_nums, ..topic.clone() })
}
