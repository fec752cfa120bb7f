//! Replication: a slave copies its master's log to the same offsets, and so has everything that the master has.

mod feed;
mod follow;
mod full;
mod transfers;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::timeout;

pub use feed::feed;
pub use follow::{Source, follow};
pub use full::FullSlaves;
pub use transfers::{End, Transfer, Transfers};

use crate::consumers::{Commits, Groups};
use crate::log::Log;
use crate::repair::Addresses;
use crate::role::Standing;

const SECOND_LOOK: Duration = Duration::from_millis(100);

/// What both ends of a replication connection work with.
#[derive(Clone)]
pub struct Replica {
    pub log: Log,
    pub standing: Arc<Standing>,
    pub groups: Arc<Groups>,
    pub commits: Arc<Commits>,
    pub full_slaves: Arc<FullSlaves>,
    pub transfers: Arc<Transfers>,
    pub addresses: Arc<Addresses>,
    /// How long the other end may be silent before the connection is given up.
    pub patience: Duration,
}

/// Waits for the other end for `patience`. If it was this process that stood still, the clock has run out but the
/// other end's words are waiting, so it listens once more before it blames the peer.
async fn hear<T>(patience: Duration, words: impl Future<Output = T>) -> Result<T, Elapsed> {
    let mut words = std::pin::pin!(words);
    match timeout(patience, &mut words).await {
        Err(_) => timeout(SECOND_LOOK, words).await,
        heard => heard,
    }
}
