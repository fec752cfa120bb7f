//! What a whole group does, and what people are told, in each situation that the manual describes.

use std::time::Duration;

use super::disk::Entry;
use super::network::Host::{Backend, Broker, Controller};
use super::world::Fault::*;
use super::world::{CONTROLLERS, Config, World};
use crate::{
    Cause, Declined, EpochStart, MemberId, Notice, OrderKind, Policy, RefusalReason, Replication, RunId, Service,
    Stamp, Stuck,
};

fn pair() -> World {
    World::running(Config::DEFAULT)
}

fn resync_pair() -> World {
    World::running(Config { policy: Policy::Resync, ..Config::DEFAULT })
}

fn async_group(members: usize) -> World {
    World::running(Config { members, replication: Replication::Async, ..Config::DEFAULT })
}

impl World {
    pub fn service(&self, index: usize) -> Service {
        self.member(index).unwrap().service()
    }

    pub fn cause(&self) -> Cause {
        self.view().last_change.unwrap().cause
    }

    pub fn last_order(&self) -> Result<String, Declined> {
        self.view().orders.pop().unwrap().result
    }

    pub fn announced(&self, reason: &str) -> Vec<&Notice> {
        self.ledger.notices.iter().filter(|notice| notice.reason() == reason).collect()
    }

    /// How many of some new sends are acknowledged.
    pub fn acknowledges(&mut self, messages: usize) -> usize {
        let before = self.ledger.acknowledged.len();
        self.send(messages).ledger.acknowledged.len() - before
    }
}

#[test]
fn a_killed_master_is_replaced_without_waiting_for_any_timer() {
    let mut world = pair();
    world.suffer([Kill(Broker(0))]).wait(30);
    assert!(world.serves_with(1));
    assert_eq!((world.master(), world.cause()), (Some(1), Cause::MasterDown));
    assert_eq!(world.announced("MasterElected").len(), 2, "one controller announces each election");
}

#[test]
fn a_cut_off_sync_master_acknowledges_nothing_and_returns_as_a_slave() {
    let mut world = pair();
    assert_eq!(world.suffer([Isolate(Broker(0))]).acknowledges(5), 0);
    assert_eq!(world.wait(2500).master(), Some(0));
    assert_eq!((world.wait(700).master(), world.cause()), (Some(1), Cause::MasterSilent));
    assert!((3000..3300).contains(&world.view().last_change.unwrap().duration_ms));
    assert!(world.suffer([Heal]).wait(1000).serves_with(2));
    assert_eq!((world.service(0), world.disks[0].diverged.len()), (Service::Relay(MemberId(1)), 5));

    world.suffer(CONTROLLERS.map(Kill)).suffer(CONTROLLERS.map(Start)).wait(2000);
    let [Notice::TailSetAside { member, held }] = world.announced("TailSetAside")[..] else { panic!("not just once") };
    assert_eq!((member.as_str(), held.messages), ("m0", 5));
}

#[test]
fn a_cut_off_async_master_stops_acknowledging_and_its_tail_is_set_aside() {
    let mut world = async_group(2);
    assert_eq!(world.suffer([Isolate(Broker(0))]).acknowledges(2), 2);
    assert_eq!(world.wait(3100).service(0), Service::Refuse(RefusalReason::Isolated));
    world.recover();
    assert_eq!(world.missing(), world.disks[0].diverged.iter().map(|entry| entry.id).collect());
    assert_eq!(world.missing().len(), 2);
}

#[test]
fn the_longest_log_succeeds_an_async_master() {
    let mut world = async_group(3);
    world.suffer([Cut(Broker(0), Broker(1))]).send(2).suffer([Kill(Broker(0))]).wait(4000);
    assert_eq!(world.master(), Some(2));
}

#[test]
fn a_controller_that_is_cut_off_from_a_healthy_master_writes_nothing() {
    let mut world = pair();
    let writes = world.writes;
    world.suffer([Cut(Broker(0), Controller(1))]).wait(30_000).suffer([Isolate(Controller(1))]).wait(30_000);
    assert_eq!((world.writes, world.acknowledges(1)), (writes, 1));
}

#[test]
fn traffic_goes_on_without_a_controller_until_an_in_sync_member_fails() {
    let mut world = World::running(Config { members: 3, ..Config::DEFAULT });
    world.suffer([Kill(Broker(2))]).wait(100).suffer([Start(Broker(2)), Cut(Broker(2), Broker(0))]).wait(500);
    world.suffer(CONTROLLERS.map(Kill)).wait(5000).suffer([Heal]).wait(5000);
    assert_eq!(world.suffer([Kill(Broker(2))]).acknowledges(1), 1);
    assert_eq!(world.suffer([Kill(Broker(1))]).acknowledges(1), 0);
}

#[test]
fn a_new_controller_finishes_an_election_that_another_began() {
    let mut world = pair();
    world.suffer([Kill(Broker(0))]).run_until(Duration::from_secs(1), |world| world.master().is_none());
    world.suffer(CONTROLLERS.map(Kill)).wait(5000).suffer([Start(Controller(0))]).wait(1000);
    let change = world.view().last_change.unwrap();
    assert_eq!((change.from.as_deref(), change.to.as_str(), change.cause), (Some("m0"), "m1", Cause::MasterDown));
    assert!(change.duration_ms >= 5000);
}

#[test]
fn an_address_that_somebody_else_has_moved_is_put_back() {
    let mut world = pair();
    world.suffer([HandOver(0)]).wait(500);
    world.address = Some(MemberId(0));
    assert_eq!(world.wait(10_000).address, Some(MemberId(1)));
}

#[test]
fn under_resync_a_slave_serves_reads_until_the_master_returns() {
    let mut world = resync_pair();
    let confirmed = world.member(0).unwrap().confirm_offset();
    world.suffer([Kill(Broker(0))]).wait(2500);
    assert_eq!((world.master(), world.address, world.service(1)), (None, Some(MemberId(1)), Service::ReadOnly));
    assert_eq!(world.view().stuck, Some(Stuck::WaitingForMaster { master: "m0".into() }));
    assert_eq!(world.member(1).unwrap().confirm_offset(), confirmed);
    assert!(!world.member(1).unwrap().is_long_without_master());
    assert!(world.wait(8000).member(1).unwrap().is_long_without_master());

    // The slave's hello carries the offsets that it kept, so the master does not serve before it.
    world.suffer([Cut(Broker(1), Broker(0)), Start(Broker(0))]).wait(1000);
    assert_eq!((world.master(), world.service(0)), (Some(0), Service::Hold));
    assert!(world.suffer([Heal]).wait(500).serves_with(2));
}

#[test]
fn under_resync_a_master_that_lost_its_volume_is_replaced_only_by_order() {
    let mut world = resync_pair();
    world.suffer([Wipe(0), Start(Broker(0))]).wait(5000);
    assert_eq!(world.view().stuck, Some(Stuck::MasterLostData { master: "m0".into(), best: "m1".into() }));
    world.suffer([Order(OrderKind::Promotion, None)]).wait(1000);
    assert_eq!((world.last_order(), world.missing().len()), (Ok("m1".into()), 0));
    assert!(world.announced("PossibleLoss").is_empty());
}

#[test]
fn a_member_that_returns_empty_to_a_dead_master_is_not_shown_as_in_sync() {
    let view = pair().suffer([Kill(Broker(0)), Wipe(1), Start(Broker(1))]).wait(1000).view();
    assert_eq!((view.in_sync, view.below_full_strength, view.takes_sends), (vec!["m0".into()], true, false));
}

#[test]
fn a_forced_promotion_says_what_may_be_lost() {
    let mut world = pair();
    world.suffer([Kill(Broker(1))]).wait(100).send(2).suffer([Kill(Broker(0)), Start(Broker(1))]).wait(5000);
    assert_eq!(world.view().stuck, Some(Stuck::WaitingForInSyncMember { away: vec!["m0".into()] }));
    assert_eq!(world.service(1), Service::Unavailable);

    let kept = world.disks[1].position();
    assert!(world.suffer([Order(OrderKind::Promotion, Some(MemberId(1)))]).wait(500).serves_with(1));
    let loss = Notice::PossibleLoss { master: "m1".into(), kept, others: vec!["m0".into()] };
    assert_eq!((world.cause(), world.announced("PossibleLoss")), (Cause::Forced, vec![&loss]));
    world.recover();
    assert_eq!((world.checker.violation, world.disks[0].diverged.len()), (None, 2));
}

#[test]
fn orders_that_cannot_be_carried_out_say_why_and_are_not_kept_for_later() {
    let mut world = pair();
    let to = |ordinal| Some(MemberId(ordinal));
    assert_eq!(world.suffer([Order(OrderKind::Promotion, to(1))]).wait(200).last_order(), Err(Declined::HasMaster));
    assert_eq!(
        world.suffer([Order(OrderKind::Switchover, to(7))]).wait(200).last_order(),
        Err(Declined::TargetUnknown)
    );
    assert_eq!(world.suffer([Order(OrderKind::Switchover, to(0))]).wait(200).last_order(), Ok("m0".into()));
    world.suffer([Kill(Broker(1))]).wait(100);
    assert_eq!(world.suffer([Order(OrderKind::Switchover, None)]).wait(200).last_order(), Err(Declined::NoCandidate));
    assert_eq!(
        world.suffer([Order(OrderKind::Switchover, to(1))]).wait(200).last_order(),
        Err(Declined::TargetNotInSync)
    );
    world.suffer([Kill(Broker(0)), Start(Broker(1))]).wait(5000);
    assert_eq!(world.suffer([Order(OrderKind::Switchover, None)]).wait(200).last_order(), Err(Declined::NoMaster));
    assert_eq!(world.suffer([Order(OrderKind::Promotion, to(0))]).wait(10_000).last_order(), Err(Declined::TargetAway));
    world.recover();
    assert_eq!((world.master(), world.missing().len()), (Some(0), 0));
}

#[test]
fn a_hand_over_that_cannot_finish_holds_sends_for_two_seconds_and_says_why() {
    for (fault, why) in [
        (StallDisk(1), Declined::TargetBehind),
        (StallDisk(0), Declined::MasterDiskSlow),
        (Isolate(Backend), Declined::NoController),
    ] {
        let mut world = async_group(2);
        world.suffer([fault]).send(1).suffer([HandOver(0)]);
        assert_eq!(world.wait(1900).service(0), Service::Hold);
        assert_eq!((world.wait(200).service(0), world.ledger.hand_overs.pop()), (Service::Serve, Some(Err(why))));
    }
}

#[test]
fn a_stopping_master_hands_over_under_either_policy_and_leaves_the_in_sync_set() {
    for mut world in [pair(), resync_pair()] {
        assert!(world.suffer([Terminate(0)]).wait(50).serves_with(1));
        assert_eq!((world.cause(), world.ledger.hand_overs.pop()), (Cause::MasterStopping, Some(Ok(MemberId(1)))));
    }
}

#[test]
fn a_stopping_master_does_not_linger_when_its_successor_stops_too() {
    let mut world = pair();
    world.suffer([Terminate(0)]).run_until(Duration::from_secs(1), |world| world.master().is_none());
    assert!(world.suffer([Terminate(1)]).wait(500).member(0).is_none());
    world.recover();
    assert_eq!((world.checker.violation, world.missing().len()), (None, 0));
}

#[test]
fn a_slave_is_dropped_at_once_when_it_stops_and_later_when_it_is_silent_or_lags() {
    for (fault, within_ms) in [(Terminate(1), 20), (Freeze(Broker(1)), 3100), (StallDisk(1), 6400)] {
        let mut world = pair();
        world.suffer([fault]).produce();
        assert!(world.wait(within_ms).serves_with(1), "{fault:?}");
        assert_eq!(world.ledger.acknowledged.len(), 4);
    }
}

#[test]
fn below_the_minimum_sends_are_refused_and_the_view_says_so() {
    let mut world = World::running(Config { min_in_sync: 2, ..Config::DEFAULT });
    world.suffer([Kill(Broker(1))]).wait(100);
    assert_eq!(world.service(0), Service::Refuse(RefusalReason::TooFewInSync { have: 1, need: 2 }));
    assert_eq!((world.view().takes_sends, world.view().stuck), (false, Some(Stuck::TooFewInSync { have: 1, need: 2 })));
}

#[test]
fn a_lost_state_is_made_anew_once_every_member_is_there() {
    let mut world = pair();
    world.suffer([HandOver(0)]).wait(500).suffer([Kill(Broker(0))]).wait(100).suffer([LoseState]).wait(11_000);
    assert_eq!(world.view().stuck, Some(Stuck::WaitingForMembers { away: vec!["m0".into()] }));
    assert_eq!((world.address, world.acknowledges(1)), (Some(MemberId(1)), 1));
    assert!(world.suffer([Start(Broker(0))]).wait(1000).serves_with(2));
    assert_eq!((world.master(), world.view().epoch, world.cause()), (Some(1), 1002, Cause::RecordLost));
}

#[test]
fn a_state_forced_into_being_outranks_the_members_that_were_away() {
    let mut world = pair();
    world.suffer([LoseState]).wait(11_000);
    assert_eq!(world.disks[0].stamp.epoch, 1001);
    world.suffer(CONTROLLERS.map(Kill)).suffer([Kill(Broker(0)), Wipe(1), LoseState]).wait(100);
    world.suffer([Start(Broker(1)), Start(Controller(0))]);
    assert!(world.suffer([Order(OrderKind::Promotion, None)]).wait(1000).serves_with(1));
    assert!(world.suffer([Start(Broker(0))]).wait(1000).serves_with(2));
    assert_eq!(world.master(), Some(1));
}

#[test]
fn a_state_restored_from_a_backup_is_treated_as_lost() {
    let mut world = pair();
    let backup = world.state.clone();
    world.suffer([Kill(Broker(0))]).wait(100).send(1).suffer([Start(Broker(0))]).wait(1000);
    world.state = backup;
    world.recover();
    assert_eq!((world.checker.violation, world.view().epoch, world.missing().len()), (None, 1002, 0));
}

#[test]
fn a_volume_from_another_cluster_does_not_take_over() {
    let mut world = pair();
    world.suffer([Wipe(1)]).wait(100);
    let starts = Some(EpochStart { epoch: 7, run: RunId(0), offset: 0 });
    world.disks[1].append(Entry { id: world.checker.new_entry(), starts });
    world.disks[1].stamp = Stamp { epoch: 7, version: 20 };
    world.suffer([Start(Broker(1))]).wait(15_000);
    assert_eq!(world.view().stuck, Some(Stuck::RecordBehindMember { member: "m1".into() }));
    assert_eq!((world.master(), world.acknowledges(1)), (Some(0), 1));
    assert!(world.suffer([Wipe(1), Start(Broker(1))]).wait(1000).serves_with(2));
}

#[test]
fn after_power_loss_everywhere_under_async_flush_the_best_log_leads() {
    let mut world = World::running(Config { sync_flush: false, ..Config::DEFAULT });
    world.wait(1000).suffer([StallDisk(0)]).send(2).wait(1000).suffer([PowerLoss(0), PowerLoss(1)]).recover();
    assert_eq!((world.checker.violation, world.master(), world.missing().len()), (None, Some(1), 0));
    assert_eq!(world.announced("PossibleLoss").len(), 1);
}
