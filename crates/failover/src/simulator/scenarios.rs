//! One story for each [`Safeguard`]. With it the group recovers; without it the checker sees a promise broken.

use std::time::Duration;

use super::checker::Violation;
use super::network::Host::{Broker, Controller};
use super::world::Fault::{self, *};
use super::world::{CONTROLLERS, Config, World};
use crate::safeguard::Safeguard;

impl World {
    /// A group that is whole, with member 0 as master and some messages in its log.
    pub fn running(config: Config) -> Self {
        let mut world = Self::new(config, 1);
        assert!(world.run_until(Duration::from_secs(5), |world| world.serves_with(config.members)));
        world.wait(100).send(3);
        world
    }

    pub fn suffer(&mut self, faults: impl IntoIterator<Item = Fault>) -> &mut Self {
        faults.into_iter().for_each(|fault| self.inflict(fault));
        self
    }

    pub fn wait(&mut self, millis: u64) -> &mut Self {
        self.run(Duration::from_millis(millis));
        self
    }

    pub fn send(&mut self, messages: usize) -> &mut Self {
        (0..messages).for_each(|_| self.produce());
        self.wait(50)
    }
}

pub fn needs(safeguard: Safeguard, violation: Violation, config: Config, story: impl Fn(&mut World)) {
    let play = |mut world: World| {
        story(&mut world);
        world.recover();
        world.checker.violation
    };
    assert_eq!(play(World::running(config)), None);
    let world = World::running(config);
    assert_eq!(safeguard.without(|| play(world)), Some(violation));
}

/// For a story that rule 11 would also catch. That rule knows the confirm offset only roughly, so it replaces none.
fn needs_apart_from_rule_11(safeguard: Safeguard, violation: Violation, story: impl Fn(&mut World)) {
    let test = || needs(safeguard, violation, Config::DEFAULT, story);
    Safeguard::RequireConfirmed.without(|| Safeguard::CompareRestarted.without(test));
}

#[test]
fn rule_1_a_send_in_flight_is_not_confirmed_by_dropping_below_the_minimum() {
    let config = Config { min_in_sync: 2, ..Config::DEFAULT };
    needs(Safeguard::StandStillBelowMinimum, Violation::TooFewCopies, config, |world| {
        world.suffer([Isolate(Broker(1))]).send(1).wait(5000);
    });
}

#[test]
fn rule_2_a_late_request_does_not_add_a_slave_that_has_since_been_dropped() {
    needs(Safeguard::RequestNamesVersion, Violation::InSyncStoreIncomplete, Config::DEFAULT, |world| {
        world.suffer([Kill(Broker(1)), Kill(Controller(1))]).wait(100);
        world.suffer([Hold(Broker(0), Controller(1)), Start(Broker(1))]).wait(1000);
        world.suffer([Kill(Broker(1))]).wait(100).send(1);
        world.suffer([Cut(Broker(0), Controller(1)), Start(Controller(1))]).wait(100).suffer([Release]).wait(500);
    });
}

#[test]
fn rule_2_the_master_waits_for_a_slave_that_dies_while_its_request_is_on_the_way() {
    needs(Safeguard::WaitForProposed, Violation::InSyncStoreIncomplete, Config::DEFAULT, |world| {
        world.suffer([Kill(Broker(1))]).wait(100);
        world.suffer(CONTROLLERS.map(|controller| Hold(Broker(0), controller))).suffer([Start(Broker(1))]).wait(1000);
        world.suffer([Kill(Broker(1))]).wait(100).send(1).suffer([Release]).wait(500);
    });
}

#[test]
fn rule_3_an_old_message_is_not_confirmed_before_the_new_epoch_record() {
    needs_apart_from_rule_11(Safeguard::ConfirmEpochFirst, Violation::ElectionLostMessages, |world| {
        // Member 0 gives up a hand-over and takes a message that nobody else gets. Then its request arrives after all.
        world.suffer(CONTROLLERS.map(|controller| Hold(Broker(0), controller))).suffer([HandOver(0)]).wait(2100);
        world.suffer([Cut(Broker(0), Broker(1)), Cut(Broker(1), Broker(0))]).send(1).suffer([Release]).wait(500);
        assert_eq!(world.master(), Some(1));
        // Member 1 has written epoch 2 and dies. Member 0 leads epoch 3, whose record never reaches its disk.
        world.suffer([StallDisk(0), Kill(Broker(1))]).wait(4000);
        assert_eq!(world.master(), Some(0));
        world.suffer([PowerLoss(0), LoseState]);
    });
}

#[test]
fn rule_4_a_master_that_returns_empty_does_not_resume_its_term() {
    needs(Safeguard::RestartNeedsElection, Violation::OffsetReused, Config::DEFAULT, |world| {
        world
            .suffer(CONTROLLERS.map(|controller| Cut(Broker(1), controller)))
            .suffer([Wipe(0), Start(Broker(0))])
            .wait(2000);
    });
}

#[test]
fn rule_4_a_slave_that_lost_its_unflushed_tail_is_no_longer_in_sync() {
    let config = Config { sync_flush: false, ..Config::DEFAULT };
    needs(Safeguard::NewStoreAfterPowerLoss, Violation::InSyncStoreIncomplete, config, |world| {
        world.suffer([StallDisk(1)]).send(1).suffer([PowerLoss(1), Kill(Broker(0)), Start(Broker(1))]).wait(5000);
    });
}

#[test]
fn rule_4_a_slave_with_a_new_volume_is_not_elected_in_its_old_name() {
    needs_apart_from_rule_11(Safeguard::InSyncNamesStores, Violation::ElectionLostMessages, |world| {
        world.suffer([Wipe(1), Kill(Broker(0)), Start(Broker(1))]).wait(5000);
    });
}

#[test]
fn rule_6_a_deposed_masters_long_tail_does_not_beat_a_later_epoch() {
    needs(Safeguard::EpochBeforeLength, Violation::ElectionLostMessages, Config::DEFAULT, |world| {
        world.suffer([Isolate(Broker(0))]).send(20).wait(4000).suffer([Kill(Broker(0))]).send(1);
        world.suffer([LoseState]).suffer(CONTROLLERS.map(Kill));
    });
}

#[test]
fn rule_6_an_assignment_from_a_lost_state_is_older_than_the_new_state() {
    let config = Config { members: 3, ..Config::DEFAULT };
    needs(Safeguard::EpochGap, Violation::InSyncStoreIncomplete, config, |world| {
        // Controller 0 begins an election, without member 2, of which no member hears. The state is lost.
        world.suffer([Kill(Controller(1)), Kill(Broker(2))]).wait(100);
        world.suffer([Hold(Controller(0), Broker(0)), Cut(Controller(0), Broker(1)), HandOver(0)]).wait(500);
        world.suffer([Kill(Controller(0)), LoseState, Start(Controller(1)), Start(Broker(2))]).wait(3000);
        assert!(world.serves_with(3));
        // Its assignment turns up, and would tell the new master that member 2 does not count.
        world.suffer([Cut(Broker(0), Controller(1)), Kill(Broker(2))]).wait(10).suffer([Release]).wait(100).send(1);
    });
}

#[test]
fn rule_7_a_stale_slave_is_not_promoted_unasked_when_the_only_in_sync_volume_is_lost() {
    needs(Safeguard::LossNeedsOrder, Violation::ElectionLostMessages, Config::DEFAULT, |world| {
        world.suffer([Kill(Broker(1))]).wait(100).send(1).suffer([Wipe(0)]);
    });
}
