//! The administrator that every cluster with auth has, whose key is generated into a Secret.

use gantry_access::Account;
use kube::api::DynamicObject;

use super::file::KnownKeys;
use super::keys;
use super::store::{self, NotStored};
use crate::cluster::objects::Objects;
use crate::kubernetes::{Attempt, Kind, Namespace};
use crate::manifests::users::{self, ADMIN_ACCESS_KEY};
use crate::manifests::{name_server, secret};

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
    let wanted = |live: Option<&DynamicObject>| users::admin(cluster, &keys::kept_or_generated(live), ip);
    match store::ensure(api, &name, objects.get(Kind::Secret, &name).as_deref(), wanted).await {
        Ok(stored) => Ok(account_in(&stored)),
        Err(NotStored::Foreign(_) | NotStored::Leaving(_)) => Ok(None),
        Err(NotStored::Api(error)) => {
            attempt.note(&error);
            known.get(ADMIN_ACCESS_KEY).map(|key| with_key(key)).ok_or(Unknown)
        }
    }
}

/// The account that the administrator's Secret describes, unless an edit has spoilt its key.
pub fn account_in(live: &DynamicObject) -> Option<Account> {
    with_key(&String::from_utf8(secret::value(live, users::SECRET_KEY)?).ok()?)
}

fn with_key(secret_key: &str) -> Option<Account> {
    let account = Account { admin: true, ..Account::new(ADMIN_ACCESS_KEY, secret_key) };
    account.check().is_ok().then_some(account)
}
