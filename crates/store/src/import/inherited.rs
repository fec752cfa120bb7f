//! Inherited files: the log files from before an import, which are never changed again.
//!
//! Their records have a checksum of the body only, and they hold no checkpoints. In place of one, `inherited/` has an
//! image for each: the queues that the import kept, with their offsets where the file begins, and an epoch 0 by which
//! members know that they hold the same files. A slave is given the first image, and works out the others as it copies.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gantry_failover::RunId;
use gantry_model::record::Record;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::image::{Image, QueueImages, Snapshot};
use crate::log::item::{Content, Item};
use crate::log::{Layout, Log, Scanner, Step};
use crate::projector::Projections;
use crate::queues::Queues;
use crate::{Catalog, Change, Error, Result, disk};

#[derive(Clone, Debug, Default)]
pub(crate) struct Inherited {
    /// The end of the last inherited file, or 0.
    pub until: u64,
    dir: PathBuf,
}

/// What a slave needs before it can copy a log that begins with inherited files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    pub(crate) until: u64,
    /// Of the log's first file.
    image: serde_json::Value,
}

impl Inherited {
    pub fn new(root: &Path, until: u64) -> Inherited {
        Inherited { until, dir: root.join("inherited") }
    }

    pub fn with_end(&self, until: u64) -> Inherited {
        Inherited { until, dir: self.dir.clone() }
    }

    /// The stand-in for an inherited file's checkpoint. `None` if it is missing or damaged.
    pub fn image(&self, file_start: u64) -> Result<Option<Snapshot>> {
        let saved = disk::read(&disk::numbered(&self.dir, file_start))?;
        Ok(saved.and_then(|bytes| Snapshot::decode(&bytes)).filter(|snapshot| snapshot.position == file_start))
    }

    /// Forgets the images of any other log.
    pub fn begin(&self, start: u64, image: Option<Image>) -> Result<()> {
        disk::remove_tree(&self.dir)?;
        image.map_or(Ok(()), |image| self.save(start, image))
    }

    /// Removes the images of files that retention has deleted.
    pub fn tidy(&self, start: u64) -> Result<()> {
        let mut stale = disk::list_numbered(&self.dir)?.into_iter().filter(|&file_start| file_start < start);
        stale.try_for_each(|file_start| disk::remove(&disk::numbered(&self.dir, file_start)))
    }

    fn save(&self, position: u64, image: Image) -> Result<()> {
        disk::create_dir(&self.dir)?;
        disk::replace(&disk::numbered(&self.dir, position), &Snapshot { position, image }.encode())
    }
}

impl Inheritance {
    /// `None` unless the log still begins with an inherited file.
    pub(crate) fn of(log: &Log) -> Result<Option<Inheritance>> {
        let (layout, start) = (log.layout(), log.start());
        let Some(first) = at_start(&layout, start, log.end())? else { return Ok(None) };
        let image = serde_json::to_value(first.image).expect("every map has strings or numbers as keys");
        Ok(Some(Inheritance { until: layout.inherited.until, image }))
    }

    pub(crate) fn image(&self) -> Result<Image> {
        Image::deserialize(&self.image).map_err(|error| Error::Invalid(format!("unreadable inheritance: {error}")))
    }
}

pub(super) fn first_image(plan: &Plan) -> Image {
    image(RunId(plan.id), plan.queues.clone())
}

fn image(run: RunId, queues: QueueImages) -> Image {
    let mut catalog = Catalog::default();
    catalog.apply(Change::EpochStart { epoch: 0, run }, 0, |_| false);
    Image { catalog: catalog.tables, queues, ..Image::default() }
}

/// What is known at `start`, if the file there is an inherited one. A lost image is worked out again.
pub(crate) fn at_start(layout: &Layout, start: u64, end: u64) -> Result<Option<Snapshot>> {
    let until = layout.inherited.until;
    if start >= until {
        return Ok(None);
    }
    if let Some(saved) = layout.inherited.image(start)? {
        return Ok(Some(saved));
    }
    let Some(Snapshot { image: mut after, .. }) = Snapshot::from_checkpoint(layout, until, end)? else {
        let reason = "it is lost, and the log ends before the checkpoint from which it could be worked out";
        return Err(Error::corrupt(&disk::numbered(&layout.inherited.dir, start), 0, reason));
    };
    let mut firsts = HashMap::new();
    let mut scanner = Scanner::new(layout, start, until);
    while let Step::Item(item) = scanner.step()? {
        let Content::Message(record) = item.content else { continue };
        let mut queues = after.queues.get(record.topic).into_iter().flatten();
        if let Some(queue) = queues.find(|queue| queue.id == record.queue_id && belongs(&record, queue.born)) {
            firsts.entry(queue.born).or_insert(record.queue_offset);
        }
    }
    if scanner.offset() < until {
        return Err(layout.corrupt(scanner.offset(), "an inherited record is unreadable"));
    }
    for queue in after.queues.values_mut().flatten() {
        (queue.next, queue.end) = (firsts.get(&queue.born).copied().unwrap_or(queue.next), 0);
    }
    layout.inherited.save(start, after)?;
    layout.inherited.image(start)
}

/// Whether an item of an inherited file is to be applied. At a file's end, it saves the next one's image.
pub(crate) fn admit(to: Projections, item: &Item) -> Result<bool> {
    match &item.content {
        Content::Message(record) => Ok(is_kept(to.queues, record)),
        Content::EndOfFile => {
            let inherited = to.log.layout().inherited;
            if item.end < inherited.until && inherited.image(item.end)?.is_none() {
                let catalog = to.catalog.read().tables.clone();
                inherited.save(item.end, Image { catalog, queues: to.queues.images(), ..Image::default() })?;
            }
            Ok(true)
        }
        // From an earlier time under Gantry. Apache's files have since had the last word.
        Content::Change(_) | Content::CheckpointPart(_) | Content::Unknown => Ok(false),
    }
}

fn is_kept(queues: &Queues, record: &Record) -> bool {
    queues.get(record.topic, record.queue_id).is_some_and(|queue| belongs(record, queue.born))
}

/// Records from before a queue's birth were in a topic of the same name that was deleted.
fn belongs(record: &Record, born: u64) -> bool {
    record.is_queued() && record.log_offset >= born
}

/// A slave that stopped half way has none of the topics and offsets, and its own records would be passed over.
pub(crate) fn check_complete(log: &Log) -> Result<()> {
    let (end, until) = (log.end(), log.inherited_until());
    if end < until {
        return Err(Error::Invalid(format!(
            "this member cannot lead: it has copied an imported log up to offset {end}, and needs all of it to {until}"
        )));
    }
    Ok(())
}
