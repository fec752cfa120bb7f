//! The broker: configuration in, a running server out. It knows no Kubernetes.
//!
//! It opens the store, starts the engine on it, and connects that to clients through its two fronts and to the
//! cluster's other servers through its peers. It holds no rule of its own.

mod exporter;
mod ports;
mod restore;
mod setup;
mod workers;

use std::sync::Arc;

use anyhow::Result;
use gantry_archive::ArchiveService;
use gantry_config::{BrokerConfig, BrokerRole};
use gantry_engine::Started;
use gantry_engine::role::Role;
use gantry_engine::task::{blocking, set};
use gantry_engine::users::UserFile;
use gantry_grpc::{GrpcFront, SharedMemory};
use gantry_peer::Peers;
use gantry_protocol::tls::ServerTls;
use gantry_remoting::{Front, ServeGrpc, Server};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::exporter::Exporter;
use crate::ports::BoundPorts;
use crate::workers::Workers;

/// Runs a broker until `stop` is cancelled, or its store fails. `ready` says whether it is a master that serves or a
/// slave that is in sync. A managed master hands over before it stops.
pub async fn run(config: BrokerConfig, ready: watch::Sender<bool>, stop: CancellationToken) -> Result<()> {
    let config = Arc::new(config);
    setup::check_peer_port(&config)?;
    let exporter = Exporter::new(&config);
    while !stop.is_cancelled() {
        serve(&config, &exporter, ready.clone(), stop.child_token()).await?;
        set(&ready, false);
    }
    Ok(())
}

/// Runs the broker from the opening of its store to the closing. Damage in the log cancels `stop`, too.
async fn serve(
    config: &Arc<BrokerConfig>,
    exporter: &Exporter,
    ready: watch::Sender<bool>,
    stop: CancellationToken,
) -> Result<()> {
    let credentials = setup::credentials(config)?;
    let (tls, users) = (ServerTls::load(config.tls.as_ref())?, UserFile::load(config.acl_file.as_deref())?);
    let own_address = setup::own_address(config).await?;
    // A taken port is found before a long recovery, but clients and controllers are refused until that is over.
    drop(BoundPorts::bind(config)?);
    let (options, peer_port) = (setup::store_options(config, own_address), || Ok(BoundPorts::bind(config)?.peers));
    let store = gantry_peer::open_store(config, &credentials, &tls, options.clone(), peer_port, &stop).await?;
    let Some(mut store) = store else { return Ok(()) };
    let restore = restore::run(config, &mut store, (&credentials, &tls), exporter, &ready);
    if stop.run_until_cancelled(restore).await.transpose()?.is_none() {
        let end = store.reader.end();
        return Ok(blocking(move || store.maintenance.close(store.writer, end)).await?);
    }
    let mut archive = ArchiveService::attach(config, &store)?;
    let Started { api, replica, stats, metrics, created_topics, driver, running } =
        gantry_engine::start(config, store, own_address, &users)?;
    let report = archive.start(&replica);
    api.gate.archive.set(report.clone());
    exporter.set_archive(move || report());
    if config.managed.is_none() && config.broker_role != BrokerRole::Slave {
        let slaves = gantry_peer::listed_slaves(config, &credentials).await;
        replica.role_state.with(|member, _| member.await_slaves(slaves));
    }
    let ports = BoundPorts::bind(config)?;

    let peers = Peers::new(config.clone(), credentials.clone(), replica.clone());
    let routes = Arc::new(peers.route_lookup());
    let secret = credentials.secret.clone();
    let front =
        Front::new(api.clone(), stats.clone(), config.clone(), credentials, tls.clone(), users.clone(), routes.clone());
    let (memory, parked) = front.pools();
    let grpc =
        GrpcFront::new(api.clone(), stats, config.clone(), secret, users, routes, SharedMemory { memory, parked });
    let grpc = Arc::new(grpc);
    let clients = Server::new(front, serve_with(grpc.clone()));
    exporter.set(Some((metrics, clients.clone(), grpc))).await;
    let (mut tasks, workers) = (JoinSet::new(), Workers::start(config, replica.log.coalescer.clone())?);
    tasks.spawn(report_readiness(api.gate.watch(), ready));
    tasks.spawn(tls.clone().reload_forever());
    tasks.spawn(gantry_peer::stand_down_at_damage(replica.log.reader.clone(), stop.clone()));
    tasks.spawn(peers.clone().keep_routes(created_topics));
    tasks.spawn(peers.clone().accept_on(ports.peers, tls, api, options));
    tasks.spawn_on(replica.log.write_inline(), &workers.handle);
    for (listener, kind) in ports.clients {
        tasks.spawn_on(clients.clone().accept_on(listener, kind), &workers.handle);
    }
    tracing::info!(group = config.broker_name, address = %own_address, "the broker is listening");

    let leave = async {
        stop.cancelled().await;
        running.leave_group().await;
        clients.close().await;
    };
    tokio::select! {
        Err(error) = driver.run(|term| peers.follow(term)) => return Err(error),
        () = leave => {}
    }
    tasks.shutdown().await;
    archive.stop().await;
    exporter.set(None).await;
    running.stop().await
}

fn serve_with(front: Arc<GrpcFront>) -> ServeGrpc {
    Arc::new(move |accepted, address, listener, closing| {
        Box::pin(gantry_grpc::serve(front.clone(), accepted, address, listener, closing))
    })
}

async fn report_readiness(mut role: watch::Receiver<Role>, ready: watch::Sender<bool>) {
    role.mark_changed();
    while role.changed().await.is_ok() {
        set(&ready, role.borrow_and_update().is_fit());
    }
}
