//! Who is asking, and the cluster's users. No broker tells a secret.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub use gantry_model::listing::{UserEntry, UserList, UserRule};
use gantry_protocol::RemotingClient;

use crate::cluster::Cluster;
use crate::error::{Context, Error, Result, is_denial};
use crate::partial::ask_briefly;

/// All members have the same users, so the first to answer is believed. A wrong key is a denial.
pub async fn list(cluster: &Cluster) -> Result<UserList> {
    let groups = cluster.info().await?.broker_addr_table;
    let addresses = groups.values().filter_map(|group| Some((&group.broker_name, group.broker_addrs.values().next()?)));
    let mut answers: FuturesUnordered<_> =
        addresses.map(async |(group, at)| (group, ask_briefly(cluster, at, RemotingClient::users).await)).collect();
    let mut outcome = Err(Error::NoBrokers(cluster.name_servers.clone()));
    while let Some((group, answer)) = answers.next().await {
        let is_final = answer.as_ref().err().is_none_or(is_denial);
        outcome = answer.context(group);
        if is_final {
            break;
        }
    }
    outcome
}
