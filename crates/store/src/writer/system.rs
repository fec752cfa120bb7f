//! What a master writes besides messages: changes, end-of-file markers and checkpoints.

use std::io::IoSlice;

use gantry_model::now_millis;
use gantry_model::record::{Placement, seal};

use super::Turn;
use crate::import::inherited;
use crate::log::item::{self, Item, Part};
use crate::space::reserve;
use crate::{Change, Error, Result};

/// Holds an epoch record and the end-of-file marker. Every other write leaves this much of its file free.
///
/// Logs are compared by where their epochs start, so a new master must write nothing before its epoch record that
/// another master could have written differently. With less room than this, every master writes the same marker.
pub(super) const EPOCH_ROOM: u64 = 256;

/// Checkpoints and batches of offsets are split into records of about this size at most.
const MAX_PART_SIZE: u64 = 256 << 10;

impl Turn<'_> {
    pub(super) fn record(&mut self, change: &Change) -> Result<u64> {
        let log = &self.shared.log;
        inherited::check_complete(log)?;
        let json = serde_json::to_vec(change).expect("every map has strings as keys");
        if let Change::Offsets(commits) = change
            && commits.len() > 1
            && json.len() > self.part_size()
        {
            let per_part = (commits.len() / (2 * json.len()).div_ceil(self.part_size())).max(1);
            commits.chunks(per_part).try_for_each(|part| self.record(&Change::Offsets(part.to_vec())).map(drop))?;
            return Ok(log.end());
        }
        let record = item::change_record(&json, self.host);
        if record.len() > item::MAX_RECORD_SIZE {
            return Err(Error::Invalid(format!("a change has at most {} bytes", item::MAX_RECORD_SIZE)));
        }
        if matches!(change, Change::EpochStart { .. }) {
            log.check_running()?;
            self.end_file_unless_free(EPOCH_ROOM)?;
        } else {
            self.make_way(record.len() as u64)?;
        }
        self.write_records(vec![record])?;
        Ok(log.end())
    }

    /// Makes the log's end a place for `size` bytes: in a new file if need be, and after that file's checkpoint.
    pub(super) fn make_way(&mut self, size: u64) -> Result<()> {
        let log = &self.shared.log;
        log.check_running()?;
        let needed = size + EPOCH_ROOM;
        let too_large = || Error::TooLarge { size, file_size: log.file_size() };
        if needed > log.file_size() {
            return Err(too_large());
        }
        self.end_file_unless_free(needed)?;
        if self.projector.is_settled() {
            return Ok(());
        }

        let checkpoint = self.checkpoint_records();
        let checkpoint_size: u64 = checkpoint.iter().map(|record| record.len() as u64).sum();
        if checkpoint_size + needed <= log.room(log.end()) {
            return self.write_records(checkpoint);
        }
        if self.projector.awaits_checkpoint() {
            return Err(too_large());
        }
        // Refusing would stop the store for good, since even a deletion has to be written.
        tracing::warn!(
            offset = log.end(),
            checkpoint_size,
            "a log file has no room for its checkpoint; use larger files"
        );
        Ok(())
    }

    fn end_file_unless_free(&mut self, needed: u64) -> Result<()> {
        let room = self.shared.log.room(self.shared.log.end());
        if room < needed { self.write_items(&[item::end_of_file_marker(room)]) } else { Ok(()) }
    }

    fn checkpoint_records(&self) -> Vec<Vec<u8>> {
        let image = self.shared.image().encode();
        let parts = image.chunks(self.part_size());
        let count = parts.len() as u32;
        (0..)
            .zip(parts)
            .map(|(index, bytes)| item::checkpoint_record(Part { index, count, bytes }, self.host))
            .collect()
    }

    fn part_size(&self) -> usize {
        MAX_PART_SIZE.min(self.shared.log.file_size() / 4) as usize
    }

    fn write_records(&mut self, mut records: Vec<Vec<u8>>) -> Result<()> {
        let mut placement =
            Placement { queue_offset: 0, log_offset: self.shared.log.end(), store_timestamp: now_millis() };
        for record in &mut records {
            seal(record, placement);
            placement.log_offset += record.len() as u64;
        }
        self.write_items(&records)
    }

    /// Writes items, and applies them from their bytes, just as a slave will.
    fn write_items(&mut self, items: &[Vec<u8>]) -> Result<()> {
        let log = &self.shared.log;
        let parts = || items.iter().map(|bytes| IoSlice::new(bytes)).collect::<Vec<_>>();
        reserve::draw_on(&self.shared.root, || self.head.write(log, &mut parts(), 0))?;
        for bytes in items {
            let offset = log.end();
            let item = Item::decode(bytes, offset, log.room(offset), 0).expect("the item was just encoded");
            if let Err(error) = self.projector.apply(self.shared.projections(), &item) {
                self.head.discard_unpublished(log)?;
                return Err(Error::Invalid(format!("the change cannot be read back: {error}")));
            }
            log.publish(item.end);
        }
        Ok(())
    }
}
