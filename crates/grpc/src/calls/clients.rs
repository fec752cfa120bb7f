//! Calls about clients themselves: that they are still there, and that they have finished.

use gantry_grpc_protocol::types::*;

use super::settings::{channel_of, consumer_of};
use crate::failure::Answer;
use crate::request::{CallContext, group_of};

/// It serves also for a client whose settings this member has never seen.
pub async fn heartbeat(request: &CallContext<'_>, heartbeat: HeartbeatRequest) -> Answer<HeartbeatResponse> {
    let (membership, id) = (&request.front.api.membership, request.client.id());
    if heartbeat.client_type() == ClientType::Producer {
        membership.introduce_producer(request.caller, id, &[])?;
    } else {
        let consumer = consumer_of(heartbeat.client_type(), group_of(&heartbeat.group)?, Vec::new())?;
        membership.attend(request.caller, id, consumer, channel_of(&heartbeat.group)).await?;
    }
    Ok(HeartbeatResponse { status: Some(Status::ok()) })
}

pub async fn terminate(
    request: &CallContext<'_>,
    _: NotifyClientTerminationRequest,
) -> Answer<NotifyClientTerminationResponse> {
    request.client.finish();
    Ok(NotifyClientTerminationResponse { status: Some(Status::ok()) })
}
