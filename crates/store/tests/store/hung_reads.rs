//! A read that hangs in the disk holds up nobody else, and gives a true answer when it ends.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gantry_model::record::Draft;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{Boundary, DiskHook, DiskOp, Error, IndexShape, KeyQuery, QueueRead, Reader, Retention};
use tempfile::TempDir;

use crate::fixture::*;

const THREAD: &str = "hung reader";
const MESSAGES: u64 = 150;
/// Only a failing test waits this long.
const DEADLOCK: Duration = Duration::from_secs(60);

/// Hangs each disk call of `read` in turn, while retention deletes the files that it began with.
fn hang_each_call(read: impl Fn(&Reader) + Sync) {
    for call in 0.. {
        let ((hung, on_hang), (release, on_release)) = (mpsc::channel(), mpsc::channel());
        let (calls, on_release, gave_up) =
            (AtomicUsize::new(0), Mutex::new(on_release), Arc::new(AtomicBool::new(false)));
        let (on_end, timed_out) = (hung.clone(), gave_up.clone());
        // In memory if it can be, since each round syncs many files.
        let (mut disk, dir) = (Disk::new(), TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap());
        disk.options.root = dir.path().into();
        disk.options.index = Some(IndexShape { slots: 7, entries: 50 });
        disk.options.disk_hook = Some(DiskHook::new(move |_, _| {
            if thread::current().name() == Some(THREAD) && calls.fetch_add(1, SeqCst) == call {
                hung.send(true).unwrap();
                timed_out.store(on_release.lock().unwrap().recv_timeout(DEADLOCK).is_err(), SeqCst);
            }
            Ok(())
        }));
        let mut store = disk.open();
        for body in numbered(0..MESSAGES) {
            let properties = format!("KEYS\u{1}{body}\u{2}");
            store
                .append(encode(&Draft { properties: &properties, ..Draft::new("T", 0, body.as_bytes(), host()) }))
                .unwrap();
        }
        store.close();

        let mut store = disk.open();
        let reader = store.reader.clone();
        let did_hang = thread::scope(|scope| {
            let reading = thread::Builder::new().name(THREAD.into()).spawn_scoped(scope, || {
                read(&reader);
                on_end.send(false).unwrap();
            });
            let (_reading, did_hang) = (reading.unwrap(), on_hang.recv_timeout(DEADLOCK).unwrap());
            let end = store.send("U", 0, "meanwhile").end;
            store.maintenance.run_once(end).unwrap();
            store.maintenance.reclaim(&Retention { max_bytes: Some(FILE_SIZE), ..Retention::default() }, end).unwrap();
            assert!(store.reader.start() >= LogOffset(2 * FILE_SIZE));
            assert!(!log_bytes(&store.reader, store.reader.start()).is_empty());
            assert_eq!(store.bodies("U", 0), ["meanwhile"]);
            release.send(()).unwrap();
            did_hang
        });
        assert!(!gave_up.load(SeqCst), "the others waited for call {call} of the read");
        assert!(store.reader.damage().is_none(), "call {call}");
        let min = store.reader.queue_bounds("T", 0, ALL).unwrap().min;
        assert_eq!(store.bodies("T", 0), numbered(min.0..MESSAGES));
        if !did_hang {
            return assert!(call > 0, "the read did not reach the disk");
        }
    }
}

#[test]
fn a_pull_gets_its_messages_or_learns_that_they_have_expired() {
    hang_each_call(|reader| {
        let read = QueueRead { max_messages: 8, limit: reader.end() - 500, ..whole_queue("T", 0, 0) };
        let messages = reader.read_queue(&read, |_| true).unwrap();
        let expected = if messages.bounds.min > QueueOffset::ZERO { Vec::new() } else { numbered(0..8) };
        assert_eq!(bodies_in(&messages.bytes), expected);
        assert!((MESSAGES - 6..MESSAGES).contains(&messages.bounds.max.0), "{:?}", messages.bounds);
    });
}

#[test]
fn a_search_by_time_ends_within_the_queue() {
    hang_each_call(|reader| {
        assert_eq!(reader.offset_at_time("T", 0, i64::MAX, Boundary::Upper, ALL).unwrap(), QueueOffset(MESSAGES - 1));
    });
}

#[test]
fn a_look_up_by_key_finds_a_message_that_is_kept() {
    hang_each_call(|reader| {
        let key = (MESSAGES - 1).to_string();
        let query =
            KeyQuery { topic: "T", key: &key, times: 0..=i64::MAX, max_messages: 9, max_bytes: 1 << 20, limit: ALL };
        assert_eq!(bodies_in(&reader.find_by_key(&query).unwrap().bytes), [key.as_str()]);
    });
}

#[test]
fn a_read_by_log_offset_gets_its_bytes_or_is_refused() {
    hang_each_call(|reader| {
        assert!(reader.read_message(LogOffset::ZERO, ALL).unwrap().is_none_or(|bytes| bodies_in(&bytes) == ["0"]));
        assert!(matches!(reader.check_log(LogOffset::ZERO, 1000), Ok(()) | Err(Error::Invalid(_))));
    });
}

#[test]
fn a_non_blocking_read_declines_what_the_hook_says_is_not_in_memory() {
    let (mut disk, is_cold) = (Disk::new(), Arc::new(AtomicBool::new(true)));
    let cold = is_cold.clone();
    disk.options.disk_hook = Some(DiskHook::new(move |op, _| match op {
        DiskOp::Probe if cold.load(SeqCst) => Err(std::io::ErrorKind::WouldBlock.into()),
        _ => Ok(()),
    }));
    let mut store = disk.open();
    store.send("T", 0, "0");
    assert!(matches!(store.reader.without_waiting().read_log(LogOffset::ZERO, 1000), Err(Error::WouldBlock)));
    is_cold.store(false, SeqCst);
    assert_eq!(bodies_in(&store.reader.without_waiting().read_log(LogOffset::ZERO, 1000).unwrap().bytes), ["0"]);
}
