//! A stored message, with its body unpacked.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use gantry_model::record::{Record, properties};
use gantry_protocol::compression::inflate;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

const MAX_INFLATED_BYTES: usize = 64 << 20;
/// Where Gantry's brokers keep delayed and half messages, and the property that says until when.
pub(crate) const TIMER_TOPIC: &str = "rmq_sys_gantry_timer";
pub(crate) const HALF_TOPIC: &str = "rmq_sys_gantry_half";
const DUE: &str = "__DUE";

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageView<'a> {
    pub topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_name: Option<&'a str>,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub msg_id: String,
    pub offset_msg_id: String,
    pub store_timestamp: i64,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    pub properties: BTreeMap<&'a str, &'a str>,
    /// The codec of a body that could not be unpacked, and is shown as stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<&'static str>,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Serialize, schemars::JsonSchema)]
pub enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "bodyBase64")]
    Binary(String),
}

impl<'a> MessageView<'a> {
    pub fn new(record: &Record<'a>, broker_name: Option<&'a str>) -> Self {
        let unpacked = inflate(record.sys_flag, record.body, MAX_INFLATED_BYTES);
        let bytes = unpacked.as_deref().unwrap_or(record.body);
        Self {
            topic: record.topic,
            broker_name,
            queue_id: record.queue_id,
            queue_offset: record.queue_offset.0,
            msg_id: id_of(record),
            offset_msg_id: record.id().to_string(),
            store_timestamp: record.store_timestamp,
            born_timestamp: record.born_timestamp,
            born_host: record.born_host,
            reconsume_times: record.reconsume_times,
            properties: properties::iter(record.properties).filter(|(key, _)| *key != properties::CHECKSUM).collect(),
            body: match str::from_utf8(bytes) {
                Ok(text) if unpacked.is_ok() => Body::Text(text.to_owned()),
                _ => Body::Binary(BASE64_STANDARD.encode(bytes)),
            },
            compression: unpacked.err(),
        }
    }
}

/// A record that owns its bytes. It is serialised as its [`MessageView`].
#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub broker_name: String,
    bytes: Bytes,
}

impl StoredMessage {
    pub fn new(broker_name: &str, record: &Record) -> Self {
        Self { broker_name: broker_name.into(), bytes: Bytes::copy_from_slice(record.bytes) }
    }

    pub fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("these bytes have been parsed before")
    }

    pub fn view(&self) -> MessageView<'_> {
        MessageView::new(&self.record(), Some(&self.broker_name))
    }

    /// In bytes, as stored.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl Serialize for StoredMessage {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.view().serialize(output)
    }
}

impl JsonSchema for StoredMessage {
    fn schema_name() -> Cow<'static, str> {
        MessageView::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        MessageView::json_schema(generator)
    }
}

/// `None` unless the record is a timer or a half message.
pub(crate) fn due_of(record: &Record) -> Option<i64> {
    record.property(DUE).filter(|_| [TIMER_TOPIC, HALF_TOPIC].contains(&record.topic))?.parse().ok()
}

/// The topic that the record is in, or on its way to.
pub(crate) fn real_topic<'a>(record: &Record<'a>) -> &'a str {
    due_of(record).and(record.property(properties::REAL_TOPIC)).unwrap_or(record.topic)
}

/// The id that the message's producer was given.
pub(crate) fn id_of(record: &Record) -> String {
    record.property(properties::UNIQUE_KEY).map_or_else(|| record.id().to_string(), str::to_owned)
}
