//! A group's dead letters, and their replay.
//!
//! A replay goes through the group's retry topic, so no other group sees the message again. How far it has come is
//! the offset of Apache's tools' own group in the dead-letter topic.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gantry_model::names::{self, TOOLS_GROUP};
use gantry_model::record::{Record, properties};
use gantry_protocol::header::Pull;
use gantry_protocol::{Client, Pulled};
use serde_json::json;

use super::Group;
use crate::output::{Output, printable};
use crate::tools::brokers::Broker;
use crate::tools::message::{Message, time_text};
use crate::tools::producer::Producer;

#[derive(Args)]
pub struct List {
    #[arg(id = "name", value_name = "GROUP")]
    pub group: String,
    /// Include those that have been replayed
    #[arg(long)]
    all: bool,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Args)]
pub struct Replay {
    #[arg(id = "name", value_name = "GROUP")]
    pub group: String,
    /// Only the oldest N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only the one with this id, replayed before or not. It stays in the list
    #[arg(long, conflicts_with = "count")]
    id: Option<String>,
}

/// A stretch of one queue of the dead-letter topic. Its end is fixed, so a letter that dies again is not met twice.
struct Pile<'a> {
    broker: &'a Broker<'a>,
    topic: String,
    queue_id: u32,
    offsets: Range<u64>,
}

impl<'a> Group<'a> {
    async fn piles(&self, with_replayed: bool) -> Result<Vec<Pile<'a>>> {
        let (topic, mut piles) = (names::dead_letter_topic(self.name), Vec::new());
        let shares = self.cluster.route(&topic).await?.unwrap_or_default().queue_datas;
        for broker in self.brokers {
            let share = shares.iter().find(|share| share.broker_name == broker.name);
            for queue_id in 0..share.map_or(0, |share| share.read_queue_nums) {
                let stretch = async |client: &Client| {
                    let replayed = client.committed_offset(TOOLS_GROUP, &topic, queue_id).await?;
                    let start = client.min_offset(&topic, queue_id).await?;
                    let start = start.max(replayed.filter(|_| !with_replayed).unwrap_or(0));
                    Ok(start..client.max_offset(&topic, queue_id).await?)
                };
                piles.push(Pile { broker, topic: topic.clone(), queue_id, offsets: broker.ask(stretch).await? });
            }
        }
        Ok(piles)
    }

    pub(super) async fn dead_letter_count(&self) -> Result<u64> {
        Ok(self.piles(false).await?.iter().map(|pile| pile.offsets.end.saturating_sub(pile.offsets.start)).sum())
    }
}

impl Pile<'_> {
    /// Takes up to `most` letters off the front. `None` once there are none, or none is wanted.
    async fn take(&mut self, most: u64) -> Result<Option<Pulled>> {
        let Range { start, end } = self.offsets;
        let max_messages = most.min(end.saturating_sub(start)).min(32) as u32;
        if max_messages == 0 {
            return Ok(None);
        }
        let pull = Pull { max_messages, ..Pull::new(TOOLS_GROUP, &self.topic, self.queue_id, start) };
        let pulled = self.broker.ask(async |client| client.pull(&pull).await).await?;
        self.offsets.start = pulled.position.next_offset;
        Ok((self.offsets.start > start).then_some(pulled))
    }

    async fn mark_replayed(&self, until: u64) -> Result<()> {
        self.broker.ask(async |client| client.commit_offset(TOOLS_GROUP, &self.topic, self.queue_id, until).await).await
    }
}

impl List {
    pub(super) async fn run(&self, group: &Group<'_>, output: Output) -> Result<()> {
        let row =
            |stored: &str, id: &str, topic: &str, body: &str| format!("{stored:<20}  {id:<32}  {topic:<16}  {body}");
        output.heading(&row("GIVEN UP", "ID", "TOPIC", "BODY"))?;
        let mut wanted = self.count.unwrap_or(u64::MAX);
        for mut pile in group.piles(self.all).await? {
            while let Some(pulled) = pile.take(wanted).await? {
                for record in pulled.records() {
                    let record = record?;
                    let message = Message::new(&record, Some(&pile.broker.name));
                    let topic = printable(record.property(properties::RETRY_TOPIC).unwrap_or("-"));
                    let (stored, id) = (time_text(record.store_timestamp), printable(&message.msg_id));
                    output.show(&message, || row(&stored, &id, &topic, &message.body()))?;
                    wanted = wanted.saturating_sub(1);
                }
            }
        }
        Ok(())
    }
}

impl Replay {
    pub(super) async fn run(&self, group: &Group<'_>, output: Output) -> Result<()> {
        let (name, mut sent) = (group.name, 0);
        let outcome = self.send(group, &mut sent).await;
        outcome.with_context(|| format!("the replay stopped after {sent}, and goes on from there if repeated"))?;
        if let Some(id) = &self.id {
            ensure!(
                sent > 0,
                "{name} has no dead letter with the id {id}; see `gantry group dead-letters {name} --all`"
            );
        }
        output.show(&json!({"group": name, "replayed": sent}), || format!("dead letters replayed to {name}: {sent}"))
    }

    async fn send(&self, group: &Group<'_>, sent: &mut u64) -> Result<()> {
        let piles = group.piles(self.id.is_some()).await?;
        if piles.iter().all(|pile| pile.offsets.is_empty()) {
            return Ok(());
        }
        let retries = names::retry_topic(group.name);
        let mut producer = Producer::new(group.cluster, &retries).await?;
        for mut pile in piles {
            while let Some(pulled) = pile.take(self.count.unwrap_or(u64::MAX).saturating_sub(*sent)).await? {
                for record in pulled.records() {
                    let record = record?;
                    if self.id.as_ref().is_some_and(|id| *id != Message::new(&record, None).msg_id) {
                        continue;
                    }
                    let properties = without_waits(record.properties);
                    producer
                        .resend(&Record { topic: &retries, reconsume_times: 0, properties: &properties, ..record })
                        .await?;
                    *sent += 1;
                    match self.id {
                        Some(_) => return Ok(()),
                        None => pile.mark_replayed(record.queue_offset + 1).await?,
                    }
                }
            }
        }
        Ok(())
    }
}

/// Drops what would make the message wait again, or count its earlier tries.
fn without_waits(all: &str) -> String {
    let stale = [properties::DELAY_LEVEL, properties::TRANSACTION, "RECONSUME_TIME"];
    properties::join(properties::iter(all).filter(|(key, _)| !stale.contains(key) && !properties::TIMERS.contains(key)))
}
