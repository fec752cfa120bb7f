//! One client connection: many requests from each read, many replies in each write, and bounded memory between.

mod authentication;
mod broker_name;
mod departure;
mod memory;
mod relay;
mod wakeup;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use gantry_engine::Error;
use gantry_engine::role::{Admission, ListenerKind, NO_MASTER, Need, Role};
use gantry_engine::session::{ClientConnection, Principal, RefusalPace, Session};
use gantry_engine::stats::RefusalCause;
use gantry_failover::{MemberId, Service};
use gantry_protocol::code::{request, response};
use gantry_protocol::peer::{Credentials, Gatekeeper};
use gantry_protocol::serving::{FrameReader, Incoming};
use gantry_protocol::tls::Accepted;
use gantry_protocol::{Frame, FrameError, Refusal, Stream};
use tokio::io::ReadHalf;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::authentication::Authentication;
use self::broker_name::BrokerNameCheck;
use self::departure::Departure;
use self::memory::{Charge, RequestMemory};
use self::relay::Relay;
use self::wakeup::Wakeup;
use crate::call::caller_of;
use crate::failure::{Failure, refusal_of};
use crate::front::Front;
use crate::request::{Outcome, PROTOCOL, Request, is_send};
use crate::requests::Sends;
use crate::session::ClientSession;
use crate::{limits, requests};

/// For a connection that completes no frame, however many bytes it sends.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// What a refused send counts for until its reply is queued.
const REFUSAL_BYTES: usize = 1024;
/// How often a connection with held requests, or one that must move, looks at the clock.
const REVIEW: Duration = Duration::from_millis(10);
/// The time that every node is given to learn where the group's address points.
const ADDRESS_SETTLING: Duration = Duration::from_millis(500);

/// Takes over a connection whose first bytes are gRPC's, with its client's address and the token that sends it away.
pub type ServeGrpc =
    Arc<dyn Fn(Accepted, SocketAddr, ListenerKind, CancellationToken) -> BoxFuture<'static, ()> + Send + Sync>;

/// Serves a client until it goes, or is sent away. Cancelling `closing` sends it away.
pub async fn serve(
    socket: TcpStream,
    listener: ListenerKind,
    front: Arc<Front>,
    grpc: ServeGrpc,
    closing: CancellationToken,
) {
    let Ok(address) = socket.peer_addr() else { return };

    let accepted = match closing.run_until_cancelled(front.tls.accept(socket)).await {
        Some(Ok(accepted)) if accepted.is_http2 => return grpc(accepted, address, listener, closing).await,
        Some(Ok(accepted)) => accepted,
        Some(Err(error)) => {
            return tracing::warn!(client = %address, %error, "a TLS handshake failed");
        }
        None => return,
    };
    let Credentials { cluster, secret } = front.credentials.clone();
    let gatekeeper = Gatekeeper::new(Some(cluster), secret).on(&accepted);
    let session = Arc::new(ClientSession::new(address, listener, front.config.clone(), &front.pools.memory));
    let listing = front.api.connections.open(address.ip(), PROTOCOL, matches!(accepted.stream, Stream::Tls(_)));
    let (input, output) = tokio::io::split(accepted.stream);
    let mut connection = Connection::new(session.clone(), front.clone(), gatekeeper, listing);
    let ended = tokio::select! {
        // The replies of each round are gathered before any is written.
        biased;
        ended = connection.run(input, closing) => ended,
        ended = session.outbox.write_to(output) => ended,
    };
    match ended {
        Err(error) if !matches!(error, FrameError::Io(_)) => {
            tracing::warn!(client = %address, %error, "closed a connection");
        }
        Err(error) => tracing::debug!(client = %address, %error, "closed a connection"),
        Ok(()) => {}
    }
    session.calls.close();
    front.api.membership.disconnect(session.info.id, session.is_moving());
}

struct Connection {
    session: Arc<ClientSession>,
    /// The same, as the engine takes it.
    shared: Arc<dyn Session>,
    front: Arc<Front>,
    role: watch::Receiver<Role>,
    authentication: Authentication,
    listing: ClientConnection,
    refusals: RefusalPace,
    /// It reads nothing until then, since too many of its sends have been throttled.
    paused_until: Option<Instant>,
    name_check: BrokerNameCheck,
    /// Each yields its outcome, and what it counted for.
    working: FuturesUnordered<BoxFuture<'static, (Outcome, Charge)>>,
    /// Waiting for a master, in the order in which they came.
    held: VecDeque<Request>,
    memory: RequestMemory,
    /// The sends of this round, which reach the appender together.
    sends: Sends,
    /// Cancelled, and replaced, to make parked pulls come back and be routed again.
    recall: CancellationToken,
    relay: Option<Relay>,
    /// Since when the group's address has pointed away from this member.
    misplaced_since: Option<Instant>,
    departure: Option<Departure>,
    knows_go_away: bool,
    last_request: Instant,
    last_review: Instant,
}

impl Connection {
    fn new(session: Arc<ClientSession>, front: Arc<Front>, gatekeeper: Gatekeeper, listing: ClientConnection) -> Self {
        Self {
            role: front.api.gate.watch(),
            // After the role, whose next change then covers any later one of the users.
            authentication: Authentication::new(gatekeeper, &front.users),
            listing,
            refusals: RefusalPace::default(),
            paused_until: None,
            name_check: BrokerNameCheck::default(),
            memory: RequestMemory::new(&front.pools),
            shared: session.clone(),
            session,
            front,
            working: FuturesUnordered::new(),
            held: VecDeque::new(),
            sends: Sends::default(),
            recall: CancellationToken::new(),
            relay: None,
            misplaced_since: None,
            departure: None,
            knows_go_away: false,
            last_request: Instant::now(),
            last_review: Instant::now(),
        }
    }

    async fn run(&mut self, mut socket: ReadHalf<Stream>, closing: CancellationToken) -> Result<(), FrameError> {
        let mut frames =
            FrameReader::new(&self.front.pools.memory.requests, limits::max_body_bytes(&self.front.config));
        let mut last_frame = Instant::now();
        let mut wakeups = wakeup::sources(self.role.clone(), closing, IDLE_LIMIT / 8);
        let mut ended = false;
        loop {
            if let Some(departure) = &self.departure {
                let is_idle = self.working.is_empty() && self.held.is_empty() && self.session.outbox.is_empty();
                if departure.is_over(is_idle, self.last_request, Instant::now()) {
                    return Ok(());
                }
            }
            let in_transit = self.departure.is_some() || !self.held.is_empty() || self.must_move();
            let has_room = !self.session.outbox.is_full();
            let takes_more = self.memory.has_room_for(frames.ready_bytes(), 0);
            let pause = self.paused_until;
            let is_working = has_room && !self.working.is_empty();
            tokio::select! {
                biased;
                Some(wakeup) = wakeups.next() => match wakeup {
                    Wakeup::Role if self.authentication.renew(&self.front.users) => self.reroute().await,
                    // Its key is gone. It would otherwise stay in its groups, and be called about transactions.
                    Wakeup::Role => self.depart(false).await,
                    Wakeup::Closing if self.departure.is_none() => self.depart(self.must_move()).await,
                    Wakeup::Tick if last_frame.elapsed() > IDLE_LIMIT => return Ok(()),
                    Wakeup::Closing | Wakeup::Tick => {}
                },
                Some((outcome, charge)) = self.working.next(), if is_working => self.conclude(outcome, charge).await,
                () = self.session.outbox.written(), if !has_room || self.departure.is_some() => {}
                more = frames.fill(&mut socket), if has_room && takes_more && !ended && pause.is_none() => {
                    ended = !more?;
                    self.last_request = Instant::now();
                    if self.take_frames(&mut frames).await? {
                        last_frame = self.last_request;
                    }
                    if ended {
                        self.client_has_finished().await;
                    }
                }
                () = until(pause), if pause.is_some() => self.paused_until = None,
                () = after(REVIEW), if in_transit || (has_room && !takes_more) => {}
            }
            if in_transit {
                self.review().await;
            }
            self.submit_sends().await;
        }
    }

    /// Routes the whole frames that there is room for, and returns whether there were any.
    async fn take_frames(&mut self, frames: &mut FrameReader) -> Result<bool, FrameError> {
        let mut took_any = false;
        while self.paused_until.is_none()
            && self.memory.has_room_for(frames.ready_bytes(), self.sends.bytes())
            && let Some(incoming) = frames.take()?
        {
            took_any = true;
            if self.sends.is_empty() && is_send(incoming.frame.code) {
                self.sends.expect(&incoming.frame, frames.buffered_bytes());
            }
            if let Some(request) = self.receive(incoming) {
                self.route(request).await;
            }
        }
        Ok(took_any)
    }

    /// Returns the request, unless there is no more to do with the frame.
    fn receive(&mut self, incoming: Incoming) -> Option<Request> {
        let checked = limits::check_body(&self.front.config, &incoming);
        let frame = incoming.frame;
        self.session.encoding.get_or_init(|| frame.encoding);
        if frame.code == request::CLIENT_MOVING {
            self.session.mark_moving();
            self.name_check.trust();
        } else if Gatekeeper::handles(frame.code) {
            let answer = self.authentication.gatekeeper.answer(&frame);
            self.session.outbox.push(&answer.unwrap_or_else(|refusal| frame.reply_to().refuse(refusal)));
        } else if frame.is_reply() {
            self.session.calls.answer(frame);
        } else if let Err(refusal) = checked {
            self.refuse(Request::new(frame, self.last_request), refusal, RefusalCause::Invalid);
        } else {
            self.knows_go_away = departure::knows_go_away(&frame);
            return Some(Request::new(frame, self.last_request));
        }
        None
    }

    /// The client has closed its side. What it sent last, often its offsets, still takes effect.
    async fn client_has_finished(&mut self) {
        self.submit_sends().await;
        while let Some(Some((outcome, charge))) = self.working.next().now_or_never() {
            self.conclude(outcome, charge).await;
        }
        self.front.api.membership.disconnect(self.session.info.id, self.session.is_moving());
        self.depart(false).await;
    }

    async fn route(&mut self, request: Request) {
        // Each time, so that a parked or held request does not outlast its user's rights.
        let principal = match self.authentication.check(&request.frame, &mut self.listing) {
            Ok(principal) => principal,
            Err((refusal, RefusalCause::Throttled)) => return self.refuse_connection(request, refusal),
            Err((refusal, cause)) => return self.refuse(request, refusal, cause),
        };
        if let Some(reply) = self.departure.as_mut().and_then(|departure| departure.dismiss(&request)) {
            return self.reply(&request, &reply);
        }
        let need = request.need();
        if let Err(refusal) = self.name_check.check(&request.frame, &self.front.config.broker_name, request.received) {
            return self.turn_away(request, refusal);
        }
        let role = *self.role.borrow();
        match self.front.api.gate.admit(need, self.session.listener, role) {
            Admission::Refuse(error) => {
                let cause = RefusalCause::of_role(&error, role.service);
                self.refuse(request, refusal_of(error), cause);
            }
            // A write never overtakes one that is held.
            _ if need == Need::Write && self.holds_a_write() => self.hold(request),
            Admission::Here => self.answer(request, principal).await,
            Admission::Hold => self.hold(request),
            // The relaying member has the wrong master. It asks its own controller rather than start a chain of relays.
            Admission::Forward(_) if self.session.is_moving() => {
                self.reply(&request, &request.frame.reply_to().with_code(response::GO_AWAY));
            }
            // Boxed, so that no connection carries the state of a relay that it is not opening.
            Admission::Forward(master) => Box::pin(self.relay_to(master, request)).await,
        }
    }

    async fn answer(&mut self, mut request: Request, principal: Principal) {
        if !is_send(request.frame.code) {
            let Some(charge) = self.memory.admit(&mut request) else { return self.refuse_as_busy(request) };
            let answer =
                requests::answer(self.front.clone(), self.session.clone(), principal, request, self.recall.clone());
            return self.work(answer, charge);
        }
        let (caller, bytes) = (caller_of(&request.frame, &self.shared, &principal), request.frame.body.len());
        if let Some((outcome, is_throttled)) = self.sends.add(&self.front, caller, request).await {
            if is_throttled {
                self.paused_until = self.refusals.note(bytes, Instant::now());
            }
            let charge = self.memory.add(REFUSAL_BYTES);
            self.work(std::future::ready(outcome), charge);
        }
    }

    async fn submit_sends(&mut self) {
        // Even if all were refused, since no pool counts the buffers that those leave behind.
        let sends = std::mem::take(&mut self.sends);
        if !sends.is_empty() {
            let charge = self.memory.add(sends.bytes());
            let acknowledged = sends.submit(self.front.clone()).await;
            self.work(acknowledged, charge);
        }
    }

    async fn relay_to(&mut self, master: MemberId, mut request: Request) {
        let Some(address) = self.front.api.gate.group_port_of(master) else {
            return self.hold(request);
        };
        // With requests held, the master was unreachable a moment ago: one attempt for each review is enough.
        if !self.relay.as_ref().is_some_and(|relay| relay.reaches(address)) {
            self.relay = if self.held.is_empty() {
                Relay::open(address, &self.front.credentials, self.session.clone()).await
            } else {
                None
            };
        }
        let Some(relay) = &self.relay else { return self.hold(request) };
        let Some(charge) = self.memory.admit(&mut request) else { return self.refuse_as_busy(request) };
        self.work(relay.forward(request, self.recall.clone()), charge);
    }

    fn work(&mut self, outcome: impl Future<Output = Outcome> + Send + 'static, charge: Charge) {
        self.working.push(Box::pin(outcome.map(move |outcome| (outcome, charge))));
    }

    async fn conclude(&mut self, outcome: Outcome, charge: Charge) {
        self.memory.release(charge);
        match outcome {
            Outcome::Done => {}
            Outcome::Reply(reply) => self.session.outbox.push_reply(self.front.pools.memory.afford(reply)),
            Outcome::Replies(replies) => self.session.outbox.push_encoded(replies),
            Outcome::Again(requests) => {
                for request in requests {
                    self.route(request).await;
                }
            }
            Outcome::Abandoned(request) => self.abandon(request),
        }
    }

    fn hold(&mut self, mut request: Request) {
        if request.wait_for_master() >= request.need().timeout() {
            return self.abandon(request);
        }
        self.memory.add(request.size());
        self.held.push_back(request);
    }

    fn holds_a_write(&self) -> bool {
        self.held.iter().rev().any(|request| request.need() == Need::Write)
    }

    /// Gives up on finding the request a master. A query is left to time out, which no client mistakes for "none".
    fn abandon(&self, request: Request) {
        if request.need() != Need::Query {
            self.refuse(request, refusal_of(Error::unavailable(NO_MASTER)), RefusalCause::NoMaster);
        }
    }

    /// For a request to another group. A query ends the connection instead, since an error would pass for "none".
    fn turn_away(&mut self, request: Request, refusal: Refusal) {
        let is_query = request.need() == Need::Query;
        if is_query || self.name_check.has_strayed(request.received) {
            self.departure.get_or_insert_with(|| Departure::begin(false, Instant::now()));
        }
        if is_query {
            self.front.metrics.count(&request, refusal.code, Some(RefusalCause::WrongGroup));
        } else {
            self.refuse(request, refusal, RefusalCause::WrongGroup);
        }
    }

    /// For a user that has all the connections that it may have. Some clients would take the refusal of a query for
    /// "none", and that of a send-back for success, so those get no answer.
    fn refuse_connection(&mut self, request: Request, refusal: Refusal) {
        self.departure.get_or_insert_with(|| Departure::begin(false, Instant::now()));
        self.paused_until = self.refusals.note(request.frame.body.len(), Instant::now());
        if request.need() == Need::Query || request.frame.code == request::SEND_BACK {
            self.front.metrics.count(&request, refusal.code, Some(RefusalCause::Throttled));
        } else {
            self.refuse(request, refusal, RefusalCause::Throttled);
        }
    }

    fn refuse_as_busy(&self, request: Request) {
        let refusal =
            Refusal::new(response::SYSTEM_BUSY, "too many replies are waiting for their requesters; try again");
        self.refuse(request, refusal, RefusalCause::Busy);
    }

    fn refuse(&self, request: Request, refusal: Refusal, cause: RefusalCause) {
        let answer = Err(Failure::Refused(refusal, Some(cause)));
        if let Outcome::Reply(reply) = self.front.conclude(request, self.session.info.address, answer) {
            self.session.outbox.push(&reply);
        }
    }

    fn reply(&self, request: &Request, reply: &Frame) {
        if !request.frame.is_one_way() {
            self.session.outbox.push(reply);
        }
    }

    /// Routes again everything that is waiting, since the answer may have changed.
    async fn reroute(&mut self) {
        std::mem::take(&mut self.recall).cancel();
        if !self.role.borrow().is_slave() {
            self.relay = None;
        }
        self.retry_held().await;
    }

    async fn retry_held(&mut self) {
        for request in std::mem::take(&mut self.held) {
            self.memory.release(Charge::Waiting(request.size()));
            self.route(request).await;
        }
    }

    fn must_move(&self) -> bool {
        self.session.listener == ListenerKind::Group
            && !self.session.is_moving()
            && matches!(self.role.borrow().service, Service::Relay(_))
    }

    async fn review(&mut self) {
        let now = Instant::now();
        if now < self.last_review + REVIEW {
            return;
        }
        self.last_review = now;
        let misplaced = self.must_move() && self.front.api.gate.address_has_left();
        self.misplaced_since = misplaced.then(|| self.misplaced_since.unwrap_or(now));
        if self.departure.is_none() && self.misplaced_since.is_some_and(|since| now >= since + ADDRESS_SETTLING) {
            self.depart(true).await;
        }
        self.retry_held().await;
    }

    async fn depart(&mut self, has_successor: bool) {
        self.departure.get_or_insert_with(|| Departure::begin(has_successor && self.knows_go_away, Instant::now()));
        self.reroute().await;
    }
}

/// A sleep that costs nothing in a `select!` branch that is switched off.
async fn after(duration: Duration) {
    sleep(duration).await;
}

/// As [`after`]. It is boxed, since few connections ever need it.
async fn until(time: Option<Instant>) {
    if let Some(time) = time {
        Box::pin(sleep_until(time.into())).await;
    }
}
