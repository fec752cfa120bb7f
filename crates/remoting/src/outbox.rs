//! The frames waiting to be written to one client, encoded end to end so that one write carries many.

use std::io::IoSlice;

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
/// From this size on, a reply's body is written from where it is.
const UNCOPIED_BYTES: usize = 8 << 10;

pub struct Outbox {
    memory: Memory,
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
}

struct State {
    queued: Frames,
    /// The size of the write under way.
    writing: usize,
    /// The capacity of the buffer that it is written from.
    writer_capacity: usize,
    share: Share,
}

#[derive(Default)]
struct Frames {
    encoded: BytesMut,
    /// The large bodies, each with the place in `encoded` where it belongs.
    bodies: Vec<(usize, BytesMut)>,
    body_bytes: usize,
    body_capacity: usize,
}

impl Frames {
    fn len(&self) -> usize {
        self.encoded.len() + self.body_bytes
    }

    fn capacity(&self) -> usize {
        self.encoded.capacity() + self.body_capacity
    }

    fn parts(&self) -> Vec<IoSlice<'_>> {
        let (mut parts, mut start) = (Vec::with_capacity(2 * self.bodies.len() + 1), 0);
        for (end, body) in &self.bodies {
            parts.extend([&self.encoded[std::mem::replace(&mut start, *end)..*end], body].map(IoSlice::new));
        }
        parts.push(IoSlice::new(&self.encoded[start..]));
        parts
    }

    fn clear(&mut self) {
        self.encoded.clear();
        (self.bodies, self.body_bytes, self.body_capacity) = (Vec::new(), 0, 0);
    }
}

impl State {
    fn account(&mut self) {
        self.share.resize(self.queued.capacity() + self.writer_capacity);
    }
}

impl Outbox {
    pub fn new(memory: &Memory) -> Self {
        let state = State { queued: Frames::default(), writing: 0, writer_capacity: 0, share: memory.replies.share() };
        Self { memory: memory.clone(), state: Mutex::new(state), filled: Notify::new(), emptied: Notify::new() }
    }

    pub fn push(&self, frame: &Frame) {
        self.queue(|Frames { encoded, .. }| {
            if !frame.body.is_empty() {
                encoded.reserve(HEADER_BYTES + frame.body.len());
            }
            frame.encode(encoded);
        });
    }

    /// As [`Self::push`], but it copies no large body that has an allocation to itself.
    pub fn push_reply(&self, frame: Frame) {
        if frame.body.len() < UNCOPIED_BYTES || !frame.body.is_unique() {
            return self.push(&frame);
        }
        self.queue(|queued| {
            frame.encode_head(&mut queued.encoded);
            let body = BytesMut::from(frame.body);
            queued.body_bytes += body.len();
            queued.body_capacity += body.capacity();
            queued.bodies.push((queued.encoded.len(), body));
        });
    }

    pub fn push_encoded(&self, frames: BytesMut) {
        self.queue(
            |Frames { encoded, .. }| {
                if encoded.is_empty() { *encoded = frames } else { encoded.extend_from_slice(&frames) }
            },
        );
    }

    fn queue(&self, write: impl FnOnce(&mut Frames)) {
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
        let mut batch = Frames::default();
        let is_counted = || self.state.lock().share.is_counted();
        loop {
            // Large buffers are kept only while the client is busy and nobody else needs the memory.
            if !is_counted() {
                self.filled.notified().await;
            } else if Budget::allowance(&self.memory.replies) < Budget::MAX_ALLOWANCE
                || timeout(LOOK_EVERY, self.filled.notified()).await.is_err()
            {
                batch = Frames::default();
                self.shrink();
            }
            {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.queued, &mut batch);
                (state.writing, state.writer_capacity) = (batch.len(), batch.capacity());
            }
            write_paced(&mut socket, &mut batch.parts(), &self.memory).await?;
            batch.clear();
            if batch.capacity() > 4 * Budget::MAX_ALLOWANCE {
                batch = Frames::default();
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
        if state.queued.encoded.is_empty() {
            state.queued = Frames::default();
        }
        state.writer_capacity = 0;
        state.account();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test]
    async fn large_and_small_replies_arrive_in_order_and_a_whole_allocation_counts() {
        let memory = Memory::default();
        let (outbox, free, mut expected) = (Outbox::new(&memory), memory.replies.free(), BytesMut::new());
        for (byte, size) in [(1, 20_000), (2, 0), (3, 9000), (4, 9000), (5, 100)] {
            let mut body = Vec::with_capacity(1 << 20);
            body.resize(size, byte);
            let frame = Frame::request(byte.into()).with_body(body);
            frame.encode(&mut expected);
            outbox.push_reply(frame);
        }
        assert_eq!((free - memory.replies.free()) >> 20, 3);

        let ((mut client, server), mut written) = (duplex(777), vec![0; expected.len()]);
        tokio::select! {
            ended = outbox.write_to(server) => panic!("{ended:?}"),
            read = client.read_exact(&mut written) => assert_eq!(read.unwrap(), expected.len()),
        }
        assert_eq!(written, expected);
    }
}
