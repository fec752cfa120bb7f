//! The leader's work on one cluster: manifests, orders, rollouts, removals, role labels and status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gantry_protocol::peer::Secret as PeerSecret;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::sleep;

use super::addresses::Addresses;
use super::archive::ArchivePoll;
use super::children::{Children, NotApplied};
use super::objects::Objects;
use super::observation::Observation;
use super::replacement::{self, Replacement};
use super::rollout::{Goal, Rollout};
use super::routes::{RouteCheck, RouteCoverage};
use super::service_check::ServiceCheck;
use super::status::{self, Unfinished};
use super::{access, claim_annotations, claims, endpoints, image_check, mounts, orders, placement, removal};
use crate::context::Context;
use crate::kubernetes::{ApiError, Attempt, Events, Kind, MetadataPatch, Namespace};
use crate::labels;
use crate::manifests::{self, DeployedGroup, Inputs, Manifest, name_server, secret};
use crate::resource::{ClusterStatus, RocketCluster};

/// Gathers a burst of changes into one round.
const DEBOUNCE: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// How often a change that is under way is looked at, since not all that it waits for is watched.
const POLL: Duration = Duration::from_secs(2);
/// How often Services are tried while Ready waits for nothing else.
const SERVICE_POLL: Duration = Duration::from_millis(200);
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
    let (addresses, routes, services, replacement, archive) = Default::default();
    let mut reconciler = ClusterReconciler {
        context,
        api,
        events,
        children,
        rollout,
        addresses,
        routes,
        services,
        replacement,
        archive,
    };
    let (mut retry, mut requeue_after, mut is_first) = (None, None, true);
    loop {
        let changed = tokio::select! {
            changed = observations.changed() => changed,
            changed = leading.changed() => changed,
            () = sleep(requeue_after.unwrap_or_default()), if requeue_after.is_some() => Ok(()),
        };
        if changed.is_err() {
            return;
        }
        let Some(observation) = observations.borrow_and_update().clone() else { continue };
        // A follower keeps up too, so that it knows the address of a Service that is deleted before it leads.
        let objects = Objects { cache: &reconciler.context.cache, cluster: &observation.cluster };
        reconciler.addresses.observe(objects, &observation.layout);
        if std::mem::take(&mut is_first) || !*leading.borrow() {
            reconciler.services.learn_from_status(objects);
        }
        let outcome = tokio::select! {
            biased;
            _ = leading.wait_for(|leads| !leads) => RoundOutcome::Done,
            outcome = reconciler.reconcile_and_count(&observation) => outcome,
        };
        let backed_off = retry.map_or(FIRST_RETRY, |last: Duration| 2 * last);
        retry = match outcome {
            RoundOutcome::Done => None,
            RoundOutcome::AwaitingServices => Some(SERVICE_POLL),
            RoundOutcome::UnderWay => Some(backed_off.min(POLL)),
            RoundOutcome::Failed => Some(backed_off.min(LAST_RETRY)),
        };
        requeue_after = retry.or(observation.cluster.spec.tls.as_ref().map(|_| TLS_POLL));
        requeue_after = requeue_after.into_iter().chain(ArchivePoll::interval(&observation.cluster)).min();
        sleep(DEBOUNCE).await;
    }
}

/// Whether a round must be repeated even if no watch reports a change.
enum RoundOutcome {
    Done,
    AwaitingServices,
    UnderWay,
    Failed,
}

struct ClusterReconciler {
    context: Arc<Context>,
    api: Namespace,
    events: Events,
    children: Children,
    rollout: Rollout,
    addresses: Addresses,
    routes: RouteCheck,
    services: ServiceCheck,
    replacement: Replacement,
    archive: ArchivePoll,
}

impl ClusterReconciler {
    async fn reconcile_and_count(&mut self, seen: &Observation) -> RoundOutcome {
        let (start, attempt) = (Instant::now(), Attempt::default());
        let outcome = Box::pin(self.reconcile(seen, &attempt)).await;
        let key = (seen.cluster.namespace().unwrap_or_default(), seen.cluster.name_any());
        self.context.stats.record(&self.context.cache, &key, "cluster", attempt.has_failed(), start.elapsed());
        outcome
    }

    async fn reconcile(&mut self, seen: &Observation, attempt: &Attempt) -> RoundOutcome {
        let (context, Observation { cluster, layout, views, .. }) = (self.context.clone(), seen);
        let objects = Objects { cache: &context.cache, cluster };
        let kept_image = cluster.status.as_ref().and_then(|status| status.image.as_ref());
        let image = cluster.spec.image.as_ref().or(kept_image).unwrap_or(&context.options.default_image);

        let has_no_stale_ip = attempt.check(endpoints::withdraw_stale(&self.api, objects, layout).await).is_some();
        let has_owners = attempt.check(claims::correct_owners(&self.api, objects).await).is_some();

        // A new cluster does not start without the settings that its user wrote.
        let is_held = seen.bad_config.is_some() && objects.get::<Deployment>(&name_server::name(cluster)).is_none();
        let is_active = !is_held && !cluster.spec.paused;
        let (image, held_image) =
            if is_active { image_check::choose(&self.api, objects, seen, image).await } else { (image.clone(), None) };
        let image = image.as_str();
        let failure = if is_active { self.apply(objects, image, seen).await.err() } else { None };
        if let Some(NotApplied::Api(error)) = &failure {
            attempt.note(error);
            if error.lost_race() {
                return RoundOutcome::Failed;
            }
        }
        let mut is_done = has_no_stale_ip && has_owners && failure.is_none();
        is_done &= attempt.check(orders::advance(&self.api, &self.events, seen).await).is_some();
        is_done &= attempt.check(claim_annotations::write(&self.api, objects).await).is_some();
        // A controller that has just started would report a healthy group as having no master.
        if !views.values().all(|view| view.known) {
            return if is_done { RoundOutcome::Done } else { RoundOutcome::Failed };
        }
        is_done &= attempt.check(self.label_roles(objects, seen).await).is_some();
        endpoints::restore(&self.api, &self.events, objects, seen).await;
        is_done &= attempt.check(self.replacement.advance(&self.api, &self.events, objects, seen).await) == Some(true);

        let Some(remaining) = attempt.check(removal::advance(&self.api, &self.events, objects, seen).await) else {
            return RoundOutcome::Failed;
        };
        let may_change = is_active && failure.is_none();
        let unfinished = if may_change { self.change(objects, image, seen, &remaining).await } else { Ok(None) };
        let (unfinished, failure) = match unfinished.inspect_err(|error| attempt.note(error)) {
            Ok(unfinished) => (unfinished, failure),
            Err(error) if error.lost_race() => return RoundOutcome::Failed,
            Err(error) => (None, Some(error.into())),
        };
        is_done &= failure.is_none() && !matches!(held_image, Some(NotApplied::CheckingImage(_)));

        let credentials = seen.secret.as_ref().map(|secret| secret::credentials(cluster, secret));
        let routes = self.routes.run(objects, layout, credentials.as_ref()).await;
        let routes = self.services.confirm(routes, objects, layout, views, credentials.as_ref()).await;
        let problem = seen.bad_config.clone().map(NotApplied::InvalidConfig).or(failure).or(held_image);
        let problem = problem.or(seen.withheld_listeners.first().cloned().map(NotApplied::AnonymousListener));
        let problem = problem.or(cluster.spec.paused.then_some(NotApplied::Paused));
        let found = status::Findings {
            image,
            name_server_ip: self.addresses.last(&name_server::name(cluster)),
            layout,
            views,
            remaining: &remaining,
            archive: self.archive.reports(objects, seen, credentials.as_ref()).await,
            routes: &routes,
            shared_nodes: &placement::shared_nodes(objects, layout),
            absent: &replacement::absent_members(objects, seen),
            has_volumes: claims::any_has_volume(objects),
            access: &access::of(objects),
            problem: problem.as_ref(),
            unfinished: unfinished.as_ref(),
        };
        let mut status = status::build(cluster, &found, SystemTime::now());
        status.grpc_address = super::listeners::grpc_address(objects);
        status.listeners = super::listeners::status(objects, layout);
        is_done &= attempt.check(self.write_status(cluster, status).await).is_some();
        match unfinished {
            _ if !attempt.has_failed()
                && matches!(routes, RouteCoverage::Unreachable { .. } | RouteCoverage::Settling) =>
            {
                RoundOutcome::AwaitingServices
            }
            _ if !is_done || routes != RouteCoverage::Complete => RoundOutcome::Failed,
            Some(Unfinished { reason: "ResizeRefused", .. }) => RoundOutcome::Failed,
            Some(Unfinished { is_change: true, .. }) => RoundOutcome::UnderWay,
            _ => RoundOutcome::Done,
        }
    }

    /// Takes a step in each change that needs more than new manifests, and returns the most important one that is
    /// unfinished.
    async fn change(
        &mut self,
        objects: Objects<'_>,
        image: &str,
        seen: &Observation,
        remaining: &BTreeMap<String, String>,
    ) -> Result<Option<Unfinished>, ApiError> {
        claims::reuse_or_delete_retired(&self.api, &self.events, objects).await?;
        claims::delete_mistyped(&self.api, &self.events, objects).await?;
        claims::annotate(&self.api, objects).await?;
        removal::delete_retired(&self.api, &self.events, objects, &seen.layout).await?;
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
        self.children.ensure(objects, &secret::manifest(cluster, &secret), None).await?;
        let mut outcome = mounts::check(&self.api, objects).await;
        let options = &self.context.options;
        let name_servers = objects.get::<Deployment>(&name_server::name(cluster));
        let has_port = |name| name_server::has_port(name, name_servers.as_deref(), image, &options.default_image);
        let inputs = Inputs {
            image,
            secret: &secret,
            groups,
            routed: &routed(objects, groups),
            loosely_spread: &placement::loosely_spread(objects, groups),
            operator_namespace: options.pod_namespace.as_deref().unwrap_or(self.context.client.default_namespace()),
            is_ipv6: options.is_ipv6(),
            has_scrape_annotations: !options.no_scrape_annotations,
            has_grpc: has_port(name_server::GRPC_PORT_NAME),
            has_console: has_port(name_server::CONSOLE_PORT_NAME),
        };
        let (can_start_pods, mut policies) = (outcome.is_ok(), Vec::new());
        for manifest in &manifests::all(cluster, &inputs) {
            let children = &mut self.children;
            let applied = match manifest {
                Manifest::Deployment(_) | Manifest::StatefulSet(_) if !can_start_pods => continue,
                Manifest::Deployment(it) => children.ensure(objects, it, None).await,
                Manifest::StatefulSet(it) => children.ensure(objects, it, None).await,
                Manifest::ConfigMap(it) => children.ensure(objects, it, None).await,
                Manifest::PodDisruptionBudget(it) => children.ensure(objects, it, None).await,
                Manifest::Service(it) => children.ensure(objects, it, self.addresses.last(&it.name_any())).await,
                Manifest::NetworkPolicy(it) => {
                    policies.push(it.name_any());
                    children.ensure(objects, it, None).await
                }
            };
            outcome = outcome.and(applied);
        }
        self.remove_policies(objects, &policies).await?;
        outcome?;
        Ok(self.replace_locked_out_members(objects, &secret).await?)
    }

    async fn remove_policies(&self, objects: Objects<'_>, except: &[String]) -> Result<(), ApiError> {
        let cluster = objects.cluster;
        for policy in objects.all::<NetworkPolicy>() {
            if !except.contains(&policy.name_any())
                && policy.metadata.deletion_timestamp.is_none()
                && policy.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
            {
                self.api.delete(&*policy).await?;
                self.events.normal("Deleted", &format!("deleted NetworkPolicy {}", policy.name_any())).await;
            }
        }
        Ok(())
    }

    /// The secret in the Secret; if that is gone or edited, the one that was there; failing that, a new one.
    async fn current_secret(&self, objects: Objects<'_>, remembered: Option<String>) -> Result<String, ApiError> {
        let (cluster, name) = (objects.cluster, secret::name(objects.cluster));
        if let Some(cached) = objects.get::<Secret>(&name).and_then(|cached| secret::read(cluster, &cached)) {
            return Ok(cached);
        }
        let stored = self.api.get::<Secret>(&name).await?.and_then(|live| secret::read(cluster, &live));
        Ok(stored.or(remembered).unwrap_or_else(PeerSecret::generate_text))
    }

    /// Members with an old secret cannot talk to those with the new one, so a rolling update would never end.
    async fn replace_locked_out_members(&self, objects: Objects<'_>, secret: &str) -> Result<(), ApiError> {
        let digest = manifests::digest(secret);
        for pod in objects.broker_pods() {
            let is_locked_out =
                labels::annotation(&pod.metadata, labels::SECRET_DIGEST).is_some_and(|its| its != digest);
            if is_locked_out && pod.metadata.deletion_timestamp.is_none() {
                match self.api.delete(&*pod).await {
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
                if objects.get::<Pod>(&member).is_some_and(|pod| labels::get(&pod.metadata, labels::ROLE) != Some(role))
                {
                    let labels = [(labels::ROLE, Some(role.to_owned()))].into();
                    self.api.patch_metadata(Kind::Pod, &member, MetadataPatch { labels, ..Default::default() }).await?;
                }
            }
        }
        Ok(())
    }

    async fn write_status(&self, cluster: &RocketCluster, status: ClusterStatus) -> Result<(), ApiError> {
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        // Written only over the status that it was compared with, so each change is announced once.
        self.api.apply_status(Kind::RocketCluster, &cluster.metadata, &status).await?;
        for (condition, is_warning) in status::notable_changes(cluster.status.as_ref(), &status) {
            if is_warning {
                self.events.warning(&condition.reason, &condition.message).await;
            } else {
                self.events.normal(&condition.reason, &condition.message).await;
            }
        }
        Ok(())
    }
}

/// The groups that may register with name servers: those of the layout, and retired ones that have not stopped yet.
fn routed(objects: Objects<'_>, layout: &[DeployedGroup]) -> Vec<String> {
    let pods = objects.broker_pods();
    let running = pods.iter().filter_map(|pod| labels::get(&pod.metadata, labels::GROUP));
    let names: BTreeSet<_> = layout.iter().map(|group| group.name.as_str()).chain(running).collect();
    names.into_iter().map(str::to_owned).collect()
}
