//! What a list of all topics and consumer groups costs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use gantry_admin::{Cluster, listing};
use gantry_harness::{Calls, Server, TIMEOUT, http_get};
use gantry_protocol::Dialer;
use tokio::time::sleep;

use crate::broker::{Broker, GANTRY, WINDOW, names, wait_for};
use crate::costs::Costs;

const QUEUES: u32 = 4;

/// Every queue has a message, and each of half as many groups lags in all queues of two topics.
async fn fill(name_server: &Server, topics: usize) -> Result<(Broker, Cluster)> {
    let mut broker = Broker::start(&[&format!("namesrvAddr={}", name_server.address())]).await?;
    let (topics, groups) = (names("topic", topics), names("group", topics.div_ceil(2)));
    broker.put_topics(&topics, QUEUES).await?;
    broker.put_groups(&groups).await?;
    let queues = (0..topics.len()).flat_map(|index| (0..QUEUES).map(move |queue| (index, queue)));
    let load = async |(index, queue): (usize, u32)| {
        broker.client.send_text(&topics[index], queue, "unread").await?;
        broker.client.commit_offset(&groups[index / 2], &topics[index], queue, 0).await
    };
    stream::iter(queues).map(load).buffer_unordered(128).try_collect::<()>().await?;
    let cluster = Cluster::new(vec![name_server.address().to_string()], Dialer::default());
    wait_for("the broker to register", TIMEOUT, async || Ok(cluster.info().await.is_ok())).await?;
    broker.rest(5 * WINDOW).await;
    Ok((broker, cluster))
}

pub async fn in_console(topics: usize, costs: &mut Costs) -> Result<()> {
    let name_server = Server::name_server(GANTRY, &["gantryConsoleSignIn=false"]).with_console().started().await;
    let ((broker, _), mut slowest) = (fill(&name_server, topics).await?, Duration::ZERO);
    let pages = async {
        for path in ["/topics", "/groups", "/topics?search=99", "/groups?sort=oldest", "/"] {
            let asked = Instant::now();
            let (status, page) = http_get(name_server.console_address(), path).await?;
            slowest = slowest.max(asked.elapsed());
            ensure!(status == 200 && page.contains("topic00") && !page.contains("left out"), "{path}: {page}");
        }
        Ok(())
    };
    broker.probe(costs, pages).await?;
    costs.add("The slowest page", slowest.as_secs_f64(), "s");
    Ok(())
}

pub async fn all(topics: usize, costs: &mut Costs) -> Result<()> {
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    let (broker, cluster) = fill(&name_server, topics).await?;
    let (mut slowest, mut without_age) = (Duration::ZERO, 0);
    let lists = async {
        // As often as four people who keep reloading would ask.
        let began = Instant::now();
        while began.elapsed() < WINDOW {
            let asked = Instant::now();
            let all = listing::of_cluster(&cluster).await?;
            slowest = slowest.max(asked.elapsed());
            let lag: u64 = all.groups.iter().map(|group| group.lag).sum();
            ensure!(lag == topics as u64 * u64::from(QUEUES), "the lag is {lag}; missing: {:?}", all.missing);
            without_age = all.groups.iter().filter(|group| group.waiting_since.is_none()).count();
            sleep(Duration::from_millis(250).saturating_sub(asked.elapsed())).await;
        }
        Ok(())
    };
    broker.probe(costs, lists).await?;
    costs.add("The slowest list", slowest.as_secs_f64(), "s");
    costs.add("Groups without the age of their lag, in the last list", without_age as f64, "groups");
    Ok(())
}
