//! A retry policy as people type and read it.

use std::time::Duration;

use gantry_model::retry::RetryPolicy;
use jiff::SignedDuration;

fn delay(text: &str) -> Result<Duration, String> {
    let delay = text.trim().parse::<SignedDuration>().ok().and_then(|delay| delay.try_into().ok());
    delay.ok_or_else(|| format!("{text:?} is not a delay such as 500ms, 10s, 5m or 2h"))
}

pub fn customized(text: &str) -> Result<RetryPolicy, String> {
    if text == "default" {
        return Ok(RetryPolicy::default());
    }
    let policy = RetryPolicy::Customized(text.split(',').map(delay).collect::<Result<_, _>>()?);
    policy.check().map(|()| policy)
}

pub fn exponential(text: &str) -> Result<RetryPolicy, String> {
    let [initial, multiplier, max] = Vec::from_iter(text.split(','))[..] else {
        return Err("expected the first delay, a multiplier and the longest delay, such as 1s,2,5m".into());
    };
    let multiplier = multiplier.trim().parse().map_err(|_| format!("{multiplier:?} is not a whole number"))?;
    let policy = RetryPolicy::Exponential { initial: delay(initial)?, max: delay(max)?, multiplier };
    policy.check().map(|()| policy)
}

pub fn text(policy: &RetryPolicy) -> String {
    let text =
        |delay: &Duration| format!("{:#}", SignedDuration::try_from(*delay).unwrap_or_default()).replace(' ', "");
    match policy {
        RetryPolicy::Customized(delays) => Vec::from_iter(delays.iter().map(text)).join(","),
        RetryPolicy::Exponential { initial, max, multiplier } => {
            format!("{}, times {multiplier} up to {}", text(initial), text(max))
        }
    }
}
