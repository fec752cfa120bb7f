//! A bounded cache of read-only mappings, which holds no file descriptors.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{Advice, Mmap};
use parking_lot::Mutex;

use super::hook::DiskOp;
use super::path::DiskPath;
use crate::{Error, Result, sys};

/// Whether a read may wait for the disk, or fails with [`Error::WouldBlock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    Blocking,
    NonBlocking,
}

pub(crate) struct Mapping {
    bytes: Mmap,
    path: DiskPath,
}

impl Mapping {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Hands out bytes, if the mode allows the wait that touching them may take.
    #[inline]
    pub fn read(&self, range: Range<usize>, mode: ReadMode) -> Result<&[u8]> {
        let bytes = &self.bytes[range];
        match mode {
            ReadMode::Blocking => self.path.call(DiskOp::Read, "read", |_| Ok(bytes)),
            ReadMode::NonBlocking => match self.path.call(DiskOp::Probe, "read", |_| Ok(sys::is_resident(bytes))) {
                Ok(true) => Ok(bytes),
                _ => Err(Error::WouldBlock),
            },
        }
    }

    /// Bytes that were written or read moments ago, and so are in memory.
    #[inline]
    pub fn recent(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }
}

pub(crate) struct Mappings<K> {
    capacity: usize,
    advice: Advice,
    cache: Mutex<MappingCache<K>>,
}

struct MappingCache<K> {
    clock: u64,
    slots: HashMap<K, CachedMapping>,
}

struct CachedMapping {
    mapping: Arc<Mapping>,
    used_at: u64,
}

impl<K: Copy + Eq + Hash> Mappings<K> {
    pub fn new(capacity: usize, advice: Advice) -> Self {
        Mappings { capacity, advice, cache: Mutex::new(MappingCache { clock: 0, slots: HashMap::new() }) }
    }

    /// The mapping of the file at `path`, which must be `size` bytes long.
    pub fn get(&self, key: K, size: u64, mode: ReadMode, path: impl FnOnce() -> DiskPath) -> Result<Arc<Mapping>> {
        if let Some(mapping) = self.cached(key) {
            return Ok(mapping);
        }
        if mode == ReadMode::NonBlocking {
            return Err(Error::WouldBlock);
        }
        let path = path();
        let bytes = path.open()?.map(self.advice)?;
        if bytes.len() as u64 != size {
            return Err(path.corrupt(bytes.len() as u64, format!("it should be {size} bytes long")));
        }
        let mapping = Arc::new(Mapping { bytes, path });

        let mut cache = self.cache.lock();
        let used_at = cache.clock;
        cache.slots.insert(key, CachedMapping { mapping: mapping.clone(), used_at });
        if cache.slots.len() > self.capacity {
            // The oldest quarter goes at once, so that the search for it is rare.
            let mut times: Vec<u64> = cache.slots.values().map(|slot| slot.used_at).collect();
            let (_, &mut threshold, _) = times.select_nth_unstable(self.capacity / 4);
            drop(cache);
            self.evict(|_, slot| slot.used_at <= threshold);
        }
        Ok(mapping)
    }

    pub fn forget(&self, mut which: impl FnMut(&K) -> bool) {
        self.evict(|key, _| which(key));
    }

    pub fn remove(&self, key: K) {
        let removed = self.cache.lock().slots.remove(&key);
        drop(removed);
    }

    fn cached(&self, key: K) -> Option<Arc<Mapping>> {
        let cache = &mut *self.cache.lock();
        cache.clock += 1;
        let slot = cache.slots.get_mut(&key)?;
        slot.used_at = cache.clock;
        Some(slot.mapping.clone())
    }

    fn evict(&self, mut which: impl FnMut(&K, &CachedMapping) -> bool) {
        let evicted: Vec<_> = self.cache.lock().slots.extract_if(|key, slot| which(key, slot)).collect();
        // Unmapping can be slow, so it happens outside the lock.
        drop(evicted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_capacity_and_keeps_what_is_in_use() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1).unwrap();
        let mappings = Mappings::new(8, Advice::Normal);
        let get = |key, mode| mappings.get(key, 1, mode, || DiskPath::new(file.path(), None));
        get(0, ReadMode::Blocking).unwrap();
        for key in 1..100 {
            get(key, ReadMode::Blocking).unwrap();
            get(0, ReadMode::NonBlocking).unwrap();
            assert!(mappings.cache.lock().slots.len() <= 8);
        }
        assert!(matches!(get(1, ReadMode::NonBlocking), Err(Error::WouldBlock)));
    }
}
