//! Turns a message into the records that the log will hold.

use std::net::SocketAddr;
use std::ops::Range;

use gantry_config::BrokerConfig;
use gantry_model::names::DEFAULT_REGION;
use gantry_model::record::{Draft, Record, batch_entries, properties, sys_flag, tag_code};
use gantry_model::settings::MessageType;
use gantry_model::{names, now_millis};
use gantry_store::PendingQueue;

use super::limits;
use crate::message::{Message, OF_ONE_RECORD, Rewrite, owner, timing};
use crate::{Error, ErrorKind, Result};

/// The reply lists every message's id, and must fit a frame's header.
const MAX_BATCH_MESSAGES: usize = 100_000;

/// What the broker adds to each message.
pub struct Envelope<'a> {
    pub config: &'a BrokerConfig,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub queue_id: u32,
    /// A dead letter is stored at once, whatever delay it asks for.
    pub is_dead_letter: bool,
    /// Who signed the request, on a broker that has users.
    pub user: Option<&'a str>,
    /// Of the log.
    pub file_size: u64,
}

#[derive(Debug, Default)]
pub struct Encoded {
    /// Where in [`Buffers::keys`] the producer's id for a single message is.
    pub unique_key: Option<Range<usize>>,
    /// Where each record after the first starts, counted from the first.
    pub later_records: Vec<u64>,
    /// The broker may have to call the producer: to check a transaction, or with a reply.
    pub expects_a_call: bool,
    pub kind: MessageType,
    /// When a delayed message is to be delivered.
    pub due: Option<i64>,
    /// It names a timer to cancel, and no consumer gets it.
    pub cancels: bool,
    /// If it is one message that goes straight to its queue.
    pub plain_tag_code: Option<i64>,
}

/// Shared by the sends of one round, so that none allocates.
#[derive(Default)]
pub struct Buffers {
    pub records: Vec<u8>,
    pub keys: String,
    /// Those of the message in hand.
    properties: String,
}

/// Appends the request's records to `out`. After an error, `out` may hold some of them.
pub fn encode(send: &Message, envelope: &Envelope, out: &mut Buffers) -> Result<Encoded> {
    let (body, limit) = (send.body, envelope.config.max_message_size);
    if body.len() > limit {
        return Err(Error::illegal(format!("the body has {} bytes, and maxMessageSize is {limit}", body.len())));
    }
    if send.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
        return Err(Error::new(ErrorKind::Unsupported, "inner batches are not supported"));
    }
    if !send.is_batch {
        return encode_single(send, body, envelope, out);
    }
    let Buffers { records: out, properties: text, .. } = out;
    let (start, mut starts, is_retry) = (out.len(), Vec::new(), is_retry(send));
    for entry in batch_entries(body).take(MAX_BATCH_MESSAGES + 1) {
        let entry =
            entry.map_err(|_| Error::illegal(format!("message {} of the batch is malformed", starts.len() + 1)))?;
        let stored = Properties::of(entry.properties, is_retry, envelope, text)?;
        if stored.cancels || stored.may_wait && waiting(entry.properties, envelope)?.is_some() {
            return Err(Error::illegal("a batch cannot hold delayed or transactional messages"));
        }
        limits::check(
            if is_retry { limits::MessagePath::Retry } else { limits::MessagePath::Direct },
            text,
            entry.body.len(),
            envelope.file_size,
        )?;
        starts.push((out.len() - start) as u64);
        Draft { flag: entry.flag, ..draft(send, entry.body, text, envelope) }.encode(out)?;
    }
    if !(1..=MAX_BATCH_MESSAGES).contains(&starts.len()) {
        return Err(Error::illegal(format!("a batch has 1 to {MAX_BATCH_MESSAGES} messages")));
    }
    starts.remove(0);
    Ok(Encoded { later_records: starts, ..Encoded::default() })
}

fn encode_single(send: &Message, body: &[u8], envelope: &Envelope, out: &mut Buffers) -> Result<Encoded> {
    let Buffers { records: out, keys, properties: text } = out;
    let is_retry = is_retry(send);
    let Properties { unique_key, may_wait, expects_a_call, mut kind, cancels, tag_code } =
        Properties::of(send.properties, is_retry, envelope, text)?;
    let draft = draft(send, body, text, envelope);
    let wait = if may_wait && !cancels { waiting(send.properties, envelope)? } else { None };
    let path = match wait {
        None | Some((PendingQueue::Timers, _)) if is_retry => limits::MessagePath::Retry,
        None => limits::MessagePath::Direct,
        Some(_) => limits::MessagePath::Waiting,
    };
    limits::check(path, text, body.len(), envelope.file_size)?;
    match wait {
        // No queue lists a record with this flag.
        None if cancels => {
            _ = Draft { sys_flag: draft.sys_flag | sys_flag::TRANSACTION_ROLLBACK, ..draft }.encode(out)?
        }
        None => _ = draft.encode(out)?,
        Some((pending_queue, due)) => {
            kind = if pending_queue == PendingQueue::Timers { MessageType::Delay } else { MessageType::Transaction };
            let mut plain = Vec::new();
            draft.encode(&mut plain)?;
            let plain = Record::parse(&plain)?;
            let mut entry = Rewrite::of(&plain).deferred(pending_queue, due);
            if let (PendingQueue::Transactions, Some(user)) = (pending_queue, envelope.user) {
                entry = owner::assign(entry, user);
            }
            out.extend(entry.encode()?);
        }
    }
    keys.push_str(&text[unique_key.clone()]);
    Ok(Encoded {
        unique_key: Some(keys.len() - unique_key.len()..keys.len()),
        later_records: Vec::new(),
        expects_a_call,
        kind,
        due: wait.filter(|_| kind == MessageType::Delay).map(|(_, due)| due),
        cancels,
        plain_tag_code: (wait.is_none() && !cancels).then_some(tag_code),
    })
}

fn is_retry(send: &Message) -> bool {
    names::group_of_topic(send.topic).is_some()
}

fn draft<'a>(send: &Message<'a>, body: &'a [u8], properties: &'a str, envelope: &Envelope) -> Draft<'a> {
    Draft {
        topic: send.topic,
        queue_id: envelope.queue_id,
        flag: send.flag,
        sys_flag: send.sys_flag & !sys_flag::TRANSACTION_MASK,
        born_timestamp: send.born_timestamp,
        born_host: envelope.born_host,
        store_host: envelope.store_host,
        reconsume_times: send.reconsume_times,
        prepared_offset: 0,
        body,
        properties,
    }
}

/// The pending queue on which the message must wait, if any, and until when.
fn waiting(sent: &str, envelope: &Envelope) -> Result<Option<(PendingQueue, i64)>> {
    let (settings, now) = (&envelope.config.delivery, now_millis());
    let due = timing::due(sent, settings, now)?;
    if !properties::get(sent, properties::TRANSACTION).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(due.map(|due| (PendingQueue::Timers, due)));
    }
    if settings.reject_transaction_message {
        return Err(Error::new(ErrorKind::Forbidden, "rejectTransactionMessage is set on this broker"));
    }
    if properties::get(sent, properties::PRODUCER_GROUP).is_none() {
        return Err(Error::illegal(format!(
            "a transactional message needs the property {}",
            properties::PRODUCER_GROUP
        )));
    }
    Ok(Some((PendingQueue::Transactions, timing::first_check(sent, settings, now)?)))
}

/// What one pass over a message's properties shows.
struct Properties {
    /// Its place among those to store.
    unique_key: Range<usize>,
    may_wait: bool,
    expects_a_call: bool,
    kind: MessageType,
    cancels: bool,
    tag_code: i64,
}

impl Properties {
    /// Leaves those to store in `text`.
    fn of(sent: &str, is_retry: bool, envelope: &Envelope, text: &mut String) -> Result<Self> {
        let cluster = &envelope.config.broker_cluster_name;
        text.clear();
        text.reserve(sent.len() + cluster.len() + 96);
        let next_value = |text: &String, key: &str, value: &str| {
            text.len() + key.len() + 1..text.len() + key.len() + 1 + value.len()
        };
        let (mut unique_key, mut may_wait, mut expects_a_call, mut kind) = (None, false, false, MessageType::Normal);
        let (mut cancels, mut tag) = (false, None);
        for (key, value) in properties::iter(sent) {
            match key {
                properties::UNIQUE_KEY => unique_key = Some(next_value(text, key, value)),
                properties::TAGS => tag = tag.or(Some(value)),
                // A message that is sent on still carries those of the record that it came from.
                properties::CLUSTER | properties::REGION => continue,
                _ if OF_ONE_RECORD.contains(&key) => continue,
                _ if is_retry && limits::OF_ONE_DELIVERY.contains(&key) => continue,
                properties::DELAY_LEVEL | properties::TRANSACTION => may_wait = true,
                properties::PRODUCER_GROUP | properties::REPLY_TO => expects_a_call = true,
                properties::SHARDING_KEY => kind = MessageType::Fifo,
                properties::CANCEL_TIMER => cancels = true,
                _ => may_wait |= properties::TIMERS.contains(&key),
            }
            properties::push(text, key, value);
        }
        let unique_key = unique_key.unwrap_or_else(|| {
            let invented = format!("{:032X}", fastrand::u128(..));
            let place = next_value(text, properties::UNIQUE_KEY, &invented);
            properties::push(text, properties::UNIQUE_KEY, &invented);
            place
        });
        properties::push(text, properties::CLUSTER, cluster);
        properties::push(text, properties::REGION, DEFAULT_REGION);
        let (may_wait, tag_code) = (may_wait && !envelope.is_dead_letter, tag.map_or(0, tag_code));
        Ok(Self { unique_key, may_wait, expects_a_call, kind, cancels, tag_code })
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::record::{BatchEntry, records};

    use super::*;

    fn message(properties: &str) -> Message<'_> {
        Message { topic: "t", properties, ..Message::default() }
    }

    fn encoded(send: &Message, body: &[u8]) -> Result<(Encoded, Buffers)> {
        let (config, host) = (BrokerConfig::default(), "127.0.0.1:1".parse().unwrap());
        let mut out = Buffers::default();
        let envelope = Envelope {
            config: &config,
            born_host: host,
            store_host: host,
            queue_id: 0,
            is_dead_letter: false,
            user: None,
            file_size: 1 << 30,
        };
        Ok((encode(&Message { body, ..*send }, &envelope, &mut out)?, out))
    }

    #[test]
    fn a_forwarded_message_loses_its_old_checksum_and_cluster() {
        let sent = "__CRC32#\u{1}1\u{2}CLUSTER\u{1}old\u{2}UNIQ_KEY\u{1}K\u{2}DELAY\u{1}0";
        let (receipt, Buffers { records: bytes, keys, .. }) = encoded(&message(sent), b"x").unwrap();
        let stored: Vec<_> = properties::iter(Record::parse(&bytes).unwrap().properties).collect();
        assert_eq!(
            stored,
            [("UNIQ_KEY", "K"), ("DELAY", "0"), ("CLUSTER", "DefaultCluster"), ("MSG_REGION", DEFAULT_REGION)]
        );
        assert_eq!(&keys[receipt.unique_key.unwrap()], "K");
    }

    #[test]
    fn a_batch_becomes_one_record_for_each_message() {
        let mut body = Vec::new();
        [&b"a"[..], b"bb"].iter().for_each(|text| BatchEntry { flag: 0, body: text, properties: "" }.encode(&mut body));
        let send = Message { is_batch: true, ..message("") };
        let (receipt, Buffers { records: bytes, .. }) = encoded(&send, &body).unwrap();
        let stored: Vec<_> = records(&bytes).map(Result::unwrap).collect();
        assert_eq!((stored[1].body, receipt.later_records), (&b"bb"[..], vec![stored[0].bytes.len() as u64]));
        assert_eq!(encoded(&send, &body[..30]).map(drop).unwrap_err().message, "message 2 of the batch is malformed");
        assert_eq!(encoded(&send, b"").map(drop).unwrap_err().kind, ErrorKind::IllegalMessage);
    }

    #[test]
    fn a_message_that_must_wait_goes_to_its_pending_queue() {
        let topic_of = |sent| {
            let (_, bytes) = encoded(&message(sent), b"x")?;
            Ok::<_, Error>(PendingQueue::of_topic(Record::parse(&bytes.records).unwrap().topic))
        };
        assert_eq!(topic_of("DELAY\u{1}3"), Ok(Some(PendingQueue::Timers)));
        assert_eq!(topic_of("TIMER_DELAY_SEC\u{1}5"), Ok(Some(PendingQueue::Timers)));
        assert_eq!(topic_of("TIMER_DELIVER_MS\u{1}5"), Ok(None));
        assert_eq!(
            topic_of("DELAY\u{1}3\u{2}TRAN_MSG\u{1}true\u{2}PGROUP\u{1}g"),
            Ok(Some(PendingQueue::Transactions))
        );
        assert!(topic_of("TRAN_MSG\u{1}true").unwrap_err().message.contains("PGROUP"));
    }
}
