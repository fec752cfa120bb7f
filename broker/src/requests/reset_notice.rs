//! Request 220, which tells a consumer to drop what it holds and go on from new offsets.

use std::time::Duration;

use gantry_model::consumer::MessageQueue;
use gantry_protocol::body::NewOffsets;
use gantry_protocol::code::request;
use gantry_protocol::header::ResetOffsets;
use gantry_protocol::{Frame, Language};
use serde_json::json;

use super::Call;
use crate::consumers::QueueKey;

/// Keeps a client that pulls again at once from being told many times.
const TIME_TO_OBEY: Duration = Duration::from_secs(1);

/// The C++ client cannot parse objects as keys, and takes a list instead.
pub fn notice(order: &ResetOffsets, moved: &NewOffsets, language: Language) -> Frame {
    let notice = Frame::request(request::RESET_CLIENT_OFFSETS).with_header(order).one_way();
    if language != Language::CPP {
        return notice.with_json(moved);
    }
    let entry = |(queue, offset): (&MessageQueue, &u64)| json!({"brokerName": queue.broker_name, "queueId": queue.queue_id, "topic": queue.topic, "offset": offset});
    notice.with_json(&json!({"offsetTable": moved.offset_table.0.iter().map(entry).collect::<Vec<_>>()}))
}

/// For a C++ consumer. A pull's reply moves only where it reads, so it would commit its old offset for ever.
pub async fn tell_puller(call: &Call<'_>, key: &QueueKey, offset: u64) {
    let (group, topic) = (key.group.to_string(), key.topic.to_string());
    let broker_name = call.services.config.broker_name.clone();
    let mut moved = NewOffsets::default();
    moved.offset_table.0.insert(MessageQueue { broker_name, queue_id: key.queue, topic: topic.clone() }, offset);
    let order = ResetOffsets { group, topic, may_skip: Some(true), ..ResetOffsets::default() };
    call.caller.notify(&notice(&order, &moved, Language::CPP));
    tokio::time::sleep(TIME_TO_OBEY).await;
}
