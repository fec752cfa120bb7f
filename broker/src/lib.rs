//! The broker: sends, pulls, consumer groups and replication. It knows no Kubernetes.
//!
//! A `connection` reads frames and decides, by this member's `role`, whether to hold them, relay them or have
//! `requests` answer them. All writes go through the `log`'s one appender, `replication` copies that log to slaves,
//! and `routes` tells the name servers. This file only puts those parts together, and takes them down in order.

mod agenda;
mod catalog;
mod clients;
mod connection;
mod consumers;
mod limits;
mod log;
mod management;
mod metrics;
mod ports;
mod repair;
mod replication;
mod requests;
mod rewrite;
mod role;
mod routes;
mod setup;
mod stats;
mod users;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gantry_config::BrokerConfig;
use gantry_failover::Mode;
use gantry_protocol::serving::Memory;
use gantry_protocol::tls::ServerTls;
use gantry_store::Store;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::agenda::Agendas;
use crate::clients::Directory;
use crate::consumers::{Arrivals, Commits, Groups, Takeover, saver};
use crate::log::blocking;
use crate::metrics::{Counts, Exporter};
use crate::ports::{Clients, Peers, Ports};
use crate::repair::Addresses;
use crate::replication::Replica;
use crate::requests::Services;
use crate::role::{Controllers, Driver, HandOvers, Standing, set};
use crate::routes::{NameServers, Registrar, Registrations, Spreader};
use crate::stats::Stats;
use crate::users::UserFile;
use crate::workers::Workers;

/// How long a stopping member waits for the group's address to leave it, or for its master to drop it.
const CONTROLLER_LIMIT: Duration = Duration::from_secs(2);
/// The time that every node is given to learn where that address points.
const ADDRESS_SETTLING: Duration = Duration::from_secs(1);

/// Runs a broker until `stop` is cancelled, or its store fails. `ready` says whether it is a master that serves or a
/// slave that is in sync. A managed master hands over before it stops.
pub async fn run(config: BrokerConfig, ready: watch::Sender<bool>, stop: CancellationToken) -> Result<()> {
    let config = Arc::new(config);
    users::check_peer_port(&config)?;
    let exporter = Exporter::new(config.clone());
    while !stop.is_cancelled() {
        serve(config.clone(), &exporter, ready.clone(), stop.child_token()).await?;
        set(&ready, false);
    }
    Ok(())
}

/// Runs the broker from the opening of its store to the closing. Damage in the log cancels `stop`, too.
async fn serve(
    config: Arc<BrokerConfig>,
    exporter: &Exporter,
    ready: watch::Sender<bool>,
    stop: CancellationToken,
) -> Result<()> {
    let credentials = setup::credentials(&config)?;
    let (tls, users) = (ServerTls::load(config.tls.as_ref())?, UserFile::load(config.acl_file.as_deref())?);
    let own_address = setup::own_address(&config).await?;
    // A taken port is found before a long recovery, but clients and controllers are refused until that is over.
    drop(Ports::bind(&config)?);
    let options = setup::store_options(&config, own_address);
    let Some(store) = repair::open_store(&config, &credentials, &tls, options, &stop).await? else { return Ok(()) };
    let member = setup::member(&config, &store)?;
    let standing = Arc::new(Standing::new(member));
    if member.mode == Mode::StaticMaster {
        let slaves = routes::listed_slaves(&config, &credentials).await;
        standing.with(|member, _| member.await_slaves(slaves));
    }
    let ports = Ports::bind(&config)?;

    let Store { writer, reader, flusher, maintenance, identity, kept_offsets, .. } = store;
    let commits = Arc::new(Commits::load(kept_offsets, reader.clone())?);
    let (arrivals, takeover) = (Arc::new(Arrivals::default()), Arc::new(Takeover::default()));
    let (directory, controllers) = (Arc::new(Directory::default()), Arc::new(Controllers::default()));
    let groups = Arc::new(Groups::new(standing.clone(), directory.clone()));
    let registrations = Arc::new(Registrations::new(reader.clone()));
    let (stats, counts) = (Arc::new(Stats::default()), Arc::new(Counts::new(config.metrics_series_limit)));
    let parts = (writer, reader, flusher, maintenance);
    let (log, threads) =
        log::start(&config, parts, standing.clone(), arrivals.clone(), commits.clone(), stats.clone(), counts.clone())?;
    let replica = Replica {
        log: log.clone(),
        standing: standing.clone(),
        groups: groups.clone(),
        commits: commits.clone(),
        addresses: Arc::new(Addresses::load(&config)),
        full_slaves: Arc::default(),
        transfers: Arc::default(),
        patience: config.gantry_detect_after,
    };
    let driver = Driver {
        config: config.clone(),
        credentials: credentials.clone(),
        run: member.run,
        identity,
        replica: replica.clone(),
        controllers: controllers.clone(),
        takeover: takeover.clone(),
        static_master: registrations.watch_master(),
    };
    let name_servers = NameServers::default();
    let (spreader, spreading) =
        Spreader::new(config.clone(), credentials.clone(), log.reader.clone(), name_servers.watch());
    let (hand_overs, wishes) = HandOvers::channel();
    let services = Arc::new(Services {
        config,
        credentials,
        tls,
        users,
        me: member.member,
        own_address,
        log,
        standing,
        controllers,
        directed: Arc::default(),
        hand_overs,
        clients: directory,
        groups,
        commits,
        arrivals,
        takeover,
        stale_broadcasts: Default::default(),
        registrations,
        spreader,
        memory: Memory::default(),
        parked_pulls: limits::pool_for_parked_pulls(),
        full_slaves: replica.full_slaves.clone(),
        transfers: replica.transfers.clone(),
        stats,
        counts,
    });

    let clients = Clients::new(services.clone());
    exporter.attach(services.clone(), clients.clone()).await;
    let mut tasks = background_tasks(&services, name_servers, ready);
    tasks.spawn(spreading);
    tasks.spawn(repair::stand_down_at_damage(services.log.reader.clone(), stop.clone()));
    let peers = Peers { services: services.clone(), replica };
    tasks.spawn(peers.accept_on(ports.peers));
    let workers = Workers::start()?;
    tasks.spawn_on(services.log.clone().write_in_passing(), &workers.handle);
    for (listener, door) in ports.clients {
        tasks.spawn_on(clients.clone().accept_on(listener, door), &workers.handle);
    }
    tracing::info!(group = services.config.broker_name, address = %own_address, "the broker is listening");

    tokio::select! {
        Err(error) = driver.run(wishes) => return Err(error),
        error = services.log.failed() => return Err(error).context("the store has failed"),
        () = leave_at(stop, &services, &clients) => {}
    }
    tasks.shutdown().await;
    exporter.detach().await;
    let saved = saver::save(&services.commits, &services.log, &services.standing).await;
    blocking(|| threads.stop()).await?;
    saved.context("cannot save the last consumer offsets")
}

fn background_tasks(services: &Services, name_servers: NameServers, ready: watch::Sender<bool>) -> JoinSet<()> {
    let Services { config, credentials, log, standing, controllers, groups, commits, registrations, .. } = services;
    let mut tasks = JoinSet::new();
    tasks.spawn(role::watch_disk(config.store_path_root_dir.clone(), log.clone(), standing.clone()));
    if config.managed.is_some() {
        tasks.spawn(role::remember_assignments(
            config.store_path_root_dir.clone(),
            controllers.clone(),
            standing.clone(),
        ));
    }
    tasks.spawn(services.tls.clone().reload_forever());
    tasks.spawn(services.users.clone().reload_forever(standing.clone()));
    let registrar = Registrar {
        config: config.clone(),
        credentials: credentials.clone(),
        log: log.clone(),
        standing: standing.clone(),
        controllers: controllers.clone(),
        directed: services.directed.clone(),
        registrations: registrations.clone(),
    };
    tasks.spawn(registrar.run(name_servers.watch()));
    let (names, assignment) = (config.namesrv_addr.clone(), controllers.watch_assignment());
    tasks.spawn(async move { name_servers.track(&names, assignment).await });
    let (directed, settings, assignment) = (services.directed.clone(), config.clone(), controllers.watch_assignment());
    let store = log.reader.clone();
    tasks.spawn(async move { directed.obey(&settings, &store, assignment).await });
    let agendas = Agendas {
        config: config.clone(),
        log: log.clone(),
        standing: standing.clone(),
        arrivals: services.arrivals.clone(),
        clients: services.clients.clone(),
        users: services.users.clone(),
        stats: services.stats.clone(),
    };
    tasks.spawn(agendas.run());
    tasks.spawn(catalog::review_forever(log.clone(), standing.clone()));
    tasks.spawn(services.stats.clone().prune_forever(log.reader.clone()));
    tasks.spawn(saver::save_forever(commits.clone(), log.clone(), standing.clone()));
    let (groups, silence) = (groups.clone(), config.channel_expired_timeout);
    tasks.spawn(async move { groups.expire_forever(silence).await });
    let mut stance = standing.watch_stance();
    tasks.spawn(async move {
        stance.mark_changed();
        while stance.changed().await.is_ok() {
            set(&ready, stance.borrow_and_update().is_fit());
        }
    });
    tasks
}

/// At `stop`: hands over, relays until the group's address has moved, leaves the in-sync set, and sends the clients
/// away.
async fn leave_at(stop: CancellationToken, services: &Services, clients: &Clients) {
    let Services { controllers, me, .. } = services;
    stop.cancelled().await;
    let was_waited_for = controllers.is_waited_for(*me);
    if let Ok(master) = services.hand_overs.retire().await {
        tracing::info!(master = controllers.member_name(master), "handed over, and stopping");
        controllers.wait_until(CONTROLLER_LIMIT, || controllers.address_has_left(*me)).await;
        sleep(ADDRESS_SETTLING).await;
    } else if was_waited_for && controllers.wait_until(CONTROLLER_LIMIT, || !controllers.is_waited_for(*me)).await {
        tracing::info!("the group no longer waits for this slave, which is stopping");
    }
    clients.close().await;
}
