//! How much memory a broker needs for many pending timers, and how late it then delivers.
//!
//! `make bench-timers ARGS=COUNT`

use std::time::{Duration, Instant};

use bytes::BytesMut;
use gantry_harness::{Gantry, Server, settles};
use gantry_model::now_millis;
use gantry_model::record::properties;
use gantry_model::settings::TopicConfig;
use gantry_protocol::header::{Pull, SendMessage};
use gantry_store::PendingQueue;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));
const TOPIC: &str = "Timers";
/// This many requests are encoded, and then sent over and over.
const DISTINCT: u64 = 100_000;
const PROBES: u64 = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let count = std::env::args().skip(1).find_map(|argument| argument.parse().ok()).unwrap_or(10_000_000u64);
    let count = count.next_multiple_of(DISTINCT);
    let mut broker = Server::broker(GANTRY, &[], &[]).started().await;
    broker.client().await.put_topic(&TopicConfig::new(TOPIC, 1)).await.unwrap();
    println!("| Pending timers | Anonymous memory | Lateness: least, median, most of {PROBES} |\n|---|---|---|");
    report("none", &mut broker).await;

    let loading = Instant::now();
    load(&broker, count).await;
    eprintln!("loaded {count} timers in {:.0?}", loading.elapsed());
    report(&count.to_string(), &mut broker).await;

    broker.process().kill().await;
    broker.start().await;
    report(&format!("{count}, after `kill -9` and a restart"), &mut broker).await;
}

/// Sends timers that are due at random times between one and seventy hours from now.
async fn load(broker: &Server, count: u64) {
    let (mut random, mut wire) = (fastrand::Rng::with_seed(1), BytesMut::new());
    for _ in 0..DISTINCT {
        let delay = random.u64(3_600_000..252_000_000).to_string();
        let properties = properties::join([("TIMER_DELAY_MS", delay.as_str())]);
        SendMessage::new(TOPIC, 0, &properties).to_frame().one_way().with_body("later").encode(&mut wire);
    }
    let mut socket = TcpStream::connect(broker.address()).await.unwrap();
    for _ in 0..count / DISTINCT {
        socket.write_all(&wire).await.unwrap();
    }
    let client = broker.client().await;
    settles(PROBES + count, async || client.max_offset(PendingQueue::Timers.topic(), 0).await).await;
}

async fn report(label: &str, broker: &mut Server) {
    let client = broker.client().await;
    let first = client.max_offset(TOPIC, 0).await.unwrap();
    let mut lateness = Vec::new();
    for offset in first..first + PROBES {
        let due = now_millis() + 50;
        let properties = properties::join([("TIMER_DELIVER_MS", due.to_string().as_str())]);
        client.send(&SendMessage::new(TOPIC, 0, &properties), "soon").await.unwrap();
        let pulled = client.pull(&Pull::new("bench", TOPIC, 0, offset).parked_for(Duration::from_secs(30))).await;
        assert_eq!(pulled.unwrap().records().count(), 1, "a timer was not delivered");
        lateness.push(now_millis() - due);
    }
    lateness.sort_unstable();
    let (least, median, most) = (lateness[0], lateness[lateness.len() / 2], lateness[lateness.len() - 1]);
    println!("| {label} | {} MiB | {least}, {median}, {most} ms |", broker.process().usage().anonymous_bytes >> 20);
}
