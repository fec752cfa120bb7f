//! How every program prints a time.

/// `millis` since 1970, to the second and in UTC.
pub fn time_text(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
