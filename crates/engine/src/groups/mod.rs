//! The clients that are connected, and the consumer groups that they form.

mod attendees;
mod broadcasts;
mod declarations;
mod directory;
mod filter;
mod live;
mod locks;
mod roster;
mod takeover;

pub use self::attendees::Attendee;
pub use self::broadcasts::StaleBroadcasts;
pub use self::declarations::Channel;
pub(crate) use self::declarations::Profile;
pub use self::directory::{Client, Directory};
pub use self::filter::Filter;
pub use self::live::Groups;
pub use self::roster::{GroupState, Roster};
pub use self::takeover::Takeover;
