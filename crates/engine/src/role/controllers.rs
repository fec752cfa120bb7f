//! What the controllers have assigned to this member, and what it reports to them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::{Assignment, Event, MasterChange, MemberAddress, MemberId, Report};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::state::RoleState;
use crate::task::set;

const REMEMBERED_CHANGES: usize = 20;

/// What the controllers last said, and what they were last told.
pub struct Controllers {
    own_address: SocketAddr,
    assignment: watch::Sender<Option<Arc<Assignment>>>,
    report: watch::Sender<Option<Report>>,
    changes: Mutex<VecDeque<MasterChange>>,
}

impl Controllers {
    pub(crate) fn new(own_address: SocketAddr) -> Self {
        Self {
            own_address,
            assignment: watch::Sender::default(),
            report: watch::Sender::default(),
            changes: Mutex::default(),
        }
    }

    pub fn assignment(&self) -> Option<Arc<Assignment>> {
        self.assignment.borrow().clone()
    }

    pub fn watch_assignment(&self) -> watch::Receiver<Option<Arc<Assignment>>> {
        self.assignment.subscribe()
    }

    /// The address in the ids of the messages stored now. The broker group's outlives any master.
    pub fn store_host(&self) -> SocketAddr {
        self.assignment.borrow().as_ref().map_or(self.own_address, |assignment| assignment.group_address)
    }

    pub fn member(&self, id: MemberId) -> Option<MemberAddress> {
        self.assignment()?.members.iter().find(|member| member.id == id).cloned()
    }

    /// The same one on every member, so that they all send a lagging consumer to one place.
    pub fn in_sync_slave(&self) -> Option<MemberId> {
        let assignment = self.assignment()?;
        let record = assignment.state.as_ref()?;
        let master = record.master?.member;
        record.in_sync.iter().map(|replica| replica.member).filter(|member| *member != master).min()
    }

    /// Whether some other member is the master, and waits for `me`.
    pub fn is_waited_for(&self, me: MemberId) -> bool {
        let assignment = self.assignment();
        assignment.as_ref().and_then(|assignment| assignment.state.as_ref()).is_some_and(|record| {
            record.master.is_some_and(|master| master.member != me)
                && record.in_sync.iter().any(|replica| replica.member == me)
        })
    }

    /// Returns once `condition` holds of what the controllers say. False if `limit` passes first.
    pub async fn wait_until(&self, limit: Duration, condition: impl Fn() -> bool) -> bool {
        let mut assignment = self.watch_assignment();
        timeout(limit, async { while !condition() && assignment.changed().await.is_ok() {} }).await.is_ok()
    }

    pub fn member_name(&self, id: MemberId) -> String {
        self.member(id).map_or_else(|| format!("member {}", id.0), |member| member.name)
    }

    /// Whether new connections to the group's address go to some other member than `me`.
    pub fn address_has_left(&self, me: MemberId) -> bool {
        self.assignment().and_then(|assignment| assignment.address_points_at).is_some_and(|member| member != me)
    }

    /// How many controllers are connected.
    pub fn connections(&self) -> usize {
        self.report.receiver_count()
    }

    pub(crate) fn tell(&self, report: Report) {
        self.report.send_replace(Some(report));
    }

    /// For one controller's connection.
    pub fn watch_reports(&self) -> watch::Receiver<Option<Report>> {
        self.report.subscribe()
    }

    pub fn accept(&self, assignment: Assignment, role_state: &RoleState) {
        role_state.with(|member, now| {
            if member.is_stale(&assignment) {
                return;
            }
            // Published under the member's lock, so that whoever sees a new role also sees its addresses.
            let assignment = Arc::new(assignment);
            member.handle(Event::Assigned(&assignment), now);
            self.remember_change(&assignment);
            if self.is_improved_by(&assignment) {
                set(&self.assignment, Some(assignment));
            }
        });
    }

    /// Takes up an earlier run's assignment, unless a controller has spoken or the rules have no use for it.
    pub(crate) fn recall(&self, assignment: Assignment, role_state: &RoleState) {
        role_state.with(|member, now| {
            if self.assignment().is_some() {
                return;
            }
            member.handle(Event::Recalled(&assignment), now);
            if member.term().is_some() {
                tracing::info!("no operator has spoken, so this member returns to its last master");
                set(&self.assignment, Some(Arc::new(assignment)));
            }
        });
    }

    /// The last changes of master that this run has heard of, oldest first.
    pub fn master_changes(&self) -> Vec<MasterChange> {
        self.changes.lock().iter().cloned().collect()
    }

    fn remember_change(&self, assignment: &Assignment) {
        let mut changes = self.changes.lock();
        let last = assignment.state.as_ref().and_then(|state| state.last_change.as_ref());
        if let Some(new) = last.filter(|last| !changes.contains(last)) {
            if changes.len() == REMEMBERED_CHANGES {
                changes.pop_front();
            }
            changes.push_back(new.clone());
        }
    }

    /// Of two controllers, one may have only just started. What it does not know yet must not hide what the other does.
    fn is_improved_by(&self, assignment: &Assignment) -> bool {
        let stamp = |assignment: &Assignment| assignment.state.as_ref().map(|record| record.stamp());
        assignment.view.known || self.assignment().is_none_or(|last| stamp(&last) < stamp(assignment))
    }
}
