//! The message store, in RocketMQ's on-disk format.
//!
//! One log holds messages and every [`Change`] to topics, groups, offsets and epochs. The [`Catalog`] and the consume
//! queues are projections of it, so a slave that copies the log's bytes has everything.
//!
//! The store is synchronous and starts no threads. [`open`] returns its parts: one thread appends with the [`Writer`],
//! one syncs with the [`Flusher`], one calls [`Maintenance::run_once`], and any number read through a [`Reader`].
//! `docs/internals/store.md` describes the files.

mod catalog;
mod change;
mod clock;
mod damage;
mod disk;
pub mod diverged;
mod error;
mod export;
mod flusher;
mod history;
mod identity;
mod image;
mod import;
mod index;
mod inherited;
pub mod inspect;
mod kept;
mod key;
mod lock;
mod log;
mod maintenance;
mod marks;
mod open;
mod options;
mod pace;
pub mod peer_repair;
mod pending;
mod pop;
mod projector;
mod queues;
mod reader;
mod replay;
mod retention;
mod shared;
#[cfg(test)]
mod simulation;
mod space;
mod sys;
mod volume;
mod writer;

pub use catalog::{Catalog, Committed};
pub use change::{Change, Commit};
pub use clock::Moment;
pub use disk::{DiskHook, DiskOp};
pub use error::{Error, Result};
pub use flusher::Flusher;
pub use history::{Checkpoint, FirstOffsets, History, QueuePosition};
pub use identity::{Identity, RestoredCopy};
pub use inherited::Inheritance;
pub use kept::{KeptOffset, KeptOffsets};
pub use key::QueueKey;
pub use maintenance::Maintenance;
pub use open::{Store, open};
pub use options::{FlushMode, IndexShape, Options};
pub use pending::PendingQueue;
pub use pop::{InFlight, PopAction, PopChange, Unacked};
pub use reader::{
    Boundary, Bounds, KeyMatches, KeyQuery, Lifetimes, Listed, Located, LogChunk, LogView, Messages, Pending,
    PendingEntry, QueueRead, Reader,
};
pub use space::{Missed, Outlook, Retention};
pub use sys::map_scratch_file;
pub use volume::DiskUsage;
pub use writer::{Appended, Arrival, Unsealed, Writer};
