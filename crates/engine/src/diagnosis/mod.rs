//! Gathers the facts from which tools tell why a consumer group is behind, and where a message is.
//!
//! Nothing here runs on a send or a pull. It reads on other threads, and shows each user only what its rights allow.

mod calls;
mod cancel;
mod evidence;
mod place;
mod retries;
mod trail;
mod waiting;
mod watch;

pub use self::calls::Diagnostics;
pub(crate) use self::watch::{Watch, watch_forever};
