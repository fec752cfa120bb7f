//! Who may make which request of a broker with `aclEnable`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use gantry_harness::{Calls, Scratch, Server, eventually, until};
use gantry_model::consumer::{ConsumerData, Subscription};
use gantry_model::names;
use gantry_model::record::{BatchEntry, MessageId, Record, properties, sys_flag};
use gantry_model::settings::{GroupConfig, TopicConfig};
use gantry_protocol::body::Heartbeat;
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{Pull, SendMessage, Sent};
use gantry_protocol::peer::Gatekeeper;
use gantry_protocol::{AccessKey, Dialer, Frame, RemotingClient};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{GANTRY, GROUP, QUIET, TOPIC, assert_not_asked, assert_refused, assert_waits};

const DENIED: i32 = response::NO_PERMISSION;
const ADMIN: &str = "root";
/// Each user's name and rights. A user's secret key is its name with `-secret` after it.
const USERS: [(&str, &str); 7] = [
    (ADMIN, "admin: true"),
    ("nobody", "admin: false"),
    ("producer", "topicPerms: [DemoTopic=PUB, DefaultCluster_REPLY_TOPIC=PUB]"),
    ("reader", "topicPerms: [DemoTopic=SUB]"),
    ("member", "groupPerms: [readers=SUB]"),
    ("consumer", "topicPerms: [Demo*=SUB], groupPerms: [read*=SUB]"),
    ("neighbour", "topicPerms: ['*=PUB|SUB', DemoTopic=DENY], groupPerms: ['*=SUB', readers=DENY]"),
];

fn key(user: &str) -> AccessKey {
    AccessKey::new(user, &format!("{user}-secret"))
}

fn signed(user: &str, mut request: Frame) -> Frame {
    key(user).sign(&mut request);
    request
}

fn acl_text(users: &[(&str, &str)]) -> String {
    let account =
        |(name, rights): &(&str, &str)| format!("- {{accessKey: {name}, secretKey: {name}-secret, {rights}}}\n");
    format!("accounts:\n{}", users.iter().map(account).collect::<String>())
}

/// A broker with [`USERS`], on which [`TOPIC`] has one queue.
struct Guarded {
    server: Server,
    file: PathBuf,
    _home: Scratch,
}

impl Guarded {
    async fn start(settings: &[&str]) -> Self {
        let home = Scratch::new("acl");
        std::fs::create_dir(home.join("conf")).unwrap();
        let file = home.write("conf/plain_acl.yml", &acl_text(&USERS));
        let own = ["aclEnable=true", &format!("rocketmqHome={}", home.path().display())];
        let server = Server::broker(GANTRY, &[], &own).with_secret();
        server.configure(settings);
        let server = server.started().await;
        let broker = Self { server, file, _home: home };
        broker.client(ADMIN).await.put_topic(&TopicConfig::new(TOPIC, 1)).await.unwrap();
        broker
    }

    async fn client(&self, user: &str) -> RemotingClient {
        Dialer { key: Some(key(user)), tls: None }.connect(self.server.address()).await.unwrap()
    }

    /// A connection that has sent a heartbeat, and what the broker asks of it.
    async fn listener(&self, user: &str, client_id: &str) -> (RemotingClient, mpsc::Receiver<Frame>) {
        let (client, questions) = RemotingClient::connect_listening(self.server.address()).await.unwrap();
        let heartbeat = json!({"clientID": client_id, "producerDataSet": [{"groupName": "gantry"}]});
        client.ask(signed(user, Frame::request(request::HEARTBEAT).with_json(&heartbeat))).await.unwrap();
        (client, questions)
    }

    async fn send(&self, user: &str, pairs: &[(&str, &str)]) -> Sent {
        let text = properties::join(pairs.iter().copied());
        self.client(user).await.send(&SendMessage::new(TOPIC, 0, &text), "confidential").await.unwrap()
    }

    async fn send_half(&self) -> Sent {
        self.send("producer", &[(properties::TRANSACTION, "true"), (properties::PRODUCER_GROUP, "gantry")]).await
    }
}

fn log_offset(sent: &Sent) -> String {
    MessageId::parse(&sent.message_id).unwrap().log_offset.to_string()
}

/// The users who may make a request, apart from the administrator. `None` for a request that no broker answers.
fn entitled(code: i32) -> Option<&'static [&'static str]> {
    use request::*;
    Some(match code {
        SEND | SEND_V2 | SEND_BATCH | REPLY | REPLY_V2 | END_TRANSACTION | RECALL_MESSAGE => &["producer"],
        PULL | LITE_PULL | QUERY_OFFSET | COMMIT_OFFSET | RESET_OFFSETS | SEND_BACK | HEARTBEAT | LOCK_QUEUES
        | UNLOCK_QUEUES | CONSUME_STATS => &["consumer"],
        POP | ACK | BATCH_ACK | CHANGE_INVISIBLE | QUERY_ASSIGNMENT => &["consumer"],
        UNREGISTER_CLIENT | CONSUMER_LIST | CONSUMER_CONNECTIONS | GROUP_CONFIG => &["member", "consumer"],
        FIND_BY_KEY | VIEW_MESSAGE | TOPIC_CONSUMERS | CHECK_CLIENT_CONFIG => &["reader", "consumer"],
        TOPIC_CONFIG | TOPIC_STATS | MIN_OFFSET | MAX_OFFSET | OFFSET_AT_TIME | EARLIEST_TIME => {
            &["producer", "reader", "consumer"]
        }
        GROUP_EVIDENCE => &["member", "consumer"],
        MESSAGE_TRAIL | LIST_WAITING => &["reader", "consumer"],
        COUNT_WAITING => &["producer", "reader", "consumer"],
        CANCEL_TIMER => &["producer"],
        DEAD_LETTERS | HISTORY => &["member", "consumer"],
        GROUP_STATUS | LISTING | USERS => &["nobody", "producer", "reader", "member", "consumer", "neighbour"],
        PUT_TOPIC
        | DELETE_TOPIC
        | ALL_TOPICS
        | BROKER_SYSTEM_TOPICS
        | PUT_GROUP
        | DELETE_GROUP
        | ALL_GROUPS
        | BROKER_CONFIG
        | UPDATE_BROKER_CONFIG
        | RUNTIME_INFO
        | VIEW_STATS
        | PRODUCER_CONNECTIONS
        | CONSUMER_RUNNING_INFO
        | CONSUMER_STATUS
        | CONSUME_DIRECTLY
        | SET_CONSUME_MODE
        | PUT_TOPICS
        | PUT_GROUPS
        | TIME_SPANS
        | CLEAN_EXPIRED_QUEUES
        | CLONE_OFFSETS
        | CLEAN_UNUSED_TOPICS
        | ALL_CONSUME_STATS
        | LIST_QUEUE
        | ALL_PRODUCERS
        | DELETE_EXPIRED_LOG
        | GROUP_TOPICS
        | GROUP_SUBSCRIPTION
        | REPLICATION_STATUS
        | EPOCHS
        | SHOW_USER
        | LIST_USERS
        | SHOW_RIGHTS
        | LIST_RIGHTS
        | CHECK_ADMIN
        | CLIENTS
        | MIGRATION_STATUS
        | UPDATE_MIGRATION
        | DRAIN_BACKLOG
        | MARK_DEAD_LETTERS
        | SWITCHOVER => &[],
        // A broker's to its clients, a name server's, and those within a link between peers.
        CHECK_TRANSACTION
        | CONSUMERS_CHANGED
        | RESET_CLIENT_OFFSETS
        | CLIENT_OFFSETS
        | PUSH_REPLY
        | PUT_KV
        | GET_KV
        | DELETE_KV
        | REGISTER_BROKER
        | UNREGISTER_BROKER
        | ROUTE
        | CLUSTER_INFO
        | WIPE_WRITE_PERMISSION
        | TOPIC_LIST
        | DELETE_ROUTE
        | REGISTER_TOPIC
        | KV_LIST
        | CLUSTER_TOPIC_LIST
        | SYSTEM_TOPIC_LIST
        | NAME_SERVER_CONFIG
        | QUERY_DATA_VERSION
        | ADD_WRITE_PERMISSION
        | BROKER_MEMBERS
        | GRPC_ROUTE
        | BROKER_HEARTBEAT
        | PEER_MESSAGE
        | PEER_LOG => return None,
        new => panic!("say here who may make request {new}"),
    })
}

/// A request of any code about [`TOPIC`] and [`GROUP`], with every field that one could need.
fn about_everything(code: i32, stored: &Sent, half: &Sent) -> Frame {
    let mut request = Frame::request(code);
    let groups = ["consumerGroup", "group", "groupName"].map(|key| (key, GROUP));
    let zeroes = "queueId sysFlag bornTimestamp flag queueOffset commitOffset suspendTimeoutMillis subVersion timestamp \
                  delayLevel beginTimestamp endTimestamp tranStateTableOffset recallHandle \
                  invisibleTime pollTime initMode";
    let (offset, half, commit) = (log_offset(stored), log_offset(half), sys_flag::TRANSACTION_COMMIT.to_string());
    let others = [("topic", TOPIC), ("producerGroup", "gantry"), ("clientID", "c"), ("key", "k"), ("maxNum", "1")];
    request.fields.push("extraInfo", "0 0 0 0");
    let messages =
        [("maxMsgNums", "1"), ("offset", &offset), ("commitLogOffset", &half), ("commitOrRollback", &commit)];
    for (key, value) in groups.into_iter().chain(zeroes.split(' ').map(|key| (key, "0"))).chain(others).chain(messages)
    {
        request.fields.push(key, value);
    }
    if code == request::HISTORY {
        return request.with_json(&json!({"group": GROUP}));
    }
    let subscription = Subscription::tags(TOPIC, "*");
    request.with_json(&json!({
        "clientID": "c", "clientId": "c", "consumerGroup": GROUP, "groupName": GROUP, "subscriptionData": subscription,
        "consumerDataSet": [ConsumerData::new(GROUP, vec![subscription.clone()])],
        "mqSet": [{"topic": TOPIC, "brokerName": "broker-a", "queueId": 0}],
        "topic": TOPIC, "strategyName": "AVG", "acks": [{"c": GROUP, "t": TOPIC, "b": "AQ=="}],
    }))
}

#[tokio::test]
async fn every_request_code_needs_a_signature_and_exactly_its_rights() {
    let broker = Guarded::start(&[]).await;
    let (stored, half, client) =
        (broker.send("producer", &[]).await, broker.send_half().await, broker.server.client().await);
    // The handshake has proofs of its own, and a relay's notice gets no reply and concerns only its own connection.
    let mut codes = request::ALL.to_vec();
    codes.retain(|&code| !Gatekeeper::handles(code) && code != request::CLIENT_MOVING);
    codes.sort_by_key(|code| matches!(*code, request::DELETE_TOPIC | request::DELETE_GROUP));

    for code in codes {
        let request = about_everything(code, &stored, &half);
        let (mut wrong_key, mut altered) = (request.clone(), signed(ADMIN, request.clone()));
        AccessKey::new(ADMIN, "a-wrong-secret").sign(&mut wrong_key);
        altered.fields.push("topic", "Another");
        assert_refused(client.ask(request.clone()).await, DENIED, "needs an AccessKey");
        for forged in [wrong_key, altered, signed("stranger", request.clone())] {
            assert_refused(client.ask(forged).await, DENIED, "is unknown, or has another secret key");
        }

        let Some(entitled) = entitled(code) else {
            assert_refused(client.ask(signed(ADMIN, request)).await, response::NOT_SUPPORTED, "not supported");
            continue;
        };
        let mut admitted = BTreeSet::new();
        for (user, _) in USERS {
            let reply = client.call(signed(user, request.clone())).await.unwrap();
            if reply.code != DENIED || !reply.remark.starts_with(&format!("user {user:?} lacks the ")) {
                admitted.insert(user);
            }
        }
        assert_eq!(admitted, entitled.iter().copied().chain([ADMIN]).collect(), "request {code}");
    }
}

#[tokio::test]
async fn a_refusal_names_user_resource_and_right_and_is_logged_without_any_secret() {
    let mut broker = Guarded::start(&[]).await;
    let remark = r#"user "reader" lacks the publish right on topic "DemoTopic""#;
    assert_refused(broker.client("reader").await.send_text(TOPIC, 0, "no").await, DENIED, remark);
    let admin = broker.client(ADMIN).await;
    assert!(admin.read_queue(TOPIC, 0).await.unwrap().is_empty());

    let (log, config) =
        (broker.server.process().log(), admin.ask(Frame::request(request::BROKER_CONFIG)).await.unwrap());
    let config = String::from_utf8_lossy(&config.body);
    assert!(log.contains(remark) && config.contains("aclEnable=true"), "{log}{config}");
    assert!(!format!("{log}{config}").contains("-secret"));
}

#[tokio::test]
async fn no_other_topic_leads_to_a_topics_messages() {
    let broker = Guarded::start(&[]).await;
    let (delayed, half) = (broker.send("producer", &[(properties::DELAY_LEVEL, "18")]).await, broker.send_half().await);
    let (neighbour, reader) = (broker.client("neighbour").await, broker.client("reader").await);
    for waiting in [delayed, half] {
        let offset = log_offset(&waiting).parse().unwrap();
        assert_refused(neighbour.record_at(offset).await, DENIED, TOPIC);
        assert!(!reader.record_at(offset).await.unwrap().is_empty());
    }
    for topic in ["rmq_sys_wheel_timer", "RMQ_SYS_TRANS_HALF_TOPIC", names::ABANDONED_TRANSACTIONS] {
        assert_refused(neighbour.pull(&Pull::new("own", topic, 0, 0)).await, DENIED, "admin right");
    }
    for topic in [names::retry_topic(GROUP), names::dead_letter_topic(GROUP)] {
        assert_refused(neighbour.pull(&Pull::new("own", &topic, 0, 0)).await, DENIED, r#"group "readers""#);
        assert_refused(neighbour.send_text(&topic, 0, "forged").await, DENIED, r#"group "readers""#);
    }

    // A send-back would copy the message to where its own group can read it.
    let mut send_back = Frame::request(request::SEND_BACK);
    for (key, value) in
        [("group", "own"), ("delayLevel", "-1"), ("offset", &log_offset(&broker.send("producer", &[]).await))]
    {
        send_back.fields.push(key, value);
    }
    assert_refused(neighbour.ask(send_back).await, DENIED, r#"subscribe right on topic "DemoTopic""#);

    let tool = Pull::new(names::TOOLS_GROUP, TOPIC, 0, 0);
    assert_eq!(reader.pull(&tool).await.unwrap().records().count(), 1);
    assert_refused(
        reader.pull(&Pull { sys_flag: tool.sys_flag | Pull::COMMITS, ..tool }).await,
        DENIED,
        "TOOLS_CONSUMER",
    );
}

#[tokio::test]
async fn no_property_or_second_spelling_carries_a_message_into_a_topic() {
    let broker = Guarded::start(&[]).await;
    let (neighbour, admin) = (broker.client("neighbour").await, broker.client(ADMIN).await);
    let redirected = properties::join([
        (properties::REAL_TOPIC, TOPIC),
        (properties::REAL_QUEUE, "0"),
        (properties::RETRY_TOPIC, TOPIC),
        ("TIMER_DELAY_MS", "50"),
    ]);
    neighbour.send(&SendMessage::new("Own", 0, &redirected), "forged").await.unwrap();
    let arrived = eventually("the timer", async || {
        let pulled = neighbour.pull(&Pull::new("own", "Own", 0, 0)).await?;
        Ok(Record::parse(&pulled.body)?.log_offset)
    })
    .await;

    let mut send_back = Frame::request(request::SEND_BACK);
    for (key, value) in [("group", "own"), ("delayLevel", "-1"), ("offset", &arrived.to_string())] {
        send_back.fields.push(key, value);
    }
    neighbour.ask(send_back).await.unwrap();
    let dead = neighbour.pull(&Pull::new("own", "%DLQ%own", 0, 0)).await.unwrap();
    assert_eq!(Record::parse(&dead.body).unwrap().property(properties::RETRY_TOPIC), Some("Own"));

    let (origin, mut batch) = (properties::join([(properties::RETRY_TOPIC, TOPIC)]), Vec::new());
    BatchEntry { flag: 0, body: b"forged", properties: &origin }.encode(&mut batch);
    assert_refused(neighbour.send(&SendMessage::new("%RETRY%own", 0, &origin), "forged").await, DENIED, TOPIC);
    assert_refused(
        neighbour.send(&SendMessage { batch: true, ..SendMessage::new("%RETRY%own", 0, "") }, batch).await,
        DENIED,
        TOPIC,
    );

    let mut twice = SendMessage::new("Own", 0, "").to_frame().with_body("forged");
    twice.fields.push("topic", TOPIC);
    assert_refused(neighbour.ask(twice).await, DENIED, TOPIC);
    assert!(admin.read_queue(TOPIC, 0).await.unwrap().is_empty());
}

#[tokio::test]
async fn only_a_producer_of_its_topic_is_asked_about_a_transaction() {
    let broker =
        Guarded::start(&["transactionTimeOut=1", "transactionCheckInterval=20", "transactionCheckMax=1000"]).await;
    let (impostor, mut overheard) = broker.listener("neighbour", "impostor").await;
    let (_producer, mut questions) = broker.listener("producer", "genuine").await;
    broker.send_half().await;
    for _ in 0..6 {
        assert_eq!(questions.recv().await.unwrap().code, request::CHECK_TRANSACTION);
    }
    assert_not_asked(&impostor, &mut overheard).await;
}

#[tokio::test]
async fn a_reply_needs_its_right_and_reaches_no_other_user_with_the_requesters_id() {
    let broker = Guarded::start(&[]).await;
    let (impostor, mut overheard) = broker.listener("neighbour", "the-requester").await;
    let (requester, mut replies) = broker.listener("producer", "the-requester").await;
    let (topic, to) =
        (names::reply_topic("DefaultCluster"), properties::join([(properties::REPLY_TO, "the-requester")]));
    let reply = Frame { code: request::REPLY_V2, ..SendMessage::new(&topic, 0, &to).to_frame() }.with_body("42");
    assert_refused(broker.client("consumer").await.ask(reply.clone()).await, DENIED, &topic);

    let elsewhere = Frame { code: request::REPLY_V2, ..SendMessage::new("%RETRY%readers", 0, &to).to_frame() };
    assert_refused(broker.client("consumer").await.ask(elsewhere).await, DENIED, &topic);
    let responder = broker.client(ADMIN).await;
    assert_refused(responder.ask(reply.clone()).await, response::SYSTEM_ERROR, "two users claim its id");
    assert_not_asked(&impostor, &mut overheard).await;
    drop(impostor);

    let receive = async {
        let pushed = replies.recv().await.unwrap();
        requester.post(pushed.reply_to().success()).await.unwrap();
        pushed.body
    };
    let (body, _) = tokio::join!(receive, eventually("the reply", async || Ok(responder.ask(reply.clone()).await?)));
    assert_eq!(body, "42");
}

#[tokio::test]
async fn a_heartbeat_joins_the_groups_that_it_may_and_creates_no_other() {
    let broker = Guarded::start(&[]).await;
    let (admin, consumer) = (broker.client(ADMIN).await, broker.client("consumer").await);
    let consumers = [("readers-of-secrets", "Secrets"), (GROUP, TOPIC), ("others", TOPIC)];
    let consumer_data_set =
        consumers.map(|(group, topic)| ConsumerData::new(group, vec![Subscription::tags(topic, "*")])).into();
    let heartbeat = Heartbeat { client_id: "c".into(), consumer_data_set, ..Heartbeat::default() };
    assert_refused(consumer.heartbeat(&heartbeat).await, DENIED, "lacks the subscribe right");
    assert_eq!(admin.consumer_list(GROUP).await.unwrap(), ["c"]);
    assert_eq!(Vec::from_iter(admin.group_names().await.unwrap()), [GROUP]);
}

#[tokio::test]
async fn a_changed_file_applies_to_open_connections_and_a_bad_one_to_none() {
    let mut broker = Guarded::start(&[]).await;
    let (admin, producer) = (broker.client(ADMIN).await, broker.client("producer").await);
    let (reader, consumer) = (broker.client("reader").await, broker.client("consumer").await);
    admin.ask(Frame::request(request::PUT_GROUP).with_json(&GroupConfig::new(GROUP))).await.unwrap();
    let consumer_data_set = vec![ConsumerData::new(GROUP, vec![Subscription::tags(TOPIC, "*")])];
    consumer.heartbeat(&Heartbeat { client_id: "c".into(), consumer_data_set, ..Heartbeat::default() }).await.unwrap();
    let wait = Pull::new(names::TOOLS_GROUP, TOPIC, 0, 0).parked_for(Duration::from_secs(60));
    let mut parked = Box::pin(reader.pull(&wait));
    assert_waits(&reader, &mut parked).await;

    std::fs::write(&broker.file, "accounts: [{accessKey: root, secretKey: root-secret").unwrap();
    until("the broker to complain", || broker.server.process().log().contains("the users stay as they were")).await;
    assert_eq!(producer.max_offset(TOPIC, 0).await.unwrap(), 0);

    // The reader loses its right, the consumer gets a new key, and the others stay as they are.
    let changed = acl_text(&USERS).replace("[DemoTopic=SUB]", "[]").replace("consumer-secret", "a-new-secret");
    std::fs::write(&broker.file, changed).unwrap();
    assert_refused(parked.await, DENIED, r#"user "reader" lacks"#);
    tokio::time::timeout(100 * QUIET, consumer.closed()).await.unwrap();
    gantry_harness::settles(true, async || admin.consumers(GROUP).await.map(|online| online.is_none())).await;
    assert_refused(broker.client("consumer").await.max_offset(TOPIC, 0).await, DENIED, "another secret key");
    let renewed = Dialer { key: Some(AccessKey::new("consumer", "a-new-secret")), tls: None };
    producer.send_text(TOPIC, 0, "still welcome").await.unwrap();
    assert_eq!(renewed.connect(broker.server.address()).await.unwrap().max_offset(TOPIC, 0).await.unwrap(), 1);
    assert!(!broker.server.process().log().contains("-secret"));
}

#[tokio::test]
async fn a_broker_does_not_start_without_its_users() {
    let home = Scratch::new("acl");
    let broker = Server::broker(GANTRY, &[], &["aclEnable=true"]).with_secret();
    let run = async || GANTRY.run_with(&[("ROCKETMQ_HOME", home.path().to_str().unwrap())], broker.arguments()).await;
    run().await.failed_with("conf/plain_acl.yml");
    std::fs::create_dir(home.join("conf")).unwrap();
    home.write("conf/plain_acl.yml", &acl_text(&[("shop", "topicPerms: [Orders=WRITE]")]));
    run().await.failed_with("account 1: \"WRITE\" is none of");
}

#[tokio::test]
async fn a_topic_that_a_send_creates_reaches_the_other_groups() {
    let files = Scratch::new("acl");
    let secret = format!("gantrySecretFile={}", files.write("secret", "shared").display());
    let name_server = Server::name_server(GANTRY, &[&secret]).started().await;
    let routes = format!("namesrvAddr={}", name_server.address());
    let second = Guarded::start(&[&secret, &routes, "brokerName=broker-b"]).await;
    let first = Guarded::start(&[&secret, &routes]).await;
    let groups = async || anyhow::Ok(name_server.client().await.cluster_info().await?.broker_addr_table.len());
    gantry_harness::settles(2, groups).await;

    first.client("neighbour").await.send_text("Fresh", 0, "first").await.unwrap();
    let neighbour = second.client("neighbour").await;
    gantry_harness::settles(4, async || neighbour.topic_config("Fresh").await.map(|it| it.write_queue_nums)).await;
}
