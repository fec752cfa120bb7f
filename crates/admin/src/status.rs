//! Each broker group's master and in-sync members, as its members report them.

use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesOrdered;
use gantry_failover::GroupView;
use gantry_model::archive::ArchiveReport;
use gantry_protocol::body::{BrokerData, ClusterInfo, MASTER_ID};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::EXPECTED_GROUPS_FIELD;
use gantry_protocol::{ClientError, Frame};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::error::{Context, Error, Result, is_denial, is_untrusted};

/// A frozen member should delay the answer only a little.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct BrokerGroupStatus {
    pub routed: BrokerData,
    pub view: GroupView,
    pub archive: ArchiveReport,
    /// Why its address is silent, if that leaves open whether it takes sends: it may be only this machine that cannot
    /// reach it.
    pub unreachable: Option<String>,
}

/// What a member adds to its broker group's view.
#[derive(serde::Deserialize)]
struct WithArchive {
    archive: ArchiveReport,
}

pub async fn of_cluster(cluster: &Cluster) -> Result<Vec<BrokerGroupStatus>> {
    ask_groups(cluster, routed_groups(cluster).await?).await
}

/// The groups that have registered, and those that the name server misses.
pub(crate) async fn routed_groups(cluster: &Cluster) -> Result<Vec<BrokerData>> {
    let reply = cluster.ask_name_server(async |client| client.ask(Frame::request(request::CLUSTER_INFO)).await).await?;
    let mut groups = reply.json::<ClusterInfo>().map_err(ClientError::from)?.broker_addr_table;
    let expected = reply.fields.get(EXPECTED_GROUPS_FIELD).unwrap_or_default();
    for name in expected.split(',').filter(|name| !name.is_empty()) {
        groups
            .entry(name.to_owned())
            .or_insert_with(|| BrokerData { broker_name: name.to_owned(), ..Default::default() });
    }
    groups.retain(|name, _| !cluster.left_out.contains(name));
    if groups.is_empty() {
        Err(Error::NoBrokers(cluster.name_servers.clone()))
    } else {
        Ok(groups.into_values().collect())
    }
}

/// Fails only if a member denies access or is not trusted.
pub(crate) async fn ask_groups(cluster: &Cluster, routed: Vec<BrokerData>) -> Result<Vec<BrokerGroupStatus>> {
    try_join_all(routed.into_iter().map(|group| ask_group(cluster, group))).await
}

/// Asks all of a group's addresses at once, and believes the lowest id that answers.
async fn ask_group(cluster: &Cluster, routed: BrokerData) -> Result<BrokerGroupStatus> {
    let questions = routed.broker_addrs.iter().map(async |(id, address)| {
        let question = async {
            let client = cluster.dialer.connect(address).await?.with_timeout(ANSWER_TIMEOUT);
            let answer = client.call(Frame::request(request::GROUP_STATUS)).await?;
            if answer.code == response::NO_PERMISSION { Ok(answer.into_success()?) } else { Ok(answer) }
        };
        let waited = ANSWER_TIMEOUT + cluster.dialer.tunnel_allowance();
        let answer = timeout(waited, question).await;
        (*id, answer.unwrap_or_else(|_| Err(ClientError::Timeout { address: address.as_str().into(), waited })))
    });
    let mut answers: FuturesOrdered<_> = questions.collect();
    let (mut view, mut unreachable) = (GroupView::default(), None);
    let mut archive = ArchiveReport::default();
    while let Some((id, answer)) = answers.next().await {
        let told = match answer {
            Ok(answer) => {
                archive = answer.json().map(|WithArchive { archive }| archive).unwrap_or_default();
                view_from(answer, &routed)
            }
            Err(error) if is_denial(&error) || is_untrusted(&error) => {
                return Err(error).context(&routed.broker_name);
            }
            // The route keeps a group's address after its last member has gone, and Kubernetes knows better.
            Err(ClientError::Connect { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => None,
            Err(error) => {
                // Without a master in the route, the name server has said that the group is down.
                unreachable = unreachable.or((id == MASTER_ID).then(|| error.to_string()));
                None
            }
        };
        if let Some(told) = told {
            // Only a member can say that its group is down.
            unreachable = unreachable.filter(|_| told.takes_sends);
            // Whatever a slave last heard, sends do not get through while the group's address is silent.
            view = GroupView { takes_sends: told.takes_sends && id == MASTER_ID, ..told };
            break;
        }
    }
    drop(answers);
    Ok(BrokerGroupStatus { routed, view, archive, unreachable })
}

/// `None` from a member that knows nothing yet, such as one that has just started.
fn view_from(answer: Frame, routed: &BrokerData) -> Option<GroupView> {
    Some(match answer.code {
        // Apache's brokers and static ones have no such view, so the route is all there is to go by.
        response::NOT_SUPPORTED => {
            GroupView { master: routed.master().map(str::to_owned), takes_sends: true, ..GroupView::default() }
        }
        _ => answer.into_success().ok()?.json().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(answer: Frame) -> Option<GroupView> {
        let broker_addrs = [(0, "m:1".to_owned()), (1, "s:1".to_owned())].into();
        view_from(answer, &BrokerData { broker_name: "a".into(), broker_addrs, ..BrokerData::default() })
    }

    #[test]
    fn a_member_that_has_not_heard_from_its_controller_is_not_taken_for_a_static_master() {
        assert!(view(Frame::request(response::SERVICE_NOT_AVAILABLE)).is_none());
    }

    #[test]
    fn an_apache_master_is_known_only_by_its_route() {
        let view = view(Frame::request(response::NOT_SUPPORTED)).unwrap();
        assert_eq!((view.master.as_deref(), view.takes_sends, view.known), (Some("m:1"), true, false));
    }
}
