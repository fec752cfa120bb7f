//! Frames on a byte stream: a length, the header's encoding and length, the header, the body.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use super::{Encoding, Frame, binary, json};

/// The largest frame that Apache's clients accept, its length word included.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Room for the largest properties or filter with every byte escaped.
pub const MAX_REQUEST_HEADER_BYTES: usize = 1 << 20;
/// Room for the largest properties with every byte escaped, and for the reply to a batch of many small messages.
const MAX_HEADER_BYTES: usize = 8 << 20;

/// After any of these the stream is out of step, and the connection must be closed.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {length} bytes is outside the limits of 8 and {limit}; is the peer speaking RocketMQ?")]
    FrameLength { length: u64, limit: usize },
    #[error("a header of {0} bytes is longer than its frame, or than the limit of {MAX_HEADER_BYTES}")]
    HeaderLength(usize),
    #[error("a request's header has {0} bytes, and the limit is {limit}", limit = MAX_REQUEST_HEADER_BYTES)]
    RequestHeader(usize),
    #[error("the client stalled in {0}, and held memory that others were waiting for")]
    Stalled(&'static str),
    #[error("the TLS handshake failed: {0}")]
    TlsHandshake(io::Error),
    #[error("unknown header encoding {0}")]
    Encoding(u8),
    #[error("unreadable JSON header: {0}")]
    JsonHeader(#[from] serde_json::Error),
    #[error("unreadable binary header")]
    BinaryHeader,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug)]
pub struct FrameCodec {
    limit: usize,
}

impl Default for FrameCodec {
    fn default() -> Self {
        Self { limit: MAX_FRAME_BYTES }
    }
}

impl FrameCodec {
    /// A codec that refuses to read frames above `limit` bytes.
    pub fn limited_to(limit: usize) -> Self {
        Self { limit }
    }
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = FrameError;

    // Reserves nothing on the length's word: the buffer grows only as bytes arrive.
    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        let Some(word) = input.first_chunk() else { return Ok(None) };
        let length = 4 + u64::from(u32::from_be_bytes(*word));
        if length < 8 || length > self.limit as u64 {
            return Err(FrameError::FrameLength { length, limit: self.limit });
        }
        if (input.len() as u64) < length {
            return Ok(None);
        }
        Frame::decode(input.split_to(length as usize).freeze()).map(Some)
    }
}

impl Encoder<Frame> for FrameCodec {
    type Error = FrameError;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> Result<(), FrameError> {
        frame.encode(out);
        Ok(())
    }
}

impl Frame {
    /// Reads one frame of at least 8 bytes. Whatever follows the header is its body.
    pub(crate) fn decode(mut wire: Bytes) -> Result<Self, FrameError> {
        wire.advance(4);
        let encoding = wire.get_u8();
        let header_length = wire.get_uint(3) as usize;
        if header_length > wire.len().min(MAX_HEADER_BYTES) {
            return Err(FrameError::HeaderLength(header_length));
        }
        let (header, body) = (&wire[..header_length], wire.slice(header_length..));
        match encoding {
            0 => Ok(json::decode(header, body)?),
            1 => binary::decode(header, body).ok_or(FrameError::BinaryHeader),
            other => Err(FrameError::Encoding(other)),
        }
    }

    /// Appends this frame's wire form to `out`.
    pub fn encode(&self, out: &mut BytesMut) {
        self.encode_with(self.fields.iter(), out);
    }

    /// The same without the body, which the caller must write next.
    pub fn encode_head(&self, out: &mut BytesMut) {
        self.encode_head_with(self.fields.iter(), out);
    }

    /// As [`Self::encode`], with other fields than its own.
    pub(crate) fn encode_with<'a>(&self, fields: impl Iterator<Item = (&'a str, &'a str)> + Clone, out: &mut BytesMut) {
        self.encode_head_with(fields, out);
        out.put_slice(&self.body);
    }

    fn encode_head_with<'a>(&self, fields: impl Iterator<Item = (&'a str, &'a str)> + Clone, out: &mut BytesMut) {
        let start = out.len();
        out.put_u64(0);
        let encoding = match self.encoding {
            Encoding::Json => {
                json::encode(self, fields, out);
                0
            }
            Encoding::Binary => {
                binary::encode(self, fields, out);
                1
            }
        };
        let header_length = out.len() - start - 8;
        let mut prefix = &mut out[start..start + 8];
        prefix.put_u32((4 + header_length + self.body.len()) as u32);
        prefix.put_u8(encoding);
        prefix.put_uint(header_length as u64, 3);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Language;

    fn framed(encoding: u8, header: &[u8], body: &[u8]) -> BytesMut {
        let mut out = BytesMut::new();
        out.put_u32((4 + header.len() + body.len()) as u32);
        out.put_u8(encoding);
        out.put_uint(header.len() as u64, 3);
        out.put_slice(header);
        out.put_slice(body);
        out
    }

    fn sample(encoding: Encoding) -> Frame {
        let mut frame = Frame::request(310).with_encoding(encoding).with_remark("é\"").with_body("body");
        frame.fields.push("i", "TAGS\u{1}标签\u{2}");
        frame.fields.push("e", 3);
        frame
    }

    #[test]
    fn reads_a_json_header_with_escapes_unquoted_values_and_unknown_keys() {
        let header = br#"{"code":10,"extFields":{"p":"a\u0001b","queueId":2,"x":null},"flag":2,"language":"GO",
            "opaque":7,"serializeTypeCurrentRPC":"JSON","version":317}"#;
        let frame = FrameCodec::default().decode(&mut framed(0, header, b"hi")).unwrap().unwrap();
        assert_eq!((frame.code, frame.language, frame.opaque, frame.version), (10, Language::GO, 7, 317));
        assert_eq!(frame.fields.iter().collect::<Vec<_>>(), [("p", "a\u{1}b"), ("queueId", "2")]);
        assert!(frame.is_one_way() && !frame.is_reply());
        assert_eq!(frame.body, "hi");
    }

    #[test]
    fn a_binary_header_has_this_layout_and_so_has_its_reply() {
        let header = b"\0\x69\0\x01\xdf\0\0\0\x05\0\0\0\0\0\0\0\0\0\0\0\x0c\0\x05topic\0\0\0\x01t";
        let request = FrameCodec::default().decode(&mut framed(1, header, b"")).unwrap().unwrap();
        assert_eq!((request.code, request.version, request.fields.get("topic")), (105, 479, Some("t")));
        let mut out = BytesMut::new();
        request.reply_to().with_code(17).with_remark("no").encode(&mut out);
        assert_eq!(out, framed(1, b"\0\x11\x07\x01\xdf\0\0\0\x05\0\0\0\x01\0\0\0\x02no\0\0\0\0", b""));
    }

    #[test]
    fn frames_survive_arriving_a_byte_at_a_time() {
        let frames = [sample(Encoding::Json), sample(Encoding::Binary)];
        let mut wire = BytesMut::new();
        frames.iter().for_each(|frame| frame.encode(&mut wire));
        let (mut input, mut decoded) = (BytesMut::new(), Vec::new());
        for byte in wire {
            input.put_u8(byte);
            decoded.extend(FrameCodec::default().decode(&mut input).unwrap());
        }
        assert_eq!(decoded, frames);
    }

    #[test]
    fn a_length_alone_is_refused_or_awaited_without_allocating() {
        let error = FrameCodec::default().decode(&mut BytesMut::from("GET / HTTP/1.1")).unwrap_err();
        assert!(matches!(error, FrameError::FrameLength { .. }), "{error}");
        let mut input = BytesMut::from(&[0, 0xf0, 0, 0][..]);
        assert!(FrameCodec::default().decode(&mut input).unwrap().is_none());
        assert!(input.capacity() < 64);
    }

    #[test]
    fn damaged_frames_are_errors_and_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut errors = 0;
        for round in 0..20_000 {
            let mut wire = BytesMut::new();
            sample([Encoding::Json, Encoding::Binary][round % 2]).encode(&mut wire);
            let at = random.usize(..wire.len());
            wire[at] = random.u8(..);
            errors += usize::from(FrameCodec::default().decode(&mut wire).is_err());
        }
        assert!(errors > 5_000, "{errors}");
    }
}
