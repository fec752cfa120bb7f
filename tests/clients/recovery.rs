//! Stock clients in the faults that they would sit out for 30 s or more.
//!
//! The ignored tests wait for the clients' own timers, and print the figures that docs/applications/failover.md gives.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use gantry_harness::stock::{Clients, Consume, Driver, Events, Kind, Produce};
use gantry_harness::{Calls, Cluster, Signal, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};

use crate::failover::{FIRST, SECOND};
use crate::{GANTRY, GROUP, TOPIC, one_group};

const QUEUES: u32 = 4;
/// Less than the 120 s after which Go leaves a silent connection by itself.
const LIMIT: Duration = Duration::from_secs(100);

fn orderly() -> Consume<'static> {
    Consume { orderly: true, ..Consume::new(TOPIC, GROUP) }
}

/// Sends `text` to every queue, and returns when the last of them was delivered.
async fn reach_every_queue(cluster: &Cluster, consumer: &mut Driver, text: &str) -> SystemTime {
    let (client, text) = (cluster.client("broker-a").await, format!("{text}-0"));
    for queue in 0..QUEUES {
        client.send_text(TOPIC, queue, &text).await.unwrap();
    }
    let mut last = SystemTime::UNIX_EPOCH;
    let has_all = |events: &Events| {
        let got = events.deliveries.iter().filter(|got| got.message == text);
        got.inspect(|got| last = got.time).map(|got| got.place.queue).collect::<HashSet<_>>().len() == QUEUES as usize
    };
    consumer.wait_within(LIMIT, "every queue to flow", has_all).await;
    last
}

async fn read_frame(from: &mut OwnedReadHalf) -> std::io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut frame = [&length.to_be_bytes()[..], &vec![0; length as usize]].concat();
    from.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

/// Passes a connection on to the first target, and when that ends, to the second. It `rewrite`s what comes back.
async fn relay(near: TcpStream, targets: [SocketAddr; 2], rewrite: impl Fn(&mut [u8])) -> std::io::Result<()> {
    near.set_nodelay(true)?;
    let (mut from_near, mut to_near) = near.into_split();
    for target in targets {
        let Ok(far) = TcpStream::connect(target).await else { continue };
        far.set_nodelay(true)?;
        let (mut from_far, mut to_far) = far.into_split();
        let replies = async {
            while let Ok(mut frame) = read_frame(&mut from_far).await {
                rewrite(&mut frame);
                to_near.write_all(&frame).await?;
            }
            std::io::Result::Ok(())
        };
        tokio::select! {
            ended = replies => ended?,
            copied = tokio::io::copy(&mut from_near, &mut to_far) => if copied.is_ok() { break },
        }
    }
    Ok(())
}

async fn proxy(targets: [SocketAddr; 2], rewrite: impl Fn(&mut [u8]) + Copy + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(relay(near, targets, rewrite));
        }
    });
    address
}

/// Java clients that lose their pulls whenever the first master is killed, since they never see its reset.
async fn clients_that_lose_pulls(kind: Kind, cluster: &Cluster) -> Clients {
    let (direct, second) = (cluster.address("broker-a"), cluster.address(SECOND));
    let second_group_port = SocketAddr::new(second.ip(), second.port() + 2);
    let indirect = proxy([direct, second_group_port], |_| {}).await;
    let readdress = move |frame: &mut [u8]| {
        let (from, to) = (direct.to_string(), indirect.to_string());
        if let Some(at) = frame.windows(from.len()).position(|window| window == from.as_bytes()) {
            frame[at..][..from.len()].copy_from_slice(to.as_bytes());
        }
    };
    Clients::new(kind, proxy([cluster.name_server(); 2], readdress).await)
}

/// Returns for how long the slowest queue stood still.
async fn kill_the_master(cluster: &mut Cluster, consumer: &mut Driver) -> Duration {
    reach_every_queue(cluster, consumer, "before").await;
    let began = SystemTime::now();
    cluster.take_away(FIRST).await;
    cluster.wait_for_master(SECOND).await;
    reach_every_queue(cluster, consumer, "after").await.duration_since(began).unwrap()
}

crate::with_each_client!(an_orderly_consumer_is_freed_from_pulls_that_died_with_the_master);
async fn an_orderly_consumer_is_freed_from_pulls_that_died_with_the_master(kind: Kind) {
    for _ in 0..5 {
        let (mut cluster, direct) = one_group(kind).await;
        let clients = if kind == Kind::Go { direct } else { clients_that_lose_pulls(kind, &cluster).await };
        let mut consumer = clients.consume(orderly()).await;
        // Java 4 goes straight on to its retry queue, and a kill in the midst of that would lose another request.
        let has_settled =
            || kind != Kind::Java49 || consumer.log().contains(&format!("%RETRY%{GROUP} Rebalance changed"));
        until("the first rebalance to end", has_settled).await;
        let stall = kill_the_master(&mut cluster, &mut consumer).await;
        // Java frees itself if another request was lost too, since it closes the connection when that times out.
        let signs =
            if kind == Kind::Go { ["remove unnecessary mq"; 2] } else { ["gantry-takeover", "invokeSync: wait"] };
        until("the client to log what freed it", || signs.iter().any(|sign| consumer.log().contains(sign))).await;
        if consumer.log().contains(signs[0]) {
            return println!("{kind}, orderly, pulls lost: {stall:.1?}");
        }
    }
    panic!("the new master never freed the consumer");
}

#[tokio::test]
#[ignore = "waits 30 s for a pull"]
async fn a_broadcasting_consumer_waits_out_a_lost_pull() {
    let (mut cluster, _) = one_group(Kind::Java55).await;
    let clients = clients_that_lose_pulls(Kind::Java55, &cluster).await;
    let mut consumer = clients.consume_broadcast(Consume::new(TOPIC, GROUP)).await;
    // It starts at the end of each queue, so nothing may be sent before it pulls them.
    until("the consumer to take its queues", || consumer.log().matches("add a new mq").count() >= QUEUES as usize)
        .await;
    println!("java-5.5, broadcasting, pulls lost: {:.1?}", kill_the_master(&mut cluster, &mut consumer).await);
}

#[tokio::test]
#[ignore = "waits 32 s for a lock"]
async fn a_restarted_orderly_consumer_gets_its_queues_once_the_old_one_cannot_believe_in_its_locks() {
    let restart = async |kind| {
        let (cluster, clients) = one_group(kind).await;
        let first_started = SystemTime::now();
        let mut first = clients.consume(orderly()).await;
        reach_every_queue(&cluster, &mut first, "before").await;
        let killed = SystemTime::now();
        first.kill().await;
        let mut second = clients.consume(orderly()).await;
        let resumed = reach_every_queue(&cluster, &mut second, "after").await;
        println!("{kind}, orderly, restarted: {:.1?}", resumed.duration_since(killed).unwrap());
        assert!(second.events().deliveries[0].time > first_started + Duration::from_secs(31));
    };
    tokio::join!(restart(Kind::Java55), restart(Kind::Java49), restart(Kind::Go));
}

#[tokio::test]
#[ignore = "waits 30 s for a route"]
async fn go_leaves_a_frozen_master_with_its_next_route() {
    let mut cluster = Cluster::start(GANTRY, "{}").await;
    cluster.create_topic(TOPIC, QUEUES).await;
    let clients = Clients::new(Kind::Go, cluster.name_server());
    let mut consumer = clients.consume(Consume::new(TOPIC, GROUP)).await;
    let mut producer = clients.produce(Produce { pause: Duration::from_millis(20), ..Produce::new(TOPIC, "p") }).await;
    consumer.wait_for_messages(50).await;

    let began = SystemTime::now();
    cluster.signal(FIRST, Signal::STOP).await;
    cluster.wait_for_master(SECOND).await;
    let sent = producer.events().acks.len();
    let stall = reach_every_queue(&cluster, &mut consumer, "after").await.duration_since(began).unwrap();
    producer.wait_within(LIMIT, "sends to resume", |events| events.acks.len() > sent + 8).await;
    let events = producer.stop().await;
    let gap = events.acks.windows(2).filter_map(|pair| pair[1].time.duration_since(pair[0].time).ok()).max().unwrap();
    println!("go, master frozen: gap {gap:.1?}, {} failed sends, slowest queue {stall:.1?}", events.failures.len());
    let sent: Vec<_> = events.acks.iter().map(|ack| ack.message.clone()).collect();
    let has_all = |events: &Events| sent.iter().all(|message| events.messages().contains(message.as_str()));
    consumer.wait_for("every acknowledged message", has_all).await;
    cluster.signal(FIRST, Signal::CONT).await;
}
