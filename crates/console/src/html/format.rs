//! Numbers, sizes and times as people read them.

use gantry_admin::time::{duration_text, time_text};
use gantry_model::now_millis;
use maud::{Markup, html};

/// With a comma between thousands.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// A number and its noun, whose plural ends in s.
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        ..=0.0 => "0".into(),
        ..0.1 => "<0.1".into(),
        ..100.0 => format!("{per_second:.1}"),
        _ => number(per_second.round() as u64),
    }
}

pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    match power {
        0 => format!("{bytes} B"),
        _ => {
            format!("{:.1} {}iB", bytes as f64 / 1024_f64.powi(power as i32), ["K", "M", "G", "T"][power as usize - 1])
        }
    }
}

/// Errors are clauses, which a page shows as sentences. One that begins with a name keeps its case.
pub fn sentence(text: &str) -> String {
    const WORDS: [&str; 16] = [
        "a", "an", "the", "no", "nothing", "this", "that", "there", "every", "give", "type", "choose", "cannot",
        "only", "user", "expected",
    ];
    let mut text = text.to_owned();
    if text.split(' ').next().is_some_and(|first| WORDS.contains(&first)) {
        text[..1].make_ascii_uppercase();
    }
    if text.ends_with(['.', '?']) { text } else { text + "." }
}

/// The first characters of a text that may be long.
pub fn excerpt(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// In UTC, by a `strftime` pattern.
pub fn utc(millis: i64, pattern: &str) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().strftime(pattern).to_string()
}

fn distance(millis: i64) -> String {
    match now_millis().saturating_sub(millis) / 1000 {
        0 => "just now".into(),
        seconds @ 1.. => format!("{} ago", duration_text(seconds)),
        seconds => format!("in {}", duration_text(-seconds)),
    }
}

pub fn time(millis: i64) -> Markup {
    html! { time datetime=(time_text(millis)) title=(distance(millis)) { (utc(millis, "%Y-%m-%d %H:%M:%S")) } }
}

/// How long ago, or how long from now.
pub fn relative(millis: i64) -> Markup {
    html! { time datetime=(time_text(millis)) title=(utc(millis, "%Y-%m-%d %H:%M:%S UTC")) { (distance(millis)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_a_small_one_is_not_zero() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 0.02, 9.94, 1234.5].map(rate), ["0", "<0.1", "9.9", "1,235"]);
        assert_eq!([0, 1023, 1536, u64::MAX].map(size), ["0 B", "1023 B", "1.5 KiB", "16777216.0 TiB"]);
    }

    #[test]
    fn text_is_cut_between_characters_and_names_keep_their_case() {
        assert_eq!([excerpt("äöü", 2), excerpt("äö", 2)], ["äö…", "äö"]);
        assert_eq!(
            ["no such topic", "billing has dead letters"].map(sentence),
            ["No such topic.", "billing has dead letters."]
        );
    }
}
