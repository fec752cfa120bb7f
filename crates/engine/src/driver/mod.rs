//! Carries out the actions that the failover rules ask for.

mod disk;
mod recall;

use gantry_failover::Cause;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use gantry_failover::{Event, MasterChange, MemberAction, MemberFormat, Report, RunId, TICK, Term};
use gantry_store::Identity;
use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

pub use self::disk::watch_disk;
pub use self::recall::remember_assignments;
use crate::groups::{Groups, Takeover};
use crate::log::{Appender, Log};
use crate::role::{Controllers, HandOverOutcome, HandOverRequest, RoleState};
use crate::task::blocking;

pub struct Driver {
    pub(crate) run: RunId,
    pub(crate) identity: Identity,
    pub(crate) log: Log,
    pub(crate) role_state: Arc<RoleState>,
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) takeover: Arc<Takeover>,
    pub(crate) hand_overs: mpsc::Receiver<HandOverRequest>,
}

impl Driver {
    /// Returns only if an action or the store fails, after which the broker must stop. `follow` copies the log of a
    /// term's master, or of the static one, until its future is dropped.
    pub async fn run(mut self, follow: impl Fn(Option<Term>) -> BoxFuture<'static, ()>) -> anyhow::Result<Infallible> {
        let role_state = &self.role_state;
        let mut failed = std::pin::pin!(self.log.failed());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The slow action under way, and the task that the present role keeps running.
        let mut step: Option<BoxFuture<anyhow::Result<()>>> = None;
        let mut role_task: Option<AbortOnDropHandle<()>> = None;
        let mut requesters: Vec<oneshot::Sender<HandOverOutcome>> = Vec::new();
        loop {
            let action = tokio::select! {
                biased;
                // A step raises its own completion, so the next action may be due before its future has finished.
                Some(done) = async { Some(step.as_mut()?.await) }, if step.is_some() => {
                    step = None;
                    done?;
                    continue;
                }
                error = &mut failed => return Err(error).context("the store has failed"),
                action = role_state.next_action() => action,
                _ = ticks.tick() => {
                    role_state.raise(Event::Tick);
                    continue;
                }
                Some(HandOverRequest { to, stopping, outcome }) = self.hand_overs.recv() => {
                    match role_state.with(|member, now| if stopping { member.stop(now) } else { member.hand_over(to, now) }) {
                        Ok(()) => requesters.push(outcome),
                        Err(declined) => drop(outcome.send(Err(declined))),
                    }
                    continue;
                }
            };
            match action {
                MemberAction::Report(report) => {
                    let format =
                        MemberFormat { understood: gantry_model::format::LATEST, stored: self.identity.format() };
                    self.controllers.tell(Report { format, ..report });
                }
                MemberAction::HandOverEnded(outcome) => {
                    if let Err(why) = outcome {
                        tracing::warn!(%why, "the hand-over did not happen");
                    }
                    requesters.drain(..).for_each(|requester| _ = requester.send(outcome));
                }
                MemberAction::Follow(term) => {
                    if let Some(Term { epoch, master }) = term {
                        let cause = self.election_of(epoch).map(|change| change.cause.to_string());
                        let master = self.controllers.member_name(master.member);
                        tracing::info!(epoch, master, cause, "this member is now a slave");
                    }
                    role_task = Some(AbortOnDropHandle::new(tokio::spawn(follow(term))));
                }
                MemberAction::Fence => step = Some(fence(role_task.take(), &self.takeover, &self.log).boxed()),
                MemberAction::Persist(stamp) => {
                    let (identity, role_state) = (self.identity.clone(), role_state.clone());
                    let persist = move || identity.persist(stamp).map(|()| role_state.raise(Event::Persisted));
                    step = Some(blocking(persist).map(|done| done.context("cannot save the epoch")).boxed());
                }
                MemberAction::Lead { epoch } => {
                    role_task = self.inherit(epoch);
                    let (run, restored) = (self.run, self.identity.restored());
                    let led = self.log.call(move |appender| appender.lead(epoch, run, restored));
                    step = Some(led.map(|done| done.context("cannot begin to lead")).boxed());
                }
                MemberAction::Seal => {
                    let sealed = self.log.call(Appender::seal);
                    step = Some(sealed.map(|done| done.context("cannot hand over")).boxed());
                }
            }
        }
    }

    /// Prepares for the consumers of the last master. After a hand-over they need nothing.
    fn inherit(&self, epoch: u64) -> Option<AbortOnDropHandle<()>> {
        let cause = self.election_of(epoch).map(|change| change.cause);
        tracing::info!(epoch, cause = cause.map(|cause| cause.to_string()), "this member is now the master");
        // A new group that was restored from an archive has a later epoch, and may get its source's consumers.
        if matches!((cause?, epoch), (Cause::FirstStart, 1) | (Cause::Switchover | Cause::MasterStopping, _)) {
            return None;
        }
        self.takeover.begin((cause == Some(Cause::Forced)).then(|| self.log.reader.end()));
        let (groups, mut role) = (self.groups.clone(), self.role_state.watch_role());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if role.wait_for(|role| role.is_master()).await.is_ok() {
                groups.request_rebalances_after_takeover().await;
            }
        })))
    }

    fn election_of(&self, epoch: u64) -> Option<MasterChange> {
        self.controllers.assignment()?.state.as_ref()?.last_change.clone().filter(|change| change.epoch == epoch)
    }
}

async fn fence(role_task: Option<AbortOnDropHandle<()>>, takeover: &Takeover, log: &Log) -> anyhow::Result<()> {
    if let Some(task) = role_task {
        task.abort();
        // Once it has ended, all that it queued for the appender comes before the fence.
        let _ = task.await;
    }
    takeover.end();
    log.call(Appender::fence).await.context("cannot step down")
}
