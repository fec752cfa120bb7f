//! What one connection's unanswered requests take of the broker's memory, and whether it may take on more.

use std::sync::Arc;

use gantry_memory::{FREE_BYTES, Pool, Share};

use super::gate::Need;
use crate::requests::{Request, Services};

/// A consumer has one for each of its queues.
const MAX_PARKED_PULLS: usize = 32_768;
/// The state of a request's handler.
const HANDLER_BYTES: usize = 1536;
/// What is beyond an ordinary header is a filter or JSON, which grows about this much when it is parsed.
const ORDINARY_BYTES: usize = 1024;
const PARSED_GROWTH: usize = 8;

/// What one piece of work counts for.
#[derive(Clone, Copy)]
pub enum Charge {
    Waiting(usize),
    /// A pull may wait for a minute in ordinary use, so it draws on a pool of its own and holds up no other request.
    Parked(usize),
}

pub struct Load {
    pool: Arc<Pool>,
    /// For a master, a relay or their acknowledgement.
    waiting: Share,
    parked: Share,
    parked_pulls: usize,
}

impl Load {
    pub fn new(services: &Services) -> Self {
        let pool = services.memory.requests.clone();
        Self { waiting: pool.share(), pool, parked: services.parked_pulls.share(), parked_pulls: 0 }
    }

    /// Counts a request that is about to be handled, and tells a pull whether it may park.
    pub fn admit(&mut self, request: &mut Request) -> Charge {
        let size = request.size();
        let bytes = HANDLER_BYTES + size + PARSED_GROWTH * size.saturating_sub(ORDINARY_BYTES);
        let parked = self.parked.bytes() + bytes;
        request.may_park = Need::of(request.frame.code) == Need::Pull
            && self.parked_pulls < MAX_PARKED_PULLS
            && self.parked.try_resize(parked, parked / 4);
        if !request.may_park {
            return self.add(bytes);
        }
        self.parked_pulls += 1;
        Charge::Parked(bytes)
    }

    pub fn add(&mut self, bytes: usize) -> Charge {
        self.waiting.resize(self.waiting.bytes() + bytes);
        Charge::Waiting(bytes)
    }

    pub fn release(&mut self, charge: Charge) {
        match charge {
            Charge::Waiting(bytes) => self.waiting.resize(self.waiting.bytes() - bytes),
            Charge::Parked(bytes) => {
                self.parked.resize(self.parked.bytes() - bytes);
                self.parked_pulls -= 1;
            }
        }
    }

    /// Whether to take a frame, after `uncounted` bytes of sends. A connection leaves as much free as it holds, so a
    /// busy producer slows down before a quiet one notices.
    pub fn has_room_for(&self, frame_bytes: usize, uncounted: usize) -> bool {
        let own = self.waiting.bytes() + uncounted;
        own + frame_bytes <= FREE_BYTES || own + uncounted < self.pool.free()
    }
}
