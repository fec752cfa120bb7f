//! The calls, each of which demands its rights and then reads on another thread.

use std::sync::Arc;

use gantry_access::Right;
use gantry_model::diagnosis::{GroupEvidence, Scope, Trail, TrailQuery, WaitingCounts, WaitingPage, WaitingQuery};

use super::watch::Watch;
use super::{evidence, trail, waiting};
use crate::Result;
use crate::manage::Positions;
use crate::pop::Renewals;
use crate::session::{Caller, Principal};

#[derive(Clone)]
pub struct Diagnostics {
    pub(crate) positions: Positions,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) watch: Arc<Watch>,
}

impl Diagnostics {
    pub async fn group(&self, caller: Caller<'_>, group: String) -> Result<GroupEvidence> {
        caller.principal.demand_unless_admin(Right::Join(&group))?;
        self.off_thread(caller, move |this, user| evidence::gather(this, user, &group)).await
    }

    pub async fn trail(&self, caller: Caller<'_>, query: TrailQuery) -> Result<Trail> {
        caller.demand(Right::Subscribe(&query.topic))?;
        self.off_thread(caller, move |this, user| trail::follow(&this.positions, user, &query)).await
    }

    pub async fn count_waiting(&self, caller: Caller<'_>, scope: Scope) -> Result<WaitingCounts> {
        demand_scope(caller, &scope, Right::Inspect)?;
        self.off_thread(caller, move |this, user| waiting::count(&this.positions, user, &scope)).await
    }

    pub async fn list_waiting(&self, caller: Caller<'_>, query: WaitingQuery) -> Result<WaitingPage> {
        demand_scope(caller, &query.scope, Right::Subscribe)?;
        self.off_thread(caller, move |this, user| waiting::list(&this.positions, user, &query)).await
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        caller: Caller<'_>,
        read: impl FnOnce(&Self, &Principal) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (this, user) = (self.clone(), caller.principal.clone());
        caller.budget().off_thread(move || read(&this, &user)).await
    }
}

/// What is asked for by name is refused, so that a missing right does not pass for an empty list.
fn demand_scope<'a>(caller: Caller, scope: &'a Scope, on_topic: impl Fn(&'a str) -> Right<'a>) -> Result<()> {
    scope.topic.iter().try_for_each(|topic| caller.demand(on_topic(topic)))?;
    scope.group.iter().try_for_each(|group| caller.principal.demand_unless_admin(Right::Join(group)))
}
