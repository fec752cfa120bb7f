//! The last look at where a record is going. Its topic may have changed since the record was made, and only the
//! appender knows that it will not change again before the record is in the log.

use gantry_model::record::{Record, set_queue_id};
use gantry_store::{Catalog, PendingQueue};

use crate::Error;
use crate::catalog::no_such_topic;
use crate::message::real_topic;

/// Why a send's records, which all go to one queue, could not be read there. Clients retry both refusals.
pub fn refusal_of_send(catalog: &Catalog, records: &[u8]) -> Option<Error> {
    let record = Record::parse(records).ok()?;
    let (name, queue) = (real_topic(&record), record.queue_id);
    match catalog.topic(name) {
        None => Some(no_such_topic(name)),
        Some(topic) if queue >= topic.read_queue_nums.max(topic.write_queue_nums) => {
            Some(Error::unavailable(format!("queue {queue} of topic {name} has just been removed")))
        }
        Some(_) => None,
    }
}

/// Moves a record that the broker made into a queue that is read. False if its topic has been deleted.
pub fn redirect(catalog: &Catalog, bytes: &mut [u8]) -> bool {
    let Ok(record) = Record::parse(bytes) else { return true };
    let (name, queue, source) = (real_topic(&record), record.queue_id, record.prepared_offset);
    let Some(topic) = catalog.topic(name) else { return false };
    if source != 0 && catalog.deleted_at(name).is_some_and(|at| source < at.0) {
        return false;
    }
    if PendingQueue::of_topic(record.topic).is_none() {
        set_queue_id(bytes, queue % topic.read_queue_nums.max(1));
    }
    true
}
