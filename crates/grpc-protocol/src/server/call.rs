//! One call, as a server sees it: its headers, its requests and the way to reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use gantry_memory::{FREE_BYTES, Pool, Share};
use gantry_protocol::serving::{LOOK_EVERY, TransferPace};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, Request, Response, Uri, header};
use tokio::time::timeout;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::limits::{WINDOW_BYTES, check_send};
use super::link::{GrpcLink, Unsent};
use super::reader::RequestReader;
use crate::types::{Code, HeartbeatResponse, Status};
use crate::{CLIENT_ID, GrpcMessages, Rpc};

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// For a request to find memory.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Call {
    pub rpc: Rpc,
    /// Its authority is what the client has dialled.
    pub uri: Uri,
    pub headers: HeaderMap,
    pub received: Instant,
    pub requests: CallRequests,
    pub replies: CallReplies,
}

impl Call {
    /// `None` if it is for another service, which the client has then been told.
    pub(super) fn of(
        request: Request<RecvStream>,
        respond: SendResponse<Unsent>,
        link: &Arc<GrpcLink>,
    ) -> Option<Self> {
        let replies = CallReplies { respond, stream: None, link: link.clone() };
        let (head, body) = request.into_parts();
        let Some(rpc) = Rpc::at(head.uri.path()) else {
            replies.end(tonic::Status::unimplemented("this server has only apache.rocketmq.v2.MessagingService"));
            return None;
        };
        let share = link.limits.memory.requests.share();
        let requests =
            CallRequests { rpc, reader: Some(RequestReader::new(body)), partial: None, share, link: link.clone() };
        Some(Self { rpc, uri: head.uri, headers: head.headers, received: Instant::now(), requests, replies })
    }

    pub fn client_id(&self) -> Option<&str> {
        const NAME: HeaderName = HeaderName::from_static(CLIENT_ID);
        str::from_utf8(self.headers.get(NAME)?.as_bytes()).ok().filter(|id| !id.is_empty())
    }

    /// How long after `received` the client gives up.
    pub fn timeout(&self) -> Option<Duration> {
        let text = self.headers.get(TIMEOUT)?.to_str().ok()?;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let nanos = match unit {
            "n" => 1,
            "u" => 1_000,
            "m" => 1_000_000,
            "S" => 1_000_000_000,
            "M" => 60_000_000_000,
            "H" => 3_600_000_000_000,
            _ => return None,
        };
        Duration::from_nanos(nanos).checked_mul(count.parse().ok()?)
    }
}

pub fn decode<M: prost::Message + Default>(request: Bytes) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::new(Code::BadRequest, format!("the request cannot be decoded: {error}")))
}

/// A call's requests. The last one counts against the server's memory until this is dropped.
pub struct CallRequests {
    rpc: Rpc,
    reader: Option<RequestReader>,
    /// A request's length, and what has come of it.
    partial: Option<(usize, Vec<u8>)>,
    share: Share,
    link: Arc<GrpcLink>,
}

impl CallRequests {
    /// The request of a call that has only one.
    pub async fn only<M: prost::Message + Default>(&mut self) -> Result<M, Status> {
        decode(self.only_raw().await?)
    }

    pub async fn only_raw(&mut self) -> Result<Bytes, Status> {
        let request = self.next_raw().await;
        // Whatever else the client sends is discarded.
        self.reader = None;
        request?.ok_or_else(|| Status::new(Code::BadRequest, "the call has no request"))
    }

    /// The next request of a stream, or `None` at its end. Cancel-safe.
    pub async fn next<M: prost::Message + Default>(&mut self) -> Result<Option<M>, Status> {
        self.next_raw().await?.map(decode).transpose()
    }

    /// Stops counting the last request.
    pub fn release(&mut self) {
        self.share.resize(0);
    }

    async fn next_raw(&mut self) -> Result<Option<Bytes>, Status> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let request = 'read: {
            if self.partial.is_none() {
                self.share.resize(0);
                let Some(length) = reader.length().await? else { return Ok(None) };
                self.partial = Some((length, Vec::new()));
                // Mostly a small request is here whole, and then needs neither a copy nor a clock.
                if length <= FREE_BYTES {
                    let first = reader.some(length).await?;
                    if first.len() == length {
                        break 'read first;
                    }
                    self.partial = Some((length, first.to_vec()));
                }
            }
            Box::pin(self.gather()).await?
        };
        self.partial = None;
        self.link.has_heard.store(true, Relaxed);
        if self.rpc == Rpc::SendMessage {
            check_send(&request)?;
        }
        Ok(Some(request))
    }

    /// The buffer grows only as bytes arrive, and only while the pool has room for all the rest. So whoever grew last
    /// can always finish.
    async fn gather(&mut self) -> Result<Bytes, Status> {
        let Self { rpc, reader: Some(reader), partial: Some((length, request)), share, link } = self else {
            return Ok(Bytes::new());
        };
        let (length, limits) = (*length, &link.limits);
        if let Err(refusal) = limits.check_length(*rpc, length) {
            return Err(skip(reader, length, refusal).await);
        }
        let mut pace = TransferPace::new();
        while request.len() < length {
            if request.len() == request.capacity() {
                let capacity = length.min((2 * request.len()).max(16 << 10));
                let mut grow = || share.try_resize(capacity, length - capacity + length / 4);
                if !grow() {
                    let place = limits.waiting.claim(length.min(WINDOW_BYTES as usize));
                    if place.is_none() || timeout(MEMORY_TIMEOUT, Pool::wait_until(grow)).await.is_err() {
                        let rest = length - std::mem::take(request).len();
                        share.resize(0);
                        let refusal = Status::new(Code::TooManyRequests, "too many large requests at once; try again");
                        return Err(skip(reader, rest, refusal).await);
                    }
                    pace = TransferPace::new();
                }
                request.reserve_exact(capacity - request.len());
            }
            if let Ok(bytes) = timeout(LOOK_EVERY, reader.some(length.min(request.capacity()) - request.len())).await {
                let bytes = bytes?;
                pace.advance(bytes.len());
                request.extend_from_slice(&bytes);
            }
            if request.len() < length && share.is_counted() && pace.has_stalled() && limits.memory.requests.is_short() {
                return Err(Status::new(Code::RequestTimeout, "the request stalled while others needed its memory"));
            }
        }
        Ok(std::mem::take(request).into())
    }
}

/// Some clients do not look at a reply before they have sent all of their request.
async fn skip(reader: &mut RequestReader, mut bytes: usize, refusal: Status) -> Status {
    while bytes > 0
        && let Ok(skipped) = reader.some(bytes).await
    {
        bytes -= skipped.len();
    }
    refusal
}

/// A call's replies. Dropping it before the call is finished resets the call.
pub struct CallReplies {
    respond: SendResponse<Unsent>,
    stream: Option<SendStream<Unsent>>,
    link: Arc<GrpcLink>,
}

impl CallReplies {
    /// Queues replies of a stream. False if the client has given up on the call.
    pub fn send(&mut self, replies: GrpcMessages) -> bool {
        if self.stream.is_none() {
            self.stream = self.respond.send_response(head(), false).ok();
        }
        self.stream.as_mut().is_some_and(|stream| stream.send_data(self.link.queue(replies), false).is_ok())
    }

    /// Queues the last replies. False if the client has given up on the call.
    pub fn finish(mut self, replies: GrpcMessages) -> bool {
        let is_wanted = replies.0.is_empty() || self.send(replies);
        self.end(tonic::Status::ok(""));
        is_wanted
    }

    /// Answers a call of any method with only a status.
    pub fn refuse(self, status: Status) {
        self.finish(GrpcMessages::of(&HeartbeatResponse { status: Some(status) }));
    }

    /// The same for a Telemetry stream, whose clients show only gRPC's own status.
    pub fn fail(mut self, status: Status) {
        let failure = match status.code() {
            Code::Unauthorized | Code::Forbidden => tonic::Status::permission_denied(&status.message),
            _ => tonic::Status::invalid_argument(&status.message),
        };
        self.send(GrpcMessages::of(&HeartbeatResponse { status: Some(status) }));
        self.end(failure);
    }

    /// Ends the call as a broken connection would, which makes clients try again.
    pub fn unavailable(self, why: &'static str) {
        self.end(tonic::Status::unavailable(why));
    }

    /// Waits until the client gives up on the call.
    pub async fn cancelled(&mut self) {
        let _ = poll_fn(|context| match &mut self.stream {
            Some(stream) => stream.poll_reset(context),
            None => self.respond.poll_reset(context),
        })
        .await;
    }

    fn end(mut self, status: tonic::Status) {
        let mut trailers = HeaderMap::with_capacity(1);
        let _ = status.add_header(&mut trailers);
        if let Some(stream) = &mut self.stream {
            let _ = stream.send_trailers(trailers);
        } else {
            let mut head = head();
            head.headers_mut().extend(trailers);
            let _ = self.respond.send_response(head, true);
        }
    }
}

fn head() -> Response<()> {
    let mut head = Response::new(());
    // A map that grows by itself begins with room for six.
    *head.headers_mut() = HeaderMap::with_capacity(1);
    head.headers_mut().insert(header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    head
}
