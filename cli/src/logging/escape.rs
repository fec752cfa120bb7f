//! Fields whose values are bounded, and can neither end the line nor steer a terminal.

use std::fmt::{self, Debug, Write};

use tracing::field::{Field, Visit};
use tracing::span::Record;
use tracing::{Event, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

/// Of one value as it is written. Cutting each value, not the line, keeps a long one from hiding those after it.
const MAX_VALUE_BYTES: usize = 2048;

pub struct SafeFields {
    pub is_json: bool,
}

impl<'writer> FormatFields<'writer> for SafeFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut visitor = Visitor { is_json: self.is_json, written: Vec::new() };
        fields.record(&mut visitor);
        writer.write_str(&visitor.written.join(if self.is_json { "," } else { " " }))
    }

    fn add_fields(&self, span: &'writer mut FormattedFields<Self>, fields: &Record<'_>) -> fmt::Result {
        if !span.is_empty() {
            span.fields.push(if self.is_json { ',' } else { ' ' });
        }
        self.format_fields(span.as_writer(), fields)
    }
}

struct Visitor {
    is_json: bool,
    written: Vec<String>,
}

impl Visitor {
    fn add(&mut self, field: &Field, value: fmt::Arguments<'_>, is_quoted: bool) {
        let mut escaped = Escaped { text: String::new(), is_json: self.is_json, is_quoted };
        let end = if escaped.write_fmt(value).is_ok() { "" } else { "…" };
        let (value, quote) = (escaped.text + end, if is_quoted { "\"" } else { "" });
        self.written.push(match field.name() {
            // Libraries that use the `log` crate add where their source lay on the machine that built them.
            "log.module_path" | "log.file" | "log.line" => return,
            name if self.is_json => format!("\"{name}\":{quote}{value}{quote}"),
            "message" => value,
            name => format!("{name}={quote}{value}{quote}"),
        });
    }
}

impl Visit for Visitor {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, format_args!("{value:?}"), self.is_json);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, format_args!("{value}"), true);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, format_args!("{value}"), false);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, format_args!("{value}"), false);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, format_args!("{value}"), false);
    }
}

/// Fails when it is full, which also ends the formatting of a long value.
struct Escaped {
    text: String,
    is_json: bool,
    is_quoted: bool,
}

impl Write for Escaped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                _ if self.text.len() >= MAX_VALUE_BYTES => return Err(fmt::Error),
                '"' | '\\' if self.is_quoted => self.text.extend(['\\', character]),
                _ if !is_unsafe(character) => self.text.push(character),
                _ if self.is_json && !"\n\r\t".contains(character) => write!(self.text, "\\u{:04x}", character as u32)?,
                _ => self.text.extend(character.escape_default()),
            }
        }
        Ok(())
    }
}

/// Control characters, Unicode's own line breaks, and the marks that make text run backwards.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `tracing-subscriber`'s own JSON takes no field formatter, so it would neither cut nor escape as [`SafeFields`] does.
pub struct Json;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, SafeFields> for Json {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, SafeFields>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        write!(line, r#"{{"timestamp":"{:.6}","level":"{}","#, jiff::Timestamp::now(), event.metadata().level())?;
        context.format_fields(line.by_ref(), event)?;
        write!(line, r#","target":"{}""#, event.metadata().target())?;
        if let Some(scope) = context.event_scope() {
            let spans = scope.from_root().filter_map(|span| {
                Some(format!(r#""{}":{{{}}}"#, span.name(), span.extensions().get::<FormattedFields<SafeFields>>()?))
            });
            write!(line, r#","spans":{{{}}}"#, spans.collect::<Vec<_>>().join(","))?;
        }
        writeln!(line, "}}")
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use serde_json::{Value, json};
    use tracing::subscriber::with_default;

    use super::*;

    const HOSTILE: &str = "a\r\n\u{1b}[2J\u{9b}\u{2028}\u{202e}\"\\é";

    fn line(value: &str, is_json: bool) -> String {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let lines =
            tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).fmt_fields(SafeFields { is_json });
        let log = || {
            let span = tracing::info_span!("group", name = %value, late = tracing::field::Empty);
            span.record("late", true).in_scope(|| tracing::warn!(target: "t", topic = value, epoch = 7, "{value}"));
        };
        match is_json {
            true => with_default(lines.event_format(Json).finish(), log),
            false => with_default(lines.without_time().with_target(false).finish(), log),
        }
        let mut line = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut line)).unwrap();
        line
    }

    #[test]
    fn text_escapes_messages_fields_and_spans() {
        let safe = r"a\r\n\u{1b}[2J\u{9b}\u{2028}\u{202e}";
        let expected = format!(r#"group{{name={safe}"\é late=true}}: {safe}"\é topic="{safe}\"\\é" epoch=7"#);
        assert_eq!(line(HOSTILE, false), format!(" WARN {expected}\n"));
    }

    #[test]
    fn json_keeps_every_character_and_shows_no_unsafe_one() {
        let text = line(HOSTILE, true);
        assert!(!text.trim_end().contains(is_unsafe), "{text}");
        let parsed: Value = serde_json::from_str(&text).unwrap();
        let expected = json!({
            "timestamp": parsed["timestamp"], "level": "WARN", "target": "t",
            "message": HOSTILE, "topic": HOSTILE, "epoch": 7, "spans": {"group": {"name": HOSTILE, "late": true}},
        });
        assert_eq!(parsed, expected);
    }

    #[test]
    fn a_long_value_is_cut_and_hides_no_other() {
        for unit in ["x", "é", "\"", "\u{2028}", "\0"] {
            let [text, json] = [false, true].map(|is_json| line(&unit.repeat(100_000), is_json));
            assert!(text.len().max(json.len()) < 3 * MAX_VALUE_BYTES + 200, "{text}");
            assert!(text.ends_with("…\" epoch=7\n"), "{text}");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["epoch"], 7);
        }
    }
}
