//! `gantry waiting`: counts and lists timers, retries, open transactions and messages in flight, and cancels timers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use gantry_admin::consumer_group::ConsumerGroup;
use gantry_admin::time::time_text;
use gantry_admin::waiting::{self, Counts, Scope, WaitingKind, WaitingMessage};
use gantry_admin::{BrokerGroup, Cluster};
use serde_json::json;

use super::cluster::ClusterArgs;
use super::group_reports::paragraphs;
use crate::output::{Output, printable, table};

const READING_LIMIT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct WaitingArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Count the waiting messages, by kind, topic and consumer group
    Count(ScopeArgs),
    /// List the waiting messages, without their bodies
    List {
        #[command(flatten)]
        scope: ScopeArgs,
        /// Stop after this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
    },
    /// Cancel a delayed message, so that nobody gets it
    Cancel {
        /// The topic that it was sent to
        topic: String,
        /// Its msgId or offsetMsgId
        #[arg(long)]
        id: String,
    },
}

#[derive(Args)]
struct ScopeArgs {
    /// Only this kind
    kind: Option<Kind>,
    /// Only those that were sent to this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this consumer group's retries and messages in flight
    #[arg(long, short)]
    group: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Delayed messages
    Timers,
    /// Messages that consumers have sent back
    Retries,
    /// The half messages of open transactions
    Transactions,
    /// Messages that POP and gRPC consumers have not acknowledged
    InFlight,
}

impl ScopeArgs {
    /// Fails for a name that the cluster lacks, which would otherwise look like one for which nothing waits.
    async fn check(self, cluster: &Cluster) -> Result<(Vec<WaitingKind>, Scope)> {
        if let Some(topic) = &self.topic {
            BrokerGroup::of(cluster, topic).await?;
        }
        if let Some(group) = &self.group {
            ConsumerGroup::find(cluster, &BrokerGroup::all(cluster).await?, group).await?;
        }
        let kinds = match self.kind {
            None => WaitingKind::ALL.into(),
            Some(Kind::Timers) => vec![WaitingKind::Timer],
            Some(Kind::Retries) => vec![WaitingKind::Retry],
            Some(Kind::Transactions) => vec![WaitingKind::Transaction],
            Some(Kind::InFlight) => vec![WaitingKind::InFlight],
        };
        Ok((kinds, Scope { topic: self.topic, group: self.group }))
    }
}

pub async fn run(args: WaitingArgs) -> Result<()> {
    let (cluster, output) = (args.cluster.open().await?, args.output);
    match args.action {
        Action::Count(scope) => {
            let (kinds, scope) = scope.check(&cluster).await?;
            let mut counts = count_all(&cluster, &scope).await?;
            counts.counts.retain(|count| kinds.contains(&count.kind));
            output.show(&counts, || counts_text(&counts))
        }
        Action::List { scope, count } => {
            let (kinds, scope) = scope.check(&cluster).await?;
            count_all(&cluster, &scope).await?;
            list(&cluster, &kinds, &scope, count, output).await
        }
        Action::Cancel { topic, id } => {
            waiting::cancel_timer(&cluster, &topic, &id).await?;
            let cancelled = json!({"topic": topic, "id": id, "cancelled": true});
            output.show(&cancelled, || format!("cancelled the delayed message {} of {topic}", printable(&id)))
        }
    }
}

/// Asks until the brokers have read all their timers, so that counts and lists are complete.
async fn count_all(cluster: &Cluster, scope: &Scope) -> Result<Counts> {
    let deadline = Instant::now() + READING_LIMIT;
    loop {
        let counts = waiting::count(cluster, scope).await?;
        if !counts.is_still_reading || Instant::now() >= deadline {
            return Ok(counts);
        }
    }
}

fn counts_text(Counts { counts, gaps, .. }: &Counts) -> String {
    let rows = counts
        .iter()
        .cloned()
        .map(|it| [it.kind.name().into(), it.topic, it.group.unwrap_or_default(), it.count.to_string()]);
    let text = match (counts.is_empty(), gaps.is_empty()) {
        (true, true) => "No such message is waiting.".into(),
        (true, false) => String::new(),
        (false, _) => table(["KIND", "TOPIC", "CONSUMER GROUP", "MESSAGES"], rows),
    };
    paragraphs([text], gaps)
}

/// Prints page by page, so that a long list takes no memory. What the list lacks goes to stderr.
async fn list(cluster: &Cluster, kinds: &[WaitingKind], scope: &Scope, count: u32, output: Output) -> Result<()> {
    let row = |[kind, due, tries, topic, group, id, keys]: [&str; 7]| {
        printable(format!("{kind:<11}  {due:<20}  {tries:<8}  {topic:<16}  {group:<16}  {id:<34}  {keys}").trim_end())
    };
    output.heading(&row(["KIND", "DUE", "ATTEMPTS", "TOPIC", "GROUP", "ID", "KEYS"]))?;
    let (mut left, mut notes) = (count, BTreeSet::new());
    'kinds: for &kind in kinds {
        let mut after = None;
        loop {
            // One more than is wanted shows whether there are more.
            let page = waiting::list(cluster, kind, scope, after.as_deref(), left.saturating_add(1)).await?;
            notes.extend(page.gaps);
            for message in &page.messages {
                if left == 0 {
                    notes.insert(format!("There are more than these {count}; raise --count, or narrow the list."));
                    break 'kinds;
                }
                let WaitingMessage { topic, msg_id, due, attempts, .. } = message;
                let [group, keys] = [&message.group, &message.keys].map(|text| text.as_deref().unwrap_or("-"));
                output.show(message, || {
                    row([kind.name(), &time_text(*due), &attempts.to_string(), topic, group, msg_id, keys])
                })?;
                left -= 1;
            }
            let Some(next) = page.next else { break };
            after = Some(next);
        }
    }
    notes.iter().for_each(|note| eprintln!("{}", printable(note)));
    Ok(())
}
