//! What the appender is given, and what it gives back.

use std::time::Duration;

use gantry_model::LogOffset;
use gantry_store::Appended;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use crate::role::TermProgress;
use crate::{Error, Result};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends that reach the log together.
pub(super) struct Append {
    /// Each request's unsealed records, end to end.
    pub bytes: Vec<u8>,
    pub lengths: Vec<usize>,
    /// The [`Catalog::topics_version`] against which the requests were checked, or an earlier one.
    pub checked_at: u64,
    pub stored: oneshot::Sender<Stored>,
    pub _room: Option<OwnedSemaphorePermit>,
}

/// What became of each request of a batch, and the term in which to wait for its acknowledgement.
pub struct Stored {
    pub outcomes: Vec<Result<Appended>>,
    pub term: watch::Receiver<TermProgress>,
}

/// A position in the log of one term as master.
pub struct Written {
    pub end: LogOffset,
    pub(super) term: watch::Receiver<TermProgress>,
}

impl Written {
    /// Returns once every in-sync member holds the log up to here.
    pub async fn confirmed(mut self) -> Result<()> {
        let confirmed = self.term.wait_for(|progress| progress.confirmed >= self.end);
        match tokio::time::timeout(CONFIRM_TIMEOUT, confirmed).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::unavailable("the change was not confirmed by the group, and may or may not last")),
        }
    }
}
