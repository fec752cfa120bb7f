//! Requests that name another broker group, as they come when a dead group's address leads to this one.

use gantry_harness::{Calls, until};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{CommitOffset, Pull, QueryOffset, SendMessage};
use gantry_protocol::{ClientError, Frame};

use crate::{BROKER_A, GROUP, TOPIC, assert_refused, lone_broker};

fn named(mut frame: Frame, key: &str, group: &str) -> Frame {
    frame.fields.push(key, group);
    frame
}

#[tokio::test]
async fn a_request_for_another_group_is_refused_and_has_no_effect() {
    let (broker, client) = lone_broker(&[]).await;
    let send = || SendMessage::new(TOPIC, 0, "").to_frame().with_body("m");
    let commit = CommitOffset { group: GROUP.into(), topic: TOPIC.into(), queue_id: 0, offset: 1 };
    client.ask(named(send(), "n", BROKER_A)).await.unwrap();
    for (frame, key) in [
        (send(), "n"),
        (Frame { code: request::SEND, ..send() }, "bname"),
        (Frame::request(request::PULL).with_header(&Pull::new(GROUP, TOPIC, 0, 0)), "bname"),
        (Frame::request(request::COMMIT_OFFSET).with_header(&commit), "bname"),
    ] {
        assert_refused(client.ask(named(frame, key, "broker-b")).await, response::SERVICE_NOT_AVAILABLE, "broker-b");
    }
    assert_eq!(client.read_queue(TOPIC, 0).await.unwrap(), ["m"]);
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), None);

    let query = QueryOffset { group: GROUP.into(), topic: TOPIC.into(), queue_id: 0, zero_if_not_found: None };
    let answer =
        client.call(named(Frame::request(request::QUERY_OFFSET).with_header(&query), "bname", "broker-b")).await;
    assert!(matches!(answer, Err(ClientError::Closed(_))), "{answer:?}");

    let astray = broker.client().await;
    let keep_sending = async {
        while matches!(astray.ask(named(send(), "n", "broker-b")).await, Err(ClientError::Refused(_))) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::join!(keep_sending, until("the connection to be closed", || astray.is_closed()));
}
