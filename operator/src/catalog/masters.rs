//! Finds a cluster's masters, and talks to them over their peer ports.

use std::net::SocketAddr;

use gantry_model::management::{Declarations, Edit, Inventory, Selection};
use gantry_protocol::peer::{Credentials, Manager, ManagerError};

use crate::cluster::objects::Objects;
use crate::manifests::{group, secret};

/// Few enough for a busy master to confirm within a call's deadline.
const EDITS_PER_CALL: usize = 200;

pub struct CatalogMaster {
    /// Or why there is none to call.
    contact: Result<(SocketAddr, Credentials), String>,
}

impl CatalogMaster {
    /// The member that the status names. If that is out of date, the member says so.
    pub fn of(objects: Objects<'_>, name: &str) -> Self {
        let cluster = objects.cluster;
        let contact = || {
            let group = cluster.status.as_ref()?.groups.iter().find(|group| group.name == name)?;
            let ip = objects.pod_ip(group.master.as_ref()?)?;
            let secret = secret::read(cluster, &*objects.get(&secret::name(cluster))?)?;
            Some((SocketAddr::new(ip, group::PEER_PORT), secret::credentials(cluster, &secret)))
        };
        Self { contact: contact().ok_or_else(|| "it has no master".to_owned()) }
    }

    pub async fn inventory(&self, selection: Selection) -> Result<Inventory, String> {
        self.connect().await?.inventory(selection).await.map_err(|error| error.to_string())
    }

    /// The outer error leaves it open which edits were made.
    pub async fn edit(&self, edits: &[Edit]) -> Result<Vec<Result<(), String>>, String> {
        let mut outcomes = Vec::new();
        for some in edits.chunks(EDITS_PER_CALL) {
            outcomes.extend(self.connect().await?.edit(some.to_vec()).await.map_err(|error| error.to_string())?);
        }
        Ok(outcomes)
    }

    /// Returns whether that is settled. A master of an earlier release refuses, and has no use for them.
    pub async fn declare(&self, declarations: Declarations) -> bool {
        let Ok(mut manager) = self.connect().await else { return false };
        matches!(manager.declare(declarations).await, Ok(()) | Err(ManagerError::Refused(_)))
    }

    async fn connect(&self) -> Result<Manager, String> {
        let (address, credentials) = self.contact.as_ref()?;
        Manager::connect(*address, credentials).await.map_err(|error| format!("its master cannot be reached: {error}"))
    }
}
