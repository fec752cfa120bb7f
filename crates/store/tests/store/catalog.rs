//! Topics, groups and offsets.

use gantry_model::settings::GroupConfig;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{Bounds, Change, Commit, KeptOffset};

use crate::fixture::*;

#[test]
fn a_topic_that_is_created_again_starts_empty_and_without_offsets() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(put_topic("T"));
    store.send_numbers(0..12);
    store.change(commit("G", "T", 0, 12));
    store.close();

    let mut store = disk.open();
    assert_eq!(store.bodies("T", 0), numbered(0..12));
    let version = store.reader.catalog().topics_version();
    store.change(Change::DeleteTopic { name: "T".into() });
    store.change(commit("G", "T", 0, 12));
    assert!(store.reader.catalog().topics_version() > version);
    assert!(!disk.path("consumequeue/T").exists());
    assert_eq!(store.reader.queue_bounds("T", 0, ALL).unwrap(), Bounds::default());

    store.change(put_topic("T"));
    assert_eq!(store.send("T", 0, "new").queue_offset, QueueOffset::ZERO);
    drop(store);
    let store = disk.open();
    assert_eq!((store.bodies("T", 0), store.offset("G", "T", 0)), (vec!["new".into()], None));
}

#[test]
fn deleting_a_group_takes_its_offsets_only_if_asked() {
    let disk = Disk::new();
    let mut store = disk.open();
    for change in [put_topic("T"), Change::PutGroup(GroupConfig::new("G")), commit("G", "T", 0, 5)] {
        store.change(change);
    }
    store.change(Change::DeleteGroup { name: "G".into(), with_offsets: false });
    assert_eq!((store.offset("G", "T", 0), store.reader.catalog().groups().len()), (Some(5), 0));
    store.change(Change::DeleteGroup { name: "G".into(), with_offsets: true });
    assert_eq!(store.offset("G", "T", 0), None);
}

#[test]
fn only_a_later_rewind_or_a_new_topic_supersedes_a_kept_offset() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(put_topic("T"));
    store.change(commit("G", "T", 0, 150));
    let at = store.change(commit("G", "T", 0, 100));
    let kept = KeptOffset { group: "G".into(), topic: "T".into(), queue: 0, offset: QueueOffset(200), at };
    store.change(put_topic("T"));
    store.change(commit("G", "T", 0, 120));
    assert!(!store.reader.catalog().supersedes(&kept));

    store.change(commit("G", "T", 0, 0));
    let at = store.change(commit("G", "T", 0, 10));
    assert!(store.reader.catalog().supersedes(&kept));

    store.change(Change::DeleteTopic { name: "T".into() });
    store.change(put_topic("T"));
    assert!(store.reader.catalog().supersedes(&KeptOffset { at, ..kept }));
}

#[test]
fn kept_offsets_survive_a_crash_until_they_are_cleared() {
    let disk = Disk::new();
    let kept =
        [KeptOffset { group: "G".into(), topic: "T".into(), queue: 1, offset: QueueOffset(200), at: LogOffset(7) }];
    disk.open().kept_offsets.save(&kept).unwrap();
    let mut store = disk.open();
    assert_eq!(store.kept_offsets.load().unwrap(), kept);
    store.kept_offsets.save(&[]).unwrap();
    assert_eq!(store.kept_offsets.load().unwrap(), []);
}

#[test]
fn more_offsets_than_fit_a_file_or_its_checkpoint_are_still_stored() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(put_topic("T"));
    let commits: Vec<_> =
        (0..1000).map(|queue| Commit { group: "G".into(), topic: "T".into(), queue, offset: QueueOffset(5) }).collect();
    store.change(Change::Offsets(commits.clone()));
    drop(store);
    assert_eq!(disk.open().reader.catalog().offsets().collect::<Vec<_>>(), commits);
}

#[test]
fn a_snapshot_keeps_its_state_while_the_writer_goes_on() {
    let disk = Disk::new();
    let mut store = disk.open();
    store.change(put_topic("T"));
    store.change(commit("G", "T", 0, 1));
    let before = store.reader.snapshot();
    store.change(commit("G", "T", 0, 2));
    let between = store.reader.snapshot();
    store.change(Change::DeleteTopic { name: "T".into() });
    let offsets = [&before, &between, &store.reader.snapshot()].map(|it| it.offset("G", "T", 0).map(|it| it.offset.0));
    assert_eq!(offsets, [Some(1), Some(2), None]);
    assert_eq!((before.topics().len(), before.readers("T").count()), (1, 1));
}

#[test]
fn look_ups_by_topic_and_by_group_agree_with_a_scan_through_deletions_and_restarts() {
    let (topics, groups) = (["A", "B", "%RETRY%G"], ["G", "H", "I"]);
    for seed in seeds(4) {
        let (disk, mut rng) = (Disk::new(), fastrand::Rng::with_seed(seed));
        let mut store = disk.open();
        for step in 0..300 {
            let (topic, group) = (rng.choice(topics).unwrap(), rng.choice(groups).unwrap());
            store.change(match rng.u8(..10) {
                0 => Change::DeleteTopic { name: topic.into() },
                1 => Change::DeleteGroup { name: group.into(), with_offsets: true },
                2..5 => put_topic(topic),
                _ => commit(group, topic, rng.u32(..3), step),
            });
            if step % 100 == 50 {
                store.close();
                store = disk.open();
            }
            let catalog = store.reader.snapshot();
            for (topic, group) in topics.into_iter().flat_map(|topic| groups.map(|group| (topic, group))) {
                let has_position = (0..3).any(|queue| catalog.position(group, topic, queue).is_some());
                assert_eq!(catalog.reads(group, topic), has_position);
                assert_eq!(catalog.readers(topic).any(|it| **it == *group), has_position);
                assert_eq!(catalog.topics_of(group).filter(|it| ***it == *topic).count(), usize::from(has_position));
                assert_eq!(catalog.readings().any(|(g, t)| (&**g, &**t) == (group, topic)), has_position);
            }
        }
    }
}

/// The smaller is encoded once and kept, and the larger is encoded twice and has several parts.
#[test]
fn a_slave_that_begins_at_a_checkpoint_gets_every_offset() {
    for groups in [10, 1000] {
        let (disk, slave_disk) = (Disk::with_sizes(64 << 10, 100), Disk::new());
        let (mut master, mut slave) = (disk.open(), slave_disk.open());
        master.change(put_topic("T"));
        (0..groups).for_each(|group| _ = master.change(commit(&group.to_string(), "T", 0, group)));
        let start = master.reader.end().align_up(64 << 10);
        while master.send("T", 0, &"x".repeat(5000)).log_offset < start {}

        slave.writer.restart_at(start, 64 << 10).unwrap();
        slave.catch_up(&master.reader);
        let offsets: Vec<_> = slave.reader.snapshot().offsets().collect();
        assert_eq!((offsets.len() as u64, offsets), (groups, master.reader.snapshot().offsets().collect()));
        assert_eq!(slave.reader.snapshot().readers("T").count() as u64, groups);
    }
}
