//! Rule 12: disks that hang or are slow, on one member or on all.

use super::world::Fault::*;
use super::world::{Config, World};
use crate::{Cause, MemberId, Policy, Stuck};

const TWO_OF_THREE: Config = Config { members: 3, min_in_sync: 2, ..Config::DEFAULT };

impl World {
    /// Sends once in each interval, for so many seconds.
    fn load(&mut self, seconds: u64, interval_ms: u64) -> &mut Self {
        for _ in 0..seconds * 1000 / interval_ms {
            self.produce();
            self.wait(interval_ms);
        }
        self
    }
}

#[test]
fn a_master_whose_syncs_hang_is_replaced_within_seconds_in_either_flush_mode() {
    for config in [Config::DEFAULT, TWO_OF_THREE, Config { sync_flush: false, ..TWO_OF_THREE }] {
        let mut world = World::running(config);
        assert_eq!(world.wait(1000).suffer([StallDisk(0)]).load(4, 100).master(), Some(0));
        assert_ne!(world.load(2, 100).master(), Some(0));
        assert_eq!((world.cause(), world.acknowledges(1)), (Cause::MasterDiskSlow, 1));
        world.recover();
        assert_eq!((world.checker.violation, world.missing().len()), (None, 0));
    }
}

#[test]
fn a_master_that_hangs_and_cannot_be_replaced_says_so() {
    let hung = Some(Stuck::MasterDiskHangs { master: "m0".into() });
    let view = World::running(Config::DEFAULT).suffer([StallDisk(0), StallDisk(1)]).load(30, 100).view();
    assert_eq!((view.stuck, view.takes_sends, view.epoch), (hung.clone(), false, 1));

    let mut world = World::running(Config { policy: Policy::Resync, ..Config::DEFAULT });
    assert_eq!(world.suffer([StallDisk(0)]).load(10, 100).view().stuck, hung);
    assert_eq!(world.suffer([PromoteWithoutLoss(Some(MemberId(1)))]).wait(500).last_order(), Ok("m1".into()));
}

#[test]
fn a_slow_member_is_left_behind_once_and_returns_when_it_has_recovered() {
    for config in [Config::DEFAULT, TWO_OF_THREE] {
        for (slow, interval_ms) in [(0, 100), (1, 100), (0, 3000), (1, 3000)] {
            let mut world = World::running(config);
            world.suffer([SlowDisk(slow, 2500)]).load(6, interval_ms);
            let (writes, case) = (world.writes, (config.members, slow, interval_ms));
            assert!(world.serves_with(config.members - 1) && world.master() != Some(slow), "{case:?}");
            // One more write may announce the tail that the old master set aside.
            assert!(world.load(120, interval_ms).writes <= writes + 1, "{case:?}");
            assert_eq!(world.acknowledges(1), 1, "{case:?}");
            assert!(world.suffer([Heal]).load(18, interval_ms).serves_with(config.members), "{case:?}");
        }
    }
}

#[test]
fn nothing_changes_when_too_few_would_be_left_or_all_are_slow() {
    let two_of_two = Config { min_in_sync: 2, ..Config::DEFAULT };
    let cases: [(Config, &[u64]); 8] = [
        (two_of_two, &[0, 2500]),
        (two_of_two, &[2500, 0]),
        (Config::DEFAULT, &[2500, 2500]),
        (TWO_OF_THREE, &[2500, 2500, 0]),
        (TWO_OF_THREE, &[0, 2500, 2500]),
        (TWO_OF_THREE, &[2500, 2400, 2600]),
        (TWO_OF_THREE, &[1100, 900, 900]),
        (TWO_OF_THREE, &[6000, 6000, 6000]),
    ];
    for (config, syncs) in cases {
        let mut world = World::running(config);
        let writes = world.writes;
        world.suffer(syncs.iter().enumerate().map(|(member, millis)| SlowDisk(member, *millis)));
        world.load(60, 2000).wait(40_000).load(60, 3000).suffer([Heal]).load(30, 1000);
        assert_eq!(world.writes, writes, "{syncs:?}");
    }
}
