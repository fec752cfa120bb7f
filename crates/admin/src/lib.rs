//! Operations on a whole cluster, Gantry's or Apache's. They return typed values and print nothing.
//!
//! A [`Cluster`] finds the [`BrokerGroup`]s through the name servers, and the other modules ask those.

mod broker_group;
pub mod browse;
pub mod clients;
mod cluster;
pub mod consumer_group;
mod cursor;
pub mod diagnosis;
mod dialer;
pub mod draft;
mod error;
pub mod failovers;
pub mod history;
pub mod listing;
pub mod lookup;
pub mod message;
pub mod migrate;
pub mod overview;
mod partial;
pub mod producer;
pub mod queues;
pub mod status;
pub mod switchover;
pub mod time;
pub mod timeline;
pub mod topic;
pub mod users;
pub mod waiting;

pub use broker_group::BrokerGroup;
pub use cluster::{Cluster, master_of};
pub use cursor::Cursor;
pub use dialer::{ClusterDialer, Tunnel};
pub use error::{Error, Result, is_denial};
pub use partial::Missing;
