//! The rules, on made-up evidence.

use gantry_model::consumer::MessageQueue;
use gantry_model::diagnosis::{FailingMessage, Flow, GroupEvidence, QueueEvidence, RetryEvidence, TopicEvidence};

use super::FindingKind::*;
use super::*;

const HOUR: u64 = 3_600_000;

fn member(id: &str, filter: &str) -> Member {
    let subscriptions = [("Orders".into(), filter.into())].into();
    Member { client_id: id.into(), client_addr: "10.0.0.1:5".into(), subscriptions, ..Member::default() }
}

/// A queue that gets and finishes so many messages a second, and whose oldest has waited so many seconds.
fn queue(lag: u64, age: u64, stored: u64, finished: u64) -> QueueEvidence {
    QueueEvidence {
        lag,
        age_millis: age * 1000,
        expires_in_millis: (lag > 0).then_some(48 * HOUR),
        holder: Some(0),
        flow: Some(Flow { millis: 30_000, stored: 30 * stored, finished: 30 * finished }),
        ..QueueEvidence::default()
    }
}

fn busy() -> QueueEvidence {
    QueueEvidence { stalled_millis: 5000, ..queue(500, 5, 100, 95) }
}

fn group(queues: Vec<QueueEvidence>) -> GroupEvidence {
    let queues = (0..).zip(queues).map(|(queue_id, queue)| QueueEvidence { queue_id, ..queue }).collect();
    GroupEvidence {
        members: vec![member("a", "*"), member("b", "*")],
        topics: vec![TopicEvidence { topic: "Orders".into(), delivered: 6000, queues, refusal: None }],
        ..GroupEvidence::default()
    }
}

fn diagnose(told: GroupEvidence) -> Vec<Finding> {
    let mut evidence = Evidence { group: "billing".into(), ..Evidence::default() };
    evidence.add("broker-a", told);
    findings(&evidence, DEFAULT_MAX_WAIT)
}

fn kinds(told: GroupEvidence) -> Vec<FindingKind> {
    diagnose(told).iter().map(|finding| finding.kind).collect()
}

#[track_caller]
fn only(kind: FindingKind, told: GroupEvidence) -> Finding {
    assert_eq!(kinds(told.clone()), [kind]);
    diagnose(told).remove(0)
}

#[test]
fn a_busy_group_and_an_idle_one_are_healthy() {
    assert_eq!(kinds(group(vec![busy(); 4])), []);
    assert_eq!(kinds(group(vec![queue(0, 0, 0, 0); 4])), []);
    assert_eq!(kinds(GroupEvidence { broadcasts: true, ..group(vec![queue(900, 900, 1, 0)]) }), []);
}

#[test]
fn the_member_that_differs_is_named_however_many_agree() {
    let members = (0..50).map(|number| member(&format!("same-{number}"), "A")).chain([member("z", "B")]).collect();
    let finding = only(DifferentFilters, GroupEvidence { members, ..group(vec![busy()]) });
    assert!(finding.evidence[0].ends_with("and 47 more."), "{finding:?}");
    assert_eq!(finding.evidence[1], "The filter \"B\": z at 10.0.0.1:5.");
}

#[test]
fn a_namespace_is_critical_once_members_of_another_share_the_group() {
    let staging = Member { namespace: "staging".into(), ..member("a", "*") };
    let severity = |members| only(NamespaceIgnored, GroupEvidence { members, ..group(vec![busy()]) }).severity;
    assert_eq!(severity(vec![staging.clone()]), Severity::Warning);
    assert_eq!(severity(vec![staging, member("b", "*")]), Severity::Critical);
}

#[test]
fn a_group_without_consumers_is_as_urgent_as_its_messages() {
    let severity = |queue| only(NoConsumers, GroupEvidence { members: Vec::new(), ..group(vec![queue]) }).severity;
    assert_eq!(severity(queue(0, 0, 0, 0)), Severity::Info);
    assert_eq!(severity(queue(5, 900, 0, 0)), Severity::Warning);
    assert_eq!(severity(QueueEvidence { expires_in_millis: Some(HOUR), ..queue(5, 900, 0, 0) }), Severity::Critical);
}

#[test]
fn stuck_queues_name_their_client_and_their_message() {
    let stuck =
        QueueEvidence { stalled_millis: 61_000, holder: Some(1), next_id: Some("M".into()), ..queue(9, 70, 1, 0) };
    let finding = only(StuckQueue, group(vec![busy(), busy(), stuck.clone(), stuck.clone()]));
    assert_eq!(finding.summary, "b at 10.0.0.1:5 holds 2 queues of Orders, and is making no progress.");
    assert_eq!((finding.topic.as_deref(), finding.message_id.as_deref()), (Some("Orders"), Some("M")));
    assert!(only(StuckQueue, group(vec![QueueEvidence { is_ordered: true, ..stuck.clone() }])).remedy.contains("skip"));
    assert!(only(StuckQueue, group(vec![QueueEvidence { holder: None, ..stuck }])).summary.contains("none is reading"));
}

#[test]
fn a_stall_among_members_that_conflict_is_not_blamed_on_a_listener() {
    let told = group(vec![QueueEvidence { stalled_millis: 61_000, ..queue(9, 70, 1, 0) }]);
    let found = diagnose(GroupEvidence { members: vec![member("a", "A"), member("b", "B")], ..told });
    assert_eq!([found[0].kind, found[1].kind], [DifferentFilters, StuckQueue]);
    assert!(found[1].remedy.starts_with("First end the conflict"), "{found:?}");
}

#[test]
fn a_queue_is_not_stuck_while_its_message_waits_its_turn_in_a_slow_consumer() {
    let with_retry = |orders: QueueEvidence, seconds: u64| {
        let mut told = group(vec![QueueEvidence { in_flight: 1000, ..orders }]);
        let retry = QueueEvidence { stalled_millis: seconds * 1000, in_flight: 1, ..queue(1, seconds, 0, 0) };
        told.topics.push(TopicEvidence { topic: "%RETRY%billing".into(), queues: vec![retry], ..<_>::default() });
        kinds(told)
    };
    // What it has in hand takes it 250 s.
    assert_eq!(with_retry(queue(1400, 200, 7, 4), 200), [FallingBehind]);
    assert_eq!(with_retry(queue(1400, 200, 7, 4), 300), [StuckQueue, FallingBehind]);
    assert_eq!(with_retry(queue(5, 1, 1, 1), 200), [StuckQueue], "it is behind nowhere else");
}

#[test]
fn a_late_group_gets_the_time_to_catch_up_or_to_lose_messages() {
    assert!(only(CatchingUp, group(vec![queue(6000, 600, 10, 20); 4])).summary.contains("in about 10m0s"));
    // Its oldest message ages by half a second each second, and has 48 hours left.
    let slow = only(FallingBehind, group(vec![queue(6000, 600, 10, 5); 4]));
    assert!(slow.summary.ends_with("lose messages in about 4d0h.") && slow.severity == Severity::Warning, "{slow:?}");
    assert!(slow.remedy.starts_with("Add consumers"));
    let doomed = QueueEvidence { expires_in_millis: Some(HOUR), ..queue(6000, 600, 10, 5) };
    let doomed = only(FallingBehind, group(vec![doomed; 2]));
    assert!(doomed.severity == Severity::Critical && doomed.remedy.contains("more queues"), "{doomed:?}");
    assert!(!only(FallingBehind, group(vec![queue(6000, 600, 10, 10); 4])).summary.contains("lose"));
    only(Behind, group(vec![QueueEvidence { flow: None, ..queue(6000, 600, 10, 5) }]));
}

#[test]
fn skew_is_put_down_to_producers_only_if_they_send_unevenly() {
    let remedy = |hot, other: QueueEvidence| {
        let found = diagnose(group(vec![hot, other.clone(), other]));
        found.into_iter().find(|finding| finding.kind == Skew).map(|finding| finding.remedy)
    };
    assert!(remedy(queue(9000, 90, 100, 50), queue(5, 1, 5, 5)).unwrap().starts_with("Producers send unevenly"));
    assert!(remedy(queue(9000, 90, 100, 50), busy()).unwrap().contains("their consumers are slower"));
    assert_eq!(remedy(queue(6100, 61, 100, 50), queue(5900, 59, 100, 50)), None, "all are about as late");
}

#[test]
fn lag_that_no_consumer_can_lower_says_why() {
    let changed = |change: fn(&mut TopicEvidence)| {
        let mut told = group(vec![QueueEvidence { stalled_millis: HOUR, ..queue(9, 4000, 0, 0) }]);
        change(&mut told.topics[0]);
        kinds(told)
    };
    assert_eq!(changed(|topic| topic.topic = "Returns".into()), [UnsubscribedTopic]);
    assert_eq!(changed(|topic| topic.refusal = Some("consuming is switched off".into())), [ConsumingDisabled]);
    assert_eq!(changed(|topic| topic.queues[0].missed = 3), [MessagesExpired, StuckQueue]);
}

#[test]
fn failures_are_a_storm_only_as_a_large_part_of_the_work() {
    let failing = |waiting, recent_retries, failures| {
        let worst = FailingMessage { topic: "Orders".into(), id: "M".into(), failures, next_attempt_in_millis: 0 };
        let worst = Vec::from_iter((waiting > 0).then_some(worst));
        let retries = RetryEvidence { waiting, recent_retries, worst, ..RetryEvidence::default() };
        kinds(GroupEvidence { retries, ..group(vec![busy()]) })
    };
    assert_eq!(failing(40, 0, 1), [Retrying]);
    assert_eq!(failing(40, 0, 3), [PoisonMessage]);
    assert_eq!(failing(1200, 0, 3), [RetryStorm]);
    assert_eq!(failing(200, 1200, 1), [RetryStorm]);
    assert_eq!(failing(0, 5000, 0), [], "a replay that succeeds");
}

#[test]
fn a_consumer_is_one_member_across_broker_groups_and_a_duplicate_stays_two() {
    let (mut evidence, twin) = (Evidence::default(), Member { is_duplicate: true, ..member("b", "*") });
    for (broker, twins) in [("broker-a", vec![member("b", "*")]), ("broker-b", vec![twin.clone(), twin])] {
        let queues = vec![MessageQueue { broker_name: broker.into(), ..MessageQueue::default() }];
        let members = [vec![Member { queues, ..member("a", "*") }], twins].concat();
        evidence.add(broker, GroupEvidence { members, ..GroupEvidence::default() });
    }
    let listed = evidence.members.iter().map(|it| (&*it.client_id, it.queues.len(), it.is_duplicate));
    assert_eq!(Vec::from_iter(listed), [("a", 2, false), ("b", 0, true), ("b", 0, true)]);
}
