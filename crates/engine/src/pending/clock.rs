//! Keeps delays true when the wall clock is set.
//!
//! An entry is stored with the time at which it is due. That is right for a timer that names a time. For a delay, and
//! for a transaction's first check, it is right only on the clock that wrote it. So a master notes each jump of its
//! clock with the log offset at which it came, and moves the earlier entries along.

use std::sync::Arc;

use gantry_model::LogOffset;
use gantry_model::record::Record;
use gantry_store::{Moment, PendingEntry, PendingQueue, Reader};
use parking_lot::Mutex;

use crate::message::timing;
use crate::task::blocking;
use crate::{Error, Result};

/// Smaller changes add up until they count.
const SMALLEST_JUMP_MILLIS: i64 = 500;
const MAX_JUMPS: usize = 256;
/// So many of a batch of inherited entries are looked at for a stamp from the future.
const SAMPLES: usize = 16;

/// For one term as master.
pub struct Clock {
    reader: Reader,
    watch: Mutex<Watch>,
}

struct Watch {
    history: Arc<History>,
    /// The moment of the last jump.
    last_jump: Moment,
    /// The log's end before the last look at the clock.
    end: LogOffset,
}

/// What the clock has done in this term.
#[derive(Clone)]
pub struct History {
    /// The log's end and the wall clock when the term began.
    inherited_until: LogOffset,
    began_at: i64,
    jumps: Vec<Jump>,
}

#[derive(Clone)]
struct Jump {
    /// The records in between were written about then, by either clock.
    log_before: LogOffset,
    log_after: LogOffset,
    /// When it was noticed, by the new clock.
    at: i64,
    by: i64,
}

impl Clock {
    pub fn new(reader: Reader) -> Self {
        let (end, now) = (reader.end(), Moment::now());
        let history = Arc::new(History { inherited_until: end, began_at: now.wall, jumps: Vec::new() });
        Self { reader, watch: Mutex::new(Watch { history, last_jump: now, end }) }
    }

    /// The wall clock, and the history that leads up to it. That is the same `Arc` until the next jump.
    pub fn read(&self) -> (i64, Arc<History>) {
        let mut watch = self.watch.lock();
        let (end, now) = (self.reader.end(), Moment::now());
        let by = now.jump_since(watch.last_jump);
        if by.abs() >= SMALLEST_JUMP_MILLIS {
            tracing::warn!(milliseconds = by, "the clock has been set; delays keep their length");
            let mut history = History::clone(&watch.history);
            history.jumps.drain(..history.jumps.len().saturating_sub(MAX_JUMPS));
            history.jumps.push(Jump { log_before: watch.end, log_after: self.reader.end(), at: now.wall, by });
            (watch.history, watch.last_jump) = (Arc::new(history), now);
        }
        watch.end = end;
        (now.wall, watch.history.clone())
    }

    /// The entries with the times at which they are due by the clock that `history` leads up to.
    pub async fn correct(
        &self,
        history: &Arc<History>,
        pending_queue: PendingQueue,
        mut entries: Vec<PendingEntry>,
    ) -> Result<Vec<PendingEntry>> {
        if entries.first().is_none_or(|first| first.log_offset >= history.trusted_from()) {
            return Ok(entries);
        }
        let (history, reader) = (history.clone(), self.reader.clone());
        blocking(move || history.correct(&reader, pending_queue, &mut entries).map(|()| entries))
            .await
            .map_err(Error::from)
    }
}

impl History {
    /// When the entry `source`, stored as `due`, is due by today's clock.
    pub fn due(&self, source: &Record, due: i64) -> i64 {
        let names_a_time = source.topic == PendingQueue::Timers.topic() && timing::names_a_time(source.properties);
        if names_a_time { due } else { self.end_of_delay(source.log_offset, source.store_timestamp, due) }
    }

    fn end_of_delay(&self, log_offset: LogOffset, stored_at: i64, due: i64) -> i64 {
        let delay = due.saturating_sub(stored_at);
        // Whatever its stamp says, an inherited entry was stored before this term began.
        let start = if log_offset < self.inherited_until { stored_at.min(self.began_at) } else { stored_at };
        let start = self.jumps.iter().fold(start, |start, jump| match log_offset {
            offset if offset < jump.log_before => start.saturating_add(jump.by),
            offset if offset < jump.log_after => jump.at,
            _ => start,
        });
        start.saturating_add(delay)
    }

    /// The entries from this log offset on were stored by today's clock.
    fn trusted_from(&self) -> LogOffset {
        self.jumps.last().map_or(self.inherited_until, |jump| jump.log_after)
    }

    /// Reads the records only if a clock is known to have been wrong, since there can be millions.
    fn correct(
        &self,
        reader: &Reader,
        pending_queue: PendingQueue,
        entries: &mut [PendingEntry],
    ) -> gantry_store::Result<()> {
        if self.jumps.is_empty() && !self.has_future_stamps(reader, pending_queue, entries)? {
            return Ok(());
        }
        for entry in entries.iter_mut().filter(|entry| entry.log_offset < self.trusted_from()) {
            if let Ok(source) =
                Record::parse(&reader.read_message(entry.log_offset, LogOffset::MAX)?.unwrap_or_default())
            {
                entry.due = self.due(&source, entry.due);
            }
        }
        Ok(())
    }

    fn has_future_stamps(
        &self,
        reader: &Reader,
        pending_queue: PendingQueue,
        entries: &[PendingEntry],
    ) -> gantry_store::Result<bool> {
        let inherited = &entries[..entries.partition_point(|entry| entry.log_offset < self.inherited_until)];
        let spread = inherited.iter().rev().step_by(inherited.len() / SAMPLES + 1);
        for entry in spread.chain(inherited.iter().max_by_key(|entry| entry.due)) {
            let located = reader.locate(pending_queue.topic(), 0, entry.queue_offset, LogOffset::MAX)?;
            if located.is_some_and(|located| located.store_timestamp > self.began_at) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_keeps_its_length_over_jumps_and_never_ends_early() {
        // The term began at 1000. At 1100 the clock was set back by 600, and 50 later ahead by 9000.
        let back = Jump { log_before: LogOffset(20), log_after: LogOffset(30), at: 500, by: -600 };
        let ahead = Jump { log_before: LogOffset(40), log_after: LogOffset(40), at: 9550, by: 9000 };
        let history = History { inherited_until: LogOffset(10), began_at: 1000, jumps: vec![back, ahead] };
        let start = |log_offset, stored_at| history.end_of_delay(log_offset, stored_at, stored_at + 70) - 70;
        assert_eq!(
            [start(LogOffset::ZERO, 900), start(LogOffset(5), 77_000), start(LogOffset(10), 1050)],
            [9300, 9400, 9450]
        );
        assert_eq!([start(LogOffset(20), 1099), start(LogOffset(29), 499)], [9500; 2]);
        assert_eq!([start(LogOffset(30), 520), start(LogOffset(40), 9560)], [9520, 9560]);
    }
}
