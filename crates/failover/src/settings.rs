//! The choices a person makes about replication and failover.

use serde::{Deserialize, Serialize};

/// When a master acknowledges a send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Replication {
    /// SYNC_MASTER: once every in-sync member holds it.
    #[default]
    Sync,
    /// ASYNC_MASTER: once the master holds it.
    Async,
}

/// What happens when the master is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    /// An in-sync slave takes over.
    #[default]
    Promote,
    /// The group waits for the master. A hand-over still works.
    Resync,
}
