//! Keeps this broker registered with every name server, each in a task of its own so that none waits for another.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gantry_config::{BrokerConfig, BrokerRole};
use gantry_model::fastjson;
use gantry_model::record::masked_crc;
use gantry_protocol::body::Registration;
use gantry_protocol::code::request;
use gantry_protocol::header::{RegisterBroker, Registered};
use gantry_protocol::peer::{Credentials, Purpose};
use gantry_protocol::{Client, ClientError, Frame};
use gantry_store::Reader;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::claims::{Situation, own_entry};
use super::dial::dial;
use crate::catalog;
use crate::log::Log;
use crate::management::{Directed, mark_route};
use crate::role::{Controllers, Standing, set};

const RETRY: Duration = Duration::from_millis(500);
/// How long a change of topics waits to be seen in the routes. Clients give such a request 3 s.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);
/// Failures in a row before a warning. Name servers come and go in every rolling update.
const QUIET_FAILURES: u32 = 20;

/// How far each name server is up to date.
pub struct Registrations {
    reader: Reader,
    /// The version of the topics that each has taken. One that is unreachable has no entry.
    versions: watch::Sender<HashMap<SocketAddr, u64>>,
    /// The peer address of a static slave's master.
    master: watch::Sender<Option<String>>,
}

impl Registrations {
    pub fn new(reader: Reader) -> Self {
        Self { reader, versions: watch::Sender::default(), master: watch::Sender::default() }
    }

    pub fn watch_master(&self) -> watch::Receiver<Option<String>> {
        self.master.subscribe()
    }

    /// Returns when every reachable name server has the topics as they are now, or after a short while.
    pub async fn caught_up(&self) {
        let wanted = self.reader.catalog().topics_version();
        let mut versions = self.versions.subscribe();
        let _ = timeout(CATCH_UP_LIMIT, versions.wait_for(|all| all.values().all(|&version| version >= wanted))).await;
    }

    fn note(&self, name_server: SocketAddr, version: Option<u64>) {
        self.versions.send_modify(|all| match version {
            Some(version) => _ = all.insert(name_server, version),
            None => _ = all.remove(&name_server),
        });
    }
}

#[derive(Clone)]
pub struct Registrar {
    pub config: Arc<BrokerConfig>,
    pub credentials: Credentials,
    pub log: Log,
    pub standing: Arc<Standing>,
    pub controllers: Arc<Controllers>,
    pub directed: Arc<Directed>,
    pub registrations: Arc<Registrations>,
}

impl Registrar {
    /// A name server drops a member's own entry when its connection closes, so stopping needs no goodbye.
    pub async fn run(self, mut name_servers: watch::Receiver<BTreeSet<SocketAddr>>) {
        let mut tasks = HashMap::new();
        loop {
            let wanted = name_servers.borrow_and_update().clone();
            for (address, task) in tasks.extract_if(|address, _| !wanted.contains(address)).collect::<Vec<_>>() {
                AbortOnDropHandle::abort(&task);
                let _ = task.await;
                self.registrations.note(address, None);
            }
            for address in wanted {
                tasks
                    .entry(address)
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.clone().keep(address))));
            }
            if name_servers.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep(self, name_server: SocketAddr) {
        let mut failures = 0;
        loop {
            let Err(error) = self.stay_registered(name_server, &mut failures).await;
            self.registrations.note(name_server, None);
            failures += 1;
            let is_refused = error.code().is_some();
            if failures == if is_refused { 1 } else { QUIET_FAILURES } {
                tracing::warn!(%name_server, %error, "cannot register with a name server");
            }
            sleep(RETRY).await;
        }
    }

    async fn stay_registered(
        &self,
        address: SocketAddr,
        failures: &mut u32,
    ) -> Result<std::convert::Infallible, ClientError> {
        let client = dial(address, &self.config, &self.credentials, Purpose::Registration).await?;
        let (mut stance, mut assignment) = (self.standing.watch_stance(), self.controllers.watch_assignment());
        let (mut topics, mut directives) = (self.log.watch_topics(), self.directed.watch());
        let mut obeyed = directives.borrow().clone();
        let mut registered: Option<(Situation, Instant)> = None;
        loop {
            let (stance_now, assigned) = (*stance.borrow_and_update(), assignment.borrow_and_update().clone());
            let epoch =
                assigned.as_ref().and_then(|assigned| assigned.record.as_ref()).map_or(0, |record| record.epoch);
            let group_address = assigned.map(|assigned| assigned.group_address);
            let situation = Situation::new(stance_now, epoch, group_address, *topics.borrow_and_update());
            // A static slave learns its master from the reply, so it asks often while it has none.
            let is_seeking = self.config.broker_role == BrokerRole::Slave && !stance_now.follows();
            let period = if is_seeking { RETRY } else { self.config.register_name_server_period };
            let directed = directives.borrow_and_update().clone();
            let is_redirected = std::mem::replace(&mut obeyed, directed) != obeyed;
            let at = match registered {
                Some((before, at)) if before == situation && !is_redirected && at.elapsed() < period => at,
                before => {
                    self.register(&client, situation, before.map(|(before, _)| before)).await?;
                    self.registrations.note(address, Some(situation.topics_version));
                    *failures = 0;
                    registered.insert((situation, Instant::now())).1
                }
            };
            tokio::select! {
                _ = stance.changed() => {}
                _ = assignment.changed() => {}
                _ = topics.changed() => {}
                _ = directives.changed() => {}
                () = sleep_until(at + period) => {}
                () = client.closed() => return Err(ClientError::Closed(address.to_string().into())),
            }
        }
    }

    async fn register(&self, client: &Client, now: Situation, before: Option<Situation>) -> Result<(), ClientError> {
        let config = &self.config;
        let position = self.log.reader.end();
        let mut table = catalog::topic_table(config, &self.log.reader.catalog());
        now.restrict(config, &mut table);
        // Straight from the assignment, so that the group's address is never claimed without what goes with it.
        let directives = self.controllers.assignment().map(|assigned| assigned.directives.clone()).unwrap_or_default();
        mark_route(&directives, &mut table);
        let listeners: Vec<_> = directives.listeners.iter().map(|(name, at)| format!("{name}={at}")).collect();
        let registration = Registration { topic_config_serialize_wrapper: table, ..Registration::default() };
        let body = Bytes::from(fastjson::to_vec(&registration));
        for claim in now.claims(config, position) {
            let listeners = (claim.shared == Some(true) && !listeners.is_empty()).then(|| listeners.join(","));
            let claim = RegisterBroker { body_crc: Some(masked_crc(&body)), listeners, ..claim };
            let request = Frame::request(request::REGISTER_BROKER).with_header(&claim).with_body(body.clone());
            let Registered { replication_address, .. } = client.ask(request).await?.header()?;
            // The last address is kept while there is none, so that a returning master is found at once.
            if replication_address.is_some() {
                set(&self.registrations.master, replication_address);
            }
        }
        if before.is_some_and(|before| before.lists_itself(config)) && !now.lists_itself(config) {
            client.ask(Frame::request(request::UNREGISTER_BROKER).with_header(&own_entry(config))).await?;
        }
        Ok(())
    }
}
