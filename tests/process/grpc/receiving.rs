//! What gRPC's consumers receive, and what they may say of it.

use std::io::Write;

use gantry_harness::{Calls, Server, http_get, settles};
use gantry_model::consumer::{self, ConsumerData};
use gantry_model::retry;
use gantry_model::settings::GroupConfig;
use gantry_protocol::body::{Connections, ConsumerList, Heartbeat};
use gantry_protocol::code::request;
use gantry_protocol::header::{ConsumerGroup, SendMessage};
use gantry_protocol::{Frame, RemotingClient};

use super::*;
use crate::{GANTRY, lone_broker};

async fn change_invisible(client: &GrpcChannel, handle: &str, millis: i64) -> ChangeInvisibleDurationResponse {
    let (group, topic, receipt_handle) = (Resource::named(GROUP), Resource::named(TOPIC), handle.into());
    let invisible_duration = Some(duration_of_millis(millis));
    let request =
        ChangeInvisibleDurationRequest { group, topic, receipt_handle, invisible_duration, ..Default::default() };
    client.call(&request).await.unwrap()
}

async fn ask_about_group(remoting: &RemotingClient, code: i32) -> anyhow::Result<Frame> {
    Ok(remoting.ask(Frame::request(code).with_header(&ConsumerGroup { group: GROUP.into() })).await?)
}

#[tokio::test]
async fn a_parked_receive_gets_a_message_with_all_of_its_fields_even_if_that_creates_the_topic() {
    let broker = Server::broker(GANTRY, &[], &[]).started().await;
    let client = connect(broker.address(), "both").await;
    let mut sent = message("hello", |it| {
        (it.tag, it.keys, it.born_host) = (Some("red".into()), vec!["k1".into(), "k2".into()], "shop-1".into());
        (it.message_group, it.trace_context) = (Some("order-1".into()), Some("trace".into()));
        it.born_timestamp = Some(timestamp_of_millis(1234));
    });
    sent.user_properties.insert("size".into(), "größer".into());
    assert_nothing_to_receive(&client).await;
    let (received, _) = tokio::join!(receive(&client, 1, A_MINUTE), send(&client, sent.clone()));

    let got = system(&received[0]);
    // printf hello | md5sum
    assert_eq!(got.body_digest.as_ref().unwrap().checksum, "5D41402ABC4B2A76B9719D911017C592");
    assert_eq!((got.delivery_attempt(), got.message_type(), got.queue_offset), (1, MessageType::Fifo, Some(0)));
    let SystemProperties { tag, keys, message_id, born_host, message_group, trace_context, born_timestamp, .. } =
        got.clone();
    let kept = SystemProperties {
        tag,
        keys,
        message_id,
        born_host,
        message_group,
        trace_context,
        born_timestamp,
        ..Default::default()
    };
    assert_eq!(Message { system_properties: Some(kept), ..received[0].clone() }, sent);

    let page = http_get(broker.metrics_address(), "/metrics").await.unwrap().1;
    let counts = |line: &&str| line.starts_with("rocketmq_rpc_latency_milliseconds_count") && line.contains("\"grpc\"");
    let counted = Vec::from_iter(page.lines().filter(counts));
    assert!(counted.iter().any(|line| line.contains("\"send_message\"") && line.ends_with(" 1")), "{counted:?}");
    assert!(counted.iter().any(|line| line.contains("\"message_not_found\"")), "{counted:?}");
}

#[tokio::test]
async fn a_message_returns_until_it_is_acknowledged_and_only_its_latest_handle_counts() {
    let (broker, _) = lone_broker(&[SHORT_INVISIBLE]).await;
    let client = connect(broker.address(), "both").await;
    send(&client, plain("m")).await;
    let first = receive(&client, 1, 50).await.remove(0);
    let second = receive(&client, 1, A_MINUTE).await.remove(0);
    assert_eq!(code(&change_invisible(&client, handle(&second), -1).await.status), Code::IllegalInvisibleTime);
    assert_eq!(code(&change_invisible(&client, handle(&second), 0).await.status), Code::Ok);
    let third = receive(&client, 1, A_MINUTE).await.remove(0);
    assert_eq!([&first, &second, &third].map(|it| system(it).delivery_attempt()), [1, 2, 3]);

    let longer = change_invisible(&client, handle(&third), 2 * A_MINUTE).await.receipt_handle;
    let reply = ack(&client, &[handle(&first), "nonsense", handle(&second), &longer]).await;
    let (stale, codes) = (Code::InvalidReceiptHandle, Vec::from_iter(reply.entries.iter().map(|it| code(&it.status))));
    assert_eq!((code(&reply.status), codes), (Code::MultipleResults, vec![stale, stale, stale, Code::Ok]));
    let mut refusals = reply.entries[..3].iter().map(|it| &it.status.as_ref().unwrap().message);
    assert!(refusals.all(|why| why.starts_with("INVALID_RECEIPT_HANDLE: ")), "{reply:?}");
    assert_eq!(code(&change_invisible(&client, &longer, 0).await.status), stale);
    assert_nothing_to_receive(&client).await;
}

#[tokio::test]
async fn each_fault_of_a_receive_has_its_code() {
    let (broker, remoting) = lone_broker(&["autoCreateTopicEnable=false", "autoCreateSubscriptionGroup=false"]).await;
    let client = connect(broker.address(), "consumer").await;
    let (mut telemetry, refusal) = Telemetry::open(&client, consumer_settings()).await;
    assert_eq!(code(&refusal.status), Code::ConsumerGroupNotFound);
    assert!(telemetry.next().await.unwrap_err().to_string().contains("autoCreateSubscriptionGroup"));
    remoting.ask(Frame::request(request::PUT_GROUP).with_json(&GroupConfig::new(GROUP))).await.unwrap();

    let good = poll(0, A_MINUTE);
    let missing = Some(MessageQueue { topic: Resource::named("Missing"), ..Default::default() });
    let sql = Some(FilterExpression { r#type: FilterType::Sql.into(), expression: "a >".into() });
    for (expected, faulty) in [
        (Code::IllegalInvisibleTime, poll(0, 9999)),
        (Code::IllegalInvisibleTime, poll(0, 12 * 60 * A_MINUTE + 1)),
        (Code::IllegalPollingTime, poll(-1, A_MINUTE)),
        (Code::BadRequest, ReceiveMessageRequest { batch_size: 0, ..good.clone() }),
        (Code::IllegalConsumerGroup, ReceiveMessageRequest { group: None, ..good.clone() }),
        (Code::ConsumerGroupNotFound, ReceiveMessageRequest { group: Resource::named("missing"), ..good.clone() }),
        (Code::TopicNotFound, ReceiveMessageRequest { message_queue: missing, ..good.clone() }),
        (Code::IllegalFilterExpression, ReceiveMessageRequest { filter_expression: sql, ..good.clone() }),
    ] {
        assert_eq!(try_receive(&client, &faulty).await.0, expected);
    }

    let mut hurried = client.clone();
    hurried.set_timeout(std::time::Duration::from_millis(400));
    let answer = timeout(std::time::Duration::from_secs(15), try_receive(&hurried, &poll(20_000, A_MINUTE))).await;
    assert_eq!(answer.expect("it waited past the deadline").0, Code::MessageNotFound);
}

#[tokio::test]
async fn remotings_packed_bodies_come_plain_and_its_retries_under_their_own_topic() {
    let (broker, remoting) = lone_broker(&[]).await;
    let client = connect(broker.address(), "consumer").await;
    let (large, mut packed) = ("x".repeat(3 << 20), flate2::write::ZlibEncoder::new(Vec::new(), Default::default()));
    packed.write_all(large.as_bytes()).unwrap();
    for body in [packed.finish().unwrap(), b"damaged".to_vec()] {
        let send = SendMessage { sys_flag: 0x301, ..SendMessage::new(TOPIC, 0, "") };
        remoting.ask(send.to_frame().with_body(body)).await.unwrap();
    }
    let received = receive(&client, 2, A_MINUTE).await;
    assert!(bodies(&received) == [&large, "damaged"]);
    let digests = Vec::from_iter(received.iter().map(|it| system(it).body_digest.as_ref().unwrap().checksum.len()));
    assert_eq!(digests, [32, 1], "a wrong digest marks the damaged one");

    let (retries, origin) = (format!("%RETRY%{GROUP}"), format!("RETRY_TOPIC\u{1}{TOPIC}\u{2}"));
    remoting.ask(SendMessage::new(&retries, 0, &origin).to_frame().with_body("retry")).await.unwrap();
    let retry = receive(&client, 1, A_MINUTE).await.remove(0);
    assert_eq!((Resource::name_of(&retry.topic), retry.user_properties.len()), (TOPIC, 0));
    let (group, receipt_handle) = (Resource::named(GROUP), handle(&retry).into());
    let forward =
        ForwardMessageToDeadLetterQueueRequest { group, topic: retry.topic, receipt_handle, ..Default::default() };
    assert_eq!(code(&client.call(&forward).await.unwrap().status), Code::Ok);
    assert_eq!(remoting.read_queue(&format!("%DLQ%{GROUP}"), 0).await.unwrap(), ["retry"]);
}

#[tokio::test]
async fn a_push_consumer_gets_its_groups_settings_and_is_a_member_that_holds_no_queue() {
    let (broker, remoting) = lone_broker(&[]).await;
    let policy = retry::RetryPolicy::Customized(vec![std::time::Duration::from_secs(7)]).to_json();
    let (group_retry_policy, new) = (Some(policy), GroupConfig::new(GROUP));
    let group = GroupConfig { consume_message_orderly: true, retry_max_times: 2, group_retry_policy, ..new };
    remoting.ask(Frame::request(request::PUT_GROUP).with_json(&group)).await.unwrap();
    let consumer_data_set = vec![ConsumerData::new(GROUP, vec![consumer::Subscription::tags(TOPIC, "red")])];
    let heartbeat = Heartbeat { client_id: "puller".into(), consumer_data_set, producer_data_set: Vec::new() };
    remoting.ask(Frame::request(request::HEARTBEAT).with_json(&heartbeat)).await.unwrap();

    let client = connect(broker.address(), "popper").await;
    let (_telemetry, answer) = Telemetry::open(&client, consumer_settings()).await;
    let Settings { subscription, backoff_policy, .. } = answer.settings.unwrap();
    let RetryPolicy { max_attempts, customized_backoff, .. } = backoff_policy.unwrap();
    assert_eq!((subscription.unwrap().fifo, max_attempts), (Some(true), 3));
    assert_eq!(customized_backoff.unwrap().next, [duration_of_millis(7000)]);

    let shown =
        async || anyhow::Ok(ask_about_group(&remoting, request::CONSUMER_CONNECTIONS).await?.json::<Connections>()?);
    let ids = |shown: Connections| Vec::from_iter(shown.connection_set.into_iter().map(|it| it.client_id));
    assert_eq!(shown().await.unwrap().subscription_table[TOPIC].subscription.sub_string, "red");
    assert_eq!(ids(shown().await.unwrap()), ["popper", "puller"]);
    let sharing: ConsumerList = ask_about_group(&remoting, request::CONSUMER_LIST).await.unwrap().json().unwrap();
    assert_eq!(sharing.consumer_id_list, ["puller"]);

    // What it holds returns when it has finished, also if it says so on another connection.
    send(&client, plain("held")).await;
    assert_eq!(try_receive(&client, &ReceiveMessageRequest { auto_renew: true, ..poll(20_000, 0) }).await.1.len(), 1);
    let again = connect(broker.address(), "popper").await;
    again.call(&NotifyClientTerminationRequest { group: Resource::named(GROUP) }).await.unwrap();
    assert_eq!(ids(shown().await.unwrap()), ["puller"]);
    let successor = connect(broker.address(), "successor").await;
    assert_eq!(bodies(&receive(&successor, 1, A_MINUTE).await), ["held"]);

    // One whose settings the broker lacks is a member by its heartbeat, until it disconnects.
    let heartbeat = HeartbeatRequest { group: Resource::named(GROUP), client_type: ClientType::SimpleConsumer.into() };
    assert_eq!(code(&successor.call(&heartbeat).await.unwrap().status), Code::Ok);
    assert_eq!(ids(shown().await.unwrap()), ["puller", "successor"]);
    drop(successor);
    settles(["puller"], async || shown().await.map(ids)).await;
}

#[tokio::test]
async fn what_a_lost_connection_carried_returns_though_its_client_stays_on_another() {
    let (broker, _) = lone_broker(&[]).await;
    let (lost, kept) = (connect(broker.address(), "popper").await, connect(broker.address(), "popper").await);
    send(&kept, plain("m")).await;
    let renewed = ReceiveMessageRequest { auto_renew: true, ..poll(20_000, 0) };
    assert_eq!(try_receive(&lost, &renewed).await.1.len(), 1);
    drop(lost);
    // It is hidden for 30 s at first.
    for _ in 0..3 {
        if let [again] = &try_receive(&kept, &renewed).await.1[..] {
            return assert_eq!(system(again).delivery_attempt(), 2);
        }
    }
    panic!("the message is still being renewed");
}
