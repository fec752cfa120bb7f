//! Request and reply: a responder's answer goes straight to the producer that asked, and is then stored.

use std::time::{Duration, Instant};

use gantry_access::Right;
use gantry_model::record::properties;
use gantry_model::{names, now_millis};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{PushReply, SendMessage};
use gantry_protocol::{Frame, FrameCodec, Refusal};
use tokio_util::codec::Decoder;

use super::{Answer, Call, Failure, Outcome, Request, Sends};
use crate::connection::unavailable_because;

const PUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn reply(call: &Call<'_>) -> Answer {
    let send = SendMessage::read(call.frame)?;
    // Whatever topic it is stored in.
    call.demand(Right::Publish(&names::reply_topic(&call.services.config.broker_cluster_name)))?;
    let failed = |remark: String| Refusal::new(response::SYSTEM_ERROR, remark);
    let requester = properties::get(send.properties, properties::REPLY_TO).unwrap_or_default();
    let client = call.services.clients.find(requester);
    let client = client.ok_or_else(|| {
        failed(format!("the requester {requester:.255?} is not connected here, or two users claim its id"))
    })?;

    // Checked and encoded first, so that nothing is pushed which the broker would not take.
    let mut sends = Sends::default();
    let own = Request { user: call.user.cloned(), ..Request::new(call.frame.clone(), Instant::now()) };
    if let Some(refused) = sends.add(call.services, call.caller, own).await {
        return as_answer(call, refused);
    }
    let answer = client.caller.ask(push(call, &send), PUSH_TIMEOUT).await;
    let answer = answer.ok_or_else(|| failed(format!("the requester {requester:?} did not take the reply")))?;
    answer.into_success().map_err(|refusal| failed(format!("the requester refused the reply: {refusal}")))?;
    match as_answer(call, sends.submit(call.services).await.await) {
        // Routing it again would push it again.
        Err(Failure::RoleChanged) => Err(unavailable_because("the reply was delivered, but not stored").into()),
        answer => answer,
    }
}

fn push(call: &Call<'_>, send: &SendMessage) -> Frame {
    let now = now_millis();
    let mut sent = properties::join(properties::iter(send.properties));
    properties::push(&mut sent, properties::PUSH_REPLY_TIME, &now.to_string());
    let header = PushReply {
        producer_group: send.producer_group.into(),
        topic: send.topic.into(),
        default_topic: send.default_topic.into(),
        default_queue_count: send.default_queue_count,
        queue_id: send.queue_id,
        sys_flag: send.sys_flag,
        born_timestamp: send.born_timestamp,
        flag: send.flag,
        properties: sent,
        reconsume_times: send.reconsume_times,
        unit_mode: false,
        born_host: call.caller.address.to_string(),
        store_host: call.services.store_host().to_string(),
        store_timestamp: now,
    };
    Frame::request(request::PUSH_REPLY).with_header(&header).with_body(call.frame.body.clone())
}

fn as_answer(call: &Call<'_>, outcome: Outcome) -> Answer {
    match outcome {
        Outcome::Reply(reply) => Ok(reply),
        // A one-way request has none, and this one is not sent either.
        Outcome::Replies(mut replies) => {
            Ok(FrameCodec::default().decode(&mut replies).ok().flatten().unwrap_or_else(|| call.success()))
        }
        Outcome::Done => Ok(call.success()),
        Outcome::Again(_) | Outcome::Abandoned(_) => Err(Failure::RoleChanged),
    }
}
