//! What a member of the first release is told during a rolling upgrade.
//!
//! It passes over fields that it does not know, but cannot read an assignment with an unknown cause or reason.

use crate::{Assignment, Cause, Declined, GroupView, Report, Stuck};

impl Report {
    pub fn is_from_first_release(&self) -> bool {
        self.disk.is_none()
    }
}

impl Assignment {
    /// Replaces each newer cause and reason with the nearest that the first release has. No role depends on them.
    pub fn reword_for_first_release(&mut self) {
        let GroupView { stuck, last_change, orders, .. } = &mut self.view;
        let mut causes: Vec<_> = last_change.iter_mut().map(|change| &mut change.cause).collect();
        let mut outcomes: Vec<_> = orders.iter_mut().collect();
        if let Some(state) = &mut self.state {
            causes.extend(state.last_change.iter_mut().map(|change| &mut change.cause));
            causes.extend(state.election.iter_mut().map(|election| &mut election.cause));
            outcomes.extend(&mut state.orders);
        }
        causes.into_iter().filter(|cause| **cause == Cause::MasterDiskSlow).for_each(|it| *it = Cause::MasterSilent);
        for outcome in outcomes {
            match &mut outcome.result {
                Err(why @ Declined::MasterDiskSlow) => *why = Declined::NotMaster,
                Err(why @ Declined::MayLoseMessages) => *why = Declined::TargetNotInSync,
                _ => {}
            }
        }
        *stuck = stuck.take().map(|stuck| match stuck {
            Stuck::WaitingToCompare { away, .. } => Stuck::WaitingForInSyncMember { away },
            Stuck::MasterLacksMessages { master, member } => Stuck::MasterLostData { master, best: member },
            Stuck::MasterDiskHangs { master } => Stuck::WaitingForMaster { master },
            known => known,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn its_reports_and_records_are_read_and_it_is_sent_no_word_that_it_lacks() {
        let report = json!({
            "member": 0, "name": 1, "run": 2, "store": 3, "sequence": 4, "stamp": {"epoch": 1, "version": 2},
            "role": "fenced", "log": {"lastEpoch": 1, "end": 9}, "stopping": false, "request": null,
        });
        let report: Report = serde_json::from_value(report).unwrap();
        assert!(report.is_from_first_release() && !report.unverified);

        let change = json!({"to": "a", "epoch": 4, "cause": "MasterDiskSlow", "atMs": 0, "durationMs": 0});
        let orders = ["MasterDiskSlow", "MayLoseMessages"]
            .map(|why| json!({"kind": "Promotion", "id": "1", "result": {"Err": why}}));
        let state = json!({
            "epoch": 5, "version": 9, "inSync": [], "election": {"cause": "MasterDiskSlow", "sinceMs": 0},
            "lastChange": change, "orders": orders, "writer": 1,
        });
        for reason in ["WaitingToCompare", "MasterLacksMessages", "MasterDiskHangs"] {
            let stuck = json!({"reason": reason, "master": "a", "member": "b", "away": []});
            let assignment = json!({
                "record": state, "groupAddress": "127.0.0.1:1", "members": [], "nameServers": [],
                "view": {"stuck": stuck, "lastChange": change, "orders": orders},
            });
            let mut assignment: Assignment = serde_json::from_value(assignment).unwrap();
            assert_eq!(assignment.state.as_ref().unwrap().kept_from(), 4);
            assignment.reword_for_first_release();
            let text = serde_json::to_string(&assignment).unwrap();
            assert!([reason, "MasterDiskSlow", "MayLoseMessages"].iter().all(|word| !text.contains(word)), "{text}");
        }
    }
}
