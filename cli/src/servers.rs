//! `gantry broker`, `gantry namesrv` and `gantry operator`.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gantry_config::{BrokerConfig, ConfigError, NameServerConfig};
use gantry_metrics::{Metric, SourceGuard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::http::{Endpoints, Pages};
use crate::{logging, process};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

const BUILD: Metric = Metric::gauge("gantry_build_info", "Always 1. Its labels say what this process is.");
const DROPPED_LINES: Metric = Metric::counter("gantry_log_lines_dropped_total", "Log lines that were left out.");

#[derive(Args)]
pub struct BrokerArgs {
    #[command(flatten)]
    settings: SettingsArgs,
    /// Name servers to register with, joined by ';' [default: the file's namesrvAddr, or else NAMESRV_ADDR]
    #[arg(short = 'n', long, value_name = "ADDRESS")]
    namesrv: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Args)]
pub struct NameServerArgs {
    #[command(flatten)]
    settings: SettingsArgs,
    /// How the operator sets keys that an earlier image would refuse.
    #[arg(long, hide = true, env = gantry_operator::OPTIONAL_SETTINGS, value_delimiter = ' ', value_parser = key_value)]
    set_optional: Vec<(String, String)>,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Args)]
pub struct OperatorArgs {
    #[command(flatten)]
    options: gantry_operator::OperatorFlags,
    /// Serve /metrics, /livez and /readyz over HTTP here
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:5557")]
    metrics_address: SocketAddr,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Args)]
struct SettingsArgs {
    /// A properties file with Apache RocketMQ's keys
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Set one key, overriding the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
}

#[derive(Args)]
struct ServerArgs {
    /// Serve what the metrics port does here too, and fail if that cannot be done
    #[arg(long, value_name = "IP:PORT")]
    probe_address: Option<SocketAddr>,
    /// How `gantry up` ties its servers to itself.
    #[arg(long, hide = true)]
    die_with_parent: bool,
}

pub async fn broker(mut args: BrokerArgs) -> Result<()> {
    args.settings.set.extend(args.namesrv.map(|addresses| ("namesrvAddr".to_owned(), addresses)));
    let config = args.settings.load(BrokerConfig::parse)?;
    let (ready, stop, _metrics) = args.server.start("broker", config.metrics_address)?;
    gantry_broker::run(config, ready, stop).await
}

pub async fn name_server(mut args: NameServerArgs) -> Result<()> {
    args.settings.set.append(&mut args.set_optional);
    let config = args.settings.load(NameServerConfig::parse)?;
    let (ready, stop, _metrics) = args.server.start("namesrv", config.metrics_address)?;
    if let Err(error) = gantry_console::start(&config) {
        let port = config.gantry_console_listen_port;
        tracing::warn!(port, %error, "cannot serve the console, and goes on without");
    }
    Ok(gantry_namesrv::run(config, ready, stop).await?)
}

pub async fn operator(mut args: OperatorArgs) -> Result<()> {
    // The chart cannot know the cluster's IP family.
    for address in args.server.probe_address.iter_mut().chain([&mut args.metrics_address]) {
        if args.options.is_ipv6() && address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv6Addr::UNSPECIFIED.into());
        }
    }
    let (ready, stop, _metrics) = args.server.start("operator", Some(args.metrics_address))?;
    Ok(gantry_operator::run(args.options, ready, stop).await?)
}

impl ServerArgs {
    /// Comes before the server itself, so that `/livez` answers however long that takes to start.
    fn start(
        &self,
        component: &'static str,
        metrics: Option<SocketAddr>,
    ) -> Result<(watch::Sender<bool>, CancellationToken, SourceGuard)> {
        if self.die_with_parent {
            process::die_with_parent();
        }
        process::raise_open_file_limit();
        let stop = process::stop_on_signal()?;
        let (ready, readiness) = watch::channel(false);
        let offer = offer_own_metrics(component);
        let endpoints = Endpoints { ready: readiness, pages: metrics.map(|_| Pages::new(own_page)) };
        if let Some(address) = self.probe_address {
            endpoints.serve_on(address).with_context(|| format!("cannot listen for probes on {address}"))?;
        }
        if let Some(address) = metrics.filter(|it| self.probe_address.is_none_or(|probes| probes.port() != it.port()))
            && let Err(error) = endpoints.serve_on(address)
        {
            tracing::warn!(%address, %error, "cannot listen for scrapes of the metrics, and goes on without");
        }
        Ok((ready, stop, offer))
    }
}

/// The metrics that every process has.
pub fn offer_own_metrics(component: &'static str) -> SourceGuard {
    gantry_metrics::offer(move |page| {
        page.put(BUILD, &[("component", component), ("version", env!("CARGO_PKG_VERSION"))], 1);
        page.put(DROPPED_LINES, &[], logging::dropped_lines());
        page.put_process();
    })
}

/// All that the parts of this process offer.
pub async fn own_page() -> Option<String> {
    tokio::task::spawn_blocking(gantry_metrics::scrape).await.ok()
}

type ConfigParser<C> = fn(&str, &[(String, String)]) -> Result<(C, Vec<String>), ConfigError>;

impl SettingsArgs {
    fn load<C>(&self, parse: ConfigParser<C>) -> Result<C> {
        let text = self.config.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let (config, warnings) = parse(&text, &self.set).map_err(|error| match (&self.config, error.line()) {
            (Some(path), Some(_)) => anyhow::Error::new(error).context(path.display().to_string()),
            _ => error.into(),
        })?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(config)
    }
}

/// Reads a file that a person wrote: UTF-8, or what its byte order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_CONFIG_BYTES, "{} is over 1 MiB; is it the right file?", path.display());
    let (text, encoding, had_errors) = encoding_rs::UTF_8.decode(&bytes);
    if had_errors {
        tracing::warn!("{} is not valid {}, which is harmless only in comments", path.display(), encoding.name());
    }
    Ok(text.into_owned())
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
