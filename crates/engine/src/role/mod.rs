//! This member's role in its broker group, what the controllers have said, and what that allows clients to do here.

mod archive;
mod controllers;
mod directives;
mod full_slaves;
mod gate;
mod hand_over;
mod state;
mod term;

pub use self::archive::ArchiveReporter;
pub use self::controllers::Controllers;
pub use self::directives::AppliedDirectives;
pub use self::full_slaves::FullSlaves;
pub use self::gate::{Admission, Gate, ListenerKind, NO_MASTER, Need};
pub use self::hand_over::{HandOverOutcome, HandOverRequest, HandOvers};
pub use self::state::{Role, RoleState};
pub use self::term::{Milestone, Term, TermProgress};
