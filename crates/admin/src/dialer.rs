//! How an operation reaches a cluster's servers: straight at their addresses, or through a tunnel.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use gantry_protocol::peer::Credentials;
use gantry_protocol::{ClientError, Dialer, RemotingClient, Stream};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Setting up a tunnel takes several round trips, to a place that may be far away.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(15);

/// Reaches addresses to which this machine has no route.
pub trait Tunnel: Send + Sync {
    /// A socket whose other end is in effect `address`, which is `host:port` as the cluster's own clients know it.
    /// [`io::ErrorKind::NotFound`] says that nothing runs at that address.
    fn open<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<TcpStream>>;
}

#[derive(Clone, Default)]
pub struct ClusterDialer {
    /// The key and the TLS options, which also apply inside the tunnel.
    pub direct: Dialer,
    pub tunnel: Option<Arc<dyn Tunnel>>,
    /// For one of the cluster's own servers, which has no client certificate: the cluster's secret secures the
    /// connection, and the key still signs each request.
    pub relay: Option<Credentials>,
}

impl From<Dialer> for ClusterDialer {
    fn from(direct: Dialer) -> Self {
        Self { direct, tunnel: None, relay: None }
    }
}

impl ClusterDialer {
    /// The same tunnel, with another key and other TLS options.
    pub fn with(&self, direct: Dialer) -> Self {
        Self { direct, tunnel: self.tunnel.clone(), relay: None }
    }

    pub async fn connect(&self, address: &str) -> Result<RemotingClient, ClientError> {
        if let Some(credentials) = &self.relay {
            return RemotingClient::connect_relay(address, credentials, self.direct.key.clone()).await;
        }
        let stream = self.open(address).await;
        let stream = stream.map_err(|cause| ClientError::Connect { address: address.to_owned(), cause })?;
        Ok(RemotingClient::over(stream, address, self.direct.key.clone()).0)
    }

    /// A connection for a caller that writes, and signs, its own frames.
    pub async fn open(&self, address: &str) -> io::Result<Stream> {
        match &self.tunnel {
            Some(tunnel) => self.direct.secure(timeout(TUNNEL_TIMEOUT, tunnel.open(address)).await??).await,
            None => self.direct.open(address).await,
        }
    }

    /// What a caller's own time limit must allow for the tunnel.
    pub(crate) fn tunnel_allowance(&self) -> Duration {
        if self.tunnel.is_some() { TUNNEL_TIMEOUT } else { Duration::ZERO }
    }
}
