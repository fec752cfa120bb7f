//! Sees to it that a message which is accepted has room for all that it may be given later, as a retry, a dead letter
//! or an entry of a pending queue. The limits leave those additions out, so a consumer can always send it back by
//! itself.

use gantry_model::names;
use gantry_model::record::properties;

use crate::{Error, Result};

/// A record holds 32,767 bytes of properties.
const MAX_PROPERTIES_BYTES: usize = 32_128;
/// A half message also names its owner.
const MAX_WAITING_PROPERTIES_BYTES: usize = 32_000;
/// Covers a record's fixed part, its topic, the added properties, and the end of a log file that stays free.
const FILE_MARGIN_BYTES: usize = 2048;

/// What a consumer or the broker adds to a retry, each with the length of its longest value.
const OF_A_RETRY: [(&str, usize); 5] = [
    (properties::RETRY_TOPIC, names::MAX_TOPIC_BYTES),
    (properties::ORIGIN_ID, 56),
    (properties::DELAY_LEVEL, 10),
    ("RECONSUME_TIME", 10),
    ("MAX_RECONSUME_TIMES", 10),
];
/// A consumer sets these anew on each message that it gets, so a retry need not keep them.
pub const OF_ONE_DELIVERY: [&str; 3] = ["MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessagePath {
    Direct,
    Waiting,
    /// To a retry or dead-letter topic.
    Retry,
}

/// `stored` are the properties with those that the broker adds to every message.
#[inline]
pub fn check(path: MessagePath, stored: &str, body_bytes: usize, file_size: u64) -> Result<()> {
    let counted = stored.len() - if path == MessagePath::Retry { added_for_a_retry(stored) } else { 0 };
    let (limit, which) = match path {
        MessagePath::Waiting => (MAX_WAITING_PROPERTIES_BYTES, "a delayed or transactional message"),
        MessagePath::Direct | MessagePath::Retry => (MAX_PROPERTIES_BYTES, "a message"),
    };
    if counted > limit {
        return Err(Error::illegal(format!(
            "{which} has at most {limit} bytes of properties, not {counted}; the rest of a record's 32767 is for retries"
        )));
    }
    if (body_bytes + counted + FILE_MARGIN_BYTES) as u64 > file_size {
        let limit = file_size.saturating_sub(FILE_MARGIN_BYTES as u64);
        return Err(Error::illegal(format!(
            "the log files have {file_size} bytes (mappedFileSizeCommitLog), so a message's body and properties have \
             at most {limit}"
        )));
    }
    Ok(())
}

fn added_for_a_retry(stored: &str) -> usize {
    let size = |(key, longest): (&str, usize)| Some(key.len() + 2 + properties::get(stored, key)?.len().min(longest));
    OF_A_RETRY.into_iter().filter_map(size).sum()
}

#[cfg(test)]
mod tests {
    use gantry_model::QueueOffset;
    use gantry_model::record::{Draft, Record};
    use gantry_store::PendingQueue;

    use super::*;
    use crate::message::Rewrite;

    #[test]
    fn the_largest_retry_still_fits_when_it_waits_and_is_copied_past_retention() {
        let mut stored = String::new();
        properties::push(&mut stored, "k", &"v".repeat(MAX_PROPERTIES_BYTES - 3));
        assert_eq!(check(MessagePath::Direct, &stored, 0, 1 << 20), Ok(()));
        OF_A_RETRY.iter().for_each(|(key, longest)| properties::push(&mut stored, key, &"9".repeat(*longest)));
        assert_eq!(check(MessagePath::Retry, &stored, 0, 1 << 20), Ok(()));
        assert!(check(MessagePath::Retry, &format!("x{stored}"), 0, 1 << 20).is_err());

        let (topic, mut bytes) = ("t".repeat(names::MAX_TOPIC_BYTES), Vec::new());
        let draft = Draft::new(&topic, 65_535, b"", "[::1]:1".parse().unwrap());
        Draft { properties: &stored, ..draft }.encode(&mut bytes).unwrap();
        let source = Record { queue_offset: QueueOffset::MAX, ..Record::parse(&bytes).unwrap() };
        let copy = Rewrite::of(&source).deferred(PendingQueue::Timers, i64::MAX).resolving(PendingQueue::Timers);
        let copy = copy.with(PendingQueue::ORIGIN, format!("{0}:{0}:{0}", i64::MAX)).encode().unwrap();
        assert!(copy.len() + 256 <= MAX_PROPERTIES_BYTES + FILE_MARGIN_BYTES);
    }
}
