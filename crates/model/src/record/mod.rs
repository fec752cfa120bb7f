//! The message record, which is the same on disk and in the body of a pull's reply.
//!
//! A [`Draft`] is encoded before its place is known, [`seal`] stamps the place and the checksum, and a [`Record`]
//! reads the result without copying.

mod batch;
mod draft;
mod id;
pub mod properties;
mod view;

pub use batch::{BatchEntry, batch_entries};
pub use draft::{Draft, Placement, queue_of, seal, set_queue_id, set_reconsume_times};
pub use id::MessageId;
pub use view::{Record, is_sealed_at, records};

/// Opens a record whose topic has up to 127 bytes.
pub const MAGIC: u32 = 0xDAA3_20A7;
/// Opens a record with a longer topic. Gantry reads these and writes none.
pub const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
/// Follows the count of bytes left, where a log file has no room for the next record.
pub const END_OF_FILE_MAGIC: u32 = 0xCBD4_3194;
/// A record's size with IPv4 hosts and no body, topic or properties.
pub const MIN_RECORD_BYTES: usize = 91;
/// No record is larger, since each must fit a frame.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// The size of the closing property that holds the whole record's checksum.
pub const CHECKSUM_BYTES: usize = properties::CHECKSUM.len() + 12;

/// The bits of a record's `sys_flag`.
pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const TRANSACTION_MASK: i32 = 0xC;
    pub const TRANSACTION_PREPARED: i32 = 0x4;
    pub const TRANSACTION_COMMIT: i32 = 0x8;
    pub const TRANSACTION_ROLLBACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    pub const INNER_BATCH_MASK: i32 = 0xC0;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is cut short")]
    Truncated,
    #[error("{0:#010x} is not a record's magic number")]
    Magic(u32),
    #[error("the record's parts do not add up to its size")]
    Malformed,
    #[error("the record does not match its checksum")]
    Checksum,
    #[error("a topic has at most 127 bytes, not {0}")]
    TopicTooLong(usize),
    #[error("a message's properties have at most 32767 bytes with those that the broker adds, not {0}")]
    PropertiesTooLong(usize),
}

/// CRC-32 with the top bit cleared, as RocketMQ uses it everywhere.
pub fn masked_crc(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7FFF_FFFF
}

/// What a consume queue holds in place of a tag: Java's string hash, sign-extended.
pub fn tag_code(tag: &str) -> i64 {
    java_hash(0, tag).into()
}

/// Java's hash of a string that goes on with `text` after a beginning whose hash is `hash`.
#[inline]
pub fn java_hash(hash: i32, text: &str) -> i32 {
    let add = |hash: i32, unit: i32| hash.wrapping_mul(31).wrapping_add(unit);
    if !text.is_ascii() {
        return text.encode_utf16().map(i32::from).fold(hash, add);
    }
    // Each step waits for the last, so it pays to take four bytes in one.
    let (fours, rest) = text.as_bytes().as_chunks::<4>();
    let own = |four: &[u8; 4]| four.iter().fold(0, |hash, &byte| add(hash, byte.into()));
    let hash = fours.iter().fold(hash, |hash, four| hash.wrapping_mul(31_i32.pow(4)).wrapping_add(own(four)));
    rest.iter().fold(hash, |hash, &byte| add(hash, byte.into()))
}

/// The checksum property for a record whose other bytes are `covered`: ten decimal digits, the lowest first.
fn checksum_property(covered: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut property = *b"__CRC32#\x010000000000\x02";
    let mut crc = masked_crc(covered);
    for digit in &mut property[properties::CHECKSUM.len() + 1..CHECKSUM_BYTES - 1] {
        *digit = b'0' + (crc % 10) as u8;
        crc /= 10;
    }
    property
}

#[cfg(test)]
mod tests;
