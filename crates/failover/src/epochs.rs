//! Which master wrote which part of a log, and so where two logs part.

use serde::{Deserialize, Serialize};

use crate::{LogPosition, RunId};

/// The log from `offset` up to the next start was written by `run`, as master of `epoch`.
///
/// The run tells apart two masters that chose one number, as static masters on different disks can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EpochStart {
    pub epoch: u64,
    pub run: RunId,
    pub offset: u64,
}

/// A log's epoch records, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epochs(Vec<EpochStart>);

impl Epochs {
    pub fn starts(&self) -> &[EpochStart] {
        &self.0
    }

    /// The epoch of the log's last byte, or 0 if no master has written to it.
    pub fn last_epoch(&self) -> u64 {
        self.0.last().map_or(0, |start| start.epoch)
    }

    /// The position of this log's first `end` bytes.
    pub fn position(&self, end: u64) -> LogPosition {
        let start = self.0.iter().rfind(|start| start.offset < end);
        start.map_or_else(LogPosition::default, |start| LogPosition { last_epoch: start.epoch, end })
    }

    pub fn push(&mut self, start: EpochStart) {
        self.0.push(start);
    }

    /// Forgets the epochs that a log cut back to `end` no longer holds.
    pub fn cut(&mut self, end: u64) {
        self.0.retain(|start| start.offset < end);
    }

    /// The offset up to which this log, ending at `end`, equals another. `None` if they share no epoch.
    pub fn shared_end(&self, end: u64, other: &Epochs, other_end: u64) -> Option<u64> {
        self.0.iter().enumerate().rev().find_map(|(index, start)| {
            let other_index = other.0.iter().rposition(|candidate| candidate == start)?;
            Some(self.end_of(index, end).min(other.end_of(other_index, other_end)))
        })
    }

    fn end_of(&self, index: usize, log_end: u64) -> u64 {
        self.0.get(index + 1).map_or(log_end, |next| next.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From (epoch, run, offset).
    fn epochs(starts: &[(u64, u64, u64)]) -> Epochs {
        Epochs(starts.iter().map(|&(epoch, run, offset)| EpochStart { epoch, run: RunId(run), offset }).collect())
    }

    #[test]
    fn logs_of_one_epoch_share_the_shorter() {
        let log = epochs(&[(1, 1, 0)]);
        assert_eq!((log.shared_end(40, &log, 90), log.shared_end(90, &log, 40)), (Some(40), Some(40)));
    }

    #[test]
    fn logs_part_where_either_leaves_their_last_common_epoch() {
        let (one, other) = (epochs(&[(1, 1, 0), (2, 2, 50)]), epochs(&[(1, 1, 0), (3, 3, 70)]));
        assert_eq!((one.shared_end(200, &other, 100), other.shared_end(100, &one, 200)), (Some(50), Some(50)));
    }

    #[test]
    fn two_masters_that_chose_one_number_share_nothing_of_it() {
        assert_eq!(epochs(&[(1, 1, 0)]).shared_end(50, &epochs(&[(1, 2, 0)]), 50), None);
        assert_eq!(Epochs::default().shared_end(0, &epochs(&[(1, 1, 0)]), 50), None);
    }

    #[test]
    fn a_cut_at_an_epochs_start_forgets_that_epoch() {
        let mut log = epochs(&[(1, 1, 0), (2, 2, 50)]);
        log.cut(51);
        assert_eq!(log.last_epoch(), 2);
        log.cut(50);
        assert_eq!(log.last_epoch(), 1);
        log.cut(0);
        assert_eq!(log.last_epoch(), 0);
    }
}
