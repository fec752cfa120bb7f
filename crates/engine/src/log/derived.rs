//! Appends the records that the broker makes out of stored ones.

use gantry_model::QueueOffset;
use gantry_store::{Change, PendingQueue};

use super::addressing;
use super::appender::{Appender, on_arrival};
use super::handle::Log;
use super::written::Written;
use crate::{Error, ErrorKind, Result};

/// At most what a resolution without a message adds to the log.
const SILENT_BYTES: usize = 256;

/// The end of one entry of a pending queue.
pub struct Resolution {
    pub queue_offset: QueueOffset,
    /// The record that names it. Without one, the entry ends with no message.
    pub record: Option<Vec<u8>>,
}

impl Log {
    pub(crate) async fn append_record(&self, mut record: Vec<u8>) -> Result<Written> {
        let appended = self.call_to_append(record.len(), move |appender| {
            if !addressing::redirect(&appender.reader.catalog(), &mut record) {
                return Err(Error::new(ErrorKind::NoSuchTopic, "the message's topic has just been deleted"));
            }
            appender.append_derived(vec![record], None)
        });
        appended.await
    }

    /// Resolves those of the entries that are still pending. Since the appender decides that, none is resolved twice.
    /// Also says how many those were.
    pub(crate) async fn resolve(
        &self,
        pending_queue: PendingQueue,
        mut resolutions: Vec<Resolution>,
    ) -> Result<(Written, usize)> {
        let bytes = resolutions.iter().map(|it| it.record.as_ref().map_or(SILENT_BYTES, Vec::len)).sum();
        let resolved = self.call_to_append(bytes, move |appender| {
            resolutions.retain(|resolution| appender.reader.is_pending(pending_queue, resolution.queue_offset));
            for resolution in &mut resolutions {
                resolution.record.take_if(|record| !addressing::redirect(&appender.reader.catalog(), record));
            }
            let silent = resolutions.iter().filter(|resolution| resolution.record.is_none());
            let queue_offsets: Vec<_> = silent.map(|resolution| resolution.queue_offset).collect();
            let change = (!queue_offsets.is_empty()).then_some(Change::Resolve { queue: pending_queue, queue_offsets });
            let pending = resolutions.len();
            let records = resolutions.into_iter().filter_map(|resolution| resolution.record).collect();
            Ok((appender.append_derived(records, change)?, pending))
        });
        resolved.await
    }

    /// Appends a record that changes nothing. Once it is confirmed, the slaves have all that was sent them before it,
    /// and this member was still the master.
    pub(crate) async fn mark(&self) -> Result<Written> {
        self.call(|appender| appender.append_derived(Vec::new(), Some(Change::Offsets(Vec::new())))).await
    }
}

impl Appender {
    fn append_derived(&mut self, mut records: Vec<Vec<u8>>, change: Option<Change>) -> Result<Written> {
        let term = self.open_term()?;
        let outcomes = self.writer.append(&mut records, on_arrival(&self.arrivals, &self.stats));
        self.announce_end();
        for outcome in outcomes {
            self.published.check(outcome)?;
        }
        change.map_or(Ok(()), |change| self.record(&change))?;
        Ok(Written { end: self.reader.end(), term })
    }
}
