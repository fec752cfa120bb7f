//! A copy of every RocketCluster and of the objects labelled as theirs, kept fresh by watches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{Stream, StreamExt, future, stream};
use kube::api::DynamicObject;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::Kind;
use super::api::with_root_cause;
use crate::manifests::labels;
use crate::{metrics, rounds};

const WATCHED: &[Kind] = &[
    Kind::RocketCluster,
    Kind::RocketConsumerGroup,
    Kind::RocketTopic,
    Kind::RocketUser,
    Kind::ConfigMap,
    Kind::Deployment,
    Kind::EndpointSlice,
    Kind::NetworkPolicy,
    Kind::PersistentVolumeClaim,
    Kind::Pod,
    Kind::PodDisruptionBudget,
    Kind::Secret,
    Kind::Service,
    Kind::StatefulSet,
];

/// Bounds how long a watch whose connection died in silence goes unnoticed.
const WATCH_SECONDS: u32 = 60;
/// A page is parsed whole before any of it is slimmed.
const PAGE_OBJECTS: u32 = 20;

/// Whose objects changed in the cache.
pub enum Change {
    Cluster {
        namespace: String,
        name: String,
    },
    /// A watch listed its kind afresh.
    Any,
}

#[derive(Clone)]
pub struct Cache(Arc<[Scope]>);

/// The objects of one namespace, or of all. One that cannot be listed, as when it is deleted, holds up no other.
struct Scope {
    namespace: Option<String>,
    stores: HashMap<Kind, Store<DynamicObject>>,
}

impl Scope {
    async fn filled(&self) {
        for store in self.stores.values() {
            if store.wait_until_ready().await.is_err() {
                return future::pending().await;
            }
        }
    }
}

impl Cache {
    /// The cache, and the stream that fills it for as long as it is polled. No `namespaces` means all.
    pub fn watch(client: &Client, namespaces: &BTreeSet<String>) -> (Self, impl Stream<Item = Change> + Unpin + use<>) {
        let mut changes = stream::SelectAll::new();
        let scope = |namespace: Option<String>| {
            let store = |&kind: &Kind| {
                let api = match &namespace {
                    Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
                    None => Api::all_with(client.clone(), &kind.resource()),
                };
                let writer = Writer::new(kind.resource());
                let store = writer.as_reader();
                changes.push(watch_kind(api, kind, writer).boxed());
                (kind, store)
            };
            Scope { stores: WATCHED.iter().map(store).collect(), namespace }
        };
        let scopes = namespaces.iter().cloned().map(Some).chain(namespaces.is_empty().then_some(None)).map(scope);
        (Self(scopes.collect()), changes)
    }

    /// Waits until every kind has been listed in this namespace. Before that, an object that is missing here may exist.
    pub async fn filled(&self, namespace: &str) {
        match self.scope(namespace) {
            Some(scope) => scope.filled().await,
            None => future::pending().await,
        }
    }

    /// Waits until some namespace is [`filled`](Self::filled).
    pub async fn any_filled(&self) {
        future::select_all(self.0.iter().map(|scope| Box::pin(scope.filled()))).await;
    }

    fn scope(&self, namespace: &str) -> Option<&Scope> {
        self.0.iter().find(|scope| scope.namespace.as_deref().is_none_or(|name| name == namespace))
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<DynamicObject>> {
        self.scope(namespace)?.stores.get(&kind)?.get(&ObjectRef::new_with(name, kind.resource()).within(namespace))
    }

    pub fn clusters(&self) -> Vec<Arc<DynamicObject>> {
        self.select(Kind::RocketCluster, |_| true)
    }

    /// The objects of one kind that are labelled as this cluster's, by name.
    pub fn of_cluster(&self, kind: Kind, namespace: &str, cluster: &str) -> Vec<Arc<DynamicObject>> {
        self.select(kind, |object| {
            object.metadata.namespace.as_deref() == Some(namespace)
                && labels::get(object, labels::CLUSTER) == Some(cluster)
        })
    }

    /// The objects of one kind that are `wanted`, by name.
    pub fn select(&self, kind: Kind, wanted: impl Fn(&DynamicObject) -> bool) -> Vec<Arc<DynamicObject>> {
        let mut objects: Vec<_> = self.0.iter().flat_map(|scope| scope.stores[&kind].state_filter(&wanted)).collect();
        objects.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        objects
    }
}

fn watch_kind(api: Api<DynamicObject>, kind: Kind, writer: Writer<DynamicObject>) -> impl Stream<Item = Change> {
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_OBJECTS);
    if kind != Kind::RocketCluster && !kind.is_declared() {
        config = config.labels(labels::CLUSTER);
    }
    let mut last_error = None;
    let events = watcher(api, config).default_backoff();
    events.modify(move |object| slim(kind, object)).reflect(writer).filter_map(move |event| {
        future::ready(match event {
            Ok(event) => change(kind, event).inspect(|_| last_error = None),
            Err(error) => {
                metrics::count_request("watch", kind, "error");
                let error = with_root_cause(&error);
                if last_error.replace(error.clone()).as_ref() != Some(&error) {
                    warn!(%kind, error, "a watch failed, and is tried again until it works");
                }
                None
            }
        })
    })
}

/// Drops the bulk that nothing reads. A cached object is therefore never written back.
fn slim(kind: Kind, object: &mut DynamicObject) {
    for entry in object.metadata.managed_fields.iter_mut().flatten() {
        let owned = entry.fields_v1.iter_mut().filter_map(|fields| fields.0.as_object_mut());
        owned.flat_map(|fields| fields.values_mut()).for_each(|below| *below = Value::Null);
    }
    match kind {
        Kind::Pod => {
            object.metadata.managed_fields = None;
            object.data["spec"] = json!({"nodeName": object.data["spec"]["nodeName"].take()});
        }
        Kind::PersistentVolumeClaim => {
            object.metadata.managed_fields = None;
            object.data["spec"] = json!({"resources": object.data["spec"]["resources"].take()});
        }
        _ => {}
    }
}

fn change(kind: Kind, event: watcher::Event<DynamicObject>) -> Option<Change> {
    match event {
        watcher::Event::Apply(object) | watcher::Event::Delete(object) => {
            let name = match kind {
                Kind::RocketCluster => object.name_any(),
                _ if kind.is_declared() => rounds::cluster_of(&object)?.to_owned(),
                _ => labels::get(&object, labels::CLUSTER)?.to_owned(),
            };
            Some(Change::Cluster { namespace: object.namespace()?, name })
        }
        watcher::Event::InitDone => {
            metrics::count_request("watch", kind, "success");
            Some(Change::Any)
        }
        watcher::Event::Init | watcher::Event::InitApply(_) => None,
    }
}
