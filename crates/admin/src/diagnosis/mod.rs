//! Why a consumer group is behind, or skips or repeats messages.
//!
//! [`gather`] asks the brokers for the facts. The rules in the other modules are pure functions of those.

mod evidence;
mod failures;
mod finding;
mod gather;
mod lag;
mod setup;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

pub use gantry_model::diagnosis::Member;
use schemars::JsonSchema;
use serde::Serialize;

use self::evidence::Evidence;
pub(crate) use self::finding::counted;
pub use self::finding::{Finding, FindingKind, Severity};
use crate::consumer_group::ConsumerGroup;
use crate::error::Result;

/// Longer than a healthy consumer takes to commit, even for messages that its filter skips.
pub const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub group: String,
    pub lag: u64,
    /// Failed messages whose next attempt is not yet due. They are no part of the lag.
    pub waiting_retries: u64,
    /// Those that have been neither replayed nor discarded.
    pub dead_letters: u64,
    pub members: Vec<Member>,
    /// The worst first. A healthy group has none.
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Members {
    pub group: String,
    /// Consumers that share a client id are each listed.
    pub members: Vec<Member>,
    /// `CLUSTERING` or `BROADCASTING`, while there are members.
    pub message_model: Option<String>,
    /// The filter for each topic that the brokers apply to the whole group's pulls.
    pub subscriptions: BTreeMap<String, String>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

impl Members {
    /// How the members' settings make the group skip or repeat messages.
    pub fn findings(&self) -> Vec<Finding> {
        setup::findings(&self.members)
    }
}

impl ConsumerGroup<'_> {
    /// A message may wait for `max_wait` before the group counts as behind or stuck.
    pub async fn diagnose(&self, max_wait: Duration) -> Result<Diagnosis> {
        let evidence = gather::with_backlog(self).await?;
        Ok(Diagnosis {
            findings: findings(&evidence, max_wait),
            lag: evidence.topics.values().map(evidence::Topic::lag).sum(),
            waiting_retries: evidence.retries.waiting,
            dead_letters: evidence.dead_letters,
            group: evidence.group,
            members: evidence.members,
            gaps: evidence.gaps,
        })
    }

    pub async fn members(&self) -> Result<Members> {
        let Evidence { group, members, broadcasts, subscriptions, gaps, .. } = gather::as_told(self).await?;
        let model = if broadcasts { "BROADCASTING" } else { "CLUSTERING" };
        Ok(Members { group, message_model: members.first().map(|_| model.into()), members, subscriptions, gaps })
    }
}

fn findings(evidence: &Evidence, max_wait: Duration) -> Vec<Finding> {
    let mut all =
        [setup::findings(&evidence.members), lag::findings(evidence, max_wait), failures::findings(evidence)].concat();
    all.sort_by_key(|finding| Reverse(finding.severity));
    all
}
