//! What reaches a connection from elsewhere than its client.

use std::time::Duration;

use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, stream};
use gantry_engine::role::Role;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub enum Wakeup {
    /// The member's role or its users have changed.
    Role,
    Closing,
    Tick,
}

/// Each source is polled only once it has woken. Polling them at every request would cost as much as the request.
pub fn sources(
    role: watch::Receiver<Role>,
    closing: CancellationToken,
    tick: Duration,
) -> SelectAll<BoxStream<'static, Wakeup>> {
    let changes = stream::unfold(role, async |mut role| role.changed().await.ok().map(|()| (Wakeup::Role, role)));
    let closing = stream::once(closing.cancelled_owned()).map(|()| Wakeup::Closing);
    let ticks = stream::repeat(tick).then(tokio::time::sleep).map(|()| Wakeup::Tick);
    stream::select_all([changes.boxed(), closing.boxed(), ticks.boxed()])
}
