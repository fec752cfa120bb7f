//! The replication and election rules, as state machines without I/O.

mod control;
mod elector;
mod epochs;
mod first_release;
mod identity;
mod member;
mod record;
mod safeguard;
mod settings;
#[cfg(test)]
mod simulator;
mod store_identity;
mod view;

pub use control::{
    Assignment, Change, Directives, DiskHealth, HEARTBEAT, LogPosition, MemberAddress, Report, Request, Role, SetAside,
};
pub use elector::{Charter, Elector, Input, Step};
pub use epochs::{EpochStart, Epochs};
pub use identity::{MemberId, NameHash, RunId, Stamp, StoreId};
pub use member::{
    Action, Event, Introduction, Member, Mode, Refusal, Rejection, Service, Session, Setup, SlaveProgress, TICK, Term,
};
pub use record::{Cause, Declined, Election, Master, MasterChange, Order, OrderKind, OrderOutcome, Record, Replica};
pub use settings::{Policy, Replication};
pub use store_identity::{LastUse, store_id_on_open};
pub use view::{GroupView, Notice, Stuck};
