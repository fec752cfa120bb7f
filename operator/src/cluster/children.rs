//! Makes a cluster's objects match their manifests, and writes nothing when they do.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;

use super::objects::{Objects, service_ip};
use crate::kubernetes::drift::{self, Ownership};
use crate::kubernetes::{ApiError, Events, Kind, Namespace};
use crate::manifests::{Manifest, labels};

/// The API server frees a Service's IP a moment after it reports the Service gone.
const OLD_IP_ATTEMPTS: u32 = 8;
const OLD_IP_PAUSE: Duration = Duration::from_millis(250);

/// Why the cluster's objects are not as the spec says.
#[derive(Debug, thiserror::Error)]
pub enum NotApplied {
    #[error("{0}; the last valid spec.broker.config, if there was one, stays in use")]
    InvalidConfig(String),
    #[error("{0} {1} exists and is not this cluster's; delete it, or give the cluster another name")]
    NameTaken(Kind, String),
    #[error("waiting until the earlier {0} {1} is deleted")]
    Leaving(Kind, String),
    #[error("spec.tls.secretName: Secret {0} {1}; until that is mended no pod is replaced, and no new one can start")]
    BadTlsSecret(String, String),
    #[error("waiting until the users have been written to the Secret {0}")]
    NoUsersYet(String),
    #[error(
        "the listener {0} is left out, since this cluster has no auth; set spec.auth.enabled: true, or allowAnonymous: \
         true on the listener"
    )]
    AnonymousListener(String),
    #[error("spec.paused is set, so nothing is created, changed or restored; failover goes on")]
    Paused,
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl NotApplied {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidConfig(_) => "InvalidConfig",
            Self::NameTaken(..) => "NameTaken",
            Self::Leaving(..) => "WaitingForDeletion",
            Self::BadTlsSecret(..) => "BadTlsSecret",
            Self::NoUsersYet(_) => "WaitingForUsers",
            Self::AnonymousListener(_) => "AnonymousListener",
            Self::Paused => "Paused",
            Self::Api(_) => "ApplyFailed",
        }
    }
}

pub struct Children {
    api: Namespace,
    events: Events,
    /// Each object's manifest digest and version after the last write. If an admission webhook keeps an object
    /// from ever matching, this keeps the operator from trying for ever.
    written: HashMap<(Kind, String), [Option<String>; 2]>,
}

impl Children {
    pub fn new(api: Namespace, events: Events) -> Self {
        Self { api, events, written: HashMap::new() }
    }

    /// `old_ip` is the address that a Service asks for if it has to be created.
    pub async fn ensure(
        &mut self,
        objects: Objects<'_>,
        manifest: Manifest,
        old_ip: Option<IpAddr>,
    ) -> Result<(), NotApplied> {
        let Manifest { kind, object: manifest } = manifest;
        let name = manifest.name_any();
        if objects.get(kind, &name).is_some_and(|cached| self.is_settled(kind, &cached, &manifest)) {
            return Ok(());
        }
        // The cache may lag, and lacks objects that have lost their label or never had it.
        let result = match self.api.get(kind, &name).await? {
            None => self.create(kind, &manifest, old_ip).await?,
            Some(live) => match drift::ownership(&live, &manifest) {
                Ownership::Foreign => return Err(NotApplied::NameTaken(kind, name)),
                Ownership::Leaving => return Err(NotApplied::Leaving(kind, name)),
                Ownership::Ours if drift::needs_successor(&live, &manifest) => {
                    self.api.orphan(kind, &live).await?;
                    return Err(NotApplied::Leaving(kind, name));
                }
                Ownership::Ours if self.is_settled(kind, &live, &manifest) => return Ok(()),
                Ownership::Ours => self.update(kind, &manifest, &live).await?,
            },
        };
        self.written.insert((kind, name), versions(&manifest, &result));
        Ok(())
    }

    fn is_settled(&self, kind: Kind, live: &DynamicObject, manifest: &DynamicObject) -> bool {
        let is_as_written = || self.written.get(&(kind, live.name_any())) == Some(&versions(manifest, live));
        drift::matches(live, manifest) || is_as_written()
    }

    async fn create(
        &self,
        kind: Kind,
        manifest: &DynamicObject,
        ip: Option<IpAddr>,
    ) -> Result<DynamicObject, ApiError> {
        let name = manifest.name_any();
        let mut attempts = 1;
        let created = loop {
            match (self.api.apply(kind, &with_ip(manifest, ip)).await, ip) {
                (Err(error), Some(_)) if error.is_invalid() && attempts < OLD_IP_ATTEMPTS => attempts += 1,
                (Err(error), Some(ip)) if error.is_invalid() => {
                    let created = self.api.apply(kind, manifest).await?;
                    let note = format!("Service {name} has a new address, since it cannot have {ip} again: {error}");
                    self.events.warning("AddressChanged", &note).await;
                    break created;
                }
                (result, _) => break result?,
            }
            tokio::time::sleep(OLD_IP_PAUSE).await;
        };
        self.events.normal("Created", &format!("created {kind} {name}")).await;
        Ok(created)
    }

    async fn update(
        &self,
        kind: Kind,
        manifest: &DynamicObject,
        live: &DynamicObject,
    ) -> Result<DynamicObject, ApiError> {
        let wanted = with_ip(manifest, service_ip(live));
        let mut result = match self.api.apply(kind, &wanted).await {
            // What an edit added can clash with what the manifest puts back, as two ports of one name do.
            Err(error) if error.is_invalid() => live.clone(),
            applied => applied?,
        };
        // An apply leaves alone what others added.
        if !drift::matches(&result, manifest) {
            result = self.api.swap(kind, &result.data(wanted.data)).await?;
        }
        let name = manifest.name_any();
        if labels::annotation(live, labels::MANIFEST_DIGEST) != labels::annotation(manifest, labels::MANIFEST_DIGEST) {
            self.events.normal("Updated", &format!("updated {kind} {name}")).await;
        } else if result.metadata.resource_version != live.metadata.resource_version {
            self.events.warning("Restored", &format!("undid an edit of {kind} {name}; edit the RocketCluster")).await;
        }
        Ok(result)
    }
}

fn versions(manifest: &DynamicObject, live: &DynamicObject) -> [Option<String>; 2] {
    [manifest.annotations().get(labels::MANIFEST_DIGEST).cloned(), live.resource_version()]
}

fn with_ip(manifest: &DynamicObject, ip: Option<IpAddr>) -> DynamicObject {
    let mut manifest = manifest.clone();
    if let Some(ip) = ip {
        manifest.data["spec"]["clusterIP"] = json!(ip);
    }
    manifest
}
