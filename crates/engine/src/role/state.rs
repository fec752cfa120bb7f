//! The failover rules' [`Member`], shared between threads, and what it currently allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_failover::{Event, Member, MemberAction, Service, Setup};
use gantry_model::LogOffset;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::term::{Term, TermProgress};
use crate::task::set;

/// What this member is to its clients. It changes only with the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub service: Service,
    /// The epoch at which this member is master.
    pub leading: Option<u64>,
    /// A master that serves, or a slave that is in sync.
    pub ready: bool,
    pub long_without_master: bool,
    pub disk_hangs: bool,
    /// The cluster is being moved. Consumers still pull and commit, and nothing else is written.
    pub is_read_only: bool,
}

impl Role {
    fn of(member: &Member) -> Self {
        Self {
            service: member.service(),
            leading: member.leading_epoch(),
            ready: member.is_ready(),
            long_without_master: member.is_long_without_master(),
            disk_hangs: member.disk_hangs(),
            is_read_only: member.is_read_only(),
        }
    }

    /// What the readiness probe answers.
    pub fn is_fit(&self) -> bool {
        self.ready && !self.disk_hangs
    }

    /// Whether another member is known to be answering the group's clients.
    pub fn is_slave(&self) -> bool {
        matches!(self.service, Service::Relay(_) | Service::Slave)
    }

    /// Whether this member is the master, and not between terms.
    pub fn is_master(&self) -> bool {
        matches!(self.service, Service::Serve | Service::Refuse(_))
    }
}

pub struct RoleState {
    state: Mutex<State>,
    started: Instant,
    role: watch::Sender<Role>,
    confirmed: watch::Sender<LogOffset>,
    action_due: Notify,
}

struct State {
    member: Member,
    held: LogOffset,
    term: Option<Arc<Term>>,
}

impl RoleState {
    pub fn new(setup: Setup) -> Self {
        let member = Member::new(setup, Duration::ZERO);
        Self {
            role: watch::Sender::new(Role::of(&member)),
            confirmed: watch::Sender::new(LogOffset(member.confirm_offset())),
            state: Mutex::new(State { member, held: LogOffset::ZERO, term: None }),
            started: Instant::now(),
            action_due: Notify::new(),
        }
    }

    pub fn role(&self) -> Role {
        *self.role.borrow()
    }

    pub fn watch_role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    /// Wakes every connection as a change of role would, so that none needs a second channel to watch.
    pub fn have_requests_routed_again(&self) {
        self.role.send_modify(|_| {});
    }

    /// Consumers may read up to this log offset.
    pub fn confirmed(&self) -> LogOffset {
        *self.confirmed.borrow()
    }

    pub fn watch_confirmed(&self) -> watch::Receiver<LogOffset> {
        self.confirmed.subscribe()
    }

    pub fn raise(&self, event: Event<'_>) {
        self.raise_all(&[event]);
    }

    pub fn raise_all(&self, events: &[Event<'_>]) {
        let mut state = self.state.lock();
        let now = self.started.elapsed();
        for &event in events {
            if let Event::Held(end) | Event::Cut(end) = event {
                state.held = LogOffset(end);
            }
            state.member.handle(event, now);
        }
        self.publish(&mut state);
    }

    /// Calls the member, and publishes whatever that changed.
    pub fn with<T>(&self, call: impl FnOnce(&mut Member, Duration) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = call(&mut state.member, self.started.elapsed());
        self.publish(&mut state);
        outcome
    }

    pub(crate) fn begin_term(&self) -> Arc<Term> {
        let term = Arc::<Term>::default();
        self.state.lock().term.replace(term.clone()).inspect(|last| last.end());
        term
    }

    /// Cancel-safe.
    pub async fn next_action(&self) -> MemberAction {
        loop {
            match self.with(|member, _| member.poll_action()) {
                Some(action) => return action,
                None => self.action_due.notified().await,
            }
        }
    }

    fn publish(&self, State { member, held, term }: &mut State) {
        // First, so that whoever is told that a message is stored can also read it.
        set(&self.confirmed, LogOffset(member.confirm_offset()));
        if let Some(term) = term {
            term.advance(TermProgress {
                held: *held,
                acknowledged: LogOffset(member.ack_offset()),
                confirmed: LogOffset(member.confirm_offset()),
                replicated: LogOffset(member.replicated_offset()),
            });
        }
        set(&self.role, Role::of(member));
        // A deposed master acknowledges no more. Its sends fail now, since a hung disk may never finish the fence.
        term.take_if(|_| member.leading_epoch().is_none()).inspect(|term| term.end());
        if member.has_action() {
            self.action_due.notify_one();
        }
    }
}
