//! Makes the log durable, beside the writer.

use std::sync::Arc;

use gantry_model::LogOffset;

use crate::Result;
use crate::shared::Shared;

/// The log is written back in multiples of this, so never the page that the writer is filling.
const WRITEBACK_STEP: u64 = 128 << 10;

#[derive(Clone)]
pub struct Flusher {
    shared: Arc<Shared>,
    written_back: LogOffset,
}

impl Flusher {
    pub(crate) fn new(shared: Arc<Shared>) -> Flusher {
        Flusher { shared, written_back: LogOffset::ZERO }
    }

    /// Syncs all that was written before the call, and returns the offset up to which the log is durable.
    ///
    /// With nothing new it does no I/O. A failure stops the store.
    pub fn flush(&self) -> Result<LogOffset> {
        self.flush_then(|flushed| flushed)
    }

    /// Starts the disk on what has been written since the last call, without waiting. A flush then finds little to do,
    /// where a large one holds up everything else that uses the disk, and on a virtual machine the processors too.
    pub fn write_back(&mut self) {
        let log = &self.shared.log;
        let until = log.end().align_down(WRITEBACK_STEP);
        log.start_writeback(std::mem::replace(&mut self.written_back, until).max(log.flushed()), until);
    }

    /// Flushes, and calls `report` before any cut can make the offset untrue. Use it where another thread may cut.
    ///
    /// A cut waits for `report`, so `report` must not wait for the writer.
    pub fn flush_then<T>(&self, report: impl FnOnce(LogOffset) -> T) -> Result<T> {
        let mut flushing = self.shared.log.lock_flushing();
        self.shared.log.flush(&mut flushing).map(report)
    }
}
