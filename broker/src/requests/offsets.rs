//! Requests about positions in a queue: a group's own, the two ends, and that of a time.

use gantry_failover::Service;
use gantry_model::settings::GroupConfig;
use gantry_model::{names, now_millis};
use gantry_protocol::code::response;
use gantry_protocol::header::{CommitOffset, Offset, OffsetAtTime, QueryOffset, Queue, Timestamp};
use gantry_protocol::{Language, Refusal};
use gantry_store::{Boundary, Bounds, Located};

use super::{Answer, Call};
use crate::catalog;
use crate::consumers::QueueKey;
use crate::log::{Appender, blocking, refusal_of};
use crate::metrics::Correction;

/// A queue is young while its first message is this near the log's end, or this recent.
const YOUNG_BYTES: u64 = 4 << 30;
const YOUNG_MILLIS: i64 = 10 * 60 * 1000;

pub async fn query(call: &Call<'_>) -> Answer {
    let QueryOffset { group, topic, queue_id, zero_if_not_found } = call.frame.header()?;
    let services = call.services;
    let mut offset = services.commits.get(&QueueKey::new(&group, &topic, queue_id), services.standing.stance().rules());
    // A new group reads a young queue from its start, or it would miss what was sent before its first rebalance.
    if offset.is_none()
        && zero_if_not_found != Some(false)
        && !services.groups.read(|roster| roster.starts_from_a_time(&group))
    {
        offset = starts_at_zero(call, topic, queue_id).await?.then_some(0);
    }
    let offset =
        offset.ok_or_else(|| Refusal::new(response::QUERY_NOT_FOUND, "the group has no offset in this queue"))?;
    Ok(call.success().with_header(&Offset { offset }))
}

/// Whether a consumer without an offset reads the queue from its first message ever.
pub(super) async fn starts_at_zero(call: &Call<'_>, topic: String, queue_id: u32) -> Result<bool, Refusal> {
    let limit = call.services.standing.confirmed();
    // Told "none" of an empty queue, a client asks for its end next, and skips whatever arrives in between.
    let is_empty = bounds(call, &topic, queue_id, limit).await?.max == 0;
    let first = call.read(move |reader| reader.locate(&topic, queue_id, 0, limit)).await?;
    Ok(is_empty || first.is_some_and(|first| is_young(first, limit, now_millis())))
}

fn is_young(first: Located, log_end: u64, now: i64) -> bool {
    log_end.saturating_sub(first.log_offset) < YOUNG_BYTES || now.saturating_sub(first.store_timestamp) < YOUNG_MILLIS
}

pub async fn commit(call: &Call<'_>) -> Answer {
    let CommitOffset { group, topic, queue_id, offset } = call.frame.header()?;
    let services = call.services;
    {
        let catalog = services.log.reader.catalog();
        catalog::group(&services.config, &catalog, &group)?;
        let topic = catalog::topic(&services.config, &catalog, &topic)?;
        catalog::check_queue(&topic, queue_id, topic.read_queue_nums.max(topic.write_queue_nums))?;
    }
    let key = QueueKey::new(&group, &topic, queue_id);
    if let Some(reset) = services.commits.open_reset(&key).filter(|_| is_from_a_tool(call, &group)) {
        services.commits.resets.overrule(&key, reset);
    }
    record(call, key, offset).await?;
    if !call.frame.is_one_way() {
        make_durable(call).await?;
    }
    Ok(call.success())
}

/// Consumers commit without waiting for the answer, though Go's do not say so.
fn is_from_a_tool(call: &Call<'_>, group: &str) -> bool {
    let is_member = call.services.groups.read(|roster| roster.connections(group).any(|id| id == call.caller.id));
    !is_member && !call.frame.is_one_way() && call.frame.language != Language::GO
}

/// Notes a commit, pulled back to the messages that exist.
pub(super) async fn record(call: &Call<'_>, key: QueueKey, offset: u64) -> Result<(), Refusal> {
    let limit = call.services.takeover.doubt(&key).unwrap_or(u64::MAX);
    let end = bounds(call, &key.topic, key.queue, limit).await?.max;
    if offset > end {
        call.services.counts.correction(if limit == u64::MAX { Correction::PastEnd } else { Correction::AfterLoss });
    }
    let group = key.group.clone();
    call.services.commits.commit(key, offset.min(end));
    enrol(call, &group).await;
    Ok(())
}

/// A group that commits without a heartbeat is listed all the same, and counts towards the limit on groups.
async fn enrol(call: &Call<'_>, group: &str) {
    let log = &call.services.log;
    if group != names::TOOLS_GROUP && log.reader.catalog().group(group).is_none() {
        let group = GroupConfig::new(group);
        // The offset counts even if the group cannot be created now.
        let _ = log.change(move |catalog| catalog::enrol(catalog, &group, true)).await;
    }
}

async fn make_durable(call: &Call<'_>) -> Result<(), Refusal> {
    let services = call.services;
    match services.log.call(Appender::log_commits).await.map_err(refusal_of)? {
        // A master with too few members in sync confirms nothing, but its consumers go on.
        Some(_) if matches!(services.standing.stance().service, Service::Refuse(_)) => Ok(()),
        Some(written) => written.confirmed().await,
        None => {
            let commits = services.commits.clone();
            let _turn = call.caller.disk_reads.acquire().await;
            blocking(move || commits.save()).await.map_err(refusal_of)
        }
    }
}

/// The queue's offsets below the log offset `limit`.
pub(super) async fn bounds(call: &Call<'_>, topic: &str, queue_id: u32, limit: u64) -> Result<Bounds, Refusal> {
    let topic = topic.to_owned();
    call.read(move |reader| reader.queue_bounds(&topic, queue_id, limit)).await
}

pub async fn bound(call: &Call<'_>) -> Answer {
    let Queue { topic, queue_id } = call.frame.header()?;
    let Bounds { min, max } = bounds(call, &topic, queue_id, call.services.standing.confirmed()).await?;
    let offset = if call.frame.code == gantry_protocol::code::request::MIN_OFFSET { min } else { max };
    Ok(call.success().with_header(&Offset { offset }))
}

pub async fn at_time(call: &Call<'_>) -> Answer {
    let OffsetAtTime { topic, queue_id, timestamp, boundary } = call.frame.header()?;
    let is_upper = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
    let boundary = if is_upper { Boundary::Upper } else { Boundary::Lower };
    let limit = call.services.standing.confirmed();
    let offset = call.read(move |reader| reader.offset_at_time(&topic, queue_id, timestamp, boundary, limit)).await?;
    Ok(call.success().with_header(&Offset { offset }))
}

pub async fn earliest_time(call: &Call<'_>) -> Answer {
    let Queue { topic, queue_id } = call.frame.header()?;
    let limit = call.services.standing.confirmed();
    let min = bounds(call, &topic, queue_id, limit).await?.min;
    let first = call.read(move |reader| reader.locate(&topic, queue_id, min, limit)).await?;
    Ok(call.success().with_header(&Timestamp { timestamp: first.map_or(-1, |first| first.store_timestamp) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_old_only_when_its_start_is_both_far_back_and_long_ago() {
        let first = Located { log_offset: 0, store_timestamp: 0 };
        assert!(is_young(first, YOUNG_BYTES - 1, YOUNG_MILLIS));
        assert!(is_young(first, YOUNG_BYTES, YOUNG_MILLIS - 1));
        assert!(!is_young(first, YOUNG_BYTES, YOUNG_MILLIS));
    }
}
