//! `gantry message`: finds messages by id, key or offset, and shows what has become of each.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{ArgGroup, Args};
use gantry_admin::lookup::{self, Query};
use gantry_admin::message::MessageView;
use gantry_admin::timeline::Timeline;
use gantry_model::record::Record;
use serde::Serialize;

use super::cluster::ClusterArgs;
use super::group_reports::paragraphs;
use super::message::{body_text, details};
use super::time;
use crate::output::{Output, pairs, table};

#[derive(Args)]
#[command(group = ArgGroup::new("by").args(["id", "key", "offset"]).required(true))]
pub struct MessageArgs {
    /// The topic that the message was sent to
    topic: String,
    /// The id that its producer was given: the msgId or the offsetMsgId
    #[arg(long)]
    id: Option<String>,
    /// One of the keys that it was sent with
    #[arg(long)]
    key: Option<String>,
    /// With --key: stored at or after this time, such as 2026-01-31T09:00:00Z, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["id", "offset"])]
    since: Option<i64>,
    /// With --key: stored at or before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["id", "offset"])]
    until: Option<i64>,
    /// With --key: show at most this many, the newest
    #[arg(long, value_name = "N", default_value_t = 32, conflicts_with_all = ["id", "offset"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    count: u32,
    /// Its offset in the queue that --queue names
    #[arg(long, value_name = "N", requires = "queue", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    offset: Option<u64>,
    /// With --offset: the queue
    #[arg(long, value_name = "ID", conflicts_with_all = ["id", "key"])]
    queue: Option<u32>,
    /// With --offset: the queue's broker group, if the topic is on several
    #[arg(long, value_name = "NAME", conflicts_with_all = ["id", "key"])]
    broker: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown<'a> {
    #[serde(flatten)]
    message: MessageView<'a>,
    passed_by: BTreeMap<String, bool>,
    timeline: &'a Timeline,
}

pub async fn run(args: MessageArgs) -> Result<()> {
    let MessageArgs { broker, since, until, .. } = args;
    let query = match (args.id, args.queue.zip(args.offset)) {
        (Some(id), _) => Query::Id(id),
        (None, Some((queue, offset))) => Query::Offset { broker, queue, offset },
        (None, None) => Query::Key { key: args.key.unwrap_or_default(), since, until },
    };
    let all = lookup::find(&args.cluster.open().await?, &args.topic, &query, args.count).await?;
    for (index, found) in all.iter().enumerate() {
        let message = MessageView::new(&Record::parse(&found.record)?, Some(&found.broker_name));
        let found = Shown { message, passed_by: found.passed_by(), timeline: &found.timeline };
        args.output.show(&found, || format!("{}{}", if index == 0 { "" } else { "\n" }, found.text()))?;
    }
    Ok(())
}

impl Shown<'_> {
    fn text(&self) -> String {
        let Timeline { events, groups, gaps } = self.timeline;
        let with_due = |text: &str, due: Option<i64>| match due {
            Some(due) => format!("{text} Due: {}.", time::time_text(due)),
            None => text.to_owned(),
        };
        let events = events.iter().map(|event| [time::time_text(event.time), with_due(&event.text, event.due)]);
        let rows = groups.iter().map(|it| [it.group.clone(), it.state.name().into(), with_due(&it.text, it.due)]);
        let parts = [
            pairs(details(&self.message).into_iter().chain([("Body", body_text(&self.message))])),
            table(["TIME", "EVENT"], events),
            if groups.is_empty() { String::new() } else { table(["CONSUMER GROUP", "STATE", "WHAT IS KNOWN"], rows) },
        ];
        paragraphs(parts, gaps)
    }
}
