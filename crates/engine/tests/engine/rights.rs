//! The engine demands rights by itself, so no front can forget them.

use std::collections::BTreeSet;

use gantry_engine::ErrorKind;
use gantry_engine::consume::FailedMessage;
use gantry_engine::manage::{KeySearch, ResetTarget};
use gantry_engine::message::Message;
use gantry_engine::offsets::QueueKey;
use gantry_model::consumer::{MessageQueue, Subscription};
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::Boundary;

use crate::fixture::*;
use crate::sending::{half, verdict};

const ACCOUNTS: &str = "{accessKey: nobody, secretKey: hunter22},
    {accessKey: shop, secretKey: hunter22, defaultTopicPerm: PUB|SUB, groupPerms: [billing=SUB]},
    {accessKey: rival, secretKey: hunter22, defaultTopicPerm: PUB|SUB}";

#[tokio::test]
async fn a_user_without_rights_is_denied_every_call() {
    let engine = Setup { accounts: Some(ACCOUNTS), ..Setup::default() }.start().await;
    let (shop, nobody, api) = (engine.client_of("shop"), engine.client_of("nobody"), &engine.api);
    let (sent, open) = (shop.send(message("secret")).await.unwrap(), shop.send(half("secret")).await.unwrap());
    let (caller, principal, key) = (nobody.caller(), &nobody.principal, QueueKey::new(GROUP, TOPIC, 0));
    let failed =
        FailedMessage { group: GROUP.into(), log_offset: LogOffset(sent.log_offset), ..FailedMessage::default() };
    let search =
        KeySearch { topic: TOPIC.into(), key: "k".into(), is_unique_key: false, times: 0..=1, max_messages: 1 };
    let queues = vec![MessageQueue { topic: TOPIC.into(), ..MessageQueue::default() }];
    let outcomes = [
        kind_of(nobody.send(message("x")).await),
        kind_of(api.producer.reply(caller, message("x")).await),
        kind_of(api.producer.recall(caller, TOPIC, "").await),
        kind_of(api.transactions.end(caller, &verdict(open, true)).await),
        kind_of(nobody.pull(pull_from(0)).await),
        kind_of(api.consumer.offset(caller, &key, true).await),
        kind_of(api.consumer.commit(caller, key, QueueOffset(1), true).await),
        kind_of(api.consumer.bounds(caller, TOPIC, 0).await),
        kind_of(api.consumer.offset_at_time(caller, TOPIC.into(), 0, 0, Boundary::Lower).await),
        kind_of(api.consumer.earliest_time(caller, TOPIC.into(), 0).await),
        kind_of(api.consumer.send_back(caller, &failed).await),
        kind_of(nobody.join("c", consumer(GROUP)).await),
        kind_of(api.membership.leave_consumer_group(caller, GROUP, "c")),
        kind_of(api.membership.members(caller, GROUP)),
        kind_of(api.membership.describe(caller, GROUP)),
        kind_of(api.membership.inherited(caller, GROUP)),
        kind_of(api.membership.check_subscription(caller, &Subscription::tags(TOPIC, "*"))),
        kind_of(api.membership.unlock(caller, GROUP, "c", &queues)),
        kind_of(api.membership.lock(caller, GROUP, "c", queues).await),
        kind_of(api.lookup.topic(principal, TOPIC)),
        kind_of(api.lookup.group(principal, GROUP)),
        kind_of(api.editor.open(&shop.principal)),
        kind_of(api.progress.of_topic(caller, TOPIC).await),
        kind_of(api.progress.of_group(caller, GROUP, BTreeSet::new()).await),
        kind_of(api.progress.groups_of_topic(caller, TOPIC)),
        kind_of(api.resets.reset(caller, GROUP, TOPIC, Some(0), ResetTarget::Offset(QueueOffset::ZERO)).await),
        kind_of(api.cloner.open(&shop.principal)),
        kind_of(api.lookup.by_key(caller, search).await),
        kind_of(api.lookup.by_log_offset(caller, LogOffset(sent.log_offset)).await),
        kind_of(api.member.open(&shop.principal)),
    ];
    assert_eq!(outcomes, outcomes.map(|_| Some(ErrorKind::Denied)));
    assert_eq!(bodies(&shop.pull(pull_from(0)).await.unwrap()), ["secret"]);
}

#[tokio::test]
async fn a_publisher_can_neither_end_anothers_transaction_nor_feed_its_retries() {
    let engine = Setup { accounts: Some(ACCOUNTS), ..Setup::default() }.start().await;
    let (shop, rival) = (engine.client_of("shop"), engine.client_of("rival"));
    let commit = verdict(shop.send(half("order")).await.unwrap(), true);
    assert_eq!(kind_of(engine.api.transactions.end(rival.caller(), &commit).await), Some(ErrorKind::Denied));
    assert_eq!(kind_of(engine.api.transactions.end(shop.caller(), &commit).await), None);

    let retry = Message { topic: "%RETRY%billing", ..message("forged") };
    assert_eq!(kind_of(rival.send(retry).await), Some(ErrorKind::Denied));
}

#[tokio::test]
async fn a_group_that_is_denied_does_not_cost_a_client_its_others() {
    let engine = Setup { accounts: Some(ACCOUNTS), ..Setup::default() }.start().await;
    let (shop, membership) = (engine.client_of("shop"), &engine.api.membership);
    let heartbeat =
        membership.heartbeat(shop.caller(), "c", &[], vec![consumer("hr"), consumer(GROUP)], Default::default());
    assert_eq!(kind_of(heartbeat.await), Some(ErrorKind::Denied));
    let members = ["hr", GROUP].map(|group| membership.members(engine.client().caller(), group).unwrap().len());
    assert_eq!(members, [0, 1]);
}
