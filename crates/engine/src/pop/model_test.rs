//! Runs POP's decisions and their projection against a plain model, through restarts and failovers, on a clock of the
//! test's own. Decisions are written late and out of order, as racing calls write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use gantry_model::record::{Draft, records};
use gantry_model::settings::TopicConfig;
use gantry_model::{QueueOffset, format};
use gantry_store::{Change, Commit, Options, PopAction, PopChange, QueueKey, Retention, Store, Unacked};

use super::expiry::past_the_expired;
use super::received::Handle;
use super::selection::{ReceivePlan, ReceiveTerms, Taken};
use crate::groups::Filter;

const QUEUES: u32 = 2;
const MAX_ATTEMPTS: u16 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unwanted,
    New,
    Out { token: u32, visible_at: i64, deliveries: u16 },
    Done,
}

struct World {
    random: Rng,
    now: i64,
    is_ordered: bool,
    master: Store,
    /// By queue and offset.
    model: BTreeMap<(u32, u64), State>,
    handles: Vec<Handle>,
    /// Decided, and not yet written.
    selections: Vec<ReceivePlan>,
    seen: BTreeSet<&'static str>,
}

fn open(dir: &Path) -> Store {
    gantry_store::open(Options { log_file_size: 64 << 10, index: None, ..Options::new(dir) }).unwrap()
}

fn key(queue: u32) -> QueueKey {
    QueueKey::new("g", "T", queue)
}

impl World {
    fn new(seed: u64, dir: &Path) -> Self {
        let (mut master, (model, handles, selections, seen)) = (open(dir), Default::default());
        for change in [Change::RaiseFormat { version: format::POP }, Change::PutTopic(TopicConfig::new("T", QUEUES))] {
            master.writer.record(&change).unwrap();
        }
        Self {
            random: Rng::with_seed(seed),
            now: 0,
            is_ordered: seed % 2 == 1,
            master,
            model,
            handles,
            selections,
            seen,
        }
    }

    fn send(&mut self) {
        // These two tags have one hash code.
        let (queue, is_wanted) = (self.random.u32(..QUEUES), self.random.u32(..4) > 0);
        let properties = if is_wanted { "TAGS\u{1}Aa\u{2}" } else { "TAGS\u{1}BB\u{2}" };
        let (draft, mut record) = (Draft::new("T", queue, &[0; 400], ([127, 0, 0, 1], 1).into()), Vec::new());
        Draft { properties, ..draft }.encode(&mut record).unwrap();
        let offset = self.master.writer.append(&mut [record], |_| {}).remove(0).unwrap().queue_offset;
        self.model.insert((queue, offset.0), if is_wanted { State::New } else { State::Unwanted });
    }

    fn select(&mut self) {
        let terms = ReceiveTerms {
            group: "g".into(),
            sources: vec![("T".into(), 0..QUEUES)],
            first: self.random.u32(..),
            filter: Arc::new(Filter::parse("TAG", "Aa").unwrap()),
            max_messages: self.random.usize(1..6),
            max_new: usize::MAX,
            max_bytes: self.random.usize(1..4000),
            max_attempts: MAX_ATTEMPTS.into(),
            is_ordered: self.is_ordered,
            starts_at_zero: true,
            token: self.random.u32(..),
            is_renewed: false,
            now: self.now,
            visible_at: self.now + self.random.i64(1..100),
        };
        self.selections.push(terms.select(&self.master.reader, &self.master.reader.snapshot()).unwrap());
    }

    fn write_a_selection(&mut self) {
        // An ordered group's receives take turns.
        let index = if self.is_ordered { 0 } else { self.random.usize(..self.selections.len()) };
        let ReceivePlan { steps, exhausted, .. } = self.selections.remove(index);
        for (key, Unacked { offset, token, deliveries, .. }, _) in exhausted {
            assert_eq!(deliveries, MAX_ATTEMPTS);
            self.seen.insert("dead letter");
            let mut behind = self.model.range((key.queue, offset.0 + 1)..(key.queue + 1, 0));
            let has_lost_attempts = behind.any(|(_, state)| matches!(state, State::Out { deliveries: 1.., .. }));
            assert!(!(self.is_ordered && has_lost_attempts), "what waited behind {offset} has used attempts");
            self.ack(&Handle { key, offset, token });
        }
        let restarted = Vec::from_iter(steps.iter().map(|(action, _)| match action {
            PopAction::Replace { new, .. } if new.deliveries == 0 => Some(new.offset),
            _ => None,
        }));
        let (changes, taken) = ReceivePlan::split(steps);
        let outcomes = self.master.writer.record_pop(&changes).unwrap();
        for ((has_effect, taken), restarted) in outcomes.into_iter().zip(taken).zip(restarted) {
            match restarted {
                _ if !has_effect => _ = self.seen.insert("lost race"),
                Some(offset) => self.restart_attempts((taken.key.queue, offset.0)),
                None => self.check_hand_out(taken),
            }
        }
    }

    fn restart_attempts(&mut self, place: (u32, u64)) {
        let Some(State::Out { deliveries, .. }) = self.model.get_mut(&place).filter(|_| self.is_ordered) else {
            panic!("{place:?} is not in flight in an ordered queue");
        };
        *deliveries = 0;
        self.seen.insert("restarted attempts");
    }

    fn check_hand_out(&mut self, Taken { key, records: bytes, messages }: Taken) {
        assert!(records(&bytes).map(|record| record.unwrap().queue_offset).eq(messages.iter().map(|it| it.offset)));
        for Unacked { offset, token, visible_at, deliveries, .. } in messages {
            let place = (key.queue, offset.0);
            match self.model.insert(place, State::Out { token, visible_at, deliveries }).unwrap() {
                State::New => assert_eq!(deliveries, 1),
                State::Out { visible_at, deliveries: before, .. } => {
                    assert!(visible_at <= self.now && deliveries == before + 1 && deliveries <= MAX_ATTEMPTS);
                    self.seen.insert("redelivery");
                }
                state => panic!("{place:?} was handed out though it is {state:?}"),
            }
            let is_ahead = |state: &State| match *state {
                State::Out { token: other, .. } => other != token,
                state => state == State::New,
            };
            let mut earlier = self.model.range((key.queue, 0)..place).map(|(_, state)| state);
            assert!(!self.is_ordered || !earlier.any(is_ahead), "{place:?} overtook a message");
            self.handles.push(Handle { key: key.clone(), offset, token });
        }
    }

    fn ack(&mut self, Handle { key, offset, token }: &Handle) {
        let change = PopChange::one(key.clone(), PopAction::Ack { offset: *offset, token: *token });
        let state = self.model.get_mut(&(key.queue, offset.0)).unwrap();
        let is_latest = matches!(*state, State::Out { token: latest, .. } if latest == *token);
        assert_eq!(self.master.writer.record_pop(&[change]).unwrap(), [is_latest]);
        *state = if is_latest { State::Done } else { *state };
    }

    fn change_invisible(&mut self, handle: &Handle) {
        let Ok(Some(old)) = handle.find(&self.master.reader.catalog()) else { return };
        let new = Unacked { visible_at: self.now + self.random.i64(0..100), ..old };
        let change = PopChange::one(handle.key.clone(), PopAction::Replace { old, new });
        assert_eq!(self.master.writer.record_pop(&[change]).unwrap(), [true]);
        let state = State::Out { token: handle.token, visible_at: new.visible_at, deliveries: old.deliveries };
        self.model.insert((handle.key.queue, handle.offset.0), state);
    }

    fn reset(&mut self) {
        self.selections.clear();
        let queue = self.random.u32(..QUEUES);
        let to = self.random.u64(..=self.model.range((queue, 0)..(queue + 1, 0)).count() as u64);
        let commit = Commit { group: "g".into(), topic: "T".into(), queue, offset: QueueOffset(to) };
        self.master.writer.record(&Change::ResetOffsets(vec![commit])).unwrap();
        for (&(_, offset), state) in self.model.range_mut((queue, 0)..(queue + 1, 0)) {
            if *state != State::Unwanted {
                *state = if offset < to { State::Done } else { State::New };
            }
        }
    }

    fn check_catalog(&self) {
        let (catalog, mut out) = (self.master.reader.catalog(), 0);
        for (&(queue, offset), state) in &self.model {
            let stored = catalog.in_flight(&key(queue)).and_then(|in_flight| in_flight.get(QueueOffset(offset)));
            let stored = stored.map(|Unacked { token, visible_at, deliveries, .. }| State::Out {
                token,
                visible_at,
                deliveries,
            });
            assert_eq!(stored, Some(*state).filter(|state| matches!(state, State::Out { .. })));
            let is_committed = catalog.offset("g", "T", queue).is_some_and(|committed| committed.offset.0 > offset);
            assert!(!is_committed || matches!(state, State::Done | State::Unwanted), "{queue}:{offset} is {state:?}");
            out += u64::from(stored.is_some());
        }
        assert_eq!((catalog.in_flight_of_group("g"), catalog.in_flight_totals().0), (out, out));
    }

    fn step(&mut self) {
        let handle = self.handles.iter().rev().nth(self.random.usize(..12)).cloned();
        match (self.random.u32(..200), handle) {
            (0, _) => self.reset(),
            (1..50, _) => self.send(),
            (50..70, _) => self.now += self.random.i64(0..40),
            (70..120, Some(handle)) => self.ack(&handle),
            (120..130, Some(handle)) => self.change_invisible(&handle),
            (130..165, _) if self.selections.is_empty() || !self.is_ordered => self.select(),
            _ if !self.selections.is_empty() => self.write_a_selection(),
            _ => {}
        }
    }
}

/// A slave that has copied the whole log.
fn copy_of(master: &Store, dir: &Path) -> Store {
    let mut slave = open(dir);
    while slave.reader.end() < master.reader.end() {
        let chunk = master.reader.read_log(slave.reader.end(), 1 << 20).unwrap();
        slave.writer.copy(slave.reader.end(), &chunk.bytes, |_| {}).unwrap();
    }
    slave
}

fn stop(Store { writer, maintenance, reader, .. }: Store, cleanly: bool) {
    if cleanly {
        maintenance.close(writer, reader.end()).unwrap();
    }
}

fn run(seed: u64) -> BTreeSet<&'static str> {
    let root = tempfile::tempdir().unwrap();
    let mut dir = root.path().join("first");
    let mut world = World::new(seed, &dir);
    for round in 0..4 {
        for _ in 0..400 {
            world.step();
        }
        world.check_catalog();
        world.selections.clear();
        if world.random.bool() {
            dir = root.path().join(round.to_string());
            world.master = copy_of(&world.master, &dir);
        } else {
            let old = std::mem::replace(&mut world.master, open(&root.path().join("spare")));
            stop(old, world.random.bool());
            world.master = open(&dir);
        }
        world.check_catalog();
    }
    // Whatever was not acknowledged returns.
    for _ in 0..world.model.len() {
        world.now += 100;
        world.handles.clear();
        world.select();
        world.write_a_selection();
        std::mem::take(&mut world.handles).iter().for_each(|handle| world.ack(handle));
    }
    assert!(world.model.values().all(|state| matches!(state, State::Done | State::Unwanted)));
    world.check_catalog();
    world.seen
}

#[test]
fn messages_in_flight_are_forgotten_once_retention_has_deleted_them() {
    let dir = tempfile::tempdir().unwrap();
    let mut world = World::new(0, dir.path());
    (0..20).for_each(|_| world.send());
    world.select();
    world.write_a_selection();
    assert!(
        past_the_expired(&world.master.reader).is_empty() && world.master.reader.catalog().in_flight_totals().0 > 0
    );

    (0..800).for_each(|_| world.send());
    let Store { writer, reader, maintenance, .. } = &mut world.master;
    maintenance.reclaim(&Retention { max_bytes: Some(128 << 10), ..Retention::default() }, reader.end()).unwrap();
    writer.record(&Change::Offsets(past_the_expired(reader))).unwrap();
    assert_eq!(reader.catalog().in_flight_totals(), (0, 0));
}

#[test]
fn no_message_is_lost_early_out_of_order_or_handed_out_after_its_acknowledgement() {
    let seeds = std::env::var("GANTRY_STORE_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let seen: BTreeSet<_> = (0..seeds).inspect(|seed| println!("seed {seed}")).flat_map(run).collect();
    assert_eq!(Vec::from_iter(seen), ["dead letter", "lost race", "redelivery", "restarted attempts"]);
}
