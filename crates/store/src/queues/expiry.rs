//! Moves the queues' starts up when the log loses its oldest files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::{ENTRY_SIZE, Entry, Queue, Queues};
use crate::error::Context;
use crate::image::QueueImages;
use crate::{Error, Result, blocks, disk};

const SMALLEST_HOLE: u64 = 8 << 10;

/// While it lives, no queue's files change and no topic is deleted.
pub(crate) struct Filing<'a> {
    _held: MutexGuard<'a, ()>,
}

/// Queues, each with the queue offsets that it has lost.
type Spent = Vec<(Arc<Queue>, Range<u64>)>;

impl Queues {
    pub fn hold_filing(&self) -> Filing<'_> {
        Filing { _held: self.filing.lock() }
    }

    /// Starts each queue where it stood at the checkpoint `oldest`. No reader may be in the queues meanwhile.
    pub fn raise_mins(&self, _: &Filing, oldest: &QueueImages) -> Spent {
        let mut spent = Vec::new();
        for (topic, image) in oldest.iter().flat_map(|(topic, images)| images.iter().map(move |image| (topic, image))) {
            let is_behind = |queue: &Arc<Queue>| queue.born == image.born && queue.min() < image.next;
            let Some(queue) = self.get(topic, image.id).filter(is_behind) else { continue };
            let mut state = queue.state.lock();
            // On a full disk they may never have been filed.
            let unfiled = image.next.saturating_sub(state.filed) as usize;
            if let Some(last) = unfiled.checked_sub(1).and_then(|last| state.tail.get(last).copied()) {
                self.strike_from_fileless(&state);
                state.tail.drain(..unfiled);
                (state.filed, state.filed_end) = (image.next, last.end());
                self.unfiled.fetch_sub(unfiled, Relaxed);
            }
            drop(state);
            let lost = queue.min.swap(image.next, Relaxed)..image.next;
            spent.push((queue, lost));
        }
        spent
    }

    /// Removes the files that hold only lost entries.
    pub fn remove_files(&self, _: Filing, spent: &Spent) -> Result<()> {
        spent.iter().try_for_each(|(queue, lost)| self.files.remove_spent(queue, lost.clone()))
    }

    /// The size of the lost entries in front of each queue's first.
    pub fn lost_bytes(&self) -> u64 {
        self.all().iter().map(|queue| self.place_of_first(queue).1).sum()
    }

    /// Gives back the blocks of those entries.
    pub fn hollow(&self) -> Result<()> {
        self.for_each_lost_stretch(|file, path, size| blocks::release(file, path, 0..size))
    }

    /// Puts upstream's filler into the holes, if they all fit in `spare` bytes.
    pub fn pad(&self, spare: u64) -> Result<()> {
        let (fits, mut filler) = (self.lost_bytes() <= spare, Vec::new());
        self.for_each_lost_stretch(|file, path, size| {
            let mut first = [0; ENTRY_SIZE as usize];
            file.read_exact_at(&mut first, 0).context("read", path)?;
            if Entry::decode(&first).size != 0 {
                return Ok(());
            }
            if !fits {
                return Err(Error::Full { action: "fill the hole in", path: path.into() });
            }
            (filler.len() as u64 / ENTRY_SIZE..size / ENTRY_SIZE).for_each(|_| Entry::PADDING.encode(&mut filler));
            file.write_all_at(&filler[..size as usize], 0).context("write", path)
        })
    }

    fn for_each_lost_stretch(&self, mut work: impl FnMut(&File, &Path, u64) -> Result<()>) -> Result<()> {
        for queue in self.all() {
            let _filing = self.filing.lock();
            let (path, size) = self.place_of_first(&queue);
            if size >= SMALLEST_HOLE && !queue.state.lock().deleted {
                let file = disk::optional(File::options().read(true).write(true).open(&path)).context("open", &path)?;
                file.map_or(Ok(()), |file| work(&file, &path, size))?;
            }
        }
        Ok(())
    }

    fn place_of_first(&self, queue: &Queue) -> (PathBuf, u64) {
        self.files.place_of(queue, queue.min())
    }
}
