//! Reads records.

use std::net::{IpAddr, SocketAddr};

use bytes::Buf;

use super::{
    CHECKSUM_BYTES, LONG_TOPIC_MAGIC, MAGIC, MIN_RECORD_BYTES, MessageId, RecordError, checksum_property, masked_crc,
    properties, queue_of, sys_flag, tag_code,
};
use crate::{LogOffset, QueueOffset};

/// A record's fields, borrowed from its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The whole record.
    pub bytes: &'a [u8],
    pub body_crc: u32,
    pub queue_id: u32,
    pub flag: i32,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_timestamp: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: u64,
    pub body: &'a [u8],
    pub topic: &'a str,
    pub properties: &'a str,
}

impl<'a> Record<'a> {
    /// The `prepared_offset` of a placeholder. No client can set it.
    pub const PLACEHOLDER: u64 = u64::MAX;

    /// Reads the record at the start of `input`, sealed or not. It checks the structure, and no checksum.
    pub fn parse(input: &'a [u8]) -> Result<Self, RecordError> {
        let mut prefix = input.get(..8).ok_or(RecordError::Truncated)?;
        let (size, magic) = (prefix.get_u32(), prefix.get_u32());
        if magic != MAGIC && magic != LONG_TOPIC_MAGIC {
            return Err(RecordError::Magic(magic));
        }
        let bytes = input.get(..size as usize).ok_or(RecordError::Truncated)?;
        Self::parse_fields(bytes, magic).ok_or(RecordError::Malformed)
    }

    fn parse_fields(bytes: &'a [u8], magic: u32) -> Option<Self> {
        let mut rest = bytes.get(8..)?;
        let mut head = rest.split_off(..40)?;
        let (body_crc, queue_id, flag) = (head.get_u32(), head.get_u32(), head.get_i32());
        let (queue_offset, log_offset) = (head.get_u64(), head.get_u64());
        let (sys_flag, born_timestamp) = (head.get_i32(), head.get_i64());
        let born_host = take_host(&mut rest, sys_flag & sys_flag::BORN_HOST_V6 != 0)?;
        let store_timestamp = rest.try_get_i64().ok()?;
        let store_host = take_host(&mut rest, sys_flag & sys_flag::STORE_HOST_V6 != 0)?;
        let (reconsume_times, prepared_offset) = (rest.try_get_i32().ok()?, rest.try_get_u64().ok()?);
        let body = take_sized(&mut rest, 4)?;
        let topic = str::from_utf8(take_sized(&mut rest, if magic == MAGIC { 1 } else { 2 })?).ok()?;
        let properties = str::from_utf8(take_sized(&mut rest, 2)?).ok()?;
        rest.is_empty().then_some(Self {
            bytes,
            body_crc,
            queue_id,
            flag,
            queue_offset: QueueOffset(queue_offset),
            log_offset: LogOffset(log_offset),
            sys_flag,
            born_timestamp,
            born_host,
            store_timestamp,
            store_host,
            reconsume_times,
            prepared_offset,
            body,
            topic,
            properties,
        })
    }

    /// Checks the checksum that [`super::seal`] wrote, which covers every other byte.
    pub fn verify(&self) -> Result<(), RecordError> {
        let (covered, checksum) = self.bytes.split_at(self.bytes.len().saturating_sub(CHECKSUM_BYTES));
        if checksum == checksum_property(covered) { Ok(()) } else { Err(RecordError::Checksum) }
    }

    /// Checks the body alone, which is all that Apache's broker protects by default.
    pub fn verify_body(&self) -> Result<(), RecordError> {
        if masked_crc(self.body) == self.body_crc { Ok(()) } else { Err(RecordError::Checksum) }
    }

    #[inline]
    pub fn property(&self, key: &str) -> Option<&'a str> {
        properties::get(self.properties, key)
    }

    pub fn tag_code(&self) -> i64 {
        self.property(properties::TAGS).map_or(0, tag_code)
    }

    /// Whether it only stands for a message that a repair gave up.
    pub fn is_placeholder(&self) -> bool {
        self.prepared_offset == Self::PLACEHOLDER
    }

    /// Whether a consume queue lists this record. Prepared and rolled-back ones are in none.
    #[inline]
    pub fn is_queued(&self) -> bool {
        self.sys_flag & sys_flag::TRANSACTION_PREPARED == 0
    }

    pub fn id(&self) -> MessageId {
        MessageId { store_host: self.store_host, log_offset: self.log_offset }
    }
}

/// Whether `bytes` are exactly one undamaged record, sealed for this place. It is quicker than a parse, but says no to a
/// record that has only its body's checksum.
pub fn is_sealed_at(bytes: &[u8], queue: (&str, u32), queue_offset: QueueOffset, log_offset: LogOffset) -> bool {
    if bytes.len() < MIN_RECORD_BYTES {
        return false;
    }
    let ((covered, checksum), mut place) = (bytes.split_at(bytes.len() - CHECKSUM_BYTES), &bytes[20..36]);
    (place.get_u64(), place.get_u64()) == (queue_offset.0, log_offset.0)
        && queue_of(bytes) == Some(queue)
        // So that an inherited record, whose body the caller checks next, is not summed twice.
        && checksum.starts_with(properties::CHECKSUM.as_bytes())
        && checksum == checksum_property(covered)
}

/// The records that lie end to end in `input`. It ends after the first error.
pub fn records(mut input: &[u8]) -> impl Iterator<Item = Result<Record<'_>, RecordError>> {
    std::iter::from_fn(move || {
        let record = (!input.is_empty()).then(|| Record::parse(input))?;
        input = record.as_ref().map_or(&[], |record| &input[record.bytes.len()..]);
        Some(record)
    })
}

#[inline]
pub(super) fn take_sized<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..length_bytes)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    input.split_off(..length)
}

#[inline]
pub(super) fn take_host(input: &mut &[u8], v6: bool) -> Option<SocketAddr> {
    let ip = match v6 {
        true => IpAddr::V6(input.try_get_u128().ok()?.into()),
        false => IpAddr::V4(input.try_get_u32().ok()?.into()),
    };
    Some(SocketAddr::new(ip, input.try_get_u32().ok()? as u16))
}
