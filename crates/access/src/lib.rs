//! Who may do what on a broker. It does no I/O.
//!
//! An [`AclFile`] gives the [`Users`]. A request's signature names its [`User`], who must have every [`Right`] that
//! the request [`needs`].

mod file;
mod mistake;
mod needs;
mod rules;
mod user;

pub use file::{Account, AclFile, FileError};
pub use needs::needs;
pub use rules::Rule;
pub use user::{Right, User, Users};
