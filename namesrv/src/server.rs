//! The listener, its connections, and the timer that drops silent brokers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::select_all;
use gantry_config::NameServerConfig;
use gantry_protocol::body::MASTER_ID;
use gantry_protocol::code::response;
use gantry_protocol::peer::{Gatekeeper, Secret};
use gantry_protocol::serving::{self, ConnectionLimit, FrameReader, Incoming, Memory, write_paced};
use gantry_protocol::tls::{Accepted, ServerTls};
use gantry_protocol::{Frame, FrameError, MAX_FRAME_BYTES, Refusal};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::grpc::GrpcService;
use crate::key_values::KeyValues;
use crate::requests::{NameServerState, log_departures};
use crate::{Error, metrics};

/// A registration has two for each topic.
const MAX_JSON_OBJECTS: usize = 200_000;
/// Clients and brokers call at least once a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const EXPECTED_GROUPS_TIMEOUT: Duration = Duration::from_secs(10);
const WRONG_PORT: &str =
    "this port is for remoting clients; gRPC clients have one of their own, which is 8081 by default";

/// Serves until `stop`. It is `ready` once the expected groups have registered, or after 10 s.
pub async fn run(config: NameServerConfig, ready: watch::Sender<bool>, stop: CancellationToken) -> Result<(), Error> {
    let secret = config.gantry_secret_file.as_deref().map(Secret::read).transpose().map_err(Error::Secret)?;
    let tls = ServerTls::load(config.tls.as_ref())?;
    let path = &config.kv_config_path;
    let key_values = KeyValues::open(path).map_err(|cause| Error::KeyValues { path: path.clone(), cause })?;
    let tables = Arc::new(NameServerState::new(&config, key_values, secret.clone()));
    let address = SocketAddr::new(config.bind_address, config.listen_port);
    let mut ports = vec![Port::bind(address, Protocol::Remoting, None)?];
    for (protocol, listeners) in
        [(Protocol::Remoting, &config.gantry_listeners), (Protocol::Grpc, &config.gantry_grpc_listeners)]
    {
        for (listener, port) in listeners {
            ports.push(Port::bind(SocketAddr::new(config.bind_address, *port), protocol, Some(listener))?);
        }
    }
    ports.extend(bind_grpc_port(&config)?);
    tracing::info!(%address, "the name server is listening");
    if secret.is_none() {
        tracing::warn!("gantrySecretFile is not set, so anyone who can reach this port can change the routes");
    }

    let _metrics = metrics::offer(config.gantry_cluster_name.clone(), tables.clone(), tls.clone(), ready.subscribe());
    let security = Arc::new(Security {
        tls: tls.clone(),
        cluster: config.gantry_cluster_name.clone(),
        secret: secret.unwrap_or_default(),
    });
    let work = async {
        tokio::join!(
            accept(&ports, &tables, &security),
            tls.reload_forever(),
            drop_silent_brokers(&tables, config.scan_not_active_broker_interval),
            async {
                let _ = timeout(EXPECTED_GROUPS_TIMEOUT, wait_for(&config.gantry_expected_groups, &tables)).await;
                ready.send_replace(true);
            },
        )
    };
    stop.run_until_cancelled(work).await;
    ready.send_replace(false);
    Ok(())
}

/// The default port may belong to another name server on this machine.
fn bind_grpc_port(config: &NameServerConfig) -> Result<Option<Port>, Error> {
    let port = config.gantry_grpc_listen_port.unwrap_or(NameServerConfig::DEFAULT_GRPC_PORT);
    let address = SocketAddr::new(config.bind_address, port);
    match (port != 0).then(|| Port::bind(address, Protocol::Grpc, None)).transpose() {
        Err(error) if config.gantry_grpc_listen_port.is_none() => {
            tracing::warn!(%error, "the name server goes on without gRPC; gantryGrpcListenPort chooses another port");
            Ok(None)
        }
        Ok(Some(port)) => {
            tracing::info!(%address, "the name server is listening for gRPC clients");
            Ok(Some(port))
        }
        outcome => outcome,
    }
}

/// What a connection is checked against.
struct Security {
    tls: ServerTls,
    cluster: Option<String>,
    secret: Secret,
}

struct Port {
    socket: TcpListener,
    audience: PortKind,
}

/// Whom a port is for.
#[derive(Clone)]
struct PortKind {
    protocol: Protocol,
    /// The port's name in `gantryListeners` or `gantryGrpcListeners`.
    listener: Option<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Remoting,
    Grpc,
}

impl Port {
    fn bind(address: SocketAddr, protocol: Protocol, listener: Option<&str>) -> Result<Self, Error> {
        let socket = serving::listen(address, None).map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self { socket, audience: PortKind { protocol, listener: listener.map(Arc::from) } })
    }
}

async fn wait_for(groups: &[String], tables: &NameServerState) {
    while groups.iter().any(|group| tables.routes.read().address(group, MASTER_ID).is_none()) {
        sleep(Duration::from_millis(50)).await;
    }
}

async fn drop_silent_brokers(tables: &NameServerState, period: Duration) {
    let mut scans = interval(period);
    loop {
        scans.tick().await;
        let departures = tables.routes.write().expire(Instant::now());
        log_departures(departures, "it fell silent");
    }
}

/// Dropping this future closes every connection.
async fn accept(ports: &[Port], tables: &Arc<NameServerState>, security: &Arc<Security>) {
    let (mut connections, connection_limit, memory) =
        (JoinSet::new(), ConnectionLimit::for_this_process(), Memory::default());
    let grpc = Arc::new(GrpcService::new(tables.clone(), security.secret.clone(), memory.clone()));
    for id in 0.. {
        tables.counters.connections.store(connections.len(), Relaxed);
        let arrivals = select_all(ports.iter().map(|port| Box::pin(port.socket.accept())));
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (accepted, port, _) = arrivals => match accepted {
                Ok((stream, _)) => {
                    if let Some(permit) = connection_limit.take() {
                        let (audience, grpc) = (ports[port].audience.clone(), grpc.clone());
                        let (tables, security) = (tables.clone(), security.clone());
                        let connection = serve(stream, id, audience, tables, grpc, security, memory.clone());
                        connections.spawn(connection.map(|()| drop(permit)));
                    } else {
                        tracing::warn!(limit = connection_limit.limit, "refusing connections: there are too many clients");
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

async fn serve(
    stream: TcpStream,
    connection: u64,
    PortKind { protocol, listener }: PortKind,
    tables: Arc<NameServerState>,
    grpc: Arc<GrpcService>,
    security: Arc<Security>,
    memory: Memory,
) {
    let address = stream.peer_addr().ok();
    let client = address.map(|address| address.to_string()).unwrap_or_default();
    let answering = async {
        stream.set_nodelay(true)?;
        let accepted = security.tls.accept(stream).await.map_err(FrameError::TlsHandshake)?;
        if protocol == Protocol::Remoting && !accepted.is_http2 {
            return answer_requests(accepted, address, connection, listener.as_deref(), &tables, &security, &memory)
                .await;
        }
        let objection = (protocol == Protocol::Remoting).then_some(WRONG_PORT);
        Box::pin(grpc.serve(accepted, listener.as_deref(), objection)).await
    };
    match answering.await {
        Err(error @ FrameError::Io(_)) => tracing::debug!(client, %error, "closed a connection"),
        Err(error) => tracing::warn!(client, %error, "closed a connection"),
        Ok(()) => {}
    }
    let departures = tables.routes.write().disconnect(connection);
    log_departures(departures, "its connection closed");
}

/// Answers one request at a time, so a client that does not read holds at most one reply.
async fn answer_requests(
    accepted: Accepted,
    client: Option<std::net::SocketAddr>,
    connection: u64,
    listener: Option<&str>,
    tables: &NameServerState,
    security: &Security,
    memory: &Memory,
) -> Result<(), FrameError> {
    let mut frames = FrameReader::new(&memory.requests, MAX_FRAME_BYTES);
    let mut gate = Gatekeeper::new(security.cluster.clone(), security.secret.clone()).on(&accepted);
    let mut stream = accepted.stream;
    while let Ok(incoming) = timeout(IDLE_TIMEOUT, frames.read(&mut stream)).await {
        let Some(Incoming { frame: request, body_bytes }) = incoming? else { break };
        if request.is_reply() {
            continue;
        }
        let answer = if let Err(refusal) = check_body(&request, body_bytes) {
            Err(refusal)
        } else if Gatekeeper::handles(request.code) {
            gate.answer(&request)
        } else if let Err(refusal) = gate.check_connection() {
            Err(refusal)
        } else {
            let answer = tables.answer(&request, connection, gate.trusted_peer(), listener).await;
            answer.inspect(|_| crate::audit::record(&request, client, tables.has_secret()))
        };
        tables.counters.request(request.code, answer.as_ref().err().map_or(response::SUCCESS, |refusal| refusal.code));
        if !request.is_one_way() {
            let reply = answer.unwrap_or_else(|refusal| request.reply_to().refuse(refusal));
            let (mut wire, mut share) = (BytesMut::new(), memory.replies.share());
            memory.afford(reply).encode(&mut wire);
            share.resize(wire.capacity());
            let parts = &mut [std::io::IoSlice::new(&wire)];
            timeout(WRITE_TIMEOUT, write_paced(&mut stream, parts, memory)).await.map_err(std::io::Error::from)??;
        }
    }
    Ok(())
}

fn check_body(request: &Frame, bytes: usize) -> Result<(), Refusal> {
    if bytes > MAX_FRAME_BYTES {
        return Err(Refusal::invalid(format!("the body has {bytes} bytes, and the limit is {MAX_FRAME_BYTES}")));
    }
    serving::check_objects(&request.body, MAX_JSON_OBJECTS)
}
