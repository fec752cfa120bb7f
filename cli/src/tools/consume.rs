//! `gantry consume`: reads the queues of a topic. It joins no rebalance, so it takes no queue from a live consumer.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use gantry_admin::message::MessageView;
use gantry_admin::{Cluster, Error};
use gantry_model::names;
use gantry_model::record::{Record, properties};
use gantry_model::settings::perm;
use gantry_protocol::body::TopicRoute;
use gantry_protocol::code::response;
use gantry_protocol::header::Pull;
use gantry_protocol::{ClientError, PullAnswer, RemotingClient};
use tokio::time::{Instant, interval_at, sleep};

use super::cluster::ClusterArgs;
use super::message::{body_text, tag_text};
use super::time;
use crate::output::{Output, printable};

/// Short, because a pull parked on a frozen master is noticed only when its time is up.
const PARK: Duration = Duration::from_secs(3);
const ROUTE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct ConsumeArgs {
    /// The topic to read
    topic: String,
    /// Go on from this consumer group's offsets, and commit what is printed or fails the filter
    #[arg(short, long)]
    group: Option<String>,
    /// Start at the group's offsets, but leave them as they are
    #[arg(long, requires = "group")]
    no_commit: bool,
    /// Commit even though consumers of the group are online, or with --sql; the group may then miss messages
    #[arg(long, requires = "group", conflicts_with = "no_commit")]
    force: bool,
    /// Where to start in a queue that has no committed offset: first, last, a time, a date or an age such as 2h
    #[arg(long, value_name = "WHEN", default_value = "first", value_parser = start)]
    from: Start,
    /// Only the queue with this id
    #[arg(long, value_name = "ID")]
    queue: Option<u32>,
    /// Only this broker group
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// Only messages whose properties pass this SQL92 filter, such as "region = 'eu' AND amount > 100"
    #[arg(long, value_name = "EXPRESSION", conflicts_with = "tag")]
    sql: Option<String>,
    /// Only messages with one of these tags, such as 'TagA || TagB'
    #[arg(long, value_name = "EXPRESSION", default_value = "*")]
    tag: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Wait for new messages instead of stopping at the end
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    First,
    Last,
    Time(i64),
}

fn start(text: &str) -> Result<Start, String> {
    match text {
        "first" => Ok(Start::First),
        "last" => Ok(Start::Last),
        _ => time::parse(text).map(Start::Time).map_err(|expected| format!("{expected}, or first, or last")),
    }
}

/// A place in one queue.
struct QueueCursor {
    broker_name: String,
    address: String,
    queue_id: u32,
    start: Start,
    /// Unknown until the first pull.
    offset: Option<u64>,
    /// The queue's end at the first pull, so that a busy topic does not keep the command running.
    end: Option<u64>,
}

struct QueueReader<'a> {
    args: &'a ConsumeArgs,
    cluster: Cluster,
}

pub async fn run(args: ConsumeArgs) -> Result<()> {
    names::check_topic(&args.topic).and_then(|()| args.group.as_deref().map_or(Ok(()), names::check_group))?;
    if let Some(group) = args.committing_group().filter(|_| args.sql.is_some() && !args.force) {
        bail!("{group} would never get the messages that --sql rejects; use --no-commit to only look, or use --force");
    }
    let reader = QueueReader { args: &args, cluster: args.cluster.open().await? };
    let route = match reader.cluster.route(&args.topic).await? {
        Some(route) => route,
        None if args.follow => TopicRoute::default(),
        None => return Err(Error::NoSuchTopic(args.topic.clone()).into()),
    };
    let mut known = BTreeSet::new();
    let cursors = args.new_cursors(&route, &mut known, args.from);
    let is_awaited = args.follow && (route.queue_datas.is_empty() || (args.queue.is_none() && args.broker.is_none()));
    let id = args.queue.map(|id| format!(" {id}")).unwrap_or_default();
    let place = args.broker.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    ensure!(is_awaited || !cursors.is_empty(), "the topic {} has no queue{id}{place} that may be read", args.topic);
    reader.check_alone(&route).await?;
    // Printed once a broker has answered, so that a refusal stands alone.
    let mut heading = Some(row("BROKER", "QUEUE", "OFFSET", "TAG", "BODY"));

    let mut pulls: FuturesUnordered<_> = cursors.into_iter().map(|cursor| reader.pull(cursor)).collect();
    let mut route_polls = interval_at(Instant::now() + ROUTE_PERIOD, ROUTE_PERIOD);
    let mut wanted = args.count.unwrap_or(u64::MAX);
    while wanted > 0 {
        tokio::select! {
            Some(pulled) = pulls.next() => {
                let (mut cursor, pulled) = pulled?;
                heading.take().map_or(Ok(()), |heading| args.output.heading(&heading))?;
                if reader.deliver(&mut cursor, &pulled, &mut wanted).await? {
                    pulls.push(reader.pull(cursor));
                }
            }
            _ = route_polls.tick(), if args.follow => {
                // All that is in a queue which appears later is new.
                let route = reader.cluster.route(&args.topic).await.ok().flatten().unwrap_or_default();
                let start = if args.from == Start::Last { Start::First } else { args.from };
                pulls.extend(args.new_cursors(&route, &mut known, start).into_iter().map(|cursor| reader.pull(cursor)));
                reader.check_alone(&route).await?;
            }
            else => break,
        }
    }
    Ok(())
}

impl ConsumeArgs {
    /// A cursor for each wanted and readable queue that is not yet `known`, at its master or else at a slave.
    fn new_cursors(&self, route: &TopicRoute, known: &mut BTreeSet<(String, u32)>, start: Start) -> Vec<QueueCursor> {
        let mut cursors = Vec::new();
        let shares =
            route.queue_datas.iter().filter(|it| self.broker.as_ref().is_none_or(|name| *name == it.broker_name));
        for share in shares.filter(|share| share.perm & perm::READ != 0) {
            let group = route.broker_datas.iter().find(|group| group.broker_name == share.broker_name);
            let Some(address) = group.and_then(|group| group.broker_addrs.values().next()) else { continue };
            for queue_id in 0..share.read_queue_nums.min(u16::MAX.into()) {
                if self.queue.is_none_or(|id| id == queue_id) && known.insert((share.broker_name.clone(), queue_id)) {
                    let (broker_name, address) = (share.broker_name.clone(), address.clone());
                    cursors.push(QueueCursor { broker_name, address, queue_id, start, offset: None, end: None });
                }
            }
        }
        cursors
    }

    fn committing_group(&self) -> Option<&str> {
        self.group.as_deref().filter(|_| !self.no_commit)
    }
}

impl QueueReader<'_> {
    /// Fails if commits would move the offsets of consumers that are online. A broker that does not answer is left
    /// to the pulls, which wait for it or fail.
    async fn check_alone(&self, route: &TopicRoute) -> Result<()> {
        let Some(group) = self.args.committing_group().filter(|_| !self.args.force) else { return Ok(()) };
        for address in route.broker_datas.iter().filter_map(|it| it.broker_addrs.values().next()) {
            let online = self.cluster.at(address, async |broker| broker.consumers(group).await).await;
            if let Some(member) = online.ok().flatten().and_then(|online| online.connection_set.into_iter().next()) {
                bail!(
                    "{group} has consumers online, such as {}, and a commit would move their offsets; use \
                     --no-commit to only look, or stop them, or use --force",
                    printable(&member.client_id)
                );
            }
        }
        Ok(())
    }

    async fn pull(&self, mut cursor: QueueCursor) -> Result<(QueueCursor, PullAnswer)> {
        let ConsumeArgs { topic, tag, sql, follow, .. } = self.args;
        let failed = format!("cannot read queue {} of {}", cursor.queue_id, cursor.broker_name);
        let offset = match cursor.offset {
            Some(offset) => offset,
            None => {
                let start = async |broker: &RemotingClient| self.start_offset(broker, &cursor).await;
                self.cluster.retrying_at(&cursor.address, start).await.context(failed.clone())?
            }
        };
        cursor.offset = Some(offset);
        let pull =
            Pull::new(self.args.committing_group().unwrap_or(names::TOOLS_GROUP), topic, cursor.queue_id, offset);
        let parks = *follow && cursor.end.is_some();
        let (kind, filter) = sql.as_ref().map_or(("TAG", tag), |sql| ("SQL92", sql));
        let pull = Pull {
            subscription: Some(filter.clone()),
            expression_type: Some(kind.into()),
            ..if parks { pull.parked_for(PARK) } else { pull }
        };
        let pulled = self.cluster.retrying_at(&cursor.address, async |broker| broker.pull(&pull).await).await;
        let pulled = pulled.context(failed)?;
        if parks && pulled.position.next_offset == offset {
            // A broker that does not park pulls would otherwise be asked without pause.
            sleep(Duration::from_millis(50)).await;
        }
        Ok((cursor, pulled))
    }

    async fn start_offset(&self, broker: &RemotingClient, cursor: &QueueCursor) -> Result<u64, ClientError> {
        let topic = &self.args.topic;
        if let Some(group) = &self.args.group
            && let Some(committed) = broker.committed_offset(group, topic, cursor.queue_id).await?
        {
            return Ok(committed);
        }
        match cursor.start {
            Start::First => broker.min_offset(topic, cursor.queue_id).await,
            Start::Time(time) => broker.offset_at_time(topic, cursor.queue_id, time).await,
            Start::Last => broker.max_offset(topic, cursor.queue_id).await,
        }
    }

    /// Prints what was pulled, and only then commits it. Returns whether to pull again.
    async fn deliver(&self, cursor: &mut QueueCursor, pulled: &PullAnswer, wanted: &mut u64) -> Result<bool> {
        let mut next = pulled.position.next_offset;
        for record in pulled.records() {
            let record = record.with_context(|| format!("{} sent a damaged message", cursor.broker_name))?;
            if *wanted == 0 {
                next = record.queue_offset.0;
                break;
            }
            if has_tag(&self.args.tag, &record) {
                self.print(&MessageView::new(&record, Some(&cursor.broker_name)))?;
                *wanted -= 1;
            }
        }
        let moved = cursor.offset.replace(next) != Some(next);
        let is_first_pull = cursor.end.is_none();
        let end = *cursor.end.get_or_insert(pulled.position.max_offset);
        if let Some(group) = self.args.committing_group().filter(|_| moved || is_first_pull) {
            let commit = async |broker: &RemotingClient| {
                broker.commit_offset(group, &self.args.topic, cursor.queue_id, next).await
            };
            let committed = self.cluster.retrying_at(&cursor.address, commit).await;
            committed.with_context(|| format!("cannot commit the offset of {group} at {}", cursor.broker_name))?;
        }
        Ok(self.args.follow || (moved && next < end && pulled.code != response::PULL_NOT_FOUND))
    }

    fn print(&self, message: &MessageView) -> Result<()> {
        self.args.output.show(message, || {
            let (queue, offset) = (message.queue_id.to_string(), message.queue_offset.to_string());
            row(message.broker_name.unwrap_or_default(), &queue, &offset, &tag_text(message), &body_text(message))
        })
    }
}

/// Brokers filter by the tag's hash, which two tags can share.
fn has_tag(expression: &str, record: &Record) -> bool {
    let tag = record.property(properties::TAGS);
    matches!(expression.trim(), "" | "*") || expression.split("||").any(|wanted| Some(wanted.trim()) == tag)
}

fn row(group: &str, queue: &str, offset: &str, tag: &str, body: &str) -> String {
    format!("{group:<9} {queue:>5} {offset:>8}  {tag:<8}  {body}")
}
