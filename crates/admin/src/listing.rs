//! All topics and consumer groups with their figures, from one request to each broker group.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gantry_model::listing::{BrokerListing, ListedGroup, ListedTopic, ListingQuery, Subject};
use gantry_model::names::RETRY_PREFIX;
use gantry_model::settings::TopicConfig;
use gantry_protocol::body::BrokerData;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::error::Result;
use crate::partial::{Answers, Missing, ask_each};
use crate::status::routed_groups;

/// Only what the user may see. Rates are over the last minute.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// In order of name.
    pub topics: Vec<TopicRow>,
    /// In order of name.
    pub groups: Vec<GroupRow>,
    pub missing: Vec<Missing>,
    /// Which figures the brokers had no time for.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicRow {
    pub name: String,
    pub message_type: String,
    /// Those that take sends, on all broker groups together.
    pub queues: u32,
    /// 2 allows writing, and 4 reading.
    pub perm: u32,
    pub broker_groups: Vec<String>,
    pub messages: u64,
    pub in_per_second: f64,
    pub out_per_second: f64,
    /// The largest of any of `groups`.
    pub lag: u64,
    /// The consumer groups that read it.
    pub groups: Vec<String>,
    /// It is a system topic, or holds a consumer group's retries or dead letters.
    pub is_internal: bool,
    /// The Kubernetes resource, such as `RocketTopic shop/orders`.
    pub declared_by: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupRow {
    pub name: String,
    pub members: usize,
    pub lag: u64,
    /// When the oldest message in the lag was stored, in milliseconds since 1970.
    pub waiting_since: Option<i64>,
    pub out_per_second: f64,
    /// Failed messages whose next attempt is not yet due. They are no part of the lag. Apache's brokers do not tell.
    pub waiting_retries: Option<u64>,
    /// Those that have been neither replayed nor discarded.
    pub dead_letters: u64,
    pub topics: BTreeSet<String>,
    pub is_fifo: bool,
    pub broadcasts: bool,
    /// The Kubernetes resource, such as `RocketConsumerGroup shop/billing`.
    pub declared_by: Option<String>,
}

pub async fn of_cluster(cluster: &Cluster) -> Result<Listing> {
    of_broker_groups(cluster, &routed_groups(cluster).await?).await
}

/// One topic, the consumer groups that read it, and their other topics.
pub async fn of_topic(cluster: &Cluster, name: &str) -> Result<Listing> {
    part(cluster, Subject::Topic(name.into())).await
}

/// One consumer group and its topics, whose `lag` and `groups` then speak only of that group.
pub async fn of_group(cluster: &Cluster, name: &str) -> Result<Listing> {
    part(cluster, Subject::Group(name.into())).await
}

pub(crate) async fn of_broker_groups(cluster: &Cluster, groups: &[BrokerData]) -> Result<Listing> {
    Ok(merge(ask(cluster, groups, &ListingQuery::default()).await?))
}

async fn part(cluster: &Cluster, about: Subject) -> Result<Listing> {
    let (groups, mut query) = (routed_groups(cluster).await?, ListingQuery { about, topics: BTreeSet::new() });
    let answers = ask(cluster, &groups, &query).await?;
    let topics = answers.given.iter().flat_map(|(_, listing)| &listing.topics);
    query.topics = topics.map(|topic| topic.name.clone()).collect();
    if answers.given.iter().all(|(_, listing)| listing.topics.len() == query.topics.len()) {
        return Ok(merge(answers));
    }
    // A broker group does not know that a group reads its topic before that has been there.
    let mut answering = groups;
    answering.retain(|group| answers.given.iter().any(|(name, _)| *name == group.broker_name));
    let mut again = ask(cluster, &answering, &query).await?;
    again.missing.extend(answers.missing);
    Ok(merge(again))
}

async fn ask(cluster: &Cluster, groups: &[BrokerData], query: &ListingQuery) -> Result<Answers<BrokerListing>> {
    ask_each(cluster, groups, async |client| client.listing(query).await).await
}

impl Listing {
    pub fn topic(&self, name: &str) -> Option<&TopicRow> {
        self.topics.binary_search_by(|row| (*row.name).cmp(name)).ok().map(|index| &self.topics[index])
    }

    pub fn group(&self, name: &str) -> Option<&GroupRow> {
        self.groups.binary_search_by(|row| (*row.name).cmp(name)).ok().map(|index| &self.groups[index])
    }

    /// Some brokers must be asked about each topic and group by itself.
    pub fn is_unsupported(&self) -> bool {
        self.missing.iter().any(|missing| missing.is_unsupported)
    }
}

fn merge(Answers { given, missing }: Answers<BrokerListing>) -> Listing {
    let (mut topics, mut groups) = (BTreeMap::<&str, TopicRow>::new(), BTreeMap::<&str, GroupRow>::new());
    // By group and topic: the lag, and how many messages the broker groups hold that have measured it.
    let (mut lags, mut notes) = (BTreeMap::<(&str, &str), Option<(u64, u64)>>::new(), Vec::new());
    for (broker, listing) in &given {
        let held: HashMap<_, _> = listing.topics.iter().map(|topic| (&*topic.name, topic.messages)).collect();
        listing.topics.iter().for_each(|topic| topics.entry(&topic.name).or_default().add(broker, topic));
        for group in &listing.groups {
            groups.entry(&group.name).or_default().add(group);
            for reading in &group.readings {
                let sums = lags.entry((&group.name, &reading.topic)).or_default();
                if let Some(here) = reading.lag {
                    let (lag, messages) = sums.get_or_insert_default();
                    (*lag, *messages) = (*lag + here, *messages + held.get(&*reading.topic).unwrap_or(&0));
                }
            }
        }
        if listing.lacks_ages {
            notes.push(format!("{broker} had no time to read the age of every lag."));
        }
        if listing.lacks_retries {
            notes.push(format!("{broker} is still counting its waiting retries."));
        }
    }
    for ((group, topic), sums) in lags {
        let row = topics.get_mut(topic);
        // A group also lags on a broker group where it has never been.
        let lag = sums.map_or(0, |(lag, seen)| lag + row.as_ref().map_or(0, |it| it.messages.saturating_sub(seen)));
        groups.entry(group).and_modify(|row| row.lag += lag);
        if let Some(row) = row {
            row.lag = row.lag.max(lag);
            row.groups.push(group.into());
        }
    }
    Listing { topics: topics.into_values().collect(), groups: groups.into_values().collect(), missing, notes }
}

impl TopicRow {
    fn add(&mut self, broker: &str, topic: &ListedTopic) {
        if self.broker_groups.is_empty() {
            self.name = topic.name.clone();
            self.message_type = topic.message_type.map_or(TopicConfig::MIXED, |kind| kind.name()).into();
            self.is_internal = true;
        }
        self.broker_groups.push(broker.into());
        self.queues += topic.queues;
        self.perm |= topic.perm;
        self.messages += topic.messages;
        self.in_per_second += topic.in_per_second;
        self.out_per_second += topic.out_per_second;
        self.is_internal &= topic.is_internal;
        self.declared_by = self.declared_by.take().or_else(|| topic.declared_by.clone());
    }
}

impl GroupRow {
    /// All but the lag.
    fn add(&mut self, group: &ListedGroup) {
        self.name.clone_from(&group.name);
        // Each member talks to every broker group that has its topics.
        self.members = self.members.max(group.members);
        *self.waiting_retries.get_or_insert(0) += group.waiting_retries;
        self.dead_letters += group.dead_letters;
        self.is_fifo |= group.is_fifo;
        self.broadcasts |= group.broadcasts;
        self.declared_by = self.declared_by.take().or_else(|| group.declared_by.clone());
        for reading in &group.readings {
            self.waiting_since = self.waiting_since.into_iter().chain(reading.waiting_since).min();
            self.out_per_second += reading.out_per_second;
            self.topics.extend((!reading.topic.starts_with(RETRY_PREFIX)).then(|| reading.topic.clone()));
        }
    }
}
