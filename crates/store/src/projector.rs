//! Applies the log's items to the catalog and the queues: on a master, on a slave and in recovery alike.

use std::sync::Arc;

use gantry_model::record::Record;
use parking_lot::RwLock;

use crate::image::Assembly;
use crate::import::inherited;
use crate::log::Log;
use crate::log::item::{Content, Item, Part};
use crate::pending::{Agendas, Effect};
use crate::queues::{Entry, Queue, Queues};
use crate::{Catalog, Change, Error, PendingQueue, Result};

/// What an item is applied to.
#[derive(Clone, Copy)]
pub(crate) struct Projections<'a> {
    pub log: &'a Log,
    pub catalog: &'a RwLock<Catalog>,
    pub agendas: &'a RwLock<Agendas>,
    pub queues: &'a Queues,
}

#[derive(Default)]
pub(crate) struct Projector {
    phase: Phase,
    /// Queue files have gone that the last snapshot counts on.
    pub snapshot_is_stale: bool,
}

#[derive(Default)]
enum Phase {
    /// The log starts at a later file, and nothing is known until its checkpoint is whole.
    AwaitingCheckpoint(Assembly),
    /// The current file has had nothing yet but epoch records and, perhaps, part of a checkpoint.
    CheckpointDue,
    #[default]
    Settled,
}

impl Projector {
    /// For a log that begins at `start`.
    pub fn at_start(start: u64) -> Projector {
        let phase = if start == 0 { Phase::Settled } else { Phase::AwaitingCheckpoint(Assembly::default()) };
        Projector { phase, snapshot_is_stale: false }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled)
    }

    pub fn awaits_checkpoint(&self) -> bool {
        matches!(self.phase, Phase::AwaitingCheckpoint(_))
    }

    /// Notes a record after which it is too late for the current file's checkpoint.
    pub fn settle(&mut self) -> Result<(), String> {
        if self.awaits_checkpoint() {
            return Err("the log's first file does not begin with a checkpoint".into());
        }
        self.phase = Phase::Settled;
        Ok(())
    }

    /// Returns the queue that got an entry, if one did. After an error nothing is applied.
    pub fn apply(&mut self, to: Projections, item: &Item) -> Result<Option<Arc<Queue>>> {
        if item.offset < to.log.inherited_until() && !inherited::admit(to, item)? {
            return Ok(None);
        }
        let corrupt = |reason| to.log.layout().corrupt(item.offset, reason);
        let newer = |what: &str| Error::NewerFormat {
            path: to.log.layout().path(item.offset),
            detail: format!("the record at log offset {} has {what}", item.offset),
        };
        match &item.content {
            Content::Message(record) => return self.apply_message(to, record).map_err(corrupt),
            Content::Change(json) => {
                // The record has passed its checksum, so this is no damage.
                let change =
                    serde_json::from_slice(json).map_err(|error| newer(&format!("an unknown change: {error}")))?;
                self.apply_change(to, change, item.offset).map_err(corrupt)?;
            }
            Content::CheckpointPart(part) => self.apply_checkpoint_part(to, *part).map_err(corrupt)?,
            Content::EndOfFile if self.awaits_checkpoint() => {}
            Content::EndOfFile => self.phase = Phase::CheckpointDue,
            Content::Unknown => return Err(newer("an unknown encoding")),
        }
        Ok(None)
    }

    fn apply_message(&mut self, to: Projections, record: &Record) -> Result<Option<Arc<Queue>>, String> {
        self.settle()?;
        let queue = record.is_queued().then(|| enqueue(to.queues, record)).transpose()?;
        if let Some(effect) = Effect::of(record, record.queue_offset) {
            to.agendas.write().apply(effect);
        }
        Ok(queue)
    }

    fn apply_change(&mut self, to: Projections, change: Change, at: u64) -> Result<(), String> {
        if !matches!(change, Change::EpochStart { .. }) {
            self.settle()?;
        }
        if let Change::Resolve { queue: agenda, queue_offsets } = &change {
            let mut agendas = to.agendas.write();
            queue_offsets.iter().for_each(|&queue_offset| _ = agendas.of_mut(*agenda).remove(queue_offset));
        }
        if let Change::DeleteTopic { name } = &change {
            if let Some(agenda) = PendingQueue::of_topic(name) {
                to.agendas.write().of_mut(agenda).clear();
            }
            self.snapshot_is_stale = true;
            if let Err(error) = to.queues.delete_topic(name) {
                tracing::warn!(%error, "a deleted topic's queue files stay until the next start");
            }
        }
        to.catalog.write().apply(change, at, |topic| to.queues.has_topic(topic));
        Ok(())
    }

    fn apply_checkpoint_part(&mut self, to: Projections, part: Part) -> Result<(), String> {
        if let Phase::AwaitingCheckpoint(assembly) = &mut self.phase {
            let Some(image) = assembly.add(part)? else { return Ok(()) };
            to.queues.load(&image.queues, &image.queues);
            to.catalog.write().replace(image.catalog);
            *to.agendas.write() = image.pending;
        }
        if part.index.saturating_add(1) >= part.count {
            self.phase = Phase::Settled;
        }
        Ok(())
    }
}

fn enqueue(queues: &Queues, record: &Record) -> Result<Arc<Queue>, String> {
    let queue = queues.get_or_create(record.topic, record.queue_id, record.log_offset)?;
    let expected = queues.push(&queue, Entry::of(record, record.log_offset));
    if record.queue_offset != expected {
        queues.retract(&queue, record.log_offset);
        return Err(format!("the record has queue offset {} where {expected} comes next", record.queue_offset));
    }
    Ok(queue)
}
