//! Times as people type and read them. Inside they are milliseconds since 1970.

use gantry_model::now_millis;
pub use gantry_model::time::time_text;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// An instant with its zone, a date, or how long ago it was. A date begins at midnight in UTC.
pub fn parse(text: &str) -> Result<i64, String> {
    parse_at(text, now_millis()).ok_or_else(|| {
        "expected a time with its zone, such as 2026-01-31T09:00:00+08:00, a date in UTC, such as 2026-01-31, or an age, \
         such as 90s, 2h or 3d"
            .into()
    })
}

fn parse_at(text: &str, now: i64) -> Option<i64> {
    let age = || text.parse::<Span>().ok()?.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let midnight = || Some(Date::strptime("%Y-%m-%d", text).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    let millis = match text.parse::<Timestamp>().ok().or_else(midnight) {
        Some(instant) => instant.as_millisecond(),
        None => now.checked_sub(age()?.as_millis().try_into().ok()?)?,
    };
    // To a broker, -1 means the queue's end.
    Some(millis.max(0))
}

/// How long ago, in its two largest units.
pub fn age_text(since: Option<i64>) -> String {
    since.map(|since| duration_text(now_millis().saturating_sub(since).max(0) / 1000)).unwrap_or_default()
}

pub fn duration_text(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_is_a_date_or_an_age() {
        let now = 10 * 86_400_000;
        assert_eq!(parse_at("1970-01-01T08:00:01+08:00", now), Some(1000));
        assert_eq!(["90s", "1m30s", "90s ago"].map(|text| parse_at(text, now)), [Some(now - 90_000); 3]);
        assert_eq!(["9d", "11d"].map(|text| parse_at(text, now)), [Some(86_400_000), Some(0)]);
        assert_eq!(parse_at("1970-01-02", now), Some(86_400_000));
        assert_eq!(["2026-01-31T09:00:00", "2026-02-30", "12", "1mo"].map(|text| parse_at(text, now)), [None; 4]);
    }

    #[test]
    fn an_age_keeps_two_units() {
        assert_eq!([59, 61, 3661, 90_061].map(duration_text), ["59s", "1m1s", "1h1m", "1d1h"]);
    }
}
