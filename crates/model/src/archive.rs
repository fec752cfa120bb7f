//! What the log records of a broker group's archive, and what members report of it. Times are milliseconds since 1970.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::LogOffset;

/// Why a broker refuses a write under `spec.readOnly`. Gantry's tools know by it that waiting is of no use.
pub const READ_ONLY: &str = "this cluster is read-only";

/// The log files that an archive holds whole. Its JSON form is part of the store's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Archived {
    pub url: String,
    pub beginning: Beginning,
    /// Members may delete their files below this.
    pub end: LogOffset,
}

/// Where an archive begins. It is part of the archive's format too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Beginning {
    /// The offset of its oldest log file.
    pub start: LogOffset,
    /// The oldest moment that it can restore.
    pub oldest: i64,
    /// Apache's broker wrote the files below this. They can be read, but no restore can begin at them.
    pub inherited_until: LogOffset,
    /// Older files have yet to be copied from the archive that the cluster was restored from.
    pub awaits_source: bool,
    /// The objects of expired files are gone up to here.
    pub deleted_until: LogOffset,
}

/// What one member says of its archive and its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveReport {
    /// From a master that has an archive.
    pub backup: Option<Backup>,
    /// From a member that is still restoring, or is a standby.
    pub restore: Option<Restore>,
    /// From a member whose store was restored.
    pub restored: Option<RestoreOutcome>,
    /// Some older messages can be read only from the source.
    pub needs_source: bool,
    pub is_read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Backup {
    /// The oldest and the newest moment that can be restored.
    pub restorable: Option<(i64, i64)>,
    pub unarchived_bytes: u64,
    /// The broker group is read-only, and the archive holds all of its log.
    pub is_complete: bool,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Restore {
    pub copied_bytes: u64,
    pub total_bytes: u64,
    /// The source's moment that this member has reached. Absent until it has had a whole state.
    pub reached: Option<i64>,
    /// When it last had all that the source's archive held.
    pub caught_up_at: Option<i64>,
    pub problem: Option<Problem>,
}

impl Restore {
    pub fn percent(&self) -> u64 {
        (100 * self.copied_bytes).checked_div(self.total_bytes).unwrap_or(0)
    }
}

/// How a member's restore or promotion ended. Its JSON form is part of the store's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RestoreOutcome {
    /// The source's last moment that the log holds.
    pub reached: Option<i64>,
    /// A standby was promoted while the source's archive was out of reach, so that may hold later messages.
    pub is_without_source: bool,
}

/// Why an archive cannot be written or read. It never holds a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Problem {
    /// One word, for a condition.
    pub reason: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
