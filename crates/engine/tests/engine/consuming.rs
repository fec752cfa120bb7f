//! Pulls, offsets and consumer groups.

use std::pin::pin;

use futures::poll;
use gantry_engine::ErrorKind;
use gantry_engine::consume::{FailedMessage, MAX_PARK, Parking, PullFilter, PullRequest, PullStatus};
use gantry_engine::manage::ResetTarget;
use gantry_engine::message::Message;
use gantry_engine::offsets::QueueKey;
use gantry_model::consumer::ConsumerData;
use gantry_model::{LogOffset, QueueOffset};
use tokio_util::sync::CancellationToken;

use crate::fixture::*;

#[tokio::test]
async fn a_parked_pull_ends_at_a_message_or_a_recall_and_parks_only_if_there_is_room() {
    let engine = Setup::default().start().await;
    let client = engine.client();
    client.send(message("first")).await.unwrap();
    let mut parked = pin!(client.pull(PullRequest { wait: MAX_PARK, ..pull_from(1) }));
    assert!(poll!(&mut parked).is_pending());
    client.send(message("second")).await.unwrap();
    assert_eq!(bodies(&parked.await.unwrap()), ["second"]);

    let (request, recall) = (PullRequest { wait: MAX_PARK, ..pull_from(2) }, CancellationToken::new());
    recall.cancel();
    for (has_room, kind) in [(true, ErrorKind::RoleChanged), (false, ErrorKind::Busy)] {
        let parking = Parking { has_room, was_parked: &mut false, recall: &recall };
        assert_eq!(kind_of(engine.api.consumer.pull(client.caller(), &request, parking).await), Some(kind));
    }
}

#[tokio::test]
async fn a_long_filter_picks_what_a_short_one_does() {
    let engine = Setup { settings: "enablePropertyFilter=true", ..Setup::default() }.start().await;
    let client = engine.client();
    for number in 0..32 {
        let (body, properties) = (number.to_string(), format!("n\u{1}{number}\u{2}n\u{1}7\u{2}"));
        client.send(Message { properties: &properties, ..message(&body) }).await.unwrap();
    }
    let long = (100..3600).map(|number| format!("n = {number} OR ")).collect::<String>() + "n = 7";
    for expression in ["n = 7", &long] {
        let filter = PullFilter::Inline { expression_type: "SQL92", expression };
        let pulled = client.pull(PullRequest { filter, ..pull_from(0) }).await.unwrap();
        assert_eq!((bodies(&pulled), pulled.status), (vec!["7"], PullStatus::Found(QueueOffset(32))));
    }
}

#[tokio::test]
async fn a_reset_holds_against_a_consumer_that_is_still_at_its_old_position() {
    let engine = Setup::default().start().await;
    let (client, api, key) = (engine.client(), &engine.api, QueueKey::new(GROUP, TOPIC, 0));
    for body in ["a", "b", "c"] {
        client.send(message(body)).await.unwrap();
    }
    api.consumer.commit(client.caller(), key.clone(), QueueOffset(99), false).await.unwrap();
    assert_eq!(api.consumer.offset(client.caller(), &key, false).await, Ok(Some(QueueOffset(3))));

    api.resets.reset(client.caller(), GROUP, TOPIC, Some(0), ResetTarget::Offset(QueueOffset(1))).await.unwrap();
    let stale = client.pull(PullRequest { commit: Some(QueueOffset(3)), ..pull_from(3) }).await.unwrap();
    assert_eq!(stale.status, PullStatus::Reset(QueueOffset(1)));
    assert_eq!(api.consumer.offset(client.caller(), &key, false).await, Ok(Some(QueueOffset(1))));
    assert_eq!(bodies(&client.pull(pull_from(1)).await.unwrap()), ["b", "c"]);
}

#[tokio::test]
async fn a_broadcasting_consumer_is_told_of_a_reset() {
    let engine = Setup::default().start().await;
    let mut client = engine.client();
    client.send(message("a")).await.unwrap();
    client.join("c", ConsumerData { message_model: "BROADCASTING".into(), ..consumer(GROUP) }).await.unwrap();
    let to_the_end = ResetTarget::Time { millis: None, may_skip: true };
    engine.api.resets.reset(client.caller(), GROUP, TOPIC, None, to_the_end).await.unwrap();
    assert_eq!(client.calls.try_recv(), Ok(Asked::Move([(0, QueueOffset(1))].into())));
}

#[tokio::test]
async fn a_message_that_has_had_its_last_retry_becomes_a_dead_letter() {
    let engine = Setup::default().start().await;
    let client = engine.client();
    let log_offset = client.send(message("poison")).await.unwrap().log_offset;
    let failed = FailedMessage {
        group: GROUP.into(),
        log_offset: LogOffset(log_offset),
        delay_level: 0,
        max_reconsume_times: Some(0),
    };
    engine.api.consumer.send_back(client.caller(), &failed).await.unwrap();
    let key = QueueKey::new(GROUP, "%DLQ%billing", 0);
    assert_eq!(bodies(&client.pull(PullRequest { key, ..pull_from(0) }).await.unwrap()), ["poison"]);
}

#[tokio::test]
async fn a_crowd_that_leaves_at_once_costs_each_who_stays_one_notice() {
    let engine = Setup::default().start().await;
    let (mut staying, crowd) = (engine.client(), Vec::from_iter((0..200).map(|_| engine.client())));
    staying.join("staying", consumer("other")).await.unwrap();
    staying.join("staying", consumer(GROUP)).await.unwrap();
    for (id, client) in crowd.iter().enumerate() {
        client.join(&id.to_string(), consumer(GROUP)).await.unwrap();
    }
    // A notice about another group that was asked for later shows that the earlier rounds have begun.
    let mut notices_until_marker = async |marker: &str| {
        while staying.calls.try_recv().is_ok() {}
        engine.client().join(marker, consumer("other")).await.unwrap();
        let mut notices = 0;
        while staying.calls.recv().await != Some(Asked::Rebalance("other".into())) {
            notices += 1;
        }
        notices
    };
    notices_until_marker("first").await;
    crowd.iter().for_each(|client| engine.api.membership.disconnect(client.session.info().id, false));
    let notices = notices_until_marker("second").await;
    assert!(notices <= 2, "{notices}");
    assert_eq!(engine.api.membership.members(staying.caller(), GROUP).unwrap(), ["staying"]);
}
