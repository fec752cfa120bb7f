//! Where a topic's queues begin and end, who reads them, and how far each group has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gantry_model::settings::TopicConfig;
use gantry_protocol::Refusal;
use gantry_protocol::body::{AllConsumeStats, ConsumeStats, GroupList, QueueStats, TopicList, TopicStats};
use gantry_protocol::code::response;
use gantry_protocol::header::{AllProgress, GroupProgress, ShowGroup, Topic};
use gantry_store::Bounds;

use super::queue_here;
use crate::catalog;
use crate::consumers::QueueKey;
use crate::requests::{Answer, Call};
use crate::stats::{self, Bookmark};

/// Keeps a reply within a frame.
const MAX_QUEUES: usize = 32_768;

pub async fn of_topic(call: &Call<'_>) -> Answer {
    let Topic { topic: name } = call.frame.header()?;
    let services = call.services;
    let topic = catalog::topic(&services.config, &services.log.reader.catalog(), &name)?;
    let queues = topic.read_queue_nums.max(topic.write_queue_nums);
    check_size(queues as usize)?;
    let (mut report, limit) = (TopicStats::default(), services.standing.confirmed());
    for queue in 0..queues {
        let topic = topic.clone();
        let figures = call.read(move |reader| {
            let Bounds { min, max } = reader.queue_bounds(&topic.topic_name, queue, limit)?;
            let last = reader.locate(&topic.topic_name, queue, max.saturating_sub(1), limit)?;
            let last_update_timestamp = last.map_or(0, |last| last.store_timestamp);
            Ok(QueueStats { min_offset: min, max_offset: max, last_update_timestamp })
        });
        report.offset_table.0.insert(queue_here(call, &name, queue), figures.await?);
    }
    if let Some(meter) = services.stats.stored().topics.get(name.as_str()) {
        report.topic_put_tps = meter.rate(stats::now());
    }
    Ok(call.success().with_json(&report))
}

pub async fn of_group(call: &Call<'_>) -> Answer {
    let asked: GroupProgress = call.frame.header()?;
    let mut names: BTreeSet<_> = asked.named_topics().map(str::to_owned).collect();
    let (services, group) = (call.services, asked.group);
    if names.is_empty() {
        names = topics_of(call, &group);
    }
    let mut report = ConsumeStats::default();
    for name in names {
        let Ok(topic) = catalog::topic(&services.config, &services.log.reader.catalog(), &name) else { continue };
        check_size(report.offset_table.0.len() + topic.read_queue_nums as usize)?;
        measure(call, &group, &topic, &mut report).await?;
    }
    Ok(call.success().with_json(&report))
}

pub async fn of_all_groups(call: &Call<'_>) -> Answer {
    let AllProgress { only_ordered } = call.frame.header()?;
    let services = call.services;
    let mut report = AllConsumeStats { broker_addr: services.store_host().to_string(), ..AllConsumeStats::default() };
    let mut queues = 0;
    for (group, names) in topics_by_group(call) {
        let mut topics = Vec::new();
        for name in names {
            let topic = catalog::topic(&services.config, &services.log.reader.catalog(), &name).ok();
            let Some(topic) = topic.filter(|topic| only_ordered != Some(true) || topic.is_ordered()) else { continue };
            queues += topic.read_queue_nums as usize;
            check_size(queues)?;
            let mut stats = ConsumeStats::default();
            measure(call, &group, &topic, &mut stats).await?;
            for progress in stats.offset_table.0.values() {
                report.total_diff += progress.lag();
                report.total_inflight_diff += progress.in_flight();
            }
            topics.push(stats);
        }
        report.consume_stats_list.push([(group.to_string(), topics)].into());
    }
    Ok(call.success().with_json(&report))
}

/// Adds the group's progress in one topic to `report`.
async fn measure(call: &Call<'_>, group: &str, topic: &TopicConfig, report: &mut ConsumeStats) -> Result<(), Refusal> {
    let name = &topic.topic_name;
    for queue in 0..topic.read_queue_nums {
        let bookmark = Bookmark::take(call.services, QueueKey::new(group, name, queue));
        let progress = call.read(move |reader| bookmark.measure(reader)).await?;
        report.offset_table.0.insert(queue_here(call, name, queue), progress);
    }
    if let Some(meter) = call.services.stats.served().of(name, group) {
        report.consume_tps += meter.rate(stats::now());
    }
    Ok(())
}

pub fn topics_of_group(call: &Call<'_>) -> Answer {
    let ShowGroup { group } = call.frame.header()?;
    let broker_addr = Some(call.services.store_host().to_string());
    Ok(call.success().with_json(&TopicList { broker_addr, topic_list: topics_of(call, &group) }))
}

/// As [`topics_of`], for every group in one pass.
fn topics_by_group(call: &Call<'_>) -> BTreeMap<Arc<str>, BTreeSet<Arc<str>>> {
    let services = call.services;
    let subscribed: Vec<(Arc<str>, Arc<str>)> = services.groups.read(|roster| {
        let sharing = roster.interests().filter(|(.., broadcasts)| !broadcasts);
        sharing.map(|(group, topic, _)| (group.into(), topic.into())).collect()
    });
    let unlogged = services.commits.unlogged().into_iter().map(|kept| (kept.group, kept.topic));
    let catalog = services.log.reader.catalog();
    let logged = catalog.readings().map(|(group, topic)| (group.clone(), topic.clone()));
    let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
    for (group, topic) in subscribed.into_iter().chain(unlogged).chain(logged) {
        topics.entry(group).or_default().insert(topic);
    }
    topics
}

/// The topics in which the group has an offset, or will have one once its members commit.
pub fn topics_of(call: &Call<'_>, group: &str) -> BTreeSet<String> {
    let services = call.services;
    let sharing = services.groups.read(|roster| roster.consumer(group)).filter(|consumer| !consumer.broadcasts());
    let subscribed = sharing.into_iter().flat_map(|consumer| consumer.subscription_data_set);
    let mut topics: BTreeSet<_> = subscribed.map(|subscription| subscription.topic).collect();
    let unlogged = services.commits.unlogged().into_iter().filter(|kept| *kept.group == *group);
    topics.extend(unlogged.map(|kept| kept.topic.to_string()));
    let catalog = services.log.reader.catalog();
    topics.extend(catalog.readings().filter(|(reader, _)| ***reader == *group).map(|(_, topic)| topic.to_string()));
    topics
}

pub fn check_size(queues: usize) -> Result<(), Refusal> {
    if queues > MAX_QUEUES {
        let remark = format!("one answer covers at most {MAX_QUEUES} queues; ask about fewer");
        return Err(Refusal::new(response::SYSTEM_ERROR, remark));
    }
    Ok(())
}

pub fn groups_of_topic(call: &Call<'_>) -> Answer {
    let Topic { topic } = call.frame.header()?;
    let services = call.services;
    let mut group_list: BTreeSet<_> = services.groups.read(|roster| {
        let has_members = |group: &String| roster.subscription(group, &topic).is_some() && roster.is_online(group);
        roster.group_names().into_iter().filter(has_members).collect()
    });
    let unlogged = services.commits.unlogged().into_iter().filter(|kept| *kept.topic == *topic);
    group_list.extend(unlogged.map(|kept| kept.group.to_string()));
    let catalog = services.log.reader.catalog();
    group_list.extend(catalog.readers(&topic).map(ToString::to_string));
    Ok(call.success().with_json(&GroupList { group_list }))
}
