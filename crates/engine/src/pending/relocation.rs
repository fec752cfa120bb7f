//! Appends pending entries again when their log file is due to go, so that they outlive it.
//!
//! The copy resolves its source, as a delivery does, so exactly one of the two is pending on any member.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{PendingEntry, PendingQueue, Reader};
use parking_lot::{Mutex, MutexGuard};

use super::clock::{Clock, History};
use crate::log::{Log, Resolution};
use crate::message::{Origin, Rewrite};
use crate::role::RoleState;
use crate::task::blocking;
use crate::{Error, Result};

const ROUND: Duration = Duration::from_millis(100);
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// How long to leave a log alone that holds little else than pending entries, and so cannot shrink.
const REST: Duration = Duration::from_secs(60);

pub struct Relocations {
    log: Log,
    role_state: Arc<RoleState>,
    index: Mutex<CopyIndex>,
}

/// Finds a relocated half message by the log offset under which its producer knows it.
#[derive(Default)]
struct CopyIndex {
    /// Another term may reuse the same offsets.
    epoch: Option<u64>,
    /// The queue offset of the first half message that has not been looked at.
    unseen: QueueOffset,
    by_origin: HashMap<LogOffset, PendingEntry>,
}

impl Relocations {
    pub fn new(log: Log, role_state: Arc<RoleState>) -> Self {
        Self { log, role_state, index: Mutex::default() }
    }

    /// Whether a verdict on the half message at `log_offset` must look for a copy too. A copy is in a later file, and
    /// stays when its source's file is no longer due to go: the hour may have passed, or another member may lead.
    pub fn may_be_copied(reader: &Reader, log_offset: LogOffset, was_pending: bool) -> bool {
        let has_later_file = log_offset < reader.end().align_down(reader.file_size());
        log_offset < reader.expiring_below() || !was_pending && has_later_file
    }

    /// The pending copy of the half message that was first stored at `log_offset`. Waits for the disk.
    pub fn copy_of_half(&self, log_offset: LogOffset) -> gantry_store::Result<Option<Vec<u8>>> {
        let copy = self.caught_up()?.find(&self.log.reader, log_offset);
        copy.map_or(Ok(None), |at| self.log.reader.read_message(at, LogOffset::MAX))
    }

    fn caught_up(&self) -> gantry_store::Result<MutexGuard<'_, CopyIndex>> {
        let (mut index, epoch) = (self.index.lock(), self.role_state.role().leading);
        if index.epoch != epoch {
            *index = CopyIndex { epoch, ..CopyIndex::default() };
        }
        index.catch_up(&self.log.reader).map(|()| index)
    }

    pub(super) async fn run(self: &Arc<Self>, clock: &Clock) -> Result<Infallible> {
        let log = &self.log;
        // A lap ends when as much has been copied as the log holds.
        let (mut lap_from, mut copied) = (log.reader.end(), 0);
        loop {
            tokio::time::sleep(ROUND).await;
            // The sooner a jump is noticed, the fewer entries are in doubt.
            clock.read();
            for pending_queue in PendingQueue::ALL {
                while log.reader.expiring_below() > log.reader.start() && log.reader.pending_count(pending_queue) > 0 {
                    let (reader, (_, history)) = (log.reader.clone(), clock.read());
                    let copies = blocking(move || prepare(&reader, pending_queue, &history)).await?;
                    if copies.is_empty() {
                        break;
                    }
                    copied +=
                        copies.iter().flat_map(|copy| &copy.record).map(|record| record.len() as u64).sum::<u64>();
                    log.resolve(pending_queue, copies).await?;
                    // Now, so that no verdict has many to catch up with.
                    let relocations = self.clone();
                    blocking(move || relocations.caught_up().map(drop)).await?;
                }
            }
            let end = log.reader.end();
            if copied > log.reader.file_size().max(end.since(log.reader.start()) / 2) {
                if copied > end.since(lap_from) / 4 * 3 {
                    tracing::warn!(
                        "the log cannot shrink, since it holds mostly delayed messages and open transactions"
                    );
                    tokio::time::sleep(REST).await;
                }
                (lap_from, copied) = (log.reader.end(), 0);
            }
        }
    }
}

impl CopyIndex {
    /// Reads each open half message once, however many verdicts ask.
    fn catch_up(&mut self, reader: &Reader) -> gantry_store::Result<()> {
        if self.by_origin.len() as u64 > 2 * reader.pending_count(PendingQueue::Transactions) {
            self.by_origin.retain(|_, copy| reader.is_pending(PendingQueue::Transactions, copy.queue_offset));
            self.by_origin.shrink_to_fit();
        }
        loop {
            let open = reader.pending(PendingQueue::Transactions, self.unseen, BATCH_MESSAGES, LogOffset::MAX)?;
            for entry in &open.entries {
                let stored = reader.read_message(entry.log_offset, LogOffset::MAX)?.unwrap_or_default();
                let origin = Record::parse(&stored).map_or(entry.log_offset, |half| Origin::of(&half).log_offset);
                if origin != entry.log_offset {
                    self.by_origin.insert(origin, *entry);
                }
            }
            self.unseen = open.next;
            if open.entries.len() < BATCH_MESSAGES {
                return Ok(());
            }
        }
    }

    /// The log offset of the copy, if that is pending.
    fn find(&self, reader: &Reader, origin: LogOffset) -> Option<LogOffset> {
        let copy = self.by_origin.get(&origin)?;
        reader.is_pending(PendingQueue::Transactions, copy.queue_offset).then_some(copy.log_offset)
    }
}

/// A batch of copies of the oldest entries that are about to expire. Waits for the disk.
fn prepare(reader: &Reader, pending_queue: PendingQueue, history: &History) -> Result<Vec<Resolution>> {
    let (mut copies, mut bytes) = (Vec::new(), 0);
    for entry in reader.pending(pending_queue, QueueOffset::ZERO, BATCH_MESSAGES, reader.expiring_below())?.entries {
        let stored = reader.read_message(entry.log_offset, LogOffset::MAX)?.unwrap_or_default();
        let Ok(source) = Record::parse(&stored) else {
            if reader.is_pending(pending_queue, entry.queue_offset) {
                // Through its queue, the store finds any damage, and that starts a repair.
                reader.locate(pending_queue.topic(), 0, entry.queue_offset, LogOffset::MAX)?;
                let why = format!("the pending message at log offset {} cannot be read", entry.log_offset);
                return Err(Error::other(why));
            }
            continue;
        };
        let copy = Rewrite::of(&source).deferred(pending_queue, history.due(&source, entry.due));
        let copy = copy.with(PendingQueue::ORIGIN, Origin::text(&source));
        copies.push(Resolution {
            queue_offset: entry.queue_offset,
            record: Some(copy.resolving(pending_queue).encode()?),
        });
        bytes += stored.len();
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(copies)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use gantry_model::record::Draft;
    use gantry_store::{Change, Options, Retention, Store};
    use tempfile::TempDir;

    use super::*;

    fn append(store: &mut Store, record: Vec<u8>) -> LogOffset {
        store.writer.append(&mut [record], |_| ()).remove(0).unwrap().log_offset
    }

    fn copies(store: &Store) -> Result<Vec<Resolution>> {
        prepare(&store.reader, PendingQueue::Transactions, &Clock::new(store.reader.clone()).read().1)
    }

    /// A store whose oldest file is due to go, and the offset of the half message that keeps it.
    fn held_up(dir: &TempDir) -> (Store, LogOffset) {
        let mut store = gantry_store::open(Options { log_file_size: 8192, ..Options::new(dir.path()) }).unwrap();
        store.writer.record(&Change::Offsets(Vec::new())).unwrap();
        let offsets = [PendingQueue::Transactions.topic(), "T"].map(|topic| {
            let mut record = Vec::new();
            Draft::new(topic, 0, &[1; 5000], ([127, 0, 0, 1], 1).into()).encode(&mut record).unwrap();
            append(&mut store, record)
        });
        store.maintenance.reclaim(&Retention { max_bytes: Some(1), ..Retention::default() }, LogOffset::MAX).unwrap();
        (store, offsets[0])
    }

    #[test]
    fn a_verdict_finds_the_copy_when_the_sources_file_stays_after_all() {
        let dir = TempDir::new().unwrap();
        let (mut store, half) = held_up(&dir);
        let copy = copies(&store).unwrap().remove(0);
        let mut other = Vec::new();
        Draft::new(PendingQueue::Transactions.topic(), 0, b"", ([127, 0, 0, 1], 1).into()).encode(&mut other).unwrap();
        (0..2 * BATCH_MESSAGES).for_each(|_| _ = append(&mut store, other.clone()));
        let copied_to = append(&mut store, copy.record.unwrap());
        store.maintenance.reclaim(&Retention::default(), LogOffset::MAX).unwrap();

        let reader = &store.reader;
        assert_eq!(reader.expiring_below(), LogOffset::ZERO);
        assert!(Relocations::may_be_copied(
            reader,
            half,
            reader.is_pending(PendingQueue::Transactions, QueueOffset::ZERO)
        ));
        let mut index = CopyIndex::default();
        index.catch_up(reader).unwrap();
        assert_eq!(index.find(reader, half), Some(copied_to));
        assert_eq!(index.unseen, QueueOffset(2 + 2 * BATCH_MESSAGES as u64), "no later verdict reads them again");
    }

    #[test]
    fn a_damaged_entry_that_holds_up_retention_starts_a_repair() {
        let dir = TempDir::new().unwrap();
        let (store, half) = held_up(&dir);
        let file = std::fs::File::options().write(true).open(dir.path().join(format!("commitlog/{:020}", 0)));
        file.unwrap().write_all_at(&[2], (half + 1000).0).unwrap();
        assert!(copies(&store).is_err());
        assert!(store.reader.damage().is_some());
    }
}
