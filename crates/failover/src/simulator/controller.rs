//! A simulated controller: the driver that [`Elector`]'s documentation asks for.

use std::rc::Rc;
use std::time::Duration;

use super::network::{Host, Message, Network};
use crate::{
    Assignment, Directives, ElectionState, Elector, GroupSpec, HEARTBEAT, Input, MemberId, Notice, RunId, Stamp, Step,
    TICK,
};

const CALL_LIMIT: Duration = Duration::from_secs(3);

pub struct Controller {
    pub elector: Elector,
    host: Host,
    run: RunId,
    spec: GroupSpec,
    /// Each open call to the backend, with the input that completes it if no answer comes.
    calls: Vec<(u64, Duration, Input)>,
    assigned: (Option<Stamp>, Duration),
}

impl Controller {
    pub fn start(host: Host, spec: GroupSpec, network: &mut Network) -> Self {
        let run = RunId(network.unique());
        let first_tick = network.millis(0..=50);
        network.remind(host, first_tick, Message::Tick(run));
        let elector = Elector::new(run, spec.clone(), network.now);
        Self { elector, host, run, spec, calls: Vec::new(), assigned: (None, network.now) }
    }

    pub fn set_spec(&mut self, spec: GroupSpec, now: Duration) {
        self.spec = spec.clone();
        self.elector.handle(Input::GroupSpec(spec), now);
    }

    pub fn receive(&mut self, from: Host, message: Message, network: &mut Network, notices: &mut Vec<Notice>) {
        let now = network.now;
        let input = match (message, from) {
            (Message::Report(report), _) => Input::Reported(report),
            (Message::Refused, Host::Broker(index)) => Input::Lost(MemberId(index as u16)),
            (Message::Answer(id, input), _) if self.calls.extract_if(.., |call| call.0 == id).count() > 0 => input,
            (Message::Tick(run), _) if run == self.run => {
                network.remind(self.host, TICK, Message::Tick(run));
                self.calls.extract_if(.., |call| now >= call.1).next().map_or(Input::Tick, |call| call.2)
            }
            _ => return,
        };
        self.elector.handle(input, now);
        while let Some(step) = self.elector.poll_step() {
            let error = String::from("no answer");
            let unanswered = match &step {
                Step::Load => Input::Loaded(Err(error)),
                Step::Swap { .. } => Input::Swapped(Err(error)),
                Step::Point(_) => Input::Pointed(Err(error)),
                Step::Announce(notice) => {
                    notices.push(notice.clone());
                    continue;
                }
            };
            let id = network.unique();
            self.calls.push((id, now + CALL_LIMIT, unanswered));
            network.send(self.host, Host::Backend, Message::Call(id, step));
        }
        self.assign(network);
    }

    fn assign(&mut self, network: &mut Network) {
        let stamp = self.elector.state().map(ElectionState::stamp);
        if stamp == self.assigned.0 && network.now < self.assigned.1 + HEARTBEAT {
            return;
        }
        self.assigned = (stamp, network.now);
        let assignment = Rc::new(Assignment {
            state: self.elector.state().cloned(),
            group_address: ([127, 0, 0, 1], 1).into(),
            members: self.spec.members.clone(),
            name_servers: Vec::new(),
            address_points_at: self.elector.address_points_at(),
            view: self.elector.view(),
            directives: Directives { min_in_sync: Some(self.spec.min_in_sync), ..Directives::default() },
        });
        for member in &self.spec.members {
            network.send(self.host, Host::Broker(member.id.0.into()), Message::Assignment(Rc::clone(&assignment)));
        }
    }
}
