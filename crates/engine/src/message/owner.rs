//! On a broker with users, an open transaction belongs to the user who sent its half message.
//!
//! The name follows the three numbers in the record's [`PendingQueue::ORIGIN`]. Every release drops that property from
//! what a client sends, and from every record that it makes of the half message, so none lets it be forged or
//! delivered.

use gantry_access::{User, Users};
use gantry_model::record::{Draft, Placement, Record, properties, seal};
use gantry_store::PendingQueue;

use super::rewrite::Rewrite;
use crate::{Error, ErrorKind, Result};

pub fn of<'a>(entry: &Record<'a>) -> Option<&'a str> {
    PendingQueue::of_topic(entry.topic).and(entry.property(PendingQueue::ORIGIN))?.splitn(4, ':').nth(3)
}

/// Names the owner of a new half message, which has no place in the log yet.
pub fn assign<'a>(half: Rewrite<'a>, owner: &str) -> Rewrite<'a> {
    half.with(PendingQueue::ORIGIN, format!(":::{owner}"))
}

/// Whether a publisher of its topic may end a transaction, and be asked about it. Any may, if it has no owner, or if
/// that user is gone, as after a change of keys.
pub fn admits(owner: Option<&str>, publisher: &User, users: &Users) -> bool {
    owner.is_none_or(|owner| owner == &**publisher.name() || users.get(owner).is_none())
}

/// A stored record as a client may see it. Several in a row come back as they are, since only an administrator can
/// ask for more than one half message.
pub fn conceal(stored: Vec<u8>) -> Result<Vec<u8>> {
    let is_owned = |record: &Record| record.bytes.len() == stored.len() && of(record).is_some();
    let Some(half) = Record::parse(&stored).ok().filter(is_owned) else { return Ok(stored) };
    let kept = properties::iter(half.properties)
        .filter(|(key, _)| ![PendingQueue::ORIGIN, properties::CHECKSUM].contains(key));
    let draft = Draft {
        topic: half.topic,
        queue_id: half.queue_id,
        flag: half.flag,
        sys_flag: half.sys_flag,
        born_timestamp: half.born_timestamp,
        born_host: half.born_host,
        store_host: half.store_host,
        reconsume_times: half.reconsume_times,
        prepared_offset: half.prepared_offset,
        body: half.body,
        properties: &properties::join(kept),
    };
    let (Record { queue_offset, log_offset, store_timestamp, .. }, mut shown) = (half, Vec::new());
    draft.encode(&mut shown).map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
    seal(&mut shown, Placement { queue_offset, log_offset, store_timestamp });
    Ok(shown)
}
