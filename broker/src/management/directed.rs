//! Carries out the directives in this member's assignments.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gantry_config::BrokerConfig;
use gantry_failover::{Assignment, Directives};
use gantry_model::names;
use gantry_model::settings::{TopicTable, perm};
use gantry_protocol::Refusal;
use gantry_store::Reader;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::connection::unavailable_because;
use crate::role::set;

/// Ample for a send that was let in just before the closing to reach the log.
const LAST_SENDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Directed {
    /// Those that have taken effect.
    directives: watch::Sender<Directives>,
    /// Whether `closed_at` is set, for the send path.
    is_closed: AtomicBool,
    closed_at: Mutex<Option<Instant>>,
}

impl Directed {
    pub fn watch(&self) -> watch::Receiver<Directives> {
        self.directives.subscribe()
    }

    /// Refuses a producer's send to a drained group. What consumers send back belongs to messages that are here.
    pub fn admit(&self, topic: &str) -> Result<(), Refusal> {
        if self.is_closed.load(Ordering::Relaxed) && !is_consumers_own(topic) {
            return Err(unavailable_because("this group is being removed, and takes no more messages"));
        }
        Ok(())
    }

    pub fn takes_sends(&self) -> bool {
        self.closed_at.lock().is_none_or(|at| at.elapsed() < LAST_SENDS)
    }

    pub async fn obey(
        &self,
        config: &BrokerConfig,
        store: &Reader,
        mut assignments: watch::Receiver<Option<Arc<Assignment>>>,
    ) {
        let mut obeyed: Option<Directives> = None;
        let mut closes_at = None;
        loop {
            let given = assignments.borrow_and_update().as_ref().map(|assignment| assignment.directives.clone());
            if let Some(new) = given.filter(|new| obeyed.as_ref() != Some(new)) {
                if obeyed.as_ref().is_none_or(|old| old.settings != new.settings) {
                    adopt_settings(config, &new);
                }
                if obeyed.as_ref().is_none_or(|old| old.drain.is_some() != new.drain.is_some()) {
                    // A member that starts during a drain must not reopen a group that has closed.
                    let grace = if obeyed.is_some() { new.drain } else { new.drain.and(Some(Duration::ZERO)) };
                    closes_at = grace.and_then(|grace| Instant::now().checked_add(grace));
                    self.close(grace == Some(Duration::ZERO));
                }
                store.hold_to(new.storage_bytes);
                set(&self.directives, obeyed.insert(new).clone());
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

fn is_consumers_own(topic: &str) -> bool {
    topic.starts_with(names::RETRY_PREFIX) || topic.starts_with(names::DEAD_LETTER_PREFIX)
}

/// Takes a draining group out of the write routes.
pub fn mark_route(directives: &Directives, table: &mut TopicTable) {
    if directives.drain.is_some() {
        table.topic_config_table.values_mut().for_each(|topic| topic.perm &= !perm::WRITE);
    }
}
