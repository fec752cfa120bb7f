//! What the appender is given, and what it gives back.

use std::sync::Arc;
use std::time::Duration;

use gantry_model::LogOffset;
use gantry_store::Appended;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::role::{Milestone, Term};
use crate::{Error, Result};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends that reach the log together.
pub(super) struct Append {
    /// Each request's unsealed records, end to end.
    pub bytes: Vec<u8>,
    pub requests: Vec<Outline>,
    /// The [`Catalog::topics_version`] against which the requests were checked, or an earlier one.
    pub checked_at: u64,
    pub stored: oneshot::Sender<Stored>,
    pub _room: Option<OwnedSemaphorePermit>,
}

/// What the appender would otherwise have to read from a request's records.
#[derive(Clone, Copy)]
pub struct Outline {
    pub length: usize,
    /// As in [`gantry_store::Unsealed`].
    pub plain_tag_code: Option<i64>,
}

/// What became of each request of a batch, and the term in which to wait for its acknowledgement.
pub struct Stored {
    pub outcomes: Vec<Result<Appended>>,
    pub term: Arc<Term>,
}

/// A position in the log of one term as master.
pub struct Written {
    pub end: LogOffset,
    pub(super) term: Arc<Term>,
}

impl Written {
    /// Returns once every in-sync member holds the log up to here.
    pub async fn confirmed(self) -> Result<()> {
        let confirmed = self.term.reaches(Milestone::Confirmed, self.end);
        match tokio::time::timeout(CONFIRM_TIMEOUT, confirmed).await {
            Ok(true) => Ok(()),
            _ => Err(Error::unavailable("the change was not confirmed by the group, and may or may not last")),
        }
    }
}
