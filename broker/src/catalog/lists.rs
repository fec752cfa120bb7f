//! Lists of topics or consumer groups, each of which is taken whole or refused whole.

use std::collections::BTreeSet;

use gantry_model::settings::{GroupConfig, TopicConfig};
use gantry_protocol::Refusal;
use gantry_protocol::header::PutTopic;
use gantry_store::{Catalog, Change};

use super::{MAX_GROUPS, MAX_TOPICS, check_room, put_group, put_topic};

/// Sends wait while a list is written.
const MAX_LISTED: usize = 10_000;

/// `unread` says why a queue must stay, if it must.
pub fn put_topics(
    catalog: &Catalog,
    topics: Vec<TopicConfig>,
    unread: impl Fn(&str, u32) -> Result<Option<String>, Refusal>,
) -> Result<Vec<Change>, Refusal> {
    let names = distinct(topics.iter().map(|topic| topic.topic_name.as_str()))?;
    let new = names.into_iter().filter(|name| catalog.topic(name).is_none()).count();
    check_room_for(new, "topics", catalog.topics().len(), MAX_TOPICS)?;
    let mut changes = Vec::new();
    for topic in &topics {
        let put = attribute_edits(topic).map(|edits| PutTopic { attributes: Some(edits), ..topic.into() });
        changes.extend(put.and_then(|put| put_topic(catalog, put, &unread)).map_err(blame(&topic.topic_name))?);
    }
    Ok(changes)
}

pub fn put_groups(catalog: &Catalog, groups: Vec<GroupConfig>) -> Result<Vec<Change>, Refusal> {
    let names = distinct(groups.iter().map(|group| group.group_name.as_str()))?;
    let new = names.into_iter().filter(|name| catalog.group(name).is_none()).count();
    check_room_for(new, "consumer groups", catalog.groups().len(), MAX_GROUPS)?;
    let mut changes = Vec::new();
    for group in &groups {
        changes.extend(put_group(catalog, group.clone()).map_err(blame(&group.group_name))?);
    }
    Ok(changes)
}

/// Apache's broker wants `+key` or `-key` here, and `mqadmin exportMetadata` writes the bare key.
fn attribute_edits(topic: &TopicConfig) -> Result<String, Refusal> {
    let edit = |(key, value): (&String, &String)| match key.chars().next() {
        _ if key.contains([',', '=']) || value.contains(',') => {
            Err(Refusal::invalid(format!("attribute {key:.64?} has a comma, or an equals sign in its key")))
        }
        Some('-') => Ok(key.clone()),
        Some('+') => Ok(format!("{key}={value}")),
        _ => Ok(format!("+{key}={value}")),
    };
    Ok(topic.attributes.iter().map(edit).collect::<Result<Vec<_>, _>>()?.join(","))
}

fn distinct<'a>(listed: impl ExactSizeIterator<Item = &'a str>) -> Result<BTreeSet<&'a str>, Refusal> {
    if listed.len() > MAX_LISTED {
        return Err(Refusal::invalid(format!("a list has at most {MAX_LISTED} entries; split it")));
    }
    let mut names = BTreeSet::new();
    for name in listed {
        if !names.insert(name) {
            return Err(blame(name)(Refusal::invalid("it is listed twice")));
        }
    }
    Ok(names)
}

fn check_room_for(new: usize, what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    new.checked_sub(1).map_or(Ok(()), |others| check_room(what, count + others, limit))
}

fn blame(name: &str) -> impl Fn(Refusal) -> Refusal {
    move |why| Refusal::new(why.code, format!("nothing was changed, because of {name:.127?}: {}", why.remark))
}
