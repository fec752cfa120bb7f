//! Sends: checked and encoded as they are read, appended together, and answered once they are safe.

mod encode;
mod room;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use encode::{Buffers, Encoded, Origin};
use gantry_config::BrokerConfig;
use gantry_model::names;
use gantry_model::names::DEFAULT_REGION;
use gantry_model::record::{MessageId, properties};
use gantry_model::settings::{TopicConfig, perm};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{Acknowledgement, SendMessage};
use gantry_protocol::{Frame, Refusal, ReplyTo};
use gantry_store::Appended;

use super::{Failure, Outcome, Request, Services, conclude};
use crate::catalog;
use crate::connection::{Caller, unavailable_because};
use crate::log::Stored;
use crate::metrics::{Counts, Sent};
use crate::role::Progress;

/// A send's header and receipt.
const BOOKKEEPING_BYTES: usize = 512;
/// Room for the reply to a single message.
const REPLY_BYTES: usize = 272;

/// Of a stock client's send.
const HEADER_BYTES: usize = 288;
const UNIQUE_KEY_BYTES: usize = 32;

pub fn is_send(code: i32) -> bool {
    matches!(code, request::SEND | request::SEND_V2 | request::SEND_BATCH)
}

/// The sends that one connection has read in one round.
#[derive(Default)]
pub struct Sends {
    buffers: Buffers,
    lengths: Vec<usize>,
    /// Kept until they are appended, since a member that is handing over passes them on instead.
    requests: Vec<Request>,
    receipts: Vec<Receipt>,
    /// The version of the topics before the first send was checked against them.
    checked_at: Option<u64>,
}

/// What the reply to one send needs, beside where it was stored.
struct Receipt {
    to: ReplyTo,
    queue_id: u32,
    store_host: SocketAddr,
    encoded: Encoded,
    sent: Sent,
}

impl Sends {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Makes room for the sends in `wire_bytes`, if they are like `first`. A record is about as long as its request.
    pub fn expect(&mut self, first: &Frame, wire_bytes: usize) {
        let count = 1 + wire_bytes / (HEADER_BYTES + first.body.len());
        self.buffers.records.reserve(HEADER_BYTES + first.body.len() + wire_bytes);
        self.buffers.keys.reserve(count * UNIQUE_KEY_BYTES);
        self.lengths.reserve_exact(count);
        self.requests.reserve_exact(count);
        self.receipts.reserve_exact(count);
    }

    /// About the memory that they hold.
    pub fn bytes(&self) -> usize {
        self.buffers.records.len() + self.requests.len() * BOOKKEEPING_BYTES
    }

    /// Takes the send in, or says what to do with it instead. It waits only to create a topic, so that no later send
    /// overtakes this one.
    pub async fn add(&mut self, services: &Services, caller: &Arc<Caller>, request: Request) -> Option<Outcome> {
        let start = self.buffers.records.len();
        match self.encode(services, caller, &request).await {
            Ok(receipt) => {
                self.lengths.push(self.buffers.records.len() - start);
                self.receipts.push(receipt);
                self.requests.push(request);
                None
            }
            Err(failure) => {
                self.buffers.records.truncate(start);
                let answer = Err(failure);
                // A responder's reply is counted by its own handler.
                if is_send(request.frame.code) {
                    super::count(services, &request, &answer);
                }
                Some(conclude(request, answer))
            }
        }
    }

    async fn encode(
        &mut self,
        services: &Services,
        caller: &Arc<Caller>,
        request: &Request,
    ) -> Result<Receipt, Failure> {
        let frame = &request.frame;
        let send = SendMessage::read(frame)?;
        let dead_letters = dead_letter_topic(services, &send)?;
        let send = match &dead_letters {
            Some(topic) => SendMessage { topic, queue_id: 0, ..send },
            None => send,
        };
        // The sends of a round mostly go where the one before went.
        let last = self.receipts.last().filter(|last| last.sent.topic.topic_name == send.topic);
        if last.is_none() {
            catalog::check_own_topic(send.topic)?;
        }
        if is_send(frame.code) {
            services.directed.admit(send.topic)?;
        }
        let known = last.map(|last| last.sent.topic.clone()).or_else(|| {
            let catalog = services.log.reader.catalog();
            self.checked_at.get_or_insert(catalog.topics_version());
            catalog.topic(send.topic).cloned()
        });
        let is_new = known.is_none();
        let is_dead_letter = dead_letters.is_some();
        let topic = known.map_or_else(|| topic_for(&services.config, &send, is_dead_letter).map(Arc::new), Ok)?;
        let queue_id = choose_queue(&services.config, &topic, send.queue_id)?;
        let store_host = last.map_or_else(|| services.store_host(), |last| last.store_host);
        let user = request.user.as_ref().map(|user| &**user.name());
        let (config, born_host, file_size) = (&*services.config, caller.address, services.log.reader.file_size());
        let origin = Origin { config, born_host, store_host, queue_id, is_dead_letter, user, file_size };
        let start = self.buffers.records.len();
        let encoded = encode::encode(&send, &frame.body, &origin, &mut self.buffers)?;
        if encoded.expects_a_call {
            let sent = |key| properties::get(send.properties, key);
            let group = sent(properties::PRODUCER_GROUP).filter(|group| *group == send.producer_group);
            // A responder's reply names the requester too, but comes from another client.
            let requester = sent(properties::REPLY_TO).filter(|_| is_send(frame.code));
            services.clients.meet(caller, frame, request.user.as_ref(), requester, group.as_slice());
        }
        if is_new {
            // The message follows its topic in the log, so its acknowledgement covers both.
            let created = TopicConfig::clone(&topic);
            let written = services.log.change(|catalog| catalog::create_topic(catalog, created)).await?;
            written.ok_or(Failure::RoleChanged)?;
            if !topic.is_placeholder() {
                services.spreader.spread(send.topic);
            }
        }
        let sent = Sent {
            request_code: frame.code,
            topic,
            kind: encoded.kind,
            messages: encoded.later_records.len() + 1,
            bytes: self.buffers.records.len() - start,
            dead_letter_of: is_dead_letter.then(|| Counts::origin(&services.log.reader, send.topic, send.properties)),
        };
        Ok(Receipt { to: frame.reply_to(), queue_id, store_host, encoded, sent })
    }

    /// Queues the sends for the appender, and returns the future of their replies.
    pub async fn submit(self, services: &Services) -> impl Future<Output = Outcome> + use<> {
        let Self { buffers: Buffers { records, keys, .. }, lengths, requests, receipts, checked_at } = self;
        let stored = services.log.append(records, lengths, checked_at.unwrap_or_default()).await;
        let (config, counts) = (services.config.clone(), services.counts.clone());
        async move {
            let Ok(Stored { outcomes, mut term }) = stored.await else { return Outcome::Again(requests) };
            let appended_at = Instant::now();
            let received = requests.first().map_or(appended_at, |request| request.received);
            drop(requests);
            let end = outcomes.iter().flatten().map(|appended| appended.end).max().unwrap_or(0);
            let acknowledged = async { term.wait_for(|progress| progress.acknowledged >= end).await.is_ok() };
            let _ = tokio::time::timeout(config.sync_flush_timeout, acknowledged).await;
            let (progress, count) = (*term.borrow(), receipts.len());
            let judged = receipts.iter().zip(&outcomes).map(|(receipt, outcome)| {
                let code = match outcome {
                    Ok(appended) => verdict(config.managed.is_some(), progress, appended.end),
                    Err(refusal) => Err(refusal.clone()),
                };
                (&receipt.sent, receipt.to.wanted, code)
            });
            counts.sends(received, appended_at, judged);
            let wanted = receipts.into_iter().zip(outcomes).filter(|(receipt, _)| receipt.to.wanted);
            let (mut replies, mut id) = (BytesMut::with_capacity(REPLY_BYTES * count), String::new());
            for (receipt, outcome) in wanted {
                let judge =
                    |appended: Appended| Ok((appended, verdict(config.managed.is_some(), progress, appended.end)?));
                match outcome.and_then(judge) {
                    Ok((appended, code)) => receipt.reply(appended, code, &keys, &mut id, &mut replies),
                    Err(refusal) => receipt.to.refuse(refusal).encode(&mut replies),
                }
            }
            Outcome::Replies(replies)
        }
    }
}

impl Receipt {
    /// `id` is only a buffer to reuse.
    fn reply(&self, appended: Appended, code: i32, keys: &str, id: &mut String, out: &mut BytesMut) {
        let id_at = |start| MessageId { store_host: self.store_host, log_offset: appended.log_offset + start };
        id.clear();
        id_at(0).push_to(id);
        for &start in &self.encoded.later_records {
            id.push(',');
            id_at(start).push_to(id);
        }
        let (queue_id, queue_offset, unique_key) =
            (self.queue_id, appended.queue_offset, self.encoded.unique_key.clone().map(|place| &keys[place]));
        let header = Acknowledgement { message_id: id, queue_id, queue_offset, unique_key, region: DEFAULT_REGION };
        header.encode(self.to, code, out);
    }
}

/// The response code for a message that ends at `end`, once there is no more waiting for it.
fn verdict(managed: bool, progress: Progress, end: u64) -> Result<i32, Refusal> {
    match end <= progress.acknowledged {
        true if end <= progress.replicated => Ok(response::SUCCESS),
        true => Ok(response::SLAVE_NOT_AVAILABLE),
        // Clients return the "stored, but" codes as results. After an election the message may not be stored at all.
        false if managed => Err(unavailable_because("the group did not confirm the message, and may not keep it")),
        false if end > progress.held => Ok(response::FLUSH_DISK_TIMEOUT),
        false => Ok(response::FLUSH_SLAVE_TIMEOUT),
    }
}

/// Where a consumer's own retry must go instead, if it has had its last. Consumers send these when a send-back
/// fails, and orderly ones when they give up.
fn dead_letter_topic(services: &Services, send: &SendMessage) -> Result<Option<String>, Refusal> {
    let Some(name) = send.topic.strip_prefix(names::RETRY_PREFIX) else { return Ok(None) };
    let group = catalog::group(&services.config, &services.log.reader.catalog(), name)?;
    let limit = catalog::max_retries(&group, send.max_reconsume_times);
    let is_orderly = || services.groups.read(|roster| roster.holds_locks(name));
    let is_exhausted = send.reconsume_times > limit || (send.reconsume_times == limit && is_orderly());
    Ok(is_exhausted.then(|| names::dead_letter_topic(name)))
}

/// The topic that a send creates, if it may.
fn topic_for(config: &BrokerConfig, send: &SendMessage, is_dead_letter: bool) -> Result<TopicConfig, Refusal> {
    if is_dead_letter || send.topic.starts_with(names::RETRY_PREFIX) {
        return Ok(TopicConfig::new(send.topic, 1));
    }
    if let Some(topic) = catalog::for_first_send(config, send.topic) {
        return Ok(topic);
    }
    if !config.auto_create_topic_enable.get() || send.default_topic != names::AUTO_CREATE_TEMPLATE {
        return Err(catalog::no_such_topic(send.topic));
    }
    Ok(TopicConfig::new(send.topic, send.default_queue_count.min(config.default_topic_queue_nums.get()).max(1)))
}

fn choose_queue(config: &BrokerConfig, topic: &TopicConfig, asked: i32) -> Result<u32, Refusal> {
    if config.broker_permission & topic.perm & perm::WRITE == 0 || topic.write_queue_nums == 0 {
        let remark = format!("topic {} is not writable on {}", topic.topic_name, config.broker_name);
        return Err(Refusal::new(response::NO_PERMISSION, remark));
    }
    let Ok(queue_id) = u32::try_from(asked) else { return Ok(fastrand::u32(..topic.write_queue_nums)) };
    // A client's route can be 30 s old, so a queue that is only read any more still takes its sends.
    catalog::check_queue(topic, queue_id, topic.write_queue_nums.max(topic.read_queue_nums))?;
    Ok(queue_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_is_a_success_only_when_it_is_acknowledged_and_replicated() {
        let progress = Progress { replicated: 10, acknowledged: 20, confirmed: 20, held: 30 };
        assert_eq!([10, 20, 30, 40].map(|end| verdict(false, progress, end)), [Ok(0), Ok(11), Ok(12), Ok(10)]);
        assert_eq!(verdict(true, progress, 30).unwrap_err().code, response::SERVICE_NOT_AVAILABLE);
    }
}
