//! Finds a stored message by its place in the log, which is what an offset id names.

use gantry_access::Right;
use gantry_model::record::Record;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::ViewMessage;

use crate::agenda::owner;
use crate::requests::{Answer, Call, Failure};
use crate::rewrite::real_topic;

pub async fn by_log_offset(call: &Call<'_>) -> Answer {
    // The topic is not checked: the id of a delayed message names a record in another.
    let ViewMessage { log_offset, .. } = call.frame.header()?;
    Ok(call.success().with_body(readable_record_at(call, log_offset).await?))
}

/// Refuses a user who may not subscribe to the topic that the message was sent to.
pub(super) async fn readable_record_at(call: &Call<'_>, log_offset: u64) -> Result<Vec<u8>, Failure> {
    let stored = record_at(call, log_offset).await?;
    call.demand(Record::parse(&stored).map_or(Right::Admin, |record| Right::Subscribe(real_topic(&record))))?;
    Ok(stored)
}

async fn record_at(call: &Call<'_>, log_offset: u64) -> Result<Vec<u8>, Refusal> {
    let limit = call.services.standing.confirmed();
    let stored = call.read(move |reader| reader.read_message(log_offset, limit)).await?.ok_or_else(|| {
        let why = if log_offset < call.services.log.reader.start() { "has expired" } else { "does not exist" };
        Refusal::new(response::SYSTEM_ERROR, format!("the message at log offset {log_offset} {why}"))
    });
    owner::conceal(stored?)
}
