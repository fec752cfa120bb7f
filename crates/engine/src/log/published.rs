//! What the store's threads publish.

use std::time::Instant;

use gantry_model::LogOffset;
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Published {
    pub end: watch::Sender<LogOffset>,
    /// Flushed under SYNC_FLUSH, written under ASYNC_FLUSH.
    pub held: watch::Sender<LogOffset>,
    pub topics_version: watch::Sender<u64>,
    /// Until then, expired files are deleted whatever the hour.
    pub expiring_until: parking_lot::Mutex<Option<Instant>>,
    /// The error after which the broker must stop.
    pub failure: watch::Sender<Option<gantry_store::Error>>,
}

impl Published {
    /// Passes `result` on, and stops the broker if it says that the store has stopped.
    pub fn check<T>(&self, result: gantry_store::Result<T>) -> gantry_store::Result<T> {
        if let Err(error @ gantry_store::Error::Stopped(_)) = &result {
            self.fail(error.clone());
        }
        result
    }

    pub fn fail(&self, error: gantry_store::Error) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(error));
    }
}
