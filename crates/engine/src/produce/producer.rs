//! Takes messages from producers.

use std::sync::Arc;
use std::time::Instant;

use gantry_access::{Direction, Right, audit};
use gantry_config::BrokerConfig;
use gantry_model::names;
use gantry_model::recall::RecallHandle;
use gantry_model::record::{batch_entries, java_hash, properties};
use gantry_model::settings::{TopicConfig, perm};

use super::batch::{Appending, Batch, Receipts, Staged};
use super::encode::Envelope;
use super::{encode, recall};
use crate::backlogs::{Backlog, Backlogs};
use crate::groups::{Directory, Groups};
use crate::log::Log;
use crate::message::Message;
use crate::role::{AppliedDirectives, Controllers};
use crate::routes::Routes;
use crate::session::{Caller, Reply};
use crate::stats::{Sent, Stats, dead_letter_origin};
use crate::{Error, ErrorKind, Result, catalog};

pub struct Producer {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) log: Log,
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) applied: Arc<AppliedDirectives>,
    pub(crate) clients: Arc<Directory>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) stats: Arc<Stats>,
    pub(crate) backlogs: Arc<Backlogs>,
}

/// A send whose records end its batch's, and which needs another write to the log before it.
struct Unready {
    staged: Staged,
    backlog: Option<Arc<Backlog>>,
    cancelled: Option<RecallHandle>,
    is_new_topic: bool,
}

impl Producer {
    /// Adds the message to the batch, which stays as it was after an error. It waits only to create a topic or to cancel a
    /// timer, so that no later send overtakes this one.
    pub async fn stage(&self, caller: Caller<'_>, message: Message<'_>, batch: &mut Batch) -> Result<()> {
        demand_rights(caller, &message)?;
        let Some(unready) = self.stage_at_once(caller, &message, batch, false)? else { return Ok(()) };
        Box::pin(self.stage_after_waiting(caller, unready, batch)).await
    }

    /// Queues the batch for the appender, in the order of the calls. It waits while that queue is full.
    pub async fn submit(&self, batch: Batch) -> Appending {
        batch.submit(&self.log, &self.config, &self.stats).await
    }

    /// Request and reply: a responder's answer goes straight to the producer that asked, and is then stored.
    pub async fn reply(&self, caller: Caller<'_>, message: Message<'_>) -> Result<Receipts> {
        let received = Instant::now();
        // Whatever topic it is stored in.
        caller.demand(Right::Publish(&names::reply_topic(&self.config.broker_cluster_name)))?;
        demand_rights(caller, &message)?;
        let name = properties::get(message.properties, properties::REPLY_TO).unwrap_or_default();
        let requester = self.clients.find(name).ok_or_else(|| {
            Error::other(format!("the requester {name:.255?} is not connected here, or two users claim its id"))
        })?;
        // Staged first, so that nothing is delivered which the broker would not take.
        let mut batch = Batch::default();
        if let Some(unready) = self.stage_at_once(caller, &message, &mut batch, true)? {
            self.stage_after_waiting(caller, unready, &mut batch).await?;
        }
        let (born_host, store_host) = (caller.address(), self.controllers.store_host());
        requester.session.deliver_reply(Reply { message: &message, born_host, store_host }).await?;
        // Admitting it again would deliver it again.
        let appended = self.submit(batch).await.appended().await;
        Ok(appended
            .map_err(|_| Error::unavailable("the reply was delivered, but not stored"))?
            .acknowledged(received)
            .await)
    }

    /// Cancels a delayed message by its receipt's handle, and returns the producer's id for it once that is confirmed.
    /// A handle that is bad, or whose message waits no more, is [`ErrorKind::Invalid`].
    pub async fn recall(&self, caller: Caller<'_>, topic: &str, handle: &str) -> Result<String> {
        caller.demand(Right::Publish(topic))?;
        if !self.config.delivery.recall_message_enable {
            return Err(Error::new(ErrorKind::Forbidden, "recallMessageEnable is off on this broker"));
        }
        catalog::topic(&self.config, &self.log.reader.catalog(), topic)?;
        let handle = RecallHandle::decode(handle).ok_or_else(|| Error::invalid("the recall handle cannot be read"))?;
        if (&*handle.topic, &handle.broker_name) != (topic, &self.config.broker_name) {
            return Err(Error::invalid(format!(
                "the recall handle is for topic {:.127?} on {:.127?}, not for {topic} on {}",
                handle.topic, handle.broker_name, self.config.broker_name
            )));
        }
        recall::cancel(&handle, &self.log, caller).await?.confirmed().await?;
        Ok(handle.unique_key)
    }

    /// Returns the send if it must [wait](Self::stage_after_waiting), and otherwise adds it to the batch. It is not
    /// async, since the state of that rare wait would be copied for every message.
    fn stage_at_once(
        &self,
        caller: Caller<'_>,
        message: &Message<'_>,
        batch: &mut Batch,
        is_reply: bool,
    ) -> Result<Option<Box<Unready>>> {
        if !batch.is_one_request || batch.staged.is_empty() {
            caller.demand_quota(Direction::Send)?;
        }
        let start = batch.buffers.records.len();
        self.encode(caller, *message, batch, is_reply).inspect_err(|_| batch.buffers.records.truncate(start))
    }

    /// The message follows the cancellation and its topic in the log, so its acknowledgement covers them.
    async fn stage_after_waiting(&self, caller: Caller<'_>, unready: Box<Unready>, batch: &mut Batch) -> Result<()> {
        let Unready { staged, backlog, cancelled, is_new_topic } = *unready;
        let topic = &staged.sent.topic;
        let prepared = async {
            if let Some(timer) = cancelled {
                recall::cancel(&timer, &self.log, caller).await?;
            }
            if is_new_topic {
                let created = TopicConfig::clone(topic);
                self.log.change(|catalog| catalog::create_topic(catalog, created)).await?;
            }
            Ok::<_, Error>(())
        };
        let start = batch.buffers.records.len() - staged.sent.bytes;
        prepared.await.inspect_err(|_| batch.buffers.records.truncate(start))?;
        if is_new_topic && !topic.is_placeholder() {
            let detail = format!("queues={}, by a send", topic.write_queue_nums);
            audit::record(&caller.actor(), "topic.put", &topic.topic_name, &detail);
            self.routes.spread(&topic.topic_name);
        }
        add(caller, staged, backlog, batch);
        Ok(())
    }

    fn encode(
        &self,
        caller: Caller<'_>,
        send: Message<'_>,
        batch: &mut Batch,
        is_reply: bool,
    ) -> Result<Option<Box<Unready>>> {
        let dead_letters = self.dead_letter_topic(&send)?;
        let send = match &dead_letters {
            Some(topic) => Message { topic, queue_id: Some(0), ..send },
            None => send,
        };
        // The sends of a batch mostly go where the one before went.
        let last = batch.staged.last().filter(|last| last.sent.topic.topic_name == send.topic);
        if last.is_none() {
            catalog::check_own_topic(send.topic)?;
        }
        if !is_reply {
            self.applied.admit(send.topic)?;
        }
        let known = last.map(|last| last.sent.topic.clone()).or_else(|| {
            let catalog = self.log.reader.catalog();
            batch.checked_at.get_or_insert(catalog.topics_version());
            catalog.topic(send.topic).cloned()
        });
        let (config, is_new, is_dead_letter) = (&*self.config, known.is_none(), dead_letters.is_some());
        let topic = known.map_or_else(|| topic_for(config, &send, is_dead_letter).map(Arc::new), Ok)?;
        check_type(&topic, &send)?;
        let queue_id = choose_queue(config, &topic, &send)?;
        // A cancellation adds nothing to a backlog, and a dead letter has nowhere else to go.
        let quota = topic.backlog_quota().filter(|_| !is_dead_letter && !cancels(&send));
        let backlog = quota.map(|quota| (self.backlogs.of(send.topic), quota));
        let is_admitted =
            || batch.is_one_request && batch.staged.iter().any(|it| it.sent.topic.topic_name == send.topic);
        if let Some((backlog, quota)) = backlog.as_ref().filter(|_| !is_admitted()) {
            backlog.demand_room(caller, &topic, quota.get())?;
        }
        let store_host = last.map_or_else(|| self.controllers.store_host(), |last| last.store_host);
        let user = caller.principal.user().map(|user| &**user.name());
        let (born_host, file_size) = (caller.address(), self.log.reader.file_size());
        let envelope = Envelope { config, born_host, store_host, queue_id, is_dead_letter, user, file_size };
        let start = batch.buffers.records.len();
        let encoded = encode::encode(&send, &envelope, &mut batch.buffers)?;
        if encoded.expects_a_call {
            let sent = |key| properties::get(send.properties, key);
            let group = sent(properties::PRODUCER_GROUP).filter(|group| *group == send.producer_group);
            // A responder's reply names the requester too, but comes from another client.
            self.clients.announce(caller, sent(properties::REPLY_TO).filter(|_| !is_reply), group.as_slice());
        }
        let cancelled = encoded.cancels.then(|| recall::timer_named_by(&send, config)).transpose()?;
        let timer = encoded.due.zip(encoded.unique_key.clone());
        let recall = timer.filter(|_| names::group_of_topic(send.topic).is_none()).map(|(due, key)| {
            let (broker_name, unique_key) = (config.broker_name.clone(), batch.buffers.keys[key].into());
            Box::new(RecallHandle { topic: send.topic.into(), broker_name, due, unique_key, log_offset: None })
        });
        let sent = Sent {
            topic,
            kind: encoded.kind,
            messages: encoded.later_records.len() + 1,
            bytes: batch.buffers.records.len() - start,
            dead_letter_of: is_dead_letter.then(|| dead_letter_origin(&self.log.reader, send.topic, send.properties)),
        };
        let (staged, backlog) = (Staged { queue_id, store_host, encoded, sent, recall }, backlog.map(|(it, _)| it));
        if is_new || cancelled.is_some() {
            return Ok(Some(Box::new(Unready { staged, backlog, cancelled, is_new_topic: is_new })));
        }
        add(caller, staged, backlog, batch);
        Ok(None)
    }

    /// Where a consumer's own retry must go instead, if it has had its last. Consumers send these when a send-back
    /// fails, and orderly ones when they give up.
    fn dead_letter_topic(&self, send: &Message) -> Result<Option<String>> {
        let Some(name) = send.topic.strip_prefix(names::RETRY_PREFIX) else { return Ok(None) };
        let group = catalog::group(&self.config, &self.log.reader.catalog(), name)?;
        let limit = catalog::max_retries(&group, send.max_reconsume_times);
        let is_orderly = || self.groups.read(|roster| roster.holds_locks(name));
        let is_exhausted = send.reconsume_times > limit || (send.reconsume_times == limit && is_orderly());
        Ok(is_exhausted.then(|| names::dead_letter_topic(name)))
    }
}

#[inline(always)]
fn add(caller: Caller, staged: Staged, backlog: Option<Arc<Backlog>>, batch: &mut Batch) {
    backlog.inspect(|backlog| backlog.add(staged.sent.bytes));
    caller.charge(Direction::Send, staged.sent.messages, staged.sent.bytes);
    batch.push(staged, caller.principal.user());
}

fn demand_rights(caller: Caller, send: &Message) -> Result<()> {
    caller.demand(Right::Publish(send.topic))?;
    if names::group_of_topic(send.topic).is_none() {
        return Ok(());
    }
    // A consumer takes a retry to be from the topic that this property names, so the sender must have had it from
    // there.
    let batch = batch_entries(if send.is_batch { send.body } else { &[] }).flatten().map(|entry| entry.properties);
    let all = batch.chain([send.properties]).flat_map(properties::iter);
    all.filter(|(key, _)| *key == properties::RETRY_TOPIC)
        .try_for_each(|(_, origin)| caller.demand(Right::Subscribe(origin)))
}

fn cancels(send: &Message) -> bool {
    !send.is_batch && properties::get(send.properties, properties::CANCEL_TIMER).is_some()
}

/// The topic that a send creates, if it may.
fn topic_for(config: &BrokerConfig, send: &Message, is_dead_letter: bool) -> Result<TopicConfig> {
    if is_dead_letter || send.topic.starts_with(names::RETRY_PREFIX) {
        return Ok(TopicConfig::new(send.topic, 1));
    }
    if let Some(topic) = catalog::for_first_send(config, send.topic) {
        return Ok(topic);
    }
    let queues = send.create_with_queues.filter(|_| config.auto_create_topic_enable.get());
    let queues = queues.ok_or_else(|| catalog::no_such_topic(send.topic))?;
    Ok(TopicConfig::new(send.topic, queues.min(config.default_topic_queue_nums.get()).max(1)))
}

#[inline]
fn check_type(topic: &TopicConfig, send: &Message) -> Result<()> {
    let Some(kind) = send.message_type.filter(|&kind| !topic.accepts(kind)) else { return Ok(()) };
    let only = topic.message_type().unwrap_or_default().name();
    let message = format!("topic {} takes {only} messages, and this one is {}", topic.topic_name, kind.name());
    Err(Error::new(ErrorKind::WrongMessageType, message))
}

/// Jump consistent hashing (Lamping and Veach), so that more queues take as few message groups as possible from the
/// earlier ones.
fn queue_of_group(group: &str, queues: u32) -> u32 {
    let (mut state, mut queue) = (i64::from(java_hash(0, group)) as u64, 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        match ((u64::from(queue) + 1) << 31) / ((state >> 33) + 1) {
            next if next < queues.into() => queue = next as u32,
            _ => return queue,
        }
    }
}

fn choose_queue(config: &BrokerConfig, topic: &TopicConfig, send: &Message) -> Result<u32> {
    if config.broker_permission & topic.perm & perm::WRITE == 0 || topic.write_queue_nums == 0 {
        let message = format!("topic {} is not writable on {}", topic.topic_name, config.broker_name);
        return Err(Error::new(ErrorKind::Forbidden, message));
    }
    let Some(queue_id) = send.queue_id else {
        let queues = topic.write_queue_nums;
        return Ok(send.message_group.map_or_else(|| fastrand::u32(..queues), |group| queue_of_group(group, queues)));
    };
    // A client's route can be 30 s old, so a queue that is only read any more still takes its sends.
    catalog::check_queue(topic, queue_id, topic.write_queue_nums.max(topic.read_queue_nums))?;
    Ok(queue_id)
}
