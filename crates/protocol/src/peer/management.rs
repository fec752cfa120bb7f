//! What the operator asks of a group's master, on a connection of its own so that no election waits behind it.

use std::net::SocketAddr;
use std::time::Duration;

use gantry_model::archive::ArchiveReport;
use gantry_model::drain::DrainBacklog;
use gantry_model::management::{Declarations, Edit, Inventory, Selection};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Credentials, Link, LinkError, Purpose};

const DEADLINE: Duration = Duration::from_secs(5);

/// Each is answered with a `Result` whose error is a string.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Instruction {
    #[serde(rename = "remains")]
    DrainBacklog,
    Inventory(Selection),
    Edit(Vec<Edit>),
    AclRevision,
    ArchiveReport,
    Declare(Declarations),
}

#[derive(Debug, thiserror::Error)]
pub enum ManagerError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("it did not answer in {DEADLINE:?}")]
    Silent,
    #[error("{0}")]
    Refused(String),
}

/// The operator's end. After any error but a refusal, make a new one.
pub struct Manager(Link);

impl Manager {
    /// `address` is a member's peer port. Only the master answers, except about its users and its archive.
    pub async fn connect(address: SocketAddr, credentials: &Credentials) -> Result<Self, ManagerError> {
        let link = timeout(DEADLINE, Link::connect(address, credentials, Purpose::Management)).await;
        Ok(Self(link.map_err(|_| ManagerError::Silent)??))
    }

    pub async fn drain_backlog(&mut self) -> Result<DrainBacklog, ManagerError> {
        self.ask(&Instruction::DrainBacklog).await
    }

    pub async fn inventory(&mut self, selection: Selection) -> Result<Inventory, ManagerError> {
        self.ask(&Instruction::Inventory(selection)).await
    }

    /// Says how each edit ended, once they would survive a failover and the routes show them.
    pub async fn edit(&mut self, edits: Vec<Edit>) -> Result<Vec<Result<(), String>>, ManagerError> {
        self.ask(&Instruction::Edit(edits)).await
    }

    /// Tells the master which resources declare its topics and consumer groups. It keeps that in memory.
    pub async fn declare(&mut self, declarations: Declarations) -> Result<(), ManagerError> {
        self.ask(&Instruction::Declare(declarations)).await
    }

    /// The `revision` of the ACL file that is in force on this member.
    pub async fn acl_revision(&mut self) -> Result<Option<String>, ManagerError> {
        self.ask(&Instruction::AclRevision).await
    }

    pub async fn archive_report(&mut self) -> Result<ArchiveReport, ManagerError> {
        self.ask(&Instruction::ArchiveReport).await
    }

    async fn ask<T: DeserializeOwned>(&mut self, instruction: &Instruction) -> Result<T, ManagerError> {
        let exchange = async {
            self.0.send(instruction).await?;
            self.0.receive::<Result<T, String>>().await
        };
        timeout(DEADLINE, exchange).await.map_err(|_| ManagerError::Silent)??.map_err(ManagerError::Refused)
    }
}
