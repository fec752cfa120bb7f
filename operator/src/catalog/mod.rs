//! Topics and consumer groups: those that resources declare, and those that a new broker group must be given.
//!
//! Each round, the leader reads the [`declaration`]s of one cluster and asks its masters what they have. [`plan`] and
//! [`copying`] decide the edits, and [`report`] the statuses. A round that finds nothing amiss writes nothing.

mod copying;
mod declaration;
mod masters;
mod plan;
mod reconciler;
mod report;

pub use reconciler::CatalogReconciler;
