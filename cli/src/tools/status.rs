//! `gantry status`: the `RocketCluster`'s status, put together from what the brokers say.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesOrdered;
use gantry_failover::GroupView;
use gantry_operator::resource::ClusterStatus;
use gantry_protocol::Frame;
use gantry_protocol::body::{BrokerData, ClusterInfo, MASTER_ID};
use gantry_protocol::code::{request, response};
use tokio::time::timeout;

use super::access::is_denial;
use super::cluster::{Cluster, ClusterArgs, is_untrusted};
use crate::output::{Output, printable, table};

/// A frozen member should delay the answer only a little.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub struct Group {
    pub routed: BrokerData,
    pub view: GroupView,
}

pub async fn run(args: StatusArgs) -> Result<()> {
    let cluster = Cluster::new(&args.cluster)?;
    let groups = look_at_all(&cluster, routed_groups(&cluster).await?).await?;
    let status = ClusterStatus { name_server_address: Some(cluster.name_servers.join(";")), ..status_of(&groups) };
    args.output.show(&status, || text(&groups))
}

/// The groups that have registered, and those that the name server misses.
pub async fn routed_groups(cluster: &Cluster) -> Result<Vec<BrokerData>> {
    let reply = cluster.ask_name_server(async |client| client.ask(Frame::request(request::CLUSTER_INFO)).await).await?;
    let mut groups = reply.json::<ClusterInfo>()?.broker_addr_table;
    let expected = reply.fields.get(gantry_namesrv::EXPECTED_GROUPS_FIELD).unwrap_or_default();
    for name in expected.split(',').filter(|name| !name.is_empty()) {
        groups
            .entry(name.to_owned())
            .or_insert_with(|| BrokerData { broker_name: name.to_owned(), ..Default::default() });
    }
    if groups.is_empty() { Err(cluster.no_brokers()) } else { Ok(groups.into_values().collect()) }
}

/// Fails only if a member denies access or is not trusted.
pub async fn look_at_all(cluster: &Cluster, routed: Vec<BrokerData>) -> Result<Vec<Group>> {
    try_join_all(routed.into_iter().map(|group| look_at(cluster, group))).await
}

/// Asks all of a group's addresses at once, and believes the lowest id that answers.
async fn look_at(cluster: &Cluster, routed: BrokerData) -> Result<Group> {
    let questions = routed.broker_addrs.iter().map(async |(id, address)| {
        let question = async {
            let answer = cluster.dialer.connect(address).await?.call(Frame::request(request::GROUP_STATUS)).await?;
            if answer.code == response::NO_PERMISSION { Ok(answer.into_success()?) } else { Ok(answer) }
        };
        (*id, timeout(ANSWER_TIMEOUT, question).await)
    });
    let mut answers: FuturesOrdered<_> = questions.collect();
    let mut view = GroupView::default();
    while let Some((id, answer)) = answers.next().await {
        let told = match answer {
            Ok(Ok(answer)) => view_from(id, answer, &routed),
            Ok(Err(error)) if is_denial(&error) || is_untrusted(&error) => {
                return Err(error).context(routed.broker_name.clone());
            }
            _ => None,
        };
        if let Some(told) = told {
            view = told;
            break;
        }
    }
    drop(answers);
    Ok(Group { routed, view })
}

/// `None` from a member that knows nothing yet, such as one that has just started.
fn view_from(id: u64, answer: Frame, routed: &BrokerData) -> Option<GroupView> {
    let view = match answer.code {
        // Apache's brokers and static ones have no such view, so the route is all there is to go by.
        response::NOT_SUPPORTED => {
            GroupView { master: routed.master().map(str::to_owned), takes_sends: true, ..GroupView::default() }
        }
        _ => answer.into_success().ok()?.json().ok()?,
    };
    // Whatever a slave last heard, sends do not get through while the group's address is silent.
    Some(GroupView { takes_sends: view.takes_sends && id == MASTER_ID, ..view })
}

fn status_of(groups: &[Group]) -> ClusterStatus {
    let views: Vec<_> = groups.iter().map(|group| (group.routed.broker_name.clone(), group.view.clone())).collect();
    let mut status = ClusterStatus::of_groups(&views, SystemTime::now());
    if groups.iter().any(|group| !group.view.known) {
        // Nobody can say which of such a group's members are in sync.
        status.conditions.retain(|condition| condition.type_ != "Degraded");
    }
    status
}

fn text(groups: &[Group]) -> String {
    let rows = groups.iter().map(|Group { routed, view }| {
        [
            routed.broker_name.clone(),
            if view.takes_sends { "yes" } else { "no" }.to_owned(),
            routed.master().unwrap_or_default().to_owned(),
            view.master.clone().unwrap_or_default(),
            if view.known { view.epoch.to_string() } else { String::new() },
            if view.known { view.in_sync.join(", ") } else { unknown_members(routed) },
        ]
    });
    let table = table(["GROUP", "READY", "ADDRESS", "MASTER", "EPOCH", "IN SYNC"], rows);
    let notes: Vec<_> = notes(groups).iter().map(|note| printable(note)).collect();
    if notes.is_empty() { table } else { format!("{table}\n\n{}", notes.join("\n")) }
}

/// Each group's last change of master, and what is wrong.
pub fn notes(groups: &[Group]) -> Vec<String> {
    let (status, mut notes) = (status_of(groups), Vec::new());
    for Group { routed, view } in groups {
        if let Some(change) = view.last_change.as_ref().filter(|change| change.from.is_some()) {
            notes.push(format!("Last change in {}: {change}", routed.broker_name));
        }
    }
    for (kind, bad, label) in [("Ready", "False", "Not ready"), ("Degraded", "True", "Degraded")] {
        if let Some(condition) = status.condition(kind).filter(|condition| condition.status == bad) {
            notes.push(format!("{label}: {}", condition.message));
        }
    }
    notes
}

fn unknown_members(routed: &BrokerData) -> String {
    let slaves: Vec<_> = routed.broker_addrs.range(MASTER_ID + 1..).map(|(_, address)| address.as_str()).collect();
    if slaves.is_empty() { String::new() } else { format!("unknown; slaves: {}", slaves.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_answering(id: u64, answer: Frame) -> Group {
        let broker_addrs = [(0, "m:1".to_owned()), (1, "s:1".to_owned())].into();
        let routed = BrokerData { broker_name: "a".into(), broker_addrs, ..BrokerData::default() };
        Group { view: view_from(id, answer, &routed).unwrap_or_default(), routed }
    }

    #[test]
    fn a_group_for_which_only_a_slave_answers_is_not_ready() {
        let view = GroupView { known: true, takes_sends: true, ..GroupView::default() };
        let is_ready =
            |id| status_of(&[group_answering(id, Frame::request(response::SUCCESS).with_json(&view))]).is("Ready");
        assert_eq!((is_ready(0), is_ready(1)), (true, false));
    }

    #[test]
    fn a_member_that_has_not_heard_from_its_controller_is_not_taken_for_a_static_master() {
        let status = status_of(&[group_answering(0, Frame::request(response::SERVICE_NOT_AVAILABLE))]);
        assert!(!status.is("Ready") && status.groups[0].master.is_none());
    }

    #[test]
    fn nothing_is_claimed_about_the_slaves_of_an_apache_master() {
        let status = status_of(&[group_answering(0, Frame::request(response::NOT_SUPPORTED))]);
        assert!(status.is("Ready") && status.condition("Degraded").is_none());
        assert_eq!(status.groups[0].master.as_deref(), Some("m:1"));
    }
}
