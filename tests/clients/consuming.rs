//! Filters, start points, order and rebalancing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use gantry_harness::stock::{Consume, Driver, Kind, Mode, Produce, Start};
use gantry_harness::until;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{GROUP, TOPIC, account, one_group, send, with_each_client};

with_each_client!(a_tag_filter_passes_only_its_tags);
async fn a_tag_filter_passes_only_its_tags(kind: Kind) {
    let (_cluster, clients) = one_group(kind).await;
    let _producer = send(&clients, 60, Produce { tags: &["TagB", "TagA", "TagC"], ..Produce::new(TOPIC, "p") }).await;

    let mut consumer = clients.consume(Consume { tags: "TagA || TagC", ..Consume::new(TOPIC, GROUP) }).await;

    consumer.wait_for_messages(40).await;
    let expected: Vec<_> = (0..60).filter(|number| number % 3 != 0).map(|number| format!("p-{number}")).collect();
    assert_eq!(consumer.stop().await.messages(), expected.iter().map(String::as_str).collect());
}

with_each_client!(a_new_group_can_start_at_a_time);
async fn a_new_group_can_start_at_a_time(kind: Kind) {
    let (_cluster, clients) = one_group(kind).await;
    send(&clients, 20, Produce::new(TOPIC, "before")).await;
    sleep(Duration::from_millis(1100)).await;
    let start = Start::Time(SystemTime::now());
    let mut producer = send(&clients, 20, Produce::new(TOPIC, "after")).await;

    let mut consumer = clients.consume(Consume { start, ..Consume::new(TOPIC, GROUP) }).await;

    consumer.wait_for_messages(20).await;
    let messages = consumer.stop().await.messages();
    assert!(messages.iter().all(|message| message.starts_with("after")), "{messages:?}");
    account(GROUP, [&mut producer, &mut consumer]);
}

with_each_client!(an_orderly_consumer_gets_each_queue_in_order);
async fn an_orderly_consumer_gets_each_queue_in_order(kind: Kind) {
    let (_cluster, clients) = one_group(kind).await;
    let mut producer = send(&clients, 200, Produce { mode: Mode::Queue, ..Produce::new(TOPIC, "p") }).await;

    let mut consumer = clients.consume(Consume { orderly: true, ..Consume::new(TOPIC, GROUP) }).await;

    consumer.wait_for_messages(200).await;
    let mut offsets = BTreeMap::<_, Vec<_>>::new();
    for delivery in &consumer.events().deliveries {
        offsets.entry(delivery.place.queue).or_default().push(delivery.place.offset);
    }
    assert_eq!(offsets, (0..4).map(|queue| (queue, (0..50).collect())).collect());
    account(GROUP, [&mut producer, &mut consumer]);
}

/// The queues from which a consumer got messages in the last half second.
fn current_queues(consumer: &mut Driver) -> BTreeSet<u32> {
    let since = SystemTime::now() - Duration::from_millis(500);
    consumer.events().deliveries.iter().filter(|got| got.time > since).map(|got| got.place.queue).collect()
}

with_each_client!(consumers_share_the_queues_and_take_over_from_one_that_dies);
async fn consumers_share_the_queues_and_take_over_from_one_that_dies(kind: Kind) {
    let (cluster, clients) = one_group(kind).await;
    let mut producer = clients.produce(Produce { pause: Duration::from_millis(10), ..Produce::new(TOPIC, "p") }).await;
    let mut first = clients.consume(Consume { start: Start::First, ..Consume::new(TOPIC, GROUP) }).await;
    until("one consumer to read all four queues", || current_queues(&mut first).len() == 4).await;

    let mut second = clients.consume(Consume { start: Start::First, ..Consume::new(TOPIC, GROUP) }).await;
    until("each consumer to read two queues", || {
        let (ours, theirs) = (current_queues(&mut first), current_queues(&mut second));
        ours.len() == 2 && theirs.len() == 2 && ours.is_disjoint(&theirs)
    })
    .await;

    let diagnosis = cluster.run(&["group", "diagnose", GROUP, "-o", "json"]).await.output();
    let diagnosis: Value = serde_json::from_str(&diagnosis).unwrap();
    let filters = diagnosis["members"].as_array().unwrap().iter().map(|member| &member["subscriptions"][TOPIC]);
    assert_eq!(json!([Vec::from_iter(filters), diagnosis["findings"]]), json!([["*", "*"], []]), "{diagnosis}");

    second.kill().await;
    until("the survivor to read all four queues", || current_queues(&mut first).len() == 4).await;
    let sent = producer.stop().await.acks.len();
    until("every message", || first.events().messages().union(&second.events().messages()).count() == sent).await;
    account(GROUP, [&mut producer, &mut first, &mut second]);
}
