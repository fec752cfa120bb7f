//! Users: from `RocketUser`s to the one file that a cluster's members mount.
//!
//! Each round, the leader reads the [`user`]s of one cluster, finds their [`keys`] and the [`admin`]'s, stores the [`file`], sees to it
//! that the [`members`] have it, and [`report`]s. A round that finds nothing amiss writes nothing.

pub mod admin;
mod file;
mod keys;
mod members;
mod report;
mod round;
mod store;
mod user;

pub use round::Users;
