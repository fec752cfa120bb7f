//! Asks producers about the transactions that they have left open, and gives up on those that stay so.

use std::collections::HashMap;
use std::time::Duration;

use gantry_access::Right;
use gantry_model::names;
use gantry_model::record::{MessageId, Placement, Record, properties, seal};
use gantry_model::settings::TopicConfig;
use gantry_protocol::code::request;
use gantry_protocol::header::CheckTransaction;
use gantry_protocol::{Frame, Refusal};
use gantry_store::{Moment, PendingQueue};
use tokio::sync::Semaphore;

use super::carry::Origin;
use super::clock::Clock;
use super::{Agendas, owner, timing};
use crate::catalog;
use crate::log::{Settlement, refusal_of};
use crate::rewrite::{Rewrite, real_topic};

const ROUND: Duration = Duration::from_millis(500);
const SCAN_STEP: usize = 4096;
/// How soon to look again for a producer, when none of the group is connected.
const PRODUCER_WAIT: Duration = Duration::from_secs(2);
/// How long a transaction waits for any producer to ask, counted from when its first check was due.
const OLDEST: Duration = Duration::from_secs(72 * 60 * 60);
/// One that is older still when this master first sees it, after an import or a long outage, waits this much more.
const LAST_CHANCE: Duration = Duration::from_secs(60 * 60);

/// One open transaction. A new master counts afresh, which only gives the producer more chances.
///
/// Its times are those of [`Moment::steady`], so that setting the wall clock neither holds it up nor gives it up.
#[derive(Clone, Copy)]
struct Asked {
    /// Only questions that reached a connection count.
    times: u32,
    next_at: i64,
    given_up_at: i64,
}

impl Asked {
    fn never(due: i64, now: i64) -> Self {
        Self { times: 0, next_at: due, given_up_at: timing::after(due, OLDEST).max(timing::after(now, LAST_CHANCE)) }
    }
}

/// Returns only with an error.
pub async fn check(agendas: &Agendas, clock: &Clock) -> Result<(), Refusal> {
    let (log, disk) = (&agendas.log, Semaphore::new(1));
    let mut asked: HashMap<u64, Asked> = HashMap::new();
    loop {
        tokio::time::sleep(ROUND.min(agendas.config.delivery.transaction_check_interval)).await;
        asked.retain(|&queue_offset, _| log.reader.is_pending(PendingQueue::Transactions, queue_offset));
        let mut from = Some(0);
        while let Some(start) = from {
            let open =
                log.read(&disk, move |reader| reader.pending(PendingQueue::Transactions, start, SCAN_STEP, u64::MAX));
            let open = open.await.map_err(refusal_of)?;
            from = (open.entries.len() == SCAN_STEP).then_some(open.next);
            let new = open.entries.iter().filter(|entry| !asked.contains_key(&entry.queue_offset)).copied().collect();
            let ((wall, history), now) = (clock.read(), Moment::now().steady);
            for entry in clock.correct(&history, PendingQueue::Transactions, new).await? {
                asked.insert(entry.queue_offset, Asked::never(now.saturating_add(entry.due.saturating_sub(wall)), now));
            }
            for entry in open.entries {
                if let Some(asked) = asked.get_mut(&entry.queue_offset).filter(|asked| asked.next_at <= now) {
                    let stored = log.read(&disk, move |reader| {
                        // Through its queue, so that damage is noticed and not passed over.
                        let half =
                            reader.locate(PendingQueue::Transactions.topic(), 0, entry.queue_offset, u64::MAX)?;
                        half.map_or(Ok(None), |half| reader.read_message(half.log_offset, u64::MAX))
                    });
                    if let Ok(half) = Record::parse(&stored.await.map_err(refusal_of)?.unwrap_or_default()) {
                        pursue(agendas, &half, asked).await?;
                    }
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }
}

async fn pursue(agendas: &Agendas, half: &Record<'_>, asked: &mut Asked) -> Result<(), Refusal> {
    let (settings, now) = (&agendas.config.delivery, Moment::now().steady);
    if asked.times >= settings.transaction_check_max || now > asked.given_up_at {
        return give_up(agendas, half, asked.times).await;
    }
    // Each question goes to another producer of the group, in case one cannot answer.
    let mut producers = agendas.clients.producers(half.property(properties::PRODUCER_GROUP).unwrap_or_default());
    // Anybody can claim a producer group, and the question holds the message.
    if let Some(users) = agendas.users.current() {
        producers.retain(|producer| {
            let user = producer.user.as_ref().and_then(|user| users.successor(user));
            user.is_some_and(|user| {
                user.demand(Right::Publish(real_topic(half))).is_ok() && owner::admits(half, user, &users)
            })
        });
    }
    let turn = (half.queue_offset as usize).wrapping_add(asked.times as usize).checked_rem(producers.len());
    let was_asked = match turn {
        Some(turn) => producers[turn].caller.notify(&question(half, &agendas.config.broker_name, asked.times + 1)?),
        None => false,
    };
    let interval = settings.transaction_check_interval;
    asked.times += u32::from(was_asked);
    asked.next_at = timing::after(now, if was_asked { interval } else { interval.min(PRODUCER_WAIT) });
    Ok(())
}

fn question(half: &Record, broker_name: &str, times: u32) -> Result<Frame, Refusal> {
    let message = Rewrite::of(half).with(properties::CHECK_TIMES, times);
    let Origin { queue_offset, log_offset, store_timestamp } = Origin::of(half);
    let mut body = message.encode()?;
    seal(&mut body, Placement { queue_offset, log_offset, store_timestamp });
    let unique_key = half.property(properties::UNIQUE_KEY).unwrap_or_default();
    let header = CheckTransaction {
        topic: message.topic.into(),
        broker_name: broker_name.into(),
        queue_offset,
        log_offset,
        unique_key: unique_key.into(),
        transaction_id: unique_key.into(),
        message_id: MessageId { log_offset, ..half.id() }.to_string(),
    };
    Ok(Frame::request(request::CHECK_TRANSACTION).with_header(&header).with_body(body).one_way())
}

/// Moves the message to where a person can find it.
async fn give_up(agendas: &Agendas, half: &Record<'_>, times: u32) -> Result<(), Refusal> {
    let message = Rewrite::of(half).without(&[properties::TRANSACTION]).with(properties::CHECK_TIMES, times);
    let (topic, queue_id) = (message.topic.clone(), message.queue_id);
    let message = message.with(properties::REAL_TOPIC, topic).with(properties::REAL_QUEUE, queue_id);
    let record = message.to(names::ABANDONED_TRANSACTIONS, 0).settling(PendingQueue::Transactions).encode()?;
    let log = &agendas.log;
    log.change(|catalog| catalog::create_topic(catalog, TopicConfig::new(names::ABANDONED_TRANSACTIONS, 1))).await?;
    let settlement = Settlement { queue_offset: half.queue_offset, record: Some(record) };
    log.settle(PendingQueue::Transactions, vec![settlement]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_waits_three_days_for_a_producer_and_never_less_than_an_hour() {
        const HOUR: i64 = 60 * 60 * 1000;
        assert_eq!([0, 100].map(|now| Asked::never(0, now * HOUR).given_up_at / HOUR), [72, 101]);
    }
}
