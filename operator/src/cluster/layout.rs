//! Which groups and members a cluster has: those of its spec, and those on their way out.
//!
//! A member exists for as long as it has a volume claim that is not marked as retired. Claims outlive operators,
//! StatefulSets and the resource itself, so no accident makes the operator forget a log that still counts.

use kube::ResourceExt;
use kube::api::DynamicObject;

use super::objects::Objects;
use crate::kubernetes::Kind;
use crate::manifests::{Group, labels};
use crate::resource::{MAX_MEMBERS, RocketCluster, all_group_names};

/// By name, so the groups that leave come last.
pub fn of(objects: Objects<'_>) -> Vec<Group> {
    let seats = |kind, counts: fn(&DynamicObject) -> bool| {
        let mut found = objects.labelled(kind, labels::COMPONENT, "broker");
        found.retain(|object| counts(object));
        found.iter().filter_map(|object| Seat::of(object)).collect::<Vec<_>>()
    };
    arrange(objects.cluster, &seats(Kind::PersistentVolumeClaim, is_in_service), &seats(Kind::Pod, |_| true))
}

/// The member that a pod or a claim belongs to.
pub struct Seat {
    pub group: String,
    pub ordinal: u16,
}

impl Seat {
    pub fn of(object: &DynamicObject) -> Option<Self> {
        let ordinal = object.name_any().rsplit('-').next()?.parse().ok().filter(|ordinal| *ordinal < MAX_MEMBERS)?;
        Some(Self { group: labels::get(object, labels::GROUP)?.to_owned(), ordinal })
    }

    pub fn is_wanted_by(&self, cluster: &RocketCluster) -> bool {
        self.ordinal < cluster.spec.broker.members() && cluster.group_names().contains(&self.group)
    }
}

pub fn is_in_service(claim: &DynamicObject) -> bool {
    claim.metadata.deletion_timestamp.is_none() && labels::annotation(claim, labels::RETIRED).is_none()
}

fn arrange(cluster: &RocketCluster, claims: &[Seat], pods: &[Seat]) -> Vec<Group> {
    let (wanted, paused) = (cluster.group_names(), cluster.spec.paused);
    let group = |name: String| {
        let count = |seats: &[Seat]| {
            seats.iter().filter(|seat| seat.group == name).map(|seat| seat.ordinal + 1).max().unwrap_or_default()
        };
        let asked_for = if wanted.contains(&name) && !paused { cluster.spec.broker.members() } else { 0 };
        let members = count(claims).max(asked_for);
        let was_leaving = || {
            let mut groups = cluster.status.iter().flat_map(|status| &status.groups);
            groups.any(|group| group.name == name && group.remaining.is_some())
        };
        let leaving = if paused { was_leaving() } else { !wanted.contains(&name) };
        let seats = members.max(count(pods));
        (members > 0).then_some(Group { name, members, seats, leaving })
    };
    all_group_names().filter_map(group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seats(names: &[&str]) -> Vec<Seat> {
        let seat = |name: &&str| Seat { group: format!("broker-{}", &name[..1]), ordinal: name[1..].parse().unwrap() };
        names.iter().map(seat).collect()
    }

    fn shape(cluster: &RocketCluster, claims: &[&str], pods: &[&str]) -> Vec<(u16, u16, bool)> {
        let groups = arrange(cluster, &seats(claims), &seats(pods));
        groups.iter().map(|group| (group.members, group.seats, group.leaving)).collect()
    }

    #[test]
    fn what_the_spec_has_dropped_stays_until_its_claims_are_retired() {
        let mut cluster = RocketCluster::new("orders", Default::default());
        cluster.spec.broker.replicas = Some(2);
        assert_eq!(shape(&cluster, &[], &[]), [(2, 2, false)]);
        assert_eq!(shape(&cluster, &["a2", "b0"], &[]), [(3, 3, false), (1, 1, true)]);
        assert_eq!(shape(&cluster, &["a0"], &["a2", "b0"]), [(2, 3, false)]);
    }

    #[test]
    fn a_paused_cluster_neither_grows_nor_begins_to_drain() {
        let mut cluster = RocketCluster::new("orders", Default::default());
        cluster.spec.paused = true;
        assert_eq!(shape(&cluster, &["a0", "b0"], &[]), [(1, 1, false), (1, 1, false)]);
    }
}
