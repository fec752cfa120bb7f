//! Findings about messages that consumers fail. Those that wait for a retry, and dead letters, are in no lag.

use gantry_model::diagnosis::{FailingMessage, RetryEvidence};
use gantry_model::names::RETRY_PREFIX;

use super::evidence::Evidence;
use super::finding::{Finding, FindingKind, Severity, counted, millis_text};

/// A storm has at least this many failures, and at least one for every [`STORM_SHARE`] new messages.
const STORM_FAILURES: u64 = 10;
const STORM_SHARE: u64 = 5;
/// A passing trouble seldom makes one message fail this often.
const POISON_FAILURES: u32 = 3;
const MAX_POISON_MESSAGES: usize = 3;

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    retries(evidence).into_iter().chain(dead_letters(evidence)).collect()
}

fn retries(evidence: &Evidence) -> Option<Finding> {
    let RetryEvidence { waiting, redelivered, recent_retries, recent_dead_letters, worst, .. } = &evidence.retries;
    let own_topics = evidence.topics.iter().filter(|(name, _)| !name.starts_with(RETRY_PREFIX));
    let delivered: u64 = own_topics.map(|(_, topic)| topic.delivered).sum();
    let (failing, group) = (waiting + redelivered, &evidence.group);
    let counts = [
        (*waiting, "Waiting for a retry, and so in no lag"),
        (*redelivered, "In flight for a second time or more"),
        (*recent_retries, "Retried in the last minute"),
        (*recent_dead_letters, "Given up in the last minute"),
    ];
    let mut facts =
        Vec::from_iter(counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{what}: {count}.")));
    facts.push(format!("Delivered from the group's topics in the last minute: {delivered}."));

    // Dead letters that were replayed come as retries too, so only failures that go on count.
    let failures =
        if failing + recent_dead_letters > 0 { failing.max(*recent_retries) + recent_dead_letters } else { 0 };
    let poison = Vec::from_iter(worst.iter().filter(|it| it.failures >= POISON_FAILURES).take(MAX_POISON_MESSAGES));
    let finding = if failures >= STORM_FAILURES && failures * STORM_SHARE >= delivered {
        facts.extend(worst.first().map(failing_text));
        Finding::new(
            FindingKind::RetryStorm,
            Severity::Critical,
            "Consumers are failing a large part of their messages.",
            facts,
            "So many failures usually have one cause, such as a database that is down or a bad release. The consumers' \
             logs show it. Retries go on by themselves, and messages that use them up become dead letters.",
        )
    } else if let Some(first) = poison.first() {
        Finding::new(
            FindingKind::PoisonMessage,
            Severity::Warning,
            format!("Message {} keeps failing.", first.id),
            poison.iter().map(|message| failing_text(message)).chain(facts).collect(),
            "Look at its body, and for its id in the consumers' logs. It becomes a dead letter after its last retry, \
             and can be replayed once the consumer is fixed.",
        )
    } else if failing > 0 {
        Finding::new(
            FindingKind::Retrying,
            Severity::Info,
            format!("The group is retrying {}.", counted(failing, "message")),
            worst.first().map(failing_text).into_iter().chain(facts).collect(),
            format!("Nothing needs doing unless they go on failing. `gantry waiting list --group {group}` shows them."),
        )
    } else {
        return None;
    };
    let example = worst.first().filter(|message| !message.topic.is_empty());
    Some(Finding { topic: example.map(|it| it.topic.clone()), message_id: example.map(|it| it.id.clone()), ..finding })
}

fn failing_text(FailingMessage { topic, id, failures, next_attempt_in_millis }: &FailingMessage) -> String {
    let (times, wait) = (counted((*failures).into(), "time"), millis_text(*next_attempt_in_millis));
    let topic = if topic.is_empty() { String::new() } else { format!(" of {topic}") };
    format!("Message {id}{topic} has failed {times}, and comes again in {wait}.")
}

fn dead_letters(Evidence { group, dead_letters, retries, .. }: &Evidence) -> Option<Finding> {
    (*dead_letters > 0).then(|| {
        Finding::new(
            FindingKind::DeadLetters,
            Severity::Warning,
            format!("The group has given up on {}.", counted(*dead_letters, "message")),
            vec![
                format!("Dead letters that are neither replayed nor discarded: {dead_letters}."),
                format!("New in the last minute: {}.", retries.recent_dead_letters),
            ],
            format!(
                "Read them with `gantry group dead-letters {group}`. Fix the cause and replay them, or discard them."
            ),
        )
    })
}
