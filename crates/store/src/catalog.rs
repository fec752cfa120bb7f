//! Topics, groups, consumer offsets and epochs, as the log's changes leave them.

use std::collections::BTreeMap;
use std::sync::Arc;

use gantry_failover::{EpochStart, Epochs};
use gantry_model::settings::{GroupConfig, TopicConfig};
use serde::{Deserialize, Serialize};

use crate::deletions::Deletions;
use crate::{Change, Commit, KeptOffset};

type ByName<T> = BTreeMap<Arc<str>, T>;

/// It follows the log's end, so it includes changes that are not yet confirmed.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) tables: Tables,
    pub(crate) versions: Versions,
}

/// The part that checkpoints hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tables {
    topics: ByName<Topic>,
    groups: ByName<Arc<GroupConfig>>,
    /// By group, topic and queue.
    offsets: ByName<ByName<BTreeMap<u32, Committed>>>,
    epochs: Epochs,
    #[serde(default, skip_serializing_if = "Deletions::is_empty")]
    deleted: Deletions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Topic {
    config: Arc<TopicConfig>,
    created_at: u64,
}

/// Counters that rise whenever a table may have changed. They start again at each open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Versions {
    pub topics: u64,
    pub groups: u64,
    pub offsets: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Committed {
    pub offset: u64,
    /// The log offset of the record that last moved it backwards, or reset it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewound_at: Option<u64>,
    /// It was last set by [`Change::ResetOffsets`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reset: bool,
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Option<&Arc<TopicConfig>> {
        self.tables.topics.get(name).map(|topic| &topic.config)
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<TopicConfig>> {
        self.tables.topics.values().map(|topic| &topic.config)
    }

    /// Rises whenever the topics may have changed, a cut included. It starts again at each open.
    pub fn topics_version(&self) -> u64 {
        self.versions.topics
    }

    pub fn group(&self, name: &str) -> Option<&Arc<GroupConfig>> {
        self.tables.groups.get(name)
    }

    /// In order of name.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Arc<GroupConfig>> {
        self.tables.groups.values()
    }

    pub fn offset(&self, group: &str, topic: &str, queue: u32) -> Option<Committed> {
        self.tables.offsets.get(group)?.get(topic)?.get(&queue).copied()
    }

    /// The log offset at which a topic of this name was last deleted.
    pub fn deleted_at(&self, topic: &str) -> Option<u64> {
        self.tables.deleted.of(topic).map(|deletion| deletion.at)
    }

    /// [`Self::offset`], except that a group which read an earlier topic of this name, and has no offset in this one
    /// yet, counts as reset to 0. Its consumers may still be at their positions in the earlier topic.
    pub fn position(&self, group: &str, topic: &str, queue: u32) -> Option<Committed> {
        self.offset(group, topic, queue).or_else(|| {
            let deletion = self.tables.deleted.of(topic).filter(|deletion| deletion.readers.contains(group))?;
            self.topic(topic).map(|_| Committed { offset: 0, rewound_at: Some(deletion.at), is_reset: true })
        })
    }

    /// The groups that have a [`Self::position`] in the topic. One may come twice.
    pub fn readers(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        let committed = self.tables.offsets.iter().filter(move |(_, topics)| topics.contains_key(topic));
        let deletion = self.topic(topic).and(self.tables.deleted.of(topic));
        committed.map(|(group, _)| group).chain(deletion.into_iter().flat_map(|deletion| &deletion.readers))
    }

    /// Each group with each topic in which it has a [`Self::position`]. A pair may come twice.
    pub fn readings(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        let committed = self.tables.offsets.iter().flat_map(|(group, topics)| topics.keys().map(move |it| (group, it)));
        let recreated = self.tables.deleted.iter().filter(|(topic, _)| self.topic(topic).is_some());
        committed.chain(recreated.flat_map(|(topic, deletion)| deletion.readers.iter().map(move |it| (it, topic))))
    }

    /// Every group's offsets, in order of group, topic and queue.
    pub fn offsets(&self) -> impl Iterator<Item = Commit> {
        self.tables.offsets.keys().flat_map(|group| self.offsets_of(group))
    }

    /// One group's offsets, in order of topic and queue.
    pub fn offsets_of(&self, group: &str) -> impl Iterator<Item = Commit> {
        self.tables.offsets.get_key_value(group).into_iter().flat_map(|(group, topics)| {
            topics.iter().flat_map(move |(topic, queues)| {
                queues.iter().map(move |(&queue, committed)| Commit {
                    group: group.clone(),
                    topic: topic.clone(),
                    queue,
                    offset: committed.offset,
                })
            })
        })
    }

    /// Rule 9: whether the offset was rewound, or its topic created anew, in a part of the log that the slave lacked.
    pub fn supersedes(&self, kept: &KeptOffset) -> bool {
        let rewound_at = self.offset(&kept.group, &kept.topic, kept.queue).and_then(|offset| offset.rewound_at);
        let created_at = self.tables.topics.get(&kept.topic).map(|topic| topic.created_at);
        rewound_at.max(created_at).is_some_and(|at| at >= kept.at)
    }

    pub fn epochs(&self) -> &Epochs {
        &self.tables.epochs
    }

    /// Applies the change recorded at log offset `at`.
    pub(crate) fn apply(&mut self, change: Change, at: u64, has_messages: impl Fn(&str) -> bool) {
        let (tables, versions) = (&mut self.tables, &mut self.versions);
        let is_reset = matches!(change, Change::ResetOffsets(_));
        match change {
            Change::PutTopic(config) => {
                let created_at = tables.topics.get(config.topic_name.as_str()).map_or(at, |topic| topic.created_at);
                tables.topics.insert(config.topic_name.as_str().into(), Topic { config: config.into(), created_at });
                versions.topics += 1;
            }
            Change::DeleteTopic { name } => {
                let (existed, mut readers) = (tables.topics.remove(name.as_str()).is_some(), Vec::new());
                tables.offsets.retain(|group, topics| {
                    readers.extend(topics.remove(name.as_str()).map(|_| group.clone()));
                    !topics.is_empty()
                });
                if existed {
                    tables.deleted.note(&name, at, readers, |topic| tables.topics.contains_key(topic));
                }
                versions.topics += 1;
                versions.offsets += 1;
            }
            Change::PutGroup(config) => {
                tables.groups.insert(config.group_name.as_str().into(), config.into());
                versions.groups += 1;
            }
            Change::DeleteGroup { name, with_offsets } => {
                tables.groups.remove(name.as_str());
                versions.groups += 1;
                if with_offsets {
                    tables.offsets.remove(name.as_str());
                    tables.deleted.forget_group(&name);
                    versions.offsets += 1;
                }
            }
            Change::Offsets(commits) | Change::ResetOffsets(commits) => {
                for commit in commits {
                    if tables.topics.contains_key(&commit.topic) || has_messages(&commit.topic) {
                        tables.commit(commit, at, is_reset);
                    }
                }
                versions.offsets += 1;
            }
            Change::EpochStart { epoch, run } => tables.epochs.push(EpochStart { epoch, run, offset: at }),
            Change::Resolve { .. } => {}
        }
    }

    pub(crate) fn replace(&mut self, tables: Tables) {
        let Versions { topics, groups, offsets } = self.versions;
        *self = Catalog { tables, versions: Versions { topics: topics + 1, groups: groups + 1, offsets: offsets + 1 } };
    }
}

impl Tables {
    /// Deletions are left out, since an earlier release kept none in its snapshots and checkpoints.
    pub fn agrees_with(&self, other: &Tables) -> bool {
        let Tables { topics, groups, offsets, epochs, deleted: _ } = self;
        (topics, groups, offsets, epochs) == (&other.topics, &other.groups, &other.offsets, &other.epochs)
    }

    fn commit(&mut self, Commit { group, topic, queue, offset }: Commit, at: u64, is_reset: bool) {
        let queues = self.offsets.entry(group).or_default().entry(topic).or_default();
        let committed = queues.entry(queue).or_default();
        if is_reset || offset < committed.offset {
            committed.rewound_at = Some(at);
        }
        (committed.offset, committed.is_reset) = (offset, is_reset);
    }
}
