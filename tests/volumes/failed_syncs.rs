//! A device that fails writes, after which Linux keeps the failed pages in its cache as if they were on disk.

use std::ops::Range;

use gantry_harness::numbered;
use gantry_store::{Error, FlushMode, Options, Store};

use crate::volume::Volume;
use crate::{TOPIC, bodies_in, record};

fn options(volume: &Volume, flush_mode: FlushMode) -> Options {
    Options { flush_mode, index: None, ..Options::new(volume.path().join("store")) }
}

/// Each message fills several pages.
fn send(store: &mut Store, numbers: Range<u64>) {
    for text in numbered(numbers) {
        store.writer.append(&mut [record(TOPIC, 0, &format!("{text:20000}"))], |_| ()).remove(0).unwrap();
    }
}

/// Leaves 10 messages on the disk and 10 in failed pages, and returns the store.
fn fail_writes(volume: &Volume, options: &Options) -> Store {
    let mut store = gantry_store::open(options.clone()).unwrap();
    send(&mut store, 0..10);
    store.flusher.flush().unwrap();
    volume.fail_new_blocks();
    send(&mut store, 10..20);
    store
}

#[test]
fn what_a_start_finds_in_the_page_cache_after_a_failed_sync_reaches_the_disk() {
    let volume = Volume::thin(64);
    let options = options(&volume, FlushMode::Sync);
    let store = fail_writes(&volume, &options);
    assert!(matches!(store.flusher.flush(), Err(Error::Stopped(_))));
    let (id, end) = (store.identity.store_id(), store.reader.end());
    drop(store);
    assert!(gantry_store::open(options.clone()).is_err(), "it opened on a disk that still fails");

    volume.repair();
    let store = gantry_store::open(options.clone()).unwrap();
    assert_eq!((store.identity.store_id(), store.reader.flushed()), (id, end));
    drop(store);
    volume.remount();
    assert_eq!(bodies_in(&gantry_store::open(options).unwrap().reader, TOPIC, 0), numbered(0..20));
}

#[test]
fn under_async_flush_a_store_whose_failed_pages_were_dropped_takes_a_new_id_once() {
    let volume = Volume::thin(64);
    let options = options(&volume, FlushMode::Async);
    let store = fail_writes(&volume, &options);
    assert!(store.flusher.flush().is_err());
    let old_id = store.identity.store_id();
    drop(store);
    volume.repair();
    volume.remount();

    let store = gantry_store::open(options.clone()).unwrap();
    let new_id = store.identity.store_id();
    assert_eq!(bodies_in(&store.reader, TOPIC, 0), numbered(0..10));
    assert_ne!(new_id, old_id);
    drop(store);
    assert_eq!(gantry_store::open(options).unwrap().identity.store_id(), new_id);
}

#[test]
fn a_failure_that_a_killed_broker_never_heard_of_counts_too() {
    let volume = Volume::thin(64);
    let options = options(&volume, FlushMode::Async);
    let old_id = fail_writes(&volume, &options).identity.store_id();
    volume.write_back();
    volume.repair();

    assert_ne!(gantry_store::open(options.clone()).unwrap().identity.store_id(), old_id);
    volume.remount();
    assert_eq!(bodies_in(&gantry_store::open(options).unwrap().reader, TOPIC, 0), numbered(0..20));
}
