//! What a store has been given and has acknowledged, and whether one that was opened again has all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gantry_failover::StoreId;
use gantry_model::record::{Record, records};
use gantry_model::{LogOffset, QueueOffset};

use crate::{KeyQuery, QueueRead, Store, diverged};

pub const TOPICS: [&str; 2] = ["A", "B"];
pub const QUEUES: u32 = 2;

#[derive(Clone)]
pub enum Event {
    Sent(&'static str, u32, String),
    Committed(&'static str, u32, QueueOffset),
    Created(&'static str),
    Deleted(&'static str),
}

#[derive(Default)]
pub struct Expected {
    /// Each with the log offset at which it ends.
    pub events: Vec<(LogOffset, Event)>,
    /// What a broker would have acknowledged.
    pub flushed: LogOffset,
    /// Retention may have deleted the log up to here.
    pub expirable: LogOffset,
    pub store_id: Option<StoreId>,
    pub epoch: u64,
    pub kept_offset: u64,
    /// The messages of the last cut, which must be in the log or set aside.
    cut: Vec<String>,
}

/// What consumers see.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct View {
    topics: BTreeSet<String>,
    queues: BTreeMap<(String, u32), Vec<String>>,
    /// By topic, what the key index finds.
    keyed: BTreeMap<String, Vec<String>>,
    offsets: BTreeMap<(String, u32), QueueOffset>,
}

impl Expected {
    pub fn begin_cut(&mut self, offset: LogOffset, log_start: LogOffset) {
        self.flushed = offset;
        self.cut = self.bodies(offset.max(log_start)..LogOffset::MAX).cloned().collect();
    }

    /// The log is now known to end here, durably.
    pub fn ends_at(&mut self, end: LogOffset) {
        self.events.retain(|event| event.0 <= end);
        self.flushed = end;
    }

    pub fn check(&self, store: &Store, root: &Path) -> Result<(), String> {
        let (start, end) = (store.reader.start(), store.reader.end());
        let require = |holds: bool, broken: &str| if holds { Ok(()) } else { Err(broken.to_owned()) };
        require(end >= self.flushed, &format!("the log ends at {end}, and was flushed to {}", self.flushed))?;
        let (found, expected) = (View::of(store).map_err(|error| error.to_string())?, self.view_of(start..end));
        require(start <= self.expirable, "the log has lost its first files")?;
        require(found.keyed == expected.keyed, "the key index does not find what the log holds")?;
        require(found == expected, "queues, topics or offsets are not those of the log")?;
        require(self.store_id.is_none_or(|id| id == store.identity.store_id()), "the store has a new id")?;
        require(store.identity.stamp().epoch >= self.epoch, "an epoch is forgotten")?;
        let kept = store.kept_offsets.load().map_err(|error| error.to_string())?;
        require(
            kept.first().map_or(QueueOffset::ZERO, |kept| kept.offset) >= QueueOffset(self.kept_offset),
            "a kept offset is forgotten",
        )?;

        let mut held: BTreeSet<_> = self.bodies(LogOffset::ZERO..end).cloned().collect();
        for tail in diverged::list(root).map_err(|error| error.to_string())? {
            for message in tail.messages() {
                held.insert(body(&Record::parse(&message.map_err(|error| error.to_string())?).unwrap()));
            }
        }
        require(self.cut.iter().all(|body| held.contains(body)), "a message was cut and not set aside")
    }

    /// Of the messages that lie within `span`.
    fn bodies(&self, span: std::ops::Range<LogOffset>) -> impl Iterator<Item = &String> {
        self.events.iter().filter_map(move |(end, event)| match event {
            Event::Sent(.., body) if span.start < *end && *end <= span.end => Some(body),
            _ => None,
        })
    }

    fn view_of(&self, log: std::ops::Range<LogOffset>) -> View {
        let mut view = View::default();
        if log.is_empty() {
            // A new slave knows nothing until it has copied a checkpoint.
            return view;
        }
        for (end, event) in self.events.iter().filter(|event| event.0 <= log.end) {
            match *event {
                Event::Sent(topic, id, ref body) => {
                    let bodies = view.queues.entry((topic.into(), id)).or_default();
                    if *end > log.start {
                        bodies.push(body.clone());
                        view.keyed.entry(topic.into()).or_default().push(body.clone());
                    }
                }
                Event::Committed(topic, id, offset) => {
                    if view.topics.contains(topic) || view.queues.keys().any(|key| key.0 == topic) {
                        view.offsets.insert((topic.into(), id), offset);
                    }
                }
                Event::Created(topic) => _ = view.topics.insert(topic.into()),
                Event::Deleted(topic) => {
                    view.topics.remove(topic);
                    view.keyed.remove(topic);
                    view.queues.retain(|key, _| key.0 != topic);
                    view.offsets.retain(|key, _| key.0 != topic);
                }
            }
        }
        view.queues.retain(|_, bodies| !bodies.is_empty());
        view
    }
}

impl View {
    pub fn of(store: &Store) -> crate::Result<View> {
        let mut view = View::default();
        for (topic, queue) in TOPICS.into_iter().flat_map(|topic| (0..QUEUES).map(move |queue| (topic, queue))) {
            let (max_messages, max_bytes, max_scanned) = (u32::MAX, usize::MAX, u32::MAX);
            let from = store.reader.queue_bounds(topic, queue, LogOffset::MAX)?.min;
            let read = QueueRead { topic, queue, from, limit: LogOffset::MAX, max_messages, max_bytes, max_scanned };
            for record in records(&store.reader.read_queue(&read, |_| true)?.bytes) {
                view.queues.entry((topic.into(), queue)).or_default().push(body(&record.unwrap()));
            }
        }
        for topic in TOPICS {
            let (max_messages, max_bytes) = (u32::MAX, usize::MAX);
            let query =
                KeyQuery { topic, key: "key", times: 0..=i64::MAX, max_messages, max_bytes, limit: LogOffset::MAX };
            for record in records(&store.reader.find_by_key(&query)?.bytes) {
                view.keyed.entry(topic.into()).or_default().push(body(&record.unwrap()));
            }
        }
        let catalog = store.reader.catalog();
        view.topics = catalog.topics().map(|topic| topic.topic_name.clone()).collect();
        view.offsets = catalog.offsets().map(|it| ((it.topic.to_string(), it.queue), it.offset)).collect();
        Ok(view)
    }
}

fn body(record: &Record) -> String {
    String::from_utf8_lossy(record.body).into_owned()
}
