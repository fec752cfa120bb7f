//! What passes over each open replication connection, for `mqadmin haStatus`.

use std::sync::{Arc, Weak};

use gantry_failover::MemberId;
use parking_lot::Mutex;

use super::window::{Tally, Window, now};

/// Who is at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Master,
    Slave(MemberId),
}

#[derive(Clone, Default)]
pub struct Transfer {
    /// The other end's peer address, if it is known.
    pub address: Option<String>,
    /// The log offset of the next byte to pass.
    pub next: u64,
    pub copied_at: u64,
    pub acknowledged_at: u64,
    bytes: Window<1, 6>,
}

impl Transfer {
    pub fn note_copied(&mut self, bytes: usize, next: u64) {
        (self.next, self.copied_at) = (next, now());
        self.bytes.add(Tally::once(0, bytes as u64), self.copied_at);
    }

    pub fn bytes_per_second(&self) -> u64 {
        self.bytes.all(now()).per_second(|tally| tally.bytes) as u64
    }
}

#[derive(Default)]
pub struct Transfers(Mutex<Vec<(End, Weak<Mutex<Transfer>>)>>);

impl Transfers {
    /// It is listed until it is dropped, or the same end connects again.
    pub fn open(&self, end: End, address: Option<String>) -> Arc<Mutex<Transfer>> {
        let transfer = Arc::new(Mutex::new(Transfer { address, ..Transfer::default() }));
        let mut all = self.0.lock();
        all.retain(|(other, transfer)| *other != end && transfer.strong_count() > 0);
        all.push((end, Arc::downgrade(&transfer)));
        transfer
    }

    pub fn with(&self, end: End) -> Option<Transfer> {
        let transfer = self.0.lock().iter().find(|(other, _)| *other == end)?.1.upgrade()?;
        Some(transfer.lock().clone())
    }
}
