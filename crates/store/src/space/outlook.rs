//! How near a message is to being deleted.

use std::time::Duration;

use gantry_model::LogOffset;

use super::policy::Retention;
use crate::DiskUsage;

/// The limits at which the oldest messages go, as they stand at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    max_age: Duration,
    /// The length that the log can reach before it loses files that have not expired.
    max_bytes: Option<u64>,
    log_end: LogOffset,
    file_size: u64,
}

impl Outlook {
    pub(crate) fn new(
        retention: &Retention,
        log: std::ops::Range<LogOffset>,
        file_size: u64,
        usage: DiskUsage,
    ) -> Self {
        let on_disk = retention.drop_above_percent.filter(|_| usage.total > 0).map(|percent| {
            let percent = percent.min(retention.refuse_above_percent.saturating_sub(2));
            let kept_free = usage.total / 100 * u64::from(100_u8.saturating_sub(percent));
            let kept_free = kept_free.max(usage.headroom_for_sends(file_size) / 4 * 5);
            (log.end.since(log.start) + usage.available).saturating_sub(kept_free)
        });
        let max_bytes = retention.max_bytes.into_iter().chain(on_disk).min();
        Self { max_age: retention.max_age, max_bytes, log_end: log.end, file_size }
    }

    /// The part of its time or of its room that a message has used, whichever is more. At 1 it may go.
    pub fn used_by(&self, log_offset: LogOffset, age: Duration) -> f64 {
        let of_time = age.as_secs_f64() / self.max_age.as_secs_f64().max(1.0);
        // It goes with its whole file.
        let behind = self.log_end.since(log_offset.align_down(self.file_size));
        let of_room = self.max_bytes.map_or(0.0, |bytes| behind as f64 / bytes.max(self.file_size) as f64);
        of_time.max(of_room).min(1.0)
    }

    /// How much the log can grow before a message may go for want of room. `None` if only its age counts.
    pub fn room_left(&self, log_offset: LogOffset) -> Option<u64> {
        let behind = self.log_end.since(log_offset.align_down(self.file_size));
        self.max_bytes.map(|bytes| bytes.max(self.file_size).saturating_sub(behind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_of_age_length_and_a_full_disk_counts() {
        const GIB: u64 = 1 << 30;
        let usage = DiskUsage { total: 100 * GIB, available: 60 * GIB };
        let percent = |retention: Retention, hours: u64| {
            let outlook = Outlook::new(&retention, LogOffset::ZERO..LogOffset(40 * GIB), GIB, usage);
            (outlook.used_by(LogOffset(10 * GIB + 5), Duration::from_secs(hours * 3600)) * 100.0).round()
        };
        assert_eq!([0, 54, 100].map(|hours| percent(Retention::default(), hours)), [0.0, 75.0, 100.0]);
        assert_eq!(percent(Retention { max_bytes: Some(50 * GIB), ..Retention::default() }, 1), 60.0);
        assert_eq!(percent(Retention { drop_above_percent: Some(75), ..Retention::default() }, 1), 40.0);
    }
}
