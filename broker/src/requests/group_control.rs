//! Gantry's own requests about the broker group: its status, and a switchover.

use gantry_failover::Declined;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::Switchover;

use super::{Answer, Call};
use crate::connection::unavailable_because;

pub fn status(call: &Call<'_>) -> Answer {
    if call.services.config.managed.is_none() {
        return Err(Refusal::new(response::NOT_SUPPORTED, Declined::StaticRoles.to_string()).into());
    }
    let assignment = call.services.controllers.assignment().filter(|assignment| assignment.view.known);
    let assignment = assignment.ok_or_else(|| unavailable_because("this member has not heard from the operator"))?;
    Ok(call.success().with_json(&assignment.view))
}

pub async fn switchover(call: &Call<'_>) -> Answer {
    let Switchover { to } = call.frame.header()?;
    let declined = |why: Declined| Refusal::new(response::SYSTEM_ERROR, why.to_string());
    let controllers = &call.services.controllers;
    let target = match (to, controllers.assignment()) {
        (Some(name), Some(assignment)) => {
            let member = assignment.members.iter().find(|member| member.name == name);
            Some(member.ok_or_else(|| declined(Declined::TargetUnknown))?.id)
        }
        _ => None,
    };
    if target == Some(call.services.me) && call.services.standing.stance().rules() {
        return Err(Refusal::new(response::SYSTEM_ERROR, "that member is the master already").into());
    }
    let master = call.services.hand_overs.order(target).await.map_err(declined)?;
    Ok(call.success().with_header(&Switchover { to: Some(controllers.member_name(master)) }))
}
