//! Sends that reach the log together: staged in a [`Batch`], then [`Appending`], [`Unacknowledged`] and [`Receipts`].

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_access::{Direction, User};
use gantry_config::BrokerConfig;
use gantry_model::recall::RecallHandle;
use gantry_model::record::MessageId;
use gantry_model::{LogOffset, QueueOffset};
use gantry_store::Appended;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::encode::{Buffers, Encoded};
use crate::log::{Log, Outline, Stored};
use crate::role::{Milestone, TermProgress};
use crate::stats::{Sent, Stats};
use crate::{Error, Result};

const UNIQUE_KEY_BYTES: usize = 32;

#[derive(Default)]
pub struct Batch {
    pub(super) buffers: Buffers,
    pub(super) staged: Vec<Staged>,
    /// The version of the topics before the first send was checked against them.
    pub(super) checked_at: Option<u64>,
    /// Each run of one user's sends, by its places in `staged`.
    senders: Vec<(Arc<User>, Range<usize>)>,
    pub(super) is_one_request: bool,
}

/// What one send's receipt needs, beside where it was stored.
pub(super) struct Staged {
    pub queue_id: u32,
    pub store_host: SocketAddr,
    pub encoded: Encoded,
    pub sent: Sent,
    pub recall: Option<Box<RecallHandle>>,
}

pub struct Appending {
    stored: oneshot::Receiver<Stored>,
    waiting: Waiting,
}

pub struct Unacknowledged {
    stored: Stored,
    waiting: Waiting,
}

struct Waiting {
    staged: Vec<Staged>,
    senders: Vec<(Arc<User>, Range<usize>)>,
    keys: String,
    timeout: Duration,
    is_managed: bool,
    stats: Arc<Stats>,
}

/// What became of each send, in the order in which they were staged.
pub struct Receipts {
    waiting: Waiting,
    outcomes: Vec<Result<Appended>>,
    progress: TermProgress,
}

pub struct Receipt<'a> {
    pub durability: Durability,
    pub queue_id: u32,
    /// Of the first message, as is the next.
    pub queue_offset: QueueOffset,
    pub id: MessageId,
    /// The producer's id for a single message.
    pub unique_key: Option<&'a str>,
    later_records: &'a [u64],
    recall: Option<&'a RecallHandle>,
}

/// How safe a stored message is. A broker group with a controller refuses a send that would be neither of the first
/// two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// As safe as the settings ask.
    Safe,
    NoSlave,
    FlushTimedOut,
    SlaveTimedOut,
}

impl Batch {
    /// For sends that are refused together if one is. A quota that admits the first admits all, since they could
    /// otherwise be too many ever to pass.
    pub fn of_one_request() -> Self {
        Self { is_one_request: true, ..Self::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, staged: Staged, sender: Option<&Arc<User>>) {
        let place = self.staged.len();
        self.staged.push(staged);
        let Some(sender) = sender else { return };
        match self.senders.last_mut() {
            Some((last, places)) if Arc::ptr_eq(last, sender) && places.end == place => places.end += 1,
            _ => self.senders.push((sender.clone(), place..place + 1)),
        }
    }

    pub fn reserve(&mut self, sends: usize, record_bytes: usize) {
        self.buffers.records.reserve(record_bytes);
        self.buffers.keys.reserve(sends * UNIQUE_KEY_BYTES);
        self.staged.reserve_exact(sends);
    }

    pub fn record_bytes(&self) -> usize {
        self.buffers.records.len()
    }

    pub(super) async fn submit(self, log: &Log, config: &BrokerConfig, stats: &Arc<Stats>) -> Appending {
        let Self { buffers: Buffers { records, keys, .. }, staged, checked_at, senders, .. } = self;
        let outline = |it: &Staged| Outline { length: it.sent.bytes, plain_tag_code: it.encoded.plain_tag_code };
        let stored = log.append(records, staged.iter().map(outline).collect(), checked_at.unwrap_or_default()).await;
        let (timeout, is_managed) = (config.sync_flush_timeout, config.managed.is_some());
        Appending { stored, waiting: Waiting { staged, senders, keys, timeout, is_managed, stats: stats.clone() } }
    }
}

impl Appending {
    /// Fails only if the role has changed, and nothing was appended. Until then a front keeps its requests.
    pub async fn appended(self) -> Result<Unacknowledged> {
        Ok(Unacknowledged { stored: self.stored.await.map_err(|_| Error::role_changed())?, waiting: self.waiting })
    }
}

impl Unacknowledged {
    /// Waits for the flush and the slaves, as the settings ask. `received` is when the first send arrived.
    pub async fn acknowledged(self, received: Instant) -> Receipts {
        let (Self { stored: Stored { outcomes, term }, waiting }, appended_at) = (self, Instant::now());
        let end = outcomes.iter().flatten().map(|appended| appended.end).max().unwrap_or(LogOffset::ZERO);
        if term.progress().acknowledged < end {
            let _ = timeout(waiting.timeout, term.reaches(Milestone::Acknowledged, end)).await;
        }
        let progress = term.progress();
        let is_stored = |appended: &Appended| !waiting.is_managed || appended.end <= progress.acknowledged;
        let stored = waiting.staged.iter().zip(&outcomes).filter(|(_, outcome)| outcome.as_ref().is_ok_and(is_stored));
        waiting.stats.counters().count_sends(
            received,
            appended_at,
            outcomes.len(),
            stored.map(|(staged, _)| &staged.sent),
        );
        for (user, places) in &waiting.senders {
            let sends = waiting.staged.iter().zip(&outcomes).take(places.end).skip(places.start);
            let stored = sends.filter(|(_, outcome)| outcome.as_ref().is_ok_and(is_stored)).map(|(it, _)| &it.sent);
            let (messages, bytes) = stored.fold((0, 0), |sum, sent| (sum.0 + sent.messages, sum.1 + sent.bytes));
            user.usage().count(Direction::Send, messages as u64, bytes as u64);
        }
        Receipts { waiting, outcomes, progress }
    }
}

impl Receipts {
    pub fn iter(&self) -> impl Iterator<Item = Result<Receipt<'_>>> {
        self.waiting.staged.iter().zip(&self.outcomes).map(|(staged, outcome)| {
            let appended = outcome.as_ref().map_err(Error::clone)?;
            Ok(Receipt {
                durability: durability(self.waiting.is_managed, self.progress, appended.end)?,
                queue_id: staged.queue_id,
                queue_offset: appended.queue_offset,
                id: MessageId { store_host: staged.store_host, log_offset: appended.log_offset },
                unique_key: staged.encoded.unique_key.clone().map(|place| &self.waiting.keys[place]),
                later_records: &staged.encoded.later_records,
                recall: staged.recall.as_deref(),
            })
        })
    }
}

impl Receipt<'_> {
    /// What [`Producer::recall`](super::Producer::recall) takes, if the message is a delayed one.
    pub fn recall_handle(&self) -> Option<String> {
        self.recall.map(|handle| handle.encode(self.id.log_offset))
    }

    /// Those of a batch's messages after the first.
    pub fn later_ids(&self) -> impl Iterator<Item = MessageId> {
        self.later_records.iter().map(|&start| MessageId { log_offset: self.id.log_offset + start, ..self.id })
    }
}

/// For a message that ends at `end`, once there is no more waiting for it.
fn durability(is_managed: bool, progress: TermProgress, end: LogOffset) -> Result<Durability> {
    match end <= progress.acknowledged {
        true if end <= progress.replicated => Ok(Durability::Safe),
        true => Ok(Durability::NoSlave),
        // Clients take the other two for "stored". After an election the message may not be stored at all.
        false if is_managed => Err(Error::unavailable("the group did not confirm the message, and may not keep it")),
        false if end > progress.held => Ok(Durability::FlushTimedOut),
        false => Ok(Durability::SlaveTimedOut),
    }
}

#[cfg(test)]
mod tests {
    use super::Durability::*;
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_send_is_safe_only_when_it_is_acknowledged_and_replicated() {
        let progress = TermProgress {
            replicated: LogOffset(10),
            acknowledged: LogOffset(20),
            confirmed: LogOffset(20),
            held: LogOffset(30),
        };
        let judged = [10, 20, 30, 40].map(|end| durability(false, progress, LogOffset(end)).unwrap());
        assert_eq!(judged, [Safe, NoSlave, SlaveTimedOut, FlushTimedOut]);
        assert_eq!(durability(true, progress, LogOffset(30)).unwrap_err().kind, ErrorKind::Unavailable);
    }
}
