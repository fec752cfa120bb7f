//! Requests that show, change and delete topics and consumer groups.

use gantry_model::names;
use gantry_model::settings::{GroupConfig, GroupTable};
use gantry_protocol::Refusal;
use gantry_protocol::body::{GroupConfigs, TopicConfigs};
use gantry_protocol::header::{DeleteGroup, PutTopic, ShowGroup, Topic};
use gantry_store::{Catalog, Change};

use super::{Answer, Call, Failure, after_deletion, before_deletion};
use crate::catalog::{self, Subscribers};
use crate::connection::Door;
use crate::log::Written;

pub async fn put_topic(call: &Call<'_>) -> Answer {
    let put: PutTopic = call.frame.header()?;
    let subscribers = call.services.groups.read(|roster| Subscribers::of(roster, &put.topic));
    let reader = call.services.log.reader.clone();
    change(call, move |catalog| {
        catalog::put_topic(catalog, put, |topic, queue| subscribers.unread(&reader, catalog, topic, queue))
    })
    .await
}

pub async fn put_topics(call: &Call<'_>) -> Answer {
    let TopicConfigs { topic_config_list } = call.frame.json()?;
    let subscribers = call.services.groups.read(Subscribers::of_each_topic);
    let (reader, nobody) = (call.services.log.reader.clone(), Subscribers::default());
    change(call, move |catalog| {
        let unread =
            |topic: &str, queue| subscribers.get(topic).unwrap_or(&nobody).unread(&reader, catalog, topic, queue);
        catalog::put_topics(catalog, topic_config_list, unread)
    })
    .await
}

pub async fn delete_topic(call: &Call<'_>) -> Answer {
    let Topic { topic } = call.frame.header()?;
    catalog::check_own_topic(&topic)?;
    if call.caller.door == Door::Member && call.services.standing.stance().follows() {
        return Ok(call.success().with_remark("a slave deletes a topic when its master does"));
    }
    let (name, readers) = (topic.clone(), before_deletion(call.services, &topic));
    let written = call.services.log.change(move |catalog| Ok(catalog::delete_topic(catalog, &name, readers))).await?;
    let written = written.ok_or(Failure::RoleChanged)?;
    after_deletion(call.services, &topic);
    conclude(call, written).await
}

pub fn show_topic(call: &Call<'_>) -> Answer {
    let Topic { topic } = call.frame.header()?;
    let topic = catalog::topic(&call.services.config, &call.services.log.reader.catalog(), &topic)?;
    Ok(call.success().with_json(&topic))
}

pub fn all_topics(call: &Call<'_>) -> Answer {
    let table = catalog::topic_table(&call.services.config, &call.services.log.reader.catalog());
    Ok(call.success().with_json(&table))
}

pub async fn put_group(call: &Call<'_>) -> Answer {
    let group = call.frame.json()?;
    change(call, |catalog| catalog::put_group(catalog, group)).await
}

pub async fn put_groups(call: &Call<'_>) -> Answer {
    let GroupConfigs { group_config_list } = call.frame.json()?;
    change(call, |catalog| catalog::put_groups(catalog, group_config_list)).await
}

pub async fn delete_group(call: &Call<'_>) -> Answer {
    let DeleteGroup { group, clean_offsets } = call.frame.header()?;
    names::check_group(&group).map_err(Refusal::from)?;
    let delete = Change::DeleteGroup { name: group.clone(), with_offsets: clean_offsets.unwrap_or(false) };
    let reply = change(call, |_| Ok(vec![delete])).await;
    call.services.stats.forget_group(&group);
    reply
}

pub fn show_group(call: &Call<'_>) -> Answer {
    let ShowGroup { group } = call.frame.header()?;
    let known = call.services.log.reader.catalog().group(&group).cloned();
    let known = known.or_else(|| names::BUILT_IN_GROUPS.contains(&&*group).then(|| GroupConfig::new(&group).into()));
    Ok(call.success().with_json(&known.ok_or_else(|| catalog::no_such_group(&group))?))
}

pub fn all_groups(call: &Call<'_>) -> Answer {
    let named = |group: &GroupConfig| (group.group_name.clone(), group.clone());
    let subscription_group_table = call.services.log.reader.catalog().groups().map(|group| named(group)).collect();
    let table =
        GroupTable { data_version: catalog::data_version(0), subscription_group_table, ..GroupTable::default() };
    Ok(call.success().with_json(&table))
}

async fn change(
    call: &Call<'_>,
    decide: impl FnOnce(&Catalog) -> Result<Vec<Change>, Refusal> + Send + 'static,
) -> Answer {
    conclude(call, call.services.log.change(decide).await?.ok_or(Failure::RoleChanged)?).await
}

/// Answers once the change would survive a failover, and the routes show it.
async fn conclude(call: &Call<'_>, written: Written) -> Answer {
    written.confirmed().await?;
    call.services.registrations.caught_up().await;
    Ok(call.success())
}
