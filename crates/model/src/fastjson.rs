//! The dialect of JSON that RocketMQ's bodies and config files use: map keys may be bare integers, or objects.
//!
//! To serde both are ordinary keys. An integer key is an integer; an object key is a string holding the object's JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

/// Also takes numbers as text and enums as numbers, as fastjson does.
pub fn from_slice<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    crate::lenient::from_json(&quote_keys(text))
}

/// Writes compactly, as Go's route parser needs, leaving integer keys bare and turning keys that start with `{`
/// back into objects.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    to_writer(&mut out, value).expect("bodies have only integer and string keys, and memory takes any write");
    out
}

/// [`to_vec`], for a value that is too large to hold twice.
pub fn to_writer(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, BareKeys::Elsewhere))?)
}

/// Turns the dialect into standard JSON. What is neither stays as it is, for the parser to reject.
fn quote_keys(text: &[u8]) -> Cow<'_, [u8]> {
    let mut out = Vec::new();
    let (mut copied, mut at) = (0, 0);
    let mut open = Vec::new();
    let mut expects_key = false;
    while let Some(&byte) = text.get(at) {
        let mut end = at + 1;
        match byte {
            b'"' => end = string_end(text, at),
            b'{' | b'-' | b'0'..=b'9' if expects_key => {
                end = if byte == b'{' { object_end(text, at) } else { integer_end(text, at) };
                out.extend_from_slice(&text[copied..at]);
                let key = serde_json::Value::from(String::from_utf8_lossy(&text[at..end]));
                out.extend_from_slice(key.to_string().as_bytes());
                copied = end;
            }
            b'{' | b'[' => open.push(byte),
            b'}' | b']' => drop(open.pop()),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            expects_key = copied != end && matches!(byte, b'{' | b',') && open.last() == Some(&b'{');
        }
        at = end;
    }
    if copied == 0 {
        return text.into();
    }
    out.extend_from_slice(&text[copied..]);
    out.into()
}

fn string_end(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at.min(text.len())
}

fn integer_end(text: &[u8], start: usize) -> usize {
    start + 1 + text[start + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// Key objects are flat, so the first closing brace outside a string ends one.
fn object_end(text: &[u8], start: usize) -> usize {
    let mut at = start;
    while let Some(&byte) = text.get(at) {
        at = if byte == b'"' { string_end(text, at) } else { at + 1 };
        if byte == b'}' {
            break;
        }
    }
    at
}

/// Holds back a key's opening quote until its first content shows whether it needs one.
#[derive(PartialEq)]
enum BareKeys {
    Elsewhere,
    KeyStart,
    BareKey,
}

macro_rules! bare_integers {
    ($($method:ident: $integer:ty),*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W, value: $integer) -> io::Result<()> {
            if *self == Self::KeyStart {
                *self = Self::BareKey;
            }
            CompactFormatter.$method(out, value)
        }
    )*};
}

impl BareKeys {
    fn open_quote<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        if *self == Self::KeyStart {
            *self = Self::Elsewhere;
            out.write_all(b"\"")?;
        }
        Ok(())
    }
}

impl Formatter for BareKeys {
    bare_integers!(write_u16: u16, write_u32: u32, write_u64: u64, write_i32: i32, write_i64: i64);

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        *self = Self::KeyStart;
        CompactFormatter.begin_object_key(out, first)
    }

    fn begin_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        if *self == Self::KeyStart { Ok(()) } else { out.write_all(b"\"") }
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if *self == Self::KeyStart && fragment == "{" {
            *self = Self::BareKey;
        }
        self.open_quote(out)?;
        out.write_all(fragment.as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        self.open_quote(out)?;
        match escape {
            CharEscape::Quote if *self == Self::BareKey => out.write_all(b"\""),
            CharEscape::ReverseSolidus if *self == Self::BareKey => out.write_all(b"\\"),
            other => CompactFormatter.write_char_escape(out, other),
        }
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_quote(out)?;
        if std::mem::replace(self, Self::Elsewhere) == Self::BareKey { Ok(()) } else { out.write_all(b"\"") }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn integer_keys_are_bare_both_ways() {
        let table = BTreeMap::from([("1", BTreeMap::from([(-1, vec![1, 2]), (0, vec![])])), ("", BTreeMap::new())]);
        let text = to_vec(&table);
        assert_eq!(str::from_utf8(&text).unwrap(), r#"{"":{},"1":{-1:[1,2],0:[]}}"#);
        assert_eq!(from_slice::<Value>(&text).unwrap(), json!(table));
    }

    #[test]
    fn object_keys_are_objects_both_ways() {
        let text = r#"{"t":{{"brokerName":"a\"}","queueId":0}:{"max":4},{"queueId":1}:{"max":2}}}"#;
        let value: Value = from_slice(text.as_bytes()).unwrap();
        assert_eq!(value["t"][r#"{"queueId":1}"#]["max"], 2);
        assert_eq!(str::from_utf8(&to_vec(&value)).unwrap(), text);
    }

    #[test]
    fn pretty_printed_files_and_tricky_strings_are_read() {
        let text = b"{\n\t\"a@b\":{ 0:12,\n 1:7\n},\"s\":\"{1:\\\\\", \"l\":[1,{2:3},4]}";
        let expected = json!({"a@b": {"0": 12, "1": 7}, "s": "{1:\\", "l": [1, {"2": 3}, 4]});
        assert_eq!(from_slice::<Value>(text).unwrap(), expected);
    }

    #[test]
    fn every_truncation_is_an_error() {
        let text = br#"{{"a":"\"x"}:{-1:"\\"}}"#;
        for length in 0..text.len() {
            assert!(from_slice::<Value>(&text[..length]).is_err(), "{length}");
        }
    }
}
