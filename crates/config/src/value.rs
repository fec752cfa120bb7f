//! Reads the value of one key. An error says what was expected.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::near_miss::nearest;

pub(crate) fn boolean(value: &str) -> Result<bool, String> {
    one_of(&[("true", true), ("false", false)])(value)
}

pub(crate) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |value| match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some((_, choice)) => Ok(*choice),
        None => {
            let names = || choices.iter().map(|(name, _)| *name);
            let hint = nearest(value, names()).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            Err(format!("expected {}{hint}", names().collect::<Vec<_>>().join(" or ")))
        }
    }
}

pub(crate) fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + Display,
{
    move |value| {
        let parsed = value.parse().ok().filter(|number| range.contains(number));
        parsed.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(crate) fn millis(value: &str) -> Result<Duration, String> {
    number(1..=i32::MAX as u64)(value).map(Duration::from_millis)
}

pub(crate) fn path(value: &str) -> Result<PathBuf, String> {
    if value.is_empty() || value.contains(char::is_control) {
        return Err("expected a path".into());
    }
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this path is not UTF-8; save the file in that encoding".into());
    }
    // Each would make an oddly named directory wherever the server happens to start, and an empty store in it.
    if value.starts_with(['"', '\'', '“', '~', '$']) || value.get(1..2) == Some(":") {
        return Err("expected a plain path: quotes, ~, variables and drive letters mean nothing here".into());
    }
    Ok(value.into())
}

/// The name of a cluster, group or member. Some clients cut routes apart at punctuation instead of parsing them.
pub(crate) fn name(value: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.%|@".contains(c);
    if (1..=253).contains(&value.len()) && value.chars().all(allowed) {
        Ok(value.to_owned())
    } else {
        Err("expected a name made of letters, digits, '-', '_' and '.'".into())
    }
}
