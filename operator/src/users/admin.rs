//! The administrator that every cluster with auth has, whose key is generated into a Secret.

use gantry_access::Account;
use k8s_openapi::api::core::v1::Secret;

use super::file::KnownKeys;
use super::keys;
use super::store::{self, NotStored};
use crate::cluster::objects::Objects;
use crate::kubernetes::{Attempt, Namespace};
use crate::manifests::name_server;
use crate::manifests::users::{self, ADMIN_ACCESS_KEY};

/// The API server did not say what the key is, and none is in force.
pub struct Unknown;

/// `None` if its Secret belongs to something else or holds no usable key.
pub async fn account(
    api: &Namespace,
    objects: Objects<'_>,
    known: &KnownKeys,
    attempt: &Attempt,
) -> Result<Option<Account>, Unknown> {
    let (cluster, name) = (objects.cluster, users::admin_name(objects.cluster));
    let ip = objects.service_ip(&name_server::name(cluster));
    let wanted = |live: Option<&Secret>| users::admin(cluster, &keys::kept_or_generated(live), ip);
    match store::ensure(api, &name, objects.get::<Secret>(&name).as_deref(), wanted).await {
        Ok(stored) => Ok(users::admin_account_in(&stored)),
        Err(NotStored::Foreign(_) | NotStored::Terminating(_)) => Ok(None),
        Err(NotStored::Api(error)) => {
            attempt.note(&error);
            known.get(ADMIN_ACCESS_KEY).map(|key| users::admin_account(key)).ok_or(Unknown)
        }
    }
}
