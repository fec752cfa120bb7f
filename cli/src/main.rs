//! The `gantry` program: the three servers, a local cluster, and tools for everyday work.

mod arguments;
mod http;
mod kubernetes;
mod logging;
mod output;

mod process;
mod servers;
mod tools;
mod up;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use logging::LogFormat;
use tracing::level_filters::LevelFilter;

/// The system's allocator takes a sixth of a busy broker's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str =
    "To begin, run `gantry up`. For a cluster on Kubernetes: `kubectl gantry --cluster NAME status`.";

/// RocketMQ without a JVM, on Kubernetes or on this machine
#[derive(Parser)]
#[command(name = "gantry", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written to stderr; RUST_LOG chooses which
    #[arg(long, global = true, env = "GANTRY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(display_order = 100)]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, with failover and without Kubernetes
    Up(up::UpArgs),
    /// Show each group's master and the members that are in sync
    Status(tools::status::StatusArgs),
    /// Watch roles, rates and the consumers that are furthest behind
    Top(tools::top::TopArgs),
    /// Open the web console of a cluster on Kubernetes
    Console(tools::console::ConsoleArgs),
    /// Send messages to a topic
    Send(tools::send::SendArgs),
    /// Print a topic's messages
    Consume(tools::consume::ConsumeArgs),
    /// Create, show, change, delete and list topics
    Topic(tools::topic::TopicArgs),
    /// Show consumer groups and their lag, reset their offsets, and replay their dead letters
    Group(tools::group::GroupArgs),
    /// List the clients, and show which are unsigned or on plain text
    Clients(tools::clients::ClientsArgs),
    /// Find a message by its id, a key or its offset, and show what has become of it
    Message(tools::lookup::MessageArgs),
    /// Count and list timers, retries, open transactions and messages in flight, or cancel a timer
    Waiting(tools::waiting::WaitingArgs),
    /// Have a group's master hand over to a slave, losing nothing
    Switchover(tools::switchover::SwitchoverArgs),
    /// Force a master on a group that is stuck under `gantry up`
    Promote(up::promote::PromoteArgs),
    /// Write a support bundle: a RocketCluster's objects, logs and metrics, without secrets
    Report(tools::report::ReportArgs),
    /// Check manifests of Gantry's resources, without a cluster
    Validate(tools::validate::ValidateArgs),
    /// Replace the brokers of a running Apache cluster, without stopping its applications
    Migrate(tools::migrate::MigrateArgs),
    /// List or verify an archive in object storage, or copy a topic out of it
    Archive(tools::archive::ArchiveArgs),
    /// Work on a store's files
    #[command(subcommand)]
    Store(tools::store::StoreCommand),
    /// Measure a cluster's rate and latency
    Bench(tools::bench::BenchArgs),
    /// Run a broker
    Broker(servers::BrokerArgs),
    /// Run a name server
    Namesrv(servers::NameServerArgs),
    /// Run the Kubernetes operator
    Operator(servers::OperatorArgs),
    /// Print the script that completes these commands in a shell
    Completions { shell: Shell },
    /// Print the custom resource definitions
    #[command(hide = true)]
    Crds {
        /// Print their reference page instead
        #[arg(long)]
        reference: bool,
    },
}

impl Command {
    fn is_server(&self) -> bool {
        matches!(self, Self::Broker(_) | Self::Namesrv(_) | Self::Operator(_))
    }

    async fn run(self) -> Result<()> {
        match self {
            Self::Up(args) => up::run(args).await,
            Self::Status(args) => tools::status::run(args).await,
            Self::Top(args) => tools::top::run(args).await,
            Self::Console(args) => tools::console::run(args).await,
            Self::Send(args) => tools::send::run(args).await,
            Self::Consume(args) => tools::consume::run(args).await,
            Self::Topic(args) => tools::topic::run(args).await,
            Self::Group(args) => tools::group::run(args).await,
            Self::Clients(args) => tools::clients::run(args).await,
            Self::Message(args) => tools::lookup::run(args).await,
            Self::Waiting(args) => tools::waiting::run(args).await,
            Self::Switchover(args) => tools::switchover::run(args).await,
            Self::Promote(args) => up::promote::run(args).await,
            Self::Report(args) => tools::report::run(args).await,
            Self::Validate(args) => tools::validate::run(args),
            Self::Migrate(args) => tools::migrate::run(args).await,
            Self::Archive(args) => tools::archive::run(args).await,
            Self::Store(command) => tools::store::run(command).await,
            Self::Bench(args) => tools::bench::run(args).await,
            Self::Broker(args) => servers::broker(args).await,
            Self::Namesrv(args) => servers::name_server(args).await,
            Self::Operator(args) => servers::operator(args).await,
            Self::Completions { shell } => output::text(&completions(shell)),
            Self::Crds { reference: true } => output::text(&gantry_operator::reference_markdown()),
            Self::Crds { reference: false } => output::text(&gantry_operator::crds_yaml()),
        }
    }
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gantry", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse_from(arguments::normalised(std::env::args_os()));
    logging::init(log_format, if command.is_server() { LevelFilter::INFO } else { LevelFilter::WARN });
    let Err(error) = run(command).map_err(tools::hints::with_hint) else { return ExitCode::SUCCESS };
    if error.is::<output::ReaderGone>() {
        // What a shell reports for a program that SIGPIPE ended.
        return ExitCode::from(141);
    }
    match log_format {
        LogFormat::Text => _ = writeln!(io::stderr(), "error: {}", output::error_line(&error)),
        LogFormat::Json => tracing::error!("{}", output::error_line(&error)),
    }
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    // A broker starts further threads for its clients. Nothing else needs more, however many cores the node has.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(command.run());
    // A thread that waits for stdin or for a name to resolve must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_arguments_clash() {
        super::Cli::command().debug_assert();
    }
}
