//! Writes records.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use super::view::take_sized;
use super::{CHECKSUM_BYTES, MAGIC, RecordError, checksum_property, masked_crc, sys_flag};
use crate::names::MAX_TOPIC_BYTES;
use crate::{LogOffset, QueueOffset};

/// A message that has no place in the log yet.
#[derive(Clone, Debug)]
pub struct Draft<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub flag: i32,
    /// The two IPv6 bits are ignored, and set from the hosts.
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: u64,
    pub body: &'a [u8],
    /// As [`super::properties::push`] writes them, each with its closing separator, and without a checksum.
    pub properties: &'a str,
}

/// What only the log's appender knows about a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub store_timestamp: i64,
}

impl<'a> Draft<'a> {
    /// A message with no properties that `host` both made and stores.
    pub fn new(topic: &'a str, queue_id: u32, body: &'a [u8], host: SocketAddr) -> Self {
        Self {
            topic,
            queue_id,
            flag: 0,
            sys_flag: 0,
            born_timestamp: 0,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: 0,
            body,
            properties: "",
        }
    }

    /// Appends the record to `out`, with room for the checksum, for [`seal`] to finish. Returns its size.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<usize, RecordError> {
        self.write(&[0; CHECKSUM_BYTES], out)
    }

    /// Appends the record as Apache's broker writes it by default, with only the body's checksum.
    pub fn encode_without_checksum(&self, out: &mut Vec<u8>) -> Result<usize, RecordError> {
        self.write(&[], out)
    }

    fn write(&self, trailer: &[u8], out: &mut Vec<u8>) -> Result<usize, RecordError> {
        if self.topic.len() > MAX_TOPIC_BYTES {
            return Err(RecordError::TopicTooLong(self.topic.len()));
        }
        let properties_length = self.properties.len() + trailer.len();
        if properties_length > i16::MAX as usize {
            return Err(RecordError::PropertiesTooLong(properties_length));
        }
        let v6_bit = |host: SocketAddr, bit| if host.ip().to_canonical().is_ipv6() { bit } else { 0 };
        let v6_bits = v6_bit(self.born_host, sys_flag::BORN_HOST_V6) | v6_bit(self.store_host, sys_flag::STORE_HOST_V6);
        let fixed = super::MIN_RECORD_BYTES + 12 * v6_bits.count_ones() as usize;
        let size = fixed + self.body.len() + self.topic.len() + properties_length;

        out.reserve(size);
        out.put_u32(size as u32);
        out.put_u32(MAGIC);
        out.put_u32(masked_crc(self.body));
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_bytes(0, 16); // queue offset and log offset
        out.put_i32(self.sys_flag & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6) | v6_bits);
        out.put_i64(self.born_timestamp);
        put_host(self.born_host, out);
        out.put_i64(0); // store time
        put_host(self.store_host, out);
        out.put_i32(self.reconsume_times);
        out.put_u64(self.prepared_offset);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u8(self.topic.len() as u8);
        out.put_slice(self.topic.as_bytes());
        out.put_u16(properties_length as u16);
        out.put_slice(self.properties.as_bytes());
        out.put_slice(trailer);
        Ok(size)
    }
}

#[inline]
pub(super) fn put_host(host: SocketAddr, out: &mut impl BufMut) {
    match host.ip().to_canonical() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

/// Readdresses a record that is yet to be sealed.
pub fn set_queue_id(record: &mut [u8], queue_id: u32) {
    record[12..16].copy_from_slice(&queue_id.to_be_bytes());
}

/// The topic and the queue id in what [`Draft::encode`] wrote, without the work of a whole parse.
#[inline]
pub fn queue_of(record: &[u8]) -> Option<(&str, u32)> {
    let mut rest = record.get(after_hosts(record) + 12..)?;
    take_sized(&mut rest, 4)?;
    Some((str::from_utf8(take_sized(&mut rest, 1)?).ok()?, u32::from_be_bytes(*record[12..].first_chunk()?)))
}

/// For a copy on its way to a consumer, which does not look at the checksum.
pub fn set_reconsume_times(record: &mut [u8], times: i32) {
    let at = after_hosts(record);
    record[at..at + 4].copy_from_slice(&times.to_be_bytes());
}

#[inline]
fn after_hosts(record: &[u8]) -> usize {
    let v6_hosts = i32::from(record[39]) & (sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6);
    72 + 12 * v6_hosts.count_ones() as usize
}

/// Stamps a record's place into it, then its checksum. `record` must be exactly what one [`Draft::encode`] wrote,
/// or a record that was sealed before.
pub fn seal(record: &mut [u8], placement: Placement) {
    record[20..28].copy_from_slice(&placement.queue_offset.0.to_be_bytes());
    record[28..36].copy_from_slice(&placement.log_offset.0.to_be_bytes());
    let store_time_at = if i32::from(record[39]) & sys_flag::BORN_HOST_V6 == 0 { 56 } else { 68 };
    record[store_time_at..store_time_at + 8].copy_from_slice(&placement.store_timestamp.to_be_bytes());
    let (covered, checksum) = record.split_at_mut(record.len() - CHECKSUM_BYTES);
    checksum.copy_from_slice(&checksum_property(covered));
}
