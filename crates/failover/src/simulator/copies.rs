//! Which copies may lead: older copies of a volume (rule 11), stores that left a halted group (rule 13), and slaves
//! that restart without a controller (rule 14).

use std::time::Duration;

use fastrand::Rng;

use super::checker::Violation;
use super::network::Host::Broker;
use super::random::{draw_config, number_from_environment};
use super::scenarios::needs;
use super::world::Fault::*;
use super::world::{CONTROLLERS, Config, World};
use crate::safeguard::Safeguard;
use crate::{Declined, MemberId, OrderKind, Policy, Replication, Stuck};

const TWO_OF_TWO: Config = Config { min_in_sync: 2, ..Config::DEFAULT };
const TWO_OF_THREE: Config = Config { members: 3, ..TWO_OF_TWO };

impl World {
    fn stop_everything(&mut self) -> &mut Self {
        self.suffer(self.hosts().map(Kill)).wait(100).suffer(CONTROLLERS.map(Start))
    }

    fn loses_nothing(&mut self) {
        self.recover();
        assert_eq!((self.checker.violation, self.missing().len(), self.checker.was_forced), (None, 0, false));
    }
}

/// One member's volume goes back in time, by any number of elections, while some or all of the group restarts.
#[test]
fn an_older_copy_of_any_one_volume_loses_nothing_whoever_starts_first() {
    let replay = number_from_environment("GANTRY_SEED");
    for seed in replay.map_or(0..400, |seed| seed..seed + 1) {
        let mut rng = Rng::with_seed(seed);
        let config = Config { replication: Replication::Sync, ..draw_config(&mut rng) };
        let (mut world, copied) = (World::new(config, seed), rng.usize(..config.members));
        world.narrate = replay.is_some();
        let whole = |world: &World| world.serves_with(config.members);
        let snapshot_at = rng.u8(..3);
        for round in 0..3 {
            world.suffer(world.hosts().map(Start)).run_until(Duration::from_secs(20), whole);
            // The snapshot may hold a tail that was never confirmed.
            let cut_off = rng.bool().then_some(Isolate(Broker(copied)));
            world.wait(1000).suffer(cut_off).send(rng.usize(..20));
            world.suffer((round == snapshot_at).then_some(Snapshot(copied)));
            world
                .suffer(world.master().filter(|_| rng.bool()).map(|master| Kill(Broker(master))))
                .wait(500)
                .suffer([Heal]);
        }
        assert!(world.suffer(world.hosts().map(Start)).run_until(Duration::from_secs(20), whole), "seed {seed}");
        world.wait(1000).send(5).wait(1000);

        let everything = rng.bool();
        let mut stopped: Vec<_> =
            world.hosts().filter(|host| everything || *host == Broker(copied) || rng.bool()).collect();
        world.suffer(stopped.iter().copied().map(Kill)).suffer([Restore(copied)]);
        rng.shuffle(&mut stopped);
        for host in stopped {
            world.suffer([Start(host)]).wait([0, 100, 8000][rng.usize(..3)]).send(2);
        }
        world.recover();
        assert_eq!((world.checker.violation, world.missing().len()), (None, 0), "seed {seed}");
    }
}

#[test]
fn rule_11_after_a_restart_of_everything_one_member_alone_is_not_elected() {
    for copied in [0, 1] {
        needs(Safeguard::CompareRestarted, Violation::ElectionLostMessages, Config::DEFAULT, |world| {
            world.suffer([Snapshot(copied)]).send(5).stop_everything();
            world.suffer([Restore(copied), Start(Broker(copied))]).wait(10_000);
        });
    }
    let mut world = World::running(Config::DEFAULT);
    world.stop_everything().suffer([Start(Broker(1))]).wait(10_000);
    assert_eq!(world.view().stuck, Some(Stuck::WaitingToCompare { member: "m1".into(), away: vec!["m0".into()] }));
    assert_eq!(world.suffer([PromoteWithoutLoss(None)]).wait(500).last_order(), Err(Declined::MayLoseMessages));
    assert!(world.suffer([Order(OrderKind::Promotion, None)]).wait(500).serves_with(1));
}

#[test]
fn after_a_restart_of_everything_two_of_three_members_are_enough() {
    let mut world = World::running(TWO_OF_THREE);
    world.suffer([Snapshot(0)]).send(5).stop_everything().suffer([Restore(0), Start(Broker(0)), Start(Broker(2))]);
    assert!(world.wait(2000).serves_with(2));
    assert_eq!(world.master(), Some(2));
    world.loses_nothing();
}

#[test]
fn rule_11_a_controller_that_saw_the_group_stop_knows_an_older_copy_from_an_intact_one() {
    needs(Safeguard::RequireConfirmed, Violation::ElectionLostMessages, Config::DEFAULT, |world| {
        world
            .suffer([Snapshot(1)])
            .send(5)
            .wait(300)
            .suffer([Kill(Broker(0)), Restore(1), Start(Broker(1))])
            .wait(10_000);
    });
    let mut world = World::running(Config::DEFAULT);
    assert!(world.wait(300).suffer([Kill(Broker(0)), Kill(Broker(1)), Start(Broker(1))]).wait(1000).serves_with(1));
}

#[test]
fn an_older_copy_of_the_only_volume_in_sync_needs_an_order() {
    let mut world = World::running(Config::DEFAULT);
    world.suffer([Snapshot(0)]).send(5).suffer([Kill(Broker(1))]).wait(500).stop_everything();
    world.suffer([Restore(0), Start(Broker(0))]).wait(5000).suffer([Start(Broker(1))]).wait(1000);
    assert_eq!(world.view().stuck, Some(Stuck::InSyncVolumesLost { best: "m1".into() }));
}

#[test]
fn rule_11_a_member_keeps_its_confirmed_messages_until_a_person_chooses_a_log() {
    // Two older copies vouch for each other, which no election can see through.
    let deceived = || {
        let mut world = World::running(TWO_OF_THREE);
        world.suffer([Snapshot(0), Snapshot(1)]).send(5).wait(500).stop_everything();
        world.suffer([Restore(0), Restore(1), Start(Broker(0)), Start(Broker(1))]).wait(1000);
        assert_eq!(world.checker.violation.take(), Some(Violation::ElectionLostMessages));
        world.wait(1000).send(2).suffer([Start(Broker(2))]).wait(10_000);
        world
    };
    assert_eq!(Safeguard::KeepConfirmed.without(deceived).disks[2].diverged.len(), 5);
    for (chosen, missing) in [(0, 5), (2, 2)] {
        let mut world = deceived();
        assert_eq!(world.view().stuck, Some(Stuck::MasterLacksMessages { master: "m0".into(), member: "m2".into() }));
        assert!(world.disks[2].diverged.is_empty());
        assert!(world.suffer([Order(OrderKind::Promotion, Some(MemberId(chosen)))]).wait(2000).serves_with(3));
        assert_eq!((world.missing().len(), world.announced("PossibleLoss").len()), (missing, 1));
    }
}

#[test]
fn a_slave_that_left_a_halted_group_replaces_a_lost_master_without_an_order() {
    for (config, restart_controllers) in [(TWO_OF_TWO, false), (TWO_OF_TWO, true), (TWO_OF_THREE, true)] {
        let mut world = World::running(config);
        for slave in (1..config.members).rev() {
            world.send(2).suffer([Kill(Broker(slave))]).wait(100);
        }
        world.send(2).suffer([Wipe(0)]);
        if restart_controllers {
            world.stop_everything();
        }
        assert_eq!(world.suffer([Start(Broker(1))]).wait(1000).master(), Some(1));
        world.loses_nothing();
        assert!(world.announced("PossibleLoss").is_empty());
    }
}

#[test]
fn an_async_master_is_waited_for_since_it_acknowledged_what_its_last_slave_lacks() {
    let mut world = World::running(Config { replication: Replication::Async, ..TWO_OF_TWO });
    world.suffer([Isolate(Broker(1))]).send(2).wait(4000).suffer([Kill(Broker(0)), Heal]).wait(5000);
    assert_eq!(world.view().stuck, Some(Stuck::WaitingForInSyncMember { away: vec!["m0".into()] }));
    world.loses_nothing();
}

#[test]
fn rule_13_a_lowered_minimum_confirms_nothing_until_the_state_has_forgotten_the_slave() {
    needs(Safeguard::StandStillForEligible, Violation::InSyncStoreIncomplete, TWO_OF_TWO, |world| {
        world.suffer([Kill(Broker(1))]).wait(100).suffer(CONTROLLERS.map(|controller| Hold(Broker(0), controller)));
        world.suffer([LowerMinimum]).wait(500).send(1);
    });
    let mut world = World::running(TWO_OF_TWO);
    assert_eq!(world.suffer([Kill(Broker(1))]).wait(100).suffer([LowerMinimum]).wait(500).acknowledges(1), 1);
}

#[test]
fn under_resync_an_in_sync_slave_is_promoted_without_accepting_any_loss() {
    let mut world = World::running(Config { policy: Policy::Resync, ..TWO_OF_TWO });
    let order = PromoteWithoutLoss(Some(MemberId(1)));
    assert_eq!(world.suffer([order]).wait(500).last_order(), Err(Declined::MayLoseMessages));
    assert_eq!(world.suffer([Wipe(0)]).wait(500).suffer([order]).wait(500).last_order(), Ok("m1".into()));
    world.loses_nothing();
}

#[test]
fn without_a_controller_sends_resume_when_a_restarted_slave_is_back() {
    for config in [Config::DEFAULT, TWO_OF_TWO, TWO_OF_THREE] {
        let mut world = World::running(config);
        world.suffer(CONTROLLERS.map(Kill)).wait(5000);
        for slave in 1..config.members {
            assert_eq!(world.suffer([Terminate(slave)]).wait(10_000).acknowledges(1), 0);
            assert_eq!(world.suffer([Start(Broker(slave))]).wait(1500).acknowledges(1), 1);
            assert!(world.member(slave).unwrap().is_ready());
        }
        world.loses_nothing();
    }
}
