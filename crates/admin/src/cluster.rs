//! Connections to a cluster's name servers and brokers.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use gantry_model::archive::READ_ONLY;
use gantry_protocol::body::{BrokerData, ClusterInfo, TopicRoute};
use gantry_protocol::code::response;
use gantry_protocol::{ClientError, RemotingClient};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::dialer::ClusterDialer;
use crate::error::{Context, Error, Result, is_denial, is_untrusted};

/// Long enough to ride out a failover.
const RETRY_FOR: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Cluster {
    pub name_servers: Vec<String>,
    pub dialer: ClusterDialer,
    connections: Mutex<HashMap<String, RemotingClient>>,
    /// The broker groups that routes and lists leave out.
    pub(crate) left_out: BTreeSet<String>,
}

impl Cluster {
    pub fn new(name_servers: Vec<String>, dialer: impl Into<ClusterDialer>) -> Self {
        Self { name_servers, dialer: dialer.into(), connections: Mutex::default(), left_out: BTreeSet::new() }
    }

    /// The same cluster as if it lacked these broker groups, so that a view need not wait for those that are down.
    /// A change made through it would pass them by.
    pub fn without(&self, broker_groups: BTreeSet<String>) -> Self {
        let connections = Mutex::new(self.connections.lock().clone());
        Self {
            name_servers: self.name_servers.clone(),
            dialer: self.dialer.clone(),
            connections,
            left_out: broker_groups,
        }
    }

    /// Makes calls on the connection to `address`, which is opened when needed and given up when it fails.
    pub async fn at<T>(
        &self,
        address: &str,
        calls: impl AsyncFnOnce(&RemotingClient) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let open = self.connections.lock().get(address).filter(|client| !client.is_closed()).cloned();
        let client = match open {
            Some(client) => client,
            None => {
                let client = self.dialer.connect(address).await?;
                self.connections.lock().insert(address.to_owned(), client.clone());
                client
            }
        };
        let outcome = calls(&client).await;
        // A group's address may lead elsewhere by now, which only a new connection finds out.
        if outcome.as_ref().is_err_and(is_transient) {
            self.connections.lock().remove(address);
        }
        outcome
    }

    /// As [`Self::at`], but tries again while the trouble is of a kind that a failover ends.
    pub async fn retrying_at<T>(
        &self,
        address: &str,
        calls: impl AsyncFn(&RemotingClient) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        retrying(async || self.at(address, &calls).await).await
    }

    /// Asks the first name server that answers.
    pub async fn ask_name_server<T>(
        &self,
        calls: impl AsyncFn(&RemotingClient) -> Result<T, ClientError>,
    ) -> Result<T> {
        let mut failures = Vec::new();
        for address in &self.name_servers {
            match self.at(address, &calls).await {
                Ok(answer) => return Ok(answer),
                Err(error) if is_denial(&error) => return Err(error).context(address),
                Err(error) if is_untrusted(&error) => return Err(Error::UntrustedNameServer(error)),
                Err(ClientError::Refused(refusal)) => {
                    return Err(Error::NotANameServer { address: address.clone(), refusal });
                }
                Err(error) => failures.push(error.to_string()),
            }
        }
        let ClusterDialer { direct, tunnel, .. } = &self.dialer;
        Err(Error::NoNameServer { failures, uses_tls: direct.tls.is_some(), uses_tunnel: tunnel.is_some() })
    }

    pub async fn route(&self, topic: &str) -> Result<Option<TopicRoute>> {
        let mut route = self.ask_name_server(async |client| client.route(topic).await).await?;
        if let Some(route) = &mut route {
            route.broker_datas.retain(|group| !self.left_out.contains(&group.broker_name));
            route.queue_datas.retain(|share| !self.left_out.contains(&share.broker_name));
        }
        Ok(route)
    }

    /// Fails if no broker has registered.
    pub async fn info(&self) -> Result<ClusterInfo> {
        let mut info = self.ask_name_server(RemotingClient::cluster_info).await?;
        info.broker_addr_table.retain(|name, _| !self.left_out.contains(name));
        if info.broker_addr_table.is_empty() { Err(Error::NoBrokers(self.name_servers.clone())) } else { Ok(info) }
    }
}

pub fn master_of(group: &BrokerData) -> Result<&str> {
    group.master().ok_or_else(|| Error::NoMaster(group.broker_name.clone()))
}

pub(crate) async fn retrying<T>(mut attempt: impl AsyncFnMut() -> Result<T, ClientError>) -> Result<T, ClientError> {
    let deadline = Instant::now() + RETRY_FOR;
    loop {
        match attempt().await {
            Err(error) if is_transient(&error) && Instant::now() < deadline => sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

fn is_transient(error: &ClientError) -> bool {
    use response::{FLOW_CONTROL, GO_AWAY, SERVICE_NOT_AVAILABLE, SYSTEM_BUSY};
    matches!(error.code(), None | Some(GO_AWAY | SERVICE_NOT_AVAILABLE | SYSTEM_BUSY | FLOW_CONTROL))
        && !is_untrusted(error)
        && !matches!(error, ClientError::Refused(refusal) if refusal.remark == READ_ONLY)
}

#[cfg(test)]
mod tests {
    use gantry_protocol::Refusal;

    use super::*;

    #[test]
    fn a_failover_is_waited_out_and_a_read_only_cluster_is_not() {
        let refusal = |remark| Refusal::new(response::SERVICE_NOT_AVAILABLE, remark).into();
        assert!(is_transient(&refusal("this broker is a slave")) && !is_transient(&refusal(READ_ONLY)));
    }
}
