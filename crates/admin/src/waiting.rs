//! Counts and lists the messages that wait, and cancels timers.

use std::collections::BTreeMap;

use gantry_model::diagnosis::{CancelTimer, MAX_PAGE, WaitingQuery};
pub use gantry_model::diagnosis::{Scope, WaitingCount, WaitingKind, WaitingMessage};
use gantry_protocol::RemotingClient;
use gantry_protocol::code::response;
use schemars::JsonSchema;
use serde::Serialize;

use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::partial::ask_each;
use crate::status::routed_groups;

/// Only what the user may see.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// By kind, topic and group. None is zero.
    pub counts: Vec<WaitingCount>,
    /// What could not be counted.
    pub gaps: Vec<String>,
    /// A broker has yet to read some of its timers. Each request takes it further.
    pub is_still_reading: bool,
}

impl Counts {
    pub fn total(&self, kind: WaitingKind) -> u64 {
        self.counts.iter().filter(|count| count.kind == kind).map(|count| count.count).sum()
    }
}

/// Only messages that the user may read.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    /// One broker group's after another's, in the order in which they were stored. Those in flight come queue by queue.
    pub messages: Vec<WaitingMessage>,
    /// Where the next page begins, if there may be one.
    pub next: Option<String>,
    /// What could not be listed.
    pub gaps: Vec<String>,
}

pub async fn count(cluster: &Cluster, scope: &Scope) -> Result<Counts> {
    let count = async |client: &RemotingClient| client.count_waiting(scope).await;
    let answers = ask_each(cluster, &routed_groups(cluster).await?, count).await?;
    let (mut sums, mut gaps) = (BTreeMap::<_, u64>::new(), answers.gaps());
    let is_still_reading = answers.given.iter().any(|(_, told)| told.is_partial);
    for (broker, told) in answers.given {
        gaps.extend(
            told.is_cut.then(|| format!("{broker} has more counts than one answer holds; name a topic or a group.")),
        );
        gaps.extend(told.is_partial.then(|| still_reading(&broker)));
        told.counts.into_iter().for_each(|it| *sums.entry((it.kind, it.topic, it.group)).or_default() += it.count);
    }
    let counts = sums.into_iter().map(|((kind, topic, group), count)| WaitingCount { kind, topic, group, count });
    Ok(Counts { counts: counts.collect(), gaps, is_still_reading })
}

/// `after` is the `next` of the page before. A page has at most `limit` messages, and may have fewer before the end.
pub async fn list(
    cluster: &Cluster,
    kind: WaitingKind,
    scope: &Scope,
    after: Option<&str>,
    limit: u32,
) -> Result<Page> {
    let after = after.map(|after| after.split_once('/').ok_or_else(|| Error::NoSuchPage(after.into()))).transpose()?;
    let (first, from) = after.unwrap_or_default();
    let (mut page, mut brokers) = (Page::default(), routed_groups(cluster).await?);
    brokers.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    for broker in brokers.into_iter().filter(|broker| *broker.broker_name >= *first) {
        let name = broker.broker_name.clone();
        let limit = limit.clamp(1, MAX_PAGE).saturating_sub(page.messages.len() as u32);
        let from = (name == first && !from.is_empty()).then(|| from.to_owned());
        // A full page asks for one more, so that it promises a next one only if there is any.
        let query = WaitingQuery { kind, scope: scope.clone(), key: None, from, limit: limit.max(1) };
        let answers = ask_each(cluster, &[broker], async |client| client.list_waiting(&query).await).await?;
        page.gaps.extend(answers.gaps());
        let Some((_, told)) = answers.given.into_iter().next() else { continue };
        page.gaps.extend(told.is_partial.then(|| still_reading(&name)));
        let next = match limit {
            0 => (!told.messages.is_empty() || told.next.is_some()).then(String::new),
            _ => {
                page.messages.extend(told.messages);
                told.next
            }
        };
        if let Some(next) = next {
            return Ok(Page { next: Some(format!("{name}/{next}")), ..page });
        }
    }
    Ok(page)
}

fn still_reading(broker: &str) -> String {
    format!("{broker} has more waiting messages than it has read so far; ask again in a moment.")
}

/// Ends the delayed message with this `msgId` or `offsetMsgId`, so that nobody gets it. The broker audits that.
pub async fn cancel_timer(cluster: &Cluster, topic: &str, id: &str) -> Result<()> {
    let (order, mut was_waiting, mut failure) = (CancelTimer { topic: topic.into(), id: id.into() }, false, None);
    // A send that was repeated may have left the timer on two broker groups, so each is asked even after a failure.
    for broker in BrokerGroup::of(cluster, topic).await? {
        let cancel = async |client: &RemotingClient| match client.cancel_timer(&order).await {
            Err(error) if error.code() == Some(response::NOT_SUPPORTED) => Ok(None),
            outcome => outcome.map(Some),
        };
        let unsupported = || Error::CancelUnsupported(broker.name.clone());
        match broker.ask(cancel).await.and_then(|answer| answer.ok_or_else(unsupported)) {
            Ok(found) => was_waiting |= found,
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let absent =
        format!("no delayed message of {topic} with the id {id} is waiting; it may have been delivered or cancelled");
    if was_waiting { Ok(()) } else { Err(failure.unwrap_or(Error::NoSuchMessage(absent))) }
}
