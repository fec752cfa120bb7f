//! One request or reply, and how it is cut from a byte stream.

mod binary;
mod codec;
mod compact;
mod fields;
mod json;

use bytes::Bytes;
pub use codec::{FrameCodec, FrameError, MAX_FRAME_BYTES, MAX_REQUEST_HEADER_BYTES};
pub use fields::Fields;
use gantry_model::{fastjson, lenient};
pub(crate) use json::put_string;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::code::response;

use crate::{Refusal, VERSION};

const REPLY_FLAG: i32 = 1;
const ONE_WAY_FLAG: i32 = 2;

/// How a frame's header is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// The language that the sender's client library is written in, by its wire number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Language(pub u8);

impl Language {
    pub const JAVA: Self = Self(0);
    pub const CPP: Self = Self(1);
    pub const OTHER: Self = Self(7);
    pub const GO: Self = Self(9);
    pub const RUST: Self = Self(12);

    pub fn name(self) -> &'static str {
        lenient::LANGUAGES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }

    #[inline]
    fn named(name: &str) -> Self {
        match name {
            "JAVA" => Self::JAVA,
            "OTHER" => Self::OTHER,
            _ => {
                let name = lenient::enum_name("language", name);
                lenient::LANGUAGES
                    .iter()
                    .position(|known| *known == name)
                    .map_or(Self::OTHER, |index| Self(index as u8))
            }
        }
    }
}

/// A typed view of the fields of a frame.
pub trait Header: Sized {
    /// Reads the header, naming the first field that is missing or malformed. Unknown fields are ignored.
    fn from_fields(fields: &Fields) -> Result<Self, Refusal>;
    fn to_fields(&self) -> Fields;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub encoding: Encoding,
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Matches a reply to its request.
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: Fields,
    pub body: Bytes,
}

impl Frame {
    pub fn request(code: i32) -> Self {
        Self {
            encoding: Encoding::Json,
            code,
            // Older clients fail to decode a language that they do not know, and all know this one.
            language: Language::OTHER,
            version: VERSION,
            opaque: 0,
            flag: 0,
            remark: String::new(),
            fields: Fields::default(),
            body: Bytes::new(),
        }
    }

    pub fn with_header(self, header: &impl Header) -> Self {
        Self { fields: header.to_fields(), ..self }
    }

    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` in fastjson's dialect, which is what RocketMQ's programs write.
    pub fn with_json(self, value: &impl Serialize) -> Self {
        self.with_body(fastjson::to_vec(value))
    }

    pub fn with_remark(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..self }
    }

    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    pub fn one_way(self) -> Self {
        Self { flag: self.flag | ONE_WAY_FLAG, ..self }
    }

    pub fn is_reply(&self) -> bool {
        self.flag & REPLY_FLAG != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }

    pub fn header<H: Header>(&self) -> Result<H, Refusal> {
        H::from_fields(&self.fields).map_err(|refusal| self.unparsed(refusal))
    }

    /// Reads the body, in standard JSON or fastjson's dialect.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        fastjson::from_slice(&self.body)
            .map_err(|error| self.unparsed(Refusal::invalid(format!("unreadable body: {error}"))))
    }

    /// Logs that this request could not be parsed, since many clients hide the refusal from their users.
    #[cold]
    pub fn unparsed(&self, refusal: Refusal) -> Refusal {
        if !self.is_reply() {
            let (language, error) = (self.language.name(), format!("{:.300}", refusal.remark));
            tracing::warn!(request = self.code, language, version = self.version, error, "could not parse a request");
        }
        refusal
    }

    pub fn reply_to(&self) -> ReplyTo {
        ReplyTo { encoding: self.encoding, opaque: self.opaque, wanted: !self.is_one_way() }
    }

    /// This reply if it reports success, and otherwise its code and remark.
    pub fn into_success(self) -> Result<Self, Refusal> {
        if self.code == response::SUCCESS { Ok(self) } else { Err(Refusal::new(self.code, self.remark)) }
    }
}

/// What it takes to answer a request after the request itself is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    pub encoding: Encoding,
    pub opaque: i32,
    /// False for a one-way request, whose reply must not be sent.
    pub wanted: bool,
}

impl ReplyTo {
    pub fn with_code(self, code: i32) -> Frame {
        Frame { encoding: self.encoding, opaque: self.opaque, flag: REPLY_FLAG, ..Frame::request(code) }
    }

    pub fn success(self) -> Frame {
        self.with_code(response::SUCCESS)
    }

    pub fn refuse(self, refusal: Refusal) -> Frame {
        self.with_code(refusal.code).with_remark(refusal.remark)
    }
}
