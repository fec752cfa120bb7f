//! The store's one way to the disk.
//!
//! Every call goes through a [`DiskPath`], or a [`DiskFile`] or [`Mapping`] that was opened from one. They name the
//! path in each error, and ask the store's [`DiskHook`] first if it has one.

mod file;
mod hook;
mod mappings;
mod path;

pub(crate) use self::file::DiskFile;
pub use self::hook::{DiskHook, DiskOp};
pub(crate) use self::mappings::{Mapping, Mappings, ReadMode};
pub(crate) use self::path::{DiskPath, blocks_size};
