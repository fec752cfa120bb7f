//! `gantry archive`. It reads object storage itself, so it works when the cluster is gone.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt};
use gantry_admin::producer::TopicSender;
use gantry_archive::Bucket;
use gantry_archive::inspect::{self, ArchivedGroup, Summary};
use gantry_config::ArchiveLocation;
use gantry_model::record::{Record, records};
use indicatif::HumanBytes;
use serde_json::json;

use super::cluster::ClusterArgs;
use super::time::{self, time_text};
use crate::output::{BYTES_LEFT, Output, printable, progress_bar, table};

/// Past this many, `verify` only counts the objects that are damaged.
const LISTED: usize = 1000;

#[derive(Args)]
pub struct ArchiveArgs {
    #[command(subcommand)]
    action: Action,
    /// The address of a server other than the cloud's own
    #[arg(long, global = true, value_name = "URL")]
    endpoint: Option<String>,
    /// The region of an s3:// bucket
    #[arg(long, global = true)]
    region: Option<String>,
    /// A directory with a file for each key, such as AWS_ACCESS_KEY_ID [default: the environment]
    #[arg(long, global = true, value_name = "DIR")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Show each broker group, and the moments that can be restored
    List {
        /// As in spec.archive
        url: String,
    },
    /// Download every object, and name those that are damaged or missing
    Verify { url: String },
    /// Send one topic's messages to a running cluster, even if the topic was deleted
    Copy(Box<CopyArgs>),
}

#[derive(Args)]
struct CopyArgs {
    url: String,
    /// The topic in the archive
    #[arg(long)]
    topic: String,
    /// The topic to send to [default: the same name]
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Only messages stored from this time on, such as 2027-01-05T10:00:00Z or 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Only messages stored up to this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Only this broker group's messages
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// Read the log of this earlier epoch, which a forced promotion gave up
    #[arg(long, value_name = "N", requires = "broker")]
    epoch: Option<u64>,
    /// Count the messages, and send none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(ArchiveArgs { action, endpoint, region, keys, output }: ArchiveArgs) -> Result<()> {
    let url = match &action {
        Action::List { url } | Action::Verify { url } => url,
        Action::Copy(args) => &args.url,
    };
    // Not by clap, whose error would repeat a key that was pasted into either.
    let url = ArchiveLocation::parse_url(url).map_err(|why| anyhow!("the archive's URL: {why}"))?;
    let endpoint = endpoint.as_deref().map(ArchiveLocation::parse_endpoint).transpose();
    let location = ArchiveLocation {
        url,
        endpoint: endpoint.map_err(|why| anyhow!("--endpoint: {why}"))?,
        region,
        keys_dir: keys,
    };
    let has_options = location.endpoint.is_some() || location.region.is_some() || location.keys_dir.is_some();
    ensure!(!location.is_directory() || !has_options, "a file:// archive takes no --endpoint, --region or --keys");
    let until = match &action {
        Action::List { .. } => None,
        Action::Verify { .. } => Some(i64::MIN),
        Action::Copy(args) => args.until,
    };
    let groups = inspect::groups(&Bucket::new(location), until).await?;
    match action {
        Action::List { .. } => list(&groups, output).await,
        Action::Verify { .. } => verify(&groups, output).await,
        Action::Copy(args) => copy(groups, &args, output).await,
    }
}

async fn list(groups: &[ArchivedGroup], output: Output) -> Result<()> {
    let (current, mut abandoned) = (Vec::from_iter(groups.iter().map(ArchivedGroup::summary)), Vec::new());
    for group in groups {
        abandoned.extend(group.abandoned().await?.iter().map(ArchivedGroup::summary));
    }
    output.show(&json!({"groups": current, "abandoned": abandoned}), || {
        let moment = |time: Option<i64>| time.map(time_text).unwrap_or_default();
        let rows = current.iter().map(|Summary { cluster, broker_name, oldest, newest, start, end, .. }| {
            [cluster.clone(), broker_name.clone(), moment(*oldest), moment(*newest), HumanBytes(end.since(*start)).to_string()]
        });
        let notes = abandoned.iter().map(|Summary { broker_name, epoch, newest, .. }| {
            let (name, ended) = (printable(broker_name), moment(*newest));
            format!("\n\n{name} gave up its last messages before {ended}; copy reaches them with --broker {name} --epoch {epoch}.")
        });
        table(["CLUSTER", "BROKER", "OLDEST MOMENT", "NEWEST MOMENT", "SIZE"], rows) + &notes.collect::<String>()
    })
}

async fn verify(groups: &[ArchivedGroup], output: Output) -> Result<()> {
    let total = groups.iter().map(ArchivedGroup::summary).map(|group| group.end.since(group.start)).sum();
    let bar = progress_bar(Some(total), BYTES_LEFT);
    let (mut objects, mut damaged, mut faults) = (0, 0, Vec::new());
    for group in groups {
        let mut checks = pin!(group.verify());
        while let Some(checked) = checks.next().await {
            objects += 1;
            match checked {
                Ok(bytes) => bar.inc(bytes),
                Err(error) if error.is_damage() => {
                    damaged += 1;
                    faults.extend(Some(error.message).filter(|_| damaged <= LISTED));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    drop(bar);
    output.show(
        &json!({"objects": objects, "bytes": total, "damaged": damaged, "faults": faults}),
        || match damaged {
            0 => format!("All {objects} objects are intact, with {} of log.", HumanBytes(total)),
            _ => Vec::from_iter(faults.iter().map(|fault| printable(fault))).join("\n"),
        },
    )?;
    ensure!(damaged == 0, "{damaged} of {objects} objects are damaged or missing");
    Ok(())
}

async fn copy(mut groups: Vec<ArchivedGroup>, args: &CopyArgs, output: Output) -> Result<()> {
    let times = args.since.unwrap_or(0)..=args.until.unwrap_or(i64::MAX);
    ensure!(!times.is_empty(), "--since is later than --until");
    if let Some(name) = &args.broker {
        groups.retain(|group| group.summary().broker_name == *name);
        let Some(group) = groups.first() else { bail!("the archive holds no broker group {name}") };
        if let Some(epoch) = args.epoch {
            groups = group.abandoned().await?;
            groups.retain(|group| group.summary().epoch == epoch);
            ensure!(!groups.is_empty(), "{name} gave up nothing of epoch {epoch}; see `gantry archive list`");
        }
    }
    let (topic, target) = (&args.topic, args.to.as_ref().unwrap_or(&args.topic));
    let cluster = if args.dry_run { None } else { Some(args.cluster.open().await?) };
    let sender = match &cluster {
        Some(cluster) => Some(TopicSender::new(cluster, target).await?),
        None => None,
    };
    let bar = progress_bar(Some(0), "{spinner} {human_pos} messages, up to {msg}");
    for (index, group) in groups.iter().enumerate() {
        let (name, mut reached) = (group.summary().broker_name, *times.start());
        let copied = async {
            let mut objects = pin!(group.chunks_of(topic, times.clone()).await?);
            while let Some(chunks) = objects.try_next().await? {
                let mut wanted = messages_in(&chunks, topic, &times);
                wanted.retain(|record| record.log_offset >= group.diverges_at());
                if let Some(sender) = &sender {
                    sender.copy(&wanted, &name, target).await?;
                }
                reached = wanted.iter().map(|record| record.store_timestamp).fold(reached, i64::max);
                bar.inc(wanted.len() as u64);
                bar.set_message(time_text(reached));
            }
            anyhow::Ok(())
        };
        let outcome = copied.await;
        outcome.with_context(|| {
            if args.dry_run {
                return format!("cannot count the messages of {name}");
            }
            let untouched = groups[index + 1..].iter().map(|group| group.summary().broker_name);
            let rest =
                String::from_iter(untouched.map(|it| format!(", and with --broker {it} and the same times as now")));
            format!("the copy stopped; it goes on with --broker {name} --since {}{rest}", time_text(reached))
        })?;
    }
    let count = bar.position();
    drop(bar);
    ensure!(count > 0, "the archive holds no message of {topic} from that time");
    output.show(&json!({"topic": topic, "to": target, "messages": count, "sent": !args.dry_run}), || {
        match args.dry_run {
            true => format!("The archive holds {count} such messages of {topic}."),
            false => format!("Sent {count} messages of {topic} to {target}."),
        }
    })
}

fn messages_in<'a>(chunks: &'a [bytes::Bytes], topic: &str, times: &RangeInclusive<i64>) -> Vec<Record<'a>> {
    let all = chunks.iter().flat_map(|chunk| records(chunk)).flatten();
    all.filter(|it| it.topic == topic && it.is_queued() && !it.is_placeholder() && times.contains(&it.store_timestamp))
        .collect()
}
