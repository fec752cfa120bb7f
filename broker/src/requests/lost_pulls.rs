//! Finds the consumers that still wait for a pull which a failed master took with it. [`shake`] frees them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gantry_model::consumer::{ConsumerData, MessageQueue};
use gantry_model::names::RETRY_PREFIX;
use gantry_protocol::code::{request, response};
use gantry_protocol::{Frame, Language};
use serde::Deserialize;

use super::Call;
use crate::connection::Door;
use crate::consumers::{QueueKey, rebalance_notice, shake};

/// The client gives its request for the members 3 s.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// An orderly consumer may be idle when it asks about one topic and busy at the next, so it gets several rounds.
const ORDERLY_ROUNDS: usize = 4;

/// Whether to say that the caller is not in its group.
pub async fn must_shake(call: &Call<'_>, group: &str) -> bool {
    if call.caller.door != Door::Group || !call.services.takeover.pulls_may_be_lost() {
        return false;
    }
    let Some(consumer) = call.services.groups.read(|roster| roster.consumer(group)) else { return false };
    let Some(limit) = answers_needed(call, &consumer).await else { return false };
    let answer = call.caller.shake.lock().answer(group, limit, Instant::now());
    if answer == shake::Answer::NobodyThenNotice {
        let (caller, notice) = (call.caller.clone(), rebalance_notice(group.into()));
        tokio::spawn(async move {
            tokio::time::sleep(shake::NOTICE_DELAY).await;
            caller.notify(&notice);
        });
    }
    answer != shake::Answer::Members
}

/// How often a stalled caller may be left out of its group. `None` if it is not stalled.
async fn answers_needed(call: &Call<'_>, consumer: &ConsumerData) -> Option<usize> {
    let (group, topics) = (&consumer.group_name, consumer.subscription_data_set.len());
    match call.frame.language {
        // Go may arrive in the middle of a rebalance, and takes its topics in any order. This many span a whole round.
        Language::GO => misses_a_queue(call, consumer, true).then_some((2 * topics).saturating_sub(1)),
        Language::JAVA if call.caller.connected_at.elapsed() > shake::JAVA_PATIENCE => {
            if call.services.groups.read(|roster| roster.holds_locks(group)) {
                let is_stalled = misses_a_queue(call, consumer, true) && is_idle_and_stalled(call, group).await;
                is_stalled.then_some(ORDERLY_ROUNDS * topics)
            } else {
                misses_a_queue(call, consumer, false).then_some(topics)
            }
        }
        _ => None,
    }
}

/// Whether the group has yet to pull one of its queues from this master. Those in which it has no offset count only
/// with `unread_too`, and never for its retry topic, of which a client may have no route.
fn misses_a_queue(call: &Call<'_>, consumer: &ConsumerData, unread_too: bool) -> bool {
    let (catalog, group) = (call.services.log.reader.catalog(), &consumer.group_name);
    let mut topics = consumer.subscription_data_set.iter().filter_map(|subscribed| catalog.topic(&subscribed.topic));
    topics.any(|topic| {
        let all_count = unread_too && !topic.topic_name.starts_with(RETRY_PREFIX);
        (0..topic.read_queue_nums)
            .filter(|&queue| all_count || catalog.offset(group, &topic.topic_name, queue).is_some())
            .any(|queue| call.services.takeover.awaits_pull(&QueueKey::new(group, &topic.topic_name, queue)))
    })
}

/// What matters here of a Java consumer's running info. The keys are queues, as JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    mq_table: HashMap<String, InHand>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InHand {
    cached_msg_count: u64,
    /// Those that an orderly listener is working on.
    transaction_msg_count: u64,
}

/// Asks an orderly Java consumer whether it has an unpulled queue here, and no message in hand from any broker.
///
/// If it is made to drop a queue while its listener is busy, it may be unable to take that queue back for 120 s.
async fn is_idle_and_stalled(call: &Call<'_>, group: &str) -> bool {
    let mut question = Frame::request(request::CONSUMER_RUNNING_INFO);
    // The client insists on an id, and does not look at it.
    for (key, value) in [("consumerGroup", group), ("clientId", shake::NOBODY), ("jstackEnable", "false")] {
        question.fields.push(key, value);
    }
    let reply = call.caller.ask(question, REPORT_TIMEOUT).await.filter(|reply| reply.code == response::SUCCESS);
    let Some(Report { mq_table }) = reply.and_then(|reply| reply.json().ok()) else { return false };
    let awaits_pull = |queue: MessageQueue| {
        queue.broker_name == call.services.config.broker_name
            && call.services.takeover.awaits_pull(&QueueKey::new(group, &queue.topic, queue.queue_id))
    };
    mq_table.values().all(|in_hand| in_hand.cached_msg_count == 0 && in_hand.transaction_msg_count == 0)
        && mq_table.keys().any(|queue| serde_json::from_str(queue).is_ok_and(awaits_pull))
}
