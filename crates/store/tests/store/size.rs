//! A store that is held to a size on a larger volume.

use gantry_model::LogOffset;
use gantry_store::{Error, Retention, Store};

use crate::fixture::*;

const MIB: u64 = 1 << 20;

fn disk() -> Disk {
    let mut disk = Disk::with_sizes(MIB, 6000);
    disk.options.index = None;
    disk
}

fn hold(store: &mut Store, mebibytes: u64, retention: &Retention) {
    store.reader.hold_to(Some(mebibytes * MIB));
    store.maintenance.reclaim(retention, ALL).unwrap();
}

/// Sends up to `mebibytes`, and returns whether all were taken.
fn takes(store: &mut Store, mebibytes: u64) -> bool {
    let record = message("T", 0, &"x".repeat(100_000));
    (0..mebibytes * 10).all(|_| match store.append(record.clone()) {
        Err(error @ Error::Full { .. }) if error.to_string().contains("storage.size") => false,
        outcome => outcome.map(|_| true).unwrap(),
    })
}

#[test]
fn sends_stop_at_the_size_also_after_a_restart_and_go_on_when_it_is_raised() {
    let (disk, retention) = (disk(), Retention::default());
    let mut store = disk.open();
    hold(&mut store, 8, &retention);
    assert!(takes(&mut store, 6) && !takes(&mut store, 2));
    store.change(commit("G", "T", 0, 1));
    drop(store);

    let mut store = disk.open();
    hold(&mut store, 8, &retention);
    assert!(!takes(&mut store, 1) && !store.reader.exceeds_size());
    hold(&mut store, 16, &retention);
    assert!(takes(&mut store, 4));
    assert_eq!((store.reader.disk_usage().unwrap().total, store.reader.start()), (16 * MIB, LogOffset::ZERO));
}

#[test]
fn a_store_that_is_too_large_for_a_first_or_lower_size_loses_and_refuses_nothing_until_it_fits() {
    let retention = Retention { drop_above_percent: Some(100), ..Retention::default() };
    let disk = disk();
    let mut store = disk.open();
    assert!(takes(&mut store, 10));
    hold(&mut store, 8, &retention);
    assert!(store.reader.exceeds_size() && takes(&mut store, 1));
    assert_eq!(store.reader.start(), LogOffset::ZERO);

    hold(&mut store, 24, &retention);
    assert!(!store.reader.exceeds_size() && !takes(&mut store, 12));
    assert_eq!(store.reader.start(), LogOffset::ZERO);

    hold(&mut store, 64, &retention);
    hold(&mut store, 8, &retention);
    assert!(store.reader.exceeds_size() && takes(&mut store, 1));
    assert_eq!((store.reader.disk_usage().unwrap().total, store.reader.start()), (64 * MIB, LogOffset::ZERO));
}

#[test]
fn a_slave_copies_all_that_a_larger_master_holds() {
    let disks = [disk(), disk()];
    let (mut master, mut slave) = (disks[0].open(), disks[1].open());
    assert!(takes(&mut master, 6));
    hold(&mut slave, 4, &Retention::default());
    while slave.reader.end() < master.reader.end() {
        let offset = slave.reader.end();
        slave.writer.copy(offset, &master.reader.read_log(offset, usize::MAX).unwrap().bytes, |_| ()).unwrap();
    }
    assert_eq!(slave.reader.disk_usage().unwrap().available, 0);
}
