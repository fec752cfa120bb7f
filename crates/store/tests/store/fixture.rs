//! A store in a temporary directory, with shorthands for what every test does.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gantry_failover::RunId;
use gantry_model::record::{Draft, records};
use gantry_model::settings::TopicConfig;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::{Appended, Change, Commit, Error, Options, QueueRead, Reader, Store};
use tempfile::TempDir;

pub const FILE_SIZE: u64 = 8192;
pub const ALL: LogOffset = LogOffset::MAX;

/// Dropping the [`Store`] that it opens is a crash that loses no write.
pub struct Disk {
    pub options: Options,
    _dir: TempDir,
}

impl Disk {
    /// Small files, so that tests cross their ends: a queue file has five entries.
    pub fn new() -> Disk {
        Disk::with_sizes(FILE_SIZE, 100)
    }

    pub fn with_sizes(log_file_size: u64, queue_file_size: u64) -> Disk {
        let dir = TempDir::new().unwrap();
        Disk { options: Options { log_file_size, queue_file_size, ..Options::new(dir.path()) }, _dir: dir }
    }

    pub fn open(&self) -> Store {
        gantry_store::open(self.options.clone()).unwrap()
    }

    pub fn refusal(&self) -> Error {
        gantry_store::open(self.options.clone()).err().expect("the store opened")
    }

    pub fn root(&self) -> &Path {
        &self.options.root
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    pub fn log_file(&self, offset: LogOffset) -> PathBuf {
        self.path(&format!("commitlog/{:020}", offset - offset % self.options.log_file_size))
    }

    pub fn overwrite_log(&self, offset: LogOffset, bytes: &[u8]) {
        overwrite(&self.log_file(offset), offset % self.options.log_file_size, bytes);
    }

    pub fn edit_identity(&self, key: &str, value: serde_json::Value) {
        let path = self.path("identity.json");
        let mut identity: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        identity[key] = value;
        fs::write(path, identity.to_string()).unwrap();
    }
}

pub fn overwrite(path: &Path, position: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, position).unwrap();
}

pub fn seeds(by_default: u64) -> std::ops::Range<u64> {
    0..std::env::var("GANTRY_STORE_SEEDS").map_or(by_default, |count| count.parse().unwrap())
}

pub fn host() -> SocketAddr {
    "10.135.17.26:10911".parse().unwrap()
}

pub fn encode(draft: &Draft) -> Vec<u8> {
    let mut bytes = Vec::new();
    draft.encode(&mut bytes).unwrap();
    bytes
}

pub fn message(topic: &str, queue: u32, body: &str) -> Vec<u8> {
    encode(&Draft::new(topic, queue, body.as_bytes(), host()))
}

pub fn put_topic(name: &str) -> Change {
    Change::PutTopic(TopicConfig::new(name, 4))
}

pub fn commit(group: &str, topic: &str, queue: u32, offset: u64) -> Change {
    Change::Offsets(vec![Commit { group: group.into(), topic: topic.into(), queue, offset: QueueOffset(offset) }])
}

pub fn epoch(epoch: u64) -> Change {
    Change::EpochStart { epoch, run: RunId(u64::MAX - epoch) }
}

pub fn whole_queue(topic: &str, queue: u32, from: u64) -> QueueRead<'_> {
    QueueRead {
        topic,
        queue,
        from: QueueOffset(from),
        limit: ALL,
        max_messages: u32::MAX,
        max_bytes: usize::MAX,
        max_scanned: u32::MAX,
    }
}

pub fn bodies_in(bytes: &[u8]) -> Vec<String> {
    records(bytes).map(|record| String::from_utf8(record.unwrap().body.to_vec()).unwrap()).collect()
}

pub fn numbered(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub fn log_bytes(reader: &Reader, mut offset: LogOffset) -> Vec<u8> {
    let mut bytes = Vec::new();
    while offset < reader.end() {
        let chunk = reader.read_log(offset, usize::MAX).unwrap();
        bytes.extend(chunk.bytes);
        offset = chunk.next;
    }
    bytes
}

pub trait Shorthands {
    fn append(&mut self, request: Vec<u8>) -> Result<Appended, Error>;
    fn send(&mut self, topic: &str, queue: u32, body: &str) -> Appended;
    /// Sends each number to queue 0 of topic `T`.
    fn send_numbers(&mut self, range: std::ops::Range<u64>) -> Vec<Appended>;
    fn change(&mut self, change: Change) -> LogOffset;
    fn bodies(&self, topic: &str, queue: u32) -> Vec<String>;
    fn offset(&self, group: &str, topic: &str, queue: u32) -> Option<u64>;
    /// Copies one chunk.
    fn follow(&mut self, master: &Reader, max_bytes: usize);
    fn catch_up(&mut self, master: &Reader);
    fn close(self);
}

impl Shorthands for Store {
    fn append(&mut self, request: Vec<u8>) -> Result<Appended, Error> {
        self.writer.append(&mut [request], |_| ()).remove(0)
    }

    fn send(&mut self, topic: &str, queue: u32, body: &str) -> Appended {
        self.append(message(topic, queue, body)).unwrap()
    }

    fn send_numbers(&mut self, range: std::ops::Range<u64>) -> Vec<Appended> {
        let mut requests: Vec<_> = numbered(range).iter().map(|body| message("T", 0, body)).collect();
        self.writer.append(&mut requests, |_| ()).into_iter().map(Result::unwrap).collect()
    }

    fn change(&mut self, change: Change) -> LogOffset {
        self.writer.record(&change).unwrap()
    }

    fn bodies(&self, topic: &str, queue: u32) -> Vec<String> {
        let min = self.reader.queue_bounds(topic, queue, ALL).unwrap().min;
        bodies_in(&self.reader.read_queue(&whole_queue(topic, queue, min.0), |_| true).unwrap().bytes)
    }

    fn offset(&self, group: &str, topic: &str, queue: u32) -> Option<u64> {
        self.reader.catalog().offset(group, topic, queue).map(|committed| committed.offset.0)
    }

    fn follow(&mut self, master: &Reader, max_bytes: usize) {
        let offset = self.reader.end();
        let chunk = master.read_log(offset, max_bytes).unwrap();
        assert_eq!(self.writer.copy(offset, &chunk.bytes, |_| ()).unwrap(), chunk.next);
    }

    fn catch_up(&mut self, master: &Reader) {
        while self.reader.end() < master.end() {
            self.follow(master, 3000);
        }
    }

    fn close(self) {
        self.maintenance.close(self.writer, self.reader.end()).unwrap();
    }
}
