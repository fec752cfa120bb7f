//! `gantry group dead-letters`, `replay` and `discard`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use gantry_admin::consumer_group::{Choice, ConsumerGroup, Handled};
use gantry_model::dead_letters::Handling;
use serde_json::json;

use super::message::body_text;
use super::time::{self, time_text};
use crate::output::{Output, printable};

#[derive(Args)]
struct ChoiceArgs {
    /// Only the one with this id; may be repeated
    #[arg(long, conflicts_with = "count")]
    id: Vec<String>,
    /// Only those that were first sent to this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only those given up at or after this time, date or age, such as 2h
    #[arg(long, value_name = "WHEN", value_parser = time::parse)]
    since: Option<i64>,
    /// Only those given up at or before this time, date or age
    #[arg(long, value_name = "WHEN", value_parser = time::parse)]
    until: Option<i64>,
    /// Only the oldest N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Args)]
pub struct ListArgs {
    #[arg(id = "name", value_name = "GROUP")]
    pub group: String,
    /// Include those that have been replayed or discarded
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    choice: ChoiceArgs,
}

#[derive(Args)]
pub struct HandleArgs {
    #[arg(id = "name", value_name = "GROUP")]
    pub group: String,
    #[command(flatten)]
    choice: ChoiceArgs,
    /// Count those that are chosen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// So that a forgotten flag does not discard everything.
pub fn some_choice() -> ArgGroup {
    ArgGroup::new("which").args(["id", "topic", "since", "until", "count", "all"]).multiple(true).required(true)
}

impl ChoiceArgs {
    fn choice(&self) -> Result<Choice> {
        let Self { id, topic, since, until, count } = self;
        ensure!(until.is_none() || since <= until, "--since is later than --until");
        Ok(Choice { ids: id.clone(), topic: topic.clone(), since: *since, until: *until, most: *count })
    }
}

pub async fn list(group: ConsumerGroup<'_>, args: &ListArgs, output: Output) -> Result<()> {
    let row = |stored: &str, id: &str, topic: &str, body: &str| format!("{stored:<20}  {id:<34}  {topic:<16}  {body}");
    let (choice, mut reader) = (args.choice.choice()?, group.dead_letters(args.all).await?);
    reader.skip_before(choice.since).await?;
    output.heading(&row("GIVEN UP", "ID", "TOPIC", "BODY"))?;
    let mut wanted = choice.most.map_or(usize::MAX, |most| most as usize);
    while wanted > 0 {
        let Some(letters) = reader.next(&choice).await? else { break };
        for letter in letters.iter().take(wanted) {
            output.show(letter, || {
                let (message, topic) = (letter.message.view(), letter.original_topic.as_deref().unwrap_or("-"));
                let (stored, id) = (time_text(message.store_timestamp), printable(&message.msg_id));
                row(&stored, &id, &printable(topic), &body_text(&message))
            })?;
            wanted -= 1;
        }
    }
    Ok(())
}

pub async fn handle(group: ConsumerGroup<'_>, args: &HandleArgs, handling: Handling, output: Output) -> Result<()> {
    let (name, choice, dry_run) = (group.name, args.choice.choice()?, args.dry_run);
    let (Handled { count, by_topic, still_listed }, verb, direction) = match handling {
        Handling::Replay => (group.replay(&choice, dry_run).await?, "replayed", "to"),
        Handling::Discard => (group.discard(&choice, dry_run).await?, "discarded", "from"),
    };
    let value =
        json!({"group": name, verb: count, "byTopic": by_topic, "stillListed": still_listed, "dryRun": dry_run});
    output.show(&value, || {
        let would = if dry_run { "that would be " } else { "" };
        let mut lines = vec![format!("dead letters {would}{verb} {direction} {name}: {count}")];
        let topics = by_topic.iter().filter(|(topic, _)| !topic.is_empty() && (dry_run || by_topic.len() > 1));
        lines.extend(topics.map(|(topic, count)| format!("  {}: {count}", printable(topic))));
        if still_listed > 0 {
            lines.push(format!("{still_listed} stay in the list, since these brokers can only take off the oldest."));
        }
        lines.extend(dry_run.then(|| "This was a dry run: nothing has changed.".into()));
        lines.join("\n")
    })
}
