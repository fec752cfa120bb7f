//! One thing that is wrong with a consumer group, and the words that all findings share.

use gantry_model::diagnosis::Member;
use schemars::JsonSchema;
use serde::Serialize;

use crate::time::duration_text;

/// The lines of one kind that a finding's evidence spells out.
const MAX_LINES: usize = 8;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    /// What happens, in one sentence.
    pub summary: String,
    /// The facts that show it.
    pub evidence: Vec<String>,
    pub remedy: String,
    /// The topic that it is about, if it is about one.
    pub topic: Option<String>,
    /// A message of that topic to look at.
    pub message_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// It needs nobody's help.
    Info,
    /// Messages are late or failing.
    Warning,
    /// Messages are being skipped, repeated or held up without end, or will soon expire.
    Critical,
}

impl Severity {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    DifferentFilters,
    DifferentTopics,
    DuplicateClientId,
    MixedModes,
    NamespaceIgnored,
    NoConsumers,
    ConsumingDisabled,
    StuckQueue,
    Skew,
    Behind,
    FallingBehind,
    CatchingUp,
    MessagesExpired,
    UnsubscribedTopic,
    RetryStorm,
    PoisonMessage,
    Retrying,
    DeadLetters,
}

impl FindingKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::DifferentFilters => "differentFilters",
            Self::DifferentTopics => "differentTopics",
            Self::DuplicateClientId => "duplicateClientId",
            Self::MixedModes => "mixedModes",
            Self::NamespaceIgnored => "namespaceIgnored",
            Self::NoConsumers => "noConsumers",
            Self::ConsumingDisabled => "consumingDisabled",
            Self::StuckQueue => "stuckQueue",
            Self::Skew => "skew",
            Self::Behind => "behind",
            Self::FallingBehind => "fallingBehind",
            Self::CatchingUp => "catchingUp",
            Self::MessagesExpired => "messagesExpired",
            Self::UnsubscribedTopic => "unsubscribedTopic",
            Self::RetryStorm => "retryStorm",
            Self::PoisonMessage => "poisonMessage",
            Self::Retrying => "retrying",
            Self::DeadLetters => "deadLetters",
        }
    }
}

impl Finding {
    pub(super) fn new(
        kind: FindingKind,
        severity: Severity,
        summary: impl Into<String>,
        evidence: Vec<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { kind, severity, summary: summary.into(), evidence, remedy: remedy.into(), topic: None, message_id: None }
    }

    pub(super) fn about(self, topic: &str) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }
}

/// The first few lines, and how many more there are.
pub(super) fn first_few(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown = Vec::from_iter(lines.by_ref().take(MAX_LINES));
    shown.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("There are {more} more like these.")));
    shown
}

pub(super) fn member_text(Member { client_id, client_addr, .. }: &Member) -> String {
    if client_addr.is_empty() { client_id.clone() } else { format!("{client_id} at {client_addr}") }
}

pub(super) fn members_text(members: &[&Member]) -> String {
    const NAMED: usize = 3;
    let named = Vec::from_iter(members.iter().take(NAMED).map(|member| member_text(member))).join(", ");
    if members.len() > NAMED { format!("{named} and {} more", members.len() - NAMED) } else { named }
}

/// Such as "1 queue" or "2 queues".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn millis_text(millis: u64) -> String {
    duration_text((millis / 1000) as i64)
}
