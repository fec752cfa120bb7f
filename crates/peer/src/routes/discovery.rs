//! Finds the name servers: every address of every configured name, and those that the operator gives.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use gantry_config::BrokerConfig;
use gantry_engine::task::set;
use gantry_failover::{Assignment, MemberId};
use gantry_protocol::body::MASTER_ID;
use gantry_protocol::peer::{Credentials, Purpose};
use tokio::sync::watch;
use tokio::time::timeout;

use super::dial::dial;

/// A new name server waits 10 s for registrations before it takes clients.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NameServers(watch::Sender<BTreeSet<SocketAddr>>);

impl NameServers {
    pub fn watch(&self) -> watch::Receiver<BTreeSet<SocketAddr>> {
        self.0.subscribe()
    }

    pub async fn track(&self, names: &[String], mut assignment: watch::Receiver<Option<Arc<Assignment>>>) {
        let (resolved, mut looked_up) = watch::channel(BTreeSet::new());
        let look_up = async {
            // A name keeps its last addresses while its look-up fails.
            let mut addresses = HashMap::new();
            loop {
                let answers = join_all(names.iter().map(|name| resolve(name))).await;
                addresses.extend(names.iter().zip(answers).filter_map(|(name, answer)| Some((name, answer?))));
                set(&resolved, addresses.values().flatten().copied().collect());
                tokio::time::sleep(LOOKUP_INTERVAL).await;
            }
        };
        let combine = async {
            loop {
                let mut all = looked_up.borrow_and_update().clone();
                all.extend(assignment.borrow_and_update().iter().flat_map(|assignment| &assignment.name_servers));
                set(&self.0, all);
                tokio::select! {
                    _ = looked_up.changed() => {}
                    Ok(()) = assignment.changed() => {}
                }
            }
        };
        tokio::join!(look_up, combine);
    }
}

async fn resolve(name: &str) -> Option<Vec<SocketAddr>> {
    Some(timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(name)).await.ok()?.ok()?.collect())
}

/// The broker ids of this group's slaves, as any name server that answers lists them.
pub async fn listed_slaves(config: &BrokerConfig, credentials: &Credentials) -> Vec<MemberId> {
    let ask = |address: &str| {
        let address = address.to_owned();
        timeout(QUERY_TIMEOUT, async move {
            dial(address, config, credentials, Purpose::Management).await?.cluster_info().await
        })
    };
    let answers = join_all(config.namesrv_addr.iter().map(|address| ask(address))).await;
    let groups =
        answers.into_iter().filter_map(|answer| answer.ok()?.ok()?.broker_addr_table.remove(&config.broker_name));
    let ids: BTreeSet<_> =
        groups.flat_map(|group| group.broker_addrs.into_keys()).filter(|&id| id != MASTER_ID).collect();
    ids.into_iter().filter_map(|id| u16::try_from(id).ok()).map(MemberId).collect()
}
