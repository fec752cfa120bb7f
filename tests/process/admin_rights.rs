//! What keeps the log from those whom a broker's users and rights shut out: an administrator's own rules, and the
//! secret.

use gantry_harness::{Calls, Scratch, Server};
use gantry_model::record::MessageId;
use gantry_model::settings::TopicConfig;
use gantry_protocol::code::{request, response};
use gantry_protocol::header::SendMessage;
use gantry_protocol::{AccessKey, Dialer, Frame};

use crate::{GANTRY, GROUP, TOPIC, assert_refused};

const DENIED: i32 = response::NO_PERMISSION;
const USERS: &str = "accounts:
- {accessKey: root, secretKey: root-secret, admin: true}
- accessKey: ops
  secretKey: ops-secret
  admin: true
  defaultTopicPerm: PUB|SUB
  defaultGroupPerm: SUB
  topicPerms: [Payroll=DENY]
  groupPerms: [hr=DENY]
";

fn broker_with_users(files: &Scratch) -> Server {
    let file = format!("gantryAclFile={}", files.write("users.yml", USERS).display());
    Server::broker(GANTRY, &[], &["aclEnable=true", &file])
}

#[tokio::test]
async fn a_broker_with_users_does_not_start_without_the_secret() {
    let files = Scratch::new("acl");
    let outcome = GANTRY.run(broker_with_users(&files).arguments()).await;
    outcome.failed_with("aclEnable=true needs the cluster's secret");
    outcome.failed_with("set gantrySecretFile");
}

#[tokio::test]
async fn an_administrator_manages_what_its_rules_deny_but_reaches_none_of_its_messages() {
    let files = Scratch::new("acl");
    let broker = broker_with_users(&files).with_secret().started().await;
    let connect = async |user: &str| {
        let dialer = Dialer { key: Some(AccessKey::new(user, &format!("{user}-secret"))), tls: None };
        gantry_harness::connect_with(&dialer, broker.address()).await
    };
    let (root, ops) = (connect("root").await, connect("ops").await);
    ops.put_topic(&TopicConfig::new("Payroll", 1)).await.unwrap();
    ops.send_text(TOPIC, 0, "allowed").await.unwrap();
    ops.join("own", GROUP, TOPIC, "*").await.unwrap();
    let sent = root.send(&SendMessage::new("Payroll", 0, "TIMER_DELAY_SEC\u{1}600"), "salary").await.unwrap();
    root.commit_offset("hr", "Payroll", 0, 0).await.unwrap();

    assert_eq!(ops.max_offset("Payroll", 0).await.unwrap(), 0);
    assert!(ops.groups_of("Payroll").await.unwrap().contains("hr"));
    ops.progress("hr", Some("Payroll")).await.unwrap();

    assert_refused(ops.send_text("Payroll", 0, "forged").await, DENIED, "publish right on topic \"Payroll\"");
    assert_refused(ops.read_queue("Payroll", 0).await, DENIED, "subscribe right on topic \"Payroll\"");
    assert_refused(ops.read_queue("rmq_sys_gantry_timer", 0).await, DENIED, "rmq_sys_gantry_timer");
    assert_refused(ops.record_at(MessageId::parse(&sent.message_id).unwrap().log_offset.0).await, DENIED, "Payroll");
    assert_refused(ops.commit_offset("hr", TOPIC, 0, 0).await, DENIED, "group \"hr\"");
    let mut hand_over = Frame::request(request::CONSUME_DIRECTLY);
    for (field, value) in [("consumerGroup", GROUP), ("clientId", "own"), ("msgId", &sent.message_id)] {
        hand_over.fields.push(field, value);
    }
    assert_refused(ops.ask(hand_over).await, DENIED, "Payroll");
}
