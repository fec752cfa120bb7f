//! Requests about clients themselves: heartbeats, member lists and queue locks.

use std::time::Instant;

use gantry_access::Right;
use gantry_failover::Service;
use gantry_model::consumer::ConsumerData;
use gantry_protocol::body::{ClientConfig, ConsumerList, Heartbeat, LockedQueues, QueueLocks};
use gantry_protocol::code::response;
use gantry_protocol::header::{ConsumerGroup, UnregisterClient};
use gantry_protocol::{Language, Refusal};

use super::{Answer, Call, Failure, lost_pulls};
use crate::catalog;
use crate::connection::unavailable_because;
use crate::consumers::{Filter, shake};

const MAX_CLIENT_ID_BYTES: usize = 255;

pub async fn heartbeat(call: &Call<'_>) -> Answer {
    let Heartbeat { client_id, mut consumer_data_set, producer_data_set } = call.frame.json()?;
    let producer_groups: Vec<_> = producer_data_set.iter().map(|producer| producer.group_name.as_str()).collect();
    call.services.clients.meet(call.caller, call.frame, call.user, Some(&client_id), &producer_groups);
    let groups = &call.services.groups;
    let mut rebalancing = Vec::new();
    let mut created = false;
    let mut verdict = Ok(());
    // One group that is refused must not cost the client its others.
    consumer_data_set.retain(|consumer| {
        let topics = consumer.subscription_data_set.iter().map(|subscription| Right::Subscribe(&subscription.topic));
        let allowed =
            [Right::Join(&consumer.group_name)].into_iter().chain(topics).try_for_each(|right| call.demand(right));
        allowed.map_err(|failure| verdict = Err(failure)).is_ok()
    });
    for consumer in &consumer_data_set {
        let find_room = |()| groups.change(|roster, _| roster.admit_heartbeat(&client_id, consumer, call.caller.id));
        if let Err(refusal) = admit(call, &consumer.group_name, &client_id).and_then(find_room) {
            verdict = Err(refusal.into());
            continue;
        }
        if groups.change(|roster, now| roster.heartbeat(&client_id, consumer.clone(), call.caller.id, now)) {
            rebalancing.push(consumer.group_name.clone());
        }
    }
    for consumer in &consumer_data_set {
        created |= enrol(call, consumer).await.unwrap_or(false);
    }
    if created {
        // The client asks for its retry topic's route as soon as it rebalances.
        call.services.registrations.caught_up().await;
    }
    groups.rebalance(rebalancing);
    verdict?;
    Ok(call.success())
}

/// Whether the roster may take in this client for this group.
fn admit(call: &Call<'_>, group: &str, client: &str) -> Result<(), Refusal> {
    if client.is_empty() || client.len() > MAX_CLIENT_ID_BYTES {
        return Err(Refusal::invalid(format!("a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes")));
    }
    catalog::group(&call.services.config, &call.services.log.reader.catalog(), group)?;
    if call.services.groups.read(|roster| roster.group_count() >= catalog::MAX_GROUPS && !roster.knows(group)) {
        return Err(Refusal::new(response::SYSTEM_BUSY, "too many consumer groups are connected"));
    }
    Ok(())
}

/// Creates the consumer's group and retry topic if they are missing, and returns whether it did.
async fn enrol(call: &Call<'_>, consumer: &ConsumerData) -> Result<bool, Refusal> {
    let (log, broadcasts) = (&call.services.log, consumer.broadcasts());
    let group = catalog::group(&call.services.config, &log.reader.catalog(), &consumer.group_name)?;
    let is_complete = catalog::enrol(&log.reader.catalog(), &group, broadcasts)?.is_empty();
    if is_complete || call.services.standing.stance().service != Service::Serve {
        return Ok(false);
    }
    let written = log.change(move |catalog| catalog::enrol(catalog, &group, broadcasts)).await?;
    Ok(written.is_some())
}

pub fn unregister(call: &Call<'_>) -> Answer {
    let UnregisterClient { client_id, consumer_group, producer_group } = call.frame.header()?;
    if let Some(group) = producer_group {
        call.services.clients.leave_producer_group(call.caller.id, &group);
    }
    let groups = &call.services.groups;
    groups.rebalance(consumer_group.filter(|group| groups.change(|roster, _| roster.unregister(group, &client_id))));
    Ok(call.success())
}

pub async fn consumer_list(call: &Call<'_>) -> Answer {
    let ConsumerGroup { group } = call.frame.header()?;
    let mut consumer_id_list = call.services.groups.read(|roster| roster.members(&group));
    if consumer_id_list.is_empty() {
        return Err(Refusal::new(response::SYSTEM_ERROR, format!("group {group:.127} has no consumer here")).into());
    }
    if lost_pulls::must_shake(call, &group).await {
        consumer_id_list = if call.frame.language == Language::GO { vec![] } else { vec![shake::NOBODY.into()] };
    }
    Ok(call.success().with_json(&ConsumerList { consumer_id_list }))
}

pub fn check_config(call: &Call<'_>) -> Answer {
    let ClientConfig { subscription_data: subscription } = call.frame.json()?;
    Filter::parse(&subscription.expression_type, &subscription.sub_string)?
        .check_allowed(call.services.config.delivery.enable_property_filter)?;
    Ok(call.success())
}

pub async fn lock(call: &Call<'_>) -> Answer {
    let QueueLocks { consumer_group: group, client_id, mut mq_set } = call.frame.json()?;
    admit(call, &group, &client_id)?;
    let services = call.services;
    mq_set.retain(|queue| {
        let topic = catalog::topic(&services.config, &services.log.reader.catalog(), &queue.topic);
        queue.broker_name == services.config.broker_name
            && topic.is_ok_and(|topic| queue.queue_id < topic.read_queue_nums)
    });
    let service = services.standing.stance().service;
    if let Service::Refuse(why @ gantry_failover::Refusal::Isolated) = service {
        return Err(unavailable_because(why.to_string()).into());
    }
    services.groups.change(|roster, _| roster.admit_locks(&group, &client_id, &mq_set))?;
    let queues = services.groups.change(|roster, now| roster.lock(&group, &client_id, mq_set, now));
    // The client may rely on a lock only once every member that could become master knows of it.
    if service == Service::Serve && !queues.is_empty() {
        services.log.mark().await?.ok_or(Failure::RoleChanged)?.confirmed().await?;
    }
    Ok(call.success().with_json(&LockedQueues { queues }))
}

pub fn unlock(call: &Call<'_>) -> Answer {
    let QueueLocks { consumer_group, client_id, mq_set } = call.frame.json()?;
    if !call.caller.shake.lock().explains_unlock(&consumer_group, Instant::now()) {
        call.services.groups.change(|roster, _| roster.unlock(&consumer_group, &client_id, &mq_set));
    }
    Ok(call.success())
}
