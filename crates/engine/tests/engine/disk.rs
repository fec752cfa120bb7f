//! What clients see of a disk that fails or hangs.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gantry_engine::ErrorKind;
use gantry_engine::consume::{MAX_PARK, PullRequest};
use gantry_engine::produce::Durability;
use gantry_store::{DiskHook, DiskOp};
use tokio::sync::{Mutex, Notify};

use crate::fixture::*;

fn is_log(path: &Path) -> bool {
    path.parent().is_some_and(|dir| dir.ends_with("commitlog"))
}

/// Fails `failing` calls on the log's files while the flag is set.
fn failing_disk(failing: DiskOp, error: io::ErrorKind) -> (Option<DiskHook>, Arc<AtomicBool>) {
    let is_failing = Arc::new(AtomicBool::new(false));
    let flag = is_failing.clone();
    let fails = move |op, path: &Path| op == failing && is_log(path) && flag.load(Ordering::SeqCst);
    (Some(DiskHook::new(move |op, path| if fails(op, path) { Err(error.into()) } else { Ok(()) })), is_failing)
}

#[tokio::test]
async fn a_full_disk_refuses_sends_and_new_groups_by_name_until_there_is_room() {
    let (disk, is_full) = failing_disk(DiskOp::Write, io::ErrorKind::StorageFull);
    let engine = Setup { disk, ..Setup::default() }.start().await;
    let client = engine.client();
    client.send(message("before")).await.unwrap();

    is_full.store(true, Ordering::SeqCst);
    assert_eq!(kind_of(client.send(message("refused")).await), Some(ErrorKind::DiskFull));
    let error = client.join("c", consumer(GROUP)).await.unwrap_err();
    assert!(error.kind == ErrorKind::DiskFull && error.message.contains(GROUP), "{error:?}");

    is_full.store(false, Ordering::SeqCst);
    client.join("c", consumer(GROUP)).await.unwrap();
    client.send(message("after")).await.unwrap();
    assert_eq!(bodies(&client.pull(pull_from(0)).await.unwrap()), ["before", "after"]);
}

#[tokio::test]
async fn a_failed_sync_stops_the_engine_and_acknowledges_nothing() {
    let (disk, is_failing) = failing_disk(DiskOp::Sync, io::ErrorKind::Other);
    let mut engine = Setup { settings: "flushDiskType=SYNC_FLUSH", disk, ..Setup::default() }.start().await;
    let client = engine.client();
    assert_eq!(client.send(message("synced")).await.unwrap().durability, Durability::Safe);

    is_failing.store(true, Ordering::SeqCst);
    let sending = async {
        let sent = client.send(message("unsynced")).await;
        assert!(!sent.is_ok_and(|sent| sent.durability == Durability::Safe));
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = sending => {}
        ended = engine.driver.join_next() => assert!(format!("{:#}", ended.unwrap().unwrap()).contains("has failed")),
    }
    assert_eq!(kind_of(client.pull(pull_from(0)).await), Some(ErrorKind::Unavailable));
}

#[tokio::test]
async fn consumers_go_on_while_the_next_log_file_is_slow_to_come() {
    let (hang, hanging) = (Arc::new(Mutex::new(())), Arc::new(Notify::new()));
    let (lock, signal) = (hang.clone(), hanging.clone());
    let disk = DiskHook::new(move |op, path| {
        let is_second_file = is_log(path) && path.ends_with(format!("{:020}", 4 << 20));
        if op == DiskOp::Write && is_second_file {
            signal.notify_one();
            drop(lock.blocking_lock());
        }
        Ok(())
    });
    let engine = Setup { disk: Some(disk), ..Setup::default() }.start().await;
    let (client, large, held) = (engine.client(), "x".repeat(3 << 20), hang.lock().await);
    client.send(message(&large)).await.unwrap();

    let mut rolling = pin!(client.send(message(&large)));
    tokio::select! {
        sent = &mut rolling => panic!("it did not wait: {sent:?}"),
        () = hanging.notified() => {}
    }
    let mut parked = pin!(client.pull(PullRequest { wait: MAX_PARK, ..pull_from(1) }));
    assert!(futures::poll!(&mut parked).is_pending());
    assert_eq!(bodies(&client.pull(pull_from(0)).await.unwrap()).len(), 1);

    drop(held);
    assert_eq!(rolling.await.unwrap().queue_offset, 1);
    assert_eq!(bodies(&parked.await.unwrap()).len(), 1);
}
