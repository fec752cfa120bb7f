//! Finds stored messages by key or by offset id.

use gantry_engine::manage::{KeySearch, Lookup};
use gantry_model::LogOffset;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::{FindByKey, Indexed, ViewMessage};

use crate::call::Call;
use crate::failure::{Answer, Failure};

pub async fn by_key(lookup: &Lookup, call: &Call<'_>) -> Answer {
    let FindByKey { topic, key, max_messages, from_time, until_time, is_unique_key, index } = call.frame.header()?;
    if index.as_deref() == Some("T") {
        return Err(Failure::new(response::NOT_SUPPORTED, "tags are not indexed; look a message up by key"));
    }
    let search = KeySearch {
        topic,
        key,
        is_unique_key: is_unique_key == Some(true),
        times: from_time..=until_time,
        max_messages,
    };
    let found = lookup.by_key(call.caller, search).await?;
    let reply = match found.bytes.is_empty() {
        true => call.frame.reply_to().refuse(Refusal::new(response::QUERY_NOT_FOUND, "no message has this key")),
        false => call.success().with_body(found.bytes),
    };
    Ok(reply.with_header(&Indexed { timestamp: found.indexed_timestamp, log_offset: found.indexed_offset.0 }))
}

pub async fn by_log_offset(lookup: &Lookup, call: &Call<'_>) -> Answer {
    // The topic is not checked: the id of a delayed message names a record in another.
    let ViewMessage { log_offset, .. } = call.frame.header()?;
    Ok(call.success().with_body(lookup.by_log_offset(call.caller, LogOffset(log_offset)).await?))
}
