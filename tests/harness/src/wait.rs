//! Waiting for something to become true, instead of sleeping and hoping.

use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

use anyhow::ensure;

/// How long a test waits for what should take a moment. Generous, because tests share a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Repeats `attempt` until it succeeds, and panics with its last error after [`TIMEOUT`].
pub async fn eventually<T>(what: impl Display, attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    eventually_within(TIMEOUT, what, attempt).await
}

/// [`eventually`], for what takes longer.
pub async fn eventually_within<T>(
    limit: Duration,
    what: impl Display,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if started.elapsed() > limit => panic!("waited {limit:?} for {what}: {error:#}"),
            Err(_) => {}
        }
        let pause = (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
    }
}

/// Waits until `condition` holds, and panics after [`TIMEOUT`].
pub async fn until(what: impl Display, mut condition: impl FnMut() -> bool) {
    eventually(what, async || {
        ensure!(condition(), "it did not happen");
        Ok(())
    })
    .await
}

/// Waits until `observe` gives `expected`.
pub async fn settles<T: Debug + PartialEq<U>, U: Debug, E: Into<anyhow::Error>>(
    expected: U,
    mut observe: impl AsyncFnMut() -> Result<T, E>,
) {
    eventually(format!("{expected:?}"), async || {
        let seen = observe().await.map_err(Into::into)?;
        ensure!(seen == expected, "saw {seen:?}");
        Ok(())
    })
    .await
}
