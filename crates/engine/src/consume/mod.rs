//! What consumers ask of the engine: to be in a group, to pull, to commit and to send back.

mod consumer;
pub(crate) mod lifetimes;
mod membership;
mod offsets;
mod pull;
mod recreation;
pub mod saver;
mod send_back;

pub use self::consumer::Consumer;
pub use self::membership::{InheritedGroup, Membership};
pub(crate) use self::offsets::is_young;
pub(crate) use self::pull::MAX_SCANNED;
pub use self::pull::{MAX_PARK, Parking, PullFilter, PullRequest, PullStatus, Pulled};
pub use self::send_back::FailedMessage;
