//! The wall clock, read together with a clock that nobody can set, so that a jump can be told from time passing.

use gantry_model::now_millis;

use crate::sys;

/// Two readings that lie further apart were interrupted, and are taken again.
const MAX_GAP_MILLIS: i64 = 20;

/// One moment on both clocks, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970.
    pub wall: i64,
    /// Since the machine started, with any time that it was suspended.
    pub steady: i64,
}

impl Moment {
    pub fn now() -> Moment {
        loop {
            let (steady, wall) = (sys::millis_since_boot(), now_millis());
            if sys::millis_since_boot() - steady <= MAX_GAP_MILLIS {
                return Moment { wall, steady };
            }
        }
    }

    /// How far the wall clock has been set ahead since `earlier`. Negative if it was set back.
    pub fn jump_since(self, earlier: Moment) -> i64 {
        (self.wall - earlier.wall) - (self.steady - earlier.steady)
    }
}
