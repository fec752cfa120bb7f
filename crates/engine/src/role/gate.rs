//! Where a request goes, given this member's role.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::{GroupView, MemberId, Service};
use gantry_model::archive::READ_ONLY;
use tokio::sync::watch;

use super::archive::ArchiveReporter;
use super::controllers::Controllers;
use super::full_slaves::FullSlaves;
use super::state::{Role, RoleState};
use crate::{Error, ErrorKind};

/// Which address a client dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerKind {
    /// The broker group's stable address: the client wants the master, whoever that is.
    Group,
    /// This member's own address.
    Member,
}

/// What a request needs from the member that answers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It appends to the log.
    Write,
    /// A write that tools make of the master and of every slave, and that fails if one refuses.
    WriteEverywhere,
    /// It needs the one member that speaks for the group, even if that cannot write.
    Authority,
    Pull,
    /// It waits for messages as a pull does, and appends what it hands out to the log.
    Receive,
    /// It asks for an offset or a member list. Clients take an error for "none", and skip or drop their queues.
    Query,
    /// Any other look at the log or the catalog, and offset commits.
    Read,
    /// The client is announcing itself.
    Presence,
    Nothing,
}

impl Need {
    /// Whether the request may wait for a message, and can be repeated elsewhere without harm.
    pub fn may_park(self) -> bool {
        matches!(self, Self::Pull | Self::Receive)
    }

    /// How long the request may wait for a master. A producer's 3 s must leave it time to try another group.
    pub fn timeout(self) -> Duration {
        match self {
            Self::Write | Self::WriteEverywhere | Self::Authority | Self::Presence => Duration::from_millis(2500),
            Self::Pull | Self::Receive | Self::Query | Self::Read | Self::Nothing => Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Here,
    Hold,
    /// To the master. Each front does that in its own protocol.
    Forward(MemberId),
    Refuse(Error),
}

/// What a front asks before it calls the rest of the engine.
pub struct Gate {
    pub(crate) me: MemberId,
    pub(crate) role_state: Arc<RoleState>,
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) full_slaves: Arc<FullSlaves>,
    /// Like [`Self::group_view`], it is part of the status that any user may see.
    pub archive: ArchiveReporter,
}

impl Gate {
    /// Also changes with the users. Whatever waits must then be admitted again.
    pub fn watch(&self) -> watch::Receiver<Role> {
        self.role_state.watch_role()
    }

    pub fn role(&self) -> Role {
        self.role_state.role()
    }

    /// `role` is the last that the front has seen in [`Self::watch`].
    pub fn admit(&self, need: Need, listener: ListenerKind, role: Role) -> Admission {
        match route(need, listener, role) {
            Admission::Refuse(error) if role.is_master() && self.full_slaves.any() => {
                Admission::Refuse(Error::new(ErrorKind::DiskFull, format!("{error}, since a slave's disk is full")))
            }
            admission => admission,
        }
    }

    /// Where to forward to.
    pub fn group_port_of(&self, member: MemberId) -> Option<SocketAddr> {
        self.controllers.member(member)?.group_port
    }

    /// Whether new connections to the broker group's address go to some other member.
    pub fn address_has_left(&self) -> bool {
        self.controllers.address_has_left(self.me)
    }

    pub fn master_changes(&self) -> Vec<gantry_failover::MasterChange> {
        self.controllers.master_changes()
    }

    /// What the controllers see of the broker group. It tells little more than the routes, so it takes no right.
    pub fn group_view(&self) -> Option<GroupView> {
        self.controllers.assignment().filter(|assignment| assignment.view.known).map(|it| it.view.clone())
    }
}

fn route(need: Need, listener: ListenerKind, role: Role) -> Admission {
    use Need::*;
    match (need, role.service, listener) {
        (WriteEverywhere, _, ListenerKind::Member) if role.is_slave() => Admission::Here,
        (WriteEverywhere | Receive, ..) => route(Write, listener, role),
        (Write, Service::Serve, _) if role.is_read_only => unavailable(READ_ONLY),
        (Nothing, ..) | (_, Service::Serve, _) => Admission::Here,
        (Write, Service::Refuse(why), _) => unavailable(format!("this group takes no writes: {why}")),
        (_, Service::Refuse(_), _) => Admission::Here,

        (_, Service::Relay(master), ListenerKind::Group) => Admission::Forward(master),
        (_, Service::Hold, ListenerKind::Group) => Admission::Hold,
        (Presence, ..) => Admission::Here,
        (_, Service::Hold, ListenerKind::Member) => Admission::Hold,

        (Write | Authority, Service::Relay(_) | Service::Slave, _) => unavailable("this broker is a slave"),
        (Write, Service::ReadOnly, _) | (Write | Authority, Service::Unavailable, _) => unavailable(NO_MASTER),
        (Authority, Service::ReadOnly, ListenerKind::Member) => unavailable(NO_MASTER),
        (_, Service::ReadOnly | Service::Slave, _) => Admission::Here,
        (_, Service::Relay(_), ListenerKind::Member) if role.ready => Admission::Here,
        (_, Service::Relay(_) | Service::Unavailable, _) => Admission::Hold,
    }
}

pub const NO_MASTER: &str = "this group has no master at the moment";

fn unavailable(message: impl Into<String>) -> Admission {
    Admission::Refuse(Error::unavailable(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: MemberId = MemberId(1);
    const SERVICES: [Service; 7] = [
        Service::Serve,
        Service::Refuse(gantry_failover::RefusalReason::Isolated),
        Service::Hold,
        Service::Relay(MASTER),
        Service::Slave,
        Service::ReadOnly,
        Service::Unavailable,
    ];

    fn role(service: Service, ready: bool) -> Role {
        Role { service, leading: None, ready, long_without_master: false, disk_hangs: false, is_read_only: false }
    }

    fn every_case() -> impl Iterator<Item = (ListenerKind, Role)> {
        let doors = [ListenerKind::Group, ListenerKind::Member].into_iter();
        doors.flat_map(|listener| {
            SERVICES.into_iter().flat_map(move |s| [true, false].map(|ready| (listener, role(s, ready))))
        })
    }

    #[test]
    fn an_offset_or_member_query_is_never_refused() {
        for (listener, role) in every_case() {
            assert!(!matches!(route(Need::Query, listener, role), Admission::Refuse(_)), "{listener:?} {role:?}");
        }
    }

    #[test]
    fn only_a_serving_master_writes() {
        for (listener, role) in every_case() {
            assert_eq!(route(Need::Write, listener, role) == Admission::Here, role.service == Service::Serve);
        }
    }

    #[test]
    fn a_slave_relays_what_was_meant_for_the_group_and_reads_for_itself_once_in_sync() {
        let slave = |ready| role(Service::Relay(MASTER), ready);
        assert_eq!(route(Need::Write, ListenerKind::Group, slave(false)), Admission::Forward(MASTER));
        assert_eq!(route(Need::Pull, ListenerKind::Member, slave(true)), Admission::Here);
        assert_eq!(route(Need::Pull, ListenerKind::Member, slave(false)), Admission::Hold);
    }
}
