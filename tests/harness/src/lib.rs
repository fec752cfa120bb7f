//! Starts real Gantry processes and stock clients for tests and benchmarks.
//!
//! Everything here panics when it cannot do what it was asked. A panic ends every child, prints the end of its log and
//! keeps its directory.

mod access;
mod apache;
mod calls;
mod certificates;
mod cluster;
mod gantry;
mod http;
pub mod joining;
pub mod kubernetes;
mod ledger;
mod popper;
mod ports;
mod process;
mod s3;
mod scratch;
mod secured;
mod server;
pub mod stock;
mod tap;
mod usage;
mod wait;
mod wrong_clock;

pub use apache::{ApacheBroker, ApacheVersion};
pub use calls::{Calls, bodies, connect, connect_with, numbered};
pub use certificates::Certificates;
pub use cluster::{Cluster, Condition, Group, Status};
pub use gantry::{Gantry, Outcome};
pub use http::{HttpAnswer, http_get, http_request};
pub use ledger::{Ledger, Place, Tally};
pub use popper::{PoppedRecord, Popper};
pub use ports::Ports;
pub use process::{Process, Signal, is_running, signal};
pub use s3::S3Server;
pub use scratch::Scratch;
pub use secured::Secured;
pub use server::{Server, store_format};
pub use tap::Tap;
pub use usage::Usage;
pub use wait::{TIMEOUT, eventually, eventually_within, settles, until};
pub use wrong_clock::WrongClock;
