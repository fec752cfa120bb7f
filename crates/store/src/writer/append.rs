//! A master's appends: gives messages their places, and writes many requests at once.

use std::io::IoSlice;
use std::sync::Arc;

use gantry_model::record::{CHECKSUM_BYTES, Placement, Record, queue_of, seal};
use gantry_model::{LogOffset, QueueOffset, names, now_millis};

use super::system::EPOCH_ROOM;
use super::{Appended, Arrival, LockedWriter, NewEntries, Unsealed};
use crate::log::item::{MAX_RECORD_SIZE, SYSTEM_TOPIC};
use crate::pending::{Effect, PendingSets};
use crate::queues::{Entry, Queue};
use crate::volume::WriteKind;
use crate::{Error, PendingQueue, Result};

/// Messages leave this much reserved, so that consumers can still commit when the disk is full.
pub(super) const SPARE_FOR_CHANGES: u64 = 1 << 20;

impl LockedWriter<'_> {
    pub(super) fn append(
        &mut self,
        requests: &mut [Unsealed],
        on_arrival: &mut dyn FnMut(Arrival),
    ) -> Vec<Result<Appended>> {
        let mut outcomes = Vec::with_capacity(requests.len());
        while let rest @ [_, ..] = &mut requests[outcomes.len()..] {
            let ready = self.shared.queues.limit_buffered(self.shared.log.end());
            match ready.and_then(|()| self.prepare_for(rest[0].records.len() as u64)) {
                Ok(()) => self.append_to_this_file(rest, &mut outcomes).announce(on_arrival),
                Err(error) => outcomes.push(Err(error)),
            }
        }
        outcomes
    }

    /// Appends the requests up to the first that does not fit, and adds an outcome for each.
    fn append_to_this_file(&mut self, requests: &mut [Unsealed], outcomes: &mut Vec<Result<Appended>>) -> NewEntries {
        let log = &self.shared.log;
        let (start, first_outcome, now) = (log.end(), outcomes.len(), now_millis());
        let limit = start + log.room(start) - EPOCH_ROOM;
        let mut end = start;
        let mut entries = NewEntries(Vec::with_capacity(requests.len()));
        let mut staged = PendingEffects::default();
        let mut parts = Vec::with_capacity(requests.len());
        for Unsealed { records: request, plain_tag_code } in requests {
            if end + request.len() as u64 > limit {
                break;
            }
            let plain = plain_tag_code.and_then(|tag_code| self.place_plain(request, tag_code, end, now, &mut entries));
            let placed = plain.map_or_else(|| self.place(request, end, now, &mut entries, &mut staged), Ok);
            match &placed {
                Ok(appended) => {
                    end = appended.end;
                    parts.push(IoSlice::new(request));
                }
                Err(_) => {
                    entries.retract(self.shared, end);
                    staged.retract(end);
                }
            }
            outcomes.push(placed);
        }
        if parts.is_empty() {
            return entries;
        }
        let admitted = self.shared.space.admit(staged.kind(), end - start, log);
        match admitted.and_then(|()| self.head.write(log, &mut parts, SPARE_FOR_CHANGES)) {
            Ok(()) => {
                self.projector.pass_checkpoint().expect("a log that awaits its checkpoint gets one before any message");
                if !staged.effects.is_empty() {
                    let mut pending = self.shared.pending.write();
                    staged.effects.into_iter().for_each(|(_, effect)| pending.apply(effect));
                }
                log.publish(end);
            }
            Err(error) => {
                entries.retract(self.shared, start);
                let placed = outcomes[first_outcome..].iter_mut().filter(|outcome| outcome.is_ok());
                placed.for_each(|outcome| *outcome = Err(error.clone()));
            }
        }
        entries
    }

    /// As [`Self::place`]. `None` if the message needs that after all, since it is the first of its queue.
    fn place_plain(
        &self,
        record: &mut [u8],
        tag_code: i64,
        log_offset: LogOffset,
        store_timestamp: i64,
        entries: &mut NewEntries,
    ) -> Option<Appended> {
        let entry = Entry { offset: log_offset, size: record.len() as u32, tag_code };
        debug_assert!(Record::parse(record).is_ok_and(|it| it.is_queued() && Entry::of(&it, log_offset) == entry));
        let (topic, queue_id) = queue_of(record)?;
        let queue = self.shared.queues.get(topic, queue_id)?;
        let queue_offset = self.shared.queues.push(&queue, entry);
        entries.note(queue, log_offset..entry.end());
        seal(record, Placement { queue_offset, log_offset, store_timestamp });
        Some(Appended { queue_offset, log_offset, end: entry.end(), store_timestamp })
    }

    /// Seals a request's records for `start` on, and enters them in their queues, past where any reader looks.
    fn place(
        &self,
        mut request: &mut [u8],
        start: LogOffset,
        now: i64,
        entries: &mut NewEntries,
        staged: &mut PendingEffects,
    ) -> Result<Appended> {
        let queues = &self.shared.queues;
        let (mut log_offset, mut first_queue_offset) = (start, None);
        while !request.is_empty() {
            let record = Record::parse(request).map_err(invalid)?;
            check(&record).map_err(invalid)?;
            let entry = Entry::of(&record, log_offset);
            let mut queue_offset = QueueOffset::ZERO;
            if record.is_queued() {
                let queue = match queues.get(record.topic, record.queue_id) {
                    Some(queue) => queue,
                    None => self.start_queue(&record, log_offset)?,
                };
                queue_offset = queues.push(&queue, entry);
                entries.note(queue, entry.offset..entry.end());
            }
            if let Some(effect) = Effect::of(&record, queue_offset) {
                staged.add(log_offset, effect, &self.shared.pending.read())?;
            }
            let (bytes, rest) = request.split_at_mut(entry.size as usize);
            seal(bytes, Placement { queue_offset, log_offset, store_timestamp: now });
            first_queue_offset.get_or_insert(queue_offset);
            (request, log_offset) = (rest, entry.end());
        }
        let queue_offset = first_queue_offset.ok_or_else(|| invalid("the request has no records"))?;
        Ok(Appended { queue_offset, log_offset: start, end: log_offset, store_timestamp: now })
    }

    /// Only a producer's message can be refused its queue. All others follow from one that the broker has accepted.
    fn start_queue(&self, record: &Record, log_offset: LogOffset) -> Result<Arc<Queue>> {
        let is_brokers_own =
            PendingQueue::of_topic(record.topic).is_some() || names::group_of_topic(record.topic).is_some();
        if !is_brokers_own && PendingQueue::resolved_by(record).is_none() {
            self.shared.space.admit_queue(&self.shared.log, &self.shared.queues, record.topic, record.queue_id)?;
        }
        self.shared.queues.get_or_create(record.topic, record.queue_id, log_offset).map_err(invalid)
    }
}

/// What the records being placed will do to the pending queues, once they are written.
#[derive(Default)]
struct PendingEffects {
    /// Each with its record's log offset.
    effects: Vec<(LogOffset, Effect)>,
    resolved: PendingSets,
}

impl PendingEffects {
    fn kind(&self) -> WriteKind {
        if self.resolved.is_empty() {
            WriteKind::NewMessages
        } else if self.effects.iter().all(|(_, effect)| effect.is_relocation()) {
            WriteKind::Relocations
        } else {
            WriteKind::Deliveries
        }
    }

    fn add(&mut self, log_offset: LogOffset, effect: Effect, pending: &PendingSets) -> Result<()> {
        if let Some((kind, entry)) = effect.resolves
            && !(pending.contains(kind, entry) && self.resolved.insert(kind, entry))
        {
            return Err(Error::AlreadyResolved);
        }
        self.effects.push((log_offset, effect));
        Ok(())
    }

    fn retract(&mut self, from: LogOffset) {
        let kept = self.effects.partition_point(|&(log_offset, _)| log_offset < from);
        for (kind, entry) in self.effects.drain(kept..).filter_map(|(_, effect)| effect.resolves) {
            self.resolved.remove(kind, entry);
        }
    }
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot append: {reason}"))
}

fn check(record: &Record) -> Result<(), String> {
    if record.topic == SYSTEM_TOPIC {
        return Err(format!("only the store writes to {SYSTEM_TOPIC}"));
    }
    if record.bytes.len() > MAX_RECORD_SIZE {
        return Err(format!("a record has at most {MAX_RECORD_SIZE} bytes, not {}", record.bytes.len()));
    }
    // Sealing overwrites the last bytes, so they must be the blank that was left for the checksum, or an earlier one.
    let has_room = record.properties.len() >= CHECKSUM_BYTES && record.bytes.ends_with(&[0; CHECKSUM_BYTES]);
    if !has_room && record.verify().is_err() {
        return Err("the record has no room for its checksum".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gantry_model::record::{Draft, properties};

    use super::*;
    use crate::DiskUsage;

    #[test]
    fn a_disk_too_full_for_deliveries_still_has_room_to_move_a_timer() {
        let mut pending = PendingSets::default();
        pending.of_mut(PendingQueue::Timers).insert(0);
        let headroom = |topic| {
            let (mut properties, mut record, mut staged) = (String::new(), Vec::new(), PendingEffects::default());
            properties::push(
                &mut properties,
                PendingQueue::RESOLVES,
                &PendingQueue::Timers.resolves(QueueOffset::ZERO),
            );
            let draft = Draft::new(topic, 0, b"", ([127, 0, 0, 1], 1).into());
            Draft { prepared_offset: 1, properties: &properties, ..draft }.encode(&mut record).unwrap();
            staged
                .add(LogOffset::ZERO, Effect::of(&Record::parse(&record).unwrap(), QueueOffset(1)).unwrap(), &pending)
                .unwrap();
            DiskUsage { total: 1 << 30, available: 0 }.headroom(staged.kind(), 64 << 20) >> 20
        };
        assert_eq!((headroom("T"), headroom(PendingQueue::Timers.topic())), (32, 8));
    }
}
