//! What requests count as they are answered. Each call takes one lock, and a whole batch of sends is one call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gantry_metrics::Histogram;
use gantry_model::names;
use gantry_model::record::properties;
use gantry_model::settings::TopicConfig;
use gantry_protocol::Refusal;
use gantry_protocol::code::request;
use gantry_store::Reader;
use parking_lot::Mutex;

use super::series::{OTHER, Series};
use super::{Cause, Correction};
use crate::requests::{Request, is_send};
use crate::stats::{Distribution, Latencies};

// The first two are Apache's.
const SIZE_BOUNDS: &[f64] = &[1024.0, 4096.0, 524_288.0, 1_048_576.0, 2_097_152.0, 4_194_304.0];
const RPC_MILLIS: &[f64] = &[1.0, 3.0, 5.0, 7.0, 10.0, 100.0, 1000.0, 2000.0, 3000.0];
const WAIT_SECONDS: &[f64] =
    &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];

/// Stands for every request code that has no name, since a client may send any.
const UNKNOWN_REQUEST: i32 = -1;

/// Apache's `message_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Normal,
    Fifo,
    Delay,
    Transaction,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Fifo => "fifo",
            Self::Delay => "delay",
            Self::Transaction => "transaction",
        }
    }
}

/// One send, as it is counted once its outcome is known.
pub struct Sent {
    pub request_code: i32,
    pub topic: Arc<TopicConfig>,
    pub kind: Kind,
    pub messages: usize,
    /// As stored.
    pub bytes: usize,
    /// For a retry that became a dead letter: see [`Counts::origin`].
    pub dead_letter_of: Option<Box<str>>,
}

#[derive(Clone)]
pub(super) struct Intake {
    pub bytes: u64,
    pub sizes: Histogram,
}

impl Default for Intake {
    fn default() -> Self {
        Self { bytes: 0, sizes: Histogram::new(SIZE_BOUNDS) }
    }
}

#[derive(Clone, Default)]
pub(super) struct Output {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Rpc {
    pub request: i32,
    pub response: i32,
    pub was_parked: bool,
    pub is_one_way: bool,
}

#[derive(Clone)]
pub(super) struct Tables {
    /// By topic and kind.
    pub intake: Series<Intake>,
    /// By topic and group, as is the next.
    pub output: Series<Output>,
    pub dead_letters: Series<u64>,
    /// By topic alone, as is the next.
    pub commits: Series<u64>,
    pub rollbacks: Series<u64>,
    pub rpcs: HashMap<Rpc, Histogram>,
    pub refusals: [u64; Cause::LABELS.len()],
    pub corrections: [u64; Correction::LABELS.len()],
    pub ack_waits: Histogram,
    pub syncs: Histogram,
    /// Of the sends that were stored, from their arrival to their replies.
    send_times: Latencies,
}

pub struct Counts(pub(super) Mutex<Tables>);

impl Counts {
    pub fn new(series_limit: usize) -> Self {
        Self(Mutex::new(Tables {
            intake: Series::new(series_limit),
            output: Series::new(series_limit),
            dead_letters: Series::new(series_limit),
            commits: Series::new(series_limit),
            rollbacks: Series::new(series_limit),
            rpcs: HashMap::default(),
            refusals: Default::default(),
            corrections: Default::default(),
            ack_waits: Histogram::new(WAIT_SECONDS),
            syncs: Histogram::new(WAIT_SECONDS),
            send_times: Latencies::new(Instant::now()),
        }))
    }

    /// Counts a batch of sends, each with whether it wants a reply, and with its response code or refusal.
    pub fn sends<'a>(
        &self,
        received: Instant,
        appended: Instant,
        sends: impl ExactSizeIterator<Item = (&'a Sent, bool, Result<i32, Refusal>)>,
    ) {
        let now = Instant::now();
        let (tables, mut sends) = (&mut *self.0.lock(), sends.peekable());
        tables.ack_waits.observe_many((now - appended).as_secs_f64(), sends.len() as u64);
        let mut stored = 0;
        // A run of sends that differ only in size costs one look-up in each table.
        while let Some((first, wanted, outcome)) = sends.next() {
            let is_alike = |(sent, also_wanted, other): &(&Sent, bool, Result<i32, Refusal>)| {
                Arc::ptr_eq(&sent.topic, &first.topic)
                    && (sent.request_code, sent.kind, *also_wanted) == (first.request_code, first.kind, wanted)
                    && *other == outcome
            };
            let (topic, mut run) = (first.topic.topic_name.as_str(), 1);
            match (&outcome, &first.dead_letter_of) {
                (Ok(_), Some(origin)) => {
                    let group = topic.strip_prefix(names::DEAD_LETTER_PREFIX).unwrap_or(topic);
                    tables.dead_letters.update(origin, group, |count| *count += first.messages as u64);
                }
                (Ok(_), None) if !is_redelivery(topic) => tables.intake.update(topic, first.kind.label(), |intake| {
                    intake.add(first);
                    while let Some((sent, ..)) = sends.next_if(is_alike) {
                        intake.add(sent);
                        run += 1;
                    }
                }),
                _ => {}
            }
            stored += if outcome.is_ok() { run } else { 0 };
            // A responder's reply is stored as a send, but answered and counted as the request that it is.
            if is_send(first.request_code) {
                let response = outcome.as_ref().map_or_else(|refusal| refusal.code, |code| *code);
                let rpc = Rpc { request: first.request_code, response, was_parked: false, is_one_way: !wanted };
                tables.count(rpc, now - received, run, outcome.as_ref().err().and_then(Cause::of));
            }
        }
        if stored > 0 {
            tables.send_times.observe(now - received, stored, now);
        }
    }

    pub fn send_times(&self) -> Distribution {
        self.0.lock().send_times.last_minute(Instant::now())
    }

    /// Counts a request that its handler has answered.
    pub fn answer(&self, request: &Request, outcome: Result<i32, &Refusal>) {
        self.count(request, outcome.unwrap_or_else(|refusal| refusal.code), outcome.err().and_then(Cause::of));
    }

    /// Counts a refusal whose code does not tell its cause.
    pub fn refusal(&self, request: &Request, refusal: &Refusal, cause: Cause) {
        self.count(request, refusal.code, Some(cause));
    }

    fn count(&self, request: &Request, response: i32, cause: Option<Cause>) {
        let code = request::name(request.frame.code).map_or(UNKNOWN_REQUEST, |_| request.frame.code);
        let rpc =
            Rpc { request: code, response, was_parked: request.was_parked, is_one_way: request.frame.is_one_way() };
        let took = request.received.elapsed();
        self.0.lock().count(rpc, took, 1, cause);
    }

    pub fn pull(&self, topic: &str, group: &str, messages: u32, bytes: usize) {
        if messages > 0 && !is_redelivery(topic) {
            self.0.lock().output.update(topic, group, |output| {
                output.messages += u64::from(messages);
                output.bytes += bytes as u64;
            });
        }
    }

    /// The topic to count a dead letter under. Its properties are a client's, and may name anything.
    pub fn origin(reader: &Reader, topic: &str, sent: &str) -> Box<str> {
        let named = properties::get(sent, properties::RETRY_TOPIC).filter(|_| is_redelivery(topic));
        let origin = named.unwrap_or(topic);
        if reader.catalog().topic(origin).is_some() { origin } else { OTHER }.into()
    }

    pub fn dead_letter(&self, origin: &str, group: &str) {
        self.0.lock().dead_letters.update(origin, group, |count| *count += 1);
    }

    pub fn transaction(&self, topic: &str, commits: bool) {
        let tables = &mut *self.0.lock();
        if commits { &mut tables.commits } else { &mut tables.rollbacks }.update(topic, "", |count| *count += 1);
    }

    pub fn correction(&self, why: Correction) {
        self.0.lock().corrections[why as usize] += 1;
    }

    pub fn sync(&self, took: Duration) {
        self.0.lock().syncs.observe(took.as_secs_f64());
    }
}

impl Tables {
    fn count(&mut self, rpc: Rpc, took: Duration, times: u64, cause: Option<Cause>) {
        let latencies = self.rpcs.entry(rpc).or_insert(const { Histogram::new(RPC_MILLIS) });
        latencies.observe_many(took.as_secs_f64() * 1000.0, times);
        if let Some(cause) = cause {
            self.refusals[cause as usize] += times;
        }
    }
}

impl Intake {
    /// The messages of a batch count with their mean size.
    fn add(&mut self, sent: &Sent) {
        self.bytes += sent.bytes as u64;
        self.sizes.observe_many(sent.bytes as f64 / sent.messages as f64, sent.messages as u64);
    }
}

/// A message in these topics has been counted in and out of its own already.
fn is_redelivery(topic: &str) -> bool {
    topic.starts_with(names::RETRY_PREFIX) || topic.starts_with(names::DEAD_LETTER_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mixed_batch_is_counted_by_topic_and_outcome() {
        let [a, b, dead] = ["a", "b", "%DLQ%g"].map(|name| Arc::new(TopicConfig::new(name, 1)));
        let sent = |topic: &Arc<TopicConfig>, messages| Sent {
            request_code: request::SEND_V2,
            topic: topic.clone(),
            kind: Kind::Normal,
            messages,
            bytes: 100,
            dead_letter_of: Arc::ptr_eq(topic, &dead).then(|| "a".into()),
        };
        let batch = [
            (sent(&a, 1), Ok(0)),
            (sent(&a, 3), Ok(0)),
            (sent(&a, 1), Err(Refusal::invalid("no"))),
            (sent(&b, 1), Ok(0)),
            (sent(&dead, 1), Ok(0)),
            (sent(&a, 1), Ok(0)),
        ];
        let (counts, now) = (Counts::new(10), Instant::now());
        counts.sends(now, now, batch.iter().map(|(sent, outcome)| (sent, true, outcome.clone())));

        let tables = counts.0.lock();
        let mut intake: Vec<_> =
            tables.intake.all().map(|(topic, _, it)| (topic, it.sizes.count(), it.bytes)).collect();
        intake.sort();
        assert_eq!(intake, [("a", 5, 300), ("b", 1, 100)]);
        assert_eq!(tables.dead_letters.all().collect::<Vec<_>>(), [("a", "g", &1)]);
        assert_eq!(tables.rpcs.values().map(Histogram::count).sum::<u64>(), 6);
        assert_eq!(tables.refusals[Cause::Invalid as usize], 1);
    }
}
