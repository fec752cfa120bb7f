//! Messages that retention deletes before a group has consumed them: the warning beforehand, and the count.

use gantry_harness::{Calls, settles};
use gantry_model::settings::TopicConfig;

use crate::metrics::Page;
use crate::{GROUP, TOPIC, lone_broker};

#[tokio::test]
async fn the_gauge_rises_before_the_deletion_and_every_queue_is_counted_after_it() {
    let (broker, client) = lone_broker(&["mappedFileSizeCommitLog=1048576", "gantryMaxLogBytes=2000000"]).await;
    // This group reads only an earlier topic of the name, and is owed all of the new one.
    client.commit_offset("away", TOPIC, 0, 0).await.unwrap();
    client.delete_topic(TOPIC).await.unwrap();
    client.put_topic(&TopicConfig::new(TOPIC, 8)).await.unwrap();
    for number in 0..64 {
        client.send_text(TOPIC, number % 8, "m").await.unwrap();
    }
    // The slow group has never committed in the other seven queues.
    client.commit_offset(GROUP, TOPIC, 0, 4).await.unwrap();
    for queue in 0..8 {
        client.commit_offset("quick", TOPIC, queue, 8).await.unwrap();
    }
    let fill = async |count| {
        for _ in 0..count {
            client.send_text("Filler", 0, &"x".repeat(100_000)).await.unwrap();
        }
    };
    let figures = async |group| {
        let page = Page::at(broker.metrics_address()).await;
        let value = |name| page.values(name, &[("consumer_group", group), ("topic", TOPIC)])[0];
        anyhow::Ok((value("gantry_broker_retention_used_ratio") > 0.75, value("gantry_broker_missed_messages_total")))
    };
    assert_eq!(figures(GROUP).await.unwrap(), (false, 0.0));

    fill(16).await;
    assert_eq!([figures(GROUP).await.unwrap(), figures("quick").await.unwrap()], [(true, 0.0), (false, 0.0)]);
    // At this rate the log's size takes the messages within minutes, though their age would keep them for days.
    let expires_in = client.group_evidence(GROUP).await.unwrap().topics[0].queues[0].expires_in_millis;
    assert!(expires_in.is_some_and(|millis| millis < 600_000), "{expires_in:?}");

    fill(16).await;
    settles((false, 60.0), async || figures(GROUP).await).await;
    assert_eq!([figures("quick").await.unwrap(), figures("away").await.unwrap()], [(false, 0.0), (false, 64.0)]);
    let progress = client.progress(GROUP, Some(TOPIC)).await.unwrap();
    assert_eq!(progress.offset_table.0.values().filter_map(|queue| queue.gantry_missed).sum::<u64>(), 60);
    let evidence = client.group_evidence(GROUP).await.unwrap();
    assert_eq!(evidence.topics.iter().flat_map(|topic| &topic.queues).map(|queue| queue.missed).sum::<u64>(), 60);
}
