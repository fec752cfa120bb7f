//! The next version of a record, and what to announce if it is the one that gets stored.

use std::time::Duration;

use super::situation::{Situation, Verdict};
use crate::{
    Cause, Declined, Election, ElectionState, LogPosition, MemberId, Notice, Order, OrderKind, OrderOutcome, Replica,
    Report,
};

/// Outcomes remembered of each kind. A controller whose orders are further behind than this could repeat one.
const ORDERS_KEPT: usize = 4;

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) record: ElectionState,
    pub(super) notices: Vec<Notice>,
}

impl Draft {
    pub(super) fn after(situation: &Situation<'_>, record: &ElectionState) -> Self {
        let record = ElectionState {
            version: record.version + 1,
            writer: situation.controller,
            required: record.required.max(situation.watched.unwrap_or_default()),
            kept_from: Some(record.kept_from()),
            ..record.clone()
        };
        Self { record, notices: Vec::new() }
    }

    /// A record that knows nothing about the members, with an election under way.
    pub(super) fn anew(situation: &Situation<'_>, epoch: u64, cause: Cause) -> Self {
        let record = ElectionState {
            epoch,
            version: situation.record.map_or(1, |record| record.version + 1),
            master: None,
            in_sync: Vec::new(),
            election: Some(Election { cause, previous: None, successor: None, since_ms: millis(situation.now) }),
            last_change: None,
            switchover: None,
            orders: situation.record.map(|record| record.orders.clone()).unwrap_or_default(),
            writer: situation.controller,
            eligible: Vec::new(),
            required: LogPosition::default(),
            kept_from: Some(epoch),
            announced_tails: situation.record.map(|record| record.announced_tails.clone()).unwrap_or_default(),
        };
        Self { record, notices: vec![Notice::ElectionBegun { epoch, cause }] }
    }

    /// Rule 5, first swap: the next epoch, with no master.
    pub(super) fn depose(mut self, cause: Cause, successor: Option<MemberId>, since: Duration) -> Self {
        let previous = self.record.master.take().map(|master| master.member);
        self.record.epoch += 1;
        self.record.election = Some(Election { cause, previous, successor, since_ms: millis(since) });
        self.notices.push(Notice::ElectionBegun { epoch: self.record.epoch, cause });
        if successor.is_some() { self } else { self.end_switchover(|_| Err(Declined::NoMaster)) }
    }

    /// Rule 13. With too few in sync for `master` to confirm anything, the stores that leave the set stay complete.
    pub(super) fn with_in_sync(mut self, mut in_sync: Vec<Replica>, master: &Report) -> Self {
        let stands_still = master.min_in_sync.is_some_and(|minimum| in_sync.len() < minimum);
        let has_left = |replica: &Replica| in_sync.iter().all(|other| other.member != replica.member);
        self.record.eligible = self.record.candidates().filter(|replica| stands_still && has_left(replica)).collect();
        in_sync.sort();
        self.record.in_sync = in_sync;
        self
    }

    pub(super) fn order_switchover(mut self, order: &Order) -> Self {
        self.record.switchover = Some(order.clone());
        self
    }

    /// Ends the switchover order under way, if there is one.
    pub(super) fn end_switchover(mut self, result: impl FnOnce(&Order) -> Result<String, Declined>) -> Self {
        match self.record.switchover.take() {
            Some(order) => self.end_order(OrderKind::Switchover, &order, result(&order)),
            None => self,
        }
    }

    pub(super) fn end_order(mut self, kind: OrderKind, order: &Order, result: Result<String, Declined>) -> Self {
        let orders = &mut self.record.orders;
        if orders.iter().filter(|ended| ended.kind == kind).count() >= ORDERS_KEPT
            && let Some(oldest) = orders.iter().position(|ended| ended.kind == kind)
        {
            orders.remove(oldest);
        }
        let outcome = OrderOutcome { kind, id: order.id.clone(), result };
        orders.push(outcome.clone());
        self.notices.push(Notice::OrderEnded(outcome));
        self
    }

    pub(super) fn write(self) -> Verdict {
        Verdict::Write(Box::new(self))
    }
}

pub(super) fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}
