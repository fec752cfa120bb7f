//! A listening socket, and how many clients a server lets in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_CLIENTS: u64 = 50_000;
/// Clients must not take the descriptors that the store and the peers need.
const RESERVED_FILES: u64 = 512;
/// Accepting fails when the process is out of descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;
/// What the kernel queues for a client that does not read. Its default is 4 MiB, which counts against a container.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// Accepted sockets inherit `linger`.
pub fn listen(address: SocketAddr, linger: Option<Duration>) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    SockRef::from(&socket).set_linger(linger)?;
    // Some sandboxes lack the option, and nothing depends on it.
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    socket.bind(address)?;
    socket.listen(BACKLOG)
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

/// Each client connection holds one of its permits.
#[derive(Clone)]
pub struct ConnectionLimit {
    pub limit: usize,
    free: Arc<Semaphore>,
}

impl ConnectionLimit {
    /// As many as this process may open files for.
    pub fn for_this_process() -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = MAX_CLIENTS.min(files - RESERVED_FILES.min(files / 2)) as usize;
        Self { limit, free: Arc::new(Semaphore::new(limit)) }
    }

    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }
}
