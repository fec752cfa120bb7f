//! The features through a failover and a restart, with work of each kind under way. Always on Gantry.

use gantry_harness::Cluster;

use crate::servers::{self, MASTER, SLAVE};
use crate::suite::{Scenario, Suite};

/// The scenarios rely on these values.
const SETTINGS: &[&str] = &[
    "messageDelayLevel=1s 1s 1s 20s",
    "transactionTimeOut=1000",
    "transactionCheckInterval=1000",
    "transactionCheckMax=1000",
];

const STORED: &[Scenario] = &[
    Scenario::new("pending_timers").and_python(),
    Scenario::new("open_transactions"),
    Scenario::new("lasting_order").queues(4).ordered().and_python(),
    Scenario::new("pending_retries").and_python(),
    Scenario::new("lasting_offsets").and_python(),
    Scenario::new("lasting_look_ups").java_only(),
];

/// Slaves know the locks, but no disk does.
const IN_MEMORY: &[Scenario] = &[Scenario::new("lasting_locks")];

async fn start(scenarios: &[Scenario]) -> (Cluster, Suite) {
    let cluster = servers::gantry(SETTINGS).await;
    let suite = Suite::start(servers::target(&cluster), scenarios).await;
    (cluster, suite)
}

#[tokio::test]
async fn a_destroyed_master_loses_nothing_and_repeats_nothing() {
    let (mut cluster, mut suite) = start(&[STORED, IN_MEMORY].concat()).await;

    let destroy = async || {
        cluster.take_away(MASTER).await;
        cluster.wait_for_master(SLAVE).await;
        cluster.bring_back_empty(MASTER);
    };
    suite.fault(destroy).await;

    suite.finish().await
}

#[tokio::test]
async fn a_crash_of_every_server_loses_nothing_and_repeats_nothing() {
    let (mut cluster, mut suite) = start(STORED).await;

    let crash = async || {
        cluster.crash().await;
        cluster.restart();
        cluster.wait_until_whole().await;
    };
    suite.fault(crash).await;

    suite.finish().await
}
