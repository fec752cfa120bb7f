//! Imports of what Apache's broker is slow to produce: expired files, crashes and damage. The records are in its
//! format, and `tests/migration` has the real broker.

use std::fs;
use std::time::Duration;

use gantry_model::record::{Draft, END_OF_FILE_MAGIC};
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{Error, PendingQueue, Retention, Store};

use crate::fixture::*;

/// Writes a store as Apache's broker does.
struct Apache {
    disk: Disk,
    end: LogOffset,
}

impl Apache {
    fn new() -> Apache {
        let apache = Apache { disk: Disk::new(), end: LogOffset::ZERO };
        apache.write("checkpoint", "");
        let topics = r#"{"topicConfigTable":{"T":{"topicName":"T"},"Quiet":{"topicName":"Quiet"}}}"#;
        apache.write("config/topics.json", topics);
        apache.write("config/consumerOffset.json", r#"{"offsetTable":{"T@G":{0:150,1:9}}}"#);
        apache
    }

    /// Three log files and a bit. `Quiet` has two messages, both in the first.
    fn filled() -> Apache {
        let mut apache = Apache::new();
        (0..2).for_each(|_| _ = apache.send("Quiet", "old", ""));
        numbered(0..300).iter().for_each(|body| _ = apache.send("T", body, ""));
        apache
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.disk.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Returns the record's log offset.
    fn send(&mut self, topic: &str, body: &str, properties: &str) -> LogOffset {
        let queue_file = format!("consumequeue/{topic}/0/{:020}", 0);
        let mut entries = fs::read(self.disk.path(&queue_file)).unwrap_or_default();
        let mut record = Vec::new();
        let draft = Draft { properties, ..Draft::new(topic, 0, body.as_bytes(), host()) };
        let size = draft.encode_without_checksum(&mut record).unwrap() as u64;
        let room = FILE_SIZE - self.end % FILE_SIZE;
        if size + 8 > room {
            self.disk.overwrite_log(self.end, &[(room as u32).to_be_bytes(), END_OF_FILE_MAGIC.to_be_bytes()].concat());
            self.end += room;
        }
        let at = self.end;
        if at % FILE_SIZE == 0 {
            // It prepares the next file ahead of time.
            for start in [at, at + FILE_SIZE] {
                self.write(&format!("commitlog/{start:020}"), [0; FILE_SIZE as usize]);
            }
        }
        record[20..28].copy_from_slice(&(entries.len() as u64 / 20).to_be_bytes());
        record[28..36].copy_from_slice(&at.0.to_be_bytes());
        self.disk.overwrite_log(at, &record);
        entries.extend([&at.0.to_be_bytes()[..], &(size as u32).to_be_bytes(), &[0; 8]].concat());
        self.write(&queue_file, entries);
        self.end += size;
        at
    }

    fn refusal(&self) -> String {
        let error = self.disk.refusal();
        assert!(self.disk.path("checkpoint").exists() && !self.disk.path("identity.json").exists());
        error.to_string()
    }
}

fn slave_of(master: &Store, disk: &Disk) -> Store {
    let mut slave = disk.open();
    let inheritance = master.reader.inheritance().unwrap();
    slave.writer.restart_with(master.reader.start(), FILE_SIZE, inheritance.as_ref()).unwrap();
    slave
}

#[test]
fn queues_go_on_from_their_offsets_after_their_first_files_have_expired() {
    let apache = Apache::filled();
    fs::remove_file(apache.disk.log_file(LogOffset::ZERO)).unwrap();
    let (master, disk) = (apache.disk.open(), Disk::new());
    let mut slave = slave_of(&master, &disk);
    slave.catch_up(&master.reader);

    for mut store in [master, slave] {
        let first = store.reader.queue_bounds("T", 0, ALL).unwrap().min;
        assert!(first > QueueOffset::ZERO);
        assert_eq!(store.bodies("T", 0), numbered(first.0..300));
        assert_eq!((store.offset("G", "T", 0), store.offset("G", "T", 1)), (Some(150), Some(0)));
        assert_eq!(store.send("Quiet", 0, "new").queue_offset, QueueOffset(2));
    }
}

#[test]
fn a_slave_that_restarts_within_the_inherited_files_goes_on_but_cannot_lead() {
    let apache = Apache::filled();
    let (master, disk) = (apache.disk.open(), Disk::new());
    let mut slave = slave_of(&master, &disk);
    while slave.reader.end() < LogOffset(2 * FILE_SIZE) {
        slave.follow(&master.reader, 3000);
        drop(slave);
        slave = disk.open();
    }
    assert!(slave.writer.record(&epoch(1)).unwrap_err().to_string().contains("cannot lead"));

    slave.catch_up(&master.reader);
    slave.change(epoch(1));
    slave.close();
    assert_eq!(disk.open().bodies("T", 0), numbered(0..300));
}

#[test]
fn an_imported_store_rebuilds_whatever_it_loses_but_its_log() {
    let apache = Apache::filled();
    apache.disk.open().close();
    fs::remove_file(apache.disk.path("snapshot")).unwrap();
    for dir in ["inherited", "consumequeue", "config"] {
        fs::remove_dir_all(apache.disk.path(dir)).unwrap();
    }
    let store = apache.disk.open();
    assert_eq!((store.bodies("T", 0), store.offset("G", "T", 0)), (numbered(0..300), Some(150)));
}

#[test]
fn inherited_files_expire_and_a_slave_can_begin_at_any_that_is_left() {
    let apache = Apache::filled();
    let mut master = apache.disk.open();
    let retention = Retention { max_age: Duration::ZERO, hours: (0..24).collect(), ..Retention::default() };
    for confirmed in [2 * FILE_SIZE + 1000, ALL.0] {
        let (start, disk) = (master.reader.start(), Disk::new());
        master.maintenance.reclaim(&retention, LogOffset(confirmed)).unwrap();
        assert!(master.reader.start() > start);
        master.close();
        master = apache.disk.open();

        let mut slave = slave_of(&master, &disk);
        slave.catch_up(&master.reader);
        let first = master.reader.queue_bounds("T", 0, ALL).unwrap().min;
        assert_eq!([master.bodies("T", 0), slave.bodies("T", 0)], [numbered(first.0..300), numbered(first.0..300)]);
        assert_eq!(slave.send("T", 0, "next").queue_offset, QueueOffset(300));
    }
    assert!(master.reader.inheritance().unwrap().is_none());
}

#[test]
fn a_store_without_messages_brings_its_topics() {
    let apache = Apache::new();
    apache.disk.open().close();
    assert!(apache.disk.open().reader.catalog().topic("Quiet").is_some());
}

#[test]
fn a_torn_tail_is_cut_and_damage_before_it_is_refused() {
    let torn = Apache::filled();
    torn.disk.overwrite_log(torn.end, &message("T", 0, "torn")[..60]);
    assert_eq!(torn.disk.open().bodies("T", 0), numbered(0..300));

    let mut damaged = Apache::new();
    let at = damaged.send("T", "first", "");
    damaged.send("T", "second", "");
    damaged.disk.overwrite_log(at + 88, b"F");
    assert!(damaged.refusal().contains("commitlog/00000000000000000000 is damaged at byte 0"));
}

#[test]
fn the_log_outranks_notes_that_a_crash_left_behind() {
    let mut apache = Apache::new();
    let properties = "REAL_TOPIC\u{1}T\u{2}REAL_QID\u{1}0\u{2}";
    for (topic, body) in [("SCHEDULE_TOPIC_XXXX", "delivered"), ("SCHEDULE_TOPIC_XXXX", "due"), ("T", "delivered")] {
        apache.send(topic, body, properties);
    }
    apache.write("config/delayOffset.json", r#"{"offsetTable":{1:0}}"#);

    let reader = apache.disk.open().reader;
    let pending = reader.pending(PendingQueue::Timers, QueueOffset::ZERO, 10, ALL).unwrap().entries;
    let records = pending.iter().flat_map(|entry| reader.read_message(entry.log_offset, ALL).unwrap().unwrap());
    assert_eq!(bodies_in(&records.collect::<Vec<_>>()), ["due"]);
}

#[test]
fn unreadable_offsets_come_from_the_backup_and_never_from_nothing() {
    let apache = Apache::filled();
    apache.write("config/consumerOffset.json", r#"{"offsetTa"#);
    assert!(apache.refusal().contains("consumerOffset.json"));

    apache.write("config/consumerOffset.json.bak", r#"{"offsetTable":{"T@G":{0:140}}}"#);
    assert_eq!(apache.disk.open().offset("G", "T", 0), Some(140));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    for (trace, feature) in [
        ("dledger-n0/data/0", "DLedger"),
        ("consumequeue_rocksdb/CURRENT", "RocksDB consume queues"),
        ("config/topics/CURRENT", "topics, groups or offsets in RocksDB"),
        ("rocksdbstore/000012.sst", "timers, transactions or the key index in RocksDB"),
        ("batchconsumequeue/T/0/0", "batch consume queues"),
    ] {
        let apache = Apache::filled();
        apache.write(trace, "data");
        assert!(apache.refusal().contains(feature), "{trace}");
        assert!(matches!(apache.disk.refusal(), Error::CannotImport { .. }));
    }
}

#[test]
fn a_group_that_is_kept_from_a_topic_is_not_let_in_by_an_import() {
    let apache = Apache::filled();
    apache.write("config/subscriptionGroup.json", r#"{"forbiddenTable":{"G":{"T":4}}}"#);
    assert!(apache.refusal().contains("keeps group G from topic T"));

    apache.write("config/subscriptionGroup.json", r#"{"forbiddenTable":{"G":{}}}"#);
    assert_eq!(apache.disk.open().bodies("T", 0), numbered(0..300));
}

#[test]
fn a_waiting_message_that_could_not_be_delivered_is_refused() {
    let mut apache = Apache::new();
    let properties = format!("REAL_TOPIC\u{1}%RETRY%{}\u{2}REAL_QID\u{1}0\u{2}", "g".repeat(121));
    apache.send("SCHEDULE_TOPIC_XXXX", "retry", &properties);
    assert!(apache.refusal().contains("at most 127 bytes, not 128"));
}
