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

    fill(16).await;
    settles((false, 60.0), async || figures(GROUP).await).await;
    assert_eq!([figures("quick").await.unwrap(), figures("away").await.unwrap()], [(false, 0.0), (false, 64.0)]);
    let progress = client.progress(GROUP, Some(TOPIC)).await.unwrap();
    assert_eq!(progress.offset_table.0.values().filter_map(|queue| queue.gantry_missed).sum::<u64>(), 60);
}
