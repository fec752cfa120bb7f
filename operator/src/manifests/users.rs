//! The Secrets of users: the file that members mount, each generated key, and the administrator's.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::ByteString;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{child, labels, name_server};
use crate::kubernetes::Kind;
use crate::resource::RocketCluster;

pub(super) const DIRECTORY: &str = "/etc/gantry/users";
pub const FILE: &str = "plain_acl.yml";
pub const SECRET_KEY: &str = "secretKey";
/// No RocketUser's access key can have a colon.
pub const ADMIN_ACCESS_KEY: &str = "gantry:admin";

pub fn file_name(cluster: &RocketCluster) -> String {
    format!("{}-users", cluster.name())
}

pub fn file(cluster: &RocketCluster, text: &str) -> DynamicObject {
    let body = json!({"data": {FILE: ByteString(text.into())}});
    let mut secret = child(cluster, Kind::Secret, &file_name(cluster), &labels::Labels::new(), body).object;
    // A plain digest of the keys would let a guess be checked.
    secret.metadata.annotations = None;
    secret
}

pub fn credentials_name(user: &DynamicObject) -> String {
    format!("{}-credentials", user.name_any())
}

/// It goes with the user. The cluster's label brings it into the cache.
pub fn credentials(user: &DynamicObject, cluster: &str, access_key: &str, secret_key: &[u8]) -> DynamicObject {
    let data = json!({"accessKey": ByteString(access_key.into()), SECRET_KEY: ByteString(secret_key.into())});
    let mut secret = Kind::Secret.object(&credentials_name(user), json!({"data": data}));
    let labels = [(labels::CLUSTER, cluster), (labels::COMPONENT, "user"), ("app.kubernetes.io/managed-by", "gantry")];
    secret.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    secret.owner_references_mut().extend(user.controller_owner_ref(&Kind::RocketUser.resource()));
    secret
}

pub fn admin_name(cluster: &RocketCluster) -> String {
    format!("{}-admin", cluster.name())
}

/// All that a client needs. It stays or goes with the volume claims, so a cluster that is applied again has its old key.
pub fn admin(cluster: &RocketCluster, secret_key: &[u8], name_server_ip: Option<IpAddr>) -> DynamicObject {
    let mut data = json!({
        "accessKey": ByteString(ADMIN_ACCESS_KEY.into()),
        SECRET_KEY: ByteString(secret_key.into()),
        "nameServerAddress": ByteString(name_server::client_address(cluster).into()),
    });
    if let Some(ip) = name_server_ip {
        data["nameServerIPAddress"] = json!(ByteString(SocketAddr::new(ip, name_server::PORT).to_string().into()));
    }
    let mut secret = Kind::Secret.object(&admin_name(cluster), json!({"data": data}));
    secret.metadata.labels = Some(labels::retained(cluster, &labels::Labels::new()));
    secret
}
