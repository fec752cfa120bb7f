//! How many messages have been stored and handed out: by the broker, by topic and by consumer group.
//!
//! The counts are this process's own and start from zero. A slave counts what it copies as stored.

mod causes;
mod counters;
mod latency;
mod series;
mod transfers;
mod window;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gantry_model::{QueueOffset, names};
use gantry_store::{Arrival, PendingQueue, Reader};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::coop::consume_budget;

pub use self::causes::{Correction, RefusalCause};
pub use self::counters::{Counters, Sent, dead_letter_origin};
pub use self::latency::Distribution;
pub use self::series::{OTHER, Series, keep_largest};
pub use self::transfers::{End, Transfer, Transfers};
use self::window::Window;
pub use self::window::{Stretch, Tally, now};
use crate::offsets::QueueKey;
use crate::session::SessionId;

/// Of each kind. Topics and groups past this count only towards the broker's figures.
const MAX_SERIES: usize = 50_000;
const PRUNING: Duration = Duration::from_secs(60);
/// For how long a late delivery says something about the timers.
const LATENESS_MILLIS: u64 = 10_000;

/// Sends and pulls have a lock each, so that the appender never waits for a consumer.
pub struct Stats {
    /// When counting began, in milliseconds since 1970.
    pub since: u64,
    stored: Mutex<StoredTraffic>,
    served: Mutex<ServedTraffic>,
    timers: Mutex<Timers>,
    counters: Mutex<Counters>,
}

/// The delayed messages that this member has delivered.
#[derive(Default)]
pub struct Timers {
    pub fired: Meter,
    last_fired_at: u64,
    last_late_by: Duration,
}

#[derive(Default)]
pub struct StoredTraffic {
    /// A delayed or half message counts here once, when it reaches its topic.
    pub broker: BrokerMeter,
    pub topics: HashMap<Arc<str>, Box<Meter>>,
}

#[derive(Default)]
pub struct ServedTraffic {
    /// Its operations are the pulls that found messages.
    pub broker: BrokerMeter,
    pub empty_pulls: BrokerMeter,
    /// The longest that an answered pull took to read its queue.
    pub longest_read: Duration,
    /// By topic and group.
    pub consumers: HashMap<(Arc<str>, Arc<str>), Box<Consumption>>,
}

#[derive(Default)]
pub struct Consumption {
    pub meter: Meter,
    /// For each queue, what the last pull left.
    pulled: HashMap<u32, LastPull>,
}

/// The offset after the last message handed out, and who asked.
type LastPull = (QueueOffset, SessionId);

#[derive(Clone, Default)]
pub struct Meter {
    pub total: Tally,
    pub minute: Window<10, 7>,
    pub hour: Window<600, 7>,
    pub day: Window<3600, 25>,
}

/// There are few of these, so they can afford finer buckets.
#[derive(Default)]
pub struct BrokerMeter {
    pub meter: Meter,
    pub seconds: Box<Window<1, 601>>,
    /// Today and yesterday, in UTC.
    pub days: Window<86_400, 2>,
}

impl Meter {
    /// Messages a second, over the last minute.
    pub fn rate(&self, now: u64) -> f64 {
        self.minute.all(now).messages_per_second()
    }

    fn add(&mut self, tally: Tally, now: u64) {
        self.total += tally;
        self.minute.add(tally, now);
        self.hour.add(tally, now);
        self.day.add(tally, now);
    }
}

impl BrokerMeter {
    fn add(&mut self, tally: Tally, now: u64) {
        self.meter.add(tally, now);
        self.seconds.add(tally, now);
        self.days.add(tally, now);
    }
}

impl ServedTraffic {
    pub fn of(&self, topic: &str, group: &str) -> Option<&Meter> {
        self.consumers.get(&(topic.into(), group.into())).map(|consumption| &consumption.meter)
    }
}

impl Timers {
    /// How far deliveries are behind their times.
    pub fn lateness(&self, now: u64) -> Duration {
        if now < self.last_fired_at + LATENESS_MILLIS { self.last_late_by } else { Duration::ZERO }
    }
}

/// Sends and pulls wait for the guards that these return, so keep one briefly and take no other lock under it.
impl Stats {
    pub fn stored(&self) -> MutexGuard<'_, StoredTraffic> {
        self.stored.lock()
    }

    pub fn served(&self) -> MutexGuard<'_, ServedTraffic> {
        self.served.lock()
    }

    pub fn timers(&self) -> MutexGuard<'_, Timers> {
        self.timers.lock()
    }

    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock()
    }
}

impl Stats {
    /// `series_limit` bounds each of the counters that a scrape reports.
    pub(crate) fn new(series_limit: usize) -> Self {
        let (stored, served, timers) = Default::default();
        Self { since: now(), stored, served, timers, counters: Mutex::new(Counters::new(series_limit)) }
    }

    pub(crate) fn count_sync(&self, took: Duration) {
        self.counters().syncs.observe(took.as_secs_f64());
    }

    /// Counts one batch of deliveries, of which the earliest was due at `due`.
    pub(crate) fn count_timers(&self, count: usize, due: i64) {
        let (timers, now) = (&mut *self.timers.lock(), now());
        timers.fired.add(Tally::once(count as u64, 0), now);
        (timers.last_fired_at, timers.last_late_by) = (now, Duration::from_millis(now.saturating_sub(due as u64)));
    }

    /// Counts the messages of one write to the log.
    pub(crate) fn stored_counter(&self) -> StoredCounter<'_> {
        StoredCounter { stats: self, now: now(), run: None }
    }

    fn count_stored(&self, topic: Arc<str>, tally: Tally, now: u64) {
        let stored = &mut *self.stored.lock();
        if PendingQueue::of_topic(&topic).is_none() {
            stored.broker.add(tally, now);
        }
        if stored.topics.len() < MAX_SERIES || stored.topics.contains_key(&topic) {
            stored.topics.entry(topic).or_default().add(tally, now);
        }
    }

    /// Counts one answered pull, after which the group goes on at `next`, or what a receive took from one queue.
    pub(crate) fn count_pull(&self, key: &QueueKey, tally: Tally, next: Option<LastPull>, read_for: Duration) {
        // A retry has been counted out of its own topic already.
        if tally.messages > 0 && names::group_of_topic(&key.topic).is_none() {
            self.counters().messages_out.update(&key.topic, &key.group, |counted| *counted += tally);
        }
        let (served, now) = (&mut *self.served.lock(), now());
        served.longest_read = served.longest_read.max(read_for);
        let (series, next) = ((key.topic.clone(), key.group.clone()), next.map(|next| (key.queue, next)));
        if tally.messages == 0 {
            served.empty_pulls.add(tally, now);
            served.consumers.entry(series).and_modify(|consumption| consumption.pulled.extend(next));
            return;
        }
        served.broker.add(tally, now);
        if served.consumers.len() < MAX_SERIES || served.consumers.contains_key(&series) {
            let consumption = served.consumers.entry(series).or_default();
            consumption.meter.add(tally, now);
            consumption.pulled.extend(next);
        }
    }

    pub fn pulled(&self, key: &QueueKey) -> Option<QueueOffset> {
        self.last_pull(key).map(|(next, _)| next)
    }

    /// The session that last pulled the queue for the group.
    pub(crate) fn puller(&self, key: &QueueKey) -> Option<SessionId> {
        self.last_pull(key).map(|(_, session)| session)
    }

    fn last_pull(&self, key: &QueueKey) -> Option<LastPull> {
        self.served.lock().consumers.get(&(key.topic.clone(), key.group.clone()))?.pulled.get(&key.queue).copied()
    }

    /// After a reset, nothing that the group was given is in flight any more.
    pub(crate) fn forget_pulled(&self, key: &QueueKey) {
        if let Some(consumption) = self.served.lock().consumers.get_mut(&(key.topic.clone(), key.group.clone())) {
            consumption.pulled.remove(&key.queue);
        }
    }

    /// The groups that this process has given messages of the topic.
    pub(crate) fn pullers(&self, name: &str) -> Vec<Arc<str>> {
        let served = self.served.lock();
        served.consumers.keys().filter(|(topic, _)| **topic == *name).map(|(_, group)| group.clone()).collect()
    }

    pub(crate) fn forget_topic(&self, name: &str) {
        self.stored.lock().topics.remove(name);
        self.served.lock().consumers.retain(|(topic, _), _| **topic != *name);
    }

    pub(crate) fn forget_group(&self, name: &str) {
        self.served.lock().consumers.retain(|(_, group), _| **group != *name);
    }

    /// Drops the series of what a slave has only seen deleted in its log, and of readers that never were a group.
    pub(crate) async fn prune_forever(self: Arc<Self>, reader: Reader) {
        let is_topic = |name: &str| reader.catalog().topic(name).is_some() || PendingQueue::of_topic(name).is_some();
        let is_group = |name: &str| {
            let catalog = reader.catalog();
            catalog.group(name).is_some() || catalog.offsets_of(name).next().is_some()
        };
        loop {
            tokio::time::sleep(PRUNING).await;
            let topics: Vec<_> = self.stored().topics.keys().cloned().collect();
            for topic in topics.into_iter().filter(|topic| !is_topic(topic)) {
                self.stored().topics.remove(&topic);
            }
            let series: Vec<_> = self.served().consumers.keys().cloned().collect();
            for (topic, group) in series {
                consume_budget().await;
                let is_busy = || self.served().of(&topic, &group).is_some_and(|meter| meter.rate(now()) > 0.0);
                if !(is_topic(&topic) && (is_group(&group) || is_busy())) {
                    self.served().consumers.remove(&(topic, group));
                }
            }
        }
    }
}

/// Adds up a run of messages for one topic, so that a write costs one look-up for each run rather than each message.
pub struct StoredCounter<'a> {
    stats: &'a Stats,
    now: u64,
    run: Option<(Arc<str>, Tally)>,
}

impl StoredCounter<'_> {
    pub fn count(&mut self, arrival: Arrival) {
        let message = Tally::once(1, arrival.size.into());
        match &mut self.run {
            Some((topic, tally)) if topic == arrival.topic => *tally += message,
            _ => {
                self.finish_run();
                self.run = Some((arrival.topic.clone(), message));
            }
        }
    }

    fn finish_run(&mut self) {
        if let Some((topic, tally)) = self.run.take() {
            self.stats.count_stored(topic, tally, self.now);
        }
    }
}

impl Drop for StoredCounter<'_> {
    fn drop(&mut self) {
        self.finish_run();
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::LogOffset;

    use super::*;

    #[test]
    fn a_write_is_counted_by_topic_and_a_waiting_message_not_yet_for_the_broker() {
        let stats = Stats::new(10);
        let mut counter = stats.stored_counter();
        for topic in ["a", "a", "b", PendingQueue::Timers.topic(), "a"] {
            counter.count(Arrival { topic: &topic.into(), queue: 0, end: LogOffset::ZERO, size: 100 });
        }
        drop(counter);
        let stored = stats.stored();
        assert_eq!(stored.topics["a"].total, Tally { messages: 3, bytes: 300, operations: 3 });
        assert_eq!(stored.topics[PendingQueue::Timers.topic()].total.messages, 1);
        assert_eq!(stored.broker.meter.total.messages, 4);
    }

    #[test]
    fn a_series_goes_with_its_topic_or_its_group() {
        let stats = Stats::new(10);
        for (group, topic) in [("g", "a"), ("g", "b"), ("h", "a"), ("h", "b")] {
            stats.count_pull(
                &QueueKey::new(group, topic, 0),
                Tally::once(1, 1),
                Some((QueueOffset(1), 1)),
                Duration::ZERO,
            );
        }
        stats.forget_topic("a");
        stats.forget_group("g");
        assert_eq!(stats.served().consumers.keys().collect::<Vec<_>>(), [&("b".into(), "h".into())]);
        assert_eq!(stats.served().broker.meter.total.messages, 4);
    }
}
