//! Where a message goes that has waited while its topic changed.

use gantry_model::names;
use gantry_model::record::{MessageId, Record, properties};
use gantry_store::Catalog;

use super::origin::Origin;
use super::rewrite::{Rewrite, real_topic};

/// Moves a message that has waited into a queue which consumers still read. `None` if its topic has been deleted.
pub fn readdress<'a>(mut message: Rewrite<'a>, catalog: &Catalog) -> Option<Rewrite<'a>> {
    message.queue_id %= catalog.topic(&message.topic)?.read_queue_nums.max(1);
    (!is_of_a_deleted_topic(message.source, catalog)).then_some(message)
}

/// Whether a waiting message or a retry belongs to a topic that was deleted after it was stored, even if another has
/// that name now.
pub fn is_of_a_deleted_topic(record: &Record, catalog: &Catalog) -> bool {
    let has_gone = |topic| catalog.deleted_at(topic).is_some_and(|at| Origin::of(record).log_offset < at);
    // A consumer may also send a retry by itself, to any group. Its topic's fate in this one then says nothing.
    let failed_here = || {
        record
            .property(properties::ORIGIN_ID)
            .and_then(MessageId::parse)
            .is_some_and(|id| id.store_host == record.store_host)
    };
    let topic = real_topic(record);
    has_gone(topic)
        || topic.starts_with(names::RETRY_PREFIX)
            && record.property(properties::RETRY_TOPIC).is_some_and(has_gone)
            && failed_here()
}
