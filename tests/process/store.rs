//! The files a broker writes, and what it finds in them after a crash.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use gantry_harness::{Calls, Ledger, Place, Server, numbered, settles};
use gantry_model::record::{MessageId, Record, properties};
use gantry_model::settings::TopicConfig;
use gantry_protocol::header::{Pull, SendMessage};
use tokio::task::JoinSet;

use crate::{GANTRY, GROUP, TOPIC, lone_broker};

const FIRST_FILE: &str = "00000000000000000000";
const SMALL_FILES: &str = "mappedFileSizeCommitLog=1048576";

fn read_at(path: &Path, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    File::open(path).unwrap().read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

/// The name and size of each file, in order.
fn files(directory: &Path) -> Vec<(String, u64)> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.metadata().unwrap().len())).collect();
    files.sort();
    files
}

#[tokio::test]
async fn a_message_lies_on_disk_in_rocketmqs_format() {
    let (mut broker, client) = lone_broker(&[]).await;
    let tagged = properties::join([("WAIT", "true"), ("TAGS", "TagA")]);
    let sent = client.send(&SendMessage::new(TOPIC, 2, &tagged), "Hello RocketMQ").await.unwrap();
    let pulled = client.pull(&Pull::new(GROUP, TOPIC, 2, 0)).await.unwrap();
    assert!(broker.process().terminate().await.success());

    let id = MessageId::parse(&sent.message_id).unwrap();
    assert_eq!(id.store_host, broker.address());
    let log = broker.store().join("commitlog").join(FIRST_FILE);
    let stored = read_at(&log, id.log_offset.0, pulled.body.len());
    assert_eq!(stored, pulled.body);
    let record = Record::parse(&stored).unwrap();
    assert_eq!((record.topic, record.body, record.body_crc), (TOPIC, &b"Hello RocketMQ"[..], 1774740973));
    record.verify().unwrap();

    let queue = broker.store().join("consumequeue/DemoTopic/2").join(FIRST_FILE);
    let entry = [&id.log_offset.0.to_be_bytes()[..], &(stored.len() as u32).to_be_bytes(), &0x27A807_u64.to_be_bytes()];
    assert_eq!(read_at(&queue, 0, 20), entry.concat());
    assert_eq!(fs::metadata(queue).unwrap().len(), 300_000 * 20);

    let log = fs::metadata(log).unwrap();
    assert_eq!(log.len(), 1 << 30);
    assert!(log.blocks() * 512 < 1 << 28, "blocks are reserved a little at a time");
}

#[tokio::test]
async fn all_topics_share_one_log_whose_file_size_is_fixed_at_the_first_start() {
    let (mut broker, client) = lone_broker(&[SMALL_FILES]).await;
    let body = "x".repeat(300_000);
    let mut log_offsets = Vec::new();
    for topic in [TOPIC, "Other"].repeat(4) {
        let sent = client.send_text(topic, 0, &body).await.unwrap();
        log_offsets.push(MessageId::parse(&sent.message_id).unwrap().log_offset);
    }
    assert!(log_offsets.windows(2).all(|pair| pair[1] >= pair[0] + 300_000));

    broker.process().terminate().await;
    broker.configure(&["mappedFileSizeCommitLog=4194304"]);
    broker.start().await;
    let client = broker.client().await;
    for _ in 0..4 {
        client.send_text(TOPIC, 0, &body).await.unwrap();
    }

    assert!(client.read_queue(TOPIC, 0).await.unwrap() == [&*body; 8]);
    let expected: Vec<_> = (0..4).map(|index| (format!("{:020}", index << 20), 1 << 20)).collect();
    assert_eq!(files(&broker.store().join("commitlog"))[..4], expected);
}

#[tokio::test]
async fn a_queue_continues_in_its_next_file() {
    let (mut broker, client) = lone_broker(&["mappedFileSizeConsumeQueue=200"]).await;
    client.send_numbered(TOPIC, 0..25).await;

    broker.process().terminate().await;
    broker.start().await;

    assert_eq!(broker.client().await.read_queue(TOPIC, 0).await.unwrap(), numbered(0..25));
    let expected: Vec<_> = [0, 200, 400].map(|start| (format!("{start:020}"), 200)).into();
    assert_eq!(files(&broker.store().join("consumequeue/DemoTopic/0")), expected);
}

/// Kills the broker three times under concurrent sends, and accounts for every message.
async fn survives_kills(flush_disk_type: &str) {
    let (mut broker, _) = lone_broker(&[flush_disk_type, SMALL_FILES]).await;
    let mut ledger = Ledger::default();
    let place = |queue, offset| Place { broker: "broker-a".into(), queue, offset };
    for round in 1..=3 {
        let client = broker.client().await;
        let mut producers = JoinSet::new();
        for producer in 0..16 {
            let client = client.clone();
            producers.spawn(async move {
                let mut acknowledged = Vec::new();
                loop {
                    let name = format!("p{round}.{producer}-{}", acknowledged.len());
                    match client.send_text(TOPIC, producer % 4, &format!("{name:2000}")).await {
                        Ok(sent) => acknowledged.push((name, place(sent.queue_id, sent.queue_offset))),
                        Err(_) => return acknowledged,
                    }
                }
            });
        }
        let target = client.max_offset(TOPIC, 0).await.unwrap() + 100;
        settles(true, async || client.max_offset(TOPIC, 0).await.map(|end| end >= target)).await;
        broker.process().kill().await;
        producers.join_all().await.iter().flatten().for_each(|(name, place)| ledger.acknowledged(name, place));
        broker.start().await;
    }

    let client = broker.client().await;
    for queue in 0..4 {
        for (body, offset) in client.read_queue(TOPIC, queue).await.unwrap().iter().zip(0..) {
            ledger.delivered(GROUP, body.trim_end(), &place(queue, offset));
        }
    }
    let tally = ledger.check(&[GROUP]).unwrap();
    assert!(tally.acknowledged > 250 && tally.stored_twice == 0, "{tally:?}");
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_message_under_sync_flush() {
    survives_kills("flushDiskType=SYNC_FLUSH").await;
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_message_under_async_flush() {
    survives_kills("flushDiskType=ASYNC_FLUSH").await;
}

#[tokio::test]
async fn queues_topics_and_offsets_are_rebuilt_from_the_log() {
    let (mut broker, client) = lone_broker(&[]).await;
    client.put_topic(&TopicConfig::new("Wide", 7)).await.unwrap();
    client.send_numbered(TOPIC, 0..50).await;
    client.join("c", GROUP, TOPIC, "*").await.unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 20).await.unwrap();
    broker.process().terminate().await;

    for projection in ["consumequeue", "config"] {
        fs::remove_dir_all(broker.store().join(projection)).unwrap();
    }
    broker.configure(&["autoCreateTopicEnable=false"]);
    broker.start().await;

    let client = broker.client().await;
    assert_eq!(client.read_queue(TOPIC, 0).await.unwrap(), numbered(0..50));
    assert_eq!(client.committed_offset(GROUP, TOPIC, 0).await.unwrap(), Some(20));
    client.send_text("Wide", 6, "the seventh queue").await.unwrap();
}

#[tokio::test]
async fn a_torn_last_record_is_dropped_and_its_place_is_used_again() {
    let (mut broker, client) = lone_broker(&["flushIntervalCommitLog=600000"]).await;
    client.send_numbered(TOPIC, 0..5).await;
    let torn = client.send_text(TOPIC, 0, &"x".repeat(1000)).await.unwrap();
    broker.process().kill().await;
    let log = File::options().write(true).open(broker.store().join("commitlog").join(FIRST_FILE)).unwrap();
    log.write_all_at(&[0; 1000], (MessageId::parse(&torn.message_id).unwrap().log_offset + 500).0).unwrap();

    broker.start().await;

    let client = broker.client().await;
    client.send_numbered(TOPIC, 5..6).await;
    assert_eq!(client.read_queue(TOPIC, 0).await.unwrap(), numbered(0..6));
}

#[tokio::test]
async fn a_store_has_one_broker_at_a_time() {
    let (first, client) = lone_broker(&[]).await;
    let store = first.store().display().to_string();
    let second = Server::broker(GANTRY, &[], &[&format!("storePathRootDir={store}")]);

    GANTRY.run(second.arguments()).await.failed_with(&store);

    client.send_numbered(TOPIC, 0..1).await;
}
