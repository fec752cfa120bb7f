//! A group's backend on one machine: its state is a file, and its address a forwarder.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use gantry_controller::{BackendError, ElectionBackend, ElectionState, MemberAddress, Notice, Swap};
use tokio::sync::{Mutex, watch};

use super::data_dir::{read_json, write_json};
use super::report;

pub struct LocalBackend {
    group: String,
    state_file: Arc<Mutex<PathBuf>>,
    target: watch::Sender<Option<SocketAddr>>,
}

impl LocalBackend {
    pub fn new(group: &str, state_file: PathBuf, target: watch::Sender<Option<SocketAddr>>) -> Self {
        Self { group: group.to_owned(), state_file: Arc::new(Mutex::new(state_file)), target }
    }

    /// The lock travels with the work, so a swap that the controller gave up on still ends before the next begins.
    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PathBuf) -> Result<T> + Send + 'static,
    ) -> Result<T, BackendError> {
        let file = self.state_file.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&file)).await?.map_err(|error| format!("{error:#}").into())
    }
}

impl ElectionBackend for LocalBackend {
    async fn load(&self) -> Result<Option<ElectionState>, BackendError> {
        self.with_file(|file| read_json(file)).await
    }

    async fn swap(&self, expected: Option<&ElectionState>, new: &ElectionState) -> Result<Swap, BackendError> {
        let (expected, new) = (expected.cloned(), new.clone());
        self.with_file(move |file| {
            if read_json(file)? == expected { write_json(file, &new).map(|()| Swap::Done) } else { Ok(Swap::Conflict) }
        })
        .await
    }

    async fn point(&self, member: &MemberAddress) -> Result<(), BackendError> {
        self.target.send_replace(member.group_port);
        Ok(())
    }

    async fn announce(&self, notice: &Notice) {
        report(&self.group, notice);
    }
}
