//! The kinds of object that the operator handles, and their form on the wire.
//!
//! Kubernetes' own kinds are typed everywhere but in transit. They travel as [`DynamicObject`]s, so that the client
//! and the watcher are compiled once and not for every kind. Custom resources stay dynamic in the cache too, because
//! one that a newer CRD let in may not parse, and must not hold up the others.

use std::fmt;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, TypeMeta};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::resource::{RocketCluster, RocketConsumerGroup, RocketTopic, RocketUser};

/// An object of one of Kubernetes' own kinds.
pub trait Object:
    Resource<DynamicType = ()> + Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const KIND: Kind;

    /// This object, with a name.
    fn named(mut self, name: &str) -> Self {
        self.meta_mut().name = Some(name.to_owned());
        self
    }
}

macro_rules! kinds {
    (built_in: $($built_in:ident),*; custom: $($custom:ident),*;) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($built_in,)*
            $($custom,)*
        }

        impl Kind {
            pub fn resource(self) -> ApiResource {
                match self {
                    $(Self::$built_in => ApiResource::erase::<$built_in>(&()),)*
                    $(Self::$custom => ApiResource::erase::<$custom>(&()),)*
                }
            }
        }

        $(impl Object for $built_in {
            const KIND: Kind = Kind::$built_in;
        })*
    };
}

kinds! {
    built_in: ConfigMap, Deployment, EndpointSlice, Event, Lease, NetworkPolicy, PersistentVolumeClaim, Pod,
        PodDisruptionBudget, Secret, Service, StatefulSet;
    custom: RocketCluster, RocketConsumerGroup, RocketTopic, RocketUser;
}

impl Kind {
    /// Whether users write it, and name its cluster in its spec.
    pub fn is_declared(self) -> bool {
        matches!(self, Self::RocketConsumerGroup | Self::RocketTopic | Self::RocketUser)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// The object as it is sent, compared and digested.
pub(super) fn to_json<K: Object>(object: &K) -> Value {
    let mut json = json!(object);
    // k8s-openapi writes a type into each claim template. That would change the digest of every existing StatefulSet.
    let templates = json.pointer_mut("/spec/volumeClaimTemplates").and_then(Value::as_array_mut);
    for template in templates.into_iter().flatten().filter_map(Value::as_object_mut) {
        template.retain(|field, _| field != "apiVersion" && field != "kind");
    }
    json
}

pub fn to_dynamic<K: Object>(object: &K) -> DynamicObject {
    let mut data = to_json(object);
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|field, _| !["apiVersion", "kind", "metadata"].contains(&field.as_str()));
    }
    let types = Some(TypeMeta::resource::<K>());
    DynamicObject { types, metadata: object.meta().clone(), data }
}
