//! Verified records where they lie in a log file, for a caller that copies them in an order of its own.

use std::ops::Range;
use std::sync::Arc;

use gantry_model::LogOffset;
use gantry_model::record::Record;
use parking_lot::RwLockReadGuard;

use super::Reader;
use crate::disk::Mapping;
use crate::log::item::{self, PREFIX_SIZE};
use crate::{Error, Result};

/// It keeps a cut from starting, so drop it before any other call to the store.
pub struct LogView<'a> {
    /// Where to read next. After an end-of-file marker that is the start of the next file.
    pub next: LogOffset,
    records: Option<(Arc<Mapping>, Range<usize>)>,
    _reading: RwLockReadGuard<'a, ()>,
}

impl LogView<'_> {
    pub fn bytes(&self) -> &[u8] {
        self.records.as_ref().map_or(&[], |(mapping, range)| mapping.recent(range.clone()))
    }
}

impl Reader {
    /// The records that start in `range`, as far as they are in its first file. Each is verified, and then visited
    /// while it is still in the processor's cache.
    pub fn view_log(&self, range: Range<LogOffset>, mut visit: impl FnMut(&Record)) -> Result<LogView<'_>> {
        let (_reading, log, inherited_until) = (self.enter()?, &self.shared.log, self.inherited_until());
        let (start, end) = (log.start(), log.end());
        if range.is_empty() {
            return Ok(LogView { next: range.start, records: None, _reading });
        }
        if range.start < start || range.end > end {
            let (from, to) = (range.start, range.end);
            return Err(Error::Invalid(format!("cannot read from {from} to {to}: the log runs from {start} to {end}")));
        }
        let (mapping, position) = self.map_log(range.start)?;
        let written = log.room(range.start).min(end - range.start) as usize;
        let bytes = mapping.read(position..position + written, self.mode)?;
        let (mut length, mut next) = (0, range.start);
        while next < range.end {
            let rest = &bytes[length..];
            let extent = item::extent(rest, log.room(next)).map_err(|reason| self.unreadable(next, reason))?;
            let is_end_of_file = extent.stored == PREFIX_SIZE;
            if is_end_of_file {
                next += extent.spanned;
                break;
            }
            visit(&item::verified_record(rest, next, inherited_until).map_err(|reason| self.unreadable(next, reason))?);
            length += extent.stored;
            next += extent.spanned;
        }
        Ok(LogView { next, records: Some((mapping, position..position + length)), _reading })
    }
}
