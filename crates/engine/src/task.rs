//! Small tools for background tasks.

use tokio::sync::watch;

/// Runs `work` on a thread that may wait for the disk, or compute for long.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// Wakes the channel's watchers only if the value is new.
pub fn set<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

/// Lets a task that keeps trying log a failure when it begins, and not at each attempt.
#[derive(Default)]
pub struct LastFailure(Option<String>);

impl LastFailure {
    /// The attempt's error, unless the attempt before had the same one.
    pub fn if_new<T>(&mut self, attempt: &std::result::Result<T, impl std::fmt::Display>) -> Option<&str> {
        let error = attempt.as_ref().err().map(|error| format!("{error:#}"));
        let is_new = std::mem::replace(&mut self.0, error) != self.0;
        self.0.as_deref().filter(|_| is_new)
    }

    pub fn is_failing(&self) -> bool {
        self.0.is_some()
    }
}
