//! All that the log implies up to one offset. The log holds one in each file's checkpoint, and `snapshot` a later one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use crate::catalog::Tables;
use crate::log::item::{Content, Part};
use crate::log::{Layout, Scanner, Step};
use crate::pending::Agendas;
use crate::{Result, disk};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Image {
    pub catalog: Tables,
    pub queues: QueueImages,
    #[serde(default, skip_serializing_if = "Agendas::is_empty")]
    pub pending: Agendas,
}

/// By topic.
pub(crate) type QueueImages = BTreeMap<Arc<str>, Vec<QueueImage>>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct QueueImage {
    pub id: u32,
    /// The log offset of the queue's first record ever.
    pub born: u64,
    pub next: u64,
    /// The log offset at which its last record ends.
    pub end: u64,
}

impl Image {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every map has strings or numbers as keys")
    }
}

/// Puts a checkpoint together from its parts. One that a crash left unfinished gives way to the next.
#[derive(Default)]
pub(crate) struct Assembly {
    next_index: u32,
    bytes: Vec<u8>,
}

impl Assembly {
    /// Returns the image once `part` completes it.
    pub fn add(&mut self, part: Part) -> Result<Option<Image>, String> {
        if part.index == 0 {
            *self = Assembly::default();
        }
        if part.index != self.next_index {
            return Err(format!("part {} of a checkpoint stands where part {} should", part.index, self.next_index));
        }
        self.next_index += 1;
        self.bytes.extend_from_slice(part.bytes);
        if self.next_index < part.count {
            return Ok(None);
        }
        let bytes = std::mem::take(self).bytes;
        serde_json::from_slice(&bytes).map(Some).map_err(|error| format!("the checkpoint cannot be read: {error}"))
    }
}

/// An image, and the log offset from which replay goes on.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub position: u64,
    pub image: Image,
}

impl Snapshot {
    /// The checkpoint that opens the file at `file_start`, if there is a whole one below `limit`.
    pub fn from_checkpoint(layout: &Layout, file_start: u64, limit: u64) -> Result<Option<Snapshot>> {
        if file_start < layout.inherited.until {
            return layout.inherited.image(file_start);
        }
        if file_start == 0 {
            return Ok(Some(Snapshot::default()));
        }
        let mut scanner = Scanner::new(layout, file_start, limit);
        let mut assembly = Assembly::default();
        while let Step::Item(item) = scanner.step()? {
            match item.content {
                Content::CheckpointPart(part) => {
                    if let Some(image) = assembly.add(part).map_err(|reason| layout.corrupt(item.offset, reason))? {
                        return Ok(Some(Snapshot { position: item.end, image }));
                    }
                }
                // Epoch records may come first. Whatever they changed, the checkpoint includes it.
                Content::Change(_) | Content::EndOfFile => {}
                Content::Message(_) | Content::Unknown => break,
            }
        }
        Ok(None)
    }

    /// `None` if the file is missing or damaged, since the log can stand in for it.
    pub fn load(root: &Path) -> Result<Option<Snapshot>> {
        let Some(bytes) = disk::read(&path(root))? else { return Ok(None) };
        let snapshot = Snapshot::decode(&bytes);
        if snapshot.is_none() {
            tracing::warn!(path = %path(root).display(), "ignoring a damaged snapshot");
        }
        Ok(snapshot)
    }

    /// The log and the queue files must be durable up to the position.
    pub fn save(&self, root: &Path) -> Result<()> {
        disk::replace(&path(root), &self.encode())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.image.encode();
        bytes.put_u64(self.position);
        bytes.put_u32(crc32fast::hash(&bytes));
        bytes
    }

    pub fn remove(root: &Path) -> Result<()> {
        disk::remove(&path(root))
    }

    pub fn decode(bytes: &[u8]) -> Option<Snapshot> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        let (json, position) = covered.split_last_chunk()?;
        if crc32fast::hash(covered) != u32::from_be_bytes(*checksum) {
            return None;
        }
        Some(Snapshot { position: u64::from_be_bytes(*position), image: serde_json::from_slice(json).ok()? })
    }
}

fn path(root: &Path) -> PathBuf {
    root.join("snapshot")
}
