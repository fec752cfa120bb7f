//! The flags and the output of `gantry group create`, `update` and `show`.

use anyhow::Result;
use clap::Args;
use gantry_admin::consumer_group::retry_delays::{customized, exponential, text};
use gantry_admin::consumer_group::{HeldSettings, SettingsChange};
use gantry_model::retry::RetryPolicy;
use serde_json::json;

use crate::output::{Output, table};

#[derive(Args)]
#[group(id = "settings", multiple = true)]
pub struct GroupSettingsArgs {
    /// Give gRPC and POP consumers each queue's messages in order
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fifo: Option<bool>,
    /// Retries before a message becomes a dead letter, whatever a consumer asks for
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1000))]
    retries: Option<u16>,
    /// How long gRPC push consumers wait before each retry, such as 1s,10s,5m, or default. The last repeats
    #[arg(long, value_name = "DELAYS", value_parser = customized)]
    retry_delays: Option<RetryPolicy>,
    /// Or a delay that grows, such as 1s,2,5m
    #[arg(long, value_name = "FIRST,MULTIPLIER,LONGEST", value_parser = exponential, conflicts_with = "retry_delays")]
    retry_backoff: Option<RetryPolicy>,
}

impl From<GroupSettingsArgs> for SettingsChange {
    fn from(GroupSettingsArgs { fifo, retries, retry_delays, retry_backoff }: GroupSettingsArgs) -> Self {
        Self { fifo, retries, retry_policy: retry_delays.or(retry_backoff) }
    }
}

pub fn show(name: &str, held: &HeldSettings, output: Output) -> Result<()> {
    let brokers = held.iter().map(|(broker, config)| {
        json!({
            "brokerName": broker,
            "fifo": config.consume_message_orderly,
            "retries": config.retry_max_times,
            "retryPolicy": config.retry_policy().to_json(),
        })
    });
    output.show(&json!({"name": name, "groups": Vec::from_iter(brokers)}), || {
        let rows = held.iter().map(|(broker, config)| {
            let fifo = if config.consume_message_orderly { "yes" } else { "no" }.to_owned();
            [name.to_owned(), broker.clone(), fifo, config.retry_max_times.to_string(), text(&config.retry_policy())]
        });
        table(["CONSUMER GROUP", "BROKER", "FIFO", "RETRIES", "RETRY DELAYS"], rows)
    })
}
