//! How old a log file is, when the clock that stamped it, or the one that reads it, may be wrong.
//!
//! A file's stamp says how old it was when this run first saw it. From then on it ages by the steady clock.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use gantry_model::LogOffset;

use crate::Moment;

/// When this run first saw each of the log's files.
#[derive(Default)]
pub(super) struct FirstSeen {
    /// The log's end, and the moment at which it was there. Oldest first, and at most one for each file.
    seen: VecDeque<(LogOffset, Moment)>,
}

impl FirstSeen {
    pub fn note(&mut self, log: Range<LogOffset>, file_size: u64, now: Moment) {
        while self.seen.front().is_some_and(|&(end, _)| end <= log.start) {
            self.seen.pop_front();
        }
        if self.seen.back().is_none_or(|&(end, _)| end.align_up(file_size) < log.end.align_up(file_size)) {
            self.seen.push_back((log.end, now));
        }
    }

    /// Of the file that starts at `offset`.
    pub fn first(&self, offset: LogOffset) -> Option<Moment> {
        self.seen.get(self.seen.partition_point(|&(end, _)| end <= offset)).map(|&(_, moment)| moment)
    }
}

/// The time since a file was begun, which was first `seen` with `stamp` on its first record.
pub(super) fn age(stamp: i64, seen: Moment, now: Moment) -> Duration {
    // If the clock has jumped since, either reading may be the wrong one. The earlier deletes nothing too soon.
    let seen_at = seen.wall + now.jump_since(seen).min(0);
    let millis = seen_at.saturating_sub(stamp).max(0).saturating_add(now.steady - seen.steady);
    Duration::from_millis(millis.max(0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 60 * 60 * 1000;
    const YEAR: i64 = 365 * 24 * HOUR;
    const NOON: i64 = 50 * YEAR;

    /// The age in hours, two hours after the file was first seen. Each argument is how far a clock was wrong.
    fn hours(when_begun: i64, when_seen: i64, now: i64) -> u64 {
        let seen = Moment { wall: NOON + when_seen, steady: 0 };
        let now = Moment { wall: NOON + 2 * HOUR + now, steady: 2 * HOUR };
        age(NOON - 5 * HOUR + when_begun, seen, now).as_secs() / 3600
    }

    #[test]
    fn a_file_never_ages_faster_than_time_passes_and_never_stops() {
        assert_eq!([hours(0, 0, 0), hours(0, 0, YEAR), hours(0, YEAR, 0)], [7; 3]);
        assert_eq!([hours(YEAR, 0, 0), hours(YEAR, YEAR, 0), hours(0, 0, -YEAR)], [2; 3]);
        assert_eq!(hours(-YEAR, -YEAR, 0), 7);
    }

    #[test]
    fn each_file_is_seen_once_it_has_a_record() {
        let mut first_seen = FirstSeen::default();
        for (steady, log) in (0..).zip([0..250, 0..300, 0..301, 0..390, 100..520]) {
            first_seen.note(LogOffset(log.start)..LogOffset(log.end), 100, Moment { wall: 0, steady });
        }
        let first =
            [100, 200, 300, 400, 500, 600].map(|offset| first_seen.first(LogOffset(offset)).map(|seen| seen.steady));
        assert_eq!(first, [Some(0), Some(0), Some(2), Some(4), Some(4), None]);
    }
}
