//! Shows a message's body as JSON, as text or as bytes.

use std::fmt::Write;

use gantry_model::record::Record;
use gantry_protocol::compression::inflate;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::html::format::{excerpt, size};

/// A page shows at most so much, and the rest can be downloaded.
const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_HEX_BYTES: usize = 16 << 10;
const MAX_INDENT: usize = 20;
/// A list has hundreds of bodies to unpack.
const MAX_LISTED_BYTES: usize = 1 << 20;
const EXCERPT_CHARACTERS: usize = 200;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Form {
    Json,
    Text,
    Hex,
}

impl Form {
    pub fn title(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Text => "Text",
            Self::Hex => "Hex",
        }
    }

    /// Those that suit the body, the best first.
    pub fn suiting(body: &[u8]) -> &'static [Self] {
        let is_json = |text: &str| text.len() <= MAX_TEXT_BYTES && serde_json::from_str::<IgnoredAny>(text).is_ok();
        match as_text(body) {
            Some(text) if text.trim_start().starts_with(['{', '[']) && is_json(text) => {
                &[Self::Json, Self::Text, Self::Hex]
            }
            Some(_) => &[Self::Text, Self::Hex],
            // Another encoding than UTF-8 may still be partly readable.
            None => &[Self::Hex, Self::Text],
        }
    }

    /// `self` must be one of [`Self::suiting`].
    pub fn show(self, body: &[u8]) -> Markup {
        let shown = &body[..body.len().min(if self == Self::Hex { MAX_HEX_BYTES } else { MAX_TEXT_BYTES })];
        html! {
            @if shown.len() < body.len() {
                p.muted { "This is the first " (size(shown.len() as u64)) ". The download has all." }
            }
            @match self {
                Self::Json => pre tabindex="0" { (indented(as_text(body).unwrap_or_default())) },
                // Browsers drop one line break after the tag.
                Self::Text => pre tabindex="0" { "\n" (String::from_utf8_lossy(shown)) },
                Self::Hex => pre.hex tabindex="0" { (hex_dump(shown)) },
            }
        }
    }
}

/// Without a byte order mark. Protocol Buffers are often valid UTF-8, but have control characters.
fn as_text(body: &[u8]) -> Option<&str> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    str::from_utf8(body).ok().filter(|_| !body.iter().any(is_control)).map(|text| text.trim_start_matches('\u{feff}'))
}

/// How the body begins, if it is text.
pub fn beginning(record: &Record) -> Option<String> {
    let body = inflate(record.sys_flag, record.body, MAX_LISTED_BYTES).ok()?;
    as_text(&body).map(|text| excerpt(text, EXCERPT_CHARACTERS))
}

/// Lays out valid JSON token by token. Parsing it would reorder its keys, drop repeated ones and round its numbers.
fn indented(json: &str) -> Markup {
    let (mut tokens, mut depth) = (tokens(json).peekable(), 0_usize);
    let (mut pieces, mut starts_line) = (Vec::new(), false);
    while let Some(token) = tokens.next() {
        let closes = matches!(token, "}" | "]");
        depth = depth.saturating_sub(closes.into());
        // An empty object or array stays on one line.
        let space = (starts_line != closes).then(|| format!("\n{}", "  ".repeat(depth.min(MAX_INDENT))));
        let class = match token {
            "{" | "}" | "[" | "]" | "," | ":" => None,
            _ if tokens.peek() == Some(&":") => Some("name"),
            _ if token.starts_with('"') => Some("string"),
            _ => Some("literal"),
        };
        pieces.push((space, class, if token == ":" { ": " } else { token }));
        depth += usize::from(matches!(token, "{" | "["));
        starts_line = matches!(token, "{" | "[" | ",");
    }
    html! {
        @for (space, class, token) in pieces {
            @if let Some(space) = space { (space) }
            @if let Some(class) = class { span.(class) { (token) } } @else { (token) }
        }
    }
}

fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    const MARKS: [char; 6] = ['{', '}', '[', ']', ',', ':'];
    std::iter::from_fn(move || {
        json = json.trim_start();
        let mut is_escaped = false;
        let ends_string = |character| {
            let was_escaped = is_escaped;
            is_escaped = character == '\\' && !was_escaped;
            character == '"' && !was_escaped
        };
        let length = match json.chars().next()? {
            '"' => json[1..].find(ends_string)? + 2,
            first if MARKS.contains(&first) => 1,
            _ => json.find(|it: char| MARKS.contains(&it) || it.is_whitespace()).unwrap_or(json.len()),
        };
        let token;
        (token, json) = json.split_at(length);
        Some(token)
    })
}

fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (index, line) in bytes.chunks(16).enumerate() {
        let digits = Vec::from_iter(line.iter().map(|byte| format!("{byte:02x}"))).join(" ");
        let letter = |byte: &u8| if matches!(byte, b' '..=b'~') { char::from(*byte) } else { '.' };
        let _ = writeln!(dump, "{:08x}  {digits:47}  {}", index * 16, String::from_iter(line.iter().map(letter)));
    }
    dump
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_laid_out_and_nothing_in_it_changes() {
        let html = indented(r#" {"z":12345678901234567890123.0, "a":["\"<b>\\",{}],"z":[ ]} "#).into_string();
        let without_tags = String::from_iter(html.split('<').map(|part| part.split_once('>').map_or(part, |it| it.1)));
        let expected =
            "{\n  'z': 12345678901234567890123.0,\n  'a': [\n    '\\'&lt;b&gt;\\\\',\n    {}\n  ],\n  'z': []\n}";
        assert_eq!(without_tags.replace("&quot;", "'"), expected);
    }

    #[test]
    fn a_body_is_shown_in_the_form_that_suits_it() {
        let bodies: [&[u8]; 6] = [b"\xef\xbb\xbf[1]\r\n", b"{", b"12", b"", b"\x08\x01", b"\xc4\xe3"];
        assert_eq!(bodies.map(|body| Form::suiting(body)[0].title()), ["JSON", "Text", "Text", "Text", "Hex", "Hex"]);
        assert_eq!(hex_dump(b"a\xff"), format!("00000000  61 ff{}  a.\n", " ".repeat(42)));
    }
}
