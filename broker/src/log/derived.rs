//! Appends the records that the broker makes out of stored ones.

use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_store::{Change, PendingQueue};

use super::appender::on_arrival;
use super::{Appender, Log, Written, addressing, refusal_of};

/// The end of one entry of an agenda.
pub struct Settlement {
    pub queue_offset: u64,
    /// The record that names it. Without one, the entry ends with no message.
    pub record: Option<Vec<u8>>,
}

/// Each call returns `None` if this member has stopped taking writes, and nothing was appended.
impl Log {
    pub async fn append_record(&self, mut record: Vec<u8>) -> Result<Option<Written>, Refusal> {
        let appended = self.call(move |appender| {
            if !addressing::redirect(&appender.reader.catalog(), &mut record) {
                return Err(Refusal::new(response::TOPIC_NOT_EXIST, "the message's topic has just been deleted"));
            }
            appender.append_derived(vec![record], None)
        });
        appended.await
    }

    /// Settles those of the entries that are still pending. Since the appender decides that, none is settled twice.
    pub async fn settle(&self, agenda: PendingQueue, settlements: Vec<Settlement>) -> Result<Option<Written>, Refusal> {
        Ok(self.settle_counting(agenda, settlements).await?.map(|(written, _)| written))
    }

    /// Also says how many were still pending.
    pub async fn settle_counting(
        &self,
        agenda: PendingQueue,
        mut settlements: Vec<Settlement>,
    ) -> Result<Option<(Written, usize)>, Refusal> {
        let settled = self.call(move |appender| {
            settlements.retain(|settlement| appender.reader.is_pending(agenda, settlement.queue_offset));
            for settlement in &mut settlements {
                settlement.record.take_if(|record| !addressing::redirect(&appender.reader.catalog(), record));
            }
            let silent = settlements.iter().filter(|settlement| settlement.record.is_none());
            let queue_offsets: Vec<_> = silent.map(|settlement| settlement.queue_offset).collect();
            let change = (!queue_offsets.is_empty()).then_some(Change::Resolve { queue: agenda, queue_offsets });
            let pending = settlements.len();
            let records = settlements.into_iter().filter_map(|settlement| settlement.record).collect();
            Ok(appender.append_derived(records, change)?.map(|written| (written, pending)))
        });
        settled.await
    }

    /// Appends a record that changes nothing. Once it is confirmed, the slaves have all that was sent them before it,
    /// and this member was still the master.
    pub async fn mark(&self) -> Result<Option<Written>, Refusal> {
        self.call(|appender| appender.append_derived(Vec::new(), Some(Change::Offsets(Vec::new())))).await
    }
}

impl Appender {
    fn append_derived(
        &mut self,
        mut records: Vec<Vec<u8>>,
        change: Option<Change>,
    ) -> Result<Option<Written>, Refusal> {
        let Some(term) = self.open_term() else { return Ok(None) };
        let outcomes = self.writer.append(&mut records, on_arrival(&self.arrivals, &self.stats));
        self.announce_end();
        for outcome in outcomes {
            self.marks.check(outcome).map_err(refusal_of)?;
        }
        change.map_or(Ok(()), |change| self.record(&change)).map_err(refusal_of)?;
        Ok(Some(Written { end: self.reader.end(), term }))
    }
}
