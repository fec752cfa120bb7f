//! Requests that name a stored message by its log offset: a consumer's send-back, and the end of a transaction.

use gantry_access::Right;
use gantry_memory::Share;
use gantry_model::record::{Record, properties, sys_flag};
use gantry_model::settings::{GroupConfig, TopicConfig};
use gantry_model::{names, now_millis};
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::{EndTransaction, SendBack};
use gantry_store::PendingQueue;

use super::{Answer, Call, Failure};
use crate::agenda::carry::{self, Origin};
use crate::agenda::{is_of_a_deleted_topic, owner, readdress, timing};
use crate::catalog;
use crate::connection::Denial;
use crate::log::{Settlement, Written, blocking, refusal_of};
use crate::metrics::Counts;
use crate::rewrite::{Rewrite, real_topic};

/// The first retry waits for this delay level, and each later one for the next.
const FIRST_RETRY_LEVEL: i64 = 3;

pub async fn send_back(call: &Call<'_>) -> Answer {
    let request: SendBack = call.frame.header()?;
    let (config, log) = (&call.services.config, &call.services.log);
    let group = catalog::group(config, &log.reader.catalog(), &request.group)?;
    if group.retry_queue_nums == 0 {
        return Ok(call.success());
    }
    let turn = call.caller.copies.acquire().await;
    let (stored, share) = stored_at(call, request.log_offset, call.services.standing.confirmed()).await?;
    let failed = Record::parse(&stored).ok().filter(|record| PendingQueue::of_topic(record.topic).is_none());
    let failed = failed.ok_or_else(|| no_message(request.log_offset))?;

    call.demand(Right::Subscribe(failed.topic))?;
    if is_of_a_deleted_topic(&failed, &log.reader.catalog()) {
        return Ok(call.success());
    }
    let mut copy = Rewrite::of(&failed).without_delay();
    if names::group_of_topic(failed.topic).is_none() {
        // Its producer may have set this, and the retry would then pass for a message of another topic.
        copy = copy.without(&[properties::RETRY_TOPIC]);
    }
    copy = copy.with_default(properties::RETRY_TOPIC, failed.topic).with_default(properties::ORIGIN_ID, failed.id());
    copy.reconsume_times = failed.reconsume_times.saturating_add(1);
    let level = retry_level(&request, &group, failed.reconsume_times);
    let topic = match level {
        Some(_) => catalog::retry_topic(&group),
        None => TopicConfig::new(&names::dead_letter_topic(&group.group_name), 1),
    };
    copy = copy.to(topic.topic_name.clone(), fastrand::u32(..topic.write_queue_nums));
    if let Some(level) = level {
        copy = copy
            .deferred(PendingQueue::Timers, timing::after(now_millis(), timing::level_delay(&config.delivery, level)));
    }
    let record = copy.encode()?;
    let dead_letter_of = level.is_none().then(|| Counts::origin(&log.reader, failed.topic, failed.properties));

    if log.reader.catalog().topic(&topic.topic_name).is_none() {
        log.change(|catalog| catalog::create_topic(catalog, topic)).await?.ok_or(Failure::RoleChanged)?;
    }
    let written = log.append_record(record).await?.ok_or(Failure::RoleChanged)?;
    drop((stored, share, turn));
    written.confirmed().await?;
    dead_letter_of.inspect(|origin| call.services.counts.dead_letter(origin, &request.group));
    Ok(call.success())
}

/// The delay level of the next attempt, or `None` if the message is a dead letter.
fn retry_level(request: &SendBack, group: &GroupConfig, attempts: i32) -> Option<i64> {
    match request.delay_level {
        _ if attempts >= catalog::max_retries(group, request.max_reconsume_times) => None,
        ..0 => None,
        0 => Some(FIRST_RETRY_LEVEL + i64::from(attempts)),
        level => Some(level.into()),
    }
}

pub async fn end_transaction(call: &Call<'_>) -> Answer {
    let request: EndTransaction = call.frame.header()?;
    let log = &call.services.log;
    let commits = match request.verdict {
        sys_flag::TRANSACTION_COMMIT => true,
        sys_flag::TRANSACTION_ROLLBACK => false,
        0 => return Ok(call.success()),
        other => return Err(Refusal::invalid(format!("commitOrRollback is 0, 8 or 12, not {other}")).into()),
    };
    let turn = call.caller.copies.acquire().await;
    let log_offset = request.log_offset;
    let stored = call.read(move |reader| reader.read_message(log_offset, u64::MAX)).await?;
    let was_pending = log.reader.is_pending(PendingQueue::Transactions, request.queue_offset);
    let mut written = end_half(call, &request, stored, commits).await?;
    // Retention may have had the half message appended again, even just now. Only one of the two is pending.
    if carry::may_be_copied(&log.reader, log_offset, was_pending) {
        let reader = log.reader.clone();
        let copy = blocking(move || carry::copy_of_half(&reader, log_offset)).await.map_err(refusal_of)?;
        written = end_half(call, &request, copy, commits).await?.or(written);
    }
    drop(turn);
    let written = written.ok_or_else(|| no_message(log_offset))?;
    if !call.frame.is_one_way() {
        written.confirmed().await?;
    }
    Ok(call.success())
}

/// `None` unless `stored` is the half message that the request names.
async fn end_half(
    call: &Call<'_>,
    request: &EndTransaction,
    stored: Option<Vec<u8>>,
    commits: bool,
) -> Result<Option<Written>, Failure> {
    let (log, stored) = (&call.services.log, stored.unwrap_or_default());
    let is_named = |half: &Record| {
        (half.topic, Origin::of(half).queue_offset) == (PendingQueue::Transactions.topic(), request.queue_offset)
            && half.property(properties::PRODUCER_GROUP) == Some(&request.producer_group)
    };
    let Some(half) = Record::parse(&stored).ok().filter(is_named) else { return Ok(None) };
    call.demand(Right::Publish(real_topic(&half)))?;
    if let Some((user, users)) = call.user.zip(call.services.users.current())
        && !owner::admits(&half, user, &users)
    {
        let remark = format!("user {:?} cannot end a transaction that another user began", user.name());
        let refusal = Refusal::new(response::NO_PERMISSION, remark);
        return Err(Failure::Denied(Denial::Unauthorized.report(refusal, call.caller, call.frame)));
    }
    // The clock may have been set back since.
    let sent_at = Origin::of(&half).store_timestamp.min(now_millis());

    let message = commits.then(|| readdress(Rewrite::of(&half).committed(), &log.reader.catalog())).flatten();
    // A delay counts from when the message was sent. Its length was checked then, and may since have become too long.
    let due = timing::due(half.properties, &call.services.config.delivery, sent_at);
    let message = match due.unwrap_or(Some(sent_at)) {
        Some(due) => message.map(|message| message.deferred(PendingQueue::Timers, due)),
        None => message,
    };
    let record = message.map(|message| message.settling(PendingQueue::Transactions).encode()).transpose()?;
    let settlement = Settlement { queue_offset: half.queue_offset, record };
    let settled = log.settle_counting(PendingQueue::Transactions, vec![settlement]).await?;
    let (written, pending) = settled.ok_or(Failure::RoleChanged)?;
    if pending > 0 {
        call.services.counts.transaction(real_topic(&half), commits);
    }
    Ok(Some(written))
}

async fn stored_at(call: &Call<'_>, log_offset: u64, limit: u64) -> Result<(Vec<u8>, Share), Refusal> {
    // The message, and the copy that will be made of it.
    let size = |stored: &Option<Vec<u8>>| 2 * stored.as_ref().map_or(0, Vec::len);
    loop {
        if let Some((stored, share)) = call.read_if_room(size, move |log| log.read_message(log_offset, limit)).await? {
            return Ok((stored.ok_or_else(|| no_message(log_offset))?, share));
        }
    }
}

fn no_message(log_offset: u64) -> Refusal {
    Refusal::new(response::SYSTEM_ERROR, format!("there is no such message at log offset {log_offset}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_until_the_clients_or_the_groups_limit() {
        let level = |delay_level, max_reconsume_times, attempts| {
            retry_level(
                &SendBack { delay_level, max_reconsume_times, ..SendBack::default() },
                &GroupConfig::new("g"),
                attempts,
            )
        };
        assert_eq!([0, 15, 16].map(|attempts| level(0, None, attempts)), [Some(3), Some(18), None]);
        assert_eq!([1, 2].map(|attempts| level(1, Some(2), attempts)), [Some(1), None]);
        assert_eq!((level(0, Some(-1), 15), level(-1, None, 0)), (Some(18), None));
    }
}
