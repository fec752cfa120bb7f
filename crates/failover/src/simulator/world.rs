//! One group with its two controllers and its backend, and everything that can be done to them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::broker::{Broker, Machine};
use super::checker::Checker;
use super::controller::Controller;
use super::disk::Disk;
use super::network::{Envelope, Host, Message, Network, NetworkFaults};
use super::replication::Packet;
use crate::{
    Declined, ElectionState, GroupSpec, GroupView, Input, Member, MemberAddress, MemberId, Notice, Order, OrderKind,
    Policy, Replication, Service, Step,
};

pub const CONTROLLERS: [Host; 2] = [Host::Controller(0), Host::Controller(1)];

pub fn name(index: usize) -> String {
    format!("m{index}")
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub members: usize,
    pub replication: Replication,
    pub sync_flush: bool,
    pub min_in_sync: usize,
    pub policy: Policy,
    pub detect_after: Duration,
    pub slowest_disk_ms: u64,
}

impl Config {
    pub const DEFAULT: Self = Self {
        members: 2,
        replication: Replication::Sync,
        sync_flush: true,
        min_in_sync: 1,
        policy: Policy::Promote,
        detect_after: Duration::from_secs(3),
        slowest_disk_ms: 2,
    };
}

/// What producers and people have been told.
#[derive(Default)]
pub struct Ledger {
    pub acknowledged: Vec<usize>,
    /// Sends that a fence left unanswered.
    pub failed: usize,
    pub hand_overs: Vec<Result<MemberId, Declined>>,
    pub notices: Vec<Notice>,
}

/// Something done to the world. A number is a broker's index.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Start(Host),
    Kill(Host),
    Terminate(usize),
    PowerLoss(usize),
    Wipe(usize),
    StallDisk(usize),
    /// Each of its syncs takes this many milliseconds.
    SlowDisk(usize, u64),
    Snapshot(usize),
    /// Kills the broker, and puts its last snapshot in the place of its volume.
    Restore(usize),
    Freeze(Host),
    Thaw(Host),
    /// Loses what the first sends to the second.
    Cut(Host, Host),
    Isolate(Host),
    /// Keeps what the first sends to the second until `Release`.
    Hold(Host, Host),
    Release,
    NetworkFaults(NetworkFaults),
    /// Ends every cut, and every fault of the network and the disks.
    Heal,
    LoseState,
    /// As `gantry switchover` asks a master.
    HandOver(usize),
    Order(OrderKind, Option<MemberId>),
    /// As `gantry promote` without `--accept-data-loss`.
    PromoteWithoutLoss(Option<MemberId>),
    /// Lowers `minInSyncReplicas` to 1.
    LowerMinimum,
}

pub struct World {
    pub config: Config,
    pub network: Network,
    pub checker: Checker,
    pub ledger: Ledger,
    pub disks: Vec<Disk>,
    pub state: Option<ElectionState>,
    pub address: Option<MemberId>,
    pub writes: usize,
    pub narrate: bool,
    snapshots: Vec<Disk>,
    brokers: Vec<Option<Broker>>,
    /// Machines without power do not even refuse.
    dark: Vec<bool>,
    controllers: [Option<Controller>; 2],
    frozen: BTreeMap<Host, Vec<Envelope>>,
    spec: GroupSpec,
}

impl World {
    /// Empty disks, no state, and everything started.
    pub fn new(config: Config, seed: u64) -> Self {
        let somewhere = Some(([127, 0, 0, 1], 1).into());
        let member =
            |i| MemberAddress { id: MemberId(i as u16), name: name(i), peer: somewhere, group_port: somewhere };
        let mut world = Self {
            config,
            network: Network::new(fastrand::Rng::with_seed(seed)),
            checker: Checker::new(config.min_in_sync),
            ledger: Ledger::default(),
            disks: (0..config.members).map(|_| Disk::default()).collect(),
            state: None,
            address: None,
            writes: 0,
            narrate: false,
            snapshots: vec![Disk::default(); config.members],
            brokers: (0..config.members).map(|_| None).collect(),
            dark: vec![false; config.members],
            controllers: [None, None],
            frozen: BTreeMap::new(),
            spec: GroupSpec {
                members: (0..config.members).map(member).collect(),
                policy: config.policy,
                detect_after: config.detect_after,
                replication: config.replication,
                min_in_sync: config.min_in_sync,
                switchover: None,
                promotion: None,
            },
        };
        world.hosts().for_each(|host| world.inflict(Fault::Start(host)));
        world
    }

    pub fn hosts(&self) -> impl Iterator<Item = Host> + use<> {
        (0..self.config.members).map(Host::Broker).chain(CONTROLLERS).chain([Host::Backend])
    }

    pub fn member(&self, index: usize) -> Option<&Member> {
        self.brokers[index].as_ref().map(|broker| &broker.member)
    }

    pub fn master(&self) -> Option<usize> {
        Some(self.state.as_ref()?.master?.member.0.into())
    }

    /// As the first running controller sees it.
    pub fn view(&self) -> GroupView {
        self.controllers.iter().flatten().next().expect("a controller runs").elector.view()
    }

    /// The master serves, the address points at it, and so many members are in sync.
    pub fn serves_with(&self, in_sync: usize) -> bool {
        let (Some(master), Some(state)) = (self.master(), &self.state) else { return false };
        let serves =
            |member: &Member| member.service() == Service::Serve && member.leading_epoch() == Some(state.epoch);
        self.member(master).is_some_and(serves)
            && self.address == Some(MemberId(master as u16))
            && state.in_sync.len() == in_sync
    }

    pub fn run(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether the condition came true. A violation stops the world.
    pub fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let limit = self.network.now + limit;
        while !condition(self) {
            let Some(envelope) = self.network.next(limit).filter(|_| self.checker.violation.is_none()) else {
                return false;
            };
            self.deliver(envelope);
        }
        true
    }

    /// Offers a message to every broker, since producers may still reach one that was deposed.
    pub fn produce(&mut self) {
        for index in 0..self.config.members {
            self.with_broker(index, Broker::produce);
        }
    }

    pub fn inflict(&mut self, fault: Fault) {
        self.tell(format_args!("{fault:?}"));
        match fault {
            Fault::Start(host) => self.start(host),
            Fault::Kill(host) => self.kill(host),
            Fault::Terminate(index) => self.with_broker(index, Broker::terminate),
            Fault::PowerLoss(index) => {
                (self.brokers[index], self.dark[index]) = (None, true);
                self.frozen.remove(&Host::Broker(index));
                let lucky = if self.disks[index].stalled { 0 } else { self.network.rng.u64(..3) };
                self.disks[index].lose_power(lucky);
            }
            Fault::Wipe(index) => {
                self.kill(Host::Broker(index));
                self.disks[index] = Disk::default();
            }
            Fault::StallDisk(index) => self.disks[index].stalled = true,
            Fault::SlowDisk(index, millis) => self.disks[index].slow_ms = millis,
            Fault::Snapshot(index) => self.snapshots[index] = self.disks[index].clone(),
            Fault::Restore(index) => {
                self.kill(Host::Broker(index));
                self.disks[index] = Disk { older_copy: true, ..self.snapshots[index].clone() };
            }
            Fault::Freeze(host) => _ = self.frozen.entry(host).or_default(),
            Fault::Thaw(host) => self.frozen.remove(&host).into_iter().flatten().for_each(|late| self.deliver(late)),
            Fault::Cut(from, to) => _ = self.network.cut.insert((from, to)),
            Fault::Isolate(host) => {
                self.network.cut.extend(self.hosts().flat_map(|other| [(host, other), (other, host)]))
            }
            Fault::Hold(from, to) => self.network.hold(from, to),
            Fault::Release => self.network.release(),
            Fault::NetworkFaults(faults) => self.network.faults = faults,
            Fault::Heal => {
                self.network.cut.clear();
                self.network.faults = NetworkFaults::default();
                self.disks.iter_mut().for_each(|disk| (disk.stalled, disk.slow_ms) = (false, 0));
            }
            Fault::LoseState => self.state = None,
            Fault::HandOver(index) => self.with_broker(index, |broker, machine| {
                if let Err(why) = broker.member.hand_over(None, machine.network.now) {
                    machine.ledger.hand_overs.push(Err(why));
                }
            }),
            Fault::Order(kind, to) => self.order(kind, to, false),
            Fault::PromoteWithoutLoss(to) => self.order(OrderKind::Promotion, to, true),
            Fault::LowerMinimum => {
                (self.spec.min_in_sync, self.checker.min_in_sync) = (1, 1);
                self.tell_controllers();
            }
        }
    }

    fn order(&mut self, kind: OrderKind, to: Option<MemberId>, without_loss: bool) {
        let order = Some(Order { id: self.network.unique().to_string(), to, without_loss });
        match kind {
            OrderKind::Switchover => self.spec.switchover = order,
            OrderKind::Promotion => self.spec.promotion = order,
        }
        self.tell_controllers();
    }

    fn tell_controllers(&mut self) {
        for (controller, host) in self.controllers.iter_mut().zip(CONTROLLERS) {
            if let Some(controller) = controller.as_mut().filter(|_| !self.frozen.contains_key(&host)) {
                controller.set_spec(self.spec.clone(), self.network.now);
            }
        }
    }

    fn start(&mut self, host: Host) {
        match host {
            Host::Broker(index) if self.brokers[index].is_none() => {
                self.brokers[index] = Some(Broker::start(&mut self.machine(index)));
                self.dark[index] = false;
                self.checker.inspect(&self.disks);
            }
            Host::Controller(index) if self.controllers[index].is_none() => {
                self.controllers[index] = Some(Controller::start(host, self.spec.clone(), &mut self.network));
            }
            _ => {}
        }
    }

    fn kill(&mut self, host: Host) {
        self.frozen.remove(&host);
        match host {
            Host::Broker(index) => {
                let Some(mut broker) = self.brokers[index].take() else { return };
                broker.disconnect(&mut self.machine(index));
                CONTROLLERS.into_iter().for_each(|controller| self.network.send(host, controller, Message::Refused));
            }
            Host::Controller(index) => self.controllers[index] = None,
            Host::Backend => {}
        }
    }

    fn deliver(&mut self, envelope: Envelope) {
        if let Some(backlog) = self.frozen.get_mut(&envelope.to) {
            return backlog.push(envelope);
        }
        let Envelope { from, to, message } = envelope;
        match (to, message) {
            (Host::Broker(index), message) if self.brokers[index].is_some() => {
                self.with_broker(index, |broker, machine| broker.receive(from, message, machine));
            }
            (Host::Broker(index), _) if self.dark[index] => {}
            (Host::Broker(_), Message::Assignment(_)) => self.network.send(to, from, Message::Refused),
            (Host::Broker(_), Message::Replication(connection, packet)) if !matches!(packet, Packet::Reset) => {
                self.network.send(to, from, Message::Replication(connection, Packet::Reset));
            }
            (Host::Controller(index), message) => {
                if let Some(controller) = &mut self.controllers[index] {
                    controller.receive(from, message, &mut self.network, &mut self.ledger.notices);
                }
            }
            (Host::Backend, Message::Call(id, step)) => {
                let answer = self.serve_call(step);
                self.network.send(to, from, Message::Answer(id, answer));
            }
            _ => {}
        }
    }

    fn serve_call(&mut self, step: Step) -> Input {
        match step {
            Step::Load => Input::Loaded(Ok(self.state.clone())),
            Step::Swap { expected, .. } if expected.as_deref() != self.state.as_ref() => Input::Swapped(Ok(false)),
            Step::Swap { new, .. } => {
                let in_sync: Vec<_> = new.in_sync.iter().map(|replica| replica.member.0).collect();
                self.tell(format_args!(
                    "    {:?} {:?} in sync {in_sync:?} {:?} {:?} {:?}",
                    new.stamp(),
                    new.master,
                    new.election,
                    new.eligible,
                    new.required
                ));
                self.checker.stored(self.state.as_ref(), &new, &self.disks);
                self.checker.inspect(&self.disks);
                self.state = Some(*new);
                self.writes += 1;
                Input::Swapped(Ok(true))
            }
            Step::Point(member) => {
                self.address = Some(member.id);
                Input::Pointed(Ok(()))
            }
            Step::Announce(_) => unreachable!("controllers keep their notices"),
        }
    }

    fn with_broker(&mut self, index: usize, act: impl FnOnce(&mut Broker, &mut Machine<'_>)) {
        let Self { config, network, checker, ledger, disks, brokers, frozen, .. } = self;
        let Some(broker) = brokers[index].as_mut().filter(|_| !frozen.contains_key(&Host::Broker(index))) else {
            return;
        };
        let mut machine = Machine { index, config, disk: &mut disks[index], network, checker, ledger };
        act(broker, &mut machine);
        broker.settle(&mut machine);
        if broker.exited {
            self.disks[index].close();
            self.kill(Host::Broker(index));
        }
        self.checker.inspect(&self.disks);
    }

    fn machine(&mut self, index: usize) -> Machine<'_> {
        let Self { config, network, checker, ledger, disks, .. } = self;
        Machine { index, config, disk: &mut disks[index], network, checker, ledger }
    }

    pub fn tell(&self, what: std::fmt::Arguments<'_>) {
        if self.narrate {
            println!("{:>9.3} {what}", self.network.now.as_secs_f64());
        }
    }
}
