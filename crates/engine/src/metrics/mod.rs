//! The broker's metrics, under Apache RocketMQ's names where it has them.
//!
//! What happens is counted in [`Stats`]. Everything else is read when a scrape asks, on a thread that may wait for the
//! disk, and from snapshots that hold up no client.

mod conflicts;
mod connections;
mod labels;
mod lag;
mod member;
mod sharing;
mod traffic;

use std::collections::HashSet;
use std::sync::Arc;

use gantry_metrics::Page;

pub use self::labels::{MemberLabels, flag};
use crate::backlogs::Backlogs;
use crate::diagnosis::Watch;
use crate::groups::Directory;
use crate::manage::Positions;
use crate::role::Controllers;
use crate::session::Connections;
use crate::users::UserFile;

pub struct Metrics {
    pub(crate) positions: Positions,
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) clients: Arc<Directory>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) users: UserFile,
    pub(crate) backlogs: Arc<Backlogs>,
    pub(crate) watch: Arc<Watch>,
    /// The consumer groups that the last scrape found.
    pub(crate) last_groups: HashSet<String>,
}

impl Metrics {
    /// For a member whose store is being recovered or repaired.
    pub fn write_without_store(labels: &MemberLabels, page: &mut Page) {
        labels.own(page, |page| member::write_role(None, page));
    }

    pub fn write(&mut self, labels: &MemberLabels, page: &mut Page) {
        let Self { positions, controllers, clients, connections, users, backlogs, watch, last_groups } = self;
        let limit = positions.config.metrics_series_limit;
        // What describes the whole broker group comes from its master alone, so that a sum counts it once.
        let role = positions.role_state.role();
        let lags = role.is_master().then(|| lag::Lags::measure(positions));
        let readers = lags.as_ref().map(lag::Lags::readers).unwrap_or_default();
        let counters = traffic::current(&positions.stats, &positions.log.reader, last_groups);
        labels.own(page, |page| {
            member::write_role(Some(role), page);
            member::write(positions, controllers, page);
            traffic::write_own(&counters, page);
            sharing::write_clients(connections, users.current().as_deref(), limit, page);
            if let Some(lags) = &lags {
                sharing::write_backlogs(backlogs, &positions.log.reader, limit, page);
                conflicts::write(watch, limit, page);
                lags.write_unmeasured(page);
                lag::write_missed(positions, &readers, page);
            }
        });
        labels.apaches(page, |page| {
            member::write_storage(positions, page);
            traffic::write_apaches(&counters, &readers, page);
            if let Some(lags) = &lags {
                lags.write(positions, page);
                member::write_contents(positions, page);
                connections::write(clients, &positions.groups, limit, page);
            }
        });
    }
}
