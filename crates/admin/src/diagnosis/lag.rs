//! Findings about messages that wait too long: for a consumer, behind a stuck one, or for slow ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gantry_model::diagnosis::{Conflict, ConflictKind, Flow, conflicts};
use gantry_model::names::RETRY_PREFIX;

use super::evidence::{Evidence, Queue, Topic};
use super::finding::{Finding, FindingKind, Severity, counted, first_few, members_text, millis_text};

/// Consumers commit every 5 s, so a shorter look says little about their speed.
const MIN_FLOW_MILLIS: u64 = 10_000;
/// Messages that will expire within this make a finding critical.
const SOON_MILLIS: u64 = 6 * 3_600_000;
/// A few queues are skewed if each has this many times the lag of the others.
const SKEWED_LAG: f64 = 4.0;
/// Producers are the cause if those queues get this many times the messages.
const SKEWED_SENDS: f64 = 2.0;

pub fn findings(evidence: &Evidence, max_wait: Duration) -> Vec<Finding> {
    // Broadcasting consumers keep their own offsets.
    if evidence.broadcasts {
        return Vec::new();
    }
    let (is_online, max_wait) = (!evidence.members.is_empty(), (max_wait.as_millis() as u64).max(1));
    let backlogs = backlogs(evidence, max_wait);
    let mut found = Vec::from_iter((!is_online).then(|| no_consumers(evidence)));
    for (name, topic) in &evidence.topics {
        let on_topic = if is_online && !is_subscribed(evidence, name) {
            Vec::from_iter((topic.lag() > 0).then(|| unsubscribed(name, topic)))
        } else if let Some(refusal) = &topic.refusal {
            vec![disabled(name, topic, refusal)]
        } else {
            let late = is_online.then(|| late(evidence, name, topic, max_wait, &backlogs));
            expired(name, topic).into_iter().chain(late.into_iter().flatten()).collect()
        };
        found.extend(on_topic.into_iter().map(|finding| finding.about(name)));
    }
    found
}

/// A group that has named no topic yet may read any.
fn is_subscribed(evidence: &Evidence, topic: &str) -> bool {
    let own = evidence.members.iter().map(|member| &member.subscriptions);
    let named = BTreeSet::from_iter(own.chain([&evidence.subscriptions]).flat_map(|filters| filters.keys()));
    topic.starts_with(RETRY_PREFIX) || named.is_empty() || named.iter().any(|name| *name == topic)
}

fn no_consumers(evidence: &Evidence) -> Finding {
    let queues = Vec::from_iter(evidence.topics.values().flat_map(|topic| &topic.queues));
    let waiting = lag_of(&queues) + evidence.retries.waiting;
    let lagging = evidence.topics.iter().filter(|(_, topic)| topic.lag() > 0);
    let mut facts = first_few(lagging.map(|(name, topic)| backlog_text(name, &Vec::from_iter(&topic.queues))));
    let expires_in = expires_in(&queues);
    facts.extend(expires_in.map(expiry_text));
    facts.push(match evidence.topics.values().map(|topic| topic.delivered).sum() {
        0 => "Nothing was delivered in the last minute.".into(),
        delivered => format!(
            "In the last minute, {} went to clients that have left, or that read without joining the group.",
            counted(delivered, "message")
        ),
    });
    let (severity, summary) = match waiting {
        0 => (Severity::Info, "No consumer is online, and no message waits.".into()),
        _ => (severity_of(expires_in), format!("No consumer is online, with {} waiting.", counted(waiting, "message"))),
    };
    let remedy = "Start the consumers. If they are running, check their group's name, their name server's address and \
                  their rights. Delete the group if it is no longer needed.";
    Finding::new(FindingKind::NoConsumers, severity, summary, facts, remedy)
}

fn unsubscribed(name: &str, topic: &Topic) -> Finding {
    Finding::new(
        FindingKind::UnsubscribedTopic,
        Severity::Info,
        format!("The group has offsets in {name}, but no member subscribes to it, so that lag will not fall."),
        vec![backlog_text(name, &Vec::from_iter(&topic.queues))],
        "Subscribe to it again if its messages are needed. Otherwise this lag does no harm.",
    )
}

fn disabled(name: &str, topic: &Topic, refusal: &str) -> Finding {
    Finding::new(
        FindingKind::ConsumingDisabled,
        Severity::Critical,
        format!("The brokers do not let the group read {name}."),
        vec![format!("They answer: {refusal}."), backlog_text(name, &Vec::from_iter(&topic.queues))],
        "Allow reading in the topic's settings, and consuming in the group's.",
    )
}

fn expired(name: &str, topic: &Topic) -> Option<Finding> {
    let missed: u64 = topic.queues.iter().map(|queue| queue.facts.missed).sum();
    let losses = topic.queues.iter().filter(|queue| queue.facts.missed > 0);
    (missed > 0).then(|| {
        Finding::new(
            FindingKind::MessagesExpired,
            Severity::Critical,
            format!("Retention deleted {} of {name} that the group had not consumed.", counted(missed, "message")),
            first_few(losses.map(|queue| format!("{} lost {}.", queue_text(queue), queue.facts.missed))),
            "Only their producers can send them again. Keep messages for longer, or give the cluster an archive.",
        )
    })
}

/// For each consumer that is behind but working, how long it needs for all that it has been handed. A message may wait
/// that long for one of its threads, and its queue stand still meanwhile.
fn backlogs(evidence: &Evidence, max_wait: u64) -> BTreeMap<&str, u64> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for queue in evidence.topics.values().flat_map(|topic| &topic.queues) {
        queue.holder.as_deref().into_iter().for_each(|holder| held.entry(holder).or_default().push(queue));
    }
    let is_working_late = |queue: &&Queue| queue.facts.age_millis >= max_wait && queue.facts.stalled_millis < max_wait;
    let backlog = |queues: &[&Queue]| {
        let finished = Rates::of(queues)?.finished;
        let in_hand: u64 = queues.iter().map(|queue| queue.facts.in_flight).sum();
        (finished > 0.0 && queues.iter().any(is_working_late)).then(|| (1000.0 * in_hand as f64 / finished) as u64)
    };
    held.into_iter().filter_map(|(holder, queues)| Some((holder, backlog(&queues)?))).collect()
}

/// For a topic that online members subscribe to.
fn late(evidence: &Evidence, name: &str, topic: &Topic, max_wait: u64, backlogs: &BTreeMap<&str, u64>) -> Vec<Finding> {
    let backlog = |queue: &Queue| backlogs.get(queue.holder.as_deref()?).copied();
    let is_stuck = |queue: &&Queue| queue.facts.stalled_millis >= max_wait.max(backlog(queue).unwrap_or(0));
    let (stalled, moving): (Vec<_>, Vec<_>) = topic.queues.iter().partition(is_stuck);
    // Retries that wait among a slow consumer's other messages are no finding of their own.
    let is_explained = |queue: &Queue| name.starts_with(RETRY_PREFIX) && backlog(queue).is_some();
    let is_behind = |queue: &&Queue| queue.facts.lag > 0 && queue.facts.age_millis >= max_wait && !is_explained(queue);
    let (behind, current): (Vec<_>, Vec<_>) = moving.into_iter().partition(is_behind);
    let mut by_holder = BTreeMap::<_, Vec<_>>::new();
    stalled.into_iter().for_each(|queue| by_holder.entry(queue.holder.as_deref()).or_default().push(queue));
    let mut found =
        Vec::from_iter(by_holder.into_iter().map(|(holder, queues)| stuck(evidence, name, holder, &queues)));
    if !behind.is_empty() {
        found.extend(skew(name, &behind, &current));
        found.push(speed(evidence, name, topic, &behind));
    }
    found
}

fn stuck(evidence: &Evidence, name: &str, holder: Option<&str>, queues: &[&Queue]) -> Finding {
    let describe = |queue: &&Queue| {
        let facts = &queue.facts;
        let id = facts.next_id.as_ref().map(|id| format!(" (message {id})")).unwrap_or_default();
        let (offset, time, lag, in_flight) =
            (facts.next_offset, millis_text(facts.stalled_millis), facts.lag, facts.in_flight);
        format!(
            "{} has stood at offset {offset}{id} for {time}. Its lag is {lag}, with {in_flight} handed out.",
            queue_text(queue)
        )
    };
    let mut facts = first_few(queues.iter().map(describe));
    facts.extend(expires_in(queues).map(expiry_text));
    if holder.is_none() {
        facts.push(format!("Online: {}.", members_text(&Vec::from_iter(&evidence.members))));
    }
    let count = counted(queues.len() as u64, "queue");
    let (summary, remedy) = match (holder, queues.iter().any(|queue| queue.facts.is_ordered)) {
        (Some(holder), false) => (
            format!("{holder} holds {count} of {name}, and is making no progress."),
            "Take a thread dump of that consumer to see what its listener waits for, and then restart it. Its \
             unfinished messages are delivered again.",
        ),
        (_, true) => (
            match holder {
                Some(holder) => {
                    format!("{holder} holds {count} of {name} in order, and is not getting past one message.")
                }
                None => format!("In {count} of {name}, one message holds up all that follow it."),
            },
            "The listener hangs, or keeps failing that message. The consumer's log says which. Fix it and restart it, \
             or skip the message by resetting the queue's offset past it.",
        ),
        (None, false) if queues.iter().any(|queue| queue.facts.uses_pop) => (
            format!("Members are online, but none is asking for more messages from {count} of {name}."),
            "Under POP any member would get them, so all are hung or full. Take a thread dump of one to see what its \
             listener waits for, and then restart them.",
        ),
        (None, false) => (
            format!("Members are online, but none is reading {count} of {name}."),
            "Check that the members are running and can reach that broker group, and that all share out the queues by \
             the same strategy. Restarting them shares the queues out again.",
        ),
    };
    // A Java consumer commits nothing while it is handed only messages that its own filter rejects.
    let can_stall = |conflict: &Conflict| match conflict.kind {
        ConflictKind::DifferentFilters | ConflictKind::DifferentTopics => conflict.subject == name,
        kind => kind != ConflictKind::NamespaceIgnored,
    };
    let remedy = match conflicts(&evidence.members).iter().any(can_stall) {
        true => {
            "First end the conflict among the members, which can stall queues though no listener hangs. Then look again."
        }
        false => remedy,
    };
    let finding = Finding::new(FindingKind::StuckQueue, Severity::Critical, summary, facts, remedy);
    Finding { message_id: queues.iter().find_map(|queue| queue.facts.next_id.clone()), ..finding }
}

fn skew(name: &str, behind: &[&Queue], current: &[&Queue]) -> Option<Finding> {
    let each = |total: f64, queues: &[&Queue]| total / queues.len() as f64;
    let [lag, other_lag] = [behind, current].map(|queues| each(lag_of(queues) as f64, queues));
    if behind.len() > current.len() || lag < SKEWED_LAG * other_lag {
        return None;
    }
    let describe = |queue: &&Queue| {
        let reader = queue.holder.as_ref().map(|holder| format!(", and is read by {holder}")).unwrap_or_default();
        format!("{} has a lag of {}{reader}.", queue_text(queue), queue.facts.lag)
    };
    let mut facts = first_few(behind.iter().map(describe));
    facts.push(format!("The other queues together have a lag of {}.", lag_of(current)));
    let sends = [behind, current].map(|queues| Some(each(Rates::of(queues)?.stored, queues)));
    let sends = sends[0].zip(sends[1]).filter(|(sends, others)| sends + others > 0.0);
    facts.extend(
        sends.map(|(these, others)| {
            format!("Each gets {these:.1} messages a second, and each of the others {others:.1}.")
        }),
    );
    let remedy = match sends {
        Some((these, others)) if these >= SKEWED_SENDS * others => {
            "Producers send unevenly. Choose a sharding key with more values, or let them take the queues in turn. More \
             consumers do not help one queue."
        }
        Some(_) => {
            "These queues get no more than their share, so their consumers are slower than the others. Compare their \
             resources, their number of queues and their logs."
        }
        None => {
            "Look for a sharding key that sent a burst to these queues, or for a consumer that is slower than the others."
        }
    };
    let summary = format!("The lag in {name} is in {} of its {} queues.", behind.len(), behind.len() + current.len());
    Some(Finding::new(FindingKind::Skew, Severity::Warning, summary, facts, remedy))
}

/// Messages a second, in some queues together.
struct Rates {
    stored: f64,
    finished: f64,
    /// The shortest time over which a queue was measured.
    millis: u64,
}

impl Rates {
    fn of(queues: &[&Queue]) -> Option<Self> {
        queues.iter().try_fold(Self { stored: 0.0, finished: 0.0, millis: u64::MAX }, |sum, queue| {
            let Flow { millis, stored, finished } = queue.facts.flow.filter(|flow| flow.millis >= MIN_FLOW_MILLIS)?;
            let [stored, finished] = [stored, finished].map(|count| count as f64 * 1000.0 / millis as f64);
            Some(Self {
                stored: sum.stored + stored,
                finished: sum.finished + finished,
                millis: sum.millis.min(millis),
            })
        })
    }
}

fn speed(evidence: &Evidence, name: &str, topic: &Topic, behind: &[&Queue]) -> Finding {
    let (mut facts, expires_in) = (vec![backlog_text(name, behind)], expires_in(behind));
    let Some(Rates { stored, finished, millis }) = Rates::of(behind).filter(|it| it.stored + it.finished > 0.0) else {
        facts.extend(expires_in.map(expiry_text));
        let summary = format!("The group is behind in {name}, and its speed is not known yet.");
        let remedy = "Look again in half a minute. A master measures a group from when it first sees it online.";
        return Finding::new(FindingKind::Behind, severity_of(expires_in), summary, facts, remedy);
    };
    facts.push(format!(
        "Over the last {}, those queues got {stored:.2} messages a second, and the group finished {finished:.2}.",
        millis_text(millis)
    ));
    if finished > stored {
        let time = millis_text((1000.0 * lag_of(behind) as f64 / (finished - stored)) as u64);
        let summary = format!("The group is behind in {name}, and will catch up in about {time} at this speed.");
        let remedy = "Nothing needs doing if that is soon enough. Otherwise add threads or consumers.";
        return Finding::new(FindingKind::CatchingUp, Severity::Info, summary, facts, remedy);
    }
    // The oldest message ages by the part of each second's sends that the consumers do not get through.
    let loses_in =
        expires_in.filter(|_| finished < stored).map(|left| (left as f64 / (1.0 - finished / stored)) as u64);
    let loss = loses_in.map(|time| format!(", and will begin to lose messages in about {}", millis_text(time)));
    let sharing = evidence.members.iter().filter(|member| member.shares_queues()).count();
    let [members, queues] =
        [(sharing, "member"), (topic.queues.len(), "queue")].map(|(n, noun)| counted(n as u64, noun));
    facts.extend((sharing > 0).then(|| format!("The group has {members} for {queues}.")));
    // Each queue has one consumer, except under POP.
    let is_shared_out = sharing > 0 && !behind.iter().any(|queue| queue.facts.uses_pop);
    let remedy = if is_shared_out && (sharing >= topic.queues.len() || behind.len() == 1) {
        "Give each consumer more threads, or make its listener faster. More consumers help only if these messages are \
         spread over more queues."
    } else {
        "Add consumers, give each more threads, or make their listener faster."
    };
    let summary = format!("Consumers of {name} are not keeping up with its producers{}.", loss.unwrap_or_default());
    Finding::new(FindingKind::FallingBehind, severity_of(loses_in), summary, facts, remedy)
}

fn lag_of(queues: &[&Queue]) -> u64 {
    queues.iter().map(|queue| queue.facts.lag).sum()
}

fn expires_in(queues: &[&Queue]) -> Option<u64> {
    queues.iter().filter_map(|queue| queue.facts.expires_in_millis).min()
}

fn severity_of(loses_in: Option<u64>) -> Severity {
    if loses_in.is_some_and(|millis| millis < SOON_MILLIS) { Severity::Critical } else { Severity::Warning }
}

fn expiry_text(millis: u64) -> String {
    match millis {
        0 => "Retention may delete the oldest at any moment.".into(),
        _ => format!("Retention may delete the oldest in about {}.", millis_text(millis)),
    }
}

fn queue_text(queue: &Queue) -> String {
    format!("Queue {} on {}", queue.facts.queue_id, queue.broker_name)
}

fn backlog_text(topic: &str, queues: &[&Queue]) -> String {
    let lagging = counted(queues.iter().filter(|queue| queue.facts.lag > 0).count() as u64, "queue");
    let oldest = queues.iter().map(|queue| queue.facts.age_millis).max().filter(|&age| age > 0);
    let oldest = oldest.map(|age| format!(" Its oldest message is {} old.", millis_text(age))).unwrap_or_default();
    match lag_of(queues) {
        0 => format!("No message of {topic} waits yet."),
        lag => format!("The lag is {lag} in {lagging} of {topic}.{oldest}"),
    }
}
