//! Moves the queues' starts up when the log loses its oldest files.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use gantry_model::QueueOffset;
use parking_lot::MutexGuard;

use super::{ENTRY_SIZE, Entry, Queue, QueueImages, Queues};
use crate::disk::DiskFile;
use crate::error::Optional;
use crate::{Error, Result};

const SMALLEST_HOLE: u64 = 8 << 10;

/// While it lives, no queue's files change and no topic is deleted.
pub(crate) struct FilesGuard<'a> {
    _held: MutexGuard<'a, ()>,
}

/// Queues, each with the queue offsets that it has lost.
type Expired = Vec<(Arc<Queue>, Range<QueueOffset>)>;

impl Queues {
    pub fn lock_files(&self) -> FilesGuard<'_> {
        FilesGuard { _held: self.changing_files.lock() }
    }

    /// Whether retention has taken an entry. It first waits for a deletion that is under way.
    pub fn has_expired(&self, queue: &Queue, index: QueueOffset) -> bool {
        let _files_guard = self.changing_files.lock();
        index < queue.min()
    }

    /// Starts each queue where it stood at the checkpoint `oldest`.
    pub fn raise_mins(&self, _: &FilesGuard, oldest: &QueueImages) -> Expired {
        let mut expired = Vec::new();
        for (topic, image) in oldest.iter().flat_map(|(topic, images)| images.iter().map(move |image| (topic, image))) {
            let is_behind = |queue: &Arc<Queue>| queue.created_at == image.created_at && queue.min() < image.next;
            let Some(queue) = self.get(topic, image.id).filter(is_behind) else { continue };
            let mut state = queue.state.lock();
            // On a full disk they may never have been written out.
            let buffered = image.next.since(state.written) as usize;
            if let Some(last) = buffered.checked_sub(1).and_then(|last| state.tail.get(last).copied()) {
                self.note_first_write(&state);
                state.tail.drain(..buffered);
                (state.written, state.written_end) = (image.next, last.end());
                self.buffered.fetch_sub(buffered, Relaxed);
                self.tail_shrank(&queue, &state);
            }
            let lost = QueueOffset(queue.min.swap(image.next.0, Release))..image.next;
            drop(state);
            expired.push((queue, lost));
        }
        expired
    }

    /// Removes the files that hold only lost entries.
    pub fn remove_files(&self, _: FilesGuard, expired: &Expired) -> Result<()> {
        expired.iter().try_for_each(|(queue, lost)| self.files.remove_expired(queue, lost.clone()))
    }

    /// The size of the lost entries in front of each queue's first.
    pub fn lost_bytes(&self) -> u64 {
        self.all().iter().map(|queue| self.files.position_of(queue.min())).sum()
    }

    /// Gives back the blocks of those entries.
    pub fn punch_holes(&self) -> Result<()> {
        self.for_each_lost_stretch(|file, size| file.release(0..size))
    }

    /// Puts upstream's filler into the holes, if they all fit in `spare` bytes.
    pub fn pad(&self, spare: u64) -> Result<()> {
        let (fits, mut filler) = (self.lost_bytes() <= spare, Vec::new());
        self.for_each_lost_stretch(|file, size| {
            let mut first = [0; ENTRY_SIZE as usize];
            file.read_exact_at(&mut first, 0)?;
            if Entry::decode(&first).size != 0 {
                return Ok(());
            }
            if !fits {
                return Err(Error::Full { action: "fill the hole in", path: file.path.to_path_buf() });
            }
            (filler.len() as u64 / ENTRY_SIZE..size / ENTRY_SIZE).for_each(|_| Entry::PADDING.encode(&mut filler));
            file.write_all_at(&filler[..size as usize], 0)
        })
    }

    fn for_each_lost_stretch(&self, mut work: impl FnMut(&DiskFile, u64) -> Result<()>) -> Result<()> {
        for queue in self.all() {
            let _files_guard = self.changing_files.lock();
            let (path, size) = (self.files.path(&queue, queue.min()), self.files.position_of(queue.min()));
            if size >= SMALLEST_HOLE && !queue.state.lock().deleted {
                path.open_writable().optional()?.map_or(Ok(()), |file| work(&file, size))?;
            }
        }
        Ok(())
    }
}
