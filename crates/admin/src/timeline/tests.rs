//! Timelines of made-up records.

use gantry_model::diagnosis::Reading::{self, *};
use gantry_model::record::Draft;

use super::*;

fn queued(topic: &str, reconsume_times: u32, reading: Reading) -> StoredCopy {
    StoredCopy { topic: topic.into(), reconsume_times, readings: [("g".into(), reading)].into(), ..<_>::default() }
}

fn timer(topic: &str, reconsume_times: u32, is_pending: bool) -> StoredCopy {
    StoredCopy { topic: topic.into(), reconsume_times, due: Some(99), is_pending, ..StoredCopy::default() }
}

fn online(filters: &[(&str, bool)]) -> GroupTrail {
    let filters = filters.iter().map(|&(text, matches)| (text.into(), matches)).collect();
    GroupTrail { is_online: true, broadcasts: false, filters }
}

fn timeline(copies: &[StoredCopy], group: GroupTrail) -> Timeline {
    let copies = copies.iter().map(|copy| ("broker-a".into(), copy.clone())).collect();
    let (records, mut bytes) =
        (Records { topic: "T".into(), copies, groups: [("g".into(), group)].into() }, Vec::new());
    Draft::new("T", 0, b"", ([127, 0, 0, 1], 1).into()).encode(&mut bytes).unwrap();
    let record = Record::parse(&bytes).unwrap();
    Timeline {
        events: events::of(&records, &record),
        groups: outcomes::of(&records, "broker-a", &record),
        gaps: vec![],
    }
}

#[test]
fn a_failed_message_is_passed_only_once_its_last_copy_is() {
    let mut copies = vec![queued("T", 0, Passed)];
    let mut then = |copy| {
        copies.push(copy);
        timeline(&copies, online(&[("*", true)])).groups.remove(0).state
    };
    assert_eq!(then(timer("%RETRY%g", 1, true)), GroupState::Retrying);
    assert_eq!(then(queued("%RETRY%g", 1, Pulled)), GroupState::Retrying);
    assert_eq!(then(queued("%DLQ%g", 2, Unread)), GroupState::DeadLettered);
    assert_eq!(then(queued("%RETRY%g", 0, Passed)), GroupState::Passed);

    let events = timeline(&copies, online(&[])).events;
    let kinds = Vec::from_iter(events.iter().map(|event| event.kind.name()));
    assert_eq!(kinds, ["sent", "stored", "failed", "retried", "deadLettered", "retried"]);
    assert_eq!((events[2].due, &*events[5].text), (Some(99), "Replayed to g."));
}

#[test]
fn an_offset_past_a_message_says_no_more_than_the_filters_allow() {
    let state = |reading, group| timeline(&[queued("T", 0, reading)], group).groups.remove(0).state;
    assert_eq!(state(Passed, online(&[("A", true)])), GroupState::Passed);
    assert_eq!(state(Passed, online(&[("B", false)])), GroupState::Filtered);
    assert_eq!(state(Passed, online(&[("A", true), ("B", false)])), GroupState::Unknown);
    assert_eq!(state(Unread, GroupTrail { broadcasts: true, ..online(&[]) }), GroupState::Unknown);
    assert_eq!(
        [state(Pulled, online(&[])), state(Pulled, <_>::default())],
        [GroupState::Delivered, GroupState::Awaited]
    );
    let in_flight = |deliveries| state(InFlight { deliveries, visible_at: 0 }, online(&[]));
    assert_eq!([in_flight(1), in_flight(2)], [GroupState::Delivered, GroupState::Retrying]);
}

#[test]
fn a_timer_waits_arrives_or_is_said_never_to_have_arrived() {
    let scheduled = |copies: &[StoredCopy]| timeline(copies, online(&[])).events.remove(1).text;
    assert!(scheduled(&[timer("T", 0, true)]).ends_with("It is waiting."));
    assert!(scheduled(&[timer("T", 0, false)]).contains("never reached its topic"));
    assert!(scheduled(&[timer("T", 0, false), queued("T", 0, Unread)]).ends_with("as a delayed message."));
    assert!(timeline(&[timer("T", 0, true)], online(&[])).groups.is_empty(), "no group can have it yet");
}
