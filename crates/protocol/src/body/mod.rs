//! The JSON bodies of requests and replies. Field names follow RocketMQ's, since its files use them too.

mod admin;
mod client;
mod route;
mod settings;

pub use admin::*;
pub use client::*;
pub use route::*;
pub use settings::*;

use serde::{Deserialize, Deserializer};

/// Go writes an empty list or map as `null`.
fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
