//! What every part of Gantry has in common: the message record, names, settings and offsets. It does no I/O.

mod amount;
pub mod archive;
pub mod clients;
pub mod consumer;
pub mod dead_letters;
pub mod diagnosis;
pub mod drain;
pub mod fastjson;
pub mod format;
pub mod lenient;
pub mod listing;
pub mod management;
pub mod migration;
pub mod names;
mod offset;
pub mod recall;
pub mod record;
pub mod retry;
pub mod settings;
pub mod time;
pub mod tls;

use serde::{Deserialize, Deserializer};

pub use self::amount::Amount;
pub use self::offset::{LogOffset, QueueOffset};

/// Milliseconds since the Unix epoch, which is how RocketMQ states every time.
pub fn now_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// Go writes an empty list or map as `null`.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
