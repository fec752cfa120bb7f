//! The handle for reading queues. Its calls are in the modules beside this one.

use std::sync::Arc;

use gantry_config::BrokerConfig;

use crate::groups::{Groups, StaleBroadcasts, Takeover};
use crate::log::Log;
use crate::offsets::{Arrivals, Commits};
use crate::role::{Controllers, RoleState};
use crate::stats::Stats;

pub struct Consumer {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) log: Log,
    pub(crate) role_state: Arc<RoleState>,
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) commits: Arc<Commits>,
    pub(crate) arrivals: Arc<Arrivals>,
    pub(crate) takeover: Arc<Takeover>,
    pub(crate) stale_broadcasts: Arc<StaleBroadcasts>,
    pub(crate) stats: Arc<Stats>,
}
