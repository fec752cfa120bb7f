//! The leader's work on one cluster: manifests, orders, rollouts, removals, role labels and status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gantry_protocol::peer::Secret;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::addresses::Addresses;
use super::children::{Children, NotApplied};
use super::objects::Objects;
use super::reach::Reach;
use super::rollout::{Goal, Rollout};
use super::routes::{RouteCheck, Routes};
use super::status::{self, Unfinished};
use super::{Observation, access, claim_notes, claims, endpoints, mounts, orders, placement, removal};
use crate::Context;
use crate::kubernetes::{ApiError, Attempt, Events, Kind, Namespace};
use crate::manifests::{self, Group, Runtime, labels, name_server, secret};
use crate::resource::{ClusterStatus, RocketCluster};

/// Gathers a burst of changes into one round.
const PAUSE: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// How often a change that is under way is looked at, since not all that it waits for is watched.
const POLL: Duration = Duration::from_secs(2);
/// How often Services are tried while Ready waits for nothing else.
const REACH_POLL: Duration = Duration::from_millis(200);
/// No watch covers the TLS Secret.
const TLS_POLL: Duration = Duration::from_secs(10);

pub async fn run(
    context: Arc<Context>,
    api: Namespace,
    events: Events,
    mut observations: watch::Receiver<Option<Arc<Observation>>>,
) {
    let mut leading = context.leading.clone();
    let children = Children::new(api.clone(), events.clone());
    let rollout = Rollout::new(api.clone(), events.clone());
    let (addresses, routes, reach) = Default::default();
    let mut reconciler = Reconciler { context, api, events, children, rollout, addresses, routes, reach };
    let (mut retry, mut rest, mut is_first) = (None, None, true);
    loop {
        let changed = tokio::select! {
            changed = observations.changed() => changed,
            changed = leading.changed() => changed,
            () = sleep(rest.unwrap_or_default()), if rest.is_some() => Ok(()),
        };
        if changed.is_err() {
            return;
        }
        let Some(observation) = observations.borrow_and_update().clone() else { continue };
        // A follower keeps up too, so that it knows the address of a Service that is deleted before it leads.
        let objects = Objects { cache: &reconciler.context.cache, cluster: &observation.cluster };
        reconciler.addresses.observe(objects, &observation.layout);
        if std::mem::take(&mut is_first) || !*leading.borrow() {
            reconciler.reach.learn_from_status(objects);
        }
        let outcome = tokio::select! {
            biased;
            _ = leading.wait_for(|leads| !leads) => Outcome::AtRest,
            outcome = reconciler.counted_round(&observation) => outcome,
        };
        let backed_off = retry.map_or(FIRST_RETRY, |last: Duration| 2 * last);
        retry = match outcome {
            Outcome::AtRest => None,
            Outcome::Reaching => Some(REACH_POLL),
            Outcome::UnderWay => Some(backed_off.min(POLL)),
            Outcome::Failed => Some(backed_off.min(LAST_RETRY)),
        };
        rest = retry.or(observation.cluster.spec.tls.as_ref().map(|_| TLS_POLL));
        sleep(PAUSE).await;
    }
}

/// Whether a round must be repeated even if no watch reports a change.
enum Outcome {
    AtRest,
    Reaching,
    UnderWay,
    Failed,
}

struct Reconciler {
    context: Arc<Context>,
    api: Namespace,
    events: Events,
    children: Children,
    rollout: Rollout,
    addresses: Addresses,
    routes: RouteCheck,
    reach: Reach,
}

impl Reconciler {
    async fn counted_round(&mut self, seen: &Observation) -> Outcome {
        let (start, attempt) = (Instant::now(), Attempt::default());
        let outcome = self.round(seen, &attempt).await;
        let key = (seen.cluster.namespace().unwrap_or_default(), seen.cluster.name_any());
        self.context.reconciles.count(&self.context.cache, &key, "cluster", attempt.has_failed(), start.elapsed());
        outcome
    }

    async fn round(&mut self, seen: &Observation, attempt: &Attempt) -> Outcome {
        let (context, Observation { cluster, layout, views, .. }) = (self.context.clone(), seen);
        let objects = Objects { cache: &context.cache, cluster };
        let kept_image = cluster.status.as_ref().and_then(|status| status.image.as_ref());
        let image = cluster.spec.image.as_ref().or(kept_image).unwrap_or(&context.options.default_image);

        let has_no_stale_ip = attempt.check(endpoints::withdraw_stale(&self.api, objects, layout).await).is_some();
        let has_owners = attempt.check(claims::correct_owners(&self.api, objects).await).is_some();

        // A new cluster does not start without the settings that its user wrote.
        let is_held = seen.bad_config.is_some() && objects.get(Kind::Deployment, &name_server::name(cluster)).is_none();
        let is_active = !is_held && !cluster.spec.paused;
        let failure = if is_active { self.apply(objects, image, seen).await.err() } else { None };
        if let Some(NotApplied::Api(error)) = &failure {
            attempt.note(error);
            if error.lost_race() {
                return Outcome::Failed;
            }
        }
        let mut is_done = has_no_stale_ip && has_owners && failure.is_none();
        is_done &= attempt.check(orders::advance(&self.api, &self.events, seen).await).is_some();
        is_done &= attempt.check(claim_notes::write(&self.api, objects).await).is_some();
        // A controller that has just started would report a healthy group as having no master.
        if !views.values().all(|view| view.known) {
            return if is_done { Outcome::AtRest } else { Outcome::Failed };
        }
        is_done &= attempt.check(self.label_roles(objects, seen).await).is_some();
        endpoints::restore(&self.api, &self.events, objects, seen).await;

        let Some(remaining) = attempt.check(removal::advance(&self.api, &self.events, objects, seen).await) else {
            return Outcome::Failed;
        };
        let may_change = is_active && failure.is_none();
        let unfinished = if may_change { self.change(objects, image, seen, &remaining).await } else { Ok(None) };
        let (unfinished, failure) = match unfinished.inspect_err(|error| attempt.note(error)) {
            Ok(unfinished) => (unfinished, failure),
            Err(error) if error.lost_race() => return Outcome::Failed,
            Err(error) => (None, Some(error.into())),
        };
        is_done &= failure.is_none();

        let credentials = seen.secret.as_ref().map(|secret| secret::credentials(cluster, secret));
        let routes = self.routes.run(objects, layout, credentials.as_ref()).await;
        let routes = self.reach.confirm(routes, objects, layout, views, credentials.as_ref()).await;
        let problem = seen.bad_config.clone().map(NotApplied::InvalidConfig).or(failure);
        let problem = problem.or(seen.withheld_listeners.first().cloned().map(NotApplied::AnonymousListener));
        let problem = problem.or(cluster.spec.paused.then_some(NotApplied::Paused));
        let found = status::Findings {
            image,
            name_server_ip: self.addresses.last(&name_server::name(cluster)),
            layout,
            views,
            remaining: &remaining,
            routes: &routes,
            shared_nodes: &placement::shared_nodes(objects, layout),
            access: &access::of(objects),
            problem: problem.as_ref(),
            unfinished: unfinished.as_ref(),
        };
        let mut status = status::build(cluster, &found, SystemTime::now());
        status.listeners = super::listeners::status(objects, layout);
        is_done &= attempt.check(self.write_status(cluster, status).await).is_some();
        match unfinished {
            _ if !attempt.has_failed() && matches!(routes, Routes::Unreachable { .. } | Routes::Settling) => {
                Outcome::Reaching
            }
            _ if !is_done || routes != Routes::Complete => Outcome::Failed,
            Some(Unfinished { reason: "ResizeRefused", .. }) => Outcome::Failed,
            Some(Unfinished { is_change: true, .. }) => Outcome::UnderWay,
            _ => Outcome::AtRest,
        }
    }

    /// Takes a step in each change that needs more than new manifests, and returns the foremost that is unfinished.
    async fn change(
        &mut self,
        objects: Objects<'_>,
        image: &str,
        seen: &Observation,
        remaining: &BTreeMap<String, String>,
    ) -> Result<Option<Unfinished>, ApiError> {
        claims::tend(&self.api, &self.events, objects).await?;
        removal::sweep(&self.api, &self.events, objects, &seen.layout).await?;
        let goal = Goal { groups: &seen.layout, revision: &manifests::revision(objects.cluster, image) };
        let rolling = self.rollout.advance(objects, &goal, &seen.views).await?;
        let growing = claims::grow(&self.api, objects).await;
        let draining = removal::unfinished(objects, remaining, &routed(objects, &seen.layout));
        Ok([rolling, draining, growing].into_iter().flatten().min_by_key(|unfinished| !unfinished.is_change))
    }

    /// Applies all that it can, and returns the first failure.
    async fn apply(&mut self, objects: Objects<'_>, image: &str, seen: &Observation) -> Result<(), NotApplied> {
        let (cluster, groups) = (objects.cluster, &seen.layout);
        let secret = self.current_secret(objects, seen.secret.clone()).await?;
        // Pods must not be given a secret that has not been stored.
        self.children.ensure(objects, secret::manifest(cluster, &secret), None).await?;
        let mut outcome = mounts::check(&self.api, objects).await;
        let options = &self.context.options;
        let runtime = Runtime {
            image,
            secret: &secret,
            groups,
            routed: &routed(objects, groups),
            loosely_spread: &placement::loosely_spread(objects, groups),
            operator_namespace: options.pod_namespace.as_deref().unwrap_or(self.context.client.default_namespace()),
            has_scrape_annotations: !options.no_scrape_annotations,
        };
        let mut manifests = manifests::all(cluster, &runtime);
        manifests.retain(|manifest| outcome.is_ok() || !matches!(manifest.kind, Kind::StatefulSet | Kind::Deployment));
        let policies = manifests.iter().filter(|manifest| manifest.kind == Kind::NetworkPolicy);
        let policies: Vec<_> = policies.map(|manifest| manifest.object.name_any()).collect();
        for manifest in manifests {
            let old_ip = self.addresses.last(&manifest.object.name_any()).filter(|_| manifest.kind == Kind::Service);
            outcome = outcome.and(self.children.ensure(objects, manifest, old_ip).await);
        }
        self.remove_policies(objects, &policies).await?;
        outcome?;
        Ok(self.replace_locked_out_members(objects, &secret).await?)
    }

    async fn remove_policies(&self, objects: Objects<'_>, except: &[String]) -> Result<(), ApiError> {
        let (cluster, kind) = (objects.cluster, Kind::NetworkPolicy);
        for policy in objects.labelled(kind, labels::CLUSTER, cluster.name()) {
            if !except.contains(&policy.name_any())
                && policy.metadata.deletion_timestamp.is_none()
                && policy.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
            {
                self.api.delete(kind, &policy).await?;
                self.events.normal("Deleted", &format!("deleted {kind} {}", policy.name_any())).await;
            }
        }
        Ok(())
    }

    /// The secret in the Secret; if that is gone or edited, the one that was there; failing that, a new one.
    async fn current_secret(&self, objects: Objects<'_>, remembered: Option<String>) -> Result<String, ApiError> {
        let (cluster, name) = (objects.cluster, secret::name(objects.cluster));
        if let Some(cached) = objects.get(Kind::Secret, &name).and_then(|cached| secret::read(cluster, &cached)) {
            return Ok(cached);
        }
        let stored = self.api.get(Kind::Secret, &name).await?.and_then(|live| secret::read(cluster, &live));
        Ok(stored.or(remembered).unwrap_or_else(Secret::generate_text))
    }

    /// Members with an old secret cannot talk to those with the new one, so a rolling update would never end.
    async fn replace_locked_out_members(&self, objects: Objects<'_>, secret: &str) -> Result<(), ApiError> {
        let digest = manifests::digest(secret);
        for pod in objects.labelled(Kind::Pod, labels::COMPONENT, "broker") {
            let is_locked_out = labels::annotation(&pod, labels::SECRET_DIGEST).is_some_and(|its| its != digest);
            if is_locked_out && pod.metadata.deletion_timestamp.is_none() {
                match self.api.delete(Kind::Pod, &pod).await {
                    Err(error) if error.lost_race() => continue,
                    deleted => deleted?,
                }
                let note = format!("replacing {}, which started with another secret", pod.name_any());
                self.events.warning("SecretChanged", &note).await;
            }
        }
        Ok(())
    }

    async fn label_roles(&self, objects: Objects<'_>, seen: &Observation) -> Result<(), ApiError> {
        for (group, view) in seen.groups() {
            for member in group.member_names(objects.cluster) {
                let role = if view.master.as_ref() == Some(&member) { "master" } else { "slave" };
                if objects.get(Kind::Pod, &member).is_some_and(|pod| labels::get(&pod, labels::ROLE) != Some(role)) {
                    self.api.merge(Kind::Pod, &member, json!({"metadata": {"labels": {labels::ROLE: role}}})).await?;
                }
            }
        }
        Ok(())
    }

    async fn write_status(&self, cluster: &RocketCluster, status: ClusterStatus) -> Result<(), ApiError> {
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let mut object = Kind::RocketCluster.object(cluster.name(), json!({"status": status}));
        // Written only over the status that it was compared with, so each change is announced once.
        object.metadata.resource_version = cluster.resource_version();
        self.api.apply_status(Kind::RocketCluster, &object).await?;
        for (condition, is_bad) in status::news(cluster.status.as_ref(), &status) {
            if is_bad {
                self.events.warning(&condition.reason, &condition.message).await;
            } else {
                self.events.normal(&condition.reason, &condition.message).await;
            }
        }
        Ok(())
    }
}

/// The groups that may register with name servers: those of the layout, and retired ones that have not stopped yet.
fn routed(objects: Objects<'_>, layout: &[Group]) -> Vec<String> {
    let pods = objects.labelled(Kind::Pod, labels::COMPONENT, "broker");
    let running = pods.iter().filter_map(|pod| labels::get(pod, labels::GROUP));
    let names: BTreeSet<_> = layout.iter().map(|group| group.name.as_str()).chain(running).collect();
    names.into_iter().map(str::to_owned).collect()
}
