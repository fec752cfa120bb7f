//! What all the broker groups together know of a consumer group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gantry_model::diagnosis::{GroupEvidence, Member, QueueEvidence, RetryEvidence, TopicEvidence};

use super::finding::member_text;

#[derive(Default)]
pub struct Evidence {
    pub group: String,
    pub members: Vec<Member>,
    pub subscriptions: BTreeMap<String, String>,
    pub broadcasts: bool,
    pub topics: BTreeMap<String, Topic>,
    pub retries: RetryEvidence,
    pub dead_letters: u64,
    pub gaps: Vec<String>,
}

#[derive(Default)]
pub struct Topic {
    pub refusal: Option<String>,
    /// Messages handed to the group in the last minute.
    pub delivered: u64,
    pub queues: Vec<Queue>,
}

pub struct Queue {
    pub broker_name: String,
    /// The consumer that has it, in words.
    pub holder: Option<String>,
    pub facts: QueueEvidence,
}

impl Topic {
    pub fn lag(&self) -> u64 {
        self.queues.iter().map(|queue| queue.facts.lag).sum()
    }
}

impl Evidence {
    pub fn add(&mut self, broker_name: &str, told: GroupEvidence) {
        for TopicEvidence { topic, refusal, delivered, queues } in told.topics {
            let topic = self.topics.entry(topic).or_default();
            topic.refusal = topic.refusal.take().or(refusal);
            topic.delivered += delivered;
            topic.queues.extend(queues.into_iter().map(|facts| Queue {
                broker_name: broker_name.into(),
                holder: facts.holder.and_then(|index| told.members.get(index)).map(member_text),
                facts,
            }));
        }
        self.broadcasts |= told.broadcasts;
        self.subscriptions.extend(told.subscriptions);
        self.members = merge_members(std::mem::take(&mut self.members), told.members);
        let (all, new) = (&mut self.retries, told.retries);
        all.waiting += new.waiting;
        all.redelivered += new.redelivered;
        all.recent_retries += new.recent_retries;
        all.recent_dead_letters += new.recent_dead_letters;
        all.worst.extend(new.worst);
        all.worst.sort_by_key(|message| Reverse(message.failures));
    }
}

/// Each consumer is connected to every broker group, from another port, so only its id tells that it is the same. For
/// each id, the broker group counts that knows most.
fn merge_members(known: Vec<Member>, new: Vec<Member>) -> Vec<Member> {
    let mut by_id = BTreeMap::<String, [Vec<Member>; 2]>::new();
    for (side, members) in [known, new].into_iter().enumerate() {
        members.into_iter().for_each(|member| by_id.entry(member.client_id.clone()).or_default()[side].push(member));
    }
    let knowledge = |members: &[Member]| (members.len(), members.iter().any(|it| !it.subscriptions.is_empty()));
    let merge = |[known, new]: [Vec<Member>; 2]| {
        let (mut kept, other) = if knowledge(&new) > knowledge(&known) { (new, known) } else { (known, new) };
        kept.iter_mut().zip(other).for_each(|(member, same)| member.queues.extend(same.queues));
        kept
    };
    by_id.into_values().flat_map(merge).collect()
}
