//! The work on one RocketCluster, in three tasks.
//!
//! [`steering`] runs on every replica. It only reads the cache, so nothing can hold up the plans that it gives to
//! the groups' controllers. [`reconcile`] follows it on the leader, and does the writing. [`listeners`] repeats each move
//! of a group's address on the Services for outside clients.

mod access;
mod addresses;
mod children;
mod claim_notes;
mod claims;
mod endpoints;
mod home;
pub mod in_use;
mod layout;
mod listeners;
mod mounts;
pub mod objects;
mod orders;
mod placement;
mod reach;
mod reconcile;
mod removal;
mod rollout;
mod routes;
mod status;
mod steering;

use std::collections::BTreeMap;
use std::sync::Arc;

use gantry_controller::GroupView;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, info_span};

use crate::Context;
use crate::kubernetes::{Events, Namespace};
use crate::manifests::Group;
use crate::resource::RocketCluster;

/// One cluster's tasks and controllers, which end when this is dropped.
pub struct Worker {
    resource: watch::Sender<Arc<DynamicObject>>,
    _stop: DropGuard,
}

/// What steering last saw.
struct Observation {
    /// With the config that is in use, and filled in.
    cluster: RocketCluster,
    /// Why the spec's own config is not.
    bad_config: Option<String>,
    /// Those of the spec that would expose a cluster without auth unasked.
    withheld_listeners: Vec<String>,
    layout: Vec<Group>,
    /// The last intact secret, which running pods hold even when their Secret is gone.
    secret: Option<String>,
    /// Of the groups that have a controller.
    views: BTreeMap<String, GroupView>,
}

impl Observation {
    /// The groups that have a controller.
    fn groups(&self) -> impl Iterator<Item = (&Group, &GroupView)> {
        self.layout.iter().filter_map(|group| Some((group, self.views.get(&group.name)?)))
    }
}

impl Worker {
    pub fn start(context: Arc<Context>, resource: Arc<DynamicObject>, stop: CancellationToken) -> Self {
        let namespace = resource.namespace().unwrap_or_default();
        let span = info_span!("cluster", namespace, name = resource.name_any());
        let api = Namespace::new(context.client.clone(), &namespace);
        let regarding = RocketCluster { metadata: resource.metadata.clone(), spec: Default::default(), status: None };
        let events = Events::new(api.clone(), regarding.object_ref(&()), &context.options.identity);

        let (resource, resources) = watch::channel(resource);
        let (publish, observations) = watch::channel(None);
        let steer = steering::run(context.cache.clone(), api.clone(), events.clone(), resources, publish, stop.clone());
        let follow = listeners::run(context.clone(), api.clone(), observations.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(follow).instrument(span.clone()));
        let reconcile = reconcile::run(context, api, events, observations);
        tokio::spawn(stop.clone().run_until_cancelled_owned(steer).instrument(span.clone()));
        tokio::spawn(stop.clone().run_until_cancelled_owned(reconcile).instrument(span));
        Self { resource, _stop: stop.drop_guard() }
    }

    /// False for a successor of the same name.
    pub fn serves(&self, resource: &DynamicObject) -> bool {
        self.resource.borrow().metadata.uid == resource.metadata.uid
    }

    /// Has the cluster looked at again, since the resource or one of its objects changed.
    pub fn update(&self, resource: Arc<DynamicObject>) {
        self.resource.send_replace(resource);
    }
}
