//! A consumer group's members, and the ways of setting them up that make the group skip or repeat messages.
//!
//! Brokers warn of these conflicts, and tools explain them, by the one rule here.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::consumer::MessageQueue;
use crate::names::RETRY_PREFIX;

/// One running consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Member {
    pub client_id: String,
    /// Empty until a new master has had its heartbeat.
    pub client_addr: String,
    pub language: String,
    /// Apache's ordinal of its library's release.
    pub version: i32,
    /// `remoting` or `grpc`.
    pub protocol: String,
    /// The `namespaceV2` of a Java client, or the namespace of a gRPC client. Brokers ignore it.
    pub namespace: String,
    pub broadcasts: bool,
    /// It is given no queues, and receives from all of them.
    pub only_pops: bool,
    /// Another running consumer has the same client id.
    pub is_duplicate: bool,
    /// Its own filter for each topic. It is empty if the broker does not know them.
    pub subscriptions: BTreeMap<String, String>,
    /// The queues that it was the last to pull.
    pub queues: Vec<MessageQueue>,
}

impl Member {
    /// Its topics, without the retry topic that its library adds.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.subscriptions.keys().map(String::as_str).filter(|topic| !topic.starts_with(RETRY_PREFIX))
    }

    /// Whether it takes a share of the group's queues, of topics that are known.
    pub fn shares_queues(&self) -> bool {
        !self.only_pops && !self.broadcasts && self.topics().next().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConflictKind {
    DifferentFilters,
    DifferentTopics,
    DuplicateClientId,
    MixedModes,
    NamespaceIgnored,
}

impl ConflictKind {
    /// As metrics and logs name it.
    pub fn label(self) -> &'static str {
        match self {
            Self::DifferentFilters => "different_filters",
            Self::DifferentTopics => "different_topics",
            Self::DuplicateClientId => "duplicate_client_id",
            Self::MixedModes => "mixed_modes",
            Self::NamespaceIgnored => "namespace_ignored",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conflict {
    pub kind: ConflictKind,
    /// The topic, client id or namespace that it is about. Mixed modes have none.
    pub subject: String,
}

impl Conflict {
    /// What happens, in one sentence.
    pub fn summary(&self) -> String {
        let subject = &self.subject;
        match self.kind {
            ConflictKind::DifferentFilters => {
                format!("Members have different filters for {subject}, so messages that one of them wants are skipped.")
            }
            ConflictKind::DifferentTopics => {
                format!("Only some members subscribe to {subject}, so nobody reads the queues that fall to the others.")
            }
            ConflictKind::DuplicateClientId => format!(
                "Several consumers have the client id {subject:?}, so they read the same queues and messages are \
                 consumed more than once."
            ),
            ConflictKind::MixedModes => {
                "Some members broadcast and others share the queues, so some queues are left unread.".into()
            }
            ConflictKind::NamespaceIgnored => format!(
                "The namespace {subject:?} has no effect, so its consumers get the messages of every namespace, and \
                 take them from any group of the same name."
            ),
        }
    }
}

pub fn conflicts(members: &[Member]) -> BTreeSet<Conflict> {
    let mut found = BTreeSet::new();
    let mut add = |kind, subject: &str| _ = found.insert(Conflict { kind, subject: subject.into() });
    let (mut filters, mut subscribers) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
    for member in members {
        for topic in member.topics() {
            let terms = terms(&member.subscriptions[topic]);
            if *filters.entry(topic).or_insert_with(|| terms.clone()) != terms {
                add(ConflictKind::DifferentFilters, topic);
            }
            *subscribers.entry(topic).or_default() += usize::from(member.shares_queues());
        }
        // Each broadcasting consumer is meant to get everything.
        if member.is_duplicate && !member.broadcasts {
            add(ConflictKind::DuplicateClientId, &member.client_id);
        }
        if !member.namespace.is_empty() {
            add(ConflictKind::NamespaceIgnored, &member.namespace);
        }
    }
    let sharing = members.iter().filter(|member| member.shares_queues()).count();
    for (topic, _) in subscribers.into_iter().filter(|(_, count)| (1..sharing).contains(count)) {
        add(ConflictKind::DifferentTopics, topic);
    }
    if sharing > 0 && members.iter().any(|member| member.broadcasts) {
        add(ConflictKind::MixedModes, "");
    }
    found
}

/// The same for filters that differ only in the order and spacing of their tags. It is empty for one that passes all.
fn terms(filter: &str) -> BTreeSet<&str> {
    let terms = filter.split("||").map(str::trim).filter(|term| !term.is_empty());
    if filter.trim() == "*" { BTreeSet::new() } else { terms.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(subscriptions: &[(&str, &str)]) -> Member {
        let subscriptions = subscriptions.iter().map(|&(topic, filter)| (topic.into(), filter.into())).collect();
        Member { client_id: "c".into(), subscriptions, ..Member::default() }
    }

    fn found(members: &[Member]) -> Vec<String> {
        conflicts(members).iter().map(|it| format!("{} {}", it.kind.label(), it.subject)).collect()
    }

    #[test]
    fn filters_conflict_only_if_they_pass_different_messages() {
        assert_eq!(found(&[member(&[("T", "A")]), member(&[("T", "B")])]), ["different_filters T"]);
        assert_eq!(found(&[member(&[("T", "A")]), member(&[("T", "*")])]), ["different_filters T"]);
        for (one, other) in [("A||B", " B || A "), ("*", ""), ("a > 1", "a > 1 ")] {
            assert!(found(&[member(&[("T", one)]), member(&[("T", other)])]).is_empty(), "{one} and {other}");
        }
    }

    #[test]
    fn topics_must_agree_only_among_members_that_share_queues() {
        let (both, one) = (member(&[("T", "*"), ("U", "*")]), member(&[("T", "*"), ("%RETRY%g", "*")]));
        assert_eq!(found(&[both.clone(), one.clone()]), ["different_topics U"]);
        assert!(found(&[both.clone(), Member { only_pops: true, ..one.clone() }, member(&[])]).is_empty());
        assert!(found(&[both, one].map(|member| Member { broadcasts: true, ..member })).is_empty());
    }

    #[test]
    fn a_shared_id_a_namespace_and_mixed_modes_are_conflicts() {
        let plain = member(&[("T", "*")]);
        let twin = Member { is_duplicate: true, ..plain.clone() };
        assert_eq!(found(&[twin.clone(), twin.clone()]), ["duplicate_client_id c"]);
        assert_eq!(found(&[Member { namespace: "staging".into(), ..plain.clone() }]), ["namespace_ignored staging"]);
        assert_eq!(found(&[plain, Member { broadcasts: true, ..twin }]), ["mixed_modes "]);
    }
}
