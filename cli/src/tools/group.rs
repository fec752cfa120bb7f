//! `gantry group`: consumer groups.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use gantry_admin::consumer_group::{self, ConsumerGroup, SettingsChange};
use gantry_admin::diagnosis::DEFAULT_MAX_WAIT;
use gantry_admin::listing::GroupRow;
use gantry_admin::waiting::{self, Scope};
use gantry_admin::{BrokerGroup, Cluster};
use gantry_model::dead_letters::Handling;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::ClusterArgs;
use super::dead_letters::{self, HandleArgs, ListArgs};
use super::group_reports::{Progress, diagnosis_text, members_text};
use super::group_settings::{self, GroupSettingsArgs};
use super::reset::{self, ResetArgs};
use super::time::age_text;
use crate::output::{Output, table};

/// How long a list waits for a broker group that may be changing its master.
const FAILOVER_WAIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct GroupArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// List the consumer groups, with their lag and dead letters
    List,
    /// Create a group on every broker group that lacks it
    Create {
        group: String,
        #[command(flatten)]
        settings: GroupSettingsArgs,
    },
    /// Show whether a group is FIFO, and how its messages are retried
    Show { group: String },
    /// Change whether a group is FIFO, or how its messages are retried
    #[command(mut_group("settings", |settings| settings.required(true)))]
    Update {
        group: String,
        #[command(flatten)]
        settings: GroupSettingsArgs,
    },
    /// Show a group's offset and lag in each queue
    #[command(visible_alias = "lag")]
    Progress {
        group: String,
        /// Only this topic [default: all that the group reads]
        topic: Option<String>,
    },
    /// Show a group's online consumers, and what each subscribes to
    Members { group: String },
    /// Say why a group is behind, or skips or repeats messages, and what to do about it
    Diagnose {
        group: String,
        /// How long a message may wait before the group counts as behind or stuck
        #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_MAX_WAIT.as_secs())]
        #[arg(value_parser = clap::value_parser!(u64).range(10..=31_536_000))]
        max_wait: u64,
    },
    /// Move a group's offsets, with its consumers online or not, or before its first start
    Reset(ResetArgs),
    /// Print the messages that a group gave up on, and that have been neither replayed nor discarded
    DeadLetters(ListArgs),
    /// Deliver a group's dead letters to that group again
    Replay(HandleArgs),
    /// Take dead letters off a group's list without delivering them
    #[command(group = dead_letters::some_choice())]
    Discard {
        #[command(flatten)]
        args: HandleArgs,
        /// Every dead letter of the group
        #[arg(long, conflicts_with_all = ["id", "topic", "since", "until", "count"])]
        all: bool,
    },
    /// Delete a group, with its offsets, retries and dead letters
    Delete {
        group: String,
        /// Even if it has dead letters that were not replayed
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(args: GroupArgs) -> Result<()> {
    let (cluster, output) = (args.cluster.open().await?, args.output);
    let brokers = BrokerGroup::all(&cluster).await?;
    let find = |name| ConsumerGroup::find(&cluster, &brokers, name);
    match args.action {
        Action::List => list(&cluster, output).await,
        Action::Create { group, settings } => {
            group_settings::show(&group, &SettingsChange::from(settings).create(&brokers, &group).await?, output)
        }
        Action::Show { group } => {
            group_settings::show(&group, &consumer_group::settings(&brokers, &group).await?, output)
        }
        Action::Update { group, settings } => {
            group_settings::show(&group, &SettingsChange::from(settings).update(&brokers, &group).await?, output)
        }
        Action::Progress { ref group, topic } => {
            let group = find(group).await?;
            if let Some(topic) = &topic {
                BrokerGroup::of(&cluster, topic).await?;
            }
            let progress = group.progress(topic.as_deref()).await?;
            let waiting = waiting::count(&cluster, &Scope { topic, group: Some(group.name.into()) }).await?;
            let progress = Progress::new(progress, &waiting);
            output.show(&progress, || progress.text())
        }
        Action::Members { ref group } => {
            let online = find(group).await?.members().await?;
            output.show(&online, || members_text(&online))
        }
        Action::Diagnose { ref group, max_wait } => {
            let diagnosis = find(group).await?.diagnose(Duration::from_secs(max_wait)).await?;
            output.show(&diagnosis, || diagnosis_text(&diagnosis))
        }
        Action::Reset(args) => reset::run(&cluster, &brokers, args, output).await,
        Action::DeadLetters(ref args) => dead_letters::list(find(&args.group).await?, args, output).await,
        Action::Replay(ref args) => {
            dead_letters::handle(find(&args.group).await?, args, Handling::Replay, output).await
        }
        Action::Discard { ref args, .. } => {
            dead_letters::handle(find(&args.group).await?, args, Handling::Discard, output).await
        }
        Action::Delete { ref group, force } => {
            find(group).await?.delete(force).await?;
            output.show(&json!({"name": group, "deleted": true}), || format!("deleted the consumer group {group}"))
        }
    }
}

/// Prints what the broker groups that answer have told, and then fails if one has not.
async fn list(cluster: &Cluster, output: Output) -> Result<()> {
    let (began, mut listing) = (Instant::now(), consumer_group::list(cluster).await?);
    while !listing.missing.is_empty() && began.elapsed() < FAILOVER_WAIT {
        sleep(Duration::from_millis(250)).await;
        listing = consumer_group::list(cluster).await?;
    }
    output.show(&listing.groups, || list_text(&listing.groups))?;
    listing.notes.iter().for_each(|note| eprintln!("{note}"));
    let missing = Vec::from_iter(listing.missing.iter().map(|it| format!("{}: {}", it.broker_name, it.reason)));
    ensure!(missing.is_empty(), "the list leaves out {}", missing.join("; and "));
    Ok(())
}

fn list_text(groups: &[GroupRow]) -> String {
    let rows = groups.iter().map(|group| {
        [
            group.name.clone(),
            group.members.to_string(),
            group.lag.to_string(),
            age_text(group.waiting_since),
            group.waiting_retries.map(|count| count.to_string()).unwrap_or_default(),
            group.dead_letters.to_string(),
            group.topics.iter().map(String::as_str).collect::<Vec<_>>().join(", "),
        ]
    });
    table(["CONSUMER GROUP", "MEMBERS", "LAG", "OLDEST", "RETRIES", "DEAD LETTERS", "TOPICS"], rows)
}
