//! Inputs and checks that several views and actions share.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

pub const TIME_EXAMPLE: &str = "2h or 2026-01-31";

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
pub struct OfTopic {
    pub topic: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfGroup {
    pub group: String,
}

/// What an action has changed.
#[derive(Serialize, JsonSchema)]
pub struct Changed {
    pub name: String,
}

/// In milliseconds since 1970. A page shows times in UTC without their zone, so such a time can be pasted.
pub fn time(field: &str, text: Option<&str>) -> Result<Option<i64>> {
    let parse = |text: &str| {
        gantry_admin::time::parse(&format!("{text}Z"))
            .or_else(|_| gantry_admin::time::parse(text))
            .map_err(|error| Failure::invalid(format!("{field}: {error}")))
    };
    text.map(str::trim).map(parse).transpose()
}

/// The text from which [`time`] gets exactly `millis`.
pub fn exact_time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().to_string()
}

pub fn ensure_confirmed(name: &str, typed: &str) -> Result<()> {
    if typed.trim() == name { Ok(()) } else { Err(Failure::invalid(format!("confirm: type {name} to delete it"))) }
}

/// The operator would undo the change.
pub fn ensure_undeclared(name: &str, declared_by: Option<&str>) -> Result<()> {
    match declared_by {
        Some(resource) => {
            Err(Failure::new(StatusCode::CONFLICT, format!("{name} is declared by {resource}; change that resource")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_utc() {
        let read = |text| time("since", Some(text)).ok().flatten();
        let texts = [" 1970-01-02 00:00:00", "1970-01-02T08:00:00+08:00", &exact_time(86_400_000)];
        assert_eq!(texts.map(read), [Some(86_400_000); 3]);
        assert_eq!(read("yesterday"), None);
    }
}
