//! Puts the engine's parts together around an open store, and takes them down.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gantry_config::{BrokerConfig, BrokerRole};
use gantry_failover::RoleSource;
use gantry_failover::{LogPosition, MemberId, NameHash, Replication, RunId, Setup};
use gantry_store::Store;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::backlogs::Backlogs;
use crate::consume::{Consumer, Membership, lifetimes, saver};
use crate::diagnosis::{Diagnostics, Watch, watch_forever};
use crate::driver::Driver;
use crate::groups::{Directory, Groups, StaleBroadcasts, Takeover};
use crate::log::{FormatGate, Log, Threads};
use crate::manage::{
    CatalogEditor, Clients, DeadLetterMarks, DeadLetters, Declared, History, Listings, Lookup, MemberStatus, Migration,
    OffsetCloner, OffsetResets, Positions, Progress, Surveys, backlog, review,
};
use crate::metrics::{MemberLabels, Metrics};
use crate::offsets::{Arrivals, Commits};
use crate::pending::{Checker, PendingWork, Relocations, WaitingIndex};
use crate::pop::{Lines, Pop, Renewals};
use crate::produce::{Producer, Transactions};
use crate::role::{AppliedDirectives, ArchiveReporter, Controllers, FullSlaves, Gate, HandOvers, RoleState};
use crate::routes::Routes;
use crate::session::{AdminOnly, Connections};
use crate::stats::{Stats, Transfers};
use crate::task::blocking;
use crate::users::{UserFile, UserLister};
use crate::{driver, log, pop};

/// How long a stopping member waits for the broker group's address to leave it, or for its master to drop it.
const CONTROLLER_LIMIT: Duration = Duration::from_secs(2);
/// The time that every node is given to learn where that address points. kube-proxy may wait a second before it
/// even begins a sync, and a node that is late refuses connections once this member has gone.
const ADDRESS_SETTLING: Duration = Duration::from_secs(2);

/// A struct whose fields are clones of the variables of the same names.
macro_rules! share {
    ($part:ident { $($field:ident),* }) => { $part { $($field: $field.clone()),* } };
}

/// The calls that clients can make, whatever their protocol. Each part holds only what it uses, and demands its rights.
pub struct Api {
    pub gate: Gate,
    pub connections: Arc<Connections>,
    pub producer: Producer,
    pub transactions: Transactions,
    pub consumer: Consumer,
    pub membership: Membership,
    pub pop: Pop,

    pub progress: Progress,
    pub resets: OffsetResets,
    pub lookup: Lookup,
    pub listings: Listings,
    pub history: History,
    pub dead_letters: DeadLetters,
    pub user_list: UserLister,
    pub diagnostics: Diagnostics,
    pub editor: AdminOnly<CatalogEditor>,
    pub dead_letter_marks: AdminOnly<DeadLetterMarks>,
    pub cloner: AdminOnly<OffsetCloner>,
    pub member: AdminOnly<MemberStatus>,
    pub positions: AdminOnly<Positions>,
    pub clients: AdminOnly<Clients>,
    pub migration: AdminOnly<Migration>,
    pub surveys: AdminOnly<Surveys>,
    pub users: AdminOnly<UserFile>,
}

/// What the cluster's other servers work with: to copy the log, to steer this member and to route to it.
#[derive(Clone)]
pub struct PeerApi {
    pub log: Log,
    pub format: FormatGate,
    pub role_state: Arc<RoleState>,
    pub controllers: Arc<Controllers>,
    pub applied: Arc<AppliedDirectives>,
    pub groups: Arc<Groups>,
    pub commits: Arc<Commits>,
    pub full_slaves: Arc<FullSlaves>,
    pub transfers: Arc<Transfers>,
    pub routes: Arc<Routes>,
}

/// What [`start`] hands out. Nothing refers back to it.
pub struct Started {
    pub api: Arc<Api>,
    pub replica: PeerApi,
    pub stats: Arc<Stats>,
    pub metrics: Metrics,
    /// The topics that sends create, for the cluster's other broker groups.
    pub created_topics: mpsc::Receiver<String>,
    /// Nothing is served unless this runs, and [`Log::write_inline`] does on the threads that serve clients.
    pub driver: Driver,
    pub running: Running,
}

pub struct Running {
    me: MemberId,
    hand_overs: HandOvers,
    replica: PeerApi,
    tasks: JoinSet<()>,
    threads: Threads,
}

/// Starts the store's threads, and the engine's tasks on this runtime. `own_address` goes into the ids of the messages
/// that no broker group's address covers.
pub fn start(
    config: &Arc<BrokerConfig>,
    store: Store,
    own_address: SocketAddr,
    users: &UserFile,
) -> anyhow::Result<Started> {
    let setup = failover_setup(config, &store)?;
    let (me, run) = (setup.member, setup.run);
    let Store { writer, reader, flusher, maintenance, identity, kept_offsets, .. } = store;
    let (role_state, controllers) = (Arc::new(RoleState::new(setup)), Arc::new(Controllers::new(own_address)));
    let commits = Arc::new(Commits::load(kept_offsets, reader.clone())?);
    let stats = Arc::new(Stats::new(config.metrics_series_limit));
    let (arrivals, takeover, stale_broadcasts): (Arc<Arrivals>, Arc<Takeover>, Arc<StaleBroadcasts>) =
        Default::default();
    let (clients, applied): (Arc<Directory>, Arc<AppliedDirectives>) = Default::default();
    let (full_slaves, transfers): (Arc<FullSlaves>, Arc<Transfers>) = Default::default();
    let groups = Arc::new(Groups::new(role_state.clone(), clients.clone()));
    let (routes, created_topics) = Routes::new(reader.clone());
    let (routes, (hand_overs, requested)) = (Arc::new(routes), HandOvers::channel());
    let parts = (writer, reader, flusher, maintenance);
    let (log, threads) =
        log::start(config, parts, role_state.clone(), arrivals.clone(), commits.clone(), stats.clone())?;
    let relocations = Arc::new(Relocations::new(log.clone(), role_state.clone()));
    let format = FormatGate::new(log.clone(), config.managed.as_ref().map(|_| controllers.clone()));
    let (renewals, lines) = (Arc::new(Renewals::new(log.clone())), Lines::default());
    let connections = Arc::new(Connections::new(MemberLabels::new(config).member().into()));
    let backlogs = Arc::<Backlogs>::default();

    let (archive, declared, history) = (ArchiveReporter::default(), Declared::default(), History::default());

    let (waiting, watch) =
        (Arc::new(WaitingIndex::new(log.reader.clone(), role_state.clone())), Arc::<Watch>::default());
    let positions = share!(Positions { config, log, role_state, groups, commits, stats, waiting });
    let api = Api {
        gate: share!(Gate { me, role_state, controllers, full_slaves, archive }),
        connections: connections.clone(),
        producer: share!(Producer { config, log, controllers, applied, clients, groups, routes, stats, backlogs }),
        transactions: share!(Transactions { config, log, users, relocations, stats }),
        consumer: share!(Consumer {
            config,
            log,
            role_state,
            controllers,
            groups,
            commits,
            arrivals,
            takeover,
            stale_broadcasts,
            stats
        }),
        membership: share!(Membership { config, log, role_state, clients, groups, takeover, routes }),
        pop: share!(Pop { config, log, format, arrivals, renewals, stats, lines }),
        progress: Progress(positions.clone()),
        resets: share!(OffsetResets { positions, arrivals }),
        lookup: share!(Lookup { config, log, role_state }),
        diagnostics: share!(Diagnostics { positions, renewals, watch }),
        listings: Listings::new(positions.clone(), declared.clone()),
        history: history.clone(),
        dead_letters: DeadLetters(positions.clone()),
        user_list: UserLister(users.clone()),
        editor: AdminOnly(share!(CatalogEditor {
            log,
            format,
            role_state,
            groups,
            arrivals,
            stale_broadcasts,
            routes,
            stats
        })),
        dead_letter_marks: AdminOnly(DeadLetterMarks(positions.clone())),
        cloner: AdminOnly(OffsetCloner(share!(OffsetResets { positions, arrivals }))),
        member: AdminOnly(share!(MemberStatus {
            config,
            log,
            role_state,
            controllers,
            format,
            transfers,
            stats,
            me,
            hand_overs
        })),
        positions: AdminOnly(positions.clone()),
        clients: AdminOnly(Clients {
            directory: clients.clone(),
            groups: groups.clone(),
            connections: connections.clone(),
        }),
        migration: AdminOnly(share!(Migration { config, log, controllers })),
        surveys: AdminOnly(share!(Surveys { positions, applied, archive, declared })),
        users: AdminOnly(users.clone()),
    };
    let replica = share!(PeerApi {
        log,
        format,
        role_state,
        controllers,
        applied,
        groups,
        commits,
        full_slaves,
        transfers,
        routes
    });

    let (mut tasks, root) = (JoinSet::new(), &config.store_path_root_dir);
    let checker = share!(Checker { config, log, clients, users });
    tasks.spawn(share!(PendingWork { log, role_state, arrivals, stats, checker, relocations }).run());
    tasks.spawn(driver::watch_disk(root.clone(), log.clone(), role_state.clone()));
    if config.managed.is_some() {
        tasks.spawn(driver::remember_assignments(root.clone(), controllers.clone(), role_state.clone()));
    }
    tasks.spawn(users.clone().reload_forever(role_state.clone()));
    tasks.spawn(applied.apply_forever(config.clone(), log.reader.clone(), controllers.watch_assignment()));
    tasks.spawn(review::review_forever(log.clone(), role_state.clone()));
    tasks.spawn(stats.clone().prune_forever(log.reader.clone()));
    tasks.spawn(saver::save_forever(commits, log.clone(), role_state.clone()));
    tasks.spawn(backlog::measure_forever(positions.clone(), backlogs.clone()));
    tasks.spawn(watch_forever(watch.clone(), positions.clone()));
    tasks.spawn(history.sample_forever(positions.clone()));
    tasks.spawn(renewals.run());
    tasks.spawn(lifetimes::hide_expired_forever(log.clone()));
    tasks.spawn(pop::forget_expired_forever(log.clone()));
    tasks.spawn(groups.clone().run(config.channel_expired_timeout));

    Ok(Started {
        api: Arc::new(api),
        replica: replica.clone(),
        stats,
        metrics: Metrics {
            positions,
            controllers: controllers.clone(),
            clients,
            connections,
            users: users.clone(),
            backlogs,
            watch,
            last_groups: HashSet::new(),
        },
        created_topics,
        driver: Driver { run, identity, log, role_state, controllers, groups, takeover, hand_overs: requested },
        running: Running { me, hand_overs, replica, tasks, threads },
    })
}

impl Running {
    /// Hands over and waits until the broker group's address has moved, or leaves the in-sync set. The driver must
    /// still run, and clients are still served or forwarded.
    pub async fn leave_group(&self) {
        let (controllers, me) = (&self.replica.controllers, self.me);
        let was_waited_for = controllers.is_waited_for(me);
        if let Ok(master) = self.hand_overs.retire().await {
            tracing::info!(master = controllers.member_name(master), "handed over, and stopping");
            controllers.wait_until(CONTROLLER_LIMIT, || controllers.address_has_left(me)).await;
            sleep(ADDRESS_SETTLING).await;
        } else if was_waited_for && controllers.wait_until(CONTROLLER_LIMIT, || !controllers.is_waited_for(me)).await {
            tracing::info!("the group no longer waits for this slave, which is stopping");
        }
    }

    /// Saves the last offsets, and closes the store cleanly.
    pub async fn stop(self) -> anyhow::Result<()> {
        let Self { replica: PeerApi { log, role_state, commits, .. }, mut tasks, threads, .. } = self;
        tasks.shutdown().await;
        let saved = saver::save(&commits, &log, &role_state).await;
        blocking(|| threads.stop()).await?;
        saved.context("cannot save the last consumer offsets")
    }
}

fn failover_setup(config: &BrokerConfig, store: &Store) -> anyhow::Result<Setup> {
    let (id, mode) = match (&config.managed, config.broker_role) {
        (Some(managed), _) => (managed.ordinal.into(), RoleSource::Managed),
        (None, BrokerRole::Slave) => (config.broker_id, RoleSource::StaticSlave),
        (None, _) => (config.broker_id, RoleSource::StaticMaster),
    };
    let last_epoch = store.reader.catalog().epochs().last_epoch();
    Ok(Setup {
        member: MemberId(id.try_into().with_context(|| format!("a broker id is at most {}, not {id}", u16::MAX))?),
        name: NameHash::of(config.managed.as_ref().map_or(&config.broker_name, |managed| &managed.name)),
        run: RunId(getrandom::u64().map_err(|error| anyhow::anyhow!("cannot choose a run id: {error}"))?),
        store: store.identity.store_id(),
        mode,
        replication: if config.broker_role == BrokerRole::SyncMaster { Replication::Sync } else { Replication::Async },
        min_in_sync: config.min_in_sync_replicas,
        detect_after: config.gantry_detect_after,
        stamp: store.identity.stamp(),
        log: LogPosition { last_epoch, end: store.reader.end().0 },
        confirmed: store.reader.catalog().epochs().position(store.reader.saved_confirm_offset().0),
    })
}
