//! The keys of a record, and a quick walk over the log's records to collect them.

use gantry_model::LogOffset;
use gantry_model::record::{Record, java_hash, properties};

use crate::Result;
use crate::disk::DiskFile;
use crate::log::Layout;
use crate::log::item::{self, PREFIX_SIZE};

/// Small enough to stay in the processor's cache.
const READ_SIZE: usize = 256 << 10;

/// Calls `visit` with the producer's id for the message, and with each of its keys.
pub(crate) fn for_each_key<'a>(record: &Record<'a>, mut visit: impl FnMut(&'a str)) {
    for (name, value) in properties::iter(record.properties) {
        match name {
            properties::UNIQUE_KEY => visit(value),
            properties::KEYS => value.split(' ').filter(|key| !key.is_empty()).for_each(&mut visit),
            _ => {}
        }
    }
}

/// The absolute value of Java's hash of `topic#key`.
pub(crate) fn hash(topic: &str, key: &str) -> u32 {
    let hash = [topic, "#", key].into_iter().fold(0, java_hash);
    hash.checked_abs().unwrap_or(0) as u32
}

/// Reads records without their checksums, which were verified when they were written and are again in a look-up.
pub(super) struct Walk<'a> {
    layout: &'a Layout,
    limit: LogOffset,
    buffer: Vec<u8>,
    /// The last log file read, by its start.
    file: Option<(LogOffset, DiskFile)>,
}

impl<'a> Walk<'a> {
    pub fn new(layout: &'a Layout, limit: LogOffset) -> Walk<'a> {
        Walk { layout, limit, buffer: Vec::new(), file: None }
    }

    /// Visits at least one item from `offset` on, and moves `offset` past each for which `visit` succeeds.
    pub fn step(&mut self, offset: &mut LogOffset, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        let layout = self.layout;
        let room = |offset: LogOffset| layout.file_size - offset % layout.file_size;
        let available = room(*offset).min(self.limit - *offset) as usize;
        self.read(*offset, available.min(READ_SIZE))?;
        let first = item::extent(&self.buffer, room(*offset)).map_err(|reason| layout.corrupt(*offset, reason))?;
        if first.stored > self.buffer.len() {
            self.read(*offset, first.stored)?;
        }
        let mut rest = self.buffer.as_slice();
        while rest.len() >= PREFIX_SIZE {
            let extent = item::extent(rest, room(*offset)).map_err(|reason| layout.corrupt(*offset, reason))?;
            if extent.stored == PREFIX_SIZE {
                *offset += extent.spanned;
                break;
            }
            let Some(bytes) = rest.split_off(..extent.stored) else { break };
            let record = Record::parse(bytes).map_err(|reason| layout.corrupt(*offset, reason))?;
            visit(&Record { log_offset: *offset, ..record })?;
            *offset += extent.spanned;
        }
        Ok(())
    }

    fn read(&mut self, offset: LogOffset, size: usize) -> Result<()> {
        let start = self.layout.file_start(offset);
        let (_, file) = match self.file.take().filter(|(open, _)| *open == start) {
            Some(same) => self.file.insert(same),
            None => self.file.insert((start, self.layout.path(offset).open()?)),
        };
        self.buffer.resize(size, 0);
        file.read_exact_at(&mut self.buffer, offset - start)
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::record::tag_code;

    use super::*;

    #[test]
    fn the_hash_is_javas_without_its_sign() {
        for key in ["", "order-17", "订单", "🦀", "a rather long key, so that the hash wraps around"] {
            assert_eq!(i64::from(hash("T", key)), tag_code(&format!("T#{key}")).abs(), "{key}");
        }
    }
}
