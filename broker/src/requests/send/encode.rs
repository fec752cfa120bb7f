//! Turns a send request into the records that the log will hold.

use std::net::SocketAddr;
use std::ops::Range;

use gantry_config::BrokerConfig;
use gantry_model::names::DEFAULT_REGION;
use gantry_model::record::{Draft, Record, RecordError, batch_entries, properties, sys_flag};
use gantry_model::{names, now_millis};
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::SendMessage;
use gantry_store::PendingQueue;

use super::room::{self, Path};
use crate::agenda::{owner, timing};
use crate::metrics::Kind;
use crate::rewrite::{OF_ONE_RECORD, Rewrite};

/// The property by which Apache's metrics know an ordered message.
const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The reply lists every message's id, and must fit a frame's header.
const MAX_BATCH_MESSAGES: usize = 100_000;

/// What the broker adds to each message.
pub struct Origin<'a> {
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
    pub kind: Kind,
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
pub fn encode(send: &SendMessage, body: &[u8], origin: &Origin, out: &mut Buffers) -> Result<Encoded, Refusal> {
    let limit = origin.config.max_message_size;
    if body.len() > limit {
        return Err(illegal(format!("the body has {} bytes, and maxMessageSize is {limit}", body.len())));
    }
    if send.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
        return Err(unsupported("inner batches"));
    }
    if !send.batch {
        return encode_single(send, body, origin, out);
    }
    let Buffers { records: out, properties: text, .. } = out;
    let (start, mut starts, is_retry) = (out.len(), Vec::new(), is_retry(send));
    for entry in batch_entries(body).take(MAX_BATCH_MESSAGES + 1) {
        let entry = entry.map_err(|_| illegal(format!("message {} of the batch is malformed", starts.len() + 1)))?;
        let stored = Properties::of(entry.properties, is_retry, origin, text)?;
        if stored.may_wait && waiting(entry.properties, origin)?.is_some() {
            return Err(illegal("a batch cannot hold delayed or transactional messages".into()));
        }
        room::check(if is_retry { Path::Retry } else { Path::Direct }, text, entry.body.len(), origin.file_size)?;
        starts.push((out.len() - start) as u64);
        Draft { flag: entry.flag, ..draft(send, entry.body, text, origin) }.encode(out).map_err(unfit)?;
    }
    if !(1..=MAX_BATCH_MESSAGES).contains(&starts.len()) {
        return Err(illegal(format!("a batch has 1 to {MAX_BATCH_MESSAGES} messages")));
    }
    starts.remove(0);
    Ok(Encoded { later_records: starts, ..Encoded::default() })
}

fn encode_single(send: &SendMessage, body: &[u8], origin: &Origin, out: &mut Buffers) -> Result<Encoded, Refusal> {
    let Buffers { records: out, keys, properties: text } = out;
    let is_retry = is_retry(send);
    let Properties { unique_key, may_wait, expects_a_call, mut kind } =
        Properties::of(send.properties, is_retry, origin, text)?;
    let draft = draft(send, body, text, origin);
    let wait = if may_wait { waiting(send.properties, origin)? } else { None };
    let path = match wait {
        None | Some((PendingQueue::Timers, _)) if is_retry => Path::Retry,
        None => Path::Direct,
        Some(_) => Path::Waiting,
    };
    room::check(path, text, body.len(), origin.file_size)?;
    match wait {
        None => _ = draft.encode(out).map_err(unfit)?,
        Some((agenda, due)) => {
            kind = if agenda == PendingQueue::Timers { Kind::Delay } else { Kind::Transaction };
            let mut plain = Vec::new();
            draft.encode(&mut plain).map_err(unfit)?;
            let plain = Record::parse(&plain).map_err(unfit)?;
            let mut entry = Rewrite::of(&plain).deferred(agenda, due);
            if let (PendingQueue::Transactions, Some(user)) = (agenda, origin.user) {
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
    })
}

fn is_retry(send: &SendMessage) -> bool {
    names::group_of_topic(send.topic).is_some()
}

fn draft<'a>(send: &SendMessage<'a>, body: &'a [u8], properties: &'a str, origin: &Origin) -> Draft<'a> {
    Draft {
        topic: send.topic,
        queue_id: origin.queue_id,
        flag: send.flag,
        sys_flag: send.sys_flag & !sys_flag::TRANSACTION_MASK,
        born_timestamp: send.born_timestamp,
        born_host: origin.born_host,
        store_host: origin.store_host,
        reconsume_times: send.reconsume_times,
        prepared_offset: 0,
        body,
        properties,
    }
}

/// The agenda on which the message must wait, if any, and until when.
fn waiting(sent: &str, origin: &Origin) -> Result<Option<(PendingQueue, i64)>, Refusal> {
    let (settings, now) = (&origin.config.delivery, now_millis());
    let due = timing::due(sent, settings, now)?;
    if !properties::get(sent, properties::TRANSACTION).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(due.map(|due| (PendingQueue::Timers, due)));
    }
    if settings.reject_transaction_message {
        return Err(Refusal::new(response::NO_PERMISSION, "rejectTransactionMessage is set on this broker"));
    }
    if properties::get(sent, properties::PRODUCER_GROUP).is_none() {
        return Err(illegal(format!("a transactional message needs the property {}", properties::PRODUCER_GROUP)));
    }
    Ok(Some((PendingQueue::Transactions, timing::first_check(sent, settings, now)?)))
}

/// What one pass over a message's properties shows.
struct Properties {
    /// Its place among those to store.
    unique_key: Range<usize>,
    may_wait: bool,
    expects_a_call: bool,
    kind: Kind,
}

impl Properties {
    /// Leaves those to store in `text`.
    fn of(sent: &str, is_retry: bool, origin: &Origin, text: &mut String) -> Result<Self, Refusal> {
        let cluster = &origin.config.broker_cluster_name;
        text.clear();
        text.reserve(sent.len() + cluster.len() + 96);
        let next_value = |text: &String, key: &str, value: &str| {
            text.len() + key.len() + 1..text.len() + key.len() + 1 + value.len()
        };
        let (mut unique_key, mut may_wait, mut expects_a_call, mut kind) = (None, false, false, Kind::Normal);
        for (key, value) in properties::iter(sent) {
            match key {
                properties::UNIQUE_KEY => unique_key = Some(next_value(text, key, value)),
                // A message that is sent on still carries those of the record that it came from.
                properties::CLUSTER | properties::REGION => continue,
                _ if OF_ONE_RECORD.contains(&key) => continue,
                _ if is_retry && room::OF_ONE_DELIVERY.contains(&key) => continue,
                properties::DELAY_LEVEL | properties::TRANSACTION => may_wait = true,
                properties::PRODUCER_GROUP | properties::REPLY_TO => expects_a_call = true,
                SHARDING_KEY => kind = Kind::Fifo,
                properties::CANCEL_TIMER => return Err(unsupported("cancellations of timers")),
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
        Ok(Self { unique_key, may_wait: may_wait && !origin.is_dead_letter, expects_a_call, kind })
    }
}

fn unfit(error: RecordError) -> Refusal {
    illegal(error.to_string())
}

pub(super) fn illegal(remark: String) -> Refusal {
    Refusal::new(response::MESSAGE_ILLEGAL, remark)
}

fn unsupported(what: &str) -> Refusal {
    Refusal::new(response::NOT_SUPPORTED, format!("{what} are not supported"))
}

#[cfg(test)]
mod tests {
    use gantry_model::record::{BatchEntry, records};

    use super::*;

    fn encoded(send: &SendMessage, body: &[u8]) -> Result<(Encoded, Buffers), Refusal> {
        let (config, host) = (BrokerConfig::default(), "127.0.0.1:1".parse().unwrap());
        let mut out = Buffers::default();
        let origin = Origin {
            config: &config,
            born_host: host,
            store_host: host,
            queue_id: 0,
            is_dead_letter: false,
            user: None,
            file_size: 1 << 30,
        };
        Ok((encode(send, body, &origin, &mut out)?, out))
    }

    #[test]
    fn a_forwarded_message_loses_its_old_checksum_and_cluster() {
        let sent = "__CRC32#\u{1}1\u{2}CLUSTER\u{1}old\u{2}UNIQ_KEY\u{1}K\u{2}DELAY\u{1}0";
        let (receipt, Buffers { records: bytes, keys, .. }) = encoded(&SendMessage::new("t", 0, sent), b"x").unwrap();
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
        let send = SendMessage { batch: true, ..SendMessage::new("t", 0, "") };
        let (receipt, Buffers { records: bytes, .. }) = encoded(&send, &body).unwrap();
        let stored: Vec<_> = records(&bytes).map(Result::unwrap).collect();
        assert_eq!((stored[1].body, receipt.later_records), (&b"bb"[..], vec![stored[0].bytes.len() as u64]));
        assert_eq!(encoded(&send, &body[..30]).map(drop).unwrap_err().remark, "message 2 of the batch is malformed");
        assert_eq!(encoded(&send, b"").map(drop).unwrap_err().code, response::MESSAGE_ILLEGAL);
    }

    #[test]
    fn a_message_that_must_wait_goes_to_its_agenda() {
        let topic_of = |sent| {
            let (_, bytes) = encoded(&SendMessage::new("t", 0, sent), b"x")?;
            Ok::<_, Refusal>(PendingQueue::of_topic(Record::parse(&bytes.records).unwrap().topic))
        };
        assert_eq!(topic_of("DELAY\u{1}3"), Ok(Some(PendingQueue::Timers)));
        assert_eq!(topic_of("TIMER_DELAY_SEC\u{1}5"), Ok(Some(PendingQueue::Timers)));
        assert_eq!(topic_of("TIMER_DELIVER_MS\u{1}5"), Ok(None));
        assert_eq!(
            topic_of("DELAY\u{1}3\u{2}TRAN_MSG\u{1}true\u{2}PGROUP\u{1}g"),
            Ok(Some(PendingQueue::Transactions))
        );
        assert!(topic_of("TRAN_MSG\u{1}true").unwrap_err().remark.contains("PGROUP"));
    }
}
