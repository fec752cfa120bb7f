//! A topic that is deleted and created again under a running consumer.

use gantry_harness::stock::{Consume, Kind, Mode, Produce};

use crate::{GROUP, TOPIC, one_group, send, with_each_client};

with_each_client!(a_running_consumer_gets_all_of_a_topic_that_was_created_again);
async fn a_running_consumer_gets_all_of_a_topic_that_was_created_again(kind: Kind) {
    let (cluster, clients) = one_group(kind).await;
    let mut consumer = clients.consume(Consume::new(TOPIC, GROUP)).await;
    send(&clients, 10, Produce { mode: Mode::Queue, ..Produce::new(TOPIC, "old") }).await;
    consumer.wait_for_messages(10).await;

    cluster.run(&["topic", "delete", TOPIC]).await.output();
    cluster.create_topic(TOPIC, 4).await;
    send(&clients, 10, Produce { mode: Mode::Queue, ..Produce::new(TOPIC, "new") }).await;

    consumer.wait_for_messages(20).await;
}
