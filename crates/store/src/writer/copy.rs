//! A slave's appends: the master's bytes, at the master's offsets.

use std::io::IoSlice;

use gantry_model::LogOffset;

use super::{Arrival, LockedWriter, NewEntries};
use crate::log::item::{Content, Item};
use crate::volume::WriteKind;
use crate::{Error, Result};

impl LockedWriter<'_> {
    pub(super) fn copy(
        &mut self,
        offset: LogOffset,
        mut bytes: &[u8],
        on_arrival: &mut dyn FnMut(Arrival),
    ) -> Result<LogOffset> {
        let log = &self.shared.log;
        log.check_running()?;
        if offset != log.end() {
            return Err(Error::Invalid(format!("cannot copy to offset {offset}: the log ends at {}", log.end())));
        }
        self.shared.queues.limit_buffered(offset)?;
        while !bytes.is_empty() {
            let items = self.decode_for_this_file(bytes)?;
            let (these, rest) = bytes.split_at(items.iter().map(Item::stored_size).sum());
            self.shared.space.admit(WriteKind::Relocations, these.len() as u64, log)?;
            self.head.write(log, &mut [IoSlice::new(these)], 0)?;
            self.apply_written(&items, on_arrival)?;
            bytes = rest;
        }
        Ok(log.end())
    }

    fn decode_for_this_file<'a>(&self, mut bytes: &'a [u8]) -> Result<Vec<Item<'a>>> {
        let log = &self.shared.log;
        let mut offset = log.end();
        let mut items: Vec<Item> = Vec::new();
        while !bytes.is_empty() && !items.last().is_some_and(|item| matches!(item.content, Content::EndOfFile)) {
            let item = Item::decode(bytes, offset, log.room(offset), log.inherited_until())
                .map_err(|reason| Error::Invalid(format!("cannot copy to offset {offset}: {reason}")))?;
            (bytes, offset) = (&bytes[item.stored_size()..], item.end);
            items.push(item);
        }
        Ok(items)
    }

    /// Publishes the items up to the first that cannot be applied, and takes the others out of the log again.
    fn apply_written(&mut self, items: &[Item], on_arrival: &mut dyn FnMut(Arrival)) -> Result<()> {
        let log = &self.shared.log;
        let mut end = log.end();
        let mut entries = NewEntries::default();
        let applied = items.iter().try_for_each(|item| {
            if let Some(queue) = self.projector.apply(self.shared.projections(), item)? {
                entries.note(queue, end..item.end);
            }
            end = item.end;
            Ok(())
        });
        log.publish(end);
        entries.announce(on_arrival);
        if applied.is_err() {
            self.head.discard_unpublished(log)?;
        }
        applied
    }
}
