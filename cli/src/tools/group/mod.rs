//! `gantry group`: consumer groups.

mod dead_letters;
mod members;
mod progress;
mod reset;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::names;
use serde::Serialize;
use serde_json::json;

use super::access::if_allowed;
use super::brokers::Broker;
use super::cluster::{Cluster, ClusterArgs};
use super::{time, topic};
use crate::output::{Output, table};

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
    /// Show a group's offset and lag in each queue
    #[command(visible_alias = "lag")]
    Progress {
        group: String,
        /// Only this topic [default: all that the group reads]
        topic: Option<String>,
    },
    /// Show a group's online consumers, and what they subscribe to
    Members { group: String },
    /// Move a group's offsets in a topic, with its consumers online or not
    Reset(reset::Reset),
    /// Print the messages that a group gave up on, and that have not been replayed
    DeadLetters(dead_letters::List),
    /// Deliver a group's dead letters to that group again
    Replay(dead_letters::Replay),
    /// Delete a group, with its offsets, retries and dead letters
    Delete {
        group: String,
        /// Even if it has dead letters that were not replayed
        #[arg(long)]
        force: bool,
    },
}

/// A consumer group that exists, and the brokers to ask about it.
pub struct Group<'a> {
    pub name: &'a str,
    pub cluster: &'a Cluster,
    pub brokers: &'a [Broker<'a>],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: String,
    members: usize,
    lag: u64,
    waiting_since: Option<i64>,
    dead_letters: u64,
    topics: BTreeSet<String>,
}

pub async fn run(args: GroupArgs) -> Result<()> {
    let (cluster, output) = (Cluster::new(&args.cluster)?, args.output);
    let brokers = Broker::all(&cluster).await?;
    let (mut known, mut is_complete) = (BTreeSet::new(), true);
    for broker in &brokers {
        // The list takes an admin. Without it, a group's own user can still work on that group.
        let names = broker.ask(async |client| match args.action {
            Action::List | Action::Delete { .. } => client.group_names().await.map(Some),
            _ => if_allowed(client.group_names().await),
        });
        let Some(names) = names.await? else {
            is_complete = false;
            break;
        };
        known.extend(names);
    }
    let group = |name| match !is_complete || known.contains(name) {
        true => Ok(Group { name, cluster: &cluster, brokers: &brokers }),
        false => Err(anyhow!("no broker has the consumer group {name}; `gantry group list` shows those there are")),
    };
    match &args.action {
        Action::List => {
            let summaries = stream::iter(&known)
                .map(|name| group(name.as_str()))
                .map(async |group| group?.summary().await)
                .buffered(16);
            let summaries: Vec<_> = summaries.try_collect().await?;
            output.show(&summaries, || list_text(&summaries))
        }
        Action::Progress { group: name, topic } => {
            let group = group(name)?;
            if let Some(topic) = topic {
                Broker::of(&cluster, topic).await?;
            }
            let progress = group.progress(topic.as_deref()).await?;
            output.show(&progress, || progress.text())
        }
        Action::Members { group: name } => {
            let members = group(name)?.members().await?;
            output.show(&members, || members.text())
        }
        Action::Reset(reset) => reset.run(&group(&reset.group)?, output).await,
        Action::DeadLetters(list) => list.run(&group(&list.group)?, output).await,
        Action::Replay(replay) => replay.run(&group(&replay.group)?, output).await,
        Action::Delete { group: name, force } => {
            group(name)?.delete(*force).await?;
            output.show(&json!({"name": name, "deleted": true}), || format!("deleted the consumer group {name}"))
        }
    }
}

impl Group<'_> {
    async fn summary(&self) -> Result<Summary> {
        let (progress, members) = (self.progress(None).await?, self.members().await?);
        Ok(Summary {
            name: self.name.into(),
            members: members.members.len(),
            lag: progress.lag,
            waiting_since: progress.waiting_since(),
            dead_letters: self.dead_letter_count().await?,
            topics: progress.topics(&members),
        })
    }

    /// The group itself goes last, so that a failed attempt can be repeated.
    async fn delete(&self, force: bool) -> Result<()> {
        let name = self.name;
        ensure!(
            self.members().await?.members.is_empty(),
            "consumers of {name} are online, and would create it again; stop those in `gantry group members {name}`"
        );
        ensure!(
            force || self.dead_letter_count().await? == 0,
            "{name} has dead letters; see `gantry group dead-letters {name}`, or delete them too with --force"
        );
        for topic in [names::retry_topic(name), names::dead_letter_topic(name)] {
            if self.cluster.route(&topic).await?.is_some() {
                topic::delete(self.cluster, &topic).await?;
            }
        }
        for broker in self.brokers {
            broker.ask(async |client| client.delete_group(name).await).await?;
        }
        Ok(())
    }
}

fn list_text(groups: &[Summary]) -> String {
    let rows = groups.iter().map(|group| {
        [
            group.name.clone(),
            group.members.to_string(),
            group.lag.to_string(),
            time::age_text(group.waiting_since),
            group.dead_letters.to_string(),
            group.topics.iter().map(String::as_str).collect::<Vec<_>>().join(", "),
        ]
    });
    table(["CONSUMER GROUP", "MEMBERS", "LAG", "OLDEST", "DEAD LETTERS", "TOPICS"], rows)
}
