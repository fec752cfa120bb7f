//! The threads that serve clients.
//!
//! They are apart from those that replicate, hold elections and answer probes, so that neither busy clients nor a write
//! that meets a stalled disk can make a member look dead.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::{Context, Result};
use gantry_config::BrokerConfig;
use gantry_engine::log::Coalescer;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct Workers {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Workers {
    /// By default there is one for every two cores within the container's CPU limit. The store's threads and the kernel
    /// need the rest, and idle workers wake each other.
    pub fn start(config: &BrokerConfig, coalescer: Arc<Coalescer>) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let runtime = Builder::new_multi_thread()
            .worker_threads(NonZero::new(config.gantry_client_threads).map_or((cores / 2).max(1), NonZero::get))
            .thread_name("clients")
            .on_thread_park(move || coalescer.wait_for_next_round())
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the threads that serve clients")?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
