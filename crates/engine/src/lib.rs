//! The broker's rules, behind typed calls. It knows no protocol and opens no socket.
//!
//! A front reads a request, asks the [`role::Gate`] whether this member is the one to answer, and calls one part of the
//! [`Api`] as a [`session::Caller`]. That part demands the rights. The engine calls a client back through its
//! [`session::Session`].
//!
//! Each module uses only those listed before it.

// What everything shares.
mod error;

pub mod task;

pub mod message;

pub mod session;

// State, with the rules that keep it.
pub mod role;

pub mod users;

pub mod offsets;

pub mod groups;

pub mod catalog;

pub mod stats;

pub mod routes;

mod backlogs;

// The one writer, and the work that needs no client.
pub mod log;

pub mod driver;

mod pending;

// The calls.
pub mod produce;

pub mod consume;

pub mod pop;

pub mod manage;

pub mod diagnosis;

pub mod metrics;

mod start;

pub use error::{Error, ErrorKind, Result};
pub use start::{Api, PeerApi, Running, Started, start};
