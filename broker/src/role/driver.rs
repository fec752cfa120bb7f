//! Carries out the actions that the failover rules ask for.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use gantry_config::BrokerConfig;
use gantry_failover::{Action, Cause, Declined, Event, MasterChange, MemberId, RunId, TICK, Term};
use gantry_protocol::peer::Credentials;
use gantry_store::Identity;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use super::Controllers;
use crate::consumers::{Takeover, rouse};
use crate::log::{Appender, blocking};
use crate::replication::{Replica, Source, follow};

type HandOverOutcome = Result<MemberId, Declined>;

/// Asks the driver for a hand-over.
#[derive(Clone)]
pub struct HandOvers(mpsc::Sender<Wish>);

pub struct Wish {
    to: Option<MemberId>,
    stopping: bool,
    outcome: oneshot::Sender<HandOverOutcome>,
}

impl HandOvers {
    pub fn channel() -> (Self, mpsc::Receiver<Wish>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    /// Returns the new master.
    pub async fn order(&self, to: Option<MemberId>) -> HandOverOutcome {
        self.wish(to, false).await
    }

    /// Takes this member out of its group for good, handing over first if it leads.
    pub async fn retire(&self) -> HandOverOutcome {
        self.wish(None, true).await
    }

    async fn wish(&self, to: Option<MemberId>, stopping: bool) -> HandOverOutcome {
        let (outcome, ended) = oneshot::channel();
        let _ = self.0.send(Wish { to, stopping, outcome }).await;
        ended.await.unwrap_or(Err(Declined::NotMaster))
    }
}

pub struct Driver {
    pub config: Arc<BrokerConfig>,
    pub credentials: Credentials,
    pub run: RunId,
    pub identity: Identity,
    pub replica: Replica,
    pub controllers: Arc<Controllers>,
    pub takeover: Arc<Takeover>,
    /// Where the name servers say that a static slave's master is.
    pub static_master: watch::Receiver<Option<String>>,
}

impl Driver {
    /// Returns only if an action fails, after which the broker must stop.
    pub async fn run(self, mut wishes: mpsc::Receiver<Wish>) -> Result<Infallible> {
        let standing = &self.replica.standing;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The slow action under way, and the task that the present role keeps running.
        let mut step: Option<BoxFuture<Result<()>>> = None;
        let mut duty: Option<AbortOnDropHandle<()>> = None;
        let mut wishers: Vec<oneshot::Sender<HandOverOutcome>> = Vec::new();
        loop {
            let action = tokio::select! {
                biased;
                // A step raises its own completion, so the next action may be due before its future has finished.
                Some(done) = async { Some(step.as_mut()?.await) }, if step.is_some() => {
                    step = None;
                    done?;
                    continue;
                }
                action = standing.next_action() => action,
                _ = ticks.tick() => {
                    standing.raise(Event::Tick);
                    continue;
                }
                Some(Wish { to, stopping, outcome }) = wishes.recv() => {
                    match standing.with(|member, now| if stopping { member.stop(now) } else { member.hand_over(to, now) }) {
                        Ok(()) => wishers.push(outcome),
                        Err(declined) => drop(outcome.send(Err(declined))),
                    }
                    continue;
                }
            };
            match action {
                Action::Report(report) => self.controllers.tell(report),
                Action::HandOverEnded(outcome) => {
                    if let Err(why) = outcome {
                        tracing::warn!(%why, "the hand-over did not happen");
                    }
                    wishers.drain(..).for_each(|wisher| _ = wisher.send(outcome));
                }
                Action::Follow(term) => duty = Some(self.follow(term)),
                Action::Fence => step = Some(self.fence(duty.take()).boxed()),
                Action::Persist(stamp) => {
                    let (identity, standing) = (self.identity.clone(), standing.clone());
                    let persist = move || identity.persist(stamp).map(|()| standing.raise(Event::Persisted));
                    step = Some(blocking(persist).map(|done| done.context("cannot save the epoch")).boxed());
                }
                Action::Lead { epoch } => {
                    duty = self.inherit(epoch);
                    let run = self.run;
                    let led = self.replica.log.call(move |appender| appender.lead(epoch, run));
                    step = Some(led.map(|done| done.context("cannot begin to lead")).boxed());
                }
                Action::Seal => {
                    let sealed = self.replica.log.call(Appender::seal);
                    step = Some(sealed.map(|done| done.context("cannot hand over")).boxed());
                }
            }
        }
    }

    async fn fence(&self, duty: Option<AbortOnDropHandle<()>>) -> Result<()> {
        if let Some(duty) = duty {
            duty.abort();
            // Once it has ended, all that it queued for the appender comes before the fence.
            let _ = duty.await;
        }
        self.takeover.end();
        self.replica.log.call(Appender::fence).await.context("cannot step down")
    }

    fn follow(&self, term: Option<Term>) -> AbortOnDropHandle<()> {
        let locate: Box<dyn Fn() -> Option<String> + Send + Sync> = match term {
            Some(Term { epoch, master }) => {
                let (name, controllers) = (self.controllers.member_name(master.member), self.controllers.clone());
                let cause = self.election_of(epoch).map(|change| change.cause.to_string());
                tracing::info!(epoch, master = name, cause, "this member is now a slave");
                Box::new(move || Some(controllers.member(master.member)?.peer?.to_string()))
            }
            None => {
                let (fixed, listed) = (self.config.ha_master_address.clone(), self.static_master.clone());
                Box::new(move || fixed.clone().or_else(|| listed.borrow().clone()))
            }
        };
        let (broker_name, credentials) = (self.config.broker_name.clone(), self.credentials.clone());
        let source = Source { broker_name, credentials, term, locate };
        AbortOnDropHandle::new(tokio::spawn(follow(source, self.replica.clone())))
    }

    /// Prepares for the consumers of the last master. After a hand-over they need nothing.
    fn inherit(&self, epoch: u64) -> Option<AbortOnDropHandle<()>> {
        let cause = self.election_of(epoch).map(|change| change.cause);
        tracing::info!(epoch, cause = cause.map(|cause| cause.to_string()), "this member is now the master");
        if matches!(cause?, Cause::FirstStart | Cause::Switchover | Cause::MasterStopping) {
            return None;
        }
        self.takeover.begin((cause == Some(Cause::Forced)).then(|| self.replica.log.reader.end()));
        let (groups, mut stance) = (self.replica.groups.clone(), self.replica.standing.watch_stance());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if stance.wait_for(|stance| stance.rules()).await.is_ok() {
                rouse(&groups).await;
            }
        })))
    }

    fn election_of(&self, epoch: u64) -> Option<MasterChange> {
        self.controllers.assignment()?.record.as_ref()?.last_change.clone().filter(|change| change.epoch == epoch)
    }
}
