//! What tools and the operator ask of the engine: to change topics and groups, to move offsets, and to look.

mod ages;
pub(crate) mod audit;
pub(crate) mod backlog;
mod bookmark;
mod census;
pub mod dead_letters;
mod drain;
mod editor;
mod history;
mod inventory;
mod listing;
mod lookup;
mod migration;
mod positions;
mod progress;
mod reset;
pub mod review;
mod status;
mod survey;

pub use self::dead_letters::{DeadLetterMarks, DeadLetters};
pub use self::editor::{CatalogEdit, CatalogEditor};
pub use self::history::History;
pub(crate) use self::listing::Declared;
pub use self::listing::Listings;
pub use self::lookup::{KeySearch, Lookup};
pub use self::migration::{Migration, joined_address};
pub use self::positions::{Positions, TopicProgress, check_queue_count};
pub use self::progress::{Progress, QueueFigures};
pub use self::reset::{OffsetCloner, OffsetResets, ResetTarget};
pub use self::status::{Clients, MemberStatus};
pub use self::survey::Surveys;
