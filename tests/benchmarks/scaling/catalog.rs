//! What many topics and committed offsets cost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use gantry_harness::{Calls, Server, TIMEOUT, http_get};
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::CommitOffset;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{interval, sleep};

use crate::broker::{Broker, GANTRY, TOPIC, WINDOW, names, wait_for};
use crate::costs::Costs;

const QUEUES: u32 = 5;

fn commit_frame(group: &str, topic: &str, queue_id: u32, offset: u64) -> Frame {
    let commit = CommitOffset { group: group.into(), topic: topic.into(), queue_id, offset };
    Frame::request(request::COMMIT_OFFSET).with_header(&commit).one_way()
}

/// Creates the topics, and has each group commit an offset in each of their queues.
async fn load_offsets(broker: &Broker, topics: &[String], groups: usize) -> Result<()> {
    let (groups, mut wire) = (names("group", groups), BytesMut::new());
    broker.put_topics(topics, QUEUES).await?;
    broker.put_groups(&groups).await?;
    for topic in topics {
        (0..QUEUES).for_each(|queue| commit_frame(&groups[0], topic, queue, 0).encode(&mut wire));
    }
    // Encoding is slow in an unoptimised build, so each group's name is written over the first one's.
    let places: Vec<_> = memchr::memmem::find_iter(&wire, &groups[0]).collect();
    let mut socket = TcpStream::connect(broker.server.address()).await?;
    for group in &groups {
        places.iter().for_each(|&at| wire[at..at + group.len()].copy_from_slice(group.as_bytes()));
        socket.write_all(&wire).await?;
    }
    let (group, topic) = (&groups[groups.len() - 1], &topics[topics.len() - 1]);
    let has_the_last = async || Ok(broker.client.committed_offset(group, topic, QUEUES - 1).await?.is_some());
    wait_for("the offsets", TIMEOUT, has_the_last).await
}

/// Each group has 1,000 of the offsets, and lags in every topic.
async fn broker_with_offsets(offsets: usize) -> Result<Broker> {
    let (mut broker, topics) = (Broker::start(&[]).await?, names("topic", 1000 / QUEUES as usize));
    load_offsets(&broker, &topics, offsets / 1000).await?;
    for topic in &topics {
        broker.client.send_text(topic, 0, "unread").await?;
    }
    // A clean stop writes out the load, and each run exports the offsets once. Neither is the case's work.
    ensure!(broker.server.process().terminate().await.success(), "the broker did not stop cleanly");
    let export = broker.server.store().join("config/consumerOffset.json");
    std::fs::remove_file(&export)?;
    broker.server.start().await;
    wait_for("the export", TIMEOUT, async || Ok(export.exists())).await?;
    broker.client = broker.server.client().await;
    broker.rest(2 * WINDOW).await;
    Ok(broker)
}

pub async fn scrape(offsets: usize, costs: &mut Costs) -> Result<()> {
    let broker = broker_with_offsets(offsets).await?;
    let mut took = Duration::ZERO;
    let scrape = async {
        let began = Instant::now();
        let (status, page) = http_get(broker.server.metrics_address(), "/metrics").await?;
        took = began.elapsed();
        ensure!(status == 200 && page.contains("rocketmq_consumer_lag_messages{"), "the scrape shows no lag");
        // The slowest of more sends is slower, so the probe runs for as long as it did undisturbed.
        sleep(WINDOW.saturating_sub(took)).await;
        Ok(())
    };
    broker.probe(costs, scrape).await?;
    costs.add("The scrape", took.as_secs_f64(), "s");
    Ok(())
}

pub async fn commit(offsets: usize, scale: u32, costs: &mut Costs) -> Result<()> {
    /// Ten a second, for longer than the store waits between snapshots.
    const COMMITS: u32 = 320;
    let (mut broker, commits) = (broker_with_offsets(offsets).await?, u64::from(COMMITS / scale));
    broker.client.send_numbered(TOPIC, 0..commits).await;

    let (began, cpu, written) = (Instant::now(), broker.cpu(), broker.written_bytes()?);
    let mut ticks = interval(Duration::from_millis(100));
    for offset in 1..=commits {
        ticks.tick().await;
        broker.client.post(commit_frame("group000000", TOPIC, 0, offset)).await?;
    }
    let has_the_last = async || Ok(broker.client.committed_offset("group000000", TOPIC, 0).await? == Some(commits));
    wait_for("the last commit", TIMEOUT, has_the_last).await?;
    let seconds = began.elapsed().as_secs_f64();
    costs.add("CPU", 100.0 * (broker.cpu() - cpu) / seconds, "% of a core");
    costs.add("Written", (broker.written_bytes()? - written) as f64 / 1024.0 / seconds, "KiB/s");
    Ok(())
}

pub async fn roll(topics: usize, costs: &mut Costs) -> Result<()> {
    const FILE_MEBIBYTES: usize = 64;
    let mut broker = Broker::start(&[&format!("mappedFileSizeCommitLog={}", FILE_MEBIBYTES << 20)]).await?;
    load_offsets(&broker, &names("topic", topics), 25 / QUEUES as usize).await?;
    broker.rest(2 * WINDOW).await;

    let (pid, mut peak) = (broker.server.process().id(), 0);
    let roll = async {
        broker.fill_log(FILE_MEBIBYTES).await?;
        // What the store then does in the background counts too.
        sleep(3 * WINDOW).await;
        anyhow::Ok(())
    };
    let watch = async {
        loop {
            peak = gantry_harness::Usage::of(pid).anonymous_bytes.max(peak);
            sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        rolled = roll => rolled?,
        () = watch => {}
    }
    costs.add("Peak anonymous memory", peak as f64 / f64::from(1 << 20), "MiB");
    Ok(())
}

pub async fn routes(topics: usize, costs: &mut Costs) -> Result<()> {
    // As long as a name may be, and random, so that compression does not hide their size.
    let mut random = fastrand::Rng::with_seed(1);
    let topics: Vec<String> = (0..topics).map(|_| (0..127).map(|_| random.alphanumeric()).collect()).collect();
    let mut broker = Broker::start(&[]).await?;
    broker.put_topics(&topics, 8).await?;
    broker.server.process().terminate().await;
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    broker.server.configure(&[&format!("namesrvAddr={}", name_server.address())]);
    let routes = name_server.client().await;

    let began = Instant::now();
    broker.server.spawn();
    for topic in topics.iter().rev().step_by(topics.len().div_ceil(20)) {
        wait_for("routes", 10 * WINDOW, async || Ok(routes.route(topic).await?.is_some())).await?;
    }
    costs.add("From the broker's start to routes", began.elapsed().as_secs_f64(), "s");
    Ok(())
}
