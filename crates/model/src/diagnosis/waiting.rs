//! Messages that wait: for their time, for a retry, for a producer's verdict or for an acknowledgement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most messages in one page.
pub const MAX_PAGE: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WaitingKind {
    /// A delayed message.
    #[default]
    Timer,
    /// A message that a consumer has sent back, until its next attempt.
    Retry,
    /// The half message of an open transaction.
    Transaction,
    /// A message that a POP or gRPC consumer has received, and not acknowledged.
    InFlight,
}

impl WaitingKind {
    pub const ALL: [Self; 4] = [Self::Timer, Self::Retry, Self::Transaction, Self::InFlight];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Retry => "retry",
            Self::Transaction => "transaction",
            Self::InFlight => "inFlight",
        }
    }
}

/// Which waiting messages are meant. Timers and transactions belong to no consumer group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Scope {
    pub topic: Option<String>,
    pub group: Option<String>,
}

impl Scope {
    pub fn covers(&self, topic: &str, group: Option<&str>) -> bool {
        self.topic.as_deref().is_none_or(|wanted| wanted == topic)
            && self.group.as_deref().is_none_or(|wanted| Some(wanted) == group)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingCount {
    pub kind: WaitingKind,
    /// The topic that the messages were sent to. It is empty for retries of a topic that the broker lacks.
    pub topic: String,
    /// The consumer group of retries and of messages in flight.
    pub group: Option<String>,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WaitingCounts {
    pub counts: Vec<WaitingCount>,
    /// The broker has not read all its timers yet.
    pub is_partial: bool,
    /// There are more counts than one answer holds.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WaitingQuery {
    pub kind: WaitingKind,
    #[serde(flatten)]
    pub scope: Scope,
    /// Only the newest timers or half messages with this key. They come as one page.
    pub key: Option<String>,
    /// The `next` of the page before.
    pub from: Option<String>,
    pub limit: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingMessage {
    pub kind: WaitingKind,
    pub broker_name: String,
    /// The topic that it was sent to.
    pub topic: String,
    /// The consumer group, or a transaction's producer group.
    pub group: Option<String>,
    pub msg_id: String,
    pub offset_msg_id: String,
    pub tag: Option<String>,
    pub keys: Option<String>,
    pub stored_at: i64,
    /// When it is delivered, when its producer is first asked about it, or when it becomes visible again.
    pub due: i64,
    /// How often consumers have had it.
    pub attempts: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WaitingPage {
    pub messages: Vec<WaitingMessage>,
    pub next: Option<String>,
    /// The broker has not read all its timers yet.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CancelTimer {
    pub topic: String,
    /// The `msgId` or the `offsetMsgId`.
    pub id: String,
}
