//! One round of work on a cluster's topics and consumer groups: ask, decide, edit, report.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use gantry_access::audit;
use gantry_admin::queues::Ages;
use gantry_model::management::{Declarations, Edit, Selection};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use tracing::warn;

use super::copying::{self, Copies, Declared};
use super::declaration::{self, Declaration, Spec};
use super::masters::CatalogMaster;
use super::plan::{self, CatalogGroup, CatalogState, Plan, Survey};
use super::report;
use crate::cluster::objects::Objects;
use crate::context::Context;
use crate::kubernetes::{ApiError, Attempt, ClusterKey, Events, Kind, MetadataPatch, Namespace, actor_for};
use crate::labels;
use crate::manifests::group;
use crate::reconciler::Reconciler;
use crate::resource::DeletionPolicy;

/// On a resource whose deletion must first delete something on the brokers.
const FINALIZER: &str = "gantry.rs/delete-from-brokers";
/// On a group's `-config` ConfigMap, once the group has been given the other groups' topics and consumer groups.
const COPIED: &str = "gantry.rs/catalog";
/// Brokers do not announce changes, so this is how long drift can last.
const POLL: Duration = Duration::from_secs(5);

pub struct CatalogReconciler {
    context: Arc<Context>,
    api: Namespace,
    key: ClusterKey,
    ages: Ages,
    /// The owners of the names, and the epoch of each broker group's master that has been told of them.
    told: (Declarations, HashMap<String, i64>),
}

impl Reconciler for CatalogReconciler {
    const NAME: &str = "catalog";
    const KINDS: &[Kind] = &declaration::KINDS;

    fn new(context: Arc<Context>, key: ClusterKey) -> Self {
        Self {
            api: Namespace::new(context.client.clone(), &key.0),
            context,
            key,
            ages: Ages::default(),
            told: Default::default(),
        }
    }

    async fn reconcile(&mut self, attempt: &Attempt) -> Duration {
        let context = self.context.clone();
        let cluster = context.cache.parsed_cluster(&self.key);
        let allowed = cluster.iter().flatten().next().map_or(&[][..], |cluster| &cluster.spec.allowed_namespaces);
        let declarations = declaration::read_all(&context.cache, &self.key, allowed);
        let all = |plan: fn(&Declaration) -> Plan| (declarations.iter().map(plan).collect(), false);
        let (plans, has_edited) = match cluster {
            None => all(|_| Plan { state: CatalogState::NoCluster, ..Plan::default() }),
            Some(Err(_)) => return POLL,
            Some(Ok(cluster)) if cluster.spec.paused => {
                all(|it| Plan { groups: it.status.groups.clone(), edits: Vec::new(), state: CatalogState::Paused })
            }
            Some(Ok(cluster)) => {
                let objects = Objects { cache: &context.cache, cluster: &cluster };
                self.tell_owners(objects, declaration::owners(&declarations)).await;
                self.converge(objects, &declarations, attempt).await
            }
        };
        for (declaration, plan) in declarations.iter().zip(plans) {
            attempt.check(self.record(declaration, plan).await);
        }
        if has_edited { Duration::ZERO } else { POLL }
    }
}

impl CatalogReconciler {
    /// Lets the console name the resource behind a topic or a consumer group. A master keeps that only in memory.
    async fn tell_owners(&mut self, objects: Objects<'_>, owners: Declarations) {
        if self.told.0 != owners {
            self.told = (owners, HashMap::new());
        }
        let ((owners, epochs), groups) = (&mut self.told, objects.cluster.status.iter().flat_map(|it| &it.groups));
        let untold = groups.filter(|group| epochs.get(&group.name) != Some(&group.epoch)).map(async |group| {
            let is_told = CatalogMaster::of(objects, &group.name).declare(owners.clone()).await;
            is_told.then(|| (group.name.clone(), group.epoch))
        });
        let told = join_all(untold).await;
        epochs.extend(told.into_iter().flatten());
    }

    /// Edits the brokers. Returns each declaration's plan as it turned out, and whether any edit was made.
    async fn converge(
        &mut self,
        objects: Objects<'_>,
        declarations: &[Declaration],
        attempt: &Attempt,
    ) -> (Vec<Plan>, bool) {
        let mut declared = Declared::default();
        for Declaration { name, spec, .. } in declarations.iter().filter(|it| it.refusal.is_none()) {
            if let Spec::Topic(_) = spec { &mut declared.topics } else { &mut declared.groups }.insert(name.clone());
        }
        let mut groups = groups_of(objects);
        let must_copy = groups.iter().any(|group| group.is_new || group.is_leaving);
        let selection = match declared {
            _ if must_copy => Selection::All,
            _ if declarations.is_empty() => return (Vec::new(), false),
            Declared { ref topics, ref groups } => Selection::Named { topics: topics.clone(), groups: groups.clone() },
        };
        let masters: Vec<_> = groups.iter().map(|group| CatalogMaster::of(objects, &group.name)).collect();
        let inventories = join_all(masters.iter().map(|master| master.inventory(selection.clone()))).await;
        groups.iter_mut().zip(inventories).for_each(|(group, inventory)| group.inventory = inventory);
        let now = Instant::now();
        let topics = groups.iter().flat_map(|group| {
            let held = group.inventory.iter().flat_map(|inventory| inventory.topics.values());
            held.map(|held| (group.name.as_str(), &held.config))
        });
        self.ages.observe(topics, now);

        let survey = Survey { groups, ages: &self.ages, now };
        let mut plans: Vec<_> = declarations.iter().map(|it| plan::of(it, &survey)).collect();
        let mut has_edited = false;
        for (group, master) in survey.groups.iter().zip(&masters) {
            has_edited |= self.apply_edits(group, master, declarations, &mut plans).await;
            if must_copy {
                let copies = copying::for_group(group, &survey, &declared);
                has_edited |= self.copy(objects, group, master, copies, attempt).await;
            }
        }
        (plans, has_edited)
    }

    /// Makes the plans' edits on one group, and notes in them those that failed.
    async fn apply_edits(
        &self,
        group: &CatalogGroup,
        master: &CatalogMaster,
        declarations: &[Declaration],
        plans: &mut [Plan],
    ) -> bool {
        let here = |(index, plan): (usize, &Plan)| {
            plan.edits.iter().find(|(name, _)| *name == group.name).map(|(_, edit)| (index, edit.clone()))
        };
        let (indexes, edits): (Vec<usize>, Vec<Edit>) = plans.iter().enumerate().filter_map(here).unzip();
        let outcomes = master.edit(&edits).await;
        let mut has_edited = false;
        for (place, (index, edit)) in indexes.into_iter().zip(&edits).enumerate() {
            let (declaration, plan, name) = (&declarations[index], &mut plans[index], &group.name);
            match outcomes.as_ref().map(|outcomes| outcomes.get(place)) {
                Ok(Some(Ok(()))) => {
                    has_edited = true;
                    self.announce(declaration, name, edit).await;
                }
                Ok(Some(Err(why))) => plan.state = CatalogState::Refused(format!("{name}: {why}")),
                Ok(None) => plan.state = CatalogState::Refused(format!("{name} gave no answer")),
                Err(why) => plan.state = CatalogState::GroupUnavailable(format!("{name}: {why}")),
            }
        }
        has_edited
    }

    /// Logs which resource asked for an edit, and tells of one that undid somebody's change.
    async fn announce(&self, declaration: &Declaration, group: &str, edit: &Edit) {
        let status = &declaration.status;
        let was_in_sync = declaration.was_ready()
            && status.condition("Ready").is_some_and(|ready| ready.reason == "InSync")
            && status.groups.iter().any(|known| known == group);
        let (kind, name) = (declaration.kind, &declaration.name);
        let action = match edit {
            Edit::PutTopic { .. } => "topic.put",
            Edit::DeleteTopic(_) => "topic.delete",
            Edit::PutGroup(_) => "group.put",
            Edit::DeleteGroup(_) => "group.delete",
        };
        audit::record(&actor_for(kind, &*declaration.object), action, name, &format!("brokerGroup={group}"));
        match edit {
            Edit::DeleteTopic(_) | Edit::DeleteGroup(_) => {}
            _ if was_in_sync => {
                let note = format!("undid a change to {name} on {group}; edit the {kind} instead");
                self.events(kind, &declaration.object).warning("Restored", &note).await;
            }
            _ => {}
        }
    }

    async fn copy(
        &self,
        objects: Objects<'_>,
        group: &CatalogGroup,
        master: &CatalogMaster,
        copies: Copies,
        attempt: &Attempt,
    ) -> bool {
        let name = &group.name;
        let outcomes = master.edit(&copies.edits).await.unwrap_or_else(|why| vec![Err(why)]);
        let made = outcomes.iter().flatten().count();
        if made > 0 {
            let note = format!("gave {name} {made} of the other groups' topics and consumer groups");
            let events = Events::new(self.api.clone(), objects.cluster.object_ref(&()), &self.context.options.identity);
            events.normal("TopicsCopied", &note).await;
        }
        if let Some(Err(why)) = outcomes.iter().find(|outcome| outcome.is_err()) {
            warn!(group = name, why, "a topic or consumer group was not copied, and will be tried again");
        } else if group.is_new && copies.is_complete {
            let mark = MetadataPatch::annotation(COPIED, Some("copied"));
            attempt.check(
                self.api.patch_metadata(Kind::ConfigMap, &group::config_name(objects.cluster, name), mark).await,
            );
        }
        made > 0
    }

    /// Writes the finalizer if that is wrong, and otherwise the status. Either write brings on another round.
    async fn record(&self, declaration: &Declaration, Plan { groups, state, .. }: Plan) -> Result<(), ApiError> {
        let Declaration { kind, object, .. } = declaration;
        let is_held = if declaration.is_deleted() {
            plan::takes_its_data(declaration) && !matches!(state, CatalogState::InSync | CatalogState::NoCluster)
        } else {
            declaration.policy == DeletionPolicy::Delete
        };
        let (own, mut finalizers): (Vec<_>, Vec<_>) =
            object.finalizers().iter().map(String::as_str).partition(|it| *it == FINALIZER);
        // Kubernetes lets no finalizer be added once a deletion has begun.
        if is_held == own.is_empty() && !(is_held && declaration.is_deleted()) {
            finalizers.extend(is_held.then_some(FINALIZER));
            let finalizers = Some(finalizers.into_iter().map(str::to_owned).collect());
            let patch = MetadataPatch { finalizers, ..Default::default() }.if_unchanged(&**object);
            return self.api.of(object).patch_metadata(*kind, &object.name_any(), patch).await;
        }
        let status = report::status(declaration, groups, &state, Timestamp::now());
        if status == declaration.status || (declaration.is_deleted() && !is_held) {
            return Ok(());
        }
        self.api.of(object).apply_status(*kind, &object.metadata, &status).await?;
        if let Some(conflict) =
            status.condition("Conflict").filter(|_| status.is("Conflict") && !declaration.status.is("Conflict"))
        {
            self.events(*kind, object).warning("Conflict", &conflict.message).await;
        }
        Ok(())
    }

    fn events(&self, kind: Kind, object: &DynamicObject) -> Events {
        Events::new(self.api.of(object), object.object_ref(&kind.resource()), &self.context.options.identity)
    }
}

/// The groups in the spec, and those that are still on their way out. None has been asked anything yet.
fn groups_of(objects: Objects<'_>) -> Vec<CatalogGroup> {
    let (cluster, wanted) = (objects.cluster, objects.cluster.group_names());
    let running = cluster.status.iter().flat_map(|status| &status.groups).map(|group| group.name.clone());
    let group = |name: String| {
        let config = objects.get::<ConfigMap>(&group::config_name(cluster, &name));
        let is_leaving = !wanted.contains(&name);
        let is_new = !is_leaving && config.is_none_or(|config| labels::annotation(&config.metadata, COPIED).is_none());
        CatalogGroup { name, is_leaving, is_new, inventory: Ok(Default::default()) }
    };
    running.chain(wanted.clone()).collect::<BTreeSet<_>>().into_iter().map(group).collect()
}
