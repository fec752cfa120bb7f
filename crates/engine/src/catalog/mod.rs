//! The rules for topics and consumer groups, as pure functions of the store's catalog.

pub mod attributes;
mod built_in;
mod lists;
mod lookup;
mod removal;
mod update;

pub use self::built_in::{check_own_topic, for_first_send};
pub use self::lists::{put_groups, put_topics};
pub use self::lookup::*;
pub use self::removal::{Subscribers, delete_topic};
pub use self::update::*;
