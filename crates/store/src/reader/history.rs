//! Reads what only the archive holds, and gives the archive what it needs of the log.
//!
//! No lock of the store is held while the archive answers.

use std::ops::Range;
use std::sync::Arc;

use gantry_model::record::{Record, records};
use gantry_model::{LogOffset, QueueOffset};

use super::{Bounds, Located, Messages, QueueRead, Reader};
use crate::history::{self, Checkpoint, FirstOffsets, History, HistoryView};
use crate::image::{NoCatalog, Snapshot};
use crate::space::MissedCounts;
use crate::{Error, PendingQueue, Result};

impl Reader {
    /// Has reads below the log's start go to an archive that holds `span`. Without `firsts`, every queue counts as
    /// beginning at 0.
    pub fn set_history(&self, archive: Arc<dyn History>, span: Range<LogOffset>, firsts: Option<Arc<FirstOffsets>>) {
        let shared = &self.shared;
        let had_more = |old: &HistoryView| old.firsts.is_some() && old.span.start < span.start.min(self.start());
        let has_expired = shared.history.view.read().as_ref().is_some_and(had_more);
        if let Some(firsts) = firsts.as_ref().filter(|_| has_expired) {
            let (catalog, mut kept) = (shared.catalog_snapshot(), shared.queues.images(LogOffset::MAX));
            for (topic, image) in kept.iter_mut().flat_map(|(topic, all)| all.iter_mut().map(move |it| (topic, it))) {
                let in_log = shared.queues.get(topic, image.id).map(|queue| queue.min());
                image.next = firsts.get(&image.created_at).copied().min(in_log).unwrap_or_default();
            }
            shared.space.add_missed(MissedCounts::before(&kept, &catalog, shared), &catalog);
        }
        *shared.history.view.write() = Some(HistoryView { archive, span, firsts });
    }

    pub fn clear_history(&self) {
        *self.shared.history.view.write() = None;
    }

    /// Keeps retention from deleting any file that reaches past `offset`, whatever its limits say.
    pub fn keep_from(&self, offset: LogOffset) {
        self.shared.history.set_keep_from(offset);
    }

    /// Below this offset, Apache's broker wrote the log.
    pub fn inherited_until(&self) -> LogOffset {
        self.shared.log.inherited_until()
    }

    /// The checkpoint that opens the file at `file_start`, if there is a whole one below `limit`.
    pub fn checkpoint(&self, file_start: LogOffset, limit: LogOffset) -> Result<Option<Checkpoint>> {
        let _reading = self.enter()?;
        let snapshot = Snapshot::<NoCatalog>::from_checkpoint(&self.shared.log.layout(), file_start, limit)?;
        Ok(snapshot.map(|Snapshot { position, image }| {
            let oldest = |kind: PendingQueue| {
                let queue = image.queues.get(kind.topic())?.iter().find(|queue| queue.id == 0)?;
                Some((queue.created_at, QueueOffset(image.pending.of(kind).min()?)))
            };
            let oldest_pending = PendingQueue::ALL.into_iter().filter_map(oldest).collect();
            Checkpoint { end: position, queues: history::positions(&image.queues), oldest_pending }
        }))
    }

    /// When the log's oldest record was stored.
    pub fn start_time(&self) -> Result<Option<i64>> {
        let first = self.retrying(|| self.read_log(self.start(), 0))?;
        Ok(Record::parse(&first.bytes).ok().map(|record| record.store_timestamp))
    }

    /// [`Self::locate`], for a message that may be in the archive.
    pub fn locate_anywhere(
        &self,
        topic: &str,
        queue: u32,
        offset: QueueOffset,
        limit: LogOffset,
    ) -> Result<Option<Located>> {
        if let Some(located) = self.locate(topic, queue, offset, limit)? {
            return Ok(Some(located));
        }
        let Some(created_at) = self.if_archived(topic, queue, offset, limit)? else { return Ok(None) };
        let bytes = self.archive()?.records(created_at, offset, self.may_wait())?;
        let located = |it: Record| Located { log_offset: it.log_offset, store_timestamp: it.store_timestamp };
        Ok(Record::parse(&bytes).ok().map(located))
    }

    /// When a message was stored, for a report that is still of use while the archive cannot say.
    pub fn stored_at(&self, topic: &str, queue: u32, offset: QueueOffset, limit: LogOffset) -> Result<Option<i64>> {
        match self.locate_anywhere(topic, queue, offset, limit) {
            Err(Error::Archive(_)) => Ok(None),
            located => Ok(located?.map(|located| located.store_timestamp)),
        }
    }

    /// Roughly when a message was stored that only the archive holds. It never waits for the archive.
    pub fn archived_near(&self, topic: &str, queue: u32, offset: QueueOffset) -> Result<Option<i64>> {
        let Some(created_at) = self.if_archived(topic, queue, offset, LogOffset::MAX)? else { return Ok(None) };
        self.archive()?.time_near(created_at, offset).map_or_else(|| self.start_time(), |time| Ok(Some(time)))
    }

    /// [`Self::read_message`], for a message that may be in the archive.
    pub fn read_message_anywhere(&self, offset: LogOffset, limit: LogOffset) -> Result<Option<Vec<u8>>> {
        let local = self.read_message(offset, limit)?;
        let view = self.shared.history.view.read().clone();
        let view = view.filter(|view| local.is_none() && offset < self.start() && view.span.contains(&offset));
        let Some(view) = view else { return Ok(local) };
        let Some((created_at, bytes)) = view.archive.record_at(offset, self.may_wait())? else { return Ok(None) };
        let Ok(record) = Record::parse(&bytes) else { return Ok(None) };
        let queue = self.if_archived(record.topic, record.queue_id, record.queue_offset, limit)?;
        let is_visible = queue == Some(created_at) && record.store_timestamp >= self.visible_since(record.topic);
        Ok(is_visible.then(|| record.bytes.to_vec()))
    }

    /// The queue's creation, if the message is within its bounds and no longer in the log.
    fn if_archived(&self, topic: &str, id: u32, offset: QueueOffset, limit: LogOffset) -> Result<Option<LogOffset>> {
        let queue = self.in_queue(topic, id, limit, |queue, local| {
            Ok((self.visible(queue, local).min..local.min).contains(&offset).then_some(queue.created_at))
        })?;
        Ok(queue.flatten())
    }

    pub(super) fn archive(&self) -> Result<Arc<dyn History>> {
        let archive = self.shared.history.view.read().as_ref().map(|view| view.archive.clone());
        archive.ok_or_else(|| Error::Archive("the message has just expired".into()))
    }

    pub(super) fn read_archived(
        &self,
        created_at: LogOffset,
        bounds: Bounds,
        read: &QueueRead,
        filter: &dyn Fn(i64) -> bool,
    ) -> Result<Messages> {
        let bytes = self.archive()?.records(created_at, read.from, self.may_wait())?;
        let (mut messages, mut wanted) = (Messages { next: read.from, bounds, ..Messages::default() }, Vec::new());
        if self.shared.queues.get(read.topic, read.queue).is_none_or(|queue| queue.created_at != created_at) {
            return Ok(Messages { bounds: Bounds::default(), ..messages });
        }
        let mut size = 0;
        for record in records(&bytes).take(read.max_scanned as usize) {
            let is_expected =
                |it: &Record| (it.topic, it.queue_id, it.queue_offset) == (read.topic, read.queue, messages.next);
            let Some(record) = record.ok().filter(is_expected) else {
                let (topic, queue, offset) = (read.topic, read.queue, messages.next);
                return Err(Error::Archive(format!("it gave another record for offset {offset} of {topic}:{queue}")));
            };
            let is_wanted = !record.is_placeholder() && filter(record.tag_code());
            let is_too_large = is_wanted && messages.count > 0 && size + record.bytes.len() > read.max_bytes;
            if is_too_large || messages.count == read.max_messages {
                break;
            }
            if is_wanted {
                wanted.push(record.bytes);
                size += record.bytes.len();
                messages.count += 1;
            }
            messages.next += 1;
        }
        Ok(Messages { bytes: wanted.concat(), ..messages })
    }
}
