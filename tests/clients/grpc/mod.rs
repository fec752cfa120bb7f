//! Apache's unmodified gRPC clients for Java, Python and Node against `gantry up`.
//!
//! Starting a driver costs far more than a scenario, so the scenarios of one language share a driver and a cluster.

mod access;
mod consuming;
mod failover;
mod freeze;
mod producing;
mod remoting;
mod stage;

use futures::FutureExt;
use futures::future::join_all;
use gantry_harness::Cluster;
use gantry_harness::stock::grpc::Language;

use self::stage::Stage;
use crate::GANTRY;

const LANGUAGES: [Language; 3] = [Language::Java, Language::Python, Language::Node];

/// One member. Transactions are checked sooner than by default.
async fn lone_broker() -> Cluster {
    let config = "{transactionTimeOut: 2000, transactionCheckInterval: 2000, transactionCheckMax: 100}";
    let spec = format!("{{broker: {{replicas: 1, config: {config}}}, failover: {{detectAfterSeconds: 120}}}}");
    Cluster::start(GANTRY, &spec).await
}

/// Runs each scenario with a topic and a group of its own name, and fails after all have ended.
macro_rules! side_by_side {
    ($stage:expr, $($module:ident::$scenario:ident,)*) => {{
        let runs = [$({
            let stage = $stage.named(stringify!($scenario));
            let run = std::panic::AssertUnwindSafe(async move { $module::$scenario(&stage).await.unwrap() });
            run.catch_unwind().map(|outcome| outcome.err().map(|_| stringify!($scenario))).boxed_local()
        },)*];
        let failed: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
        assert!(failed.is_empty(), "{failed:#?} failed");
    }};
}

async fn every_feature_works(language: Language) {
    let cluster = lone_broker().await;
    let stage = Stage::new(&cluster, language).await;
    side_by_side!(
        stage,
        producing::a_message_arrives_whole_in_a_topic_and_group_that_nobody_created,
        producing::a_topic_refuses_messages_of_another_type,
        producing::a_delayed_message_waits_and_can_be_recalled,
        producing::only_committed_transactions_arrive_whether_ended_or_checked,
        consuming::an_unacknowledged_message_returns_after_its_invisible_time,
        consuming::the_invisible_time_can_be_shortened_and_lengthened,
        consuming::tags_are_matched_exactly,
        consuming::sql_filters_select_by_properties,
        consuming::a_fifo_group_keeps_order_through_failures,
        consuming::a_fifo_queue_waits_for_its_acknowledgement,
        consuming::a_fifo_dead_letter_takes_none_of_its_batch_along,
        consuming::failures_follow_the_retry_policy_and_end_as_dead_letters,
        consuming::more_consumers_than_queues_all_get_work,
    );
}

#[tokio::test]
async fn every_feature_works_with_java() {
    every_feature_works(Language::Java).await
}

#[tokio::test]
async fn every_feature_works_with_python() {
    every_feature_works(Language::Python).await
}

#[tokio::test]
async fn every_feature_works_with_node() {
    every_feature_works(Language::Node).await
}

#[tokio::test]
#[ignore = "outlasts the invisible time of a minute"]
async fn a_push_consumer_keeps_a_message_for_as_long_as_it_works_on_it() {
    let cluster = lone_broker().await;
    join_all(LANGUAGES.map(async |language| {
        consuming::the_invisible_time_is_renewed(&Stage::new(&cluster, language).await).await.unwrap()
    }))
    .await;
}
