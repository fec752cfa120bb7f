//! Moves a group's offsets to a time or a position. `consumers::resets` then makes the move hold.

use gantry_protocol::Refusal;
use gantry_protocol::body::NewOffsets;
use gantry_protocol::code::response;
use gantry_protocol::header::{CloneOffsets, ResetOffsets};
use gantry_store::{Boundary, Bounds, Change, Commit};

use super::{progress, queue_here};
use crate::catalog;
use crate::clients::Client;
use crate::consumers::{QueueKey, RESET_PAUSE};
use crate::requests::{Answer, Call, Failure, offsets, reset_notice};

/// Keeps a record well within the smallest log file.
const QUEUES_PER_RECORD: usize = 1024;
const END: i64 = -1;

pub async fn reset(call: &Call<'_>) -> Answer {
    let order: ResetOffsets = call.frame.header()?;
    let mut moved = NewOffsets::default();
    for queue in queues(call, &order)? {
        moved.offset_table.0.insert(queue_here(call, &order.topic, queue), target(call, &order, queue).await?);
    }
    let consumer = call.services.groups.read(|roster| roster.consumer(&order.group));
    match consumer {
        Some(consumer) if consumer.broadcasts() => tell_each_member(call, &order, &moved)?,
        _ => log(call, &order, &moved).await?,
    }
    call.services.groups.rebalance_after(RESET_PAUSE, order.group.clone());
    tracing::info!(group = order.group, topic = order.topic, by = %call.caller.address, "offsets were reset");
    Ok(call.success().with_json(&moved))
}

/// Resets one group to the offsets of another. A queue in which that has none is left alone.
pub async fn clone_offsets(call: &Call<'_>) -> Answer {
    let CloneOffsets { from, to, topic: wanted } = call.frame.header()?;
    let services = call.services;
    catalog::group(&services.config, &services.log.reader.catalog(), &to)?;
    let mut names = progress::topics_of(call, &from);
    names.retain(|name| wanted.as_ref().is_none_or(|wanted| wanted.is_empty() || wanted == name));
    // One group's retries are nothing to another.
    names.remove(&gantry_model::names::retry_topic(&from));
    let mut cloned = 0;
    for name in names {
        let Ok(topic) = catalog::topic(&services.config, &services.log.reader.catalog(), &name) else { continue };
        let offset = |queue| services.commits.get(&QueueKey::new(&from, &name, queue), true);
        let offsets =
            (0..topic.read_queue_nums).filter_map(|queue| Some((queue_here(call, &name, queue), offset(queue)?)));
        let mut moved = NewOffsets::default();
        moved.offset_table.0.extend(offsets);
        cloned += moved.offset_table.0.len();
        log(call, &ResetOffsets { group: to.clone(), topic: name, ..ResetOffsets::default() }, &moved).await?;
    }
    tracing::info!(from, to, queues = cloned, by = %call.caller.address, "offsets were cloned");
    services.groups.rebalance_after(RESET_PAUSE, to);
    Ok(call.success())
}

fn queues(call: &Call<'_>, order: &ResetOffsets) -> Result<std::ops::Range<u32>, Refusal> {
    let (config, catalog) = (&call.services.config, call.services.log.reader.catalog());
    let topic = catalog::topic(config, &catalog, &order.topic)?;
    // A group that only ever pulled and committed has offsets, but no settings.
    if catalog.group(&order.group).is_none() && catalog.offsets_of(&order.group).next().is_none() {
        return Err(catalog::no_such_group(&order.group));
    }
    match order.queue_id.and_then(|id| u32::try_from(id).ok()) {
        Some(id) => catalog::check_queue(&topic, id, topic.read_queue_nums).map(|()| id..id + 1),
        None => progress::check_size(topic.read_queue_nums as usize).map(|()| 0..topic.read_queue_nums),
    }
}

async fn target(call: &Call<'_>, order: &ResetOffsets, queue: u32) -> Result<u64, Refusal> {
    let services = call.services;
    let limit = services.standing.confirmed();
    let Bounds { min, max } = offsets::bounds(call, &order.topic, queue, limit).await?;
    if let Some(offset) = order.offset.filter(|offset| *offset != -1 && order.queue_id.is_some_and(|id| id >= 0)) {
        return u64::try_from(offset).ok().filter(|offset| (min..=max).contains(offset)).ok_or_else(|| {
            Refusal::new(response::SYSTEM_ERROR, format!("queue {queue} runs from {min} to {max}, so not to {offset}"))
        });
    }
    let (topic, time) = (order.topic.clone(), order.timestamp);
    let at_time = match time {
        END => max,
        _ => call.read(move |reader| reader.offset_at_time(&topic, queue, time, Boundary::Lower, limit)).await?,
    };
    let committed = services.commits.get(&QueueKey::new(&order.group, &order.topic, queue), true);
    Ok(committed.filter(|_| order.may_skip == Some(false)).map_or(at_time, |committed| committed.max(min).min(at_time)))
}

/// Returns once the reset would survive a failover.
async fn log(call: &Call<'_>, order: &ResetOffsets, moved: &NewOffsets) -> Result<(), Failure> {
    let services = call.services;
    let key = |queue| QueueKey::new(&order.group, &order.topic, queue);
    let commit = |QueueKey { group, topic, queue }, offset| Commit { group, topic, queue, offset };
    let commits: Vec<_> = moved.offset_table.0.iter().map(|(queue, to)| commit(key(queue.queue_id), *to)).collect();
    let changes = commits.chunks(QUEUES_PER_RECORD).map(|part| Change::ResetOffsets(part.to_vec())).collect();
    let written = services.log.change(|_| Ok(changes)).await?.ok_or(Failure::RoleChanged)?;
    commits.iter().for_each(|commit| services.stats.forget_pulled(&key(commit.queue)));
    // Wakes the parked pulls, so that they hear of it now.
    services.arrivals.forget(&order.topic);
    Ok(written.confirmed().await?)
}

/// Broadcasting consumers keep their offsets themselves.
fn tell_each_member(call: &Call<'_>, order: &ResetOffsets, moved: &NewOffsets) -> Result<(), Refusal> {
    let services = call.services;
    let tell = |client: Client| client.caller.notify(&reset_notice::notice(order, moved, client.language));
    let mut members = services.groups.read(|roster| roster.members(&order.group));
    members.retain(|id| !services.groups.member(&order.group, id).is_some_and(tell));
    match members.first() {
        Some(id) => Err(Refusal::new(response::SYSTEM_ERROR, format!("cannot reach consumer {id}; try again in 30 s"))),
        None => Ok(()),
    }
}
