//! The frames waiting to be written to one client, encoded end to end so that one write carries many.

use bytes::BytesMut;
use gantry_engine::session::Budget;
use gantry_memory::Share;
use gantry_protocol::serving::{LOOK_EVERY, Memory, write_paced};
use gantry_protocol::{Frame, FrameError};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::sync::Notify;
use tokio::time::timeout;

/// Saves a large reply from doubling the buffer after its header.
const HEADER_BYTES: usize = 512;

pub struct Outbox {
    memory: Memory,
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
}

struct State {
    queued: BytesMut,
    /// The size of the write under way.
    writing: usize,
    /// The capacity of the buffer that it is written from.
    writer_capacity: usize,
    share: Share,
}

impl State {
    fn account(&mut self) {
        self.share.resize(self.queued.capacity() + self.writer_capacity);
    }
}

impl Outbox {
    pub fn new(memory: &Memory) -> Self {
        let state = State { queued: BytesMut::new(), writing: 0, writer_capacity: 0, share: memory.replies.share() };
        Self { memory: memory.clone(), state: Mutex::new(state), filled: Notify::new(), emptied: Notify::new() }
    }

    pub fn push(&self, frame: &Frame) {
        self.queue(|queued| {
            if !frame.body.is_empty() {
                queued.reserve(HEADER_BYTES + frame.body.len());
            }
            frame.encode(queued);
        });
    }

    pub fn push_encoded(&self, frames: BytesMut) {
        self.queue(|queued| if queued.is_empty() { *queued = frames } else { queued.extend_from_slice(&frames) });
    }

    fn queue(&self, write: impl FnOnce(&mut BytesMut)) {
        let mut state = self.state.lock();
        write(&mut state.queued);
        state.account();
        drop(state);
        self.filled.notify_one();
    }

    /// Queues a notice that the client can do without, unless it is behind on its replies.
    pub fn offer(&self, frame: &Frame) -> bool {
        let has_room = !self.is_full();
        if has_room {
            self.push(frame);
        }
        has_room
    }

    /// The connection then takes no more requests, so a client that does not read holds this and one more reply.
    pub fn is_full(&self) -> bool {
        self.unwritten() >= Budget::allowance(&self.memory.replies)
    }

    pub fn is_empty(&self) -> bool {
        self.unwritten() == 0
    }

    fn unwritten(&self) -> usize {
        let state = self.state.lock();
        state.queued.len() + state.writing
    }

    /// Returns when a write has ended, or ended since the last call.
    pub async fn written(&self) {
        self.emptied.notified().await;
    }

    /// Writes whatever is queued, until the socket fails or the client is given up.
    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> Result<(), FrameError> {
        let mut batch = BytesMut::new();
        let is_counted = || self.state.lock().share.is_counted();
        loop {
            // Large buffers are kept only while the client is busy and nobody else needs the memory.
            if !is_counted() {
                self.filled.notified().await;
            } else if Budget::allowance(&self.memory.replies) < Budget::MAX_ALLOWANCE
                || timeout(LOOK_EVERY, self.filled.notified()).await.is_err()
            {
                batch = BytesMut::new();
                self.shrink();
            }
            {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.queued, &mut batch);
                (state.writing, state.writer_capacity) = (batch.len(), batch.capacity());
            }
            write_paced(&mut socket, &batch, &self.memory).await?;
            batch.clear();
            if batch.capacity() > 4 * Budget::MAX_ALLOWANCE {
                batch = BytesMut::new();
            }
            {
                let mut state = self.state.lock();
                (state.writing, state.writer_capacity) = (0, batch.capacity());
                state.account();
            }
            self.emptied.notify_one();
        }
    }

    fn shrink(&self) {
        let mut state = self.state.lock();
        if state.queued.is_empty() {
            state.queued = BytesMut::new();
        }
        state.writer_capacity = 0;
        state.account();
    }
}
