//! Checks the Secrets that pods mount. A pod cannot start without them, so until they are right none is replaced.

use k8s_openapi::api::core::v1::Secret;

use super::children::NotApplied;
use super::objects::Objects;
use crate::kubernetes::drift::{self, Ownership};
use crate::kubernetes::{Kind, Namespace};
use crate::manifests::{secret, users};
use crate::resource::TlsSpec;

pub async fn check(api: &Namespace, objects: Objects<'_>) -> Result<(), NotApplied> {
    let cluster = objects.cluster;
    if let Some(tls) = &cluster.spec.tls {
        // It has no label of ours, so it is not in the cache.
        let live = api.get::<Secret>(&tls.secret_name).await?;
        if let Some(problem) = problem(tls, live.as_ref()) {
            return Err(NotApplied::BadTlsSecret(tls.secret_name.clone(), problem));
        }
    }
    if cluster.spec.auth.is_on() {
        let (name, empty) = (users::file_name(cluster), users::file(cluster, ""));
        let ownership = match objects.get::<Secret>(&name) {
            Some(cached) => Some(drift::ownership(&*cached, &empty)),
            None => api.get::<Secret>(&name).await?.map(|live| drift::ownership(&live, &empty)),
        };
        match ownership {
            Some(Ownership::Ours) => {}
            Some(Ownership::Foreign) => return Err(NotApplied::NameTaken(Kind::Secret, name)),
            Some(Ownership::Terminating) => return Err(NotApplied::Terminating(Kind::Secret, name)),
            None => return Err(NotApplied::NoUsersYet(name)),
        }
    }
    Ok(())
}

fn problem(tls: &TlsSpec, live: Option<&Secret>) -> Option<String> {
    let Some(live) = live else { return Some("does not exist".to_owned()) };
    tls.files().iter().find_map(|&file| {
        let kind = if file == TlsSpec::KEY { "PRIVATE KEY" } else { "CERTIFICATE" };
        match secret::value(live, file) {
            None => Some(format!("has no {file}")),
            Some(pem) if !String::from_utf8_lossy(&pem).contains(&format!("{kind}-----")) => {
                Some(format!("has no PEM {} in {file}", kind.to_lowercase()))
            }
            Some(_) => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tls_secret_needs_just_the_files_that_servers_read() {
        let of = |client_auth: &str, key: &str| {
            let tls = serde_json::from_value(json!({"secretName": "tls", "clientAuth": client_auth})).unwrap();
            let files = [("tls.crt", "-----BEGIN CERTIFICATE-----".as_bytes()), ("tls.key", key.as_bytes())];
            problem(&tls, Some(&secret::holding(files)))
        };
        assert_eq!(of("None", "-----BEGIN EC PRIVATE KEY-----"), None);
        assert_eq!(of("None", "").unwrap(), "has no PEM private key in tls.key");
        assert_eq!(of("Optional", "-----BEGIN PRIVATE KEY-----").unwrap(), "has no ca.crt");
    }
}
