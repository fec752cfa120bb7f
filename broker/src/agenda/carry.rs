//! Appends pending entries again when their log file is due to go, so that they outlive it.
//!
//! The copy settles its source, as a delivery does, so exactly one of the two is pending on any member.

use std::time::Duration;

use gantry_model::record::Record;
use gantry_protocol::Refusal;
use gantry_store::{Error, PendingQueue, Reader};

use super::clock::{Clock, History};
use super::{Agendas, owner};
use crate::log::{Settlement, blocking, refusal_of};
use crate::rewrite::Rewrite;

const ROUND: Duration = Duration::from_millis(100);
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// How long to leave a log alone that holds little else than pending entries, and so cannot shrink.
const REST: Duration = Duration::from_secs(60);

/// Where and when an entry was first stored, which is how its producer knows it. A copy has it in
/// [`PendingQueue::ORIGIN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub log_offset: u64,
    pub queue_offset: u64,
    pub store_timestamp: i64,
}

impl Origin {
    pub fn of(entry: &Record) -> Self {
        let noted = entry.property(PendingQueue::ORIGIN).and_then(|text| {
            let mut numbers = text.split(':').map(|number| number.parse::<u64>().ok());
            let (log_offset, queue_offset, time) = (numbers.next()??, numbers.next()??, numbers.next()??);
            Some(Self { log_offset, queue_offset, store_timestamp: time as i64 })
        });
        let Record { log_offset, queue_offset, store_timestamp, .. } = *entry;
        noted.unwrap_or(Self { log_offset, queue_offset, store_timestamp })
    }

    /// What a copy of `entry` notes, with any [`owner`].
    fn text(entry: &Record) -> String {
        let Self { log_offset, queue_offset, store_timestamp } = Self::of(entry);
        let owner = owner::of(entry).map(|owner| format!(":{owner}")).unwrap_or_default();
        format!("{log_offset}:{queue_offset}:{store_timestamp}{owner}")
    }
}

/// Returns when this member stops taking writes.
pub async fn carry_on(Agendas { log, .. }: &Agendas, clock: &Clock) -> Result<(), Refusal> {
    // A lap ends when as much has been copied as the log holds.
    let (mut lap_from, mut copied) = (log.reader.end(), 0);
    loop {
        tokio::time::sleep(ROUND).await;
        // The sooner a jump is noticed, the fewer entries are in doubt.
        clock.read();
        for agenda in PendingQueue::ALL {
            while log.reader.expiring_below() > log.reader.start() && log.reader.pending_count(agenda) > 0 {
                let (reader, (_, history)) = (log.reader.clone(), clock.read());
                let copies = blocking(move || prepare(&reader, agenda, &history)).await?;
                if copies.is_empty() {
                    break;
                }
                copied += copies.iter().flat_map(|copy| &copy.record).map(|record| record.len() as u64).sum::<u64>();
                if log.settle(agenda, copies).await?.is_none() {
                    return Ok(());
                }
            }
        }
        let end = log.reader.end();
        if copied > log.reader.file_size().max(end.saturating_sub(log.reader.start()) / 2) {
            if copied > end.saturating_sub(lap_from) / 4 * 3 {
                tracing::warn!("the log cannot shrink, since it holds mostly delayed messages and open transactions");
                tokio::time::sleep(REST).await;
            }
            (lap_from, copied) = (log.reader.end(), 0);
        }
    }
}

/// A batch of copies of the oldest entries that are about to expire. Waits for the disk.
fn prepare(reader: &Reader, agenda: PendingQueue, history: &History) -> Result<Vec<Settlement>, Refusal> {
    let (mut copies, mut bytes) = (Vec::new(), 0);
    for entry in reader.pending(agenda, 0, BATCH_MESSAGES, reader.expiring_below()).map_err(refusal_of)?.entries {
        let stored = reader.read_message(entry.log_offset, u64::MAX).map_err(refusal_of)?.unwrap_or_default();
        let Ok(source) = Record::parse(&stored) else {
            if reader.is_pending(agenda, entry.queue_offset) {
                // Through its queue, the store finds any damage, and that starts a repair.
                reader.locate(agenda.topic(), 0, entry.queue_offset, u64::MAX).map_err(refusal_of)?;
                let why = format!("the pending message at log offset {} cannot be read", entry.log_offset);
                return Err(refusal_of(Error::Invalid(why)));
            }
            continue;
        };
        let copy = Rewrite::of(&source).deferred(agenda, history.due(&source, entry.due));
        let copy = copy.with(PendingQueue::ORIGIN, Origin::text(&source));
        copies.push(Settlement { queue_offset: entry.queue_offset, record: Some(copy.settling(agenda).encode()?) });
        bytes += stored.len();
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(copies)
}

/// Whether a verdict on the half message at `log_offset` must look for a copy too. A copy is in a later file, and
/// stays when its source's file is no longer due to go: the hour may have passed, or another member may lead.
pub fn may_be_copied(reader: &Reader, log_offset: u64, was_pending: bool) -> bool {
    let has_later_file = log_offset / reader.file_size() < reader.end() / reader.file_size();
    log_offset < reader.expiring_below() || !was_pending && has_later_file
}

/// The pending copy of the half message that was first stored at `log_offset`. Waits for the disk.
pub fn copy_of_half(reader: &Reader, log_offset: u64) -> Result<Option<Vec<u8>>, Error> {
    let mut from = Some(0);
    while let Some(start) = from {
        let open = reader.pending(PendingQueue::Transactions, start, BATCH_MESSAGES, u64::MAX)?;
        from = (open.entries.len() == BATCH_MESSAGES).then_some(open.next);
        for entry in open.entries.into_iter().filter(|entry| entry.log_offset > log_offset) {
            let stored = reader.read_message(entry.log_offset, u64::MAX)?.unwrap_or_default();
            if Record::parse(&stored).is_ok_and(|half| Origin::of(&half).log_offset == log_offset) {
                return Ok(Some(stored));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use gantry_model::record::Draft;
    use gantry_store::{Change, Options, Retention, Store};
    use tempfile::TempDir;

    use super::*;

    fn append(store: &mut Store, record: Vec<u8>) -> u64 {
        store.writer.append(&mut [record], |_| ()).remove(0).unwrap().log_offset
    }

    fn copies(store: &Store) -> Result<Vec<Settlement>, Refusal> {
        prepare(&store.reader, PendingQueue::Transactions, &Clock::new(store.reader.clone()).read().1)
    }

    /// A store whose oldest file is due to go, and the offset of the half message that keeps it.
    fn held_up(dir: &TempDir) -> (Store, u64) {
        let mut store = gantry_store::open(Options { log_file_size: 8192, ..Options::new(dir.path()) }).unwrap();
        store.writer.record(&Change::Offsets(Vec::new())).unwrap();
        let offsets = [PendingQueue::Transactions.topic(), "T"].map(|topic| {
            let mut record = Vec::new();
            Draft::new(topic, 0, &[1; 5000], ([127, 0, 0, 1], 1).into()).encode(&mut record).unwrap();
            append(&mut store, record)
        });
        store.maintenance.reclaim(&Retention { max_bytes: Some(1), ..Retention::default() }, u64::MAX).unwrap();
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
        append(&mut store, copy.record.unwrap());
        store.maintenance.reclaim(&Retention::default(), u64::MAX).unwrap();

        let reader = &store.reader;
        assert_eq!(reader.expiring_below(), 0);
        assert!(may_be_copied(reader, half, reader.is_pending(PendingQueue::Transactions, 0)));
        assert!(copy_of_half(reader, half).unwrap().is_some());
    }

    #[test]
    fn a_damaged_entry_that_holds_up_retention_starts_a_repair() {
        let dir = TempDir::new().unwrap();
        let (store, half) = held_up(&dir);
        let file = std::fs::File::options().write(true).open(dir.path().join(format!("commitlog/{:020}", 0)));
        file.unwrap().write_all_at(&[2], half + 1000).unwrap();
        assert!(copies(&store).is_err());
        assert!(store.reader.damage().is_some());
    }
}
