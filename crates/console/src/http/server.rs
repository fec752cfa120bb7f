//! Accepts connections, and bounds their number and their time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use gantry_protocol::tls::{Accepted, ServerTls};
use gantry_protocol::{Stream, serving};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tower_service::Service;

use super::guards;
use crate::pages;
use crate::visit::Console;

/// One more closes the oldest.
const MAX_CONNECTIONS: usize = 128;
/// Browsers send the cookies of every other program on localhost too.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Also how long a connection is kept between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// A connection takes new requests for so long, and then has as long again to finish its last one.
const LIFETIME: Duration = Duration::from_secs(180);

/// What a request's connection is like.
#[derive(Clone, Copy)]
pub struct Connection {
    pub client: SocketAddr,
    /// It came to a loopback address, as a port-forward does too.
    pub is_loopback: bool,
    pub is_tls: bool,
    /// How it falls short of the cluster's TLS settings.
    pub flaw: Option<&'static str>,
}

pub async fn serve(listener: std::net::TcpListener, tls: ServerTls, console: Arc<Console>) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let router = pages::routes().into_router(console.clone());
    spawn_local(tls.clone().reload_forever());
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let socket = serving::accept(&listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        let connection = answer(socket, tls.clone(), router.clone(), console.clone());
        connections.push_back(AbortOnDropHandle::new(spawn_local(connection)));
        tokio::task::yield_now().await;
    }
}

async fn answer(socket: TcpStream, tls: ServerTls, router: Router, console: Arc<Console>) -> io::Result<()> {
    let (client, is_loopback) = (socket.peer_addr()?, socket.local_addr()?.ip().to_canonical().is_loopback());
    let Accepted { stream, flaw, .. } = timeout(HEADER_TIMEOUT, tls.accept_http1(socket)).await??;
    // Nobody can listen in on loopback. A certificate is there to keep people out, so that is demanded even there.
    let flaw = flaw.filter(|_| !is_loopback || console.demands_certificate);
    let connection = Connection { client, is_loopback, is_tls: matches!(stream, Stream::Tls(_)), flaw };
    let service = service_fn(move |mut request: Request<Incoming>| {
        let mut router = router.clone();
        async move {
            let mut response = match guards::check(&connection, request.method(), request.headers()) {
                Ok(()) => {
                    request.extensions_mut().insert(connection);
                    router.call(request).await?
                }
                Err(refusal) => refusal.into_response(),
            };
            guards::protect(response.headers_mut());
            Ok::<_, Infallible>(response)
        }
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let mut serving = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, serving.as_mut()).await.is_err() {
        serving.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, serving).await;
    }
    Ok(())
}
