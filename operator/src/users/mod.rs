//! Users: from `RocketUser`s to the one file that a cluster's members mount.
//!
//! Each round, the leader reads the [`user`]s of one cluster, finds their [`keys`] and the [`admin`]'s, stores the
//! [`file`], follows its [`propagation`] to the members, and [`report`]s. A round that finds nothing amiss writes
//! nothing.

mod admin;
mod file;
mod keys;
mod propagation;
mod reconciler;
mod report;
mod store;
mod user;

pub use reconciler::UserReconciler;
