//! Connections, and what is checked before a request reaches a page.

pub mod assets;
pub mod call;
pub mod cookies;
pub mod guards;
pub mod server;
