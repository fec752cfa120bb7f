//! Damage to a store's files: found by reads, repaired from another member, or verified and repaired offline.

use std::fs::{self, File};

use fastrand::Rng;
use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::inspect::{self, Dumped, Inspection, Loss};
use gantry_store::peer_repair::{self, PeerRepair, RepairProgress};
use gantry_store::{Appended, Error, PendingQueue, QueueRead, Store, diverged};

use crate::fixture::*;

const QUEUE_FILE: &str = "consumequeue/T/0/00000000000000000100";

/// A closed store of 200 messages and an offset, over several files, and where the messages lie.
fn filled() -> (Disk, Vec<Appended>) {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(epoch(1));
    store.change(put_topic("T"));
    let mut sent = store.send_numbers(0..100);
    store.change(commit("G", "T", 0, 42));
    sent.extend(store.send_numbers(100..200));
    store.close();
    (disk, sent)
}

/// A closed slave that has copied `master` up to `end`.
fn copy_of(master: &Disk, end: LogOffset) -> Disk {
    let (disk, master) = (Disk::new(), master.open());
    let mut slave = disk.open();
    while slave.reader.end() < end.min(master.reader.end()) {
        slave.follow(&master.reader, 1);
    }
    slave.close();
    master.close();
    disk
}

/// Without its snapshot, a store reads all of its log when it opens.
fn assert_refused_as_damaged(disk: &Disk) {
    _ = fs::remove_file(disk.path("snapshot"));
    assert!(matches!(disk.refusal(), Error::Corrupt { .. }) && peer_repair::is_damaged(disk.root()));
}

fn borrow(disk: &Disk, peer: &Disk) -> RepairProgress {
    let mut repair = PeerRepair::open(&disk.options).unwrap().unwrap();
    loop {
        match repair.take(&peer_repair::serve_range(&peer.options, repair.wanted(), 1000).unwrap()).unwrap() {
            RepairProgress::More => {}
            end => return end,
        }
    }
}

/// Repairs for as long as the store is refused.
fn open_with_help(disk: &Disk, peer: &Disk) -> Store {
    loop {
        match gantry_store::open(disk.options.clone()) {
            Ok(store) => return store,
            Err(error) => assert!(peer_repair::is_damaged(disk.root()), "{error}"),
        }
        assert_eq!(borrow(disk, peer), RepairProgress::Repaired);
    }
}

fn store_id(disk: &Disk) -> serde_json::Value {
    serde_json::from_slice::<serde_json::Value>(&fs::read(disk.path("identity.json")).unwrap()).unwrap()["storeId"]
        .take()
}

fn verify(disk: &Disk) -> Inspection {
    inspect::verify(&disk.options, &mut |_, _| ()).unwrap()
}

fn repair(disk: &Disk, loss: Loss) -> inspect::Repaired {
    inspect::repair(&disk.options, loss, &mut |_, _| ()).unwrap()
}

/// One to three bad bytes, bad sectors, lost files or short ones, all within `span`, which must not be empty.
fn damage(disk: &Disk, span: std::ops::Range<LogOffset>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let offset = LogOffset(rng.u64(span.start.0..span.end.0));
        let (path, position) = (disk.log_file(offset), offset % FILE_SIZE);
        let Ok(mut bytes) = fs::read(&path) else { continue };
        let is_inner = offset >= LogOffset(FILE_SIZE) && offset.align_up(FILE_SIZE) < span.end;
        match rng.u8(..8) {
            0 if is_inner => {
                fs::remove_file(path).unwrap();
                continue;
            }
            1 if is_inner => bytes.truncate(position as usize),
            2 | 3 => bytes.iter_mut().skip(position as usize).take(512).for_each(|byte| *byte = 0),
            4 => bytes.iter_mut().skip(position as usize).take(512).for_each(|byte| *byte = rng.u8(..)),
            _ => bytes.get_mut(position as usize).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn wrong_queue_entries_are_rewritten_by_the_read_that_meets_them() {
    let mishaps: [fn(&Disk); 7] = [
        |disk| overwrite(&disk.path(QUEUE_FILE), 20, &[0; 60]),
        |disk| overwrite(&disk.path(QUEUE_FILE), 0, &[0xAB; 100]),
        // The low byte of an offset, that of a size, and the high byte of a tag code.
        |disk| overwrite(&disk.path(QUEUE_FILE), 27, &[1]),
        |disk| overwrite(&disk.path(QUEUE_FILE), 31, &[1]),
        |disk| overwrite(&disk.path(QUEUE_FILE), 32, &[1]),
        |disk| _ = fs::copy(disk.path("consumequeue/T/0/00000000000000000200"), disk.path(QUEUE_FILE)).unwrap(),
        |disk| fs::remove_dir_all(disk.path("consumequeue")).unwrap(),
    ];
    let (disk, _) = filled();
    let intact = fs::read(disk.path(QUEUE_FILE)).unwrap();
    for mishap in mishaps {
        let store = disk.open();
        mishap(&disk);
        let untagged = store.reader.read_queue(&whole_queue("T", 0, 0), |code| code == 0).unwrap();
        assert_eq!(bodies_in(&untagged.bytes), numbered(0..200));
        assert!(store.reader.damage().is_none() && fs::read(disk.path(QUEUE_FILE)).unwrap() == intact);
        store.close();
    }
}

#[test]
fn damage_that_a_read_finds_is_not_served_and_keeps_the_store_closed_until_it_is_gone() {
    let (disk, sent) = filled();
    let (victim, path) = (sent[70].log_offset, disk.log_file(sent[70].log_offset));
    let intact = fs::read(&path).unwrap();
    disk.overwrite_log(victim + 88, b"!");
    let names_it = |error| matches!(error, Error::Corrupt { path: named, position, .. } if named == path && position == victim % FILE_SIZE);

    let store = disk.open();
    let before = QueueRead { max_messages: 70, ..whole_queue("T", 0, 0) };
    assert_eq!(store.reader.read_queue(&before, |_| true).unwrap().count, 70);
    assert!(names_it(store.reader.read_queue(&whole_queue("T", 0, 0), |_| true).unwrap_err()));
    assert!(names_it(store.reader.damage().unwrap()));
    store.close();

    assert!(names_it(disk.refusal()));
    fs::write(&path, intact).unwrap();
    assert_eq!(disk.open().bodies("T", 0), numbered(0..200));
}

#[test]
fn a_slaves_offset_within_a_record_is_no_damage() {
    let (disk, sent) = filled();
    let store = disk.open();
    assert!(matches!(store.reader.check_log(sent[3].log_offset + 1, 1000), Err(Error::Invalid(_))));
    assert!(store.reader.damage().is_none());

    disk.overwrite_log(sent[5].log_offset + 88, b"!");
    assert!(store.reader.check_log(sent[3].log_offset, 1000).is_err() && store.reader.damage().is_some());
}

#[test]
fn a_view_of_the_log_ends_with_its_file_and_never_shows_damage() {
    let (disk, sent) = filled();
    let (store, mut seen) = (disk.open(), Vec::new());
    let visit = |record: &Record| seen.push(record.log_offset);
    let view = store.reader.view_log(sent[3].log_offset..sent[5].log_offset + 1, visit).unwrap();
    assert_eq!((bodies_in(view.bytes()), view.next), (numbered(3..6), sent[5].end));
    assert_eq!(seen, [3, 4, 5].map(|at| sent[at].log_offset));
    drop(view);
    let end = store.reader.end();
    assert_eq!(store.reader.view_log(LogOffset::ZERO..end, |_| ()).unwrap().next, LogOffset(FILE_SIZE));
    assert!(store.reader.view_log(end..end, |_| ()).unwrap().bytes().is_empty());
    for refused in [end..end + 1, sent[3].log_offset + 1..sent[5].end] {
        assert!(matches!(store.reader.view_log(refused, |_| ()), Err(Error::Invalid(_))));
    }
    assert!(store.reader.damage().is_none());

    disk.overwrite_log(sent[5].log_offset + 88, b"!");
    let visit = |record: &Record| assert!(record.log_offset < sent[5].log_offset);
    assert!(store.reader.view_log(sent[3].log_offset..sent[9].end, visit).is_err() && store.reader.damage().is_some());
}

#[test]
fn a_file_that_is_short_only_after_its_last_item_has_lost_nothing() {
    let (disk, _) = filled();
    File::options().write(true).open(disk.log_file(LogOffset::ZERO)).unwrap().set_len(FILE_SIZE - 1).unwrap();
    assert_eq!(disk.open().bodies("T", 0), numbered(0..200));
}

#[test]
fn without_marks_damage_is_not_taken_for_a_torn_tail() {
    let (disk, sent) = filled();
    fs::remove_file(disk.path("marks")).unwrap();
    disk.overwrite_log(sent[150].log_offset, &[0; 200]);
    assert_refused_as_damaged(&disk);
}

#[test]
fn a_repaired_log_is_what_it_was_and_keeps_what_the_peer_lacks() {
    let (original, sent) = filled();
    let peer = copy_of(&original, sent[190].end);
    let intact = log_bytes(&original.open().reader, LogOffset::ZERO);
    for seed in seeds(20) {
        let disk = copy_of(&original, ALL);
        let id = store_id(&disk);
        damage(&disk, LogOffset::ZERO..sent[175].end, &mut Rng::with_seed(seed));
        fs::remove_file(disk.path("snapshot")).unwrap();

        let store = open_with_help(&disk, &peer);
        assert!(log_bytes(&store.reader, LogOffset::ZERO) == intact && store_id(&disk) == id, "seed {seed}");
        assert_eq!((store.bodies("T", 0), store.offset("G", "T", 0)), (numbered(0..200), Some(42)), "seed {seed}");
    }
}

#[test]
fn a_log_whose_end_is_gone_is_refused_and_takes_a_new_id_with_the_lent_bytes() {
    let losses: [fn(&Disk, u64); 3] = [
        |disk, _| fs::remove_dir_all(disk.path("commitlog")).unwrap(),
        |disk, end| fs::remove_file(disk.log_file(LogOffset(end))).unwrap(),
        |disk, end| File::options().write(true).open(disk.log_file(LogOffset(end))).unwrap().set_len(0).unwrap(),
    ];
    let (peer, sent) = filled();
    for loss in losses {
        let disk = copy_of(&peer, ALL);
        let id = store_id(&disk);
        loss(&disk, sent[199].end.0);
        assert_refused_as_damaged(&disk);

        assert_eq!(open_with_help(&disk, &peer).bodies("T", 0), numbered(0..200));
        assert_ne!(store_id(&disk), id);
    }
}

#[test]
fn a_log_that_has_parted_serves_nothing_and_giving_up_sets_the_rest_aside() {
    let (disk, sent) = filled();
    let other = copy_of(&disk, sent[149].end);
    let mut store = other.open();
    store.change(epoch(2));
    store.send_numbers(500..600);
    store.close();
    disk.overwrite_log(sent[150].log_offset, &vec![0; (sent[152].end - sent[150].log_offset) as usize]);
    assert_refused_as_damaged(&disk);
    let (id, damaged) = (store_id(&disk), fs::read(disk.log_file(sent[150].log_offset)).unwrap());

    assert_eq!(borrow(&disk, &other), RepairProgress::Useless);
    assert!(fs::read(disk.log_file(sent[150].log_offset)).unwrap() == damaged);

    PeerRepair::open(&disk.options).unwrap().unwrap().give_up().unwrap();
    assert_eq!(disk.open().bodies("T", 0), numbered(0..150));
    let tails = diverged::list(disk.root()).unwrap();
    let set_aside: Vec<_> = tails.iter().flat_map(|tail| tail.messages()).flat_map(Result::unwrap).collect();
    assert_eq!(bodies_in(&set_aside), numbered(153..200));
    assert_ne!(store_id(&disk), id);
}

#[test]
fn repair_gives_up_only_what_verify_names_and_only_when_told_to() {
    let (original, sent) = filled();
    let report = verify(&original);
    assert_eq!((report.messages, report.topics, report.damage.len(), report.problems.len()), (200, 1, 0, 0));
    for seed in seeds(20) {
        let disk = copy_of(&original, ALL);
        damage(&disk, LogOffset::ZERO..sent[199].end, &mut Rng::with_seed(seed));
        let report = verify(&disk);
        let touches = |sent: &Appended| report.damage.iter().any(|it| it.start < sent.end && sent.log_offset < it.end);
        let lost = report.damage.iter().flat_map(|damage| &damage.lost).flat_map(|lost| lost.from.0..lost.to.0);
        assert!(lost.eq((0..200).filter(|&number| touches(&sent[number as usize]))), "seed {seed}: {report:?}");
        assert_eq!(repair(&disk, Loss::Refuse).done, report.damage.is_empty());
        assert!(verify(&disk).damage == report.damage, "seed {seed}");

        assert!(repair(&disk, Loss::Accept).done);
        let after = verify(&disk);
        assert!(after.damage.is_empty() && after.problems.is_empty(), "seed {seed}: {after:?}");
        let mut store = disk.open();
        let kept = numbered(0..200).into_iter().zip(&sent).filter(|(_, sent)| !touches(sent)).map(|(body, _)| body);
        assert_eq!(store.bodies("T", 0), kept.collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(
            (store.offset("G", "T", 0), store.send("T", 0, "next").queue_offset),
            (Some(42), QueueOffset(200)),
            "seed {seed}"
        );
    }
}

#[test]
fn repair_rebuilds_what_no_read_would_notice_and_what_keeps_a_store_closed() {
    let mishaps: [fn(&Disk); 4] = [
        |disk| overwrite(&disk.path(QUEUE_FILE), 39, &[1]),
        |disk| fs::remove_file(disk.path("identity.json")).unwrap(),
        |disk| fs::write(disk.path("identity.json"), "{").unwrap(),
        |disk| fs::write(disk.path("kept-offsets.json"), "[{").unwrap(),
    ];
    let (disk, _) = filled();
    for mishap in mishaps {
        mishap(&disk);
        assert_eq!(verify(&disk).problems.len(), 1);
        assert!(repair(&disk, Loss::Refuse).done);
        assert_eq!((verify(&disk).problems, verify(&disk).messages), (vec![], 200));
    }
}

#[test]
fn a_record_forged_in_a_body_does_not_come_to_light_when_the_record_around_it_is_damaged() {
    let disk = Disk::new();
    let mut store = disk.open();
    let start = store.send("T", 0, "first").end;
    let mut forged = message("T", 0, "forged");
    let place =
        gantry_model::record::Placement { queue_offset: QueueOffset(1), log_offset: start + 188, store_timestamp: 1 };
    gantry_model::record::seal(&mut forged, place);
    store
        .append(encode(&gantry_model::record::Draft::new("T", 0, &[&[0; 100], &forged[..]].concat(), host())))
        .unwrap();
    store.send("T", 0, "last");
    store.close();
    disk.overwrite_log(start, &[0; 8]);

    let mut listed = Vec::new();
    let visit = |_, item: Dumped| {
        listed.push(if let Dumped::Message(record) = item { bodies_in(record.bytes).remove(0) } else { "?".into() });
        Ok::<_, Error>(())
    };
    inspect::dump(&disk.options).unwrap().for_each(LogOffset::ZERO..ALL, visit).unwrap();
    assert_eq!(listed, ["first", "?", "last"]);
    repair(&disk, Loss::Accept);
    assert_eq!(disk.open().bodies("T", 0), ["first", "last"]);
}

#[test]
fn a_timer_that_a_repair_gave_up_is_not_pending_on_a_slave_that_begins_at_a_later_file() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(epoch(1));
    let timer = store.send(PendingQueue::Timers.topic(), 0, "later");
    store.send_numbers(0..200);
    store.close();
    disk.overwrite_log(timer.log_offset + 90, b"damage");
    assert!(repair(&disk, Loss::Accept).done);

    let slaves_disk = Disk::new();
    let (master, mut slave) = (disk.open(), slaves_disk.open());
    slave.writer.restart_at(LogOffset(FILE_SIZE), FILE_SIZE).unwrap();
    slave.catch_up(&master.reader);
    assert_eq!(slave.reader.pending_count(PendingQueue::Timers), 0);
}
