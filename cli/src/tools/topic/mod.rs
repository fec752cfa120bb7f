//! `gantry topic`.

mod show;
mod update;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::names;
use gantry_model::settings::{TopicConfig, perm};
use gantry_protocol::body::{ClusterInfo, QueueData, TopicList};
use gantry_protocol::code::request;
use gantry_protocol::header::{DeleteRoute, PutTopic};
use gantry_protocol::{Client, Frame};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, ClusterArgs, master_of, no_such_topic};
use crate::output::{Output, table};

const DEFAULT_QUEUES: u32 = 8;
const ROUTE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct TopicArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic on every group that lacks it
    Create {
        /// Up to 127 letters, digits and % - _ |
        topic: String,
        /// Queues on each group [default: 8, or as many as the topic has elsewhere]
        #[arg(long, value_name = "N", value_parser = update::queue_count())]
        queues: Option<u32>,
    },
    /// Show what each queue holds, and each consumer group's lag
    Show { topic: String },
    /// Change a topic's queues, or what clients may do with it
    Update(update::Update),
    /// Delete a topic, and with it its messages
    Delete { topic: String },
    /// List the topics and their queues
    List {
        /// Include system, retry and dead-letter topics
        #[arg(long)]
        all: bool,
    },
}

#[derive(Serialize)]
struct Topic {
    name: String,
    groups: Vec<QueueData>,
}

impl Topic {
    fn is_placeholder(&self) -> bool {
        self.groups.iter().any(QueueData::is_placeholder)
    }
}

pub async fn run(args: TopicArgs) -> Result<()> {
    let (cluster, output) = (Cluster::new(&args.cluster)?, args.output);
    match args.action {
        Action::Create { topic, queues } => {
            let topic = create(&cluster, topic, queues).await?;
            output.show(&topic, || text(std::slice::from_ref(&topic)))
        }
        Action::Show { topic } => {
            let contents = show::contents(&cluster, &topic).await?;
            output.show(&contents, || contents.text())
        }
        Action::Update(update) => {
            let topic = update.run(&cluster).await?;
            output.show(&topic, || text(std::slice::from_ref(&topic)))
        }
        Action::Delete { topic } => {
            let groups = delete(&cluster, &topic).await?;
            output.show(&json!({"name": topic, "deletedFrom": groups}), || {
                format!("deleted {topic} from {}", groups.join(", "))
            })
        }
        Action::List { all } => {
            let topics = list(&cluster, all).await?;
            output.show(&topics, || text(&topics))
        }
    }
}

async fn look_up(cluster: &Cluster, name: String) -> Result<Topic> {
    let mut groups = cluster.route(&name).await?.unwrap_or_default().queue_datas;
    groups.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    Ok(Topic { name, groups })
}

/// Changes no existing topic, so that running it again after a failure is safe.
async fn create(cluster: &Cluster, name: String, queues: Option<u32>) -> Result<Topic> {
    names::check_topic(&name)?;
    let groups = cluster.info().await?.broker_addr_table;
    let mut existing = look_up(cluster, name.clone()).await?.groups;
    existing.retain(|share| !share.is_placeholder());
    if let Some(other) = existing.iter().find(|share| queues.is_some_and(|queues| queues != share.write_queue_nums)) {
        bail!("{name} already exists, with {} queues on {}", other.write_queue_nums, other.broker_name);
    }
    let queues = queues.or(existing.first().map(|share| share.write_queue_nums)).unwrap_or(DEFAULT_QUEUES);
    let header = PutTopic { if_absent: Some(true), ..PutTopic::from(&TopicConfig::new(&name, queues)) };
    let put = async |broker: &Client| broker.ask(Frame::request(request::PUT_TOPIC).with_header(&header)).await;
    let lacking = groups.values().filter(|group| !existing.iter().any(|share| share.broker_name == group.broker_name));
    let masters: Vec<_> = lacking.map(|group| Ok((&group.broker_name, master_of(group)?))).collect::<Result<_>>()?;
    for (group, master) in masters {
        cluster.patiently_at(master, put).await.with_context(|| format!("cannot create {name} on {group}"))?;
    }
    wait_for_route(cluster, &name, |topic| topic.groups.len() >= groups.len() && !topic.is_placeholder()).await
}

pub(super) async fn delete(cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let groups = cluster.route(name).await?.ok_or_else(|| no_such_topic(name))?.broker_datas;
    let masters: Vec<_> =
        groups.iter().map(|group| Ok((&group.broker_name, master_of(group)?))).collect::<Result<_>>()?;
    for (group, master) in masters {
        let deleted = cluster.patiently_at(master, async |broker| broker.delete_topic(name).await).await;
        deleted.with_context(|| format!("cannot delete {name} from {group}"))?;
    }
    // Apache's brokers leave this to whoever deletes the topic.
    let order =
        Frame::request(request::DELETE_ROUTE).with_header(&DeleteRoute { topic: name.to_owned(), cluster: None });
    for address in &cluster.name_servers {
        if let Err(error) = cluster.at(address, async |name_server| name_server.ask(order.clone()).await).await {
            tracing::warn!("the name server at {address} may still list {name}: {error}");
        }
    }
    wait_for_route(cluster, name, |topic| topic.groups.is_empty() || topic.is_placeholder()).await?;
    Ok(groups.into_iter().map(|group| group.broker_name).collect())
}

/// Brokers tell the name servers in the background, and the user's next command should find the change.
async fn wait_for_route(cluster: &Cluster, name: &str, is_current: impl Fn(&Topic) -> bool) -> Result<Topic> {
    let deadline = Instant::now() + ROUTE_TIMEOUT;
    loop {
        let topic = look_up(cluster, name.to_owned()).await?;
        if is_current(&topic) {
            return Ok(topic);
        }
        ensure!(Instant::now() < deadline, "the brokers made the change, but the route of {name} does not show it yet");
        sleep(Duration::from_millis(20)).await;
    }
}

async fn list(cluster: &Cluster, all: bool) -> Result<Vec<Topic>> {
    let ask = async |client: &Client| {
        let list: TopicList = client.ask(Frame::request(request::TOPIC_LIST)).await?.json()?;
        Ok((list.topic_list, client.cluster_info().await?))
    };
    let (names, info) = cluster.ask_name_server(ask).await?;
    let names = names.into_iter().filter(|name| all || !is_internal(name, &info));
    let topics: Vec<_> = stream::iter(names).map(|name| look_up(cluster, name)).buffered(32).try_collect().await?;
    Ok(topics.into_iter().filter(|topic| all || !is_for_tools(topic, &info)).collect())
}

fn is_internal(topic: &str, info: &ClusterInfo) -> bool {
    names::is_reserved_topic(topic)
        || ["RMQ_SYS_", names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX].iter().any(|prefix| topic.starts_with(prefix))
        || topic.strip_suffix("_REPLY_TOPIC").is_some_and(|cluster| info.cluster_addr_table.contains_key(cluster))
}

/// A user may have a topic of such a name too. Apache's broker gives its own the right to be inherited.
fn is_for_tools(topic: &Topic, info: &ClusterInfo) -> bool {
    let has_a_servers_name =
        info.broker_addr_table.contains_key(&topic.name) || info.cluster_addr_table.contains_key(&topic.name);
    topic.is_placeholder()
        || topic.name == names::BENCHMARK_TOPIC
        || (has_a_servers_name && topic.groups.iter().all(|share| share.perm & perm::INHERIT != 0))
}

fn text(topics: &[Topic]) -> String {
    let rows = topics.iter().flat_map(|topic| {
        topic.groups.iter().map(|share| {
            let allowed = |bit, queues: u32| if share.perm & bit == 0 { String::new() } else { queues.to_string() };
            let (read, write) =
                (allowed(perm::READ, share.read_queue_nums), allowed(perm::WRITE, share.write_queue_nums));
            [topic.name.clone(), share.broker_name.clone(), read, write]
        })
    });
    table(["TOPIC", "GROUP", "READ QUEUES", "WRITE QUEUES"], rows)
}
