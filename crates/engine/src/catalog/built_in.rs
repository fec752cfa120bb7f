//! The topics that have a route before anything is sent to them. The first send to one puts it in the catalog, and a
//! topic in the catalog hides the built-in one of its name.

use gantry_config::BrokerConfig;
use gantry_model::names;
use gantry_model::settings::{PLACEHOLDER, TopicConfig, perm};

use crate::{Error, ErrorKind, Result};

const BENCHMARK_QUEUES: u32 = 1024;

pub fn all(config: &BrokerConfig) -> impl Iterator<Item = TopicConfig> {
    let (creates, queues) = (config.auto_create_topic_enable.get(), config.default_topic_queue_nums.get());
    let (cluster, group) = (&*config.broker_cluster_name, &*config.broker_name);
    let template = TopicConfig::new(names::AUTO_CREATE_TEMPLATE, queues);
    let topics = [
        creates.then_some(TopicConfig { perm: perm::READ_WRITE | perm::INHERIT, ..template }),
        config.delivery.trace_topic_enable.then(|| TopicConfig::new(names::TRACE_TOPIC, 1)),
        Some(TopicConfig::new(&names::reply_topic(cluster), 1)),
        // Tools ask for its route to find the cluster's masters. It is writable where a send may create a topic,
        // since a producer that finds a route does not try the template's.
        placeholder(cluster, queues, creates && config.delivery.cluster_topic_enable),
        // `mqadmin` times a group by sending to this one.
        placeholder(group, 1, config.delivery.broker_topic_enable).filter(|_| group != cluster),
        placeholder(names::BENCHMARK_TOPIC, BENCHMARK_QUEUES, true),
    ];
    topics.into_iter().flatten()
}

pub fn find(config: &BrokerConfig, name: &str) -> Option<TopicConfig> {
    all(config).find(|topic| topic.topic_name == name)
}

/// What the first send stores. No tool sends to the cluster's topic, so a send there is an application's, which gets
/// an ordinary topic.
pub fn for_first_send(config: &BrokerConfig, name: &str) -> Option<TopicConfig> {
    let topic = find(config, name).filter(|topic| topic.perm & perm::WRITE != 0)?;
    Some(if name == config.broker_cluster_name { TopicConfig { topic_sys_flag: 0, ..topic } } else { topic })
}

/// `None` for a cluster's or group's name that no topic may have.
fn placeholder(name: &str, queues: u32, is_open: bool) -> Option<TopicConfig> {
    let perm = if is_open { perm::READ_WRITE } else { 0 };
    let topic = || TopicConfig { perm, topic_sys_flag: PLACEHOLDER, ..TopicConfig::new(name, queues) };
    check_own_topic(name).is_ok().then(topic)
}

/// Whether a client may create, change or delete a topic of this name.
pub fn check_own_topic(name: &str) -> Result<()> {
    names::check_topic(name)?;
    if names::is_reserved_topic(name) {
        return Err(Error::new(ErrorKind::Forbidden, format!("topic {name} is reserved for the broker")));
    }
    Ok(())
}
