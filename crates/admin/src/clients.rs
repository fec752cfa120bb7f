//! The clients of all members, and whether each signs and encrypts.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use gantry_model::clients::{ClientEntry, ClientIdentity, ClientReport};
use gantry_protocol::Frame;
use gantry_protocol::body::BrokerData;
use gantry_protocol::code::request;
use serde::Serialize;

use crate::cluster::{Cluster, master_of};
use crate::error::{Context, Error, Result};
use crate::status::routed_groups;

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Clients {
    /// No client that has been connected since this time is left out. A member knows nothing from before its start.
    pub complete_since: i64,
    pub members: BTreeSet<String>,
    /// Those that are unsigned come first.
    pub clients: Vec<ClientEntry>,
}

/// Fails unless every member in the routes answers, since a part of the list would pass for all of it.
pub async fn seen_since(cluster: &Cluster, since: i64) -> Result<Clients> {
    let groups = routed_groups(cluster).await?;
    groups.iter().try_for_each(|group| master_of(group).map(drop))?;
    Ok(merge(ask_members(cluster, &groups).await.into_iter().collect::<Result<_>>()?, since))
}

/// The clients of the members that answer, and why the others are left out.
pub async fn seen_by_those_that_answer(cluster: &Cluster, since: i64) -> Result<(Clients, Vec<Error>)> {
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    for outcome in ask_members(cluster, &routed_groups(cluster).await?).await {
        match outcome {
            Ok(report) => reports.push(report),
            Err(error) if error.is_denial() => return Err(error),
            Err(error) => failures.push(error),
        }
    }
    Ok((merge(reports, since), failures))
}

async fn ask_members(cluster: &Cluster, groups: &[BrokerData]) -> Vec<Result<ClientReport>> {
    let addresses = groups.iter().flat_map(|group| group.broker_addrs.values().map(move |at| (&group.broker_name, at)));
    let reports = addresses.map(async |(group, address)| {
        let report =
            cluster.at(address, async |member| Ok(member.ask(Frame::request(request::CLIENTS)).await?.json()?));
        report.await.context(format!("cannot list the clients of {group} at {address}"))
    });
    join_all(reports).await
}

fn merge(reports: Vec<ClientReport>, since: i64) -> Clients {
    let (mut members, mut complete_since) = (BTreeSet::new(), since);
    let mut merged = BTreeMap::<ClientIdentity, (u64, i64)>::new();
    // A master may answer at its own address and at its group's.
    for report in reports.into_iter().filter(|report| members.insert(report.member.clone())) {
        complete_since = complete_since.max(report.complete_since);
        for client in report.clients.into_iter().filter(|it| it.connections > 0 || it.last_seen >= since) {
            let (connections, last_seen) = merged.entry(client.identity).or_default();
            (*connections, *last_seen) = (*connections + client.connections, client.last_seen.max(*last_seen));
        }
    }
    let entry = |(identity, (connections, last_seen))| ClientEntry { identity, connections, last_seen };
    Clients { complete_since, members, clients: merged.into_iter().map(entry).collect() }
}
