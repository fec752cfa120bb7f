//! `gantry status`: the `RocketCluster`'s status, put together from what the brokers say.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::Args;
use gantry_admin::Cluster;
use gantry_admin::status::{self, BrokerGroupStatus};
use gantry_model::archive::ArchiveReport;
use gantry_operator::resource::ClusterStatus;
use gantry_protocol::body::{BrokerData, MASTER_ID};

use super::cluster::ClusterArgs;
use crate::output::{Output, printable, table};

const UNREGISTERED: &str = "The members of a standby or of a running restore are not shown here. Their progress is in \
                            the output of `gantry up`, or in `kubectl describe rocketcluster`.";

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: StatusArgs) -> Result<()> {
    let cluster = args.cluster.open().await?;
    let groups = status::of_cluster(&cluster).await?;
    let status = ClusterStatus { name_server_address: Some(cluster.name_servers.join(";")), ..status_of(&groups) };
    args.output.show(&status, || text(&groups))?;
    ensure_reached(&cluster, &groups)
}

/// A group that is down is an answer. One that cannot be reached is a failure to find out.
pub fn ensure_reached(cluster: &Cluster, groups: &[BrokerGroupStatus]) -> Result<()> {
    let silent = groups.iter().filter(|group| group.unreachable.is_some());
    let names = Vec::from_iter(silent.map(|group| group.routed.broker_name.as_str())).join(", ");
    let advice = match cluster.dialer.tunnel {
        Some(_) => "`kubectl describe rocketcluster` has the operator's view",
        None => "from outside Kubernetes use --cluster NAME, since a port-forward to a name server is not enough",
    };
    ensure!(names.is_empty(), "cannot reach {names} from here, which does not mean that it is down; {advice}");
    Ok(())
}

fn status_of(groups: &[BrokerGroupStatus]) -> ClusterStatus {
    let views: Vec<_> = groups.iter().map(|group| (group.routed.broker_name.clone(), group.view.clone())).collect();
    let mut status = ClusterStatus::of_groups(&views, SystemTime::now());
    let reports = groups.iter().filter_map(|group| Some((group.view.master.clone()?, group.archive.clone())));
    let any = |holds: fn(&ArchiveReport) -> bool| groups.iter().any(|group| holds(&group.archive));
    status.add_archive(&reports.collect(), any(|it| it.backup.is_some()), any(|it| it.is_read_only), SystemTime::now());
    let why = |it: &BrokerGroupStatus| Some(format!("{}: {}", it.routed.broker_name, it.unreachable.as_ref()?));
    let unreachable = Vec::from_iter(groups.iter().filter_map(why)).join(". ");
    if !unreachable.is_empty() {
        let reached = views.into_iter().zip(groups).filter(|(_, group)| group.unreachable.is_none());
        let reached = ClusterStatus::of_groups(&Vec::from_iter(reached.map(|(view, _)| view)), SystemTime::now());
        for ready in status.conditions.iter_mut().filter(|condition| condition.type_ == "Ready") {
            match reached.condition("Ready").filter(|ready| ready.status == "False") {
                Some(down) => *ready = down.clone(),
                None => {
                    (ready.status, ready.reason, ready.message) =
                        ("Unknown".into(), "Unreachable".into(), unreachable.clone())
                }
            }
        }
    }
    if groups.iter().any(|group| !group.view.known) {
        // Nobody can say which of such a group's members are in sync.
        status.conditions.retain(|condition| condition.type_ != "Degraded");
    }
    status
}

pub fn text(groups: &[BrokerGroupStatus]) -> String {
    let rows = groups.iter().map(|BrokerGroupStatus { routed, view, unreachable, archive }| {
        [
            routed.broker_name.clone(),
            match view.takes_sends && !archive.is_read_only {
                true => "yes",
                false if unreachable.is_some() => "unknown",
                false => "no",
            }
            .to_owned(),
            routed.master().unwrap_or_default().to_owned(),
            view.master.clone().unwrap_or_default(),
            if view.known { view.epoch.to_string() } else { String::new() },
            if view.known { view.in_sync.join(", ") } else { unknown_members(routed) },
        ]
    });
    let table = table(["BROKER", "READY", "ADDRESS", "MASTER", "EPOCH", "IN SYNC"], rows);
    let notes: Vec<_> = notes(groups).iter().map(|note| printable(note)).collect();
    if notes.is_empty() { table } else { format!("{table}\n\n{}", notes.join("\n")) }
}

/// Each group's last change of master, and what is wrong.
pub fn notes(groups: &[BrokerGroupStatus]) -> Vec<String> {
    let (status, mut notes) = (status_of(groups), Vec::new());
    for BrokerGroupStatus { routed, view, unreachable, .. } in groups {
        notes.extend(unreachable.iter().map(|why| format!("Unreachable: {}: {why}", routed.broker_name)));
        if let Some(change) = view.last_change.as_ref().filter(|change| change.from.is_some()) {
            notes.push(format!("Last change in {}: {change}", routed.broker_name));
        }
    }
    for group in &status.groups {
        notes.extend(group.store_format_obstacle.iter().map(|why| format!("Upgrade of {}: {why}", group.name)));
    }
    let moments =
        status.archive.as_ref().and_then(|it| it.oldest_restorable.as_ref().zip(it.newest_restorable.as_ref()));
    notes.extend(moments.map(|(oldest, newest)| format!("Archive: any moment from {} to {}", oldest.0, newest.0)));
    if groups.iter().any(|group| group.archive.needs_source) {
        notes.push("Source: some older messages can be read only from the source's archive".to_owned());
    }
    for (kind, bad, label) in [
        ("Ready", "False", "Not ready"),
        ("Degraded", "True", "Degraded"),
        ("Archiving", "False", "Archive in trouble"),
        ("ArchiveComplete", "True", "Ready to move"),
    ] {
        if let Some(condition) = status.condition(kind).filter(|condition| condition.status == bad) {
            notes.push(format!("{label}: {}", condition.message));
        }
    }
    if groups.iter().any(|group| group.routed.broker_addrs.is_empty()) {
        notes.push(UNREGISTERED.to_owned());
    }
    notes
}

fn unknown_members(routed: &BrokerData) -> String {
    let slaves: Vec<_> = routed.broker_addrs.range(MASTER_ID + 1..).map(|(_, address)| address.as_str()).collect();
    if slaves.is_empty() { String::new() } else { format!("unknown; slaves: {}", slaves.join(", ")) }
}

#[cfg(test)]
mod tests {
    use gantry_failover::GroupView;

    use super::*;

    #[test]
    fn nothing_is_claimed_about_the_slaves_of_an_apache_master() {
        let view = GroupView { master: Some("m:1".into()), takes_sends: true, ..GroupView::default() };
        let status = status_of(&[BrokerGroupStatus {
            routed: BrokerData::default(),
            view,
            unreachable: None,
            archive: Default::default(),
        }]);
        assert!(status.is("Ready") && status.condition("Degraded").is_none());
    }
}
