//! The offset id, which names a record by its broker and its place in the log.

use std::fmt;
use std::net::SocketAddr;

use bytes::{Buf, BufMut};

use super::draft::put_host;
use super::view::take_host;
use crate::LogOffset;

const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
const MAX_BYTES: usize = 16 + 4 + 8;

/// Shown as 32 hexadecimal digits, or 56 with an IPv6 host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub store_host: SocketAddr,
    pub log_offset: LogOffset,
}

impl MessageId {
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = hex::decode(text).ok()?;
        let mut rest = bytes.as_slice();
        let store_host = take_host(&mut rest, bytes.len() == MAX_BYTES)?;
        let log_offset = rest.try_get_u64().ok()?;
        rest.is_empty().then_some(Self { store_host, log_offset: LogOffset(log_offset) })
    }

    /// Appends the id's digits to `text`.
    pub fn push_to(&self, text: &mut String) {
        let mut bytes = [0; MAX_BYTES];
        let mut unused = bytes.as_mut_slice();
        put_host(self.store_host, &mut unused);
        unused.put_u64(self.log_offset.0);
        let length = MAX_BYTES - unused.len();
        let mut digits = [[0; 2]; MAX_BYTES];
        for (pair, &byte) in digits.iter_mut().zip(&bytes[..length]) {
            *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
        }
        text.push_str(str::from_utf8(digits[..length].as_flattened()).unwrap_or_default());
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        formatter.write_str(&text)
    }
}
