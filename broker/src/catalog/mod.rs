//! The rules for topics and consumer groups, as pure functions of the store's catalog.

mod attributes;
mod built_in;
mod lists;
mod removal;
mod review;

use std::collections::BTreeSet;
use std::sync::Arc;

use gantry_config::BrokerConfig;
use gantry_model::names;
use gantry_model::settings::{DataVersion, GroupConfig, PLACEHOLDER, TopicConfig, TopicTable};
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::PutTopic;
use gantry_store::{Catalog, Change, Commit};

pub use self::built_in::for_first_send;
pub use self::lists::{put_groups, put_topics};
pub use self::removal::{Subscribers, delete_topic};
pub use self::review::review_forever;

/// A registration lists every topic, and must fit one frame.
const MAX_TOPICS: usize = 50_000;
pub const MAX_GROUPS: usize = 50_000;
const MAX_QUEUES: u32 = 65_536;
const MAX_SETTINGS_BYTES: usize = 4096;
/// Bounds the offsets that one change of a topic writes.
const MAX_FIRST_OFFSETS: usize = 100_000;
const FIRST_OFFSETS_PER_RECORD: usize = 1000;

pub fn topic(config: &BrokerConfig, catalog: &Catalog, name: &str) -> Result<Arc<TopicConfig>, Refusal> {
    catalog
        .topic(name)
        .cloned()
        .or_else(|| built_in::find(config, name).map(Arc::new))
        .ok_or_else(|| no_such_topic(name))
}

pub fn topic_table(config: &BrokerConfig, catalog: &Catalog) -> TopicTable {
    let topics = built_in::all(config).chain(catalog.topics().map(|topic| TopicConfig::clone(topic)));
    TopicTable {
        data_version: data_version(catalog.topics_version()),
        topic_config_table: topics.map(|topic| (topic.topic_name.clone(), topic)).collect(),
    }
}

/// Apache's name server reads a table only if its version is new, and the counter starts again with each process.
pub fn data_version(counter: u64) -> DataVersion {
    DataVersion { counter: counter as i64, state_version: 0, timestamp: gantry_model::now_millis() }
}

/// The group's settings, which for an unknown one are those that it would be created with.
pub fn group(config: &BrokerConfig, catalog: &Catalog, name: &str) -> Result<Arc<GroupConfig>, Refusal> {
    if let Some(group) = catalog.group(name) {
        return Ok(group.clone());
    }
    names::check_group(name)?;
    if !config.auto_create_subscription_group.get() && !names::BUILT_IN_GROUPS.contains(&name) {
        let remark = format!("consumer group {name} does not exist, and autoCreateSubscriptionGroup is off");
        return Err(Refusal::new(response::GROUP_NOT_EXIST, remark));
    }
    if name != names::TOOLS_GROUP {
        check_room("consumer groups", catalog.groups().len(), MAX_GROUPS)?;
    }
    Ok(Arc::new(GroupConfig::new(name)))
}

pub fn no_such_topic(name: &str) -> Refusal {
    Refusal::new(response::TOPIC_NOT_EXIST, format!("topic {name:.127} does not exist on this broker"))
}

pub fn no_such_group(name: &str) -> Refusal {
    Refusal::new(response::GROUP_NOT_EXIST, format!("consumer group {name:.127} does not exist on this broker"))
}

/// Whether a client may create, change or delete a topic of this name.
pub fn check_own_topic(name: &str) -> Result<(), Refusal> {
    names::check_topic(name)?;
    if names::is_reserved_topic(name) {
        return Err(Refusal::new(response::NO_PERMISSION, format!("topic {name} is reserved for the broker")));
    }
    Ok(())
}

pub fn check_queue(topic: &TopicConfig, queue_id: u32, queues: u32) -> Result<(), Refusal> {
    if queue_id >= queues {
        let name = &topic.topic_name;
        return Err(Refusal::invalid(format!(
            "topic {name} has {queues} queues here, so there is no queue {queue_id}"
        )));
    }
    Ok(())
}

/// Creates the topic unless it exists.
pub fn create_topic(catalog: &Catalog, topic: TopicConfig) -> Result<Vec<Change>, Refusal> {
    if catalog.topic(&topic.topic_name).is_some() {
        return Ok(Vec::new());
    }
    check_room("topics", catalog.topics().len(), MAX_TOPICS)?;
    Ok(vec![Change::PutTopic(topic)])
}

/// A client's request. `unread` says why a queue must stay, if it must.
pub fn put_topic(
    catalog: &Catalog,
    put: PutTopic,
    unread: impl Fn(&str, u32) -> Result<Option<String>, Refusal>,
) -> Result<Vec<Change>, Refusal> {
    let before = catalog.topic(&put.topic);
    let attributes = before.map(|before| before.attributes.clone()).unwrap_or_default();
    let mut topic = TopicConfig {
        write_queue_nums: put.write_queues,
        perm: put.perm,
        topic_filter_type: put.filter_type.unwrap_or_else(|| TopicConfig::default().topic_filter_type),
        topic_sys_flag: put.sys_flag.unwrap_or(0),
        order: put.order.unwrap_or(false),
        attributes: attributes::edit(attributes, put.attributes.as_deref().unwrap_or_default())?,
        ..TopicConfig::new(&put.topic, put.read_queues)
    };
    topic.order = topic.is_ordered();
    if before.is_some_and(|before| !before.is_placeholder()) && put.if_absent == Some(true) {
        return Ok(Vec::new());
    }
    check_counts(&topic)?;
    for queue in removed_queues(catalog, &topic).filter(|_| put.drops_unread != Some(true)) {
        if let Some(why) = unread(&topic.topic_name, queue)? {
            return Err(Refusal::invalid(format!(
                "queue {queue} of {} cannot be removed, since {why}; lower only the write queues, and the read queues \
                 once it is consumed, or give up its messages with `gantry topic update --force`",
                topic.topic_name
            )));
        }
    }
    set_topic(catalog, topic, BTreeSet::new())
}

/// The queues that consumers would no longer read under `topic`.
pub fn removed_queues(catalog: &Catalog, topic: &TopicConfig) -> std::ops::Range<u32> {
    topic.read_queue_nums..catalog.topic(&topic.topic_name).map_or(0, |before| before.read_queue_nums)
}

fn check_counts(topic: &TopicConfig) -> Result<(), Refusal> {
    let TopicConfig { topic_name: name, read_queue_nums: read, write_queue_nums: write, .. } = topic;
    if *read.max(write) > MAX_QUEUES {
        return Err(Refusal::invalid(format!("a topic has at most {MAX_QUEUES} queues on each broker")));
    }
    if write > read {
        return Err(Refusal::invalid(format!(
            "topic {name:.127} cannot have {write} write queues and {read} read queues, since nobody could read the \
             messages in the others"
        )));
    }
    if *read == 0 {
        return Err(Refusal::invalid("a topic has at least one read queue; to stop its consumers, change its perm"));
    }
    Ok(())
}

/// Creates or changes a topic. `readers`, and the groups that have an offset in it here, get offset 0 in each queue
/// that this adds: one that came late and found no offset would start at the queue's end.
pub fn set_topic(catalog: &Catalog, topic: TopicConfig, readers: BTreeSet<String>) -> Result<Vec<Change>, Refusal> {
    check_own_topic(&topic.topic_name)?;
    check_counts(&topic)?;
    check_size(&topic)?;
    // Tools that change a topic send back the flags that they read.
    let topic = TopicConfig { topic_sys_flag: topic.topic_sys_flag & !PLACEHOLDER, ..topic };
    let name: Arc<str> = topic.topic_name.as_str().into();
    let before = catalog.topic(&name);
    let added = before.map_or(0, |before| before.read_queue_nums)..topic.read_queue_nums;
    let mut changes = match before {
        Some(before) if **before != topic => vec![Change::PutTopic(topic)],
        _ => create_topic(catalog, topic)?,
    };
    if !added.is_empty() && (before.is_some() || !readers.is_empty()) {
        let mut readers: BTreeSet<Arc<str>> = readers.into_iter().map(Arc::from).collect();
        readers.extend(catalog.readers(&name).cloned());
        let starts = readers.iter().flat_map(|group| {
            let unread = added.clone().filter(|&queue| catalog.position(group, &name, queue).is_none());
            unread.map(|queue| Commit { group: group.clone(), topic: name.clone(), queue, offset: 0 })
        });
        let starts: Vec<_> = starts.take(MAX_FIRST_OFFSETS).collect();
        changes.extend(starts.chunks(FIRST_OFFSETS_PER_RECORD).map(|chunk| Change::Offsets(chunk.to_vec())));
    }
    Ok(changes)
}

pub fn put_group(catalog: &Catalog, group: GroupConfig) -> Result<Vec<Change>, Refusal> {
    names::check_group(&group.group_name)?;
    check_size(&group)?;
    match catalog.group(&group.group_name) {
        Some(before) if **before == group => return Ok(Vec::new()),
        Some(_) => {}
        None => check_room("consumer groups", catalog.groups().len(), MAX_GROUPS)?,
    }
    Ok(vec![Change::PutGroup(group)])
}

/// What a group's first heartbeat creates: the group and, if it shares its queues, its retry topic.
pub fn enrol(catalog: &Catalog, group: &GroupConfig, broadcasts: bool) -> Result<Vec<Change>, Refusal> {
    let is_known = catalog.group(&group.group_name).is_some();
    let mut changes = if is_known { Vec::new() } else { put_group(catalog, group.clone())? };
    if !broadcasts {
        changes.extend(create_topic(catalog, retry_topic(group))?);
    }
    Ok(changes)
}

pub fn retry_topic(group: &GroupConfig) -> TopicConfig {
    TopicConfig::new(&names::retry_topic(&group.group_name), group.retry_queue_nums.clamp(1, MAX_QUEUES))
}

/// How often a message is retried. The consumer's own limit, if it has one, outranks its group's unless that is
/// binding.
pub fn max_retries(group: &GroupConfig, consumers_limit: Option<i32>) -> i32 {
    let is_binding = group.attributes.contains_key(GroupConfig::BINDING_RETRIES);
    consumers_limit.filter(|&limit| limit >= 0 && !is_binding).unwrap_or(group.retry_max_times)
}

fn check_room(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count >= limit {
        return Err(Refusal::new(
            response::SYSTEM_ERROR,
            format!("this broker has reached its limit of {limit} {what}"),
        ));
    }
    Ok(())
}

fn check_size(settings: &impl serde::Serialize) -> Result<(), Refusal> {
    if gantry_model::fastjson::to_vec(settings).len() > MAX_SETTINGS_BYTES {
        return Err(Refusal::invalid(format!("settings and attributes take at most {MAX_SETTINGS_BYTES} bytes")));
    }
    Ok(())
}
