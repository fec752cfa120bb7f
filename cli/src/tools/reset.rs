//! `gantry group reset`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use gantry_admin::consumer_group::{ConsumerGroup, Move, Reset, Target};
use gantry_admin::{BrokerGroup, Cluster};

use super::time::{self, time_text};
use crate::output::{Output, table};

#[derive(Args)]
#[command(group = ArgGroup::new("target").args(["to", "offset"]).required(true))]
pub struct ResetArgs {
    #[arg(id = "name", value_name = "GROUP")]
    group: String,
    /// Only this topic; needed before the group's first start [default: all that the group reads]
    topic: Option<String>,
    /// first, last, a time such as 2026-01-31T09:00:00Z, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "WHEN", value_parser = first_last_or_time)]
    to: Option<Target>,
    /// The next offset to consume in the queue that --queue names
    #[arg(long, value_name = "N", requires = "queue", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    offset: Option<u64>,
    /// Only this queue
    #[arg(long, value_name = "ID", requires = "topic", value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    queue: Option<u32>,
    /// Only this broker group; needed with --queue if the topic is on several
    #[arg(long, value_name = "NAME", requires = "topic")]
    broker: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn first_last_or_time(text: &str) -> Result<Target, String> {
    match text {
        "first" | "oldest" => Ok(Target::Time(0)),
        "last" | "newest" => Ok(Target::End),
        _ => time::parse(text).map(Target::Time).map_err(|expected| format!("{expected}, or first, or last")),
    }
}

pub async fn run(cluster: &Cluster, brokers: &[BrokerGroup<'_>], args: ResetArgs, output: Output) -> Result<()> {
    let ResetArgs { group: name, topic, to, offset, queue, broker, dry_run } = args;
    let (group, is_new) = match topic {
        Some(_) => ConsumerGroup::find_or_new(cluster, brokers, &name).await?,
        None => (ConsumerGroup::find(cluster, brokers, &name).await?, false),
    };
    let to = offset.map(Target::Offset).or(to).unwrap_or(Target::End);
    let moves = group.reset(&Reset { topic, to, queue, broker, dry_run }).await?;
    output.show(&moves, || {
        let mut lines = vec![moves_table(&moves), String::new()];
        if let Target::Time(time @ 1..) = to {
            lines.push(format!("These are the first messages stored at or after {}.", time_text(time)));
        }
        let count = |distance: fn(&Move) -> u64| moves.iter().map(distance).sum::<u64>();
        let (again, skipped) = (count(|it| it.from.saturating_sub(it.to)), count(|it| it.to.saturating_sub(it.from)));
        let summary = match is_new {
            true => format!("{name} is a new consumer group, which starts there. Messages to skip: {skipped}."),
            false => format!("Messages to deliver again: {again}. To skip: {skipped}."),
        };
        lines.push(summary + if dry_run { " This was a dry run: nothing has changed." } else { "" });
        lines.join("\n")
    })
}

fn moves_table(moves: &[Move]) -> String {
    let rows = moves.iter().map(|Move { topic, broker_name, queue_id, from, to }| {
        [topic.clone(), broker_name.clone(), queue_id.to_string(), from.to_string(), to.to_string()]
    });
    table(["TOPIC", "BROKER", "QUEUE", "FROM", "TO"], rows)
}
