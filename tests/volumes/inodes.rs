//! Volumes with more queues than inodes.

use std::fs::{self, File};

use gantry_harness::{Calls, http_get};
use gantry_model::LogOffset;
use gantry_model::settings::TopicConfig;
use gantry_protocol::code::response;
use gantry_protocol::header::SendMessage;
use gantry_store::{Change, Options, Retention, Store};

use crate::volume::Volume;
use crate::{TOPIC, bodies_in, broker_on, record};

const INODES: u32 = 1024;
const WIDE: &str = "Wide";
const QUEUES: u32 = 700;

fn options(volume: &Volume) -> Options {
    Options { log_file_size: 1 << 20, queue_file_size: 100, ..Options::new(volume.path().join("store")) }
}

fn send_to_each_queue(store: &mut Store, text: &str) {
    let mut records: Vec<_> = (0..QUEUES).map(|queue| record(WIDE, queue, text)).collect();
    store.writer.append(&mut records, |_| ()).into_iter().for_each(|outcome| _ = outcome.unwrap());
}

fn copy(master: &Store, slave: &mut Store) {
    while slave.reader.end() < master.reader.end() {
        let offset = slave.reader.end();
        slave.writer.copy(offset, &master.reader.read_log(offset, usize::MAX).unwrap().bytes, |_| ()).unwrap();
    }
}

#[tokio::test]
async fn a_queue_that_there_are_no_inodes_for_is_refused_and_the_others_go_on() {
    let volume = Volume::with_inodes(128, INODES);
    let (mut broker, client) = broker_on(&volume, &["mappedFileSizeCommitLog=1048576"]).await;
    client.put_topic(&TopicConfig::new(WIDE, QUEUES)).await.unwrap();
    client.send(&SendMessage::new(TOPIC, 0, "TIMER_DELAY_MS\u{1}3000"), "delayed").await.unwrap();
    let mut taken = 0;
    let refusal = loop {
        match client.send_text(WIDE, taken, "first").await {
            Ok(_) => taken += 1,
            Err(error) => break error,
        }
    };
    assert!(taken > 400, "after {taken} queues: {refusal}");
    assert!(refusal.code() == Some(response::SERVICE_NOT_AVAILABLE) && refusal.to_string().contains("too few inodes"));
    let (_, page) = http_get(broker.metrics_address(), "/metrics").await.unwrap();
    assert!(page.lines().any(|line| line.starts_with("gantry_broker_disk_queues_left") && line.ends_with(" 0")));

    assert!(broker.process().terminate().await.success());
    broker.start().await;
    let client = broker.client().await;
    gantry_harness::settles(["delayed"], async || client.read_queue(TOPIC, 0).await).await;
    for _ in 0..5 {
        client.send_text(WIDE, 0, &"x".repeat(600_000)).await.unwrap();
    }
    assert_eq!(client.read_queue(WIDE, taken - 1).await.unwrap(), ["first"]);
    assert!(client.send_text(TOPIC, 1, "new").await.is_err());
    client.delete_topic(WIDE).await.unwrap();
    client.send_text(TOPIC, 1, "new").await.unwrap();
}

#[test]
fn a_slave_holds_more_queues_than_it_has_inodes_for_and_starts_with_none_left() {
    let (large, small) = (Volume::new(128), Volume::with_inodes(128, INODES));
    let mut master = gantry_store::open(options(&large)).unwrap();
    let mut slave = gantry_store::open(options(&small)).unwrap();
    // More than one file of each queue.
    let texts: Vec<_> = (0..7).map(|round| round.to_string()).collect();
    texts.iter().for_each(|text| send_to_each_queue(&mut master, text));
    copy(&master, &mut slave);
    let assert_whole =
        |store: &Store| (0..QUEUES).for_each(|queue| assert_eq!(bodies_in(&store.reader, WIDE, queue), texts));
    slave.maintenance.close(slave.writer, LogOffset::MAX).unwrap();
    (0..QUEUES).for_each(|queue| assert_eq!(bodies_in(&slave.reader, WIDE, queue), texts));
    drop((slave.reader, slave.flusher));

    // As the last release left it: the queues have taken every inode.
    let hoard = small.path().join("store/consumequeue").join(WIDE);
    assert!((QUEUES..).map(|queue| fs::create_dir(hoard.join(queue.to_string()))).any(|made| made.is_err()));
    assert!(File::create(small.path().join("one more")).is_err());
    let mut slave = gantry_store::open(options(&small)).unwrap();
    assert_whole(&slave);

    let cut_at = master.reader.end();
    (0..3).for_each(|_| send_to_each_queue(&mut master, &"x".repeat(1000)));
    copy(&master, &mut slave);
    slave.writer.cut(cut_at).unwrap();
    assert_whole(&slave);
    copy(&master, &mut slave);
    slave.maintenance.reclaim(&Retention { max_bytes: Some(2 << 20), ..Retention::default() }, LogOffset::MAX).unwrap();
    assert!(slave.reader.start() > LogOffset::ZERO && !bodies_in(&slave.reader, WIDE, QUEUES - 1).is_empty());
    slave.writer.record(&Change::DeleteTopic { name: WIDE.into() }).unwrap();
    assert!(slave.reader.queues_left().unwrap() > Some(400));
}

#[test]
fn a_queue_counts_once_against_the_inodes_whether_or_not_it_has_its_files_yet() {
    let volume = Volume::with_inodes(128, 4 * INODES);
    let mut store = gantry_store::open(options(&volume)).unwrap();
    let reader = store.reader.clone();
    let assert_taken = {
        let at_first = reader.queues_left().unwrap().unwrap();
        // The store's other files take a few.
        move |queues: u32| {
            assert!((0..10).contains(&(at_first - reader.queues_left().unwrap().unwrap() - queues as u64)))
        }
    };
    send_to_each_queue(&mut store, "first");
    assert_taken(QUEUES);
    store.writer.record(&Change::DeleteTopic { name: WIDE.into() }).unwrap();
    assert_taken(0);
    send_to_each_queue(&mut store, "again");
    store.maintenance.close(store.writer, LogOffset::MAX).unwrap();
    assert_taken(QUEUES);
}
