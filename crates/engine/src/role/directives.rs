//! Carries out the directives in this member's assignments.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gantry_config::BrokerConfig;
use gantry_failover::{Assignment, Directives};
use gantry_model::names;
use gantry_store::Reader;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::task::set;
use crate::{Error, Result};

/// Ample for a send that was let in just before the closing to reach the log.
const LAST_SENDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct AppliedDirectives {
    /// Those that have taken effect.
    directives: watch::Sender<Directives>,
    /// Whether `closed_at` is set, for the send path.
    is_closed: AtomicBool,
    closed_at: Mutex<Option<Instant>>,
}

impl AppliedDirectives {
    pub fn watch(&self) -> watch::Receiver<Directives> {
        self.directives.subscribe()
    }

    /// Refuses a producer's send to a drained group. What consumers send back belongs to messages that are here.
    pub fn admit(&self, topic: &str) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) && names::group_of_topic(topic).is_none() {
            return Err(Error::unavailable("this group is being removed, and takes no more messages"));
        }
        Ok(())
    }

    pub fn takes_sends(&self) -> bool {
        self.closed_at.lock().is_none_or(|at| at.elapsed() < LAST_SENDS)
    }

    pub(crate) async fn apply_forever(
        self: Arc<Self>,
        config: Arc<BrokerConfig>,
        store: Reader,
        mut assignments: watch::Receiver<Option<Arc<Assignment>>>,
    ) {
        let mut applied: Option<Directives> = None;
        let mut closes_at = None;
        loop {
            let given = assignments.borrow_and_update().as_ref().map(|assignment| assignment.directives.clone());
            if let Some(new) = given.filter(|new| applied.as_ref() != Some(new)) {
                if applied.as_ref().is_none_or(|old| old.settings != new.settings) {
                    adopt_settings(&config, &new);
                }
                if applied.as_ref().is_none_or(|old| old.drain.is_some() != new.drain.is_some()) {
                    // A member that starts during a drain must not reopen a group that has closed.
                    let grace = if applied.is_some() { new.drain } else { new.drain.and(Some(Duration::ZERO)) };
                    closes_at = grace.and_then(|grace| Instant::now().checked_add(grace));
                    self.close(grace == Some(Duration::ZERO));
                }
                store.hold_to(new.storage_bytes);
                set(&self.directives, applied.insert(new).clone());
            }
            tokio::select! {
                Ok(()) = assignments.changed() => {}
                () = sleep_until(closes_at.unwrap_or_else(Instant::now)), if closes_at.is_some() => {
                    closes_at = None;
                    self.close(true);
                }
                else => return,
            }
        }
    }

    fn close(&self, closes: bool) {
        if self.is_closed.swap(closes, Ordering::Relaxed) != closes {
            *self.closed_at.lock() = closes.then(Instant::now);
            let news = if closes { "is draining, and now refuses sends" } else { "takes sends again" };
            tracing::info!("this group {news}");
        }
    }
}

fn adopt_settings(config: &BrokerConfig, directives: &Directives) {
    let Some(settings) = &directives.settings else { return };
    let before = config.clone();
    match config.adopt(settings) {
        Ok(()) if *config == before => {}
        Ok(()) => tracing::info!(?settings, "the live settings have changed"),
        Err(error) => tracing::warn!(%error, "the live settings stay as they were"),
    }
}
