//! What a new master does for the consumers that it inherits from one that failed.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gantry_model::LogOffset;
use parking_lot::Mutex;

use crate::offsets::QueueKey;

/// For this long a client that arrives may be waiting for a pull which the old master took with it.
const LOST_PULL_WAIT: Duration = Duration::from_secs(45);
/// Consumers that stay away longer than this restart from their committed offsets, which are never past the log.
const STALE_OFFSET_WAIT: Duration = Duration::from_secs(300);
/// With this many queues pulled since the takeover, all count as pulled.
const MAX_PULLED: usize = 50_000;

#[derive(Default)]
pub struct Takeover(Mutex<Option<Inherited>>);

struct Inherited {
    at: Instant,
    /// After a forced promotion: the log offset from which this log may differ from the one that consumers read.
    loss_from: Option<LogOffset>,
    checked: HashSet<QueueKey>,
    /// Empty once no pull can be lost any more.
    pulled: HashSet<QueueKey>,
}

impl Inherited {
    fn doubt(&self, key: &QueueKey) -> Option<LogOffset> {
        self.loss_from.filter(|_| !self.checked.contains(key))
    }
}

impl Takeover {
    pub fn begin(&self, loss_from: Option<LogOffset>) {
        let (checked, pulled) = Default::default();
        *self.0.lock() = Some(Inherited { at: Instant::now(), loss_from, checked, pulled });
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }

    /// Whether some client may still be waiting for the old master to answer a pull.
    pub fn pulls_may_be_lost(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|inherited| inherited.at.elapsed() < LOST_PULL_WAIT)
    }

    /// Also returns [`Self::doubt`].
    pub fn note_pull(&self, key: &QueueKey) -> Option<LogOffset> {
        let mut state = self.0.lock();
        state.take_if(|inherited| inherited.at.elapsed() >= STALE_OFFSET_WAIT);
        let inherited = state.as_mut()?;
        if inherited.at.elapsed() >= LOST_PULL_WAIT {
            inherited.pulled = HashSet::new();
        } else if inherited.pulled.len() < MAX_PULLED {
            inherited.pulled.insert(key.clone());
        }
        inherited.doubt(key)
    }

    /// Whether the group has yet to pull this queue here. It means something only while pulls may be lost.
    pub fn awaits_pull(&self, key: &QueueKey) -> bool {
        let inherited = self.0.lock();
        inherited.as_ref().is_some_and(|Inherited { pulled, .. }| pulled.len() < MAX_PULLED && !pulled.contains(key))
    }

    /// The log offset past which the group's position in this queue cannot be trusted, until [`Self::trust`].
    /// It may count messages that were lost, and would then skip the new ones that took their offsets.
    pub fn doubt(&self, key: &QueueKey) -> Option<LogOffset> {
        self.0.lock().as_ref().filter(|inherited| inherited.at.elapsed() < STALE_OFFSET_WAIT)?.doubt(key)
    }

    pub fn trust(&self, key: &QueueKey) {
        if let Some(inherited) = self.0.lock().as_mut() {
            inherited.checked.insert(key.clone());
        }
    }
}
