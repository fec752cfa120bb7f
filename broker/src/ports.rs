//! The broker's listening sockets, and the loops that accept on them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use gantry_config::BrokerConfig;
use gantry_protocol::peer::{Link, Purpose};
use gantry_protocol::serving::{self, ConnectionLimit, Seldom};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::{self, Door};
use crate::management;
use crate::replication::{Replica, feed};
use crate::requests::Services;

const MAX_PEERS: usize = 256;
/// Accepting fails when the process is out of descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Ports {
    pub clients: Vec<(TcpListener, Door)>,
    pub peers: TcpListener,
}

impl Ports {
    pub fn bind(config: &BrokerConfig) -> Result<Self> {
        let listen = |key: &str, port| {
            let address = SocketAddr::new(config.bind_address, port);
            listen(address).with_context(|| format!("cannot listen on {address} ({key})"))
        };
        let mut clients = vec![
            (listen("listenPort", config.listen_port)?, Door::Member),
            (listen("listenPort - 2, the VIP channel", config.listen_port - 2)?, Door::Member),
        ];
        if let Some(managed) = &config.managed {
            clients.push((listen("gantryGroupListenPort", managed.group_listen_port)?, Door::Group));
        }
        Ok(Self { clients, peers: listen("haListenPort", config.ha_listen_port)? })
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    // With no lingering, a killed broker resets its connections, which clients notice at once; after an orderly close
    // they wait 30 s for their parked pulls.
    serving::listen(address, Some(Duration::ZERO))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if socket.set_nodelay(true).is_ok() => return socket,
            Ok(_) => {}
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// The client connections of all ports.
#[derive(Clone)]
pub struct Clients {
    services: Arc<Services>,
    connection_limit: ConnectionLimit,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Clients {
    pub fn new(services: Arc<Services>) -> Self {
        let connection_limit = ConnectionLimit::for_this_process();
        Self { services, connection_limit, connections: TaskTracker::new(), closing: CancellationToken::new() }
    }

    pub async fn accept_on(self, listener: TcpListener, door: Door) {
        while let Some(socket) = self.closing.run_until_cancelled(accept(&listener)).await {
            // Past the limit the connection is reset, which tells the client more than silence would.
            let Some(permit) = self.connection_limit.take() else {
                static COMPLAINTS: Seldom = Seldom::new();
                if COMPLAINTS.is_due() {
                    tracing::warn!(
                        limit = self.connection_limit.limit,
                        "refusing connections: there are too many clients"
                    );
                }
                continue;
            };
            let connection = connection::serve(socket, door, self.services.clone(), self.closing.child_token());
            // An async block around it would hold the connection's state twice.
            self.connections.spawn(connection.map(|()| drop(permit)));
        }
    }

    pub fn count(&self) -> usize {
        self.connections.len()
    }

    /// Stops accepting, and sends every client away. Each connection bounds the time that this takes.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}

/// The connections of controllers and slaves.
#[derive(Clone)]
pub struct Peers {
    pub services: Arc<Services>,

    pub replica: Replica,
}

impl Peers {
    pub async fn accept_on(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let socket = accept(&listener).await;
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_PEERS {
                let peers = self.clone();
                connections.spawn(async move {
                    // The caller learns why, and logs it. Logging here would let any stranger fill the log.
                    if let Err(error) = peers.serve(socket).await {
                        tracing::debug!(error = format!("{error:#}"), "a peer's connection ended");
                    }
                });
            }
        }
    }

    async fn serve(&self, socket: TcpStream) -> Result<()> {
        // Here the last message before a close matters, and an orderly close is noticed as fast as a reset.
        socket2::SockRef::from(&socket).set_linger(None)?;
        let Services { config, credentials, tls, controllers, standing, .. } = &*self.services;
        let (link, peer) = Link::accept_with(socket, credentials, tls).await?;
        match peer.purpose {
            Purpose::Control if config.managed.is_some() => Ok(controllers.converse(link, standing).await?),
            Purpose::Management if config.managed.is_some() => management::serve(link, &self.services).await,
            Purpose::Repair => {
                let options = crate::setup::store_options(config, self.services.own_address);
                let serving_epoch = || Some(standing.stance()).filter(|stance| stance.ready)?.leading;
                crate::repair::lend(link, config, options, serving_epoch).await
            }
            Purpose::Replication => feed(link, &config.broker_name, &self.replica).await,
            purpose => anyhow::bail!("this broker takes no {purpose:?} connections"),
        }
    }
}
