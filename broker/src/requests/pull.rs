//! Pulls, with long polling. The reply's body is the log's own bytes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_memory::Share;
use gantry_model::record::Record;
use gantry_model::settings::perm;
use gantry_protocol::body::MASTER_ID;
use gantry_protocol::code::response;
use gantry_protocol::header::{Pull, PullPosition};
use gantry_protocol::{Frame, Language, Refusal};
use gantry_store::{Bounds, Committed, Messages, QueueRead};
use tokio_util::sync::CancellationToken;

use super::{Answer, Call, Failure, Services, offsets, recreation};
use crate::catalog;
use crate::consumers::{Filter, QueueKey};
use crate::metrics::Correction;
use crate::stats::Tally;

pub const MAX_PARK: Duration = Duration::from_secs(60);
/// Without `longPollingEnable`, as upstream.
const SHORT_PARK: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 256 << 10;
/// The queue entries that one pull examines, those that its filter rejects included.
const MAX_SCANNED: u32 = 16_000;
/// The reads that one pull makes while an SQL92 filter rejects all that they find.
const MAX_SIFTS: u32 = 8;

pub async fn pull(
    call: &Call<'_>,
    received: Instant,
    may_park: bool,
    was_parked: &mut bool,
    recall: CancellationToken,
) -> Answer {
    let pull: Pull = call.frame.header()?;
    let services = call.services;
    check(call, &pull)?;
    let filter = filter(call, &pull)?;
    filter.check_allowed(services.config.delivery.enable_property_filter)?;
    let key = QueueKey::new(&pull.group, &pull.topic, pull.queue_id);
    services.takeover.note_pull(&key);
    let commits = u64::try_from(pull.commit_offset).ok().filter(|_| pull.has(Pull::COMMITS));
    if let (Some(offset), false) = (commits, *was_parked) {
        offsets::record(call, key.clone(), offset).await?;
    }
    let Ok(mut from) = u64::try_from(pull.queue_offset) else {
        let bounds = offsets::bounds(call, &key.topic, key.queue, services.standing.confirmed()).await?;
        services.counts.correction(Correction::BeforeStart);
        return Ok(reply(call.frame, Verdict::Moved(bounds.min), bounds));
    };
    if let Some(loss_from) = services.takeover.doubt(&key) {
        let kept = offsets::bounds(call, &key.topic, key.queue, loss_from).await?;
        services.takeover.trust(&key);
        if from > kept.max {
            services.counts.correction(Correction::AfterLoss);
            return Ok(reply(call.frame, Verdict::Moved(kept.max), kept));
        }
    }

    let deadline = received + park_time(&pull, services.config.long_polling_enable);
    let mut confirmed = services.standing.watch_confirmed();
    let mut arrival = None;
    loop {
        let limit = *confirmed.borrow_and_update();
        // Boxed, so that the many parked pulls do not each carry its state.
        if was_deleted(services, &key.topic) && Box::pin(recreation::must_restart(call, &key, from)).await? {
            let bounds = offsets::bounds(call, &key.topic, key.queue, limit).await?;
            return Ok(reply(call.frame, Verdict::Moved(bounds.min), bounds).with_remark("OFFSET_RESET"));
        }
        let reset = services.commits.open_reset(&key);
        if let Some(reset) = reset.filter(|reset| must_send_to(call, &key, *reset, from, commits)) {
            if call.frame.language == Language::CPP && from == reset.offset {
                Box::pin(super::reset_notice::tell_puller(call, &key, reset.offset)).await;
            }
            let bounds = offsets::bounds(call, &key.topic, key.queue, limit).await?;
            return Ok(reply(call.frame, Verdict::Moved(reset.offset), bounds).with_remark("OFFSET_RESET"));
        }
        let read_at = Instant::now();
        let Some(((messages, end), _share)) = read(call, &key, from, pull.max_messages, filter.clone(), limit).await?
        else {
            continue;
        };
        let verdict = Verdict::of(from, &messages, end, services.standing.stance().rules());
        if let Some(reset) = reset {
            services.commits.note_pulled(&key, reset, verdict.next());
        }
        // Once parked, a pull waits on through messages that it does not want.
        let waits = matches!(verdict, Verdict::Nothing(_))
            || (*was_parked && matches!(verdict, Verdict::Filtered(next) if next == messages.bounds.max));
        if !waits || Instant::now() >= deadline {
            services.stats.count_pull(
                &key,
                Tally::once(messages.count.into(), messages.bytes.len() as u64),
                verdict.next(),
                read_at.elapsed(),
            );
            services.counts.pull(&key.topic, &key.group, messages.count, messages.bytes.len());
            if let Verdict::Moved(to) = verdict {
                services.counts.correction(if to > from { Correction::BeforeStart } else { Correction::PastEnd });
            }
            let next_broker = if reset.is_some() { MASTER_ID } else { next_broker(call, &pull.group, &messages) };
            return Ok(reply_from(call.frame, verdict, messages.bounds, next_broker).with_body(messages.bytes));
        }
        if !may_park {
            return Err(Refusal::new(response::SYSTEM_BUSY, "too many pulls are parked on this broker").into());
        }
        from = verdict.next();
        *was_parked = true;
        // Only a read that began after the wait was registered may be followed by that wait.
        let Some(registered) = arrival.take() else {
            arrival = Some(services.arrivals.next(&key.topic, key.queue));
            continue;
        };
        let is_unconfirmed = end > messages.bounds.max;
        tokio::select! {
            () = recall.cancelled() => return Err(Failure::RoleChanged),
            () = registered.wait(), if !is_unconfirmed => check(call, &pull)?,
            _ = confirmed.changed(), if is_unconfirmed => {}
            () = tokio::time::sleep_until(deadline.into()) => {}
        }
    }
}

fn was_deleted(services: &Services, topic: &str) -> bool {
    services.log.reader.catalog().deleted_at(topic).is_some()
}

/// Whether this pull comes from a consumer that has not heard of the reset yet. A slave leaves it to its master to
/// tell, since only one member can know who has heard.
fn must_send_to(call: &Call<'_>, key: &QueueKey, reset: Committed, from: u64, commits: Option<u64>) -> bool {
    let services = call.services;
    if services.groups.read(|roster| roster.broadcasts(&key.group)) {
        // Each member has an offset of its own, which the broker does not keep.
        services.commits.close_reset(key, reset);
        return false;
    }
    !services.commits.resets.admits_pull(key, reset, from, commits) && !services.standing.stance().follows()
}

fn check(call: &Call<'_>, pull: &Pull) -> Result<(), Refusal> {
    let (config, catalog) = (&call.services.config, call.services.log.reader.catalog());
    let group = catalog::group(config, &catalog, &pull.group)?;
    if !group.consume_enable {
        return Err(Refusal::new(response::NO_PERMISSION, format!("consuming is switched off for {}", pull.group)));
    }
    let topic = catalog::topic(config, &catalog, &pull.topic)?;
    if config.broker_permission & topic.perm & perm::READ == 0 {
        let remark = format!("topic {} is not readable on {}", pull.topic, config.broker_name);
        return Err(Refusal::new(response::NO_PERMISSION, remark));
    }
    drop(catalog);
    if !group.consume_broadcast_enable && call.services.groups.read(|roster| roster.broadcasts(&pull.group)) {
        return Err(Refusal::new(response::NO_PERMISSION, format!("broadcasting is switched off for {}", pull.group)));
    }
    catalog::check_queue(&topic, pull.queue_id, topic.read_queue_nums)
}

fn filter(call: &Call<'_>, pull: &Pull) -> Result<Arc<Filter>, Refusal> {
    let expression_type = pull.expression_type.as_deref().unwrap_or_default();
    if pull.has(Pull::INLINE_SUBSCRIPTION) {
        return Filter::parse(expression_type, pull.subscription.as_deref().unwrap_or_default()).map(Arc::new);
    }
    let known = call.services.groups.read(|roster| roster.subscription(&pull.group, &pull.topic));
    match known {
        Some(known) if known.subscription.sub_version >= pull.subscription_version => known.filter,
        // Java checks tags again itself, so it need not wait for its next heartbeat. Go calls every filter a tag.
        _ if call.frame.language == Language::JAVA && Filter::is_by_tag(expression_type) => Ok(Arc::new(Filter::All)),
        Some(_) => Err(Refusal::new(response::SUBSCRIPTION_NOT_LATEST, "no heartbeat has brought this subscription")),
        None => Err(Refusal::new(response::SUBSCRIPTION_NOT_EXIST, "no heartbeat has subscribed to this topic")),
    }
}

fn park_time(pull: &Pull, long_polling: bool) -> Duration {
    let asked = Duration::from_millis(pull.park_millis.max(0) as u64);
    match (pull.has(Pull::MAY_PARK), long_polling) {
        (false, _) => Duration::ZERO,
        (true, false) => asked.min(SHORT_PARK),
        (true, true) => asked.min(MAX_PARK),
    }
}

/// The confirmed messages, and the queue's end with the unconfirmed ones.
async fn read(
    call: &Call<'_>,
    key: &QueueKey,
    from: u64,
    max_messages: u32,
    filter: Arc<Filter>,
    limit: u64,
) -> Result<Option<((Messages, u64), Share)>, Refusal> {
    let max_messages = max_messages.clamp(1, call.services.config.delivery.max_transfer_count_on_message_in_memory);
    let (topic, queue) = (key.topic.clone(), key.queue);
    let max_bytes = MAX_BYTES.min(call.caller.outbox.allowance());
    let size = |(messages, _): &(Messages, u64)| messages.bytes.len();
    call.read_if_room(size, move |reader| {
        let read = QueueRead { topic: &topic, queue, from, limit, max_messages, max_bytes, max_scanned: MAX_SCANNED };
        let mut messages = reader.read_queue(&read, |tag_code| filter.passes(tag_code))?;
        for round in 1.. {
            let examined = messages.count;
            filter.sift(&mut messages);
            if messages.count > 0 || examined == 0 || round == MAX_SIFTS {
                break;
            }
            messages = reader.read_queue(&QueueRead { from: messages.next, ..read }, |_| true)?;
        }
        Ok((messages, reader.queue_bounds(&topic, queue, u64::MAX)?.max))
    })
    .await
}

/// What a read means to the client, with the offset to pull next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Found(u64),
    Filtered(u64),
    Nothing(u64),
    Moved(u64),
}

impl Verdict {
    /// Only a master corrects an offset that is past `end`. A slave may merely be behind.
    fn of(from: u64, messages: &Messages, end: u64, is_master: bool) -> Self {
        match messages {
            Messages { count: 1.., next, .. } => Self::Found(*next),
            Messages { next, .. } if *next > from => Self::Filtered(*next),
            Messages { bounds, .. } if from < bounds.min => Self::Moved(bounds.min),
            Messages { bounds, .. } if from > end && is_master => Self::Moved(bounds.max),
            _ => Self::Nothing(from),
        }
    }

    fn next(self) -> u64 {
        let (Self::Found(next) | Self::Filtered(next) | Self::Nothing(next) | Self::Moved(next)) = self;
        next
    }
}

/// The broker id to pull from next. A consumer far behind reads from disk, which a slave can do in the master's place.
fn next_broker(call: &Call<'_>, group: &str, messages: &Messages) -> u64 {
    let Services { config, log, controllers, .. } = call.services;
    let lags =
        |first: Record| log.reader.end().saturating_sub(first.log_offset) > config.delivery.gantry_slave_read_lag_bytes;
    if !config.delivery.slave_read_enable
        || messages.next == messages.bounds.max
        || !Record::parse(&messages.bytes).is_ok_and(lags)
    {
        return MASTER_ID;
    }
    match config.managed {
        Some(_) => controllers.in_sync_slave().map_or(MASTER_ID, |slave| u64::from(slave.0) + 1),
        None => log.reader.catalog().group(group).map_or(1, |group| group.which_broker_when_consume_slowly),
    }
}

fn reply(request: &Frame, verdict: Verdict, bounds: Bounds) -> Frame {
    reply_from(request, verdict, bounds, MASTER_ID)
}

fn reply_from(request: &Frame, verdict: Verdict, bounds: Bounds, next_broker: u64) -> Frame {
    let (code, remark) = match verdict {
        Verdict::Found(_) => (response::SUCCESS, "FOUND"),
        Verdict::Filtered(_) => (response::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE"),
        Verdict::Nothing(_) => (response::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE"),
        Verdict::Moved(next) if next < bounds.max => (response::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL"),
        Verdict::Moved(_) => (response::PULL_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY"),
    };
    let position = PullPosition {
        next_offset: verdict.next(),
        min_offset: bounds.min,
        max_offset: bounds.max,
        suggested_broker_id: next_broker,
    };
    request.reply_to().with_code(code).with_remark(remark).with_header(&position)
}

/// Tells the client to pull again from where it is, without a look at the queue.
pub fn empty_pull_reply(request: &Frame) -> Frame {
    let from = request.header::<Pull>().map_or(0, |pull| pull.queue_offset.max(0) as u64);
    reply(request, Verdict::Nothing(from), Bounds { min: 0, max: from })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_corrected_only_when_it_cannot_be_right() {
        // 10 to 20 are confirmed, and 5 more are not yet.
        let verdict = |from, is_master| {
            let messages = Messages { next: from, bounds: Bounds { min: 10, max: 20 }, ..Messages::default() };
            Verdict::of(from, &messages, 25, is_master)
        };
        assert_eq!(verdict(9, true), Verdict::Moved(10));
        assert_eq!(verdict(20, true), Verdict::Nothing(20));
        assert_eq!(verdict(25, true), Verdict::Nothing(25));
        assert_eq!(verdict(26, true), Verdict::Moved(20));
        assert_eq!(verdict(26, false), Verdict::Nothing(26));
    }
}
