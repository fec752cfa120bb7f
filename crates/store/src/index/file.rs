//! One index file in upstream's format: a header, a table of slots, and entries that are chained from the slots.
//!
//! Entries wait in memory and are written out many at a time, in one pass over the slots that they touch. The file is
//! sparse and never mapped, so it takes only the blocks that it uses, and a full disk is an error like any other.

use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut};
use gantry_model::LogOffset;
use serde::{Deserialize, Serialize};

use crate::disk::{DiskFile, DiskPath};
use crate::error::Optional;
use crate::queues::partition_point;
use crate::{IndexShape, Result};

const HEADER_SIZE: u64 = 40;
const SLOT_SIZE: usize = 4;
const ENTRY_SIZE: usize = 20;
/// Slots that lie within a page of each other are read and written together, up to [`SLOTS_PER_WRITE`].
const SLOTS_PER_PAGE: u32 = 1024;
const SLOTS_PER_WRITE: u32 = 32 * SLOTS_PER_PAGE;
/// Bounds the memory for working the slots out again.
const SLOTS_PER_PASS: u32 = 5_000_000;
const ENTRIES_PER_READ: u32 = 8192;

/// The times and log offsets are those of the first and the last entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct IndexHeader {
    pub first_time: i64,
    pub last_time: i64,
    pub first_offset: LogOffset,
    pub last_offset: LogOffset,
    pub used_slots: u32,
    /// The number of the next entry. They count from 1, since 0 ends a chain.
    pub next: u32,
}

impl IndexHeader {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_SIZE as usize);
        [self.first_time, self.last_time].into_iter().for_each(|time| bytes.put_i64(time));
        [self.first_offset, self.last_offset].into_iter().for_each(|offset| bytes.put_u64(offset.0));
        [self.used_slots, self.next].into_iter().for_each(|count| bytes.put_u32(count));
        bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct IndexEntry {
    pub hash: u32,
    pub offset: LogOffset,
    /// Since the file's first time, rounded down. 0 for an earlier time too.
    pub seconds: u32,
    previous: u32,
}

impl IndexEntry {
    fn decode(mut bytes: &[u8]) -> IndexEntry {
        IndexEntry {
            hash: bytes.get_u32(),
            offset: LogOffset(bytes.get_u64()),
            seconds: bytes.get_u32(),
            previous: bytes.get_u32(),
        }
    }
}

pub(super) struct IndexFile {
    pub name: u64,
    /// Counts the buffered entries too.
    pub header: IndexHeader,
    path: DiskPath,
    shape: IndexShape,
    /// The last entries, encoded but not yet chained.
    buffered: Vec<u8>,
    is_synced: bool,
}

impl IndexFile {
    pub fn new(dir: &DiskPath, name: u64, shape: IndexShape, header: IndexHeader) -> IndexFile {
        IndexFile { name, header, path: dir.join(name.to_string()), shape, buffered: Vec::new(), is_synced: true }
    }

    pub fn room(&self) -> usize {
        self.shape.entries.saturating_sub(self.header.next) as usize
    }

    pub fn buffered(&self) -> usize {
        self.buffered.len() / ENTRY_SIZE
    }

    pub fn push(&mut self, hash: u32, offset: LogOffset, time: i64) {
        let seconds = (time.saturating_sub(self.header.first_time) / 1000).clamp(0, i32::MAX.into());
        self.buffered.put_u32(hash);
        self.buffered.put_u64(offset.0);
        self.buffered.put_u32(seconds as u32);
        self.buffered.put_u32(0);
        self.header = IndexHeader { last_time: time, last_offset: offset, next: self.header.next + 1, ..self.header };
    }

    pub fn time_of(&self, entry: IndexEntry) -> i64 {
        self.header.first_time.saturating_add(i64::from(entry.seconds) * 1000)
    }

    /// Writes out the buffered entries. It can be repeated after a full disk. After
    /// [`Corrupt`](crate::Error::Corrupt) the slots are half written.
    pub fn write_out(&mut self) -> Result<()> {
        if self.buffered.is_empty() {
            return Ok(());
        }
        let first = self.first_buffered();
        let file = if first == 1 { self.create()? } else { self.open()? };
        let slots = self.buffered_entries().map(|entry| entry.hash % self.shape.slots);
        let mut order: Vec<u64> =
            slots.zip(first..).map(|(slot, entry)| u64::from(slot) << 32 | u64::from(entry)).collect();
        order.sort_unstable();

        file.reserve(0..HEADER_SIZE)?;
        file.reserve(self.entry_at(first)..self.entry_at(self.header.next))?;
        runs(&order).try_for_each(|(slots, _)| file.reserve(slot_at(slots.start)..slot_at(slots.end)).map(drop))?;
        self.is_synced = false;
        self.chain(&file, &order).map_err(|error| self.path.corrupt(0, error))?;
        // Kept until the next sync. Growing a new one several times a second leaves the allocator holding many.
        self.buffered.clear();
        Ok(())
    }

    /// `order` has each buffered entry's slot and number, sorted.
    fn chain(&mut self, file: &DiskFile, order: &[u64]) -> Result<()> {
        let (first, mut table) = (self.first_buffered(), Vec::new());
        for (slots, links) in runs(order) {
            table.resize(slots.len() * SLOT_SIZE, 0);
            file.read_exact_at(&mut table, slot_at(slots.start))?;
            for &link in links {
                let (slot, entry) = ((link >> 32) as u32, link as u32);
                let head = &mut table[(slot - slots.start) as usize * SLOT_SIZE..][..SLOT_SIZE];
                self.header.used_slots += u32::from(*head == [0; SLOT_SIZE]);
                let entry_end = (entry - first + 1) as usize * ENTRY_SIZE;
                self.buffered[entry_end - SLOT_SIZE..entry_end].copy_from_slice(head);
                head.copy_from_slice(&entry.to_be_bytes());
            }
            file.write_all_at(&table, slot_at(slots.start))?;
        }
        file.write_all_at(&self.buffered, self.entry_at(first))?;
        file.write_all_at(&self.header.encode(), 0)
    }

    pub fn sync(&mut self) -> Result<()> {
        self.buffered.shrink_to_fit();
        if !self.is_synced {
            // The kernel may have dropped the pages, so a second try could succeed untruly.
            self.open()?.sync_data().map_err(|error| self.path.corrupt(0, error))?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Visits the entries that may have `hash`, newest first, down to the log offset `start`.
    pub fn search(
        &self,
        hash: u32,
        start: LogOffset,
        mut visit: impl FnMut(IndexEntry) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        for entry in self.buffered_entries().rev().filter(|entry| entry.hash == hash) {
            if entry.offset < start || visit(entry)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let mut above = self.first_buffered();
        if above == 1 {
            return Ok(ControlFlow::Continue(()));
        }
        let (file, slot) = (self.open()?, hash % self.shape.slots);
        let mut number = self.read(&file, slot_at(slot), SLOT_SIZE)?.as_slice().get_u32();
        while number != 0 {
            let broken = || self.path.corrupt(slot_at(slot), format!("the chain breaks at entry {number}"));
            let entry = if number < above { self.entry(&file, number)? } else { return Err(broken()) };
            // An expired entry may have been zeroed.
            if entry.offset < start {
                return Ok(ControlFlow::Break(()));
            }
            if entry.hash % self.shape.slots != slot || entry.offset < self.header.first_offset {
                return Err(broken());
            }
            if visit(entry)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            (above, number) = (number, entry.previous);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The last entry, after checking that the file has its size and holds all that the header counts.
    pub fn check(&self) -> Result<IndexEntry> {
        let file = self.open()?;
        let length = file.metadata()?.len();
        if length != self.entry_at(self.shape.entries) || !(2..=self.shape.entries).contains(&self.header.next) {
            return Err(self.path.corrupt(length, "the file has the wrong size"));
        }
        let (last, header) = (self.entry(&file, self.header.next - 1)?, self.read(&file, 0, 8)?);
        if last.offset != self.header.last_offset || header != self.header.first_time.to_be_bytes() {
            return Err(self.path.corrupt(0, "the file is not as it was saved"));
        }
        Ok(last)
    }

    /// Forgets the entries from the log offset `position` on, and all that a crash left after the header's count.
    pub fn rewind(&mut self, position: LogOffset) -> Result<()> {
        let file = self.open()?;
        if self.header.last_offset >= position {
            self.header.next = self.first_from(&file, position)?;
            let last = self.entry(&file, self.header.next - 1)?;
            (self.header.last_offset, self.header.last_time) = (last.offset, self.time_of(last) + 999);
        }
        let (mut used, mut is_stale) = (0, false);
        for slots in stretches(0..self.shape.slots, SLOTS_PER_WRITE) {
            for &head in self.read(&file, slot_at(slots.start), slots.len() * SLOT_SIZE)?.as_chunks().0 {
                used += u32::from(head != [0; SLOT_SIZE]);
                is_stale |= u32::from_be_bytes(head) >= self.header.next;
            }
        }
        if is_stale || used != self.header.used_slots {
            self.header.used_slots = 0;
            stretches(0..self.shape.slots, SLOTS_PER_PASS).try_for_each(|slots| self.redo_slots(&file, slots))?;
        }
        self.is_synced = false;
        file.write_all_at(&self.header.encode(), 0)
    }

    /// Works slots out from the entries. Following their chains back would not do: a crash may have lost the links.
    fn redo_slots(&mut self, file: &DiskFile, slots: Range<u32>) -> Result<()> {
        let mut heads = vec![[0; SLOT_SIZE]; slots.len()];
        for numbers in stretches(1..self.header.next, ENTRIES_PER_READ) {
            let bytes = self.read(file, self.entry_at(numbers.start), numbers.len() * ENTRY_SIZE)?;
            for (entry, number) in bytes.chunks_exact(ENTRY_SIZE).map(IndexEntry::decode).zip(numbers) {
                let slot = entry.hash % self.shape.slots;
                if slots.contains(&slot) && entry.offset >= self.header.first_offset {
                    heads[(slot - slots.start) as usize] = number.to_be_bytes();
                }
            }
        }
        for (page, slot) in heads.chunks(SLOTS_PER_PAGE as usize).zip(slots.step_by(SLOTS_PER_PAGE as usize)) {
            let bytes = page.as_flattened();
            if self.read(file, slot_at(slot), bytes.len())? != bytes {
                file.write_all_at(bytes, slot_at(slot))?;
            }
        }
        self.header.used_slots += heads.iter().filter(|&&head| head != [0; SLOT_SIZE]).count() as u32;
        Ok(())
    }

    /// Gives back the blocks of the entries below the log offset `start`. Zeroed, they end a chain for upstream too.
    pub fn free_below(&self, start: LogOffset) -> Result<()> {
        if self.header.first_offset >= start || self.first_buffered() == 1 {
            return Ok(());
        }
        let file = self.open()?;
        let dead = self.entry_at(0)..self.entry_at(self.first_from(&file, start)?);
        file.release(dead)
    }

    pub fn remove(self) -> Result<()> {
        self.path.remove()
    }

    fn first_buffered(&self) -> u32 {
        self.header.next - self.buffered() as u32
    }

    fn buffered_entries(&self) -> impl DoubleEndedIterator<Item = IndexEntry> {
        self.buffered.chunks_exact(ENTRY_SIZE).map(IndexEntry::decode)
    }

    /// The number of the first written entry at or past a log offset.
    fn first_from(&self, file: &DiskFile, offset: LogOffset) -> Result<u32> {
        let is_before = |number| Ok(self.entry(file, number as u32)?.offset < offset);
        Ok(partition_point(1..self.first_buffered().into(), is_before)? as u32)
    }

    fn entry(&self, file: &DiskFile, number: u32) -> Result<IndexEntry> {
        Ok(IndexEntry::decode(&self.read(file, self.entry_at(number), ENTRY_SIZE)?))
    }

    fn entry_at(&self, number: u32) -> u64 {
        slot_at(self.shape.slots) + u64::from(number) * ENTRY_SIZE as u64
    }

    fn read(&self, file: &DiskFile, position: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        file.read_exact_at(&mut bytes, position).map_err(|error| self.path.corrupt(position, error))?;
        Ok(bytes)
    }

    fn open(&self) -> Result<DiskFile> {
        self.path.open_writable().optional()?.ok_or_else(|| self.path.corrupt(0, "the file is gone"))
    }

    fn create(&self) -> Result<DiskFile> {
        self.path.parent().create_dir()?;
        let file = self.path.open_or_create()?;
        file.zero_from(0, self.entry_at(self.shape.entries))?;
        self.path.parent().sync()?;
        Ok(file)
    }
}

fn slot_at(slot: u32) -> u64 {
    HEADER_SIZE + u64::from(slot) * SLOT_SIZE as u64
}

fn stretches(range: Range<u32>, length: u32) -> impl Iterator<Item = Range<u32>> {
    range.clone().step_by(length as usize).map(move |start| start..range.end.min(start + length))
}

/// Splits sorted links into those that one write serves, each with the slots that they span.
fn runs(order: &[u64]) -> impl Iterator<Item = (Range<u32>, &[u64])> {
    let slot = |link: u64| (link >> 32) as u32;
    let together = move |a: &u64, b: &u64| {
        slot(*b) - slot(*a) <= SLOTS_PER_PAGE && slot(*a) / SLOTS_PER_WRITE == slot(*b) / SLOTS_PER_WRITE
    };
    order.chunk_by(together).map(move |links| (slot(links[0])..slot(links[links.len() - 1]) + 1, links))
}
