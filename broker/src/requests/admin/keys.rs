//! Finds stored messages by key, or by the id that their producer gave them.

use gantry_model::record::{properties, records};
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::{FindByKey, Indexed};
use gantry_store::{KeyMatches, KeyQuery, PendingQueue, Reader};

use crate::agenda::owner;
use crate::log::{blocking, refusal_of};
use crate::requests::{Answer, Call};

const MAX_MESSAGES: u32 = 1024;
/// Leaves room in a frame.
const MAX_BYTES: usize = 8 << 20;

pub async fn find(call: &Call<'_>) -> Answer {
    let find: FindByKey = call.frame.header()?;
    if find.index.as_deref() == Some("T") {
        return Err(Refusal::new(response::NOT_SUPPORTED, "tags are not indexed; look a message up by key").into());
    }
    let (reader, limit) = (call.services.log.reader.clone(), call.services.standing.confirmed());
    let _turn = call.caller.disk_reads.acquire().await;
    let found = blocking(move || search(&reader, &find, limit)).await.map_err(|error| match error {
        gantry_store::Error::Invalid(why) => Refusal::new(response::SYSTEM_ERROR, why),
        error => refusal_of(error),
    })?;
    let indexed = Indexed { timestamp: found.indexed_timestamp, log_offset: found.indexed_offset };
    let reply = match found.bytes.is_empty() {
        true => call.frame.reply_to().refuse(Refusal::new(response::QUERY_NOT_FOUND, "no message has this key")),
        false => call.success().with_body(owner::conceal(found.bytes)?),
    };
    Ok(reply.with_header(&indexed))
}

fn search(reader: &Reader, find: &FindByKey, limit: u64) -> gantry_store::Result<KeyMatches> {
    let search_in = |topic| {
        let (times, max_messages) = (find.from_time..=find.until_time, find.max_messages.clamp(1, MAX_MESSAGES));
        reader.find_by_key(&KeyQuery { topic, key: &find.key, times, max_messages, max_bytes: MAX_BYTES, limit })
    };
    let mut found = search_in(&find.topic)?;
    if found.bytes.is_empty() && find.is_unique_key == Some(true) {
        // A producer's id should lead to its message even while that waits for its time, or for a commit.
        for agenda in PendingQueue::ALL {
            let waiting = search_in(agenda.topic())?.bytes;
            let newest = records(&waiting).flatten().find(|record| {
                record.property(properties::REAL_TOPIC) == Some(&find.topic)
                    && reader.is_pending(agenda, record.queue_offset)
            });
            if let Some(record) = newest {
                found.bytes = record.bytes.to_vec();
            }
        }
    }
    Ok(found)
}
