//! Asks the broker groups about a consumer group. Apache's and older ones tell only its members and offsets.

use std::collections::BTreeMap;

use gantry_model::dead_letters::DeadLetterQueue;
use gantry_model::diagnosis::{GroupEvidence, Member, QueueEvidence, TopicEvidence};
use gantry_model::now_millis;
use gantry_protocol::body::{BrokerData, ClientConnection, ConsumeStats};
use gantry_protocol::code::response;
use gantry_protocol::{ClientError, RemotingClient};

use super::evidence::Evidence;
use crate::consumer_group::ConsumerGroup;
use crate::error::{Error, Result, if_allowed};
use crate::partial::ask_each;
use crate::status::routed_groups;

/// The members, and the queues of the broker groups where the consumer group has been.
pub async fn as_told(group: &ConsumerGroup<'_>) -> Result<Evidence> {
    Ok(ask(group).await?.0)
}

/// With all its lag, and its dead letters.
pub async fn with_backlog(group: &ConsumerGroup<'_>) -> Result<Evidence> {
    let ((mut evidence, answering), name) = (ask(group).await?, group.name);
    // The group also lags on a broker where it has never been, but only if asked does that one say so.
    for topic in Vec::from_iter(evidence.topics.keys().cloned()) {
        let has_told = |broker: &&BrokerData| {
            evidence.topics[&topic].queues.iter().any(|queue| queue.broker_name == broker.broker_name)
        };
        let others = Vec::from_iter(answering.iter().filter(|broker| !has_told(broker)).cloned());
        let progress = async |client: &RemotingClient| if_allowed(client.progress(name, Some(&topic)).await);
        for (broker, stats) in ask_each(group.cluster, &others, progress).await?.given {
            evidence.add(&broker, GroupEvidence { topics: topics_of(stats.unwrap_or_default()), ..<_>::default() });
        }
    }
    let queues = async |client: &RemotingClient| if_allowed(client.dead_letter_queues(name).await);
    let answers = ask_each(group.cluster, &answering, queues).await?;
    evidence.gaps.extend(answers.gaps());
    for (broker, queues) in answers.given {
        evidence.dead_letters += match queues {
            Some(Some(queues)) => queues.iter().map(DeadLetterQueue::unhandled).sum(),
            Some(None) => {
                let Some(index) = group.brokers.iter().position(|known| known.name == broker) else { continue };
                ConsumerGroup { brokers: &group.brokers[index..=index], ..*group }.dead_letter_count().await?
            }
            None => {
                evidence.gaps.push(format!("This user may not see the group's dead letters on {broker}."));
                0
            }
        };
    }
    Ok(evidence)
}

/// Also returns the broker groups that answered. Fails if none did, since silence would pass for a group without members.
async fn ask(group: &ConsumerGroup<'_>) -> Result<(Evidence, Vec<BrokerData>)> {
    let (name, mut brokers) = (group.name, routed_groups(group.cluster).await?);
    let tell = async |client: &RemotingClient| match client.group_evidence(name).await {
        Err(error) if error.code() == Some(response::NOT_SUPPORTED) => Ok((basics(client, name).await?, false)),
        outcome => Ok((outcome?, true)),
    };
    let answers = ask_each(group.cluster, &brokers, tell).await?;
    if answers.given.is_empty() {
        return Err(Error::NoAnswer(answers.gaps().join(" ")));
    }
    brokers.retain(|broker| answers.given.iter().any(|(name, _)| *name == broker.broker_name));
    let mut evidence = Evidence { group: name.into(), gaps: answers.gaps(), ..Evidence::default() };
    for (broker, (told, is_full)) in answers.given {
        if !is_full {
            evidence.gaps.push(format!(
                "{broker} is Apache's or of an earlier release, and cannot tell each member's own filter, duplicates, \
                 stuck queues, speeds or waiting retries."
            ));
        } else if told.retries.is_partial {
            evidence.gaps.push(format!("{broker} is still counting its waiting retries; ask again in a moment."));
        }
        evidence.add(&broker, told);
    }
    Ok((evidence, brokers))
}

/// From the requests that every broker knows.
async fn basics(client: &RemotingClient, group: &str) -> Result<GroupEvidence, ClientError> {
    let online = client.consumers(group).await?.unwrap_or_default();
    let broadcasts = online.message_model.as_deref() == Some("BROADCASTING");
    let member = |ClientConnection { client_id, client_addr, language, version }| Member {
        client_id,
        client_addr,
        language,
        version,
        broadcasts,
        ..Member::default()
    };
    let filters = online.subscription_table.into_iter().map(|(topic, known)| (topic, known.subscription.sub_string));
    Ok(GroupEvidence {
        members: online.connection_set.into_iter().map(member).collect(),
        subscriptions: filters.collect(),
        broadcasts,
        topics: topics_of(client.progress(group, None).await?),
        ..GroupEvidence::default()
    })
}

fn topics_of(stats: ConsumeStats) -> Vec<TopicEvidence> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (queue, progress) in stats.offset_table.0 {
        topics.entry(queue.topic).or_default().push(QueueEvidence {
            queue_id: queue.queue_id,
            lag: progress.lag(),
            in_flight: progress.in_flight(),
            missed: progress.gantry_missed.unwrap_or(0),
            next_offset: progress.consumer_offset,
            age_millis: progress
                .gantry_waiting_since
                .map_or(0, |since| now_millis().saturating_sub(since).max(0) as u64),
            ..QueueEvidence::default()
        });
    }
    topics.into_iter().map(|(topic, queues)| TopicEvidence { topic, queues, ..TopicEvidence::default() }).collect()
}
