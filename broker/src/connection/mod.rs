//! One client connection: many requests from each read, many replies in each write, and bounded memory between.

mod addressee;
mod admission;
mod caller;
mod departure;
mod gate;
mod load;
mod news;
mod outbox;
mod questions;
mod relay;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use addressee::Addressee;
use admission::Admission;
pub use admission::Denial;
pub use caller::{Caller, Door};
use departure::Departure;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use gantry_failover::{MemberId, Service};
use gantry_protocol::code::{request, response};
use gantry_protocol::peer::{Credentials, Gatekeeper};
use gantry_protocol::serving::{FrameReader, Incoming, Seldom};
use gantry_protocol::{Frame, FrameError, Refusal, Stream};
pub use gate::unavailable_because;
use gate::{Need, Route};
use load::{Charge, Load};
use news::News;
use relay::Relay;
use tokio::io::ReadHalf;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::limits;
use crate::metrics::Cause;
use crate::requests::{self, Outcome, Request, Sends, Services};
use crate::role::Stance;

/// For a connection that completes no frame, however many bytes it sends.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// What a refused send counts for until its reply is queued.
const REFUSAL_BYTES: usize = 1024;
/// How often a connection with held requests, or one that must move, looks at the clock.
const REVIEW: Duration = Duration::from_millis(10);
/// The time that every node is given to learn where the group's address points.
const ADDRESS_SETTLING: Duration = Duration::from_millis(500);

/// Serves a client until it goes, or is sent away. Cancelling `closing` sends it away.
pub async fn serve(socket: TcpStream, door: Door, services: Arc<Services>, closing: CancellationToken) {
    let Ok(address) = socket.peer_addr() else { return };
    static COMPLAINTS: Seldom = Seldom::new();
    let accepted = match closing.run_until_cancelled(services.tls.accept(socket)).await {
        Some(Ok(accepted)) => accepted,
        Some(Err(error)) if COMPLAINTS.is_due() => {
            return tracing::warn!(client = %address, %error, "a TLS handshake failed");
        }
        _ => return,
    };
    let Credentials { cluster, secret } = services.credentials.clone();
    let gatekeeper = Gatekeeper::new(Some(cluster), secret).on(&accepted);
    let caller = Arc::new(Caller::new(address, door, &services.memory));
    let (input, output) = tokio::io::split(accepted.stream);
    let mut connection = Connection::new(caller.clone(), services.clone(), gatekeeper);
    let ended = tokio::select! {
        // The replies of each round are gathered before any is written.
        biased;
        ended = connection.run(input, closing) => ended,
        ended = caller.outbox.write_to(output) => ended,
    };
    match ended {
        Err(error) if !matches!(error, FrameError::Io(_)) && COMPLAINTS.is_due() => {
            tracing::warn!(client = %address, %error, "closed a connection");
        }
        Err(error) => tracing::debug!(client = %address, %error, "closed a connection"),
        Ok(()) => {}
    }
    caller.questions.close();
    services.groups.disconnect(&caller);
}

struct Connection {
    caller: Arc<Caller>,
    services: Arc<Services>,
    stance: watch::Receiver<Stance>,
    admission: Admission,
    addressee: Addressee,
    /// Each yields its outcome, and what it counted for.
    working: FuturesUnordered<BoxFuture<'static, (Outcome, Charge)>>,
    /// Waiting for a master, in the order in which they came.
    held: VecDeque<Request>,
    load: Load,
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
    fn new(caller: Arc<Caller>, services: Arc<Services>, gatekeeper: Gatekeeper) -> Self {
        Self {
            stance: services.standing.watch_stance(),
            // After the stance, whose next change then covers any later one of the users.
            admission: Admission::new(gatekeeper, &services.users),
            addressee: Addressee::default(),
            load: Load::new(&services),
            caller,
            services,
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
            FrameReader::new(&self.services.memory.requests, limits::max_body_bytes(&self.services.config));
        let mut last_frame = Instant::now();
        let mut news = news::sources(self.stance.clone(), closing, IDLE_LIMIT / 8);
        let mut ended = false;
        loop {
            if let Some(departure) = &self.departure {
                let settled = self.working.is_empty() && self.held.is_empty() && self.caller.outbox.is_empty();
                if departure.is_over(settled, self.last_request, Instant::now()) {
                    return Ok(());
                }
            }
            let in_transit = self.departure.is_some() || !self.held.is_empty() || self.must_move();
            let has_room = !self.caller.outbox.is_full();
            let takes_more = self.load.has_room_for(frames.ready_bytes(), 0);
            let is_working = has_room && !self.working.is_empty();
            tokio::select! {
                biased;
                Some(news) = news.next() => match news {
                    News::Stance if self.admission.renew(&self.services.users) => self.reroute().await,
                    // Its key is gone. It would otherwise stay in its groups, and be called about transactions.
                    News::Stance => self.depart(false).await,
                    News::Closing if self.departure.is_none() => self.depart(self.must_move()).await,
                    News::Tick if last_frame.elapsed() > IDLE_LIMIT => return Ok(()),
                    News::Closing | News::Tick => {}
                },
                Some((outcome, charge)) = self.working.next(), if is_working => self.conclude(outcome, charge).await,
                () = self.caller.outbox.written(), if !has_room || self.departure.is_some() => {}
                more = frames.fill(&mut socket), if has_room && takes_more && !ended => {
                    ended = !more?;
                    self.last_request = Instant::now();
                    if self.take_frames(&mut frames).await? {
                        last_frame = self.last_request;
                    }
                    if ended {
                        self.client_has_finished().await;
                    }
                }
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
        while self.load.has_room_for(frames.ready_bytes(), self.sends.bytes())
            && let Some(incoming) = frames.take()?
        {
            took_any = true;
            if self.sends.is_empty() && requests::is_send(incoming.frame.code) {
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
        let checked = limits::check_body(&self.services.config, &incoming);
        let frame = incoming.frame;
        self.caller.encoding.get_or_init(|| frame.encoding);
        if frame.code == request::CLIENT_MOVING {
            self.caller.mark_moving();
            self.addressee.trust();
        } else if Gatekeeper::handles(frame.code) {
            let answer = self.admission.gatekeeper.answer(&frame);
            self.caller.outbox.push(&answer.unwrap_or_else(|refusal| frame.reply_to().refuse(refusal)));
        } else if frame.is_reply() {
            self.caller.questions.answer(frame);
        } else if let Err(refusal) = checked {
            self.refuse(&Request::new(frame, self.last_request), refusal, Cause::Invalid);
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
        self.services.groups.disconnect(&self.caller);
        self.depart(false).await;
    }

    async fn route(&mut self, mut request: Request) {
        // Each time, so that a parked or held request does not outlast its user's rights.
        match self.admission.check(&request.frame) {
            Ok(user) => request.user = user,
            Err((denial, refusal)) => {
                let refusal = denial.report(refusal, &self.caller, &request.frame);
                let cause = Cause::of_denial(denial, &refusal);
                return self.refuse(&request, refusal, cause);
            }
        }
        if let Some(reply) = self.departure.as_mut().and_then(|departure| departure.dismiss(&request)) {
            return self.reply(&request, &reply);
        }
        let need = Need::of(request.frame.code);
        if let Err(refusal) = self.addressee.check(&request.frame, &self.services.config.broker_name, request.received)
        {
            return self.turn_away(&request, refusal);
        }
        let stance = *self.stance.borrow();
        match gate::route(need, self.caller.door, stance) {
            Route::Refuse(refusal) if stance.rules() && self.services.full_slaves.any() => {
                let refusal = unavailable_because(format!("{}, since a slave's disk is full", refusal.remark));
                self.refuse(&request, refusal, Cause::DiskFull);
            }
            Route::Refuse(refusal) => self.refuse(&request, refusal, Cause::of_role(stance.service)),
            // A write never overtakes one that is held.
            _ if need == Need::Write && self.holds_a_write() => self.hold(request),
            Route::Here => self.answer(request).await,
            Route::Hold => self.hold(request),
            // The relaying member has the wrong master. It asks its own controller rather than start a chain of relays.
            Route::Relay(_) if self.caller.is_moving() => {
                self.reply(&request, &request.frame.reply_to().with_code(response::GO_AWAY));
            }
            // Boxed, so that no connection carries the state of a relay that it is not opening.
            Route::Relay(master) => Box::pin(self.relay_to(master, request)).await,
        }
    }

    async fn answer(&mut self, mut request: Request) {
        if !requests::is_send(request.frame.code) {
            let charge = self.load.admit(&mut request);
            let answer = requests::answer(self.services.clone(), self.caller.clone(), request, self.recall.clone());
            return self.work(answer, charge);
        }
        if let Some(outcome) = self.sends.add(&self.services, &self.caller, request).await {
            let charge = self.load.add(REFUSAL_BYTES);
            self.work(std::future::ready(outcome), charge);
        }
    }

    async fn submit_sends(&mut self) {
        // Even if all were refused, since no pool counts the buffers that those leave behind.
        let sends = std::mem::take(&mut self.sends);
        if !sends.is_empty() {
            let charge = self.load.add(sends.bytes());
            let acknowledged = sends.submit(&self.services).await;
            self.work(acknowledged, charge);
        }
    }

    async fn relay_to(&mut self, master: MemberId, mut request: Request) {
        let Some(address) = self.services.controllers.member(master).and_then(|member| member.group_port) else {
            return self.hold(request);
        };
        // With requests held, the master was unreachable a moment ago: one attempt for each review is enough.
        if !self.relay.as_ref().is_some_and(|relay| relay.reaches(address)) {
            self.relay = if self.held.is_empty() {
                Relay::open(address, &self.services.credentials, self.caller.clone()).await
            } else {
                None
            };
        }
        let Some(relay) = &self.relay else { return self.hold(request) };
        let charge = self.load.admit(&mut request);
        self.work(relay.forward(request, self.recall.clone()), charge);
    }

    fn work(&mut self, outcome: impl Future<Output = Outcome> + Send + 'static, charge: Charge) {
        self.working.push(Box::pin(outcome.map(move |outcome| (outcome, charge))));
    }

    async fn conclude(&mut self, outcome: Outcome, charge: Charge) {
        self.load.release(charge);
        match outcome {
            Outcome::Done => {}
            Outcome::Reply(reply) => self.caller.outbox.push(&self.services.memory.afford(reply)),
            Outcome::Replies(replies) => self.caller.outbox.push_encoded(replies),
            Outcome::Again(requests) => {
                for request in requests {
                    self.route(request).await;
                }
            }
            Outcome::Abandoned(request) => self.abandon(&request),
        }
    }

    fn hold(&mut self, mut request: Request) {
        if request.wait_for_master() >= Need::of(request.frame.code).patience() {
            return self.abandon(&request);
        }
        self.load.add(request.size());
        self.held.push_back(request);
    }

    fn holds_a_write(&self) -> bool {
        self.held.iter().rev().any(|request| Need::of(request.frame.code) == Need::Write)
    }

    /// Gives up on finding the request a master. A query is left to time out, which no client mistakes for "none".
    fn abandon(&self, request: &Request) {
        if Need::of(request.frame.code) != Need::Query {
            self.refuse(request, unavailable_because(gate::NO_MASTER), Cause::NoMaster);
        }
    }

    /// For a request to another group. A query ends the connection instead, since an error would pass for "none".
    fn turn_away(&mut self, request: &Request, refusal: Refusal) {
        let is_query = Need::of(request.frame.code) == Need::Query;
        if is_query {
            self.services.counts.refusal(request, &refusal, Cause::WrongGroup);
        } else {
            self.refuse(request, refusal, Cause::WrongGroup);
        }
        if is_query || self.addressee.has_strayed(request.received) {
            self.departure.get_or_insert_with(|| Departure::begin(false, Instant::now()));
        }
    }

    fn refuse(&self, request: &Request, refusal: Refusal, cause: Cause) {
        self.services.counts.refusal(request, &refusal, cause);
        self.reply(request, &request.frame.reply_to().refuse(refusal));
    }

    fn reply(&self, request: &Request, reply: &Frame) {
        if !request.frame.is_one_way() {
            self.caller.outbox.push(reply);
        }
    }

    /// Routes again everything that is waiting, since the answer may have changed.
    async fn reroute(&mut self) {
        std::mem::take(&mut self.recall).cancel();
        if !self.stance.borrow().follows() {
            self.relay = None;
        }
        self.retry_held().await;
    }

    async fn retry_held(&mut self) {
        for request in std::mem::take(&mut self.held) {
            self.load.release(Charge::Waiting(request.size()));
            self.route(request).await;
        }
    }

    fn must_move(&self) -> bool {
        self.caller.door == Door::Group
            && !self.caller.is_moving()
            && matches!(self.stance.borrow().service, Service::Relay(_))
    }

    async fn review(&mut self) {
        let now = Instant::now();
        if now < self.last_review + REVIEW {
            return;
        }
        self.last_review = now;
        let misplaced = self.must_move() && self.services.controllers.address_has_left(self.services.me);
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
