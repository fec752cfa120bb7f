//! The names that the rules reason about: members, their stores, their runs and state versions.

use serde::{Deserialize, Serialize};

/// A member's ordinal in its group. It says nothing about its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u16);

/// Stands for a member's full name. Pods reuse addresses, so a controller may reach the same ordinal of another group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NameHash(u64);

impl NameHash {
    /// FNV-1a, which is the same in every build.
    pub fn of(name: &str) -> Self {
        Self(
            name.bytes()
                .fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)),
        )
    }
}

/// Names a store's contents. A store that may have lost data takes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoreId(pub u64);

/// Names one life of a broker process, so that a restart cannot resume an old role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

/// Orders the versions of a group's election state: by epoch, then by version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: u64,
    pub version: u64,
}
