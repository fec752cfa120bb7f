//! Delayed messages that their producer takes back.

use gantry_harness::{Calls, settles};
use gantry_model::now_millis;
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{RecallMessage, Recalled, SendMessage, Sent};
use gantry_protocol::{ClientError, Frame, RemotingClient};

use crate::retention::turn_over;
use crate::waiting::send_with;
use crate::{BROKER_A, FIRST, SECOND, TOPIC, assert_refused, cluster, lone_broker};

const IN_AN_HOUR: (&str, &str) = ("TIMER_DELAY_SEC", "3600");

async fn recall_in(client: &RemotingClient, topic: &str, handle: &str) -> Result<String, ClientError> {
    let header = RecallMessage { topic: topic.into(), handle: handle.into() };
    let reply = client.ask(Frame::request(request::RECALL_MESSAGE).with_header(&header)).await?;
    Ok(reply.header::<Recalled>()?.unique_key)
}

async fn recall(client: &RemotingClient, sent: &Sent) -> Result<String, ClientError> {
    recall_in(client, TOPIC, sent.recall_handle.as_ref().unwrap()).await
}

async fn waiting_timers(client: &RemotingClient) -> String {
    client.figure("timerCongestNum").await.unwrap()
}

#[tokio::test]
async fn a_recall_ends_every_copy_of_its_own_message_and_nothing_else() {
    let (_broker, client) = lone_broker(&[]).await;
    let (due, later) = ((now_millis() + 3_600_000).to_string(), (now_millis() + 7_200_000).to_string());
    let repeated = [("TIMER_DELIVER_MS", &*due), ("UNIQ_KEY", "K")];
    send_with(&client, "unanswered", &repeated).await.unwrap();
    let sent = send_with(&client, "repeated", &repeated).await.unwrap();
    send_with(&client, "same id", &[("TIMER_DELIVER_MS", &later), ("UNIQ_KEY", "K")]).await.unwrap();
    let elsewhere = format!("TIMER_DELIVER_MS\u{1}{due}\u{2}UNIQ_KEY\u{1}K");
    let other = client.send(&SendMessage::new("Other", 0, &elsewhere), "other topic").await.unwrap();

    assert_refused(recall(&client, &other).await, response::ILLEGAL_OPERATION, "for topic \"Other\"");
    assert_refused(recall_in(&client, TOPIC, "!").await, response::ILLEGAL_OPERATION, "cannot be read");
    assert_refused(recall_in(&client, "Absent", "!").await, response::TOPIC_NOT_EXIST, "Absent");
    assert_eq!(waiting_timers(&client).await, "4");
    for _ in 0..2 {
        assert_eq!(recall(&client, &sent).await.unwrap(), "K");
        assert_eq!(waiting_timers(&client).await, "2");
    }

    let delivered = send_with(&client, "delivered", &[("TIMER_DELAY_MS", "1")]).await.unwrap();
    settles(["delivered"], async || client.read_queue(TOPIC, 0).await).await;
    assert_refused(recall(&client, &delivered).await, response::ILLEGAL_OPERATION, "its time has passed");
    assert_eq!(send_with(&client, "plain", &[]).await.unwrap().recall_handle, None);
}

#[tokio::test]
async fn a_cancellation_ends_the_timer_that_it_names_and_reaches_no_consumer() {
    let (_broker, client) = lone_broker(&[]).await;
    let due = (now_millis() + 3_600_000).to_string();
    let cancel =
        async |key, due| send_with(&client, "-", &[("TIMER_DELIVER_MS", due), ("TIMER_DEL_UNIQKEY", key)]).await;
    for key in ["A", "B", "C"] {
        send_with(&client, key, &[("TIMER_DELIVER_MS", &due), ("UNIQ_KEY", key)]).await.unwrap();
    }
    for key in ["A", "A", "DemoTopic+B"] {
        cancel(key, &due).await.unwrap();
    }
    assert_refused(cancel("D", &due).await, response::INVALID_PARAMETER, "no delayed message \"D\"");
    assert_refused(cancel("C", "5").await, response::MESSAGE_ILLEGAL, "delivery time");
    assert_eq!((&*waiting_timers(&client).await, client.max_offset(TOPIC, 0).await.unwrap()), ("1", 0));
}

#[tokio::test]
async fn a_recall_needs_no_key_index_and_can_be_switched_off() {
    let (_broker, client) = lone_broker(&["messageIndexEnable=false"]).await;
    recall(&client, &send_with(&client, "m", &[IN_AN_HOUR]).await.unwrap()).await.unwrap();
    assert_eq!(waiting_timers(&client).await, "0");

    let (_broker, client) = lone_broker(&["recallMessageEnable=false"]).await;
    let sent = send_with(&client, "m", &[IN_AN_HOUR]).await.unwrap();
    assert_refused(recall(&client, &sent).await, response::NO_PERMISSION, "recallMessageEnable");
}

#[tokio::test]
async fn a_handle_and_a_recall_outlive_the_timers_file_and_its_master() {
    let (mut cluster, client) =
        cluster("{broker: {config: {mappedFileSizeCommitLog: 1048576, gantryMaxLogBytes: 2000000}}}").await;
    let early = send_with(&client, "early", &[IN_AN_HOUR]).await.unwrap();
    let late = send_with(&client, "late", &[IN_AN_HOUR]).await.unwrap();
    turn_over(&client).await;
    turn_over(&client).await;
    cluster.wait_until_whole().await;
    recall(&client, &early).await.unwrap();

    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;
    let client = cluster.client(BROKER_A).await;
    assert_eq!(waiting_timers(&client).await, "1");
    recall(&client, &late).await.unwrap();
    assert_eq!(waiting_timers(&client).await, "0");
}

#[tokio::test]
async fn a_search_for_a_recalled_message_says_that_it_was_recalled() {
    let (cluster, client) = cluster("{broker: {replicas: 1}}").await;
    let sent = send_with(&client, "later", &[IN_AN_HOUR, ("UNIQ_KEY", "K")]).await.unwrap();
    assert!(cluster.run(&["message", TOPIC, "--id", "K"]).await.output().contains("later"));
    recall(&client, &sent).await.unwrap();
    cluster.run(&["message", TOPIC, "--id", "K"]).await.failed_with("it was recalled or cancelled");
    cluster.run(&["message", TOPIC, "--id", "L"]).await.failed_with("or have expired");
}
