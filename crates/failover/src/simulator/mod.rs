//! A deterministic simulator: the shipped [`Member`](crate::Member) and [`Elector`](crate::Elector) on simulated
//! disks, network and clock, watched by a checker of what Gantry promises.
//!
//! `GANTRY_SEED=N cargo test -p gantry-failover random_faults_break -- --nocapture` replays one run and prints its story.
//! `GANTRY_SEEDS=N` tries that many seeds.

mod behaviour;
mod broker;
mod checker;
mod controller;
mod copies;
mod disk;
mod network;
mod random;
mod replication;
mod scenarios;
mod slow_disks;
mod world;
