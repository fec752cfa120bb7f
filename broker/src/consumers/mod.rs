//! What the broker knows about consumers: groups, filters, locks, offsets and parked pulls.

mod arrivals;
mod broadcasts;
mod commits;
mod filter;
mod groups;
mod locks;
mod resets;
mod roster;
pub mod saver;
pub mod shake;
mod takeover;

pub use arrivals::Arrivals;
pub use broadcasts::StaleBroadcasts;
pub use commits::{Commits, QueueKey, commit_of};
pub use filter::Filter;
pub use groups::{Groups, rebalance_notice};
pub use resets::RESET_PAUSE;
pub use roster::{ConnectionId, GroupState, Roster};
pub use takeover::{Takeover, rouse};
