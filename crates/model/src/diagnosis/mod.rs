//! What a broker tells a tool that asks why a consumer group is behind, or where a message is.
//!
//! These are facts. The tool draws the conclusions. Times are in milliseconds since 1970.

mod group;
mod members;
mod trail;
mod waiting;

pub use self::group::{FailingMessage, Flow, GroupEvidence, QueueEvidence, RetryEvidence, TopicEvidence};
pub use self::members::{Conflict, ConflictKind, Member, conflicts};
pub use self::trail::{GroupTrail, Reading, StoredCopy, Trail, TrailQuery};
pub use self::waiting::{
    CancelTimer, MAX_PAGE, Scope, WaitingCount, WaitingCounts, WaitingKind, WaitingMessage, WaitingPage, WaitingQuery,
};
