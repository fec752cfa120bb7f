//! A small client: one connection, with any number of requests in flight.

mod admin;
mod calls;
mod diagnosis;
mod dialer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub use calls::PullAnswer;
pub use dialer::Dialer;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::ToSocketAddrs;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::task::AbortOnDropHandle;

use crate::{AccessKey, Frame, FrameCodec, Refusal, Stream};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUED_FRAMES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection to {0} was closed")]
    Closed(Arc<str>),
    #[error("{address} did not answer within {waited:?}")]
    Timeout { address: Arc<str>, waited: Duration },
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl ClientError {
    /// The response code, if the server answered.
    pub fn code(&self) -> Option<i32> {
        if let Self::Refused(refusal) = self { Some(refusal.code) } else { None }
    }
}

/// Clones share the connection, which closes when the last one is dropped. It never reconnects.
#[derive(Clone)]
pub struct RemotingClient {
    address: Arc<str>,
    timeout: Duration,
    /// Of its TLS session, if it has one.
    pub(crate) binding: Option<[u8; 32]>,
    /// The server has answered the handshake, which Apache's do not know.
    pub(crate) is_gantry: bool,
    outgoing: mpsc::Sender<Frame>,
    pending: Arc<Mutex<AwaitedReplies>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct AwaitedReplies {
    last_opaque: i32,
    replies: HashMap<i32, oneshot::Sender<Frame>>,
}

impl RemotingClient {
    pub async fn connect(address: impl ToSocketAddrs + fmt::Display) -> Result<Self, ClientError> {
        Ok(Self::connect_listening(address).await?.0)
    }

    /// Also yields the requests that the server sends. Those that find the channel full are dropped.
    pub async fn connect_listening(
        address: impl ToSocketAddrs + fmt::Display,
    ) -> Result<(Self, mpsc::Receiver<Frame>), ClientError> {
        Self::dial(&Dialer::default(), address).await
    }

    pub(crate) async fn dial(
        dialer: &Dialer,
        address: impl ToSocketAddrs + fmt::Display,
    ) -> Result<(Self, mpsc::Receiver<Frame>), ClientError> {
        let name = address.to_string();
        let stream =
            dialer.open(address).await.map_err(|cause| ClientError::Connect { address: name.clone(), cause })?;
        Ok(Self::over(stream, &name, dialer.key.clone()))
    }

    /// A client on an open connection to `address`, and the requests that the server sends.
    pub fn over(stream: Stream, address: &str, key: Option<AccessKey>) -> (Self, mpsc::Receiver<Frame>) {
        let binding = stream.binding();
        let (outgoing, queued) = mpsc::channel(QUEUED_FRAMES);
        let (requests, incoming) = mpsc::channel(QUEUED_FRAMES);
        let pending = Arc::<Mutex<AwaitedReplies>>::default();
        let task = AbortOnDropHandle::new(tokio::spawn(exchange(stream, key, queued, requests, pending.clone())));
        let client = Self {
            address: address.into(),
            timeout: DEFAULT_TIMEOUT,
            binding,
            is_gantry: false,
            outgoing,
            pending,
            _task: Arc::new(task),
        };
        (client, incoming)
    }

    /// The same connection, with another limit than 5 s on each call.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn is_closed(&self) -> bool {
        self.outgoing.is_closed()
    }

    /// Returns once the connection has ended.
    pub async fn closed(&self) {
        self.outgoing.closed().await;
    }

    /// Sends a request and returns its reply, whatever the reply's code.
    pub async fn call(&self, request: Frame) -> Result<Frame, ClientError> {
        let (sender, reply) = oneshot::channel();
        let slot = AwaitedReply::take(&self.pending, sender);
        self.within_timeout(async {
            self.outgoing.send(Frame { opaque: slot.opaque, ..request }).await.ok()?;
            reply.await.ok()
        })
        .await
    }

    /// Like [`Self::call`], but any code other than success is an error.
    pub async fn ask(&self, request: Frame) -> Result<Frame, ClientError> {
        Ok(self.call(request).await?.into_success()?)
    }

    /// Queues a frame that gets no reply: a one-way request, or a reply to the server.
    pub async fn post(&self, frame: Frame) -> Result<(), ClientError> {
        self.within_timeout(async { self.outgoing.send(frame).await.ok() }).await
    }

    async fn within_timeout<T>(&self, work: impl Future<Output = Option<T>>) -> Result<T, ClientError> {
        match timeout(self.timeout, work).await {
            Ok(outcome) => outcome.ok_or_else(|| ClientError::Closed(self.address.clone())),
            Err(_) => Err(ClientError::Timeout { address: self.address.clone(), waited: self.timeout }),
        }
    }
}

/// A call's entry in the table of awaited replies, which goes however the call ends.
struct AwaitedReply<'a> {
    opaque: i32,
    pending: &'a Mutex<AwaitedReplies>,
}

impl<'a> AwaitedReply<'a> {
    fn take(pending: &'a Mutex<AwaitedReplies>, reply: oneshot::Sender<Frame>) -> Self {
        let mut table = pending.lock();
        let opaque = table.last_opaque.wrapping_add(1);
        table.last_opaque = opaque;
        table.replies.insert(opaque, reply);
        Self { opaque, pending }
    }
}

impl Drop for AwaitedReply<'_> {
    fn drop(&mut self) {
        self.pending.lock().replies.remove(&self.opaque);
    }
}

async fn exchange(
    stream: Stream,
    key: Option<AccessKey>,
    mut queued: mpsc::Receiver<Frame>,
    requests: mpsc::Sender<Frame>,
    pending: Arc<Mutex<AwaitedReplies>>,
) {
    let (input, output) = tokio::io::split(stream);
    let read = async {
        let mut frames = FramedRead::new(input, FrameCodec::default());
        while let Some(Ok(frame)) = frames.next().await {
            if !frame.is_reply() {
                let _ = requests.try_send(frame);
            } else if let Some(caller) = pending.lock().replies.remove(&frame.opaque) {
                let _ = caller.send(frame);
            }
        }
    };
    let write = async {
        let mut frames = futures::stream::poll_fn(|context| queued.poll_recv(context)).map(|mut frame| {
            if let Some(key) = key.as_ref().filter(|_| !frame.is_reply()) {
                key.sign(&mut frame);
            }
            Ok(frame)
        });
        let _ = FramedWrite::new(output, FrameCodec::default()).send_all(&mut frames).await;
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
    // In this order no new call can slip in behind the clearing.
    queued.close();
    pending.lock().replies.clear();
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;
    use tokio_util::codec::Framed;

    use super::*;

    #[tokio::test]
    async fn replies_find_their_calls_in_any_order_and_a_close_fails_the_rest() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = RemotingClient::connect(listener.local_addr().unwrap()).await.unwrap();
        let server = async {
            let mut frames = Framed::new(listener.accept().await.unwrap().0, FrameCodec::default());
            let requests: Vec<_> = frames.by_ref().take(3).map(Result::unwrap).collect().await;
            for request in requests.iter().rev().filter(|request| request.code != 3) {
                frames.send(request.reply_to().with_code(request.code * 10)).await.unwrap();
            }
        };
        let call = |code| client.call(Frame::request(code));
        let (first, second, third, ()) = tokio::join!(call(1), call(2), call(3), server);
        assert_eq!((first.unwrap().code, second.unwrap().code), (10, 20));
        assert!(matches!(third, Err(ClientError::Closed(_))));
        assert!(client.is_closed());
    }
}
