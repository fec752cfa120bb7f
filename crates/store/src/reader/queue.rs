//! Reads queues. Each call takes a `limit`, normally the confirm offset, and sees only records wholly below it.

use std::sync::Arc;

use gantry_model::record::{Record, is_sealed_at};
use gantry_model::{LogOffset, QueueOffset};

use super::Reader;
use crate::disk::Mapping;
use crate::log::item::{self, PREFIX_SIZE};
use crate::queues::{Entry, Queue, search_queue};
use crate::{Error, PendingQueue, Result};

/// Records that lie within this many bytes are checked for being in memory with one system call.
const RESIDENCY_SPAN: u64 = 1 << 20;

/// The queue offsets that can be read: from `min` up to, but not including, `max`. Both are 0 for an unknown queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min: QueueOffset,
    pub max: QueueOffset,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueRead<'a> {
    pub topic: &'a str,
    pub queue: u32,
    pub from: QueueOffset,
    pub limit: LogOffset,
    pub max_messages: u32,
    /// The first message is returned even if it is larger.
    pub max_bytes: usize,
    /// How many entries to look at, the filtered ones included.
    pub max_scanned: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Messages {
    /// Records end to end, as a pull's reply carries them.
    pub bytes: Vec<u8>,
    pub count: u32,
    /// One past the last entry that was returned or filtered out. It is `from` if that is out of bounds.
    pub next: QueueOffset,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    pub log_offset: LogOffset,
    pub store_timestamp: i64,
}

/// An entry of a consume queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub log_offset: LogOffset,
    pub size: u32,
    pub tag_code: i64,
}

/// Which message [`Reader::offset_at_time`] looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The first stored at or after the time, or the queue's `max` if there is none.
    Lower,
    /// The last stored at or before the time, or the queue's `min` if there is none.
    Upper,
}

/// Where a read has found its first message.
enum Place {
    Log(Messages),
    Archive { created_at: LogOffset, bounds: Bounds },
}

/// An entry that was chosen for reading.
struct Chosen {
    index: QueueOffset,
    entry: Entry,
    /// It is still in the queue's tail, so its record was written or verified moments ago.
    fresh: bool,
}

impl Reader {
    /// The ids of a topic's queues that have had a message, in order.
    pub fn queue_ids(&self, topic: &str) -> Vec<u32> {
        self.shared.queues.ids(topic)
    }

    pub fn queue_bounds(&self, topic: &str, queue: u32, limit: LogOffset) -> Result<Bounds> {
        Ok(self.in_queue(topic, queue, limit, |queue, local| Ok(self.visible(queue, local)))?.unwrap_or_default())
    }

    /// Whether a reader at `from` is so far behind that its entries have left the memory of the queue's newest.
    pub fn is_backlog(&self, topic: &str, queue: u32, from: QueueOffset) -> bool {
        self.shared.queues.get(topic, queue).is_some_and(|queue| from < queue.state.lock().written)
    }

    /// The messages whose tag code passes `filter`.
    pub fn read_queue(&self, read: &QueueRead, filter: impl Fn(i64) -> bool) -> Result<Messages> {
        let found = self.in_queue(read.topic, read.queue, read.limit, |queue, local| {
            let bounds = self.visible(queue, local);
            if (bounds.min..local.min).contains(&read.from) {
                return Ok(Place::Archive { created_at: queue.created_at, bounds });
            }
            let (chosen, next) = self.choose(queue, bounds, read, &filter)?;
            Ok(Place::Log(Messages { bytes: self.gather(queue, &chosen)?, count: chosen.len() as u32, next, bounds }))
        })?;
        let messages = match found {
            Some(Place::Log(messages)) => messages,
            Some(Place::Archive { created_at, bounds }) => self.read_archived(created_at, bounds, read, &filter)?,
            None => Messages { next: read.from, ..Messages::default() },
        };
        Ok(self.drop_hidden(read.topic, messages))
    }

    /// Up to `count` entries from the queue offset `from` on. There are none if the log does not hold that.
    pub fn list_queue(
        &self,
        topic: &str,
        queue: u32,
        from: QueueOffset,
        count: u32,
        limit: LogOffset,
    ) -> Result<(Bounds, Vec<Listed>)> {
        let listing = self.in_queue(topic, queue, limit, |queue, bounds| {
            let (mut listed, mut index) = (Vec::new(), from);
            let until = bounds.max.min(from.saturating_add(count.into()));
            while (bounds.min..until).contains(&index) {
                let (entries, _) = self.entries(queue, index, (until - index).min(1024))?;
                index += entries.len() as u64;
                listed.extend(entries.iter().map(|it| Listed {
                    log_offset: it.offset,
                    size: it.size,
                    tag_code: it.tag_code,
                }));
            }
            Ok((bounds, listed))
        })?;
        Ok(listing.unwrap_or_default())
    }

    /// Where and when the message at a queue offset was stored. `None` if that is hidden, or not in the log.
    pub fn locate(
        &self,
        topic: &str,
        queue: u32,
        queue_offset: QueueOffset,
        limit: LogOffset,
    ) -> Result<Option<Located>> {
        let located = self.in_queue(topic, queue, limit, |queue, bounds| {
            let readable = bounds.min.max(self.visible(queue, bounds).min)..bounds.max;
            readable.contains(&queue_offset).then(|| self.locate_in(queue, queue_offset)).transpose()
        })?;
        Ok(located.flatten())
    }

    pub fn offset_at_time(
        &self,
        topic: &str,
        queue: u32,
        time: i64,
        boundary: Boundary,
        limit: LogOffset,
    ) -> Result<QueueOffset> {
        let Bounds { min, .. } = self.queue_bounds(topic, queue, limit)?;
        Ok(min.max(match boundary {
            Boundary::Lower => self.first_stored_since(topic, queue, time, limit)?,
            Boundary::Upper => self.first_stored_since(topic, queue, time.saturating_add(1), limit)?.saturating_sub(1),
        }))
    }

    /// In the log or the archive, hidden or not.
    pub(super) fn first_stored_since(&self, topic: &str, id: u32, time: i64, limit: LogOffset) -> Result<QueueOffset> {
        let local = self.in_queue(topic, id, limit, |queue, Bounds { min, max }| {
            let found = search_queue(min..max, |index| Ok(self.locate_in(queue, index)?.store_timestamp < time))?;
            let may_be_earlier = found == min && self.shared.history.first(queue, self.start()) < min;
            Ok((found, may_be_earlier.then_some(queue.created_at)))
        })?;
        match local.unwrap_or_default() {
            (found, Some(created_at)) if self.start_time()?.is_none_or(|start| time <= start) => {
                Ok(self.archive()?.offset_at_time(created_at, time, self.may_wait())?.map_or(found, |it| it.min(found)))
            }
            (found, _) => Ok(found),
        }
    }

    /// The record of the message at a log offset, which may come from a client. `None` if no message starts there.
    pub fn read_message(&self, offset: LogOffset, limit: LogOffset) -> Result<Option<Vec<u8>>> {
        let Some(bytes) = self.retrying(|| self.record_like(offset, limit))? else { return Ok(None) };
        let Ok(record) = item::verified_record(&bytes, offset, self.shared.log.inherited_until()) else {
            return Ok(None);
        };
        // A message's body can hold what looks like a record, but cannot make a queue point at it.
        let located = self.locate(record.topic, record.queue_id, record.queue_offset, limit)?;
        let is_visible = record.store_timestamp >= self.visible_since(record.topic);
        Ok(located.is_some_and(|located| located.log_offset == offset && is_visible).then_some(bytes))
    }

    fn record_like(&self, offset: LogOffset, limit: LogOffset) -> Result<Option<Vec<u8>>> {
        let _reading = self.enter()?;
        let log = &self.shared.log;
        let limit = limit.min(log.end());
        if !(log.start()..limit).contains(&offset) {
            return Ok(None);
        }
        let (mapping, position) = log.map(offset, self.mode)?;
        let visible = log.room(offset).min(limit - offset) as usize;
        let read = |length| mapping.read(position..position + length, self.mode);
        let extent = item::extent(read(visible.min(PREFIX_SIZE))?, log.room(offset)).ok();
        extent.filter(|extent| extent.stored <= visible).map(|extent| Ok(read(extent.stored)?.to_vec())).transpose()
    }

    /// Runs `read` on a queue, with the bounds of what the log holds. `None` if there is no such queue.
    pub(super) fn in_queue<T>(
        &self,
        topic: &str,
        id: u32,
        limit: LogOffset,
        read: impl Fn(&Queue, Bounds) -> Result<T>,
    ) -> Result<Option<T>> {
        let _reading = self.enter()?;
        let queues = &self.shared.queues;
        let Some(queue) = queues.get(topic, id) else { return Ok(None) };
        let attempt = || {
            let (max, min) = (queues.max_below(&queue, limit.min(self.end()), self.mode)?, queue.min());
            read(&queue, Bounds { min, max: max.max(min) })
        };
        let outcome = self.retrying(|| self.rebuilding_entries(&queue, attempt));
        // If the topic was deleted meanwhile, the files that were read may have been another queue's.
        if queue.state.lock().deleted { Ok(None) } else { outcome.map(Some) }
    }

    /// The entries that a read returns, and the offset after the last one it examined.
    fn choose(
        &self,
        queue: &Queue,
        bounds: Bounds,
        read: &QueueRead,
        filter: &dyn Fn(i64) -> bool,
    ) -> Result<(Vec<Chosen>, QueueOffset)> {
        let (mut chosen, mut size, mut index) = (Vec::new(), 0, read.from);
        let until = bounds.max.min(read.from.saturating_add(read.max_scanned.into()));
        while (bounds.min..until).contains(&index) && chosen.len() < read.max_messages as usize {
            let count = (until - index).min(read.max_messages.clamp(32, 1024).into());
            let (entries, fresh) = self.entries(queue, index, count)?;
            for entry in entries {
                if entry.tag_code != Entry::LOST && filter(entry.tag_code) {
                    size += entry.size as usize;
                    if size > read.max_bytes && !chosen.is_empty() {
                        return Ok((chosen, index));
                    }
                    chosen.push(Chosen { index, entry, fresh });
                }
                index += 1;
                if chosen.len() == read.max_messages as usize {
                    break;
                }
            }
        }
        Ok((chosen, index))
    }

    /// At least one entry, each of which points into the log.
    pub(super) fn entries(&self, queue: &Queue, index: QueueOffset, count: u64) -> Result<(Vec<Entry>, bool)> {
        let log = &self.shared.log;
        let (entries, fresh) = self.shared.queues.read(queue, index, count, self.mode)?;
        if index < queue.min() {
            // Retention has just taken the entry, and its place in the files may hold anything.
            return Err(self.bad_entry(queue, index));
        }
        let (start, end) = (log.start(), log.end());
        let has_times = PendingQueue::of_topic(&queue.topic).is_some();
        let is_sound = |entry: &Entry| {
            let is_code = has_times || entry.tag_code == Entry::LOST || i32::try_from(entry.tag_code).is_ok();
            let is_in_log = entry.offset >= start && entry.end() <= end;
            is_code && is_in_log && (1..log.room(entry.offset)).contains(&entry.size.into())
        };
        match entries.iter().take_while(|entry| fresh || is_sound(entry)).count() {
            sound if sound == entries.len() && sound > 0 => Ok((entries, fresh)),
            sound => Err(self.bad_entry(queue, index + sound as u64)),
        }
    }

    /// Copies records out of the log. Those that have been on disk are verified.
    fn gather(&self, queue: &Queue, chosen: &[Chosen]) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(chosen.iter().map(|chosen| chosen.entry.size as usize).sum());
        let last_end = chosen.last().map_or(LogOffset::ZERO, |last| last.entry.end());
        let mut file: Option<(Arc<Mapping>, LogOffset)> = None;
        let mut admitted = LogOffset::ZERO;
        for &Chosen { entry, fresh, .. } in chosen {
            let holds_entry = |(mapping, start): &(Arc<Mapping>, LogOffset)| {
                (*start..*start + mapping.len() as u64).contains(&entry.offset)
            };
            let (mapping, start) = match file.take().filter(holds_entry) {
                Some(same) => file.insert(same),
                None => {
                    let (mapping, position) = self.map_log(entry.offset)?;
                    file.insert((mapping, entry.offset - position as u64))
                }
            };
            let (position, size) = ((entry.offset - *start) as usize, entry.size as usize);
            if !fresh && entry.end() > admitted {
                let all_are_near = last_end <= entry.offset + RESIDENCY_SPAN.min((mapping.len() - position) as u64);
                admitted = if all_are_near { last_end.max(entry.end()) } else { entry.end() };
                mapping.read(position..(admitted - *start) as usize, self.mode)?;
            }
            bytes.extend_from_slice(mapping.recent(position..position + size));
        }
        // On the copy, which the processor has in its cache by now.
        let mut rest = bytes.as_slice();
        for &Chosen { index, entry, fresh } in chosen {
            let record = rest.split_off(..entry.size as usize).unwrap_or_default();
            if !fresh && !is_sealed_at(record, (&queue.topic, queue.id), index, entry.offset) {
                self.verify(queue, index, entry, record)?;
            }
        }
        Ok(bytes)
    }

    fn verify<'a>(&self, queue: &Queue, index: QueueOffset, entry: Entry, bytes: &'a [u8]) -> Result<Record<'a>> {
        let record = item::verified_record(bytes, entry.offset, self.shared.log.inherited_until())
            .map_err(|_| self.bad_entry(queue, index))?;
        let found = (record.topic, record.queue_id, record.queue_offset, record.bytes.len());
        if found == (&queue.topic, queue.id, index, bytes.len()) {
            Ok(record)
        } else {
            Err(self.bad_entry(queue, index))
        }
    }

    pub(super) fn locate_in(&self, queue: &Queue, index: QueueOffset) -> Result<Located> {
        let entry = self.entries(queue, index, 1)?.0[0];
        let (mapping, position) = self.map_log(entry.offset)?;
        let bytes = mapping.read(position..position + entry.size as usize, self.mode)?;
        Ok(Located {
            log_offset: entry.offset,
            store_timestamp: self.verify(queue, index, entry, bytes)?.store_timestamp,
        })
    }

    fn bad_entry(&self, queue: &Queue, index: QueueOffset) -> Error {
        self.shared.queues.bad_entry(queue, index)
    }
}
