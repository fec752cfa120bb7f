//! Gantry on a real Kubernetes, driven as a user would: with helm, kubectl and Apache's Java client.
//!
//! `tests/kubernetes/run` provides the cluster. Tests marked `ignore` need the lab, and it runs them there.

mod alone;
mod archive;
mod chart;
mod console;
mod defaults;
mod failover;
mod grpc;
mod laptop;
mod listeners;
mod monitoring;
mod moving_in;
mod new_group;
mod operator;
mod platforms;
mod rolling;
mod scaling;
mod security;
mod sharing;
mod stuck;
mod topics;
mod volumes;
