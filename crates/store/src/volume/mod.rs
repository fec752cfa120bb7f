//! The file system under the store: its blocks, its inodes, and the blocks that the store sets aside.

pub(crate) mod inodes;
pub(crate) mod reserve;
mod usage;

pub use self::usage::DiskUsage;
pub(crate) use self::usage::{WriteKind, fit_file_size};
