//! Runs a controller of declared resources on the leader: one task for each cluster that exists or that they name.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use crate::Context;
use crate::kubernetes::{Attempt, Cache, Change, Kind};

/// Gathers a burst of changes into one round.
const PAUSE: Duration = Duration::from_millis(200);

/// A cluster's namespace and name.
pub type Key = (String, String);

/// It is made afresh whenever this replica comes to lead.
pub trait Reconciler: Send + 'static {
    const NAME: &str;
    const KINDS: &[Kind];

    fn new(context: Arc<Context>, key: Key) -> Self;

    /// Does one round, and returns how long to rest if no watch reports a change.
    fn round(&mut self, attempt: &Attempt) -> impl Future<Output = Duration> + Send;
}

pub fn cluster_of(declared: &DynamicObject) -> Option<&str> {
    declared.data["spec"]["cluster"].as_str()
}

/// The resources of one kind that name this cluster.
pub fn declared(cache: &Cache, kind: Kind, (namespace, cluster): &Key) -> Vec<Arc<DynamicObject>> {
    cache.select(kind, |it| it.metadata.namespace.as_ref() == Some(namespace) && cluster_of(it) == Some(cluster))
}

pub struct Tasks<C>(HashMap<Key, (Arc<Notify>, AbortOnDropHandle<()>)>, PhantomData<C>);

impl<C: Reconciler> Tasks<C> {
    pub fn new() -> Self {
        Self(HashMap::new(), PhantomData)
    }

    /// Starts, wakes or ends the tasks that `change` concerns.
    pub fn notice(&mut self, context: &Arc<Context>, change: &Change) {
        let cache = &context.cache;
        let keys = match change {
            Change::Cluster { namespace, name } => HashSet::from([(namespace.clone(), name.clone())]),
            Change::Any => named(cache, C::KINDS).chain(self.0.keys().cloned()).collect(),
        };
        for key in keys {
            let exists = cache.get(Kind::RocketCluster, &key.0, &key.1).is_some();
            if exists || C::KINDS.iter().any(|&kind| !declared(cache, kind, &key).is_empty()) {
                self.0.entry(key).or_insert_with_key(|key| start::<C>(context.clone(), key.clone())).0.notify_one();
            } else {
                self.0.remove(&key);
            }
        }
    }
}

fn named(cache: &Cache, kinds: &[Kind]) -> impl Iterator<Item = Key> {
    let clusters = cache.clusters().into_iter().filter_map(|it| Some((it.namespace()?, it.name_any())));
    let declared = kinds.iter().flat_map(|&kind| cache.select(kind, |_| true));
    clusters.chain(declared.filter_map(|it| Some((it.namespace()?, cluster_of(&it)?.to_owned()))))
}

fn start<C: Reconciler>(context: Arc<Context>, key: Key) -> (Arc<Notify>, AbortOnDropHandle<()>) {
    let span = info_span!("cluster", namespace = key.0, name = key.1, controller = C::NAME);
    let changed = Arc::new(Notify::new());
    (changed.clone(), AbortOnDropHandle::new(tokio::spawn(run::<C>(context, key, changed).instrument(span))))
}

async fn run<C: Reconciler>(context: Arc<Context>, key: Key, changed: Arc<Notify>) {
    context.cache.filled(&key.0).await;
    let mut leading = context.leading.clone();
    while leading.wait_for(|leads| *leads).await.is_ok() {
        let mut controller = C::new(context.clone(), key.clone());
        let work = async {
            loop {
                sleep(PAUSE).await;
                let (start, attempt) = (Instant::now(), Attempt::default());
                let rest = Box::pin(controller.round(&attempt)).await;
                context.reconciles.count(&context.cache, &key, C::NAME, attempt.has_failed(), start.elapsed());
                let _ = timeout(rest, changed.notified()).await;
            }
        };
        tokio::select! {
            () = work => {}
            _ = leading.wait_for(|leads| !leads) => {}
        }
    }
}
