//! `gantry topic update`: changes what it is told to, and keeps the topic's other settings.

use anyhow::{Result, bail, ensure};
use clap::builder::RangedI64ValueParser;
use clap::{ArgGroup, Args, ValueEnum};
use gantry_model::settings::{TopicConfig, perm};
use gantry_protocol::Frame;
use gantry_protocol::body::QueueData;
use gantry_protocol::code::request;
use gantry_protocol::header::PutTopic;

use super::{Topic, show, wait_for_route};
use crate::tools::brokers::Broker;
use crate::tools::cluster::Cluster;

#[derive(Args)]
#[command(group = ArgGroup::new("change").args(["queues", "write_queues", "allow"]).required(true).multiple(true))]
pub struct Update {
    topic: String,
    /// Queues on each group. Keys that a selector maps to queues will move
    #[arg(long, value_name = "N", value_parser = queue_count())]
    queues: Option<u32>,
    /// Send to only this many of them, to drain the others before they are removed
    #[arg(long, value_name = "N", value_parser = queue_count())]
    write_queues: Option<u32>,
    /// What clients may do
    #[arg(long)]
    allow: Option<Access>,
    /// Remove queues even if they hold messages that are not consumed
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Access {
    Read,
    Write,
    ReadWrite,
}

pub fn queue_count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1024)
}

impl Update {
    pub(super) async fn run(&self, cluster: &Cluster) -> Result<Topic> {
        let brokers = Broker::of(cluster, &self.topic).await?;
        let (mut wanted, mut written) = (Vec::new(), 0);
        for broker in &brokers {
            let config = broker.ask(async |client| client.topic_config(&self.topic).await).await?;
            written = written.max(config.write_queue_nums);
            wanted.push(self.apply_to(config)?);
        }
        if let Some(queues) = self.queues.filter(|_| !self.force) {
            self.check_none_is_stranded(cluster, queues, written).await?;
        }
        for (broker, config) in brokers.iter().zip(&wanted) {
            let header = PutTopic { drops_unread: self.force.then_some(true), ..PutTopic::from(config) };
            let put = Frame::request(request::PUT_TOPIC).with_header(&header);
            broker.ask(async |client| client.ask(put.clone()).await).await?;
        }
        let shows = |share: &QueueData, config: &TopicConfig| {
            (share.read_queue_nums, share.write_queue_nums) == (config.read_queue_nums, config.write_queue_nums)
                && (self.allow.is_none() || share.perm == config.perm)
        };
        let is_current = |topic: &Topic| topic.groups.iter().zip(&wanted).all(|(share, config)| shows(share, config));
        wait_for_route(cluster, &self.topic, is_current).await
    }

    fn apply_to(&self, mut config: TopicConfig) -> Result<TopicConfig> {
        config.read_queue_nums = self.queues.unwrap_or(config.read_queue_nums);
        config.write_queue_nums = self.write_queues.or(self.queues).unwrap_or(config.write_queue_nums);
        ensure!(
            self.write_queues.is_none_or(|queues| queues <= config.read_queue_nums),
            "consumers would read only {} queues of {}; raise --queues too",
            config.read_queue_nums,
            self.topic
        );
        if let Some(access) = self.allow {
            config.perm &= !perm::READ_WRITE;
            config.perm |= match access {
                Access::Read => perm::READ,
                Access::Write => perm::WRITE,
                Access::ReadWrite => perm::READ_WRITE,
            };
        }
        Ok(config)
    }

    /// Before any group is changed. Gantry's brokers check again, for a message that is sent meanwhile.
    async fn check_none_is_stranded(&self, cluster: &Cluster, queues: u32, written: u32) -> Result<()> {
        let contents = show::contents(cluster, &self.topic).await?;
        // Producers that are using a queue need time to learn that it takes no more.
        let is_in_use = |queue: &show::Queue| queue.is_unread() || queue.queue_id < written && queue.messages > 0;
        if let Some(queue) = contents.queues.iter().find(|queue| queue.queue_id >= queues && is_in_use(queue)) {
            bail!(
                "queue {} on {} holds messages that nobody could read any more; stop sends to it with \
                 `--write-queues {queues}`, wait until no group lags, and repeat this; --force gives the messages up",
                queue.queue_id,
                queue.broker_name
            );
        }
        Ok(())
    }
}
