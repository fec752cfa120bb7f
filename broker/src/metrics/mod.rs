//! The broker's metrics, under Apache RocketMQ's names where it has them.
//!
//! What happens is counted in [`Counts`]. Everything else is read from the broker's state when a scrape asks, on a
//! thread that may wait for the disk.

mod causes;
mod connections;
mod counts;
mod lag;
mod member;
mod series;
mod traffic;

use std::collections::HashSet;
use std::sync::Arc;

pub use causes::{Cause, Correction};
pub use counts::{Counts, Kind, Sent};
use gantry_config::BrokerConfig;
use gantry_metrics::{Offer, Page};
use gantry_model::names;
use parking_lot::Mutex;

use crate::log::blocking;
use crate::ports::Clients;
use crate::requests::Services;

/// Answers scrapes from the broker's start on, so also while its store is recovered or repaired.
pub struct Exporter {
    running: Arc<Mutex<Option<Running>>>,
    _offer: Offer,
}

struct Running {
    services: Arc<Services>,
    clients: Clients,
    /// The consumer groups that the last scrape found.
    groups: HashSet<String>,
}

impl Exporter {
    pub fn new(config: Arc<BrokerConfig>) -> Self {
        let running = Arc::new(Mutex::new(None));
        let source = running.clone();
        Self { running, _offer: gantry_metrics::offer(move |page| write(&config, source.lock().as_mut(), page)) }
    }

    pub async fn attach(&self, services: Arc<Services>, clients: Clients) {
        self.set(Some(Running { services, clients, groups: HashSet::new() })).await;
    }

    /// Waits for a scrape that is under way, which would keep the store open.
    pub async fn detach(&self) {
        self.set(None).await;
    }

    async fn set(&self, new: Option<Running>) {
        let running = self.running.clone();
        blocking(move || *running.lock() = new).await;
    }
}

fn write(config: &BrokerConfig, running: Option<&mut Running>, page: &mut Page) {
    let (cluster, group) = (config.broker_cluster_name.as_str(), config.broker_name.as_str());
    let name = config.managed.as_ref().map_or_else(|| static_name(config, config.broker_id), |it| it.name.clone());
    let own = [("cluster", cluster), ("group", group), ("member", &name)];
    let apaches = [("cluster", cluster), ("node_type", "broker"), ("node_id", group), ("member", &name)];
    let Some(Running { services, clients, groups }) = running else {
        return page.with(&own, |page| member::write_role(None, page));
    };

    // What describes the whole group comes from its master alone, so that a sum counts it once.
    let stance = services.standing.stance();
    let lags = stance.rules().then(|| lag::Lags::measure(services));
    let readers = lags.as_ref().map(lag::Lags::readers).unwrap_or_default();
    let tables = traffic::current(services, groups);
    page.with(&own, |page| {
        member::write_role(Some(stance), page);
        member::write(services, clients.count(), page);
        traffic::write_own(&tables, page);
        if let Some(lags) = &lags {
            lags.write_unmeasured(page);
            lag::write_missed(services, &readers, page);
        }
    });
    page.with(&apaches, |page| {
        member::write_storage(services, page);
        traffic::write_apaches(&tables, &readers, page);
        if let Some(lags) = &lags {
            lags.write(services, page);
            member::write_contents(services, page);
            connections::write(services, page);
        }
    });
}

/// A broker with a static role has only its group and its `brokerId`.
fn static_name(config: &BrokerConfig, id: u64) -> String {
    format!("{}-{id}", config.broker_name)
}

/// The value of the label `is_system`. Either name may be empty.
fn is_system(topic: &str, group: &str) -> &'static str {
    flag(names::is_reserved_topic(topic) || group.starts_with("CID_RMQ_SYS_"))
}

fn flag(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}
