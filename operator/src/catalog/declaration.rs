//! The resources that name a cluster, and which of them owns a name that several claim.

use std::collections::HashMap;
use std::sync::Arc;

use gantry_model::Amount;
use gantry_model::management::Declarations;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use tracing::error;

use crate::kubernetes::{Cache, ClusterKey, Kind, foreign_cluster_namespace};
use crate::resource::{AllowedNamespace, ConsumerGroupSpec, DeclaredStatus, DeletionPolicy, TopicSpec};
use crate::tenancy::{self, qualified_name};

pub const KINDS: [Kind; 2] = [Kind::RocketTopic, Kind::RocketConsumerGroup];

pub enum Spec {
    Topic(TopicSpec),
    Group(ConsumerGroupSpec),
}

pub struct Declaration {
    pub kind: Kind,
    pub object: Arc<DynamicObject>,
    /// In RocketMQ.
    pub name: String,
    pub spec: Spec,
    pub policy: DeletionPolicy,
    pub status: DeclaredStatus,
    /// The other resources that claim the name and are not being deleted, the strongest claim first.
    pub rivals: Vec<String>,
    /// No rival has a stronger claim.
    pub owns_name: bool,
    /// Why the cluster does not take it from its namespace. It then claims nothing, and changes nothing.
    pub refusal: Option<String>,
}

impl Declaration {
    pub fn read(kind: Kind, object: Arc<DynamicObject>) -> serde_json::Result<Self> {
        let spec = &object.data["spec"];
        let (name, policy, spec) = if kind == Kind::RocketTopic {
            let spec = TopicSpec::deserialize(spec)?;
            (spec.topic_name.clone(), spec.deletion_policy, Spec::Topic(spec))
        } else {
            let spec = ConsumerGroupSpec::deserialize(spec)?;
            (spec.group_name.clone(), spec.deletion_policy, Spec::Group(spec))
        };
        let status = DeclaredStatus::deserialize(&object.data["status"]).unwrap_or_default();
        let name = name.unwrap_or_else(|| object.name_any());
        Ok(Self { kind, object, name, spec, policy, status, rivals: Vec::new(), owns_name: true, refusal: None })
    }

    /// Holds it to its namespace's prefixes and quota.
    pub fn limited_to(mut self, allowed: &[AllowedNamespace]) -> Self {
        let checked = tenancy::limits_of(&self.object, allowed).and_then(|limits| match (limits, &mut self.spec) {
            (None, _) => Ok(()),
            (Some(limits), Spec::Group(_)) => limits.check_group(&self.name),
            (Some(limits), Spec::Topic(spec)) => {
                spec.backlog_quota = Amount::lower(spec.backlog_quota, limits.backlog_quota);
                limits.check_topic(&self.name)
            }
        });
        Self { refusal: checked.err(), ..self }
    }

    pub fn is_deleted(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    /// Whether its status says that the brokers were as this very spec asks.
    pub fn was_ready(&self) -> bool {
        self.status.is("Ready") && self.status.observed_generation == self.object.metadata.generation
    }
}

pub fn read_all(cache: &Cache, key: &ClusterKey, allowed: &[AllowedNamespace]) -> Vec<Declaration> {
    let all = KINDS.into_iter().flat_map(|kind| cache.declared(kind, key).into_iter().map(move |it| (kind, it)));
    let read = all.filter_map(|(kind, object)| {
        let name = object.name_any();
        let unreadable = |error: &_| error!(%kind, name, %error, "a resource is unreadable; is the CRD newer?");
        Declaration::read(kind, object).inspect_err(unreadable).ok()
    });
    rank(read.map(|it| it.limited_to(allowed)).collect())
}

/// The resource that owns each name.
pub fn owners(declarations: &[Declaration]) -> Declarations {
    let mut owners = Declarations::default();
    for it in declarations.iter().filter(|it| it.owns_name && !it.is_deleted()) {
        let resource = format!("{} {}/{}", it.kind, it.object.namespace().unwrap_or_default(), it.object.name_any());
        if let Spec::Topic(_) = it.spec { &mut owners.topics } else { &mut owners.groups }
            .insert(it.name.clone(), resource);
    }
    owners
}

/// The cluster's own namespace comes first. Then a name stays with the resource that has it, or goes to the oldest.
pub fn rank(mut declarations: Vec<Declaration>) -> Vec<Declaration> {
    declarations.sort_by_cached_key(|it| {
        let (is_foreign, is_new) = (foreign_cluster_namespace(&it.object).is_some(), it.status.groups.is_empty());
        (it.is_deleted(), is_foreign, is_new, it.object.creation_timestamp(), qualified_name(&it.object))
    });
    let mut claims = HashMap::<_, Vec<String>>::new();
    for it in declarations.iter().filter(|it| !it.is_deleted() && it.refusal.is_none()) {
        claims.entry((it.kind, it.name.clone())).or_default().push(qualified_name(&it.object));
    }
    for it in &mut declarations {
        let (own, is_allowed) = (qualified_name(&it.object), it.refusal.is_none());
        let claims = claims.get(&(it.kind, it.name.clone())).filter(|_| is_allowed);
        it.owns_name = is_allowed && claims.is_none_or(|claims| claims[0] == own);
        it.rivals = claims.into_iter().flatten().filter(|claim| **claim != own).take(10).cloned().collect();
    }
    declarations
}
