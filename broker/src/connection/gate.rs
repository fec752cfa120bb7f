//! Where a request goes, given this member's role.

use std::time::Duration;

use gantry_failover::{MemberId, Service};
use gantry_protocol::Refusal;
use gantry_protocol::code::{request, response};

use super::Door;
use crate::role::Stance;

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
    /// It asks for an offset or a member list. Clients take an error for "none", and skip or drop their queues.
    Query,
    /// Any other look at the log or the catalog, and offset commits.
    Read,
    /// The client is announcing itself.
    Presence,
    Nothing,
}

impl Need {
    pub fn of(code: i32) -> Self {
        use request::*;
        match code {
            SEND | SEND_V2 | SEND_BATCH | PUT_TOPIC | PUT_GROUP | DELETE_GROUP => Self::Write,
            SEND_BACK | END_TRANSACTION | REPLY | REPLY_V2 | RESET_OFFSETS => Self::Write,
            PUT_TOPICS | PUT_GROUPS | CLONE_OFFSETS => Self::Write,
            DELETE_TOPIC => Self::WriteEverywhere,
            LOCK_QUEUES | UNLOCK_QUEUES | SWITCHOVER => Self::Authority,
            PULL | LITE_PULL => Self::Pull,
            QUERY_OFFSET | CONSUMER_LIST | MAX_OFFSET | MIN_OFFSET | OFFSET_AT_TIME => Self::Query,
            COMMIT_OFFSET | EARLIEST_TIME | TOPIC_CONFIG | ALL_TOPICS | ALL_GROUPS => Self::Read,
            FIND_BY_KEY | VIEW_MESSAGE | GROUP_CONFIG | BROKER_SYSTEM_TOPICS => Self::Read,
            TOPIC_STATS | CONSUME_STATS | TOPIC_CONSUMERS | VIEW_STATS => Self::Read,
            CONSUMER_CONNECTIONS | PRODUCER_CONNECTIONS => Self::Read,
            CONSUMER_RUNNING_INFO | CONSUME_DIRECTLY | CONSUMER_STATUS => Self::Read,
            ALL_CONSUME_STATS | ALL_PRODUCERS | LIST_QUEUE | TIME_SPANS | GROUP_TOPICS | GROUP_SUBSCRIPTION => {
                Self::Read
            }
            // About this member itself, whatever state its group is in.
            RUNTIME_INFO | BROKER_CONFIG | UPDATE_BROKER_CONFIG => Self::Nothing,
            HEARTBEAT | UNREGISTER_CLIENT => Self::Presence,
            _ => Self::Nothing,
        }
    }

    /// How long the request may wait for a master. A producer's 3 s must leave it time to try another group.
    pub fn patience(self) -> Duration {
        match self {
            Self::Write | Self::WriteEverywhere | Self::Authority | Self::Presence => Duration::from_millis(2500),
            Self::Pull | Self::Query | Self::Read | Self::Nothing => Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Here,
    Hold,
    Relay(MemberId),
    Refuse(Refusal),
}

pub fn route(need: Need, door: Door, stance: Stance) -> Route {
    use Need::*;
    match (need, stance.service, door) {
        (WriteEverywhere, _, Door::Member) if stance.follows() => Route::Here,
        (WriteEverywhere, ..) => route(Write, door, stance),
        (Nothing, ..) | (_, Service::Serve, _) => Route::Here,
        (Write, Service::Refuse(why), _) => unavailable(format!("this group takes no writes: {why}")),
        (_, Service::Refuse(_), _) => Route::Here,

        (_, Service::Relay(master), Door::Group) => Route::Relay(master),
        (_, Service::Hold, Door::Group) => Route::Hold,
        (Presence, ..) => Route::Here,
        (_, Service::Hold, Door::Member) => Route::Hold,

        (Write | Authority, Service::Relay(_) | Service::Slave, _) => unavailable("this broker is a slave"),
        (Write, Service::ReadOnly, _) | (Write | Authority, Service::Unavailable, _) => unavailable(NO_MASTER),
        (Authority, Service::ReadOnly, Door::Member) => unavailable(NO_MASTER),
        (_, Service::ReadOnly | Service::Slave, _) => Route::Here,
        (_, Service::Relay(_), Door::Member) if stance.ready => Route::Here,
        (_, Service::Relay(_) | Service::Unavailable, _) => Route::Hold,
    }
}

pub const NO_MASTER: &str = "this group has no master at the moment";

/// The one refusal that every client's synchronous send tries again after.
pub fn unavailable_because(remark: impl Into<String>) -> Refusal {
    Refusal::new(response::SERVICE_NOT_AVAILABLE, remark)
}

fn unavailable(remark: impl Into<String>) -> Route {
    Route::Refuse(unavailable_because(remark))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: MemberId = MemberId(1);
    const SERVICES: [Service; 7] = [
        Service::Serve,
        Service::Refuse(gantry_failover::Refusal::Isolated),
        Service::Hold,
        Service::Relay(MASTER),
        Service::Slave,
        Service::ReadOnly,
        Service::Unavailable,
    ];

    fn stance(service: Service, ready: bool) -> Stance {
        Stance { service, leading: None, ready, long_without_master: false, disk_hangs: false }
    }

    fn every_case() -> impl Iterator<Item = (Door, Stance)> {
        let doors = [Door::Group, Door::Member].into_iter();
        doors.flat_map(|door| {
            SERVICES.into_iter().flat_map(move |s| [true, false].map(|ready| (door, stance(s, ready))))
        })
    }

    #[test]
    fn an_offset_or_member_query_is_never_refused() {
        for (door, stance) in every_case() {
            assert!(!matches!(route(Need::Query, door, stance), Route::Refuse(_)), "{door:?} {stance:?}");
        }
    }

    #[test]
    fn only_a_serving_master_writes() {
        for (door, stance) in every_case() {
            assert_eq!(route(Need::Write, door, stance) == Route::Here, stance.service == Service::Serve);
        }
    }

    #[test]
    fn a_slave_relays_what_was_meant_for_the_group_and_reads_for_itself_once_in_sync() {
        let slave = |ready| stance(Service::Relay(MASTER), ready);
        assert_eq!(route(Need::Write, Door::Group, slave(false)), Route::Relay(MASTER));
        assert_eq!(route(Need::Pull, Door::Member, slave(true)), Route::Here);
        assert_eq!(route(Need::Pull, Door::Member, slave(false)), Route::Hold);
    }
}
