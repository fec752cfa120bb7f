//! Recovery and repair of a store whose files the input edits. Whatever opens serves only what was sent.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gantry_model::record::{Draft, records};
use gantry_model::settings::TopicConfig;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::inspect::{self, Loss};
use gantry_store::{Change, Commit, Options, QueueRead, Store};
use tempfile::TempDir;

const MESSAGES: u64 = 60;

/// The files of a store that crashed some time after a snapshot.
static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let dir = scratch();
    let mut store = gantry_store::open(options(dir.path())).unwrap();
    store.writer.record(&Change::PutTopic(TopicConfig::new("T", 2))).unwrap();
    for number in 0..MESSAGES {
        send(&mut store, number);
        if number == MESSAGES / 2 {
            let commit = Commit { group: "G".into(), topic: "T".into(), queue: 0, offset: QueueOffset(7) };
            let end = store.writer.record(&Change::Offsets(vec![commit])).unwrap();
            store.maintenance.close(store.writer, end).unwrap();
            store = gantry_store::open(options(dir.path())).unwrap();
        }
    }
    files_in(dir.path(), Path::new(""))
});

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u8, u16, &[u8])>| {
    let mut files = FILES.clone();
    for (file, kind, position, new) in edits.into_iter().take(8) {
        let index = usize::from(file) % files.len();
        let bytes = &mut files[index].1;
        let position = usize::from(position) % (bytes.len() + 1);
        match kind % 5 {
            0 => _ = files.remove(index),
            1 => bytes.truncate(position),
            2 => bytes[position..].iter_mut().take(512).for_each(|byte| *byte = 0),
            3 => bytes[position..].iter_mut().zip(new).for_each(|(byte, new)| *byte = *new),
            _ => _ = bytes.splice(position..position, new.iter().copied()),
        }
    }
    let dir = scratch();
    for (path, bytes) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    let options = options(dir.path());
    if gantry_store::open(options.clone()).and_then(|store| read_all(&store)).is_ok() {
        return;
    }
    if inspect::repair(&options, Loss::Accept, &mut |_, _| ()).is_ok() {
        assert_eq!(inspect::verify(&options, &mut |_, _| ()).unwrap().damage, []);
        read_all(&gantry_store::open(options).unwrap()).unwrap();
    }
});

fn send(store: &mut Store, number: u64) {
    let mut record = Vec::new();
    Draft::new("T", number as u32 % 2, &body(number), ([127, 0, 0, 1], 1).into()).encode(&mut record).unwrap();
    store.writer.append(&mut [record], |_| ()).remove(0).unwrap();
}

fn body(number: u64) -> Vec<u8> {
    number.to_string().repeat(40).into_bytes()
}

fn read_all(store: &Store) -> gantry_store::Result<()> {
    for queue in 0..2 {
        let (from, limit) = (store.reader.queue_bounds("T", queue, LogOffset::MAX)?.min, LogOffset::MAX);
        let read = QueueRead { topic: "T", queue, from, limit, max_messages: 99, max_bytes: 1 << 20, max_scanned: 99 };
        for record in records(&store.reader.read_queue(&read, |_| true)?.bytes).map(Result::unwrap) {
            assert_eq!(record.body, body(2 * record.queue_offset.0 + u64::from(queue)));
        }
    }
    Ok(())
}

fn options(root: &Path) -> Options {
    Options { log_file_size: 4096, queue_file_size: 200, ..Options::new(root) }
}

fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

fn files_in(root: &Path, dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = fs::read_dir(root.join(dir)).unwrap().map(|it| dir.join(it.unwrap().file_name())).collect();
    paths.sort();
    let read = |path: PathBuf| match fs::read(root.join(&path)) {
        Ok(bytes) => vec![(path, bytes)],
        Err(_) => files_in(root, &path),
    };
    paths.into_iter().flat_map(read).collect()
}
