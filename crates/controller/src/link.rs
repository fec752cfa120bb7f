//! A controller's connections: one to each member that has an address, reopened for as long as it has.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gantry_failover::{Assignment, HEARTBEAT, Input, MemberId, NameHash, Report};
use gantry_protocol::peer::{Credentials, Link, LinkError, LinkReceiver, LinkSender, Purpose};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::GroupPlan;

/// The pause before reconnecting doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Links {
    running: HashMap<LinkTarget, AbortOnDropHandle<()>>,
    credentials: Option<Credentials>,
    assignments: watch::Receiver<Assignment>,
    inputs: mpsc::Sender<Input>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LinkTarget {
    member: MemberId,
    address: SocketAddr,
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Disconnect {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("it does not answer")]
    Silent,
    #[error("another broker answers at its address")]
    Stranger,
    #[error("the controller has ended")]
    Ended,
}

impl Links {
    pub(crate) fn new(assignments: watch::Receiver<Assignment>, inputs: mpsc::Sender<Input>) -> Self {
        Self { running: HashMap::new(), credentials: None, assignments, inputs }
    }

    /// Keeps the links that still fit the plan, and replaces the rest.
    pub(crate) fn update(&mut self, plan: &GroupPlan) {
        let mut earlier = std::mem::take(&mut self.running);
        if self.credentials.replace(plan.credentials.clone()).as_ref() != Some(&plan.credentials) {
            earlier.clear();
        }
        for member in &plan.spec.members {
            let Some(address) = member.peer else { continue };
            let target = LinkTarget { member: member.id, address, timeout: plan.spec.detect_after };
            let task = earlier.remove(&target).unwrap_or_else(|| {
                let line = MemberLink {
                    target,
                    name: member.name.clone(),
                    credentials: plan.credentials.clone(),
                    assignments: self.assignments.clone(),
                    inputs: self.inputs.clone(),
                };
                AbortOnDropHandle::new(tokio::spawn(line.keep_open().in_current_span()))
            });
            self.running.insert(target, task);
        }
    }
}

struct MemberLink {
    target: LinkTarget,
    name: String,
    credentials: Credentials,
    assignments: watch::Receiver<Assignment>,
    inputs: mpsc::Sender<Input>,
}

impl MemberLink {
    async fn keep_open(self) {
        let mut pause = FIRST_PAUSE;
        let mut logged = String::new();
        loop {
            let mut heard = false;
            let cause = self.converse(&mut heard).await;
            if heard {
                pause = FIRST_PAUSE;
                logged.clear();
            }
            let gone = match &cause {
                Disconnect::Ended => return,
                Disconnect::Link(error) => error.peer_is_gone(),
                Disconnect::Stranger => true,
                Disconnect::Silent => false,
            };
            if gone && self.inputs.send(Input::Lost(self.target.member)).await.is_err() {
                return;
            }
            if logged != cause.to_string() {
                logged = cause.to_string();
                let (member, address) = (&self.name, self.target.address);
                match cause {
                    Disconnect::Link(_) if gone => tracing::debug!(member, %address, %cause, "a member is down"),
                    // It sends no report until it has been restored.
                    Disconnect::Silent if self.assignments.borrow().view.awaits_restore => logged.clear(),
                    _ => tracing::warn!(member, %address, %cause, "cannot reach a member"),
                }
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn converse(&self, heard: &mut bool) -> Disconnect {
        // The member counts as one of the first release until its report says otherwise.
        let is_old = AtomicBool::new(true);
        let connect = Link::connect(self.target.address, &self.credentials, Purpose::Control);
        match timeout(self.target.timeout, connect).await {
            Ok(Ok(Link { sender, receiver })) => tokio::select! {
                cause = self.listen(receiver, heard, &is_old) => cause,
                cause = self.assign(sender, &is_old) => cause,
            },
            Ok(Err(error)) => error.into(),
            Err(_) => Disconnect::Silent,
        }
    }

    async fn listen(&self, mut receiver: LinkReceiver, heard: &mut bool, is_old: &AtomicBool) -> Disconnect {
        loop {
            let report = match timeout(self.target.timeout, receiver.receive::<Report>()).await {
                // Pods reuse addresses, and the plan may be a moment behind.
                Ok(Ok(report)) if report.name != NameHash::of(&self.name) => return Disconnect::Stranger,
                Ok(Ok(report)) => report,
                Ok(Err(error)) => return error.into(),
                Err(_) => return Disconnect::Silent,
            };
            *heard = true;
            is_old.store(report.is_from_first_release(), Relaxed);
            if self.inputs.send(Input::Reported(report)).await.is_err() {
                return Disconnect::Ended;
            }
        }
    }

    async fn assign(&self, mut sender: LinkSender, is_old: &AtomicBool) -> Disconnect {
        let mut assignments = self.assignments.clone();
        loop {
            let mut assignment = assignments.borrow_and_update().clone();
            if is_old.load(Relaxed) {
                assignment.reword_for_first_release();
            }
            if let Err(error) = sender.send(&assignment).await {
                return error.into();
            }
            if let Ok(Err(_)) = timeout(HEARTBEAT, assignments.changed()).await {
                return Disconnect::Ended;
            }
        }
    }
}
