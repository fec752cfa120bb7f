//! Finds messages by key.

use std::ops::{ControlFlow, RangeInclusive};

use gantry_model::LogOffset;
use gantry_model::record::Record;
use parking_lot::MutexGuard;

use super::Reader;
use crate::disk::ReadMode;
use crate::index::keys::{self, for_each_key};
use crate::{Error, Result};

/// A look-up indexes what is not indexed yet, a slice at a time, unless that is most of a rebuild.
const SLICE_BYTES: u64 = 8 << 20;
const MAX_BYTES_BEHIND: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct KeyQuery<'a> {
    pub topic: &'a str,
    /// One of a message's keys, or its producer's id for it.
    pub key: &'a str,
    /// Of storing, in milliseconds since 1970.
    pub times: RangeInclusive<i64>,
    pub max_messages: u32,
    /// The newest message is returned even if it is larger.
    pub max_bytes: usize,
    /// Only records wholly below this log offset are seen.
    pub limit: LogOffset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyMatches {
    /// The newest records that match, end to end in log order.
    pub bytes: Vec<u8>,
    pub count: u32,
    /// The store time and the log offset of the newest record in the index.
    pub indexed_timestamp: i64,
    pub indexed_offset: LogOffset,
}

impl Reader {
    /// Sees every message below the query's limit, however new.
    pub fn find_by_key(&self, query: &KeyQuery) -> Result<KeyMatches> {
        if self.mode == ReadMode::NonBlocking {
            return Err(Error::WouldBlock);
        }
        let log = &self.shared.log;
        let (limit, mut index) = (query.limit.min(log.end()), self.shared.index.lock());
        loop {
            match self.retrying(|| index.advance(log, limit, SLICE_BYTES))? {
                0 => break,
                1..=MAX_BYTES_BEHIND => MutexGuard::bump(&mut index),
                behind => {
                    let left = behind >> 20;
                    return Err(Error::Invalid(format!("the key index is being built, with {left} MiB of log to go")));
                }
            }
        }

        let (mut found, mut size, mut last) = (Vec::new(), 0, None);
        let hash = keys::hash(query.topic, query.key);
        let (indexed_timestamp, indexed_offset) = index.search(log, hash, &query.times, |offset| {
            // A record may have a key twice.
            if last.replace(offset) != Some(offset)
                && let Some(bytes) = self.read_message(offset, limit)?.filter(|bytes| query.matches(bytes))
            {
                size += bytes.len();
                if size > query.max_bytes && !found.is_empty() {
                    return Ok(ControlFlow::Break(()));
                }
                found.push(bytes);
            }
            Ok(if found.len() < query.max_messages as usize {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        found.reverse();
        Ok(KeyMatches { bytes: found.concat(), count: found.len() as u32, indexed_timestamp, indexed_offset })
    }
}

impl KeyQuery<'_> {
    /// The index knows only hashes and whole seconds.
    fn matches(&self, bytes: &[u8]) -> bool {
        let Ok(record) = Record::parse(bytes) else { return false };
        let mut has_key = false;
        for_each_key(&record, |key| has_key |= key == self.key);
        has_key && record.topic == self.topic && self.times.contains(&record.store_timestamp)
    }
}
