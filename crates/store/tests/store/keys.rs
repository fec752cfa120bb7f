//! The key index.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gantry_model::record::{Draft, properties, tag_code};
use gantry_store::{Appended, Change, Error, IndexShape, KeyQuery, Retention, Store};

use crate::fixture::*;

/// Few slots and entries, so that keys collide and files fill up.
fn small_index() -> Disk {
    let mut disk = Disk::new();
    disk.options.index = Some(IndexShape { slots: 7, entries: 20 });
    disk
}

fn send(store: &mut Store, topic: &str, keys: &str, body: &str) -> Appended {
    let properties = properties::join([("KEYS", keys), ("UNIQ_KEY", &format!("id-{body}"))]);
    store.append(encode(&Draft { properties: &properties, ..Draft::new(topic, 0, body.as_bytes(), host()) })).unwrap()
}

/// Each has the key `all`, and one of ten others.
fn send_keyed(store: &mut Store, numbers: std::ops::Range<u64>) -> Vec<Appended> {
    numbers.map(|number| send(store, "T", &format!("all k{}", number % 10), &number.to_string())).collect()
}

fn query(key: &str) -> KeyQuery<'_> {
    KeyQuery { topic: "T", key, times: 0..=i64::MAX, max_messages: u32::MAX, max_bytes: usize::MAX, limit: ALL }
}

fn found(store: &Store, query: KeyQuery) -> Vec<String> {
    bodies_in(&store.reader.find_by_key(&query).unwrap().bytes)
}

fn index_files(disk: &Disk) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(disk.path("index")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn a_message_is_found_at_once_by_each_key_and_by_its_id_and_by_nothing_else() {
    let disk = small_index();
    let mut store = disk.open();
    // "Aa" and "BB" have the same hash.
    let first = send(&mut store, "T", "Aa  订单 Aa", "first");
    send(&mut store, "T", "BB", "second");
    send(&mut store, "Other", "Aa", "third");
    for key in ["Aa", "订单", "id-first"] {
        assert_eq!(found(&store, query(key)), ["first"], "{key}");
    }
    assert!(found(&store, query("")).is_empty());
    assert!(found(&store, KeyQuery { limit: first.end, ..query("BB") }).is_empty());

    store.change(Change::DeleteTopic { name: "T".into() });
    send(&mut store, "T", "Aa", "anew");
    assert_eq!(found(&store, query("Aa")), ["anew"]);
}

#[test]
fn a_look_up_gives_the_newest_within_its_times_count_and_size() {
    let disk = small_index();
    let mut store = disk.open();
    let sent = send_keyed(&mut store, 0..60);
    assert_eq!(found(&store, KeyQuery { max_messages: 25, ..query("all") }), numbered(35..60));
    assert_eq!(found(&store, KeyQuery { max_bytes: 1, ..query("all") }), ["59"]);
    let time = sent[30].store_timestamp;
    let at_that_time: Vec<_> = (0..60).filter(|&n| sent[n].store_timestamp == time).map(|n| n.to_string()).collect();
    assert_eq!(found(&store, KeyQuery { times: time..=time, ..query("all") }), at_that_time);
    assert_eq!(store.reader.find_by_key(&query("none")).unwrap().indexed_offset, sent[59].log_offset);
}

#[test]
fn the_files_have_upstreams_layout_and_take_few_blocks() {
    let disk = Disk::new();
    let mut store = disk.open();
    let sent = [send(&mut store, "T", "key", "a"), send(&mut store, "T", "key", "b")];
    store.close();

    let [path] = &index_files(&disk)[..] else { panic!("expected one file") };
    let (file, name) = (fs::File::open(path).unwrap(), path.file_name().unwrap().to_str().unwrap());
    assert!(name.len() == 17 && name.starts_with("20"), "{name}");
    let metadata = file.metadata().unwrap();
    assert!(metadata.len() == 420_000_040 && metadata.blocks() * 512 < 1 << 20);
    let number = |position: u64, size: usize| {
        let mut bytes = [0; 8];
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut bytes[8 - size..], position).unwrap();
        u64::from_be_bytes(bytes)
    };
    assert_eq!([number(0, 8), number(8, 8)], sent.map(|sent| sent.store_timestamp as u64));
    assert_eq!([number(16, 8), number(24, 8)], sent.map(|sent| sent.log_offset.0));
    assert_eq!([number(32, 4), number(36, 4)], [3, 5]);
    let hash = tag_code("T#key").unsigned_abs();
    let entry = |number: u64| 40 + 20_000_000 + 20 * number;
    assert_eq!(number(40 + hash % 5_000_000 * 4, 4), 3);
    assert_eq!(
        [number(entry(3), 4), number(entry(3) + 4, 8), number(entry(3) + 16, 4)],
        [hash, sent[1].log_offset.0, 1]
    );
}

#[test]
fn an_index_that_is_missing_short_or_wrong_is_built_again() {
    let other = small_index();
    let mut store = other.open();
    (0..40).for_each(|number| _ = send(&mut store, "T", "some other", &number.to_string()));
    store.close();
    let faults: [&dyn Fn(&Disk); 7] = [
        &|disk| fs::remove_dir_all(disk.path("index")).unwrap(),
        &|disk| fs::write(disk.path("index.json"), "{").unwrap(),
        &|disk| fs::remove_file(&index_files(disk)[1]).unwrap(),
        &|disk| fs::write(index_files(disk).last().unwrap(), [0; 100]).unwrap(),
        &|disk| overwrite(&index_files(disk)[0], 0, &[0; 40 + 7 * 4 + 400]),
        &|disk| overwrite(index_files(disk).last().unwrap(), 40, &[0; 7 * 4]),
        &|disk| {
            fs::remove_dir_all(disk.path("index")).unwrap();
            ["index", "index.json"].into_iter().for_each(|name| fs::rename(other.path(name), disk.path(name)).unwrap());
        },
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let disk = small_index();
        let mut store = disk.open();
        send_keyed(&mut store, 0..50);
        store.close();
        fault(&disk);
        assert_eq!(found(&disk.open(), query("all")), numbered(0..50), "fault {number}");
    }
}

#[test]
fn a_broken_chain_fails_one_look_up_and_is_repaired_for_the_next() {
    let disk = small_index();
    let mut store = disk.open();
    send_keyed(&mut store, 0..50);
    store.close();
    overwrite(&index_files(&disk)[0], 40, &[0xff; 7 * 4]);
    let store = disk.open();
    assert!(matches!(store.reader.find_by_key(&query("all")), Err(Error::Invalid(why)) if why.contains("built again")));
    assert_eq!(found(&store, query("all")), numbered(0..50));
}

#[test]
fn it_can_be_switched_off_and_on_again() {
    let mut disk = small_index();
    let mut store = disk.open();
    send_keyed(&mut store, 0..5);
    store.close();
    disk.options.index = None;
    let mut store = disk.open();
    send_keyed(&mut store, 5..10);
    assert!(store.reader.find_by_key(&query("all")).unwrap_err().to_string().contains("messageIndexEnable"));
    store.close();
    assert!(!disk.path("index").exists());
    disk.options.index = Some(IndexShape { slots: 3, entries: 9 });
    assert_eq!(found(&disk.open(), query("all")), numbered(0..10));
}

#[test]
fn expired_entries_give_their_blocks_back() {
    let mut disk = Disk::with_sizes(64 << 10, 6000);
    disk.options.index = Some(IndexShape { slots: 7, entries: 100_000 });
    let mut store = disk.open();
    send_keyed(&mut store, 0..3000);
    store.close();
    let blocks = || fs::metadata(&index_files(&disk)[0]).unwrap().blocks();
    let (before, mut store) = (blocks(), disk.open());
    store.maintenance.reclaim(&Retention { max_bytes: Some(100_000), ..Retention::default() }, ALL).unwrap();
    assert!(blocks() < before / 3, "{} of {before}", blocks());
    assert_eq!(found(&store, query("all")), store.bodies("T", 0));
}

#[test]
fn through_crashes_cuts_and_expiry_a_master_and_its_slave_find_what_their_queues_hold() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, slaves_disk) = (small_index(), small_index());
        let (mut store, mut next, mut sent) = (disk.open(), 0, Vec::new());
        for step in 0..25 {
            match random.u8(..8) {
                0 => {
                    store.close();
                    store = disk.open();
                }
                1 => {
                    drop(store);
                    store = disk.open();
                }
                2 => {
                    sent.truncate(sent.len().saturating_sub(random.usize(..30)) + 1);
                    let cut = sent.pop().map(|last: Appended| last.log_offset);
                    cut.filter(|&cut| cut > store.reader.start())
                        .into_iter()
                        .for_each(|cut| store.writer.cut(cut).unwrap());
                }
                3 => {
                    let retention = Retention { max_bytes: Some(2 * FILE_SIZE), ..Retention::default() };
                    store.maintenance.reclaim(&retention, ALL).unwrap();
                }
                _ => {
                    let count = random.u64(1..40);
                    sent.extend(send_keyed(&mut store, next..next + count));
                    next += count;
                }
            }
            if random.bool() {
                assert_eq!(found(&store, query("all")), store.bodies("T", 0), "seed {seed}, step {step}");
            }
        }
        let mut slave = slaves_disk.open();
        slave.writer.restart_at(store.reader.start(), FILE_SIZE).unwrap();
        slave.catch_up(&store.reader);
        let sevens: Vec<_> = store.bodies("T", 0).into_iter().filter(|body| body.ends_with('7')).collect();
        assert_eq!((found(&store, query("k7")), found(&slave, query("k7"))), (sevens.clone(), sevens), "seed {seed}");
    }
}
