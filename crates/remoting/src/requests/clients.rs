//! Requests about clients themselves: heartbeats, member lists and queue locks.

use std::time::Instant;

use gantry_engine::consume::Membership;
use gantry_engine::groups::Channel;
use gantry_engine::role::ListenerKind;
use gantry_protocol::body::{ClientConfig, ConsumerList, Heartbeat, LockedQueues, QueueLocks};
use gantry_protocol::code::response;
use gantry_protocol::header::UnregisterClient;
use gantry_protocol::{Language, header};

use super::lost_pulls;
use crate::call::Call;
use crate::failure::{Answer, Failure};
use crate::force_repull;

pub async fn heartbeat(membership: &Membership, call: &Call<'_>) -> Answer {
    let Heartbeat { client_id, consumer_data_set, producer_data_set } = call.frame.json()?;
    call.session.language.get_or_init(|| call.frame.language);
    let producer_groups: Vec<_> = producer_data_set.iter().map(|producer| producer.group_name.as_str()).collect();
    // Java 5 adds its `namespaceV2` to every request.
    let namespace = call.frame.fields.get("ns").unwrap_or_default();
    let via = Channel { namespace, is_group_port: call.session.listener == ListenerKind::Group };
    membership.heartbeat(call.caller, &client_id, &producer_groups, consumer_data_set, via).await?;
    Ok(call.success())
}

pub fn unregister(membership: &Membership, call: &Call<'_>) -> Answer {
    let UnregisterClient { client_id, consumer_group, producer_group } = call.frame.header()?;
    if let Some(group) = consumer_group.filter(|group| !group.is_empty()) {
        membership.leave_consumer_group(call.caller, &group, &client_id)?;
    }
    producer_group.inspect(|group| membership.leave_producer_group(call.caller, group));
    Ok(call.success())
}

pub async fn consumer_list(membership: &Membership, call: &Call<'_>) -> Answer {
    let header::ConsumerGroup { group } = call.frame.header()?;
    let mut consumer_id_list = membership.members(call.caller, &group)?;
    if consumer_id_list.is_empty() {
        return Err(Failure::new(response::SYSTEM_ERROR, format!("group {group:.127} has no consumer here")));
    }
    if let Some(inherited) = membership.inherited(call.caller, &group)?
        && lost_pulls::must_force_repull(call, &inherited).await
    {
        consumer_id_list = if call.frame.language == Language::GO { vec![] } else { vec![force_repull::NOBODY.into()] };
    }
    Ok(call.success().with_json(&ConsumerList { consumer_id_list }))
}

pub fn check_config(membership: &Membership, call: &Call<'_>) -> Answer {
    membership.check_subscription(call.caller, &call.frame.json::<ClientConfig>()?.subscription_data)?;
    Ok(call.success())
}

pub async fn lock(membership: &Membership, call: &Call<'_>) -> Answer {
    let QueueLocks { consumer_group, client_id, mq_set } = call.frame.json()?;
    let queues = membership.lock(call.caller, &consumer_group, &client_id, mq_set).await?;
    Ok(call.success().with_json(&LockedQueues { queues }))
}

pub fn unlock(membership: &Membership, call: &Call<'_>) -> Answer {
    let QueueLocks { consumer_group, client_id, mq_set } = call.frame.json()?;
    if !call.session.repulls.lock().explains_unlock(&consumer_group, Instant::now()) {
        membership.unlock(call.caller, &consumer_group, &client_id, &mq_set)?;
    }
    Ok(call.success())
}
