//! A stored message, as commands show it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::ZlibDecoder;
use gantry_model::record::{Record, properties, sys_flag};
use serde::Serialize;

use crate::output::printable;

const MAX_INFLATED_BYTES: u64 = 64 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    pub topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_name: Option<&'a str>,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub msg_id: String,
    offset_msg_id: String,
    pub store_timestamp: i64,
    born_timestamp: i64,
    born_host: SocketAddr,
    reconsume_times: i32,
    properties: BTreeMap<&'a str, &'a str>,
    /// The codec of a body that could not be unpacked, and is shown as stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    compression: Option<&'static str>,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "bodyBase64")]
    Binary(String),
}

impl<'a> Message<'a> {
    pub fn new(record: &Record<'a>, broker_name: Option<&'a str>) -> Self {
        let unpacked = unpack(record.sys_flag, record.body);
        let bytes = unpacked.as_deref().unwrap_or(record.body);
        Self {
            topic: record.topic,
            broker_name,
            queue_id: record.queue_id,
            queue_offset: record.queue_offset,
            msg_id: record.property(properties::UNIQUE_KEY).map_or_else(|| record.id().to_string(), str::to_owned),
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

    pub fn tag(&self) -> String {
        self.properties.get(properties::TAGS).map_or_else(|| "-".to_owned(), |tag| printable(tag))
    }

    /// All but the body, each part under its name.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let named = [properties::TAGS, properties::KEYS, properties::UNIQUE_KEY];
        let [tag, keys, _] = named.map(|key| self.properties.get(key).copied().unwrap_or_default().to_owned());
        let others = self.properties.iter().filter(|(key, _)| !named.contains(key));
        let (broker, queue, offset) = (self.broker_name.unwrap_or_default(), self.queue_id, self.queue_offset);
        vec![
            ("Id", self.msg_id.clone()),
            ("Offset id", self.offset_msg_id.clone()),
            ("Place", format!("{} on {broker}, queue {queue}, offset {offset}", self.topic)),
            ("Sent", format!("{} from {}", time_text(self.born_timestamp), self.born_host)),
            ("Stored", time_text(self.store_timestamp)),
            ("Retries", self.reconsume_times.to_string()),
            ("Tag", tag),
            ("Keys", keys),
            ("Properties", others.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")),
        ]
    }

    /// The body, on one line.
    pub fn body(&self) -> String {
        match (&self.body, self.compression) {
            (Body::Text(text), _) => printable(text),
            (Body::Binary(encoded), None) => format!("(base64) {encoded}"),
            (Body::Binary(encoded), Some(codec)) => format!("({codec}, base64) {encoded}"),
        }
    }
}

pub fn time_text(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Producers compress bodies from 4 KiB up, by default with zlib. Fails with the codec's name.
fn unpack(flags: i32, body: &[u8]) -> Result<Cow<'_, [u8]>, &'static str> {
    if flags & sys_flag::COMPRESSED == 0 {
        return Ok(body.into());
    }
    match (flags >> 8) & 7 {
        1 => Err("lz4"),
        2 => Err("zstd"),
        _ => {
            let mut plain = Vec::new();
            match ZlibDecoder::new(body).take(MAX_INFLATED_BYTES).read_to_end(&mut plain) {
                Ok(length) if (length as u64) < MAX_INFLATED_BYTES => Ok(plain.into()),
                _ => Err("zlib"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::ZlibEncoder;

    use super::*;

    #[test]
    fn zlib_bodies_are_unpacked_and_others_named() {
        let mut packed = Vec::new();
        ZlibEncoder::new(b"hello".as_slice(), Compression::fast()).read_to_end(&mut packed).unwrap();
        assert_eq!(unpack(0x301, &packed).unwrap(), b"hello".as_slice());
        assert_eq!(unpack(0x001, b"hello"), Err("zlib"));
        assert_eq!(unpack(0x101, &packed), Err("lz4"));
    }
}
