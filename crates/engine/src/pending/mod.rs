//! Messages that wait: delayed ones for their time, and half messages for their producer's verdict.
//!
//! The store knows which are pending, on every member. The master alone acts on them, and each act is one record that
//! also resolves its source, so it happens once whichever member leads.

mod checks;
mod clock;
mod index;
mod next_timers;
mod relocation;
mod schedule;
mod timers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::Service;
use tokio::time::sleep;

pub use self::checks::Checker;
use self::clock::Clock;
pub use self::index::{Recipient, WaitingIndex};
pub use self::relocation::Relocations;
use crate::log::Log;
use crate::offsets::Arrivals;
use crate::role::{Role, RoleState};
use crate::stats::Stats;
use crate::task::LastFailure;
use crate::{ErrorKind, Result};

const RETRY: Duration = Duration::from_secs(1);

pub struct PendingWork {
    pub log: Log,
    pub role_state: Arc<RoleState>,
    pub arrivals: Arc<Arrivals>,
    pub stats: Arc<Stats>,
    pub checker: Checker,
    pub relocations: Arc<Relocations>,
}

impl PendingWork {
    /// Delivers timers and checks transactions whenever this member is a serving master.
    pub async fn run(self) {
        let Self { log, role_state, arrivals, stats, checker, relocations } = &self;
        let mut role = role_state.watch_role();
        let mut term = None;
        loop {
            let serving = role.wait_for(may_write).await.map(|role| role.leading);
            let Ok(epoch) = serving else { return };
            // A master that only refused sends for a while still knows what its clock has done.
            term.take_if(|(last, _)| *last != epoch);
            let (_, clock) = &*term.get_or_insert_with(|| (epoch, Clock::new(log.reader.clone())));
            let timers = keep_trying("deliver delayed messages", || timers::deliver(log, arrivals, stats, clock));
            let checks = keep_trying("check open transactions", || checker.run(clock));
            let relocated = keep_trying("keep waiting messages from expiring", || relocations.run(clock));
            tokio::select! {
                biased;
                _ = async { role.wait_for(|now| !may_write(now) || now.leading != epoch).await.is_ok() } => {}
                _ = async { tokio::join!(timers, checks, relocated) } => {}
            }
        }
    }
}

fn may_write(role: &Role) -> bool {
    role.service == Service::Serve && !role.is_read_only
}

/// Starts `work` afresh from the store whenever it ends, as it does on a full disk or during a hand-over.
async fn keep_trying<F: Future<Output = Result<Infallible>>>(what: &str, work: impl Fn() -> F) {
    let mut failure = LastFailure::default();
    loop {
        let ended = work().await;
        if !matches!(&ended, Err(error) if error.kind == ErrorKind::RoleChanged)
            && let Some(cause) = failure.if_new(&ended)
        {
            tracing::warn!(cause, "cannot {what}, and will go on trying");
        }
        sleep(RETRY).await;
    }
}
