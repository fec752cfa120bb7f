//! Pulls, with long polling. A consumer gets the log's own bytes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_access::{Direction, Right};
use gantry_model::record::Record;
use gantry_model::{LogOffset, QueueOffset, names};
use gantry_store::{Bounds, Committed, Messages, QueueRead};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::consumer::Consumer;
use crate::groups::Filter;
use crate::offsets::QueueKey;
use crate::session::Caller;
use crate::stats::{Correction, Tally};
use crate::task::blocking;
use crate::{Error, ErrorKind, Result, catalog};

pub const MAX_PARK: Duration = Duration::from_secs(60);
/// Without `longPollingEnable`, as upstream.
const SHORT_PARK: Duration = Duration::from_secs(1);
/// The threads on which slow filters run, for all clients together.
static FILTER_THREADS: Semaphore = Semaphore::const_new(4);
/// The queue entries that one pull examines, those that its filter rejects included.
pub const MAX_SCANNED: u32 = 16_000;
/// The reads that one pull makes while an SQL92 filter rejects all that they find.
const MAX_READS: u32 = 8;

pub struct PullRequest<'a> {
    pub key: QueueKey,
    /// `None` for an offset before any queue's start.
    pub from: Option<QueueOffset>,
    pub max_messages: u32,
    /// An offset to commit in the same call.
    pub commit: Option<QueueOffset>,
    pub filter: PullFilter<'a>,
    pub received: Instant,
    /// How long after that it may wait for a message.
    pub wait: Duration,
}

#[derive(Clone, Copy)]
pub enum PullFilter<'a> {
    Inline {
        expression_type: &'a str,
        expression: &'a str,
    },
    /// The group's, as of this version. A client that `checks_tags` by itself need not wait for its heartbeat.
    Subscribed {
        version: i64,
        checks_tags: bool,
    },
}

/// What a front knows of a pull that may wait.
pub struct Parking<'a> {
    /// Whether there is memory for it among the parked ones.
    pub has_room: bool,
    /// Set once it has waited. It stays so if the pull is admitted again.
    pub was_parked: &'a mut bool,
    /// Ends the wait with [`ErrorKind::RoleChanged`].
    pub recall: &'a CancellationToken,
}

#[derive(Debug)]
pub struct Pulled {
    pub status: PullStatus,
    pub bounds: Bounds,
    /// The broker id of the slave to pull from next, in the master's place.
    pub next_slave: Option<u64>,
    /// End to end.
    pub records: Vec<u8>,
}

/// What a read means to the client, with the offset to pull next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found(QueueOffset),
    Filtered(QueueOffset),
    Nothing(QueueOffset),
    /// The offset cannot be right.
    Moved(QueueOffset),
    /// The group's offset has been reset, or its topic created again.
    Reset(QueueOffset),
}

impl PullStatus {
    /// Only a master corrects an offset that is past `end`. A slave may merely be behind.
    fn of(from: QueueOffset, messages: &Messages, end: QueueOffset, is_master: bool) -> Self {
        match messages {
            Messages { count: 1.., next, .. } => Self::Found(*next),
            Messages { next, .. } if *next > from => Self::Filtered(*next),
            Messages { bounds, .. } if from < bounds.min => Self::Moved(bounds.min),
            Messages { bounds, .. } if from > end && is_master => Self::Moved(bounds.max),
            _ => Self::Nothing(from),
        }
    }

    pub fn next(self) -> QueueOffset {
        let (Self::Found(next) | Self::Filtered(next) | Self::Nothing(next) | Self::Moved(next) | Self::Reset(next)) =
            self;
        next
    }
}

impl Consumer {
    pub async fn pull(&self, caller: Caller<'_>, pull: &PullRequest<'_>, parking: Parking<'_>) -> Result<Pulled> {
        let key = &pull.key;
        // Tools read in a group that keeps no offsets, and so is nobody's.
        if *key.group != *names::TOOLS_GROUP || pull.commit.is_some() {
            caller.demand(Right::Join(&key.group))?;
        }
        caller.demand(Right::Subscribe(&key.topic))?;
        self.check_readable(key)?;
        let filter = self.filter(pull)?;
        filter.check_allowed(self.config.delivery.enable_property_filter)?;
        let loss_from = self.takeover.note_pull(key);
        if let (Some(offset), false) = (pull.commit, *parking.was_parked) {
            self.note_commit(caller, key.clone(), offset).await?;
        }
        let Some(mut from) = pull.from else {
            self.stats.counters().count_correction(Correction::BeforeStart);
            return self
                .without_messages(caller, key, self.role_state.confirmed(), |bounds| PullStatus::Moved(bounds.min))
                .await;
        };
        if let Some(loss_from) = loss_from {
            let kept = self.without_messages(caller, key, loss_from, |kept| PullStatus::Moved(kept.max)).await?;
            self.takeover.trust(key);
            if from > kept.bounds.max {
                self.stats.counters().count_correction(Correction::AfterLoss);
                return Ok(kept);
            }
        }

        if self.log.recent_sends.exist() && self.log.reader.is_backlog(&key.topic, key.queue, from) {
            caller.budget().yield_to_new_requests().await;
        }
        let deadline =
            pull.received + pull.wait.min(if self.config.long_polling_enable { MAX_PARK } else { SHORT_PARK });
        let mut confirmed = self.role_state.watch_confirmed();
        loop {
            if caller.excess(Direction::Receive).is_some() {
                let deadline = if parking.has_room { deadline } else { pull.received };
                Box::pin(caller.wait_to_receive(deadline, parking.recall)).await?;
            }
            // Only a read that began after the wait was registered may be followed by that wait.
            let arrival = self.arrivals.next(&key.topic, key.queue);
            let limit = *confirmed.borrow_and_update();
            // Boxed, so that the many parked pulls do not each carry its state.
            if self.was_deleted(&key.topic) && Box::pin(self.must_restart(caller, key, from)).await? {
                return self.without_messages(caller, key, limit, |bounds| PullStatus::Reset(bounds.min)).await;
            }
            let reset = self.commits.open_reset(key);
            if let Some(reset) = reset.filter(|reset| self.must_send_to(key, *reset, from, pull.commit)) {
                return self.without_messages(caller, key, limit, |_| PullStatus::Reset(reset.offset)).await;
            }
            let read_at = Instant::now();
            let Some((messages, end)) = self.read(caller, pull, from, &filter, limit).await? else { continue };
            let status = PullStatus::of(from, &messages, end, self.role_state.role().is_master());
            if let Some(reset) = reset {
                self.commits.note_pulled(key, reset, status.next());
            }
            // Once parked, a pull waits on through messages that it does not want.
            let waits = matches!(status, PullStatus::Nothing(_))
                || (*parking.was_parked && matches!(status, PullStatus::Filtered(next) if next == messages.bounds.max));
            if !waits || Instant::now() >= deadline {
                let tally = Tally::once(messages.count.into(), messages.bytes.len() as u64);
                self.stats.count_pull(key, tally, Some((status.next(), caller.id())), read_at.elapsed());
                caller.account(Direction::Receive, messages.count as usize, messages.bytes.len());
                if let PullStatus::Moved(to) = status {
                    self.stats.counters().count_correction(if to > from {
                        Correction::BeforeStart
                    } else {
                        Correction::PastEnd
                    });
                }
                self.log.coalescer.count(messages.count as usize);
                let next_slave = if reset.is_some() { None } else { self.next_slave(&key.group, &messages) };
                return Ok(Pulled { status, bounds: messages.bounds, next_slave, records: messages.bytes });
            }
            if !parking.has_room {
                return Err(Error::new(ErrorKind::Busy, "too many pulls are parked on this broker"));
            }
            from = status.next();
            *parking.was_parked = true;
            let is_unconfirmed = end > messages.bounds.max;
            let news = async {
                if is_unconfirmed {
                    return confirmed.changed().await;
                }
                // A slave may cut the message off again.
                let end = arrival.wait().await;
                confirmed.wait_for(|&confirmed| confirmed >= end || self.log.reader.end() < end).await.map(drop)
            };
            tokio::select! {
                biased;
                () = parking.recall.cancelled() => return Err(Error::role_changed()),
                _ = news => self.check_readable(key)?,
                () = tokio::time::sleep_until(deadline.into()) => {}
            }
        }
    }

    async fn without_messages(
        &self,
        caller: Caller<'_>,
        key: &QueueKey,
        limit: LogOffset,
        status: impl FnOnce(Bounds) -> PullStatus,
    ) -> Result<Pulled> {
        let bounds = self.log.bounds(caller, &key.topic, key.queue, limit).await?;
        Ok(Pulled { status: status(bounds), bounds, next_slave: None, records: Vec::new() })
    }

    /// Whether this pull comes from a consumer that has not heard of the reset yet. A slave leaves it to its master to
    /// tell, since only one member can know who has heard.
    fn must_send_to(&self, key: &QueueKey, reset: Committed, from: QueueOffset, commit: Option<QueueOffset>) -> bool {
        if self.groups.read(|roster| roster.broadcasts(&key.group)) {
            // Each member has an offset of its own, which the broker does not keep.
            self.commits.close_reset(key, reset);
            return false;
        }
        !self.commits.resets.admits_pull(key, reset, from, commit) && !self.role_state.role().is_slave()
    }

    fn check_readable(&self, key: &QueueKey) -> Result<()> {
        let (group, topic) = catalog::readable(&self.config, &self.log.reader.catalog(), &key.group, &key.topic)?;
        if !group.consume_broadcast_enable && self.groups.read(|roster| roster.broadcasts(&key.group)) {
            return Err(Error::new(ErrorKind::Forbidden, format!("broadcasting is switched off for {}", key.group)));
        }
        catalog::check_queue(&topic, key.queue, topic.read_queue_nums)
    }

    fn filter(&self, PullRequest { key, filter, .. }: &PullRequest) -> Result<Arc<Filter>> {
        let (version, checks_tags) = match *filter {
            PullFilter::Inline { expression_type, expression } => {
                return Filter::parse(expression_type, expression).map(Arc::new);
            }
            PullFilter::Subscribed { version, checks_tags } => (version, checks_tags),
        };
        match self.groups.read(|roster| roster.subscription(&key.group, &key.topic)) {
            Some(known) if known.subscription.sub_version >= version => known.filter,
            _ if checks_tags => Ok(Arc::new(Filter::All)),
            Some(_) => Err(Error::new(ErrorKind::OutdatedSubscription, "no heartbeat has brought this subscription")),
            None => Err(Error::new(ErrorKind::NoSubscription, "no heartbeat has subscribed to this topic")),
        }
    }

    /// The confirmed messages that pass the filter, and the queue's end with the unconfirmed ones. `None` if it had to
    /// wait for memory, and the pull must be looked at again.
    async fn read(
        &self,
        caller: Caller<'_>,
        pull: &PullRequest<'_>,
        mut from: QueueOffset,
        filter: &Arc<Filter>,
        limit: LogOffset,
    ) -> Result<Option<(Messages, QueueOffset)>> {
        let max_messages = pull.max_messages.clamp(1, self.config.delivery.max_transfer_count_on_message_in_memory);
        let mut reads = 0;
        loop {
            let (topic, queue, tags) = (pull.key.topic.clone(), pull.key.queue, filter.clone());
            let (max_messages, max_bytes) = caller.reply_limits(max_messages);
            let size = |(messages, _): &(Messages, QueueOffset)| messages.bytes.len();
            let read = self.log.read_if_room(caller, size, move |reader| {
                let read =
                    QueueRead { topic: &topic, queue, from, limit, max_messages, max_bytes, max_scanned: MAX_SCANNED };
                let messages = reader.read_queue(&read, |tag_code| tags.passes(tag_code))?;
                let all = if limit < reader.end() {
                    reader.queue_bounds(&topic, queue, LogOffset::MAX)?
                } else {
                    messages.bounds
                };
                Ok((messages, all.max))
            });
            // Its turn comes before the read, so that a client's many slow pulls do not each hold messages meanwhile.
            let _turn = if filter.may_be_slow() { caller.budget().filtering.acquire().await.ok() } else { None };
            let Some(((mut messages, end), _share)) = read.await? else { return Ok(None) };
            let examined = messages.count;
            if filter.is_slow_on(&messages) {
                messages = Box::pin(filter_off_thread(filter.clone(), messages)).await;
            } else {
                filter.retain_matching(&mut messages);
            }
            reads += 1;
            if messages.count > 0 || examined == 0 || reads == MAX_READS {
                return Ok(Some((messages, end)));
            }
            from = messages.next;
        }
    }

    /// A consumer far behind reads from disk, which a slave can do in the master's place.
    fn next_slave(&self, group: &str, messages: &Messages) -> Option<u64> {
        let (settings, reader) = (&self.config.delivery, &self.log.reader);
        let lags = |first: Record| reader.end().since(first.log_offset) > settings.gantry_slave_read_lag_bytes;
        if !settings.slave_read_enable
            || messages.next == messages.bounds.max
            || !Record::parse(&messages.bytes).is_ok_and(lags)
        {
            return None;
        }
        match self.config.managed {
            Some(_) => self.controllers.in_sync_slave().map(|slave| u64::from(slave.0) + 1),
            None => Some(reader.catalog().group(group).map_or(1, |group| group.which_broker_when_consume_slowly)),
        }
    }
}

async fn filter_off_thread(filter: Arc<Filter>, mut messages: Messages) -> Messages {
    let thread = FILTER_THREADS.acquire().await;
    blocking(move || {
        filter.retain_matching(&mut messages);
        drop(thread);
        messages
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_corrected_only_when_it_cannot_be_right() {
        // 10 to 20 are confirmed, and 5 more are not yet.
        let status = |from, is_master| {
            let messages = Messages {
                next: from,
                bounds: Bounds { min: QueueOffset(10), max: QueueOffset(20) },
                ..Messages::default()
            };
            PullStatus::of(from, &messages, QueueOffset(25), is_master)
        };
        assert_eq!(status(QueueOffset(9), true), PullStatus::Moved(QueueOffset(10)));
        assert_eq!(status(QueueOffset(20), true), PullStatus::Nothing(QueueOffset(20)));
        assert_eq!(status(QueueOffset(25), true), PullStatus::Nothing(QueueOffset(25)));
        assert_eq!(status(QueueOffset(26), true), PullStatus::Moved(QueueOffset(20)));
        assert_eq!(status(QueueOffset(26), false), PullStatus::Nothing(QueueOffset(26)));
    }
}
