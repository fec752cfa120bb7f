//! What the operator asks of a group's master, on a connection of its own so that no election waits behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use gantry_model::settings::{GroupConfig, TopicConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Credentials, Link, LinkError, Purpose, Remains};

const DEADLINE: Duration = Duration::from_secs(5);

/// Each is answered with a `Result` whose error is a string.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Instruction {
    Remains,
    Inventory(Selection),
    Edit(Vec<Edit>),
    AclRevision,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selection {
    All,
    Named { topics: BTreeSet<String>, groups: BTreeSet<String> },
}

/// The topics and consumer groups of one broker group, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub topics: BTreeMap<String, HeldTopic>,
    pub groups: BTreeMap<String, GroupConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeldTopic {
    pub config: TopicConfig,
    /// The consumer groups that keep offsets in it, or are about to.
    pub readers: BTreeSet<String>,
    /// A broadcasting consumer is subscribed. Its offsets are its own secret.
    pub is_broadcast: bool,
    /// How many queues must be readable so that no message is stranded past the writable ones. 0 if none is.
    pub queues_in_use: u32,
    /// The groups that have yet to consume those messages.
    pub awaited: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// `readers` will start the queues that this adds from their first message, however late they come.
    PutTopic {
        config: TopicConfig,
        readers: BTreeSet<String>,
    },
    DeleteTopic(String),
    PutGroup(GroupConfig),
    /// With its offsets, retries and dead letters.
    DeleteGroup(String),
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
    /// `address` is a member's peer port. Only the master answers, except about its users.
    pub async fn connect(address: SocketAddr, credentials: &Credentials) -> Result<Self, ManagerError> {
        let link = timeout(DEADLINE, Link::connect(address, credentials, Purpose::Management)).await;
        Ok(Self(link.map_err(|_| ManagerError::Silent)??))
    }

    pub async fn remains(&mut self) -> Result<Remains, ManagerError> {
        self.ask(&Instruction::Remains).await
    }

    pub async fn inventory(&mut self, selection: Selection) -> Result<Inventory, ManagerError> {
        self.ask(&Instruction::Inventory(selection)).await
    }

    /// Says how each edit ended, once they would survive a failover and the routes show them.
    pub async fn edit(&mut self, edits: Vec<Edit>) -> Result<Vec<Result<(), String>>, ManagerError> {
        self.ask(&Instruction::Edit(edits)).await
    }

    /// The `revision` of the ACL file that is in force on this member.
    pub async fn acl_revision(&mut self) -> Result<Option<String>, ManagerError> {
        self.ask(&Instruction::AclRevision).await
    }

    async fn ask<T: DeserializeOwned>(&mut self, instruction: &Instruction) -> Result<T, ManagerError> {
        let exchange = async {
            self.0.send(instruction).await?;
            self.0.receive::<Result<T, String>>().await
        };
        timeout(DEADLINE, exchange).await.map_err(|_| ManagerError::Silent)??.map_err(ManagerError::Refused)
    }
}
