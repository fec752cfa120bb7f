//! The one handle that changes the log.

mod append;
mod copy;
mod rewind;
mod system;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use gantry_model::{LogOffset, QueueOffset};
use parking_lot::MutexGuard;

use crate::log::Head;
use crate::projector::Projector;
use crate::queues::{MAX_BUFFERED, Queue};
use crate::shared::Shared;
use crate::{Change, Identity, PopChange, Result};

/// Every call waits for the disk. Unless an error is [`Stopped`](crate::Error::Stopped), the writer stays usable.
pub struct Writer {
    shared: Arc<Shared>,
    identity: Identity,
    host: SocketAddr,
    head: Head,
}

/// One request: one or more records from `Draft::encode`, end to end.
pub struct Unsealed<'a> {
    pub records: &'a mut [u8],
    /// Its maker's word that it is one message for an ordinary queue, with this tag code, which resolves no pending
    /// entry. The writer, which all sends wait for, then need not parse it.
    pub plain_tag_code: Option<i64>,
}

/// Where one request's records went. They lie end to end from `log_offset` to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// That of the first record.
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub end: LogOffset,
    pub store_timestamp: i64,
}

/// A queue has a new message, which a read sees once its limit reaches `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival<'a> {
    pub topic: &'a Arc<str>,
    pub queue: u32,
    pub end: LogOffset,
    /// Of its record.
    pub size: u32,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, identity: Identity, host: SocketAddr) -> Writer {
        Writer { shared, identity, host, head: Head::default() }
    }

    /// Seals and writes a batch of requests, usually with one system call, and returns an outcome for each.
    ///
    /// A request is stored whole and in one file, or not at all. `on_arrival` is called in log order, after the records
    /// are readable.
    pub fn append_unsealed(
        &mut self,
        requests: &mut [Unsealed],
        mut on_arrival: impl FnMut(Arrival),
    ) -> Vec<Result<Appended>> {
        self.lock().append(requests, &mut on_arrival)
    }

    /// As [`Self::append_unsealed`], for requests of which only the records are known.
    pub fn append<B: AsMut<[u8]>>(
        &mut self,
        requests: &mut [B],
        on_arrival: impl FnMut(Arrival),
    ) -> Vec<Result<Appended>> {
        let unsealed = requests.iter_mut().map(|request| Unsealed { records: request.as_mut(), plain_tag_code: None });
        self.append_unsealed(&mut Vec::from_iter(unsealed), on_arrival)
    }

    /// Whether appending `bytes` would take one write and no more: no new file, checkpoint, blocks or writing of queue
    /// files.
    pub fn is_quick(&self, bytes: usize) -> bool {
        self.head.has_reserved(&self.shared.log, bytes as u64 + append::SPARE_FOR_CHANGES)
            && self.shared.queues.buffered() < MAX_BUFFERED
            && self.shared.projector.try_lock().is_some_and(|projector| projector.is_past_checkpoint())
    }

    /// Writes a change and applies it to the catalog. Returns the log's new end.
    pub fn record(&mut self, change: &Change) -> Result<LogOffset> {
        if let Change::RaiseFormat { version } = change {
            self.identity.raise_format(*version)?;
        }
        self.lock().record(change)
    }

    /// Writes the changes, usually as one record, and says for each of their actions whether it had an effect. An error
    /// may leave the first few written.
    pub fn record_pop(&mut self, changes: &[PopChange]) -> Result<Vec<bool>> {
        self.lock().record_pop(changes)
    }

    /// Verifies and writes what [`Reader::read_log`](crate::Reader::read_log) gave on the master, at `offset`, which
    /// must be this log's end. Returns the new end. An error may leave the first few records written.
    pub fn copy(&mut self, offset: LogOffset, bytes: &[u8], mut on_arrival: impl FnMut(Arrival)) -> Result<LogOffset> {
        let copied = self.lock().copy(offset, bytes, &mut on_arrival);
        // Afterwards, since a checkpoint can bring it too. Recovery makes up for a crash in between.
        let format = self.shared.catalog.read().format();
        self.identity.raise_format(format).and(copied)
    }

    fn lock(&mut self) -> LockedWriter<'_> {
        LockedWriter {
            shared: &self.shared,
            projector: self.shared.projector.lock(),
            head: &mut self.head,
            host: self.host,
        }
    }
}

/// The writer for the length of one call, during which no snapshot is taken.
struct LockedWriter<'a> {
    shared: &'a Shared,
    projector: MutexGuard<'a, Projector>,
    head: &'a mut Head,
    host: SocketAddr,
}

/// The queue and the end of each new message, in log order.
#[derive(Default)]
struct NewEntries(Vec<(Arc<Queue>, Range<LogOffset>)>);

impl NewEntries {
    fn note(&mut self, queue: Arc<Queue>, record: Range<LogOffset>) {
        self.0.push((queue, record));
    }

    /// Takes back the entries of records from `offset` on.
    fn retract(&mut self, shared: &Shared, offset: LogOffset) {
        let kept = self.0.partition_point(|(_, record)| record.end <= offset);
        self.0.drain(kept..).for_each(|(queue, _)| shared.queues.retract(&queue, offset));
    }

    fn announce(self, on_arrival: &mut dyn FnMut(Arrival)) {
        for (queue, Range { start, end }) in self.0 {
            on_arrival(Arrival { topic: &queue.topic, queue: queue.id, end, size: (end - start) as u32 });
        }
    }
}
