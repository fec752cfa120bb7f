//! Push and simple consumers.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use gantry_harness::stock::grpc::{Delivery, Message, Subscribe};
use gantry_harness::{Calls, eventually, settles};

use super::stage::{BROKER, Stage, bodies, distinct};

/// The shortest invisible time that a receive may ask for.
const SHORT: Duration = Duration::from_secs(10);
/// Outlasts any test.
pub const LONG: Duration = Duration::from_secs(3600);

fn attempts(deliveries: &[Delivery]) -> Vec<(&str, u32)> {
    deliveries.iter().map(|got| (got.body.as_str(), got.attempt)).collect()
}

async fn assert_dead_letters(stage: &Stage<'_>, expected: &[&str]) {
    let (broker, topic) = (stage.cluster.client(BROKER).await, format!("%DLQ%{}", stage.name));
    settles(expected, async || broker.read_queue(&topic, 0).await).await
}

pub async fn an_unacknowledged_message_returns_after_its_invisible_time(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(2).await?;
    let consumer = stage.clients.simple_consumer(stage.subscription()).await?;
    producer.send(Message::new("acknowledged")).await?;
    consumer.ack(&consumer.take(1, SHORT).await[0]).await?;
    producer.send(Message::new("left")).await?;

    let asked = SystemTime::now();
    let first = consumer.take(1, SHORT).await;
    let second = consumer.take(1, LONG).await;

    assert_eq!((attempts(&first), attempts(&second)), (vec![("left", 1)], vec![("left", 2)]));
    assert_eq!((&second[0].message_id, &second[0].topic), (&first[0].message_id, &stage.name));
    assert!(second[0].time >= asked + SHORT);
    let refusal = consumer.ack(&first[0]).await.unwrap_err().to_string();
    assert!(refusal.contains("40013"), "{refusal}");
    consumer.ack(&second[0]).await?;
    stage.wait_until_consumed().await;
    consumer.close().await
}

pub async fn the_invisible_time_can_be_shortened_and_lengthened(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(1).await?;
    let consumer = stage.clients.simple_consumer(stage.subscription()).await?;
    producer.send(Message::new("lengthened")).await?;
    let lengthened = consumer.take(1, SHORT).await.remove(0);
    consumer.change_invisible(&lengthened, LONG).await?;
    producer.send(Message::new("shortened")).await?;

    // It returns after the other one would have.
    consumer.change_invisible(&consumer.take(1, LONG).await[0], SHORT + Duration::from_secs(1)).await?;

    let again = consumer.take(1, LONG).await;
    assert_eq!(attempts(&again), [("shortened", 2)]);
    consumer.ack(&again[0]).await?;
    consumer.ack(&lengthened).await?;
    stage.wait_until_consumed().await;
    Ok(())
}

pub async fn the_invisible_time_is_renewed(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(1).await?;
    let consumer = stage.clients.push_consumer(stage.subscription()).await?;
    producer.send(Message::new("slow").with("work", 80)).await?;
    consumer.wait_for(1).await;
    let rival = stage.clients.push_consumer(stage.subscription()).await?;

    stage.wait_until_consumed().await;

    assert_eq!(attempts(&[consumer.deliveries(), rival.deliveries()].concat()), [("slow", 1)]);
    Ok(())
}

pub async fn tags_are_matched_exactly(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(2).await?;
    let consumer = stage.clients.push_consumer(Subscribe { filter: "Aa || TagC", ..stage.subscription() }).await?;
    producer.send(Message::new("untagged")).await?;
    // The first two have the same hash code.
    for tag in ["BB", "Aa", "TagC", "tagc"] {
        producer.send(Message::new(tag).tagged(tag)).await?;
    }

    stage.wait_until_consumed().await;

    assert_eq!(distinct(&consumer.wait_for(2).await), ["Aa", "TagC"]);
    Ok(())
}

pub async fn sql_filters_select_by_properties(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(1).await?;
    let sql = |filter| Subscribe { filter, sql: true, ..stage.subscription() };
    let consumer = stage.clients.simple_consumer(sql("price BETWEEN 10 AND 20 AND TAGS = 'sale'")).await?;
    for (price, tag) in [(5, "sale"), (15, "other"), (10, "sale"), (21, "sale"), (20, "sale")] {
        producer.send(Message::new(price).tagged(tag).with("price", price)).await?;
    }

    assert_eq!(distinct(&consumer.take(2, LONG).await), ["10", "20"]);

    let broken = async { stage.clients.simple_consumer(sql("price >")).await?.receive(1, LONG).await };
    let refusal = broken.await.unwrap_err().to_string();
    assert!(refusal.contains("40010"), "{refusal}");
    Ok(())
}

pub async fn a_fifo_group_keeps_order_through_failures(stage: &Stage<'_>) -> Result<()> {
    stage.group(&["--fifo", "--retries", "2", "--retry-delays", "1s"]).await;
    let producer = stage.topic(4).await?;
    let consumer = stage.clients.push_consumer(stage.subscription()).await?;
    for number in 0..10 {
        for (order, failures) in [("a", 0), ("b", 1), ("c", 99)] {
            let message = Message::new(format!("{order}{number}")).in_group(order);
            producer.send(message.with("failures", if number == 3 { failures } else { 0 })).await?;
        }
    }

    stage.wait_until_consumed().await;

    let got = consumer.wait_for(30).await;
    let of = |order| bodies(&got).into_iter().filter(|body| body.starts_with(order)).collect::<Vec<_>>().join(" ");
    assert_eq!(of("a"), "a0 a1 a2 a3 a4 a5 a6 a7 a8 a9");
    assert_eq!(of("b"), "b0 b1 b2 b3 b3 b4 b5 b6 b7 b8 b9");
    assert_eq!(of("c"), "c0 c1 c2 c3 c3 c3 c4 c5 c6 c7 c8 c9");
    assert_dead_letters(stage, &["c3"]).await;
    Ok(())
}

pub async fn a_fifo_queue_waits_for_its_acknowledgement(stage: &Stage<'_>) -> Result<()> {
    stage.group(&["--fifo"]).await;
    let producer = stage.topic(1).await?;
    let consumer = stage.clients.simple_consumer(stage.subscription()).await?;
    for body in ["first", "second"] {
        producer.send(Message::new(body).in_group("order")).await?;
    }

    let (left, again) = (consumer.take(1, SHORT).await, consumer.take(1, LONG).await);
    consumer.ack(&again[0]).await?;

    let all = [left, again, consumer.take(1, LONG).await].concat();
    assert_eq!(attempts(&all), [("first", 1), ("first", 2), ("second", 1)]);
    Ok(())
}

pub async fn a_fifo_dead_letter_takes_none_of_its_batch_along(stage: &Stage<'_>) -> Result<()> {
    stage.group(&["--fifo", "--retries", "0"]).await;
    let producer = stage.topic(1).await?;
    let consumer = stage.clients.simple_consumer(stage.subscription()).await?;
    for (body, order) in [("poison", "a"), ("behind", "a"), ("other", "b")] {
        producer.send(Message::new(body).in_group(order)).await?;
    }

    let (left, rest) = (consumer.take(3, SHORT).await, consumer.take(2, LONG).await);

    assert_eq!(attempts(&left), [("poison", 1), ("behind", 1), ("other", 1)]);
    assert_eq!(attempts(&rest), [("behind", 1), ("other", 1)]);
    assert_dead_letters(stage, &["poison"]).await;
    Ok(())
}

pub async fn failures_follow_the_retry_policy_and_end_as_dead_letters(stage: &Stage<'_>) -> Result<()> {
    // Longer than the default's first delays, of 1 s and 5 s.
    let delays = [2, 6].map(Duration::from_secs);
    stage.group(&["--retries", "2", "--retry-delays", "2s,6s"]).await;
    let producer = stage.topic(1).await?;
    let consumer = stage.clients.push_consumer(stage.subscription()).await?;
    producer.send(Message::new("hopeless").with("failures", 99)).await?;
    producer.send(Message::new("recovers").with("failures", 1)).await?;

    assert_dead_letters(stage, &["hopeless"]).await;
    stage.wait_until_consumed().await;

    let (hopeless, other): (Vec<_>, Vec<_>) = consumer.deliveries().into_iter().partition(|got| got.body == "hopeless");
    assert_eq!(attempts(&other), [("recovers", 1), ("recovers", 2)]);
    assert_eq!(attempts(&hopeless), [("hopeless", 1), ("hopeless", 2), ("hopeless", 3)]);
    for (pair, delay) in hopeless.windows(2).zip(delays) {
        // The broker and Node keep whole milliseconds.
        assert!(pair[1].time + Duration::from_millis(2) >= pair[0].time + delay, "{pair:?}");
    }
    Ok(())
}

pub async fn more_consumers_than_queues_all_get_work(stage: &Stage<'_>) -> Result<()> {
    let producer = stage.topic(1).await?;
    let consumers = try_join_all([(); 3].map(|()| stage.clients.push_consumer(stage.subscription()))).await?;

    let mut sent = 0;
    eventually("every consumer to get a message", async || {
        sent += 1;
        producer.send(Message::new(sent)).await.unwrap();
        ensure!(consumers.iter().all(|consumer| !consumer.deliveries().is_empty()));
        Ok(())
    })
    .await;

    stage.wait_until_consumed().await;
    let all = || Vec::from_iter(consumers.iter().flat_map(|consumer| consumer.deliveries()));
    settles(sent, async || anyhow::Ok(distinct(&all()).len())).await;
    assert!(all().iter().all(|got| got.attempt == 1), "{:?}", attempts(&all()));
    Ok(())
}
