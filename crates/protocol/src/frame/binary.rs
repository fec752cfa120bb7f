//! The binary header encoding, which RocketMQ calls `ROCKETMQ`.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{Encoding, Fields, Frame, Language};

pub(super) fn decode(mut header: &[u8], body: Bytes) -> Option<Frame> {
    let code = header.try_get_i16().ok()?.into();
    let language = Language(header.try_get_u8().ok()?);
    let version = header.try_get_i16().ok()?.into();
    let opaque = header.try_get_i32().ok()?;
    let flag = header.try_get_i32().ok()?;
    let remark = long_text(&mut header)?.to_owned();
    let mut pairs = long_bytes(&mut header)?;
    let mut fields = Fields::with_capacity(pairs.len());
    while !pairs.is_empty() {
        let key_length = pairs.try_get_u16().ok()?;
        let key = str::from_utf8(pairs.split_off(..usize::from(key_length))?).ok()?;
        fields.push_str(key, long_text(&mut pairs)?);
    }
    Some(Frame { encoding: Encoding::Binary, code, language, version, opaque, flag, remark, fields, body })
}

fn long_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32().ok()?;
    input.split_off(..length as usize)
}

fn long_text<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(long_bytes(input)?).ok()
}

pub(super) fn encode<'a>(frame: &Frame, fields: impl Iterator<Item = (&'a str, &'a str)> + Clone, out: &mut BytesMut) {
    out.put_i16(frame.code as i16);
    out.put_u8(frame.language.0);
    out.put_i16(frame.version as i16);
    out.put_i32(frame.opaque);
    out.put_i32(frame.flag);
    out.put_u32(frame.remark.len() as u32);
    out.put_slice(frame.remark.as_bytes());
    out.put_u32(fields.clone().map(|(key, value)| 6 + key.len() + value.len()).sum::<usize>() as u32);
    for (key, value) in fields {
        out.put_u16(key.len() as u16);
        out.put_slice(key.as_bytes());
        out.put_u32(value.len() as u32);
        out.put_slice(value.as_bytes());
    }
}
