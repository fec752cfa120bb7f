//! Everything that a decision rests on, and the decisions that concern the state as a whole.

use std::time::Duration;

use super::GroupSpec;
use super::draft::StateDraft;
use super::roster::{Reachability, Sightings};
use crate::safeguard::Safeguard;
use crate::{
    Cause, Declined, ElectionState, LogPosition, MemberId, Notice, Order, OrderKind, Replica, Replication, Report,
    ReportedRole, RunId, Stamp, Stuck,
};

/// Rule 6: more elections than a lost state can have held unseen.
const EPOCH_GAP: u64 = 1000;

/// Members that are away may have seen whole records that the others have not, each an [`EPOCH_GAP`] further on.
const BLIND_EPOCH_GAP: u64 = 1000 * EPOCH_GAP;

pub(super) struct Situation<'a> {
    pub(super) controller: RunId,
    pub(super) spec: &'a GroupSpec,
    pub(super) roster: &'a Sightings,
    pub(super) state: Option<&'a ElectionState>,
    /// How far this controller has seen the last master confirm, if it was there to see.
    pub(super) watched: Option<LogPosition>,
    /// When this controller first saw the state's epoch.
    pub(super) epoch_seen_at: Duration,
    /// When this controller first saw the spec's promotion order.
    pub(super) promotion_seen_at: Duration,
    pub(super) now: Duration,
}

pub(super) enum Conclusion {
    Write(Box<StateDraft>),
    Stuck(Stuck),
    /// All is well, or will move on by itself.
    Wait,
}

impl Situation<'_> {
    /// The next change to a state that is known to be current.
    pub(super) fn decide(&self) -> Conclusion {
        let Some(state) = self.state else { return self.create() };
        if self.live().any(|report| report.stamp > state.stamp()) {
            return self.overtaken(state);
        }
        let verdict = match (state.master, state.election) {
            (Some(master), _) => self.supervise(state, master),
            (None, Some(election)) => self.conclude(state, election),
            (None, None) => self.create(),
        };
        match verdict {
            Conclusion::Write(_) => verdict,
            _ => {
                let answer = self.answer_orders(state, matches!(verdict, Conclusion::Stuck(_)));
                answer
                    .or_else(|| self.announce_tail(state))
                    .or_else(|| self.remember_formats(state))
                    .map_or(verdict, StateDraft::write)
            }
        }
    }

    /// Rule 6, first half: a new state names nobody in sync, and is ahead of anything an earlier one has said.
    fn create(&self) -> Conclusion {
        if self.members().any(|member| self.is_unknown(member)) {
            return Conclusion::Wait;
        }
        let away = self.names(self.members().filter(|member| self.report(*member).is_none()));
        let highest = self.live().map(|report| report.stamp.epoch.max(report.log.last_epoch)).max();
        let Some(highest) = highest.filter(|_| away.is_empty() || self.promotion().is_some()) else {
            return Conclusion::Stuck(Stuck::WaitingForMembers { away });
        };
        let highest = highest.max(self.state.map_or(0, |state| state.epoch));
        let gap = if Safeguard::EpochGap.holds() { EPOCH_GAP } else { 1 };
        let (epoch, cause) = match highest {
            _ if !away.is_empty() => (highest.saturating_add(BLIND_EPOCH_GAP), Cause::RecordLost),
            0 => (1, Cause::FirstStart),
            // Logs that no controller of this group has had a say in come from an archive.
            _ if self.state.is_none() && self.live().all(|report| report.stamp == Stamp::default()) => {
                (highest.saturating_add(gap), Cause::FirstStart)
            }
            _ => (highest.saturating_add(gap), Cause::RecordLost),
        };
        StateDraft::anew(self, epoch, cause).write()
    }

    /// A member has seen a later state than the stored one. Either the state was restored from a backup, and is as
    /// good as lost, or the member's volume comes from another cluster, and must not win an election.
    fn overtaken(&self, state: &ElectionState) -> Conclusion {
        let ahead = || self.live().filter(|report| report.stamp > state.stamp());
        let stranger = ahead().find(|report| report.log.last_epoch > state.epoch);
        let has_role = |report: Report| matches!(report.role, ReportedRole::Master { .. } | ReportedRole::Slave { .. });
        let evidently_lost = state.in_sync.is_empty() || ahead().any(has_role);
        let Some(stranger) = stranger.filter(|_| !evidently_lost && self.promotion().is_none()) else {
            return self.create();
        };
        let stuck = || Conclusion::Stuck(Stuck::RecordBehindMember { member: self.name(stranger.member) });
        self.change_in_sync(state).map_or_else(stuck, StateDraft::write)
    }

    /// Accepts a switchover order, and declines the orders that cannot be carried out.
    fn answer_orders(&self, state: &ElectionState, stuck: bool) -> Option<StateDraft> {
        let is_stranger = |order: &Order| order.to.is_some_and(|to| self.members().all(|member| member != to));
        let draft = || StateDraft::after(self, state);
        if let Some(order) = self.promotion() {
            let declined = if is_stranger(order) {
                Some(Declined::TargetUnknown)
            } else if order.without_loss && (stuck || self.master_is_heard(state)) {
                Some(Declined::MayLoseMessages)
            } else if self.master_is_heard(state) {
                Some(Declined::HasMaster)
            } else {
                // Long enough for a controller with a better view to carry it out.
                (self.now >= self.promotion_seen_at + 3 * self.spec.detect_after).then_some(Declined::TargetAway)
            };
            if let Some(why) = declined {
                return Some(draft().end_order(OrderKind::Promotion, order, Err(why)));
            }
        }
        let order = self.unanswered(OrderKind::Switchover, &self.spec.switchover)?;
        let result = match state.master {
            _ if state.switchover.is_some() => return None,
            _ if is_stranger(order) => Err(Declined::TargetUnknown),
            _ if stuck && !self.master_is_heard(state) => Err(Declined::NoMaster),
            None => return None,
            Some(master) if order.to == Some(master.member) => Ok(self.name(master.member)),
            Some(_) => return Some(draft().order_switchover(order)),
        };
        Some(draft().end_order(OrderKind::Switchover, order, result))
    }

    /// Goes through the state, so that the controllers announce a tail once between them. It delays no election.
    fn announce_tail(&self, state: &ElectionState) -> Option<StateDraft> {
        let tail = |report: &Report| (report.member, report.set_aside.newest_ms);
        let is_news = |report: &Report| report.set_aside.tails > 0 && !state.announced_tails.contains(&tail(report));
        let report = self.live().find(|report| report.stamp == state.stamp() && is_news(report))?;
        if state.master.is_none() || state.switchover.is_some() {
            return None;
        }
        let mut draft = StateDraft::after(self, state);
        draft.state.announced_tails.retain(|(member, _)| *member != report.member);
        draft.state.announced_tails.push(tail(&report));
        draft.notices.push(Notice::TailSetAside { member: self.name(report.member), held: report.set_aside });
        Some(draft)
    }

    /// Rule 11: what a log must reach, by all that the state, this controller and the members know to be confirmed.
    pub(super) fn required(&self, state: &ElectionState) -> LogPosition {
        if !Safeguard::RequireConfirmed.holds() {
            return LogPosition::default();
        }
        let counts = |position: &LogPosition| (state.kept_from()..=state.epoch).contains(&position.last_epoch);
        let reported = self.live().map(|report| report.confirmed).filter(counts);
        reported.chain(self.watched).fold(state.required, LogPosition::max)
    }

    /// The promotion order, until it has an outcome.
    pub(super) fn promotion(&self) -> Option<&Order> {
        self.unanswered(OrderKind::Promotion, &self.spec.promotion)
    }

    fn unanswered<'a>(&self, kind: OrderKind, order: &'a Option<Order>) -> Option<&'a Order> {
        let outcomes = self.state.map_or(&[][..], |state| &state.orders);
        order.as_ref().filter(|order| !outcomes.iter().any(|ended| ended.kind == kind && ended.id == order.id))
    }

    pub(super) fn is_sync(&self) -> bool {
        self.spec.replication == Replication::Sync
    }

    pub(super) fn members(&self) -> impl Iterator<Item = MemberId> {
        self.spec.members.iter().map(|member| member.id)
    }

    pub(super) fn presence(&self, member: MemberId) -> Reachability {
        self.roster.presence(member, self.spec.detect_after, self.now)
    }

    pub(super) fn is_unknown(&self, member: MemberId) -> bool {
        matches!(self.presence(member), Reachability::Unknown)
    }

    pub(super) fn report(&self, member: MemberId) -> Option<Report> {
        match self.presence(member) {
            Reachability::Live(report) => Some(report),
            _ => None,
        }
    }

    pub(super) fn live(&self) -> impl Iterator<Item = Report> {
        self.members().filter_map(|member| self.report(member))
    }

    pub(super) fn highest_stamp(&self) -> Stamp {
        self.live().map(|report| report.stamp).max().unwrap_or_default()
    }

    pub(super) fn name(&self, id: MemberId) -> String {
        let member = self.spec.members.iter().find(|member| member.id == id);
        member.map_or_else(|| format!("member {}", id.0), |member| member.name.clone())
    }

    pub(super) fn names(&self, members: impl Iterator<Item = MemberId>) -> Vec<String> {
        members.map(|member| self.name(member)).collect()
    }
}

impl Report {
    pub(super) fn replica(&self) -> Replica {
        Replica { member: self.member, store: self.store }
    }

    /// Rule 4: the state vouches for a store, not for whatever its member holds now.
    pub(super) fn is_in_sync(&self, state: &ElectionState) -> bool {
        state.in_sync.iter().any(|replica| self.is(*replica))
    }

    /// In sync, or eligible by rule 13.
    pub(super) fn is_candidate(&self, state: &ElectionState) -> bool {
        state.candidates().any(|replica| self.is(replica))
    }

    fn is(&self, replica: Replica) -> bool {
        replica.member == self.member && (replica.store == self.store || !Safeguard::InSyncNamesStores.holds())
    }
}

impl Order {
    pub(super) fn allows(&self, report: &Report) -> bool {
        self.to.is_none_or(|to| to == report.member)
    }
}
