//! What consumers say of the messages that they have received.

use std::time::{Duration, Instant};

use gantry_engine::pop::MAX_INVISIBLE;
use gantry_grpc_protocol::server::MAX_MESSAGES;
use gantry_grpc_protocol::types::{self, *};
use gantry_model::now_millis;

use crate::failure::{Answer, Failure, invalid_handle, overall, status_of};
use crate::handles::ReceiptHandle;
use crate::request::{CallContext, group_of, topic_of};

pub async fn ack(request: &CallContext<'_>, ack: AckMessageRequest, received: Instant) -> Answer<AckMessageResponse> {
    let (group, topic) = (group_of(&ack.group)?, topic_of(&ack.topic)?);
    if !(1..=MAX_MESSAGES).contains(&ack.entries.len()) {
        return Err(Failure::new(Code::BadRequest, format!("an acknowledgement has 1 to {MAX_MESSAGES} entries")));
    }
    let parsed = Vec::from_iter(ack.entries.iter().map(|entry| handle_of(&entry.receipt_handle, received)));
    let handles = Vec::from_iter(parsed.iter().flatten().map(|handle| handle.in_engine(group, topic)));
    let mut outcomes = request.front.api.pop.ack(request.caller, &handles).await?.into_iter();
    let entry = |(AckMessageEntry { message_id, receipt_handle }, parsed): (_, Result<_, Status>)| {
        let status = parsed.and_then(|_| outcomes.next().transpose().map_err(status_of)).err();
        AckMessageResultEntry { message_id, receipt_handle, status: Some(status.unwrap_or_else(Status::ok)) }
    };
    let entries = Vec::from_iter(ack.entries.into_iter().zip(parsed).map(entry));
    Ok(AckMessageResponse { status: Some(overall(entries.iter().map(|entry| &entry.status))), entries })
}

pub async fn change_invisible(
    request: &CallContext<'_>,
    change: ChangeInvisibleDurationRequest,
    received: Instant,
) -> Answer<ChangeInvisibleDurationResponse> {
    let (group, topic) = (group_of(&change.group)?, topic_of(&change.topic)?);
    if change.suspend() {
        return Err(Failure::new(Code::Unsupported, "suspending a message without an attempt is not supported"));
    }
    let time = invisible_time(change.invisible_duration, Duration::ZERO)?;
    let mut handle = handle_of(&change.receipt_handle, received)?;
    let pop = &request.front.api.pop;
    handle.expires_at = pop.change_invisible(request.caller, &handle.in_engine(group, topic), time).await?;
    Ok(ChangeInvisibleDurationResponse { status: Some(Status::ok()), receipt_handle: handle.to_string() })
}

pub async fn dead_letter(
    request: &CallContext<'_>,
    forward: ForwardMessageToDeadLetterQueueRequest,
    received: Instant,
) -> Answer<ForwardMessageToDeadLetterQueueResponse> {
    let (group, topic) = (group_of(&forward.group)?, topic_of(&forward.topic)?);
    let handle = handle_of(&forward.receipt_handle, received)?.in_engine(group, topic);
    match request.front.api.pop.dead_letter(request.caller, &handle).await {
        // Java would repeat any refusal for ever, and consume nothing more. The later delivery has the message now.
        Err(error) if error.kind == gantry_engine::ErrorKind::StaleHandle => {}
        outcome => outcome?,
    }
    Ok(ForwardMessageToDeadLetterQueueResponse { status: Some(Status::ok()) })
}

/// The time that a call has waited for a master does not count against its handle.
fn handle_of(text: &str, received: Instant) -> Result<ReceiptHandle, Status> {
    let handle =
        ReceiptHandle::parse(text).ok_or_else(|| invalid_handle(&format!("{text:.64?} is no receipt handle")))?;
    if handle.has_expired(now_millis() - received.elapsed().as_millis() as i64) {
        return Err(invalid_handle("the receipt handle has expired with the message's invisible time"));
    }
    Ok(handle)
}

pub fn invisible_time(asked: Option<types::Duration>, least: Duration) -> Result<Duration, Status> {
    let millis = asked.map_or(0, millis_of_duration);
    let time = u64::try_from(millis).ok().map(Duration::from_millis);
    time.filter(|time| (least..=MAX_INVISIBLE).contains(time)).ok_or_else(|| {
        let (fault, least) = (if time > Some(MAX_INVISIBLE) { "large" } else { "small" }, least.as_millis());
        let message = format!("the invisibleTime is too {fault}: it is from {least} ms to 12 hours, not {millis} ms");
        Status::new(Code::IllegalInvisibleTime, message)
    })
}
