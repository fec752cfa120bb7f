//! Rule 4: when a store must stop vouching for what it once held.

use crate::StoreId;
use crate::safeguard::Safeguard;

/// The half of a store id that names the volume, and outlives a power loss.
const VOLUME: u64 = 0xFFFF_FFFF_0000_0000;

/// What a store that is being opened knows about its last use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastUse {
    pub store: StoreId,
    /// It was flushed and closed.
    pub stopped_cleanly: bool,
    /// It ran under SYNC_FLUSH, so it vouched only for flushed bytes.
    pub sync_flush: bool,
    /// The kernel's boot id is known and has not changed, so unflushed writes have survived.
    pub same_boot: bool,
    /// Recovery found that something other than a torn tail is missing.
    pub damaged: bool,
}

/// The id for a store being opened, given its last use (none on a new volume) and a fresh random number.
///
/// An id that differs from the last must be durable before the store is used.
pub fn store_id_on_open(last: Option<LastUse>, random: u64) -> StoreId {
    let Some(last) = last.filter(|last| !last.damaged) else { return StoreId(random) };
    let intact = last.stopped_cleanly || last.sync_flush || last.same_boot;
    if intact || !Safeguard::NewStoreAfterPowerLoss.holds() {
        return last.store;
    }
    StoreId(last.store.0 ^ (random & !VOLUME).max(1))
}

impl StoreId {
    /// Whether at most power losses lie between the two ids. Rules 6 and 7 part on this.
    pub(crate) fn same_volume(self, other: StoreId) -> bool {
        self.0 & VOLUME == other.0 & VOLUME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: StoreId = StoreId(0x1111_1111_2222_2222);
    const RANDOM: u64 = 0x3333_3333_4444_4444;
    const POWER_LOSS: LastUse =
        LastUse { store: OLD, stopped_cleanly: false, sync_flush: false, same_boot: false, damaged: false };

    #[test]
    fn a_store_that_lost_nothing_keeps_its_id() {
        for last in [
            LastUse { stopped_cleanly: true, ..POWER_LOSS },
            LastUse { sync_flush: true, ..POWER_LOSS },
            LastUse { same_boot: true, ..POWER_LOSS },
        ] {
            assert_eq!(store_id_on_open(Some(last), RANDOM), OLD);
        }
    }

    #[test]
    fn power_loss_under_async_flush_gives_a_new_id_on_the_same_volume() {
        for random in [RANDOM, 0] {
            let id = store_id_on_open(Some(POWER_LOSS), random);
            assert!(id != OLD && id.same_volume(OLD));
        }
    }

    #[test]
    fn a_new_or_damaged_store_counts_as_a_new_volume() {
        let damaged = LastUse { damaged: true, stopped_cleanly: true, ..POWER_LOSS };
        for last in [None, Some(damaged)] {
            assert!(!store_id_on_open(last, RANDOM).same_volume(OLD));
        }
    }
}
