//! Gathers what HTTP/2 writes, which would otherwise cost a system call for each reply and another for its trailers.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use gantry_protocol::FrameError;
use gantry_protocol::serving::{Memory, write_paced};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};

const MAX_BYTES: usize = 64 << 10;
/// A larger buffer is given back after each write.
const KEPT_BYTES: usize = 2 << 10;

/// One task must poll both sides, first the one that fills it.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    waits_for_room: Option<Waker>,
    is_closed: bool,
    /// The last write's size. The next is likely alike, and growing a buffer step by step would copy it twice over.
    last_write_bytes: usize,
}

impl Outbox {
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    /// Ends once the outbox is closed and empty.
    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin, memory: &Memory) -> Result<(), FrameError> {
        let mut bytes = Vec::new();
        loop {
            poll_fn(|_| {
                let mut state = self.0.lock();
                if state.bytes.is_empty() && !state.is_closed {
                    return Poll::Pending;
                }
                std::mem::swap(&mut state.bytes, &mut bytes);
                state.last_write_bytes = bytes.len();
                state.waits_for_room.take().into_iter().for_each(Waker::wake);
                Poll::Ready(())
            })
            .await;
            if bytes.is_empty() {
                return Ok(socket.shutdown().await?);
            }
            write_paced(&mut socket, &mut [io::IoSlice::new(&bytes)], memory).await?;
            bytes.clear();
            if bytes.capacity() > KEPT_BYTES {
                bytes = Vec::new();
            }
        }
    }
}

impl AsyncWrite for Outbox {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.0.lock();
        if state.bytes.len() >= MAX_BYTES {
            state.waits_for_room = Some(context.waker().clone());
            return Poll::Pending;
        }
        if state.bytes.is_empty() {
            let expected = state.last_write_bytes.min(MAX_BYTES);
            state.bytes.reserve(expected);
        }
        state.bytes.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Tells HTTP/2 not to copy a large reply into its own buffer first.
    fn is_write_vectored(&self) -> bool {
        true
    }
}
