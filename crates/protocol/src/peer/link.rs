//! An authenticated connection between two of Gantry's servers, carrying JSON messages and raw frames.

use std::time::Duration;
use std::{fmt, io};

use futures::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite};

use super::handshake::Initiator;
use super::{Credentials, Gatekeeper, Peer, Purpose};
use crate::code::{request, response};
use crate::tls::ServerTls;
use crate::{Dialer, Encoding, Frame, FrameCodec, FrameError, Refusal, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_FRAME_BYTES: usize = 4096;
/// Far above a client's limit, since a slave hands over all the offsets it kept in one message.
const PEER_FRAME_BYTES: usize = 256 << 20;
const MAX_UNSENT_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the peer closed the connection")]
    Closed,
    #[error("the handshake failed: {}", .0.remark)]
    Handshake(#[from] Refusal),
    #[error("the peer sent something unreadable: {0}")]
    Unreadable(String),
}

impl LinkError {
    /// Whether the peer's host said that the peer is not there, as opposed to saying nothing.
    pub fn peer_is_gone(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
        match self {
            Self::Io(cause) => matches!(cause.kind(), ConnectionRefused | ConnectionReset | BrokenPipe),
            Self::Closed => true,
            Self::Handshake(_) | Self::Unreadable(_) => false,
        }
    }

    fn unreadable(cause: impl fmt::Display) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl From<FrameError> for LinkError {
    fn from(error: FrameError) -> Self {
        if let FrameError::Io(cause) = error { Self::Io(cause) } else { Self::unreadable(error) }
    }
}

/// Only the handshake has a time limit of its own; callers bound the rest.
pub struct Link {
    pub sender: LinkSender,
    pub receiver: LinkReceiver,
}

pub struct LinkSender(FramedWrite<WriteHalf<Stream>, FrameCodec>);

/// Receiving is cancel-safe.
pub struct LinkReceiver(FramedRead<ReadHalf<Stream>, FrameCodec>);

impl Link {
    pub async fn connect(
        address: impl ToSocketAddrs + Clone,
        credentials: &Credentials,
        purpose: Purpose,
    ) -> Result<Self, LinkError> {
        match Self::call(Dialer::to_peer(false).open(address.clone()).await?, credentials, purpose).await {
            Err(LinkError::Handshake(refusal)) if refusal.code == response::USE_TLS => {
                Self::call(Dialer::to_peer(true).open(address).await?, credentials, purpose).await
            }
            outcome => outcome,
        }
    }

    async fn call(stream: Stream, credentials: &Credentials, purpose: Purpose) -> Result<Self, LinkError> {
        let binding = stream.binding();
        let mut link = Self::unproven(stream);
        in_time(async {
            let (mut caller, hello) = Initiator::hello(credentials, purpose, binding);
            link.sender.send_frame(hello).await?;
            let proof = caller.prove(link.receiver.receive_frame().await?)?;
            link.sender.send_frame(proof).await?;
            Ok(caller.finish(link.receiver.receive_frame().await?)?)
        })
        .await?;
        Ok(link.proven())
    }

    pub async fn accept(stream: TcpStream, credentials: &Credentials) -> Result<(Self, Peer), LinkError> {
        Self::accept_with(stream, credentials, &ServerTls::default()).await
    }

    /// For a listener that may have a certificate.
    pub async fn accept_with(
        stream: TcpStream,
        credentials: &Credentials,
        tls: &ServerTls,
    ) -> Result<(Self, Peer), LinkError> {
        stream.set_nodelay(true)?;
        let accepted = in_time(async { Ok(tls.accept(stream).await?) }).await?;
        let mut gate = Gatekeeper::new(Some(credentials.cluster.clone()), credentials.secret.clone()).on(&accepted);
        let mut link = Self::unproven(accepted.stream);
        let peer = in_time(async {
            loop {
                let request = link.receiver.receive_frame().await?;
                let answer = gate.answer(&request);
                link.sender.send_frame(answer.clone().unwrap_or_else(|no| request.reply_to().refuse(no))).await?;
                answer?;
                if let Some(peer) = gate.peer() {
                    return Ok(peer.clone());
                }
            }
        })
        .await?;
        Ok((link.proven(), peer))
    }

    fn unproven(mut stream: Stream) -> Self {
        stream.allow_unsent(MAX_UNSENT_BYTES);
        let (input, output) = tokio::io::split(stream);
        Self {
            sender: LinkSender(FramedWrite::new(output, FrameCodec::default())),
            receiver: LinkReceiver(FramedRead::new(input, FrameCodec::limited_to(HANDSHAKE_FRAME_BYTES))),
        }
    }

    fn proven(mut self) -> Self {
        *self.receiver.0.decoder_mut() = FrameCodec::limited_to(PEER_FRAME_BYTES);
        self
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        self.sender.send(message).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        self.receiver.receive().await
    }

    /// The message in a frame that [`LinkSender::send`] sent.
    pub fn message<T: DeserializeOwned>(frame: &Frame) -> Result<T, LinkError> {
        serde_json::from_slice(&frame.body).map_err(LinkError::unreadable)
    }
}

async fn in_time<T>(handshake: impl Future<Output = Result<T, LinkError>>) -> Result<T, LinkError> {
    timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::from)?
}

impl LinkSender {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        let body = serde_json::to_vec(message).map_err(io::Error::from)?;
        self.send_frame(Frame::request(request::PEER_MESSAGE).with_encoding(Encoding::Binary).with_body(body)).await
    }

    pub async fn send_frame(&mut self, frame: Frame) -> Result<(), LinkError> {
        Ok(self.0.send(frame).await?)
    }
}

impl LinkReceiver {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        Link::message(&self.receive_frame().await?)
    }

    pub async fn receive_frame(&mut self) -> Result<Frame, LinkError> {
        Ok(self.0.next().await.ok_or(LinkError::Closed)??)
    }
}
