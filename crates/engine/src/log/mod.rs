//! The store's threads, and the one way to write to the log.

mod addressing;
mod appender;
mod archived;
mod coalescing;
mod derived;
mod format;
mod handle;
mod pop;
mod published;
mod queue;
mod recent_sends;
mod threads;
mod written;

pub use self::appender::Appender;
pub use self::coalescing::Coalescer;
pub use self::derived::Resolution;
pub use self::format::FormatGate;
pub use self::handle::Log;
pub use self::threads::{Threads, retention, start};
pub use self::written::{Outline, Stored, Written};
