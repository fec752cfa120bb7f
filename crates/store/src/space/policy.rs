//! Which log files may go, and why.

use std::time::Duration;

use crate::volume::{DiskUsage, WriteKind};

/// It is given anew for each round, so it can change while the store is open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    /// A file has expired once its newest record is this old.
    pub max_age: Duration,
    /// The hours of the local day in which expired files are deleted.
    pub hours: Vec<u8>,
    /// With more of the disk in use than this, expired files are deleted at any hour.
    pub hurry_above_percent: u8,
    /// A longer log loses its oldest files, expired or not.
    pub max_bytes: Option<u64>,
    /// With more of the disk in use than this, or before it would refuse messages, the oldest files go too.
    pub drop_above_percent: Option<u8>,
    /// With more of the disk in use than this, messages are refused.
    pub refuse_above_percent: u8,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention {
            max_age: Duration::from_secs(72 * 60 * 60),
            hours: vec![4],
            hurry_above_percent: 75,
            max_bytes: None,
            drop_above_percent: None,
            refuse_above_percent: 100,
        }
    }
}

/// What is known when the fate of the oldest file is decided.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub age: Duration,
    pub hour: u8,
    pub log_bytes: u64,
    pub file_size: u64,
    pub usage: Option<DiskUsage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Expired,
    LogTooLong,
    DiskTooFull,
}

impl Retention {
    pub(crate) fn reason_to_delete(&self, facts: Facts) -> Option<Reason> {
        let is_pressed = |percent| facts.usage.is_some_and(|usage| self.is_pressed(usage, facts.file_size, percent));
        if facts.age >= self.max_age && (self.hours.contains(&facts.hour) || is_pressed(self.hurry_above_percent)) {
            Some(Reason::Expired)
        } else if self.max_bytes.is_some_and(|max_bytes| facts.log_bytes > max_bytes) {
            Some(Reason::LogTooLong)
        } else {
            self.drop_above_percent.is_some_and(is_pressed).then_some(Reason::DiskTooFull)
        }
    }

    /// Whether at this usage no message is refused, and none is deleted before it has expired.
    pub(crate) fn leaves_alone(&self, usage: DiskUsage, file_size: u64) -> bool {
        !self.is_pressed(usage, file_size, self.drop_above_percent.unwrap_or(100))
    }

    /// Whether more than `percent` is in use, or messages are about to be refused.
    fn is_pressed(&self, usage: DiskUsage, file_size: u64, percent: u8) -> bool {
        let headroom = usage.headroom(WriteKind::NewMessages, file_size);
        usage.is_above(percent.min(self.refuse_above_percent.saturating_sub(2)))
            || usage.available < headroom + headroom / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(age_hours: u64, hour: u8, used_percent: u64) -> Facts {
        let usage = Some(DiskUsage { total: 100 << 30, available: (100 - used_percent) << 30 });
        Facts { age: Duration::from_secs(age_hours * 3600), hour, log_bytes: 5 << 30, file_size: 1 << 30, usage }
    }

    #[test]
    fn by_default_only_expired_files_go_at_their_hour_or_when_space_is_short() {
        let reason = |age, hour, used| Retention::default().reason_to_delete(facts(age, hour, used));
        assert_eq!([reason(72, 4, 10), reason(72, 5, 76)], [Some(Reason::Expired); 2]);
        assert_eq!([reason(72, 5, 74), reason(71, 4, 10), reason(71, 4, 100)], [None; 3]);
    }

    #[test]
    fn unexpired_files_go_by_choice_and_then_before_any_message_is_refused() {
        let dropping = |drop, refuse_above_percent, used| {
            let retention = Retention { drop_above_percent: Some(drop), refuse_above_percent, ..Retention::default() };
            retention.reason_to_delete(facts(0, 0, used)).is_some()
        };
        assert!(dropping(85, 100, 86) && dropping(100, 100, 99) && dropping(85, 50, 49) && !dropping(85, 100, 84));
        let short = Retention { max_bytes: Some(4 << 30), ..Retention::default() };
        assert_eq!(short.reason_to_delete(facts(0, 0, 1)), Some(Reason::LogTooLong));
    }
}
