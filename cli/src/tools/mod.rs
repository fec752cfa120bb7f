//! The commands that work on a running cluster, Gantry's or Apache's, through its name servers.
//!
//! They parse arguments and print results. The operations themselves are in `gantry_admin`.

mod access;
pub mod archive;
pub mod bench;
pub mod clients;
mod cluster;
pub mod console;
pub mod consume;
mod dead_letters;
pub mod group;
mod group_reports;
mod group_settings;
pub mod hints;
mod inspect;
pub mod lookup;
mod message;
pub mod migrate;
pub mod report;
mod reset;
pub mod send;
pub mod status;
pub mod store;
pub mod switchover;
pub mod top;
pub mod topic;
pub mod validate;
pub mod waiting;

use gantry_admin::time;
