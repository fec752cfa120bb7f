//! This member's role in its group: it feeds the failover rules, and does what they say.

mod control;
mod disk;
mod driver;
mod recall;
mod standing;

pub use control::Controllers;
pub use disk::watch_disk;
pub use driver::{Driver, HandOvers};
pub use recall::remember_assignments;
pub use standing::{Progress, Stance, Standing, TermProgress, set};
