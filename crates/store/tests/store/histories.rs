//! Seeded random histories of writes, crashes, cuts and changes of master, checked against a model.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use gantry_model::LogOffset;
use gantry_store::{Change, Store};

use crate::fixture::*;

const TOPICS: [&str; 2] = ["A", "B"];
const QUEUES: u32 = 2;

#[derive(Clone)]
enum Event {
    Message { topic: &'static str, queue: u32, body: String },
    Change(Change),
}

/// What was written, each with the offset at which it ended.
#[derive(Clone, Default)]
struct Model(Vec<(u64, Event)>);

impl Model {
    fn write(&mut self, store: &mut Store, rng: &mut Rng) {
        let (topic, queue) = (rng.choice(TOPICS).unwrap(), rng.u32(..QUEUES));
        let change = match rng.u8(..20) {
            0 => Change::DeleteTopic { name: topic.into() },
            1..3 => put_topic(topic),
            // Many groups, for checkpoints of several parts.
            3..8 => commit(&format!("{:060}", rng.u8(..12)), topic, queue, rng.u64(..100)),
            _ => {
                let bodies: Vec<_> =
                    (0..rng.u8(1..5)).map(|_| rng.u32(..).to_string().repeat(rng.usize(..60))).collect();
                let records: Vec<_> = bodies.iter().map(|body| message(topic, queue, body)).collect();
                let mut end = store.append(records.concat()).unwrap().log_offset;
                for (body, record) in bodies.into_iter().zip(records) {
                    end += record.len() as u64;
                    self.0.push((end.0, Event::Message { topic, queue, body }));
                }
                return;
            }
        };
        self.0.push((store.change(change.clone()).0, Event::Change(change)));
    }

    fn cut(&mut self, offset: LogOffset) {
        self.0.retain(|&(end, _)| end <= offset.0);
    }

    /// The store must hold what was written up to its end, and no more.
    fn check(&self, store: &Store, seed: u64) {
        let mut topics = BTreeMap::new();
        let mut queues: BTreeMap<_, Vec<String>> = BTreeMap::new();
        let mut offsets = BTreeMap::new();
        for (_, event) in self.0.iter().filter(|&&(end, _)| end <= store.reader.end().0) {
            match event {
                Event::Message { topic, queue, body } => queues.entry((*topic, *queue)).or_default().push(body.clone()),
                Event::Change(Change::PutTopic(config)) => _ = topics.insert(&config.topic_name, config),
                Event::Change(Change::DeleteTopic { name }) => {
                    topics.remove(name);
                    queues.retain(|(topic, _), _| topic != name);
                    offsets.retain(|(_, topic, _): &(_, &str, _), _| topic != name);
                }
                Event::Change(Change::Offsets(commits)) => {
                    let commit = &commits[0];
                    if topics.contains_key(&commit.topic.to_string())
                        || queues.keys().any(|key| *key.0 == *commit.topic)
                    {
                        offsets.insert((&commit.group, &*commit.topic, commit.queue), commit);
                    }
                }
                Event::Change(_) => {}
            }
        }
        for (topic, queue) in TOPICS.into_iter().flat_map(|topic| (0..QUEUES).map(move |queue| (topic, queue))) {
            assert_eq!(store.bodies(topic, queue), queues.remove(&(topic, queue)).unwrap_or_default(), "seed {seed}");
        }
        let catalog = store.reader.catalog();
        assert!(catalog.topics().map(AsRef::as_ref).eq(topics.into_values()), "seed {seed}");
        assert!(catalog.offsets().eq(offsets.into_values().cloned()), "seed {seed}");
    }
}

/// Crashes, and loses some of the sectors and files that were not flushed.
fn lose_power(disk: &Disk, store: Store, rng: &mut Rng) -> Store {
    let (flushed, end) = (store.reader.flushed(), store.reader.end());
    drop(store);
    for sector in (flushed.0 / 512..end.0.div_ceil(512)).filter(|_| rng.u8(..6) == 0) {
        let from = flushed.max(LogOffset(sector * 512));
        disk.overwrite_log(from, &vec![0; ((sector + 1) * 512 - from.0) as usize]);
    }
    for file in flushed.0.div_ceil(FILE_SIZE)..end.0.div_ceil(FILE_SIZE) {
        match rng.u8(..6) {
            // The first file is in its directory before anything is written to it.
            0 if file > 0 => fs::remove_file(disk.log_file(LogOffset(file * FILE_SIZE))).unwrap(),
            1 => fs::write(disk.log_file(LogOffset(file * FILE_SIZE)), b"").unwrap(),
            _ => {}
        }
    }
    if rng.u8(..4) == 0 {
        _ = fs::remove_dir_all(disk.path("consumequeue/A"));
    }
    let store = disk.open();
    assert!((flushed..=end).contains(&store.reader.end()));
    store
}

#[test]
fn a_store_keeps_what_was_flushed_and_invents_nothing() {
    for seed in seeds(12) {
        let (rng, disk) = (&mut Rng::with_seed(seed), Disk::new());
        let (mut store, mut model) = (disk.open(), Model::default());
        let store_id = store.identity.store_id();
        for _ in 0..15 {
            (0..rng.u8(..15)).for_each(|_| model.write(&mut store, rng));
            match rng.u8(..6) {
                0 => {
                    store.close();
                    store = disk.open();
                }
                1 => store.maintenance.run_once(store.flusher.flush().unwrap()).unwrap(),
                2 => store
                    .writer
                    .cut(rng.choice(model.0.iter().rev().take(40)).map_or(LogOffset::ZERO, |&(end, _)| LogOffset(end)))
                    .unwrap(),
                3 | 4 => store = lose_power(&disk, store, rng),
                _ => {}
            }
            model.cut(store.reader.end());
            model.check(&store, seed);
        }
        assert_eq!(store.identity.store_id(), store_id, "seed {seed}");
    }
}

/// The promoted slave's log can end anywhere: within a request, before a file's marker, or within a checkpoint.
#[test]
fn wherever_a_slave_is_promoted_the_epochs_show_where_the_logs_part() {
    for seed in seeds(12) {
        let (rng, disks) = (&mut Rng::with_seed(seed), [Disk::new(), Disk::new()]);
        let (mut master, mut slave, mut model) = (disks[0].open(), disks[1].open(), Model::default());
        master.change(epoch(1));
        slave.catch_up(&master.reader);
        for number in 2..14 {
            let boundary = (master.reader.end() + 1).align_up(FILE_SIZE);
            while master.reader.end() <= boundary {
                model.write(&mut master, rng);
            }
            let target =
                boundary - rng.choice([2000, 900, 500, 300, 0]).unwrap() + rng.choice([0, 0, 1, 2200]).unwrap();
            while slave.reader.end() < target.min(master.reader.end()) {
                slave.follow(&master.reader, 1);
            }
            model.check(&slave, seed);

            std::mem::swap(&mut master, &mut slave);
            model.cut(master.reader.end());
            master.change(epoch(number));
            if rng.bool() {
                model.write(&mut master, rng);
            }
            let (ours, theirs) = (slave.reader.catalog().epochs().clone(), master.reader.catalog().epochs().clone());
            slave
                .writer
                .cut(LogOffset(ours.shared_end(slave.reader.end().0, &theirs, master.reader.end().0).unwrap()))
                .unwrap();
            slave.catch_up(&master.reader);
            assert!(
                log_bytes(&slave.reader, LogOffset::ZERO) == log_bytes(&master.reader, LogOffset::ZERO),
                "seed {seed}"
            );
            model.check(&slave, seed);
        }

        model.write(&mut master, rng);
        let disk = Disk::new();
        let mut newcomer = disk.open();
        for start in (FILE_SIZE..master.reader.end().0).step_by(FILE_SIZE as usize * 3) {
            newcomer.writer.restart_at(LogOffset(start), FILE_SIZE).unwrap();
            newcomer.catch_up(&master.reader);
            let (ours, theirs) = (newcomer.reader.catalog(), master.reader.catalog());
            assert!(ours.epochs() == theirs.epochs() && ours.offsets().eq(theirs.offsets()), "seed {seed}");
        }
    }
}
