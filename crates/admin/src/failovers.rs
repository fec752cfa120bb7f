//! The recent changes of master. Each member remembers those that it has seen since it started, and the last before.

use std::cmp::Reverse;

use futures::future::join_all;
use gantry_failover::MasterChange;
use gantry_protocol::code::request;
use gantry_protocol::{Frame, RemotingClient};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::error::{Context, Result, is_denial};
use crate::partial::ask_briefly;
use crate::status::routed_groups;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failover {
    pub broker_name: String,
    /// The member that was master before.
    pub from: Option<String>,
    pub to: String,
    pub epoch: u64,
    /// In words.
    pub cause: String,
    /// When the new master was chosen, in milliseconds since 1970.
    pub at: i64,
    /// From the last sign of the old master to the choice of the new one.
    pub duration_millis: u64,
}

/// A member of an earlier release tells only the last.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Remembered {
    changes: Vec<MasterChange>,
    last_change: Option<MasterChange>,
}

/// Newest first, and without each broker group's first election. Members that do not answer are passed over.
pub async fn recent(cluster: &Cluster) -> Result<Vec<Failover>> {
    let groups = routed_groups(cluster).await?;
    let members = groups.iter().flat_map(|group| group.broker_addrs.values().map(move |at| (&group.broker_name, at)));
    let call = async |client: &RemotingClient| Ok(client.ask(Frame::request(request::GROUP_STATUS)).await?.json()?);
    let asked = members.map(async |(group, address)| (group, ask_briefly(cluster, address, &call).await));
    let mut all = Vec::new();
    for (group, answer) in join_all(asked).await {
        let Remembered { changes, last_change } = match answer {
            Err(error) if is_denial(&error) => return Err(error).context(group),
            answer => answer.unwrap_or_default(),
        };
        all.extend(changes.into_iter().chain(last_change).filter(|it| it.from.is_some()).map(|change| Failover {
            broker_name: group.clone(),
            from: change.from,
            to: change.to,
            epoch: change.epoch,
            cause: change.cause.to_string(),
            at: change.at_ms as i64,
            duration_millis: change.duration_ms,
        }));
    }
    all.sort_by_key(|it| (Reverse(it.at), it.broker_name.clone(), Reverse(it.epoch)));
    all.dedup_by(|a, b| (&a.broker_name, a.epoch) == (&b.broker_name, b.epoch));
    Ok(all)
}
