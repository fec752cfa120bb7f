//! The Secret with which a cluster's servers and the operator authenticate each other.

use gantry_protocol::peer::{Credentials, Secret as PeerSecret};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::common::child;
use super::digest::digest;
use crate::labels;
use crate::resource::RocketCluster;

pub(super) const DIRECTORY: &str = "/etc/gantry/secret";
pub(super) const FILE: &str = "/etc/gantry/secret/secret";

pub fn name(cluster: &RocketCluster) -> String {
    format!("{}-peer-secret", cluster.name())
}

pub fn manifest(cluster: &RocketCluster, secret: &str) -> Secret {
    let body = Secret { type_: Some("Opaque".to_owned()), ..holding([("secret", secret.as_bytes())]) };
    let mut manifest = child(cluster, &name(cluster), &labels::Labels::new(), body);
    manifest.annotations_mut().insert(labels::SECRET_DIGEST.to_owned(), digest(secret));
    manifest
}

pub fn holding<'a>(data: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Secret {
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.to_vec())));
    Secret { data: Some(data.collect()), ..Default::default() }
}

/// The secret in `live`, unless someone edited it or it is an earlier cluster's.
pub fn read(cluster: &RocketCluster, live: &Secret) -> Option<String> {
    let secret = String::from_utf8(value(live, "secret")?).ok()?;
    let is_intact = labels::annotation(&live.metadata, labels::SECRET_DIGEST) == Some(&digest(&secret));
    let is_ours = live.owner_references().iter().all(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref());
    (is_intact && is_ours).then_some(secret)
}

pub fn credentials(cluster: &RocketCluster, secret: &str) -> Credentials {
    Credentials { cluster: cluster.name().to_owned(), secret: PeerSecret::new(secret) }
}

/// One value of any Secret.
pub fn value(live: &Secret, key: &str) -> Option<Vec<u8>> {
    Some(live.data.as_ref()?.get(key)?.0.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(uid: &str) -> RocketCluster {
        let mut cluster = RocketCluster::new("orders", Default::default());
        cluster.metadata.uid = Some(uid.to_owned());
        cluster
    }

    #[test]
    fn an_edited_secret_and_an_earlier_clusters_are_not_believed() {
        let mut live = manifest(&cluster("new"), "abc");
        assert_eq!(read(&cluster("new"), &live).as_deref(), Some("abc"));
        assert_eq!(read(&cluster("newer"), &live), None);
        live.data = holding([("secret", "xyz".as_bytes())]).data;
        assert_eq!(read(&cluster("new"), &live), None);
    }
}
