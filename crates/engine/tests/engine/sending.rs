//! Batches, replies and transactions.

use std::time::Instant;

use gantry_engine::ErrorKind;
use gantry_engine::manage::CatalogEdit;
use gantry_engine::message::Message;
use gantry_engine::produce::{Batch, Verdict};
use gantry_model::{LogOffset, QueueOffset};

use crate::fixture::*;

#[tokio::test]
async fn a_refused_send_leaves_the_rest_of_its_batch_in_order() {
    let engine = Setup::default().start().await;
    let (client, producer, mut batch) = (engine.client(), &engine.api.producer, Batch::default());
    let mut refusals = Vec::new();
    for each in [
        message("first"),
        Message { queue_id: Some(9), ..message("no queue") },
        Message { topic: "Other", create_with_queues: None, ..message("no topic") },
        Message { properties: "TIMER_DELAY_MS\u{1}soon", ..message("no time") },
        message("second"),
    ] {
        refusals.extend(kind_of(producer.stage(client.caller(), each, &mut batch).await));
    }
    assert_eq!(refusals, [ErrorKind::Invalid, ErrorKind::NoSuchTopic, ErrorKind::IllegalMessage]);
    let receipts = producer.submit(batch).await.appended().await.unwrap().acknowledged(Instant::now()).await;
    assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.unwrap().queue_offset.0)), [0, 1]);
    assert_eq!(bodies(&client.pull(pull_from(0)).await.unwrap()), ["first", "second"]);
}

#[tokio::test]
async fn a_send_that_was_staged_before_its_topic_was_deleted_is_refused() {
    let engine = Setup::default().start().await;
    let (client, producer, mut batch) = (engine.client(), &engine.api.producer, Batch::default());
    producer.stage(client.caller(), message("late"), &mut batch).await.unwrap();
    engine
        .api
        .editor
        .open(&client.principal)
        .unwrap()
        .edit(&admin(), CatalogEdit::DeleteTopic(TOPIC.into()))
        .await
        .unwrap();
    let receipts = producer.submit(batch).await.appended().await.unwrap().acknowledged(Instant::now()).await;
    assert_eq!(Vec::from_iter(receipts.iter().map(kind_of)), [Some(ErrorKind::NoSuchTopic)]);
}

#[tokio::test]
async fn a_reply_reaches_the_client_that_asked_and_is_stored() {
    let engine = Setup::default().start().await;
    let (mut requester, responder) = (engine.client(), engine.client());
    let (properties, producer) = ("REPLY_TO_CLIENT\u{1}asker\u{2}", &engine.api.producer);
    let answer = Message { properties, ..message("answer") };
    assert_eq!(kind_of(producer.reply(responder.caller(), answer).await), Some(ErrorKind::Other));

    requester.send(Message { properties, ..message("question") }).await.unwrap();
    producer.reply(responder.caller(), answer).await.unwrap();
    assert_eq!(requester.calls.try_recv(), Ok(Asked::Reply(b"answer".into())));
    assert_eq!(bodies(&responder.pull(pull_from(0)).await.unwrap()), ["question", "answer"]);
}

pub fn half(body: &str) -> Message<'_> {
    Message { properties: "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}shop\u{2}", ..message(body) }
}

pub fn verdict(Stored { log_offset, queue_offset, .. }: Stored, commits: bool) -> Verdict {
    Verdict {
        producer_group: "shop".into(),
        log_offset: LogOffset(log_offset),
        queue_offset: QueueOffset(queue_offset),
        commits,
    }
}

#[tokio::test]
async fn only_the_first_verdict_on_a_transaction_counts() {
    let engine = Setup::default().start().await;
    let client = engine.client();
    let (kept, dropped) = (client.send(half("kept")).await.unwrap(), client.send(half("dropped")).await.unwrap());
    assert!(client.pull(pull_from(0)).await.unwrap().records.is_empty());
    for (half, commits) in [(kept, true), (dropped, false), (kept, true), (kept, false), (dropped, true)] {
        engine.api.transactions.end(client.caller(), &verdict(half, commits)).await.unwrap().confirmed().await.unwrap();
    }
    assert_eq!(bodies(&client.pull(pull_from(0)).await.unwrap()), ["kept"]);
}

#[tokio::test]
async fn an_open_transaction_is_checked_with_a_producer_of_its_group() {
    let engine =
        Setup { settings: "transactionTimeOut=1\ntransactionCheckInterval=1", ..Setup::default() }.start().await;
    let (gone, mut successor) = (engine.client(), engine.client());
    engine
        .api
        .membership
        .heartbeat(successor.caller(), "successor", &["shop"], Vec::new(), Default::default())
        .await
        .unwrap();
    let open = gone.send(half("open")).await.unwrap();
    drop(gone);
    assert_eq!(successor.calls.recv().await, Some(Asked::Check { log_offset: open.log_offset }));
}
