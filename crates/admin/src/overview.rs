//! A snapshot of a cluster's members, rates and consumer groups. It takes a bounded time, whoever fails to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use gantry_failover::GroupView;
use gantry_model::{names, now_millis};
use gantry_protocol::body::{BrokerData, MASTER_ID, RuntimeInfo};
use gantry_protocol::code::request;
use gantry_protocol::{ClientError, Frame, RemotingClient};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
use crate::consumer_group::ConsumerGroup;
use crate::error::{Result, is_denial};
use crate::listing::{self, GroupRow};
use crate::status::{self, ANSWER_TIMEOUT, BrokerGroupStatus};

/// The consumer groups get this long together, or a whole interval if that is longer.
const CONSUMERS_TIMEOUT: Duration = Duration::from_secs(3);
const CONSUMERS_AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterOverview {
    pub timestamp: i64,
    pub name_server_address: String,
    pub members: Vec<BrokerSample>,
    /// Furthest behind first.
    pub consumer_groups: Vec<ConsumerGroupSample>,
    /// What this snapshot lacks.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub broker_groups: Vec<BrokerGroupStatus>,
}

#[derive(Default, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerSample {
    pub group: String,
    /// Its address, if it has no name.
    pub name: String,
    pub role: &'static str,
    pub state: &'static str,
    pub epoch: Option<u64>,
    #[serde(flatten)]
    pub figures: BrokerFigures,
}

/// Rates are the broker's own, over its last 10 s.
#[derive(Clone, Copy, Default, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerFigures {
    pub in_per_second: Option<f64>,
    pub out_per_second: Option<f64>,
    pub disk_ratio: Option<f64>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSample {
    pub name: String,
    pub members: usize,
    pub lag: u64,
    pub waiting_since: Option<i64>,
    pub messages_per_second: f64,
    pub topics: BTreeSet<String>,
}

/// What each address of a group said about itself, by its id. Those that did not answer are missing.
type Answers = BTreeMap<u64, RuntimeInfo>;

pub struct Sampler<'a> {
    cluster: &'a Cluster,
    interval: Duration,
    /// Asking again and again would fill the brokers' logs and their count of refusals.
    is_denied: AtomicBool,
}

/// The members of `groups`, with their figures if the user may ask for those.
pub async fn members_of(cluster: &Cluster, groups: &[BrokerGroupStatus], is_admin: bool) -> Vec<BrokerSample> {
    let sampler = Sampler { is_denied: (!is_admin).into(), ..Sampler::new(cluster, Duration::ZERO) };
    let answers = join_all(groups.iter().map(|group| sampler.ask_members(&group.routed))).await;
    let rows = groups.iter().zip(&answers);
    rows.flat_map(|(group, answers)| members(&group.routed, &group.view, is_admin.then_some(answers))).collect()
}

impl<'a> Sampler<'a> {
    pub fn new(cluster: &'a Cluster, interval: Duration) -> Self {
        Self { cluster, interval, is_denied: false.into() }
    }

    pub fn blank(&self) -> ClusterOverview {
        let name_server_address = self.cluster.name_servers.join(";");
        ClusterOverview { timestamp: now_millis(), name_server_address, ..ClusterOverview::default() }
    }

    pub async fn sample(&self) -> Result<ClusterOverview> {
        let routed = status::routed_groups(self.cluster).await?;
        let (groups, answers) = tokio::join!(
            status::ask_groups(self.cluster, routed.clone()),
            join_all(routed.iter().map(|group| self.ask_members(group)))
        );
        let groups = groups?;
        let mut snapshot = self.blank();
        for (group, answers) in groups.iter().zip(&answers) {
            let answers = Some(answers).filter(|_| !self.is_denied.load(Relaxed));
            snapshot.members.extend(members(&group.routed, &group.view, answers));
        }
        if self.is_denied.load(Relaxed) {
            snapshot.notes.push("Rates and consumer groups need the admin right.".into());
        } else {
            self.add_consumers(routed, &answers, &mut snapshot).await;
        }
        Ok(ClusterOverview { broker_groups: groups, ..snapshot })
    }

    async fn ask<T>(
        &self,
        address: &str,
        call: impl AsyncFnOnce(&RemotingClient) -> Result<T, ClientError>,
    ) -> Option<T> {
        if self.is_denied.load(Relaxed) {
            return None;
        }
        // The inner limit has a silent connection given up. The outer one covers connecting.
        let bounded = self.cluster.at(address, async |client| call(&client.with_timeout(ANSWER_TIMEOUT)).await);
        let outcome = timeout(ANSWER_TIMEOUT * 3 / 2 + self.cluster.dialer.tunnel_allowance(), bounded).await.ok()?;
        self.is_denied.fetch_or(outcome.as_ref().is_err_and(is_denial), Relaxed);
        outcome.ok()
    }

    async fn ask_members(&self, group: &BrokerData) -> Answers {
        let about_itself =
            async |client: &RemotingClient| Ok(client.ask(Frame::request(request::RUNTIME_INFO)).await?.json()?);
        let ask = async |(id, address): (&u64, &String)| Some((*id, self.ask(address, about_itself).await?));
        join_all(group.broker_addrs.iter().map(ask)).await.into_iter().flatten().collect()
    }

    async fn add_consumers(&self, mut routed: Vec<BrokerData>, answers: &[Answers], snapshot: &mut ClusterOverview) {
        for (group, answers) in routed.iter_mut().zip(answers) {
            group.broker_addrs.retain(|id, _| answers.contains_key(id));
        }
        let listing = listing::of_broker_groups(self.cluster, &routed).await.ok().filter(|it| !it.is_unsupported());
        let mut rows = match listing {
            Some(listing) => {
                snapshot.notes.extend(listing.missing.iter().map(|it| left_out(&it.broker_name)).chain(listing.notes));
                listing.groups
            }
            None => self.measure_each(routed, &mut snapshot.notes).await,
        };
        // Apache's brokers list many groups of their own, which read nothing.
        rows.retain(|group| !group.topics.is_empty());
        rows.sort_by(|a, b| (b.lag, &a.name).cmp(&(a.lag, &b.name)));
        let sample = |GroupRow { name, members, lag, waiting_since, out_per_second, topics, .. }| ConsumerGroupSample {
            name,
            members,
            lag,
            waiting_since,
            messages_per_second: out_per_second,
            topics,
        };
        snapshot.consumer_groups = rows.into_iter().map(sample).collect();
    }

    /// For Apache's brokers and earlier releases, which must be asked about each consumer group.
    async fn measure_each(&self, routed: Vec<BrokerData>, notes: &mut Vec<String>) -> Vec<GroupRow> {
        let list =
            async |group: &BrokerData| self.ask(group.broker_addrs.values().next()?, RemotingClient::group_names).await;
        let (mut names, mut reached) = (BTreeSet::new(), Vec::new());
        for (listed, group) in join_all(routed.iter().map(list)).await.into_iter().zip(routed) {
            match listed {
                Some(listed) => {
                    names.extend(listed.into_iter().filter(|name| name != names::TOOLS_GROUP));
                    reached.push(group);
                }
                None => notes.push(left_out(&group.broker_name)),
            }
        }
        let brokers = BrokerGroup::listed(self.cluster, reached);
        let measured = stream::iter(&names)
            .map(async |name| ConsumerGroup { name, cluster: self.cluster, brokers: &brokers }.row().await)
            .buffer_unordered(CONSUMERS_AT_ONCE)
            .take_until(sleep(CONSUMERS_TIMEOUT.max(self.interval)));
        let measured: Vec<_> = measured.collect::<Vec<_>>().await.into_iter().flatten().collect();
        if measured.len() < names.len() {
            let (lacking, all) = (names.len() - measured.len(), names.len());
            notes.push(format!("{lacking} of {all} consumer groups are left out: no answer in time."));
        }
        measured
    }
}

fn left_out(broker_name: &str) -> String {
    format!("The lag on {broker_name} is left out: no answer.")
}

/// A group's rows, the master's first. `answers` is `None` if the user may not ask.
fn members(routed: &BrokerData, view: &GroupView, answers: Option<&Answers>) -> Vec<BrokerSample> {
    let row = |name: &str, role, state, answer: Option<&RuntimeInfo>| {
        let figures = answer.map(figures).unwrap_or_default();
        // Some slaves count what they copy, which would count each message twice.
        let figures = BrokerFigures { in_per_second: figures.in_per_second.filter(|_| role == "master"), ..figures };
        let epoch = view.known.then_some(view.epoch);
        BrokerSample { group: routed.broker_name.clone(), name: name.into(), role, state, epoch, figures }
    };
    let unless_silent = |answer: Option<_>, state| if answers.is_some() && answer.is_none() { "silent" } else { state };
    let mut rows = Vec::new();
    if view.known {
        let named = answers.into_iter().flat_map(Answers::values);
        let named: BTreeMap<_, _> = named.filter_map(|it| Some((it.table.get("gantryMember")?, it))).collect();
        for name in view.master.iter().chain(&view.in_sync).chain(named.keys().copied()).collect::<BTreeSet<_>>() {
            let answer = named.get(name).copied();
            let (role, state) = match view.master.as_ref() == Some(name) {
                true => ("master", if view.takes_sends { "serving" } else { "not serving" }),
                false => ("slave", if view.in_sync.contains(name) { "in sync" } else { "not in sync" }),
            };
            rows.push(row(name, role, unless_silent(answer, state), answer));
        }
    } else {
        for (id, address) in &routed.broker_addrs {
            let answer = answers.and_then(|answers| answers.get(id));
            let (role, state) = match *id {
                MASTER_ID => ("master", if view.takes_sends { "serving" } else { "not serving" }),
                _ => ("slave", "registered"),
            };
            rows.push(row(address, role, unless_silent(answer, state), answer));
        }
    }
    if rows.is_empty() {
        rows.push(row("", "none", "silent", None));
    }
    rows.sort_by_key(|row| row.role != "master");
    rows
}

fn figures(info: &RuntimeInfo) -> BrokerFigures {
    let first = |key: &str| {
        let number: f64 = info.table.get(key)?.split_whitespace().next()?.parse().ok()?;
        (number.is_finite() && number >= 0.0).then_some(number)
    };
    BrokerFigures {
        in_per_second: first("putTps"),
        // 4.9 has only the misspelt key.
        out_per_second: first("getTransferredTps").or_else(|| first("getTransferedTps")),
        disk_ratio: first("commitLogDiskRatio"),
    }
}
