//! What retention deletes, and what it must leave.

use std::fs;
use std::time::Duration;

use gantry_model::record::Draft;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{Bounds, Change, Missed, PendingQueue, Retention, Store, diverged};

use crate::fixture::*;

/// Whatever the state of the disk that the tests run on.
fn by_age(max_age: Duration) -> Retention {
    Retention { max_age, hours: (0..24).collect(), ..Retention::default() }
}

fn expire(store: &mut Store, confirm_offset: LogOffset) {
    store.maintenance.reclaim(&by_age(Duration::ZERO), confirm_offset).unwrap();
}

fn last_file(store: &Store) -> LogOffset {
    store.reader.end().align_down(FILE_SIZE)
}

fn file_count(disk: &Disk, dir: &str) -> usize {
    fs::read_dir(disk.path(dir)).unwrap().count()
}

#[test]
fn expired_files_go_with_their_queue_files_and_offsets_carry_on() {
    for is_filed in [true, false] {
        let disk = Disk::new();
        let mut store = disk.open();
        store.change(put_topic("T"));
        store.send("Idle", 0, "old");
        let sent = store.send_numbers(0..300);
        if is_filed {
            store.close();
            store = disk.open();
        }
        store.maintenance.reclaim(&by_age(Duration::from_secs(3600)), ALL).unwrap();
        assert_eq!(store.reader.start(), LogOffset::ZERO);

        expire(&mut store, ALL);
        let min = sent.iter().position(|sent| sent.log_offset >= last_file(&store)).unwrap() as u64;
        assert_eq!((store.reader.start(), file_count(&disk, "commitlog")), (last_file(&store), 1));
        assert_eq!(file_count(&disk, "consumequeue/T/0") as u64, 60 - min / 5);
        for _ in 0..2 {
            assert_eq!(
                store.reader.queue_bounds("Idle", 0, ALL).unwrap(),
                Bounds { min: QueueOffset(1), max: QueueOffset(1) }
            );
            assert_eq!(store.bodies("T", 0), numbered(min..300));
            assert_eq!(store.reader.read_message(sent[0].log_offset, ALL).unwrap(), None);
            drop(store);
            store = disk.open();
        }
        assert_eq!(store.send("Idle", 0, "new").queue_offset, QueueOffset(1));
        store.close();
        fs::remove_dir_all(disk.path("consumequeue")).unwrap();
        let store = disk.open();
        assert_eq!((store.bodies("Idle", 0), store.bodies("T", 0)), (vec!["new".into()], numbered(min..300)));
        assert!(store.reader.catalog().topic("T").is_some());
    }
}

#[test]
fn files_go_even_if_nothing_can_be_written_first() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.send_numbers(0..300);
    fs::write(disk.path("consumequeue"), "in the way").unwrap();
    // It may report the files that it could not remove.
    for _ in 0..10 {
        let _ = store.maintenance.reclaim(&by_age(Duration::ZERO), ALL);
    }
    let min = store.reader.queue_bounds("T", 0, ALL).unwrap().min;
    assert_eq!((store.reader.start(), store.bodies("T", 0)), (last_file(&store), numbered(min.0..300)));

    fs::remove_file(disk.path("consumequeue")).unwrap();
    store.close();
    assert_eq!(disk.open().bodies("T", 0), numbered(min.0..300));
}

#[test]
fn files_without_a_checkpoint_go_together_even_across_a_crash() {
    for crashes in [false, true] {
        let disk = Disk::new();
        let mut store = disk.open();
        // The second leaves its file no room for a checkpoint.
        for size in [1000, FILE_SIZE as usize - 400, 1000] {
            store.send("T", 0, &"x".repeat(size));
        }
        expire(&mut store, LogOffset(2 * FILE_SIZE));
        assert_eq!(store.reader.start(), LogOffset::ZERO);
        if crashes {
            store.close();
            fs::write(disk.path("log-start"), (2 * FILE_SIZE).to_string()).unwrap();
            fs::remove_file(disk.log_file(LogOffset::ZERO)).unwrap();
            store = disk.open();
        } else {
            expire(&mut store, ALL);
        }
        assert_eq!((store.reader.start(), store.bodies("T", 0).len()), (LogOffset(2 * FILE_SIZE), 1));
        assert!(!disk.path("log-start").exists());
    }
}

#[test]
fn a_size_limit_drops_the_oldest_and_counts_what_each_group_missed() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.send_numbers(0..300);
    store.change(commit("slow", "T", 0, 10));
    store.change(commit("quick", "T", 0, 300));
    for limit in [3 * FILE_SIZE, 2 * FILE_SIZE] {
        store.maintenance.reclaim(&Retention { max_bytes: Some(limit), ..Retention::default() }, ALL).unwrap();
        assert!((limit - FILE_SIZE..=limit).contains(&(store.reader.end() - store.reader.start())));
        let messages = store.reader.queue_bounds("T", 0, ALL).unwrap().min - 10;
        assert_eq!(store.reader.missed(), [Missed { group: "slow".into(), topic: "T".into(), messages: messages.0 }]);
    }
}

#[test]
fn the_log_never_starts_past_what_is_confirmed() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.send_numbers(0..300);
    expire(&mut store, LogOffset(2 * FILE_SIZE));
    assert_eq!(store.reader.start(), LogOffset(FILE_SIZE));
}

#[test]
fn a_pending_entry_keeps_its_file_until_its_end_is_confirmed() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.append(encode(&Draft::new(PendingQueue::Timers.topic(), 0, b"later", host()))).unwrap();
    let before = store.send_numbers(0..300)[299].end;
    expire(&mut store, ALL);
    assert_eq!((store.reader.start(), store.reader.expiring_below()), (LogOffset::ZERO, LogOffset(FILE_SIZE)));

    let resolve = Change::Resolve { queue: PendingQueue::Timers, queue_offsets: vec![QueueOffset::ZERO] };
    store.change(resolve.clone());
    expire(&mut store, before);
    store.writer.cut(before).unwrap();
    store.send_numbers(300..310);
    expire(&mut store, ALL);
    assert_eq!(store.reader.start(), LogOffset::ZERO);

    store.change(resolve);
    expire(&mut store, ALL);
    assert_eq!(store.reader.start(), last_file(&store));
}

#[test]
fn a_long_absent_slave_sets_aside_only_what_its_master_never_had() {
    let (masters_disk, disk) = (Disk::new(), Disk::new());
    let (mut master, mut slave) = (masters_disk.open(), disk.open());
    master.send_numbers(0..100);
    slave.catch_up(&master.reader);
    let shared_end = slave.send("T", 0, "its own").log_offset;
    master.send_numbers(100..400);
    expire(&mut master, ALL);

    slave.writer.expire_all(shared_end).unwrap();
    slave.writer.restart_at(master.reader.start(), FILE_SIZE).unwrap();
    slave.catch_up(&master.reader);
    assert_eq!(slave.bodies("T", 0), master.bodies("T", 0));
    let tails = diverged::list(disk.root()).unwrap();
    assert_eq!(tails.iter().map(|tail| tail.message_count).collect::<Vec<_>>(), [1]);
}

#[test]
fn readers_never_fail_while_files_go() {
    let disk = Disk::new();
    let mut store = disk.open();
    let reader = store.reader.clone();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            for round in 0..30 {
                store.send_numbers(round * 100..round * 100 + 100);
                expire(&mut store, ALL);
            }
        });
        while !writing.is_finished() {
            let from = reader.queue_bounds("T", 0, ALL).unwrap().min;
            let read = reader.read_queue(&whole_queue("T", 0, from.0), |_| true).unwrap();
            assert_eq!(bodies_in(&read.bytes), numbered(from.0..read.next.0));
        }
    });
}
