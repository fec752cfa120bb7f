//! Runs drawn from a seed: a group, a storm of faults, and then calm in which it must recover.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::checker::Violation;
use super::network::{Host, NetworkFaults};
use super::world::{CONTROLLERS, Config, Fault, World};
use crate::{MemberId, OrderKind, Policy, Replication, Stuck};

const SECOND: Duration = Duration::from_secs(1);

/// Longer than any message is late.
const SETTLING: Duration = Duration::from_secs(6);

/// The faults that one run draws from. Leaving some out lets the others get deep.
struct FaultMix {
    wipes: bool,
    power_losses: bool,
    lost_states: bool,
    promotions: bool,
}

pub fn draw_config(rng: &mut Rng) -> Config {
    let members = [2, 2, 3, 3, 4, 5][rng.usize(..6)];
    Config {
        members,
        replication: if rng.u8(..3) == 0 { Replication::Async } else { Replication::Sync },
        sync_flush: rng.bool(),
        min_in_sync: if rng.bool() { 1 } else { rng.usize(1..=members.min(3)) },
        policy: if rng.u8(..5) == 0 { Policy::Resync } else { Policy::Promote },
        detect_after: rng.u32(1..=3) * SECOND,
        slowest_disk_ms: [2, 20, 200][rng.usize(..3)],
    }
}

fn draw_faults(world: &World, mix: &FaultMix, rng: &mut Rng) -> Vec<Fault> {
    let hosts: Vec<_> = world.hosts().collect();
    let members = 0..world.config.members;
    let index = world.master().filter(|_| rng.bool()).unwrap_or_else(|| rng.usize(members.clone()));
    let (broker, controller) = (Host::Broker(index), CONTROLLERS[rng.usize(..2)]);
    let [host, other] = [(); 2].map(|()| hosts[rng.usize(..hosts.len())]);
    let target = rng.bool().then(|| MemberId(rng.usize(members.clone()) as u16));
    let mut faults = match rng.u8(..27) {
        0 | 1 => vec![Fault::Kill(broker)],
        2 => vec![Fault::Terminate(index)],
        3 if mix.power_losses => vec![Fault::PowerLoss(index)],
        4 if mix.power_losses => members.map(Fault::PowerLoss).collect(),
        5 if mix.wipes => vec![Fault::Wipe(index)],
        6 if mix.lost_states => vec![Fault::LoseState],
        7 if mix.promotions => vec![Fault::Order(OrderKind::Promotion, target)],
        8 => vec![Fault::Order(OrderKind::Switchover, target)],
        9 => vec![Fault::HandOver(index)],
        10 => vec![Fault::Kill(controller)],
        11 => vec![Fault::Freeze([broker, controller][rng.usize(..2)])],
        12 => vec![Fault::Isolate([broker, host][rng.usize(..2)])],
        13 => vec![Fault::Cut(host, other), Fault::Cut(broker, host)],
        14 => vec![Fault::Hold(controller, host), Fault::Hold(broker, other)],
        15 => CONTROLLERS.map(|controller| Fault::Hold(broker, controller)).into(),
        16 => vec![Fault::StallDisk(index)],
        17 => vec![Fault::NetworkFaults(NetworkFaults {
            lost: rng.u32(..200),
            late: rng.u32(..200),
            repeated: rng.u32(..200),
        })],
        18 | 19 => vec![Fault::Heal, Fault::Release],
        20 => hosts.iter().copied().map(Fault::Thaw).collect(),
        21 => vec![Fault::SlowDisk(index, [600, 2500][rng.usize(..2)])],
        22 => vec![Fault::PromoteWithoutLoss(target)],
        23 if rng.u8(..4) == 0 => vec![Fault::LowerMinimum],
        _ => hosts.iter().copied().map(Fault::Start).collect(),
    };
    if rng.u8(..3) == 0 {
        faults.push(Fault::Start(broker));
    }
    faults
}

/// Producers send for a while, which is sometimes cut short by the next change to the state.
fn pass_time(world: &mut World, rng: &mut Rng) {
    let writes = rng.bool().then_some(world.writes);
    let step = [1, 10, 100, 500][rng.usize(..4)];
    for _ in 0..rng.u8(..10) {
        world.produce();
        let changed = |world: &World| writes.is_some_and(|writes| world.writes > writes);
        if world.run_until(Duration::from_millis(rng.u64(..=step)), changed) {
            return world.run(Duration::from_millis(rng.u64(..10)));
        }
    }
}

impl World {
    /// Ends every fault, gives the order that a stuck group asks for, and checks that it comes to rest.
    pub fn recover(&mut self) {
        self.inflict(Fault::Heal);
        self.inflict(Fault::Release);
        self.hosts().for_each(|host| self.inflict(Fault::Thaw(host)));
        for _ in 0..2 {
            // Twice, for a broker that was still handing over and then exits.
            self.hosts().for_each(|host| self.inflict(Fault::Start(host)));
            self.run(SETTLING + SECOND);
        }
        let whole = |world: &World| world.serves_with(world.config.members);
        // An idle master takes half a minute to forget that a slave was slow.
        if !(self.run_until(15 * SECOND, whole) || (self.view().stuck.is_none() && self.run_until(30 * SECOND, whole)))
        {
            let stuck = self.view().stuck;
            self.tell(format_args!("{stuck:?}"));
            let with_reason = match stuck {
                Some(Stuck::InSyncVolumesLost { .. }) => {
                    let required = self.state.as_ref().map(|state| state.required).unwrap_or_default();
                    !self.checker.some_in_sync_volume_is_left(&self.disks, required)
                }
                Some(Stuck::MasterLostData { .. }) => self.config.policy == Policy::Resync,
                // A state that was forced into being could only guess at the epochs of those that were away.
                Some(Stuck::RecordBehindMember { .. }) => self.checker.was_forced,
                _ => false,
            };
            self.checker.require(with_reason, Violation::NoRecovery);
            self.inflict(Fault::Order(OrderKind::Promotion, None));
            self.run_until(15 * SECOND, whole);
        }
        self.run(SECOND);
        let (writes, acknowledged) = (self.writes, self.ledger.acknowledged.len());
        self.produce();
        self.run(2 * SECOND);
        let view = self.view();
        let recovered = whole(self)
            && (view.takes_sends && view.stuck.is_none() && !view.below_full_strength)
            && (self.writes, self.ledger.acknowledged.len()) == (writes, acknowledged + 1)
            && self.disks.iter().all(|disk| disk.prefixes == self.disks[0].prefixes);
        self.tell(format_args!("{view:?}"));
        self.checker.require(recovered, Violation::NoRecovery);
    }

    /// The acknowledged messages that are not in the first member's log.
    pub fn missing(&self) -> BTreeSet<usize> {
        let logged: BTreeSet<_> = self.disks[0].entries.iter().map(|entry| entry.id).collect();
        self.ledger.acknowledged.iter().copied().filter(|id| !logged.contains(id)).collect()
    }
}

pub fn storm(seed: u64, narrate: bool) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(draw_config(&mut rng), rng.u64(..));
    world.narrate = narrate;
    world.tell(format_args!("{:?}", world.config));
    let mix =
        FaultMix { wipes: rng.bool(), power_losses: rng.bool(), lost_states: rng.bool(), promotions: rng.u8(..4) == 0 };
    for _ in 0..rng.u8(10..80) {
        pass_time(&mut world, &mut rng);
        if world.checker.violation.is_some() {
            return world;
        }
        draw_faults(&world, &mix, &mut rng).into_iter().for_each(|fault| world.inflict(fault));
    }
    world.recover();

    if !mix.wipes && (world.config.sync_flush || !mix.power_losses) {
        let set_aside: BTreeSet<_> = world.disks.iter().flat_map(|disk| &disk.diverged).map(|entry| entry.id).collect();
        let missing = world.missing();
        let may_set_aside = world.config.replication == Replication::Async || mix.promotions;
        let accounted_for = missing.is_empty() || (may_set_aside && missing.is_subset(&set_aside));
        world.checker.require(accounted_for, Violation::MessageVanished);
    }
    world
}

pub fn number_from_environment(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

#[test]
fn random_faults_break_no_promise_and_the_group_recovers() {
    let replay = number_from_environment("GANTRY_SEED");
    let seeds = replay.map_or(0..number_from_environment("GANTRY_SEEDS").unwrap_or(5000), |seed| seed..seed + 1);
    let broken = |seed| Some((seed, storm(seed, replay.is_some()).checker.violation?));
    let failures: Vec<_> = seeds.filter_map(broken).take(10).collect();
    assert!(failures.is_empty(), "replay one with GANTRY_SEED: {failures:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| storm(7, false));
    assert!(!first.ledger.acknowledged.is_empty());
    assert_eq!(first.ledger.acknowledged, second.ledger.acknowledged);
    assert_eq!((first.ledger.notices, first.state), (second.ledger.notices, second.state));
}

#[test]
fn hand_overs_under_load_lose_and_fail_no_send_in_any_mode() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let config = Config { slowest_disk_ms: 20, ..draw_config(&mut rng) };
        let mut world = World::new(config, seed);
        for _ in 0..5 {
            world.hosts().for_each(|host| world.inflict(Fault::Start(host)));
            assert!(world.run_until(10 * SECOND, |world| world.serves_with(config.members)), "seed {seed}");
            world.run(SECOND);
            let master = world.master().unwrap();
            let faults = [Fault::HandOver(master), Fault::Terminate(master), Fault::Order(OrderKind::Switchover, None)];
            for step in 0..150 {
                world.produce();
                if step == 10 {
                    world.inflict(faults[rng.usize(..3)]);
                }
                world.run(Duration::from_millis(3));
            }
            assert_eq!(
                world.ledger.hand_overs.pop(),
                Some(Ok(MemberId(world.master().unwrap() as u16))),
                "seed {seed}"
            );
            assert_ne!(world.master(), Some(master), "seed {seed}");
        }
        world.recover();
        assert_eq!((world.checker.violation, world.ledger.failed, world.missing().len()), (None, 0, 0), "seed {seed}");
    }
}

/// Shows that the storms are harsh enough. The other safeguards take a longer chain of bad luck, and have scenarios.
#[test]
fn random_faults_alone_expose_the_removal_of_most_safeguards() {
    use crate::safeguard::Safeguard::*;
    for safeguard in [
        StandStillBelowMinimum,
        RequestNamesVersion,
        WaitForProposed,
        NewStoreAfterPowerLoss,
        InSyncNamesStores,
        LossNeedsOrder,
    ] {
        let exposed = safeguard.without(|| (0..3000).any(|seed| storm(seed, false).checker.violation.is_some()));
        assert!(exposed, "{safeguard:?}");
    }
}
