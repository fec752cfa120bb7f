//! The body of a batch send, which holds a short form of each message.

use bytes::{Buf, BufMut};

use super::RecordError;
use super::view::take_sized;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

impl<'a> BatchEntry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32((22 + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0); // magic and body CRC, which clients leave empty
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    fn take(input: &mut &'a [u8]) -> Option<Self> {
        input.split_off(..12)?;
        let flag = input.try_get_i32().ok()?;
        let body = take_sized(input, 4)?;
        let properties = str::from_utf8(take_sized(input, 2)?).ok()?;
        Some(Self { flag, body, properties })
    }
}

/// The messages of a batch. It ends after the first error.
pub fn batch_entries(mut body: &[u8]) -> impl Iterator<Item = Result<BatchEntry<'_>, RecordError>> {
    std::iter::from_fn(move || {
        let entry = (!body.is_empty()).then(|| BatchEntry::take(&mut body))?;
        if entry.is_none() {
            body = &[];
        }
        Some(entry.ok_or(RecordError::Malformed))
    })
}
