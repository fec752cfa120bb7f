//! Tells a client that has stalled from one that is merely slow, and writes to either.

use std::io::{self, IoSlice};
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::Memory;
use crate::FrameError;

/// How often a connection that holds memory and waits for its client looks at the clock.
pub const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A client has stalled when it moves less than a stride in this time.
const STALL: Duration = Duration::from_secs(1);
const STRIDE_BYTES: usize = 64 << 10;

pub struct TransferPace {
    since: Instant,
    moved: usize,
}

impl Default for TransferPace {
    fn default() -> Self {
        Self::new()
    }
}

impl TransferPace {
    pub fn new() -> Self {
        Self { since: Instant::now(), moved: 0 }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.moved += bytes;
        if self.moved >= STRIDE_BYTES {
            *self = Self::new();
        }
    }

    pub fn has_stalled(&self) -> bool {
        self.since.elapsed() > STALL
    }
}

/// Writes all of `parts`, unless the client stalls while others need memory.
pub async fn write_paced(
    socket: &mut (impl AsyncWrite + Unpin),
    mut parts: &mut [IoSlice<'_>],
    memory: &Memory,
) -> Result<(), FrameError> {
    // Drops empty parts.
    IoSlice::advance_slices(&mut parts, 0);
    // Mostly the socket takes it all at once, and then no clock is needed.
    if let Some(written) = write_some(socket, parts).now_or_never() {
        IoSlice::advance_slices(&mut parts, written?);
        if parts.is_empty() && socket.flush().now_or_never().transpose()?.is_some() {
            return Ok(());
        }
    }
    let mut pace = TransferPace::new();
    loop {
        if parts.is_empty() {
            // TLS holds back what the socket did not take.
            if let Ok(flushed) = timeout(LOOK_EVERY, socket.flush()).await {
                return Ok(flushed?);
            }
        } else if let Ok(written) = timeout(LOOK_EVERY, write_some(socket, parts)).await {
            let written = written?;
            if written == 0 {
                return Err(FrameError::Io(io::ErrorKind::WriteZero.into()));
            }
            IoSlice::advance_slices(&mut parts, written);
            pace.advance(written);
        }
        if pace.has_stalled() && (memory.replies.is_short() || memory.requests.is_short()) {
            return Err(FrameError::Stalled("reading its replies"));
        }
    }
}

async fn write_some(socket: &mut (impl AsyncWrite + Unpin), parts: &[IoSlice<'_>]) -> io::Result<usize> {
    match parts {
        [] => Ok(0),
        // `send` is cheaper than `writev`.
        [only] => socket.write(only).await,
        _ => socket.write_vectored(parts).await,
    }
}
