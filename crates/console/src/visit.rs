//! One request's view of the cluster: who asks, and which broker groups can answer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use gantry_access::audit::Actor;
use gantry_admin::status::{self, BrokerGroupStatus};
use gantry_admin::{Cluster, ClusterDialer, Missing, users};
use gantry_config::NameServerConfig;
use gantry_failover::Stuck;
use gantry_model::tls::ClientAuth;
use gantry_protocol::peer::{Credentials, Secret};
use gantry_protocol::{AccessKey, Dialer};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::failure::{Failure, Result};
use crate::fields::Fields;
use crate::http::call::Call;
use crate::http::cookies::Cookies;

/// Each has a connection to every broker, and may hold some megabytes of their answers.
const VISITS_AT_ONCE: usize = 8;
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// What all requests share.
pub struct Console {
    pub cluster_name: String,
    pub has_sign_in: bool,
    pub demands_certificate: bool,
    pub cookies: Cookies,
    name_server: SocketAddr,
    /// Set if the cluster has TLS.
    relay: Option<Credentials>,
    turns: Arc<Semaphore>,
    /// The consumer groups whose dead letters are being replayed or discarded.
    claimed: Mutex<Vec<Weak<str>>>,
}

impl Console {
    pub fn new(config: &NameServerConfig) -> io::Result<Self> {
        let secret = config.gantry_secret_file.as_deref().map(Secret::read).transpose()?;
        // Without the cluster's secret, a session ends with this process.
        let secret = secret.unwrap_or_else(|| Secret::new(&Secret::generate_text()));
        let cluster_name = config.gantry_cluster_name.clone().unwrap_or_else(|| "RocketMQ".into());
        let own_ip = match config.bind_address {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        Ok(Self {
            has_sign_in: config.gantry_console_sign_in,
            demands_certificate: config.tls.as_ref().is_some_and(|it| matches!(it.client_auth, ClientAuth::Require(_))),
            cookies: Cookies::new(&secret)?,
            name_server: SocketAddr::new(own_ip, config.listen_port),
            relay: config.tls.as_ref().map(|_| Credentials { cluster: cluster_name.clone(), secret }),
            cluster_name,
            turns: Arc::new(Semaphore::new(VISITS_AT_ONCE)),
            claimed: Mutex::default(),
        })
    }

    /// Until the result is dropped, no other visit gets the group's dead letters. A double click would replay them twice.
    pub fn claim_dead_letters(&self, group: &str) -> Result<Arc<str>> {
        let (mut claimed, claim) = (self.claimed.lock(), Arc::<str>::from(group));
        claimed.retain(|other| other.strong_count() > 0);
        if claimed.iter().any(|other| other.upgrade().as_ref() == Some(&claim)) {
            let why = format!("dead letters of {group} are being replayed or discarded; look at the list again");
            return Err(Failure::new(StatusCode::CONFLICT, why));
        }
        claimed.push(Arc::downgrade(&claim));
        Ok(claim)
    }

    fn cluster_for(&self, key: Option<AccessKey>) -> Cluster {
        let dialer = ClusterDialer { relay: self.relay.clone(), ..Dialer { key, tls: None }.into() };
        Cluster::new(vec![self.name_server.to_string()], dialer)
    }
}

pub struct Visit {
    pub call: Call,
    pub fields: Fields,
    /// The user whose key a broker has accepted.
    pub user: Option<String>,
    /// It decides only what pages offer. The brokers decide what is allowed.
    pub is_admin: bool,
    pub broker_groups: Vec<BrokerGroupStatus>,
    /// For views. It lacks the broker groups that are down.
    pub reachable: Cluster,
    whole: Cluster,
    warnings: RefCell<Vec<String>>,
    _turn: OwnedSemaphorePermit,
}

/// What the brokers say before any page is drawn.
struct Greeting {
    broker_groups: Vec<BrokerGroupStatus>,
    whole: Cluster,
    reachable: Cluster,
    user: Option<String>,
    is_admin: bool,
}

impl Visit {
    /// The brokers check the key every time, so a user who is removed is out at once.
    pub async fn begin(call: Call, key: Option<AccessKey>) -> Result<Self, (Box<Call>, Failure)> {
        let console = call.console.clone();
        let admitted = async {
            if console.has_sign_in && key.is_none() {
                let advice = "give a user's access key and secret key, by HTTP Basic authentication, with %3A for a colon in the former";
                return Err(Failure::new(StatusCode::UNAUTHORIZED, advice));
            }
            let turn = timeout(TURN_TIMEOUT, console.turns.clone().acquire_owned()).await.ok().and_then(Result::ok);
            let turn = turn.ok_or_else(|| Failure::unavailable("the console is busy; try again"))?;
            let greeting = timeout(GREETING_TIMEOUT, greet(console.cluster_for(key), console.has_sign_in)).await;
            Ok((turn, greeting.map_err(|_| Failure::late(GREETING_TIMEOUT, false))??))
        };
        match admitted.await {
            Ok((_turn, Greeting { broker_groups, whole, reachable, user, is_admin })) => {
                let (fields, warnings) = (call.fields(), RefCell::default());
                Ok(Self { call, fields, user, is_admin, broker_groups, reachable, whole, warnings, _turn })
            }
            Err(failure) => Err((Box::new(call), failure)),
        }
    }

    /// For a change that must reach every broker group. Fails before it begins if one is down.
    pub fn whole(&self) -> Result<&Cluster> {
        match names_down(&self.broker_groups).first() {
            Some(name) => Err(Failure::unavailable(format!("nothing was changed, because {name} is down"))),
            None => Ok(&self.whole),
        }
    }

    pub fn is_all_down(&self) -> bool {
        self.broker_groups.iter().all(is_down)
    }

    pub fn actor(&self) -> Actor {
        let user = self.user.clone().unwrap_or_else(|| Actor::ANONYMOUS.into());
        Actor { user, client: Some(self.call.connection.client) }
    }

    /// Takes sentences on what the answer lacks.
    pub fn warn(&self, warnings: &[String]) {
        let mut known = self.warnings.borrow_mut();
        for warning in warnings {
            if !known.contains(warning) {
                known.push(warning.clone());
            }
        }
    }

    pub fn warn_of(&self, missing: &[Missing]) {
        self.warn(&Vec::from_iter(missing.iter().map(|it| format!("{} is left out: {}", it.broker_name, it.reason))));
    }

    /// For a part that a page can do without.
    pub fn optional<T>(&self, what: &str, outcome: gantry_admin::Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && !error.is_denial()
            && !self.is_all_down()
        {
            self.warn(&[format!("{what} could not be read: {}.", Failure::text_of(error))]);
        }
        outcome.ok()
    }

    pub fn warnings(&self) -> Vec<String> {
        let down = names_down(&self.broker_groups).into_iter();
        let down = down.map(|name| format!("{name} is down, so its queues, messages and consumers are left out."));
        down.chain(self.warnings.borrow().iter().cloned()).collect()
    }

    /// What is not found may be on a broker group that is down.
    pub fn explain(&self, failure: Failure) -> Failure {
        let down = Vec::from_iter(names_down(&self.broker_groups)).join(", ");
        if self.is_all_down() && failure.status != StatusCode::BAD_REQUEST {
            Failure::unavailable(format!("every broker group is down: {down}"))
        } else if failure.status == StatusCode::NOT_FOUND && !down.is_empty() {
            Failure::unavailable(format!("{}; but {down} is down, and could not be asked", failure.error))
        } else {
            failure
        }
    }
}

async fn greet(whole: Cluster, has_sign_in: bool) -> Result<Greeting> {
    let refused = |error: gantry_admin::Error| match (error.is_denial(), has_sign_in) {
        (true, true) => Failure::new(StatusCode::UNAUTHORIZED, "no user has this access key and secret key"),
        (true, false) => {
            Failure::unavailable("the brokers demand a key, but this console has gantryConsoleSignIn=false")
        }
        (false, _) => error.into(),
    };
    let broker_groups = status::of_cluster(&whole).await.map_err(refused)?;
    let reachable = whole.without(names_down(&broker_groups));
    if broker_groups.iter().all(is_down) {
        if has_sign_in {
            let why = "no broker is up that could check the key: the cluster is down, being restored or a standby";
            return Err(Failure::unavailable(why));
        }
        return Ok(Greeting { broker_groups, whole, reachable, user: None, is_admin: false });
    }
    let users = users::list(&reachable).await.map_err(refused)?;
    // Such brokers take any key, which would leave the sign-in an open door.
    if has_sign_in && !users.has_auth {
        return Err(Failure::unavailable("the brokers do not check keys yet, so nobody can sign in"));
    }
    Ok(Greeting { broker_groups, whole, reachable, user: users.me.filter(|_| has_sign_in), is_admin: users.is_admin })
}

/// A master with too few slaves refuses sends, but still answers questions.
pub fn is_down(group: &BrokerGroupStatus) -> bool {
    !group.view.takes_sends && !matches!(group.view.stuck, Some(Stuck::TooFewInSync { .. }))
}

fn names_down(groups: &[BrokerGroupStatus]) -> BTreeSet<String> {
    groups.iter().filter(|group| is_down(group)).map(|group| group.routed.broker_name.clone()).collect()
}
