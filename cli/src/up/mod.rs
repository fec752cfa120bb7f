//! `gantry up`: a `RocketCluster` on this machine, with the operator's failover code and no Kubernetes.
//!
//! | On Kubernetes | Here |
//! |---|---|
//! | Pod and volume | a child process and its directory: `server` |
//! | A group's Service | a `forwarder` |
//! | A group's election state | a file: `backend` |
//! | RocketUsers and the TLS Secret | files: `security` |
//! | Scraping each pod | one merged page: `metrics` |

mod archive;
mod backend;
mod data_dir;
mod forwarder;
mod group;
mod metrics;
mod ports;
pub mod promote;
mod security;
mod server;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use data_dir::{ClusterLayout, DataDir, RestoreStage};
use gantry_config::{BrokerConfig, NameServerConfig};
use gantry_operator::resource::{ClientAuth, ClusterSpec, RocketCluster, properties_text};
use gantry_protocol::RemotingClient;
use gantry_protocol::peer::{Credentials, Purpose};
use group::{GroupPorts, LocalBrokerGroup};
use ports::{Block, loopback};
use security::{SecurityArgs, SecurityFiles};
use server::{ServerFailure, ServerProcess};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::{http, output, process, servers};

const DEFAULT_DATA_DIR: &str = "gantry-data";
const DEFAULT_CLUSTER_NAME: &str = "local";
const NAME_SERVER: &str = "namesrv";
const DEFAULT_PORT: u16 = 9876;
const DEFAULT_CONSOLE_PORT: u16 = 8080;
const DEFAULT_METRICS_PORT: u16 = 5557;
/// How long the welcome waits for slaves, so that a failover tried right after it finds one.
const SLAVES_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct UpArgs {
    /// A RocketCluster manifest [default: one group, of a master and two slaves]
    manifest: Option<PathBuf>,
    /// The name server's port on 127.0.0.1
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The port on 127.0.0.1 for gRPC clients; 0 for none
    #[arg(long, value_name = "PORT", default_value_t = NameServerConfig::DEFAULT_GRPC_PORT)]
    grpc_port: u16,
    /// The console's port on 127.0.0.1; 0 for none
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_CONSOLE_PORT)]
    console_port: u16,
    /// Where the cluster keeps its data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// The port on 127.0.0.1 at which /metrics has the metrics of all servers
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_METRICS_PORT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    metrics_port: u16,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    archive: archive::ArchiveArgs,
}

pub async fn run(args: UpArgs) -> Result<()> {
    let mut cluster = read_manifest(args.manifest.as_deref())?;
    let dir = DataDir::new(&args.data)?;
    cluster.refuse_keys_without_effect(|key, value| dir.ran_with(&cluster, key, value))?;
    cluster.fill_in(dir.in_use(&cluster)?);
    let security = args.security.check(&cluster)?;
    let archive = args.archive.check(&cluster, &dir)?;
    let _claim = dir.claim()?;
    process::raise_open_file_limit();
    let stop = process::stop_on_signal()?;

    // Held while other ports are chosen. It also keeps members from registering with somebody else's name server.
    let name_server = loopback(args.port);
    let placeholder = TcpListener::bind(name_server).await;
    let placeholder =
        placeholder.with_context(|| format!("cannot listen on {name_server} (--port chooses another)"))?;
    let (group_ports, name_server_metrics) = reserve_ports(&cluster, &dir).await?;
    if let Some(order) = &archive.restore {
        archive::note_stage(&dir, RestoreStage::Begun { until: order.until_ms })?;
    }
    let _own_metrics = servers::offer_own_metrics("up");
    let (ready, readiness) = watch::channel(false);
    let metrics =
        serve_metrics(loopback(args.metrics_port), cluster.name(), &group_ports, &name_server_metrics, readiness);
    let grpc = optional_address(args.grpc_port, "gRPC clients", "--grpc-port", None);
    let console = optional_address(args.console_port, "the console", "--console-port", grpc);
    let addresses = ClientAddresses { name_server, grpc, console };
    drop(placeholder);

    let credentials = dir.credentials(cluster.name())?;
    let (on_failure, failures) = mpsc::channel(256);
    let name_server_process =
        name_server_for(&cluster, &dir, &security, addresses, &name_server_metrics).start(on_failure.clone());
    let start = |ports| {
        LocalBrokerGroup::start(ports, &cluster, &dir, (&security, &archive), &credentials, name_server, &on_failure)
    };
    let groups: Vec<_> = group_ports.into_iter().map(start).collect();

    let startup = async {
        tokio::select! {
            () = wait_until_ready(&groups, name_server, &credentials) => {}
            Some(ServerFailure { server, problem }) = hopeless_failure(failures, &cluster) => bail!("{server}: {problem}"),
        }
        if archive.restore.is_some() {
            archive::note_stage(&dir, RestoreStage::Done)?;
        }
        ready.send_replace(true);
        let _ = output::text(&welcome_text(&cluster, &dir, &security, &groups, addresses, metrics));
        Ok(())
    };
    let watched = Vec::from_iter(groups.iter().map(LocalBrokerGroup::watched));
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        Err(failure) = startup => Err(failure),
        refusal = archive::watch(&cluster, &watched, &credentials) => Err(refusal),
    };

    ready.send_replace(false);
    futures::future::join_all(groups.into_iter().map(LocalBrokerGroup::stop)).await;
    name_server_process.stop().await;
    outcome.inspect(|()| report(cluster.name(), format_args!("stopped; its data is in {}", dir.path().display())))
}

fn read_manifest(path: Option<&Path>) -> Result<RocketCluster> {
    let Some(path) = path else { return Ok(RocketCluster::new(DEFAULT_CLUSTER_NAME, ClusterSpec::default())) };
    let cluster = RocketCluster::from_yaml(&servers::read_text(path)?).with_context(|| path.display().to_string())?;
    let has_listener = cluster.spec.join.as_ref().is_some_and(|join| join.listener.is_some());
    ensure!(!has_listener, "spec.join.listener: `gantry up` has no listeners, and registers addresses on 127.0.0.1");
    // Members warn too, but only in their own logs.
    if let Ok((_, warnings)) = BrokerConfig::parse("gantryMember=m-0", &cluster.broker_settings(&cluster.first_group()))
    {
        warnings.iter().for_each(|warning| tracing::warn!("spec.broker.config: {warning}"));
    }
    Ok(cluster)
}

/// The groups' ports, and the name server's for its metrics.
async fn reserve_ports(cluster: &RocketCluster, dir: &DataDir) -> Result<(Vec<GroupPorts>, Block)> {
    let name = cluster.name();
    let mut layout = dir.layout()?.unwrap_or_else(|| ClusterLayout {
        name: name.to_owned(),
        replicas: None,
        ports: Default::default(),
        cluster_name: cluster.spec.cluster_name.clone(),
        restore: None,
    });
    ensure!(
        layout.name == name,
        "{} holds the cluster {:?}, not {name:?}; give that cluster's manifest, or another --data",
        dir.path().display(),
        layout.name
    );
    layout.check_names(cluster)?;
    let mut group_ports = Vec::new();
    for group in cluster.group_names() {
        group_ports.push(GroupPorts::reserve(cluster, group, &mut layout.ports).await?);
    }
    let name_server_metrics = layout.ports.reserve_metrics(NAME_SERVER).await?;
    layout.replicas = Some(cluster.spec.broker.members());
    dir.save_layout(&layout)?;
    let members: BTreeSet<_> = cluster.group_names().iter().flat_map(|group| cluster.member_names(group)).collect();
    for member in layout.ports.names().filter(|name| !members.contains(*name) && dir.path().join(name).is_dir()) {
        tracing::warn!("{member} is not in this manifest, so its store is kept but not served");
    }
    Ok((group_ports, name_server_metrics))
}

/// Returns `address`, unless it is taken.
fn serve_metrics(
    address: SocketAddr,
    cluster: &str,
    group_ports: &[GroupPorts],
    name_server: &Block,
    ready: watch::Receiver<bool>,
) -> Option<SocketAddr> {
    let servers =
        group_ports.iter().flat_map(GroupPorts::metrics_addresses).chain([(NAME_SERVER.into(), name_server.address())]);
    let endpoints = http::Endpoints { ready, pages: Some(metrics::pages(cluster, servers.collect())) };
    let warn = |error| tracing::warn!("cannot serve metrics on {address} (--metrics-port chooses another): {error}");
    endpoints.serve_on(address).map(|()| address).map_err(warn).ok()
}

/// Where the name server takes clients.
#[derive(Clone, Copy)]
struct ClientAddresses {
    name_server: SocketAddr,
    grpc: Option<SocketAddr>,
    console: Option<SocketAddr>,
}

/// `None` if the port is 0 or taken. The name server has yet to bind `promised`.
fn optional_address(port: u16, purpose: &str, flag: &str, promised: Option<SocketAddr>) -> Option<SocketAddr> {
    let address = Some(loopback(port)).filter(|_| port != 0)?;
    let warn = |error| tracing::warn!("cannot serve {purpose} on {address} ({flag} chooses another): {error}");
    let is_free = if promised == Some(address) { Err(ErrorKind::AddrInUse.into()) } else { ports::check_free(port) };
    is_free.map(|()| address).map_err(warn).ok()
}

/// One is enough, whatever the manifest says: a second on the same machine would be no safer.
fn name_server_for(
    cluster: &RocketCluster,
    data: &DataDir,
    security: &SecurityFiles,
    addresses: ClientAddresses,
    metrics: &Block,
) -> ServerProcess {
    let dir = data.path().join(NAME_SERVER);
    let settings = [
        ("bindAddress", "127.0.0.1".to_owned()),
        ("listenPort", addresses.name_server.port().to_string()),
        ("metricsPromExporterPort", metrics.address().port().to_string()),
        ("gantryClusterName", cluster.name().to_owned()),
        ("kvConfigPath", dir.join("kvConfig.json").display().to_string()),
        ("gantrySecretFile", data.secret_file().display().to_string()),
        ("gantryExpectedGroups", cluster.group_names().join(",")),
    ];
    let mut settings = Vec::from(settings.map(|(key, value)| (key.to_owned(), value)));
    // Without the key, the name server still starts if another cluster has taken the default port meanwhile.
    let grpc_port = addresses.grpc.map_or(0, |address| address.port());
    if grpc_port != NameServerConfig::DEFAULT_GRPC_PORT {
        settings.push(("gantryGrpcListenPort".to_owned(), grpc_port.to_string()));
    }
    if let Some(console) = addresses.console {
        settings.push(("gantryConsoleListenPort".to_owned(), console.port().to_string()));
        settings.push(("gantryConsoleSignIn".to_owned(), cluster.spec.auth.is_on().to_string()));
    }
    settings.extend(cluster.tls_settings(&security.tls_dir));
    ServerProcess { name: NAME_SERVER.into(), command: "namesrv", dir, config: properties_text(&settings) }
}

async fn wait_until_ready(groups: &[LocalBrokerGroup], name_server: SocketAddr, credentials: &Credentials) {
    for group in groups {
        let _ = group.view().wait_for(|view| view.takes_sends).await;
    }
    while !are_routed(groups, name_server, credentials).await.unwrap_or(false) {
        sleep(Duration::from_millis(20)).await;
    }
    let slaves = async {
        for group in groups {
            let _ = group.view().wait_for(|view| view.takes_sends && !view.below_full_strength).await;
        }
    };
    let _ = timeout(SLAVES_TIMEOUT, slaves).await;
}

/// Waits for the failure of the name server or of a whole group. A group with a member left can still recover.
async fn hopeless_failure(
    mut failures: mpsc::Receiver<ServerFailure>,
    cluster: &RocketCluster,
) -> Option<ServerFailure> {
    let mut failed = BTreeSet::new();
    loop {
        let failure = failures.recv().await?;
        failed.insert(failure.server.clone());
        let has_nobody = |group: &String| cluster.member_names(group).iter().all(|member| failed.contains(member));
        if failure.server == NAME_SERVER || cluster.group_names().iter().any(has_nobody) {
            return Some(failure);
        }
    }
}

async fn are_routed(groups: &[LocalBrokerGroup], name_server: SocketAddr, credentials: &Credentials) -> Result<bool> {
    let client = RemotingClient::connect_peer(name_server, credentials, Purpose::Management).await?;
    let routed = client.cluster_info().await?.broker_addr_table;
    Ok(groups.iter().all(|group| routed.get(&group.name).is_some_and(|data| data.master().is_some())))
}

fn welcome_text(
    cluster: &RocketCluster,
    dir: &DataDir,
    security: &SecurityFiles,
    groups: &[LocalBrokerGroup],
    ClientAddresses { name_server, grpc, console }: ClientAddresses,
    metrics: Option<SocketAddr>,
) -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    let program = program.to_string_lossy();
    let master = groups.first().and_then(|group| group.view().borrow().master.clone()).unwrap_or_default();
    let pid_file = dir.path().join(master).join("pid");
    let grpc = grpc.map(|address| format!("gRPC clients connect to {address}.\n")).unwrap_or_default();
    let demands_certificate = cluster.spec.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Require);
    let scheme = if demands_certificate { "https" } else { "http" };
    let console = console.map(|address| format!("The console is at {scheme}://{address}/\n")).unwrap_or_default();
    let metrics = metrics.map(|address| format!("Metrics are at http://{address}/metrics.\n")).unwrap_or_default();
    let exports: String = security.exports(cluster).iter().map(|line| format!("{line}\n  ")).collect();
    format!(
        "\nCluster {} is ready. Its name server is at {name_server}.\n{grpc}{console}{metrics}\
         Data and logs are in {}. Ctrl-C stops it.\n\n\
         Point any RocketMQ client there, or try this in another terminal:\n\n  \
         export NAMESRV_ADDR={name_server}\n  \
         {exports}{program} send DemoTopic 'Hello RocketMQ'\n  \
         {program} consume DemoTopic\n  \
         kill -9 $(cat '{}')   # the master\n  \
         {program} status\n\n",
        cluster.name(),
        dir.path().display(),
        pid_file.display(),
    )
}

/// Tells the user what happened to a group or a server. The cluster runs on if nobody reads.
fn report(subject: &str, news: impl Display) {
    let _ = output::text(&format!("{} {subject}: {news}\n", jiff::Timestamp::now().strftime("%H:%M:%S%.3fZ")));
}
