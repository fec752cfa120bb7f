//! What this broker tells the name servers, and what it learns from them.

mod claims;
mod dial;
mod discovery;
mod registration;
mod spread;

pub use claims::own_entry;
pub use discovery::{NameServers, listed_slaves};
pub use registration::{Registrar, Registrations};
pub use spread::Spreader;
