//! Answers clients' requests. The connection has already decided that this member is the one to do so.

mod admin;
mod clients;
mod group_control;
mod lost_pulls;
mod offsets;
mod pull;
mod recreation;
mod redelivery;
mod reply;
mod reset_notice;
mod send;
mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_access::{Right, User};
use gantry_config::BrokerConfig;
use gantry_failover::MemberId;
use gantry_memory::{Pool, Share};
use gantry_protocol::code::request;
use gantry_protocol::peer::Credentials;
use gantry_protocol::serving::Memory;
use gantry_protocol::tls::ServerTls;
use gantry_protocol::{Frame, Refusal};
use gantry_store::Reader;
pub use pull::{MAX_PARK, empty_pull_reply};
pub use recreation::{after_deletion, before_deletion};
pub use send::{Sends, is_send};
use tokio_util::sync::CancellationToken;

use crate::clients::Directory;
use crate::connection::{Caller, Denial};
use crate::consumers::{Arrivals, Commits, Groups, StaleBroadcasts, Takeover};
use crate::log::{Log, refusal_of};
use crate::management::Directed;
use crate::metrics::{Cause, Counts};
use crate::role::{Controllers, HandOvers, Standing};
use crate::routes::{Registrations, Spreader};
use crate::stats::Stats;
use crate::users::UserFile;

/// The parts that requests use. Each stands alone, and none refers back to this.
pub struct Services {
    pub config: Arc<BrokerConfig>,
    pub credentials: Credentials,
    pub tls: ServerTls,
    pub users: UserFile,
    pub me: MemberId,
    /// This member's own client address, for the ids of messages that no group address covers.
    pub own_address: std::net::SocketAddr,
    pub log: Log,
    pub standing: Arc<Standing>,
    pub controllers: Arc<Controllers>,
    pub directed: Arc<Directed>,
    pub hand_overs: HandOvers,
    pub clients: Arc<Directory>,
    pub groups: Arc<Groups>,
    pub commits: Arc<Commits>,
    pub arrivals: Arc<Arrivals>,
    pub takeover: Arc<Takeover>,
    pub stale_broadcasts: StaleBroadcasts,
    pub registrations: Arc<Registrations>,
    pub spreader: Spreader,
    pub memory: Memory,
    pub parked_pulls: Arc<Pool>,
    pub full_slaves: Arc<crate::replication::FullSlaves>,
    pub transfers: Arc<crate::replication::Transfers>,
    pub stats: Arc<Stats>,
    pub counts: Arc<Counts>,
}

impl Services {
    /// The address in the ids of the messages stored now. The group's outlives any master.
    fn store_host(&self) -> std::net::SocketAddr {
        self.controllers.group_address().unwrap_or(self.own_address)
    }
}

pub struct Request {
    /// Boxed, since a request is moved many times on its way.
    pub frame: Box<Frame>,
    pub received: Instant,
    /// Who signed it, on a broker that has users.
    pub user: Option<Arc<User>>,
    masterless_since: Option<Instant>,
    /// A pull that has been answered here before, and parked.
    pub was_parked: bool,
    /// A pull for which there is room among the parked ones.
    pub may_park: bool,
}

impl Request {
    pub fn new(frame: Frame, received: Instant) -> Self {
        Self {
            frame: Box::new(frame),
            received,
            user: None,
            masterless_since: None,
            was_parked: false,
            may_park: false,
        }
    }

    /// Notes that the request is waiting for a master, and returns for how long it has been.
    pub fn wait_for_master(&mut self) -> Duration {
        self.masterless_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// About the memory that it holds.
    pub fn size(&self) -> usize {
        let fields = self.frame.fields.iter().map(|(key, value)| 16 + key.len() + value.len());
        size_of::<(Self, Frame)>() + fields.sum::<usize>() + self.frame.remark.len() + self.frame.body.len()
    }
}

pub enum Outcome {
    /// There is nothing to say.
    Done,
    Reply(Frame),
    /// Encoded, and end to end.
    Replies(bytes::BytesMut),
    /// Nothing was done with these, because the role changed. They must be routed again.
    Again(Vec<Request>),
    /// No master answered this.
    Abandoned(Request),
}

/// Why a handler has no successful reply.
enum Failure {
    Refused(Refusal),
    /// The user lacks a right.
    Denied(Refusal),
    RoleChanged,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

type Answer = Result<Frame, Failure>;

/// One request, with all that its handler may need.
struct Call<'a> {
    services: &'a Services,
    caller: &'a Arc<Caller>,
    frame: &'a Frame,
    user: Option<&'a Arc<User>>,
}

impl Call<'_> {
    fn success(&self) -> Frame {
        self.frame.reply_to().success()
    }

    /// For a right that the request itself did not show.
    fn demand(&self, right: Right) -> Result<(), Failure> {
        let verdict = self.user.map_or(Ok(()), |user| user.demand(right));
        verdict.map_err(|refusal| Failure::Denied(Denial::Unauthorized.report(refusal, self.caller, self.frame)))
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Reader) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.services.log.read(&self.caller.disk_reads, read).await.map_err(refusal_of)
    }

    /// Reads messages, with a share of memory for their `size`. `None` means that it had to wait for room, and that
    /// the caller must decide again what to read.
    async fn read_if_room<T: Send + 'static>(
        &self,
        size: fn(&T) -> usize,
        read: impl Fn(&Reader) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<Option<(T, Share)>, Refusal> {
        let (outbox, pool) = (&self.caller.outbox, self.services.memory.replies.clone());
        if outbox.lacks_room() {
            Box::pin(outbox.wait_for_room()).await;
            return Ok(None);
        }
        let attempt = self.read(move |reader| {
            let (bytes, found) = read(reader).map(|found| (size(&found), found))?;
            Ok(pool.claim(bytes).map(|share| (found, share)).ok_or(bytes))
        });
        Ok(attempt.await?.inspect_err(|&bytes| outbox.note_lack(bytes)).ok())
    }
}

/// Answers anything but a send. A parked pull gives up at `recall`.
pub async fn answer(
    services: Arc<Services>,
    caller: Arc<Caller>,
    mut request: Request,
    recall: CancellationToken,
) -> Outcome {
    let call = Call { services: &services, caller: &caller, frame: &request.frame, user: request.user.as_ref() };
    let answer = match request.frame.code {
        request::PULL | request::LITE_PULL => {
            request.masterless_since = None;
            pull::pull(&call, request.received, request.may_park, &mut request.was_parked, recall).await
        }
        // Boxed, so that the many parked pulls do not each take the space of the largest handler.
        _ => Box::pin(dispatch(&call)).await,
    };
    count(&services, &request, &answer);
    conclude(request, answer)
}

async fn dispatch(call: &Call<'_>) -> Answer {
    match call.frame.code {
        request::QUERY_OFFSET => offsets::query(call).await,
        request::COMMIT_OFFSET => offsets::commit(call).await,
        request::MAX_OFFSET | request::MIN_OFFSET => offsets::bound(call).await,
        request::OFFSET_AT_TIME => offsets::at_time(call).await,
        request::EARLIEST_TIME => offsets::earliest_time(call).await,

        request::SEND_BACK => redelivery::send_back(call).await,
        request::END_TRANSACTION => redelivery::end_transaction(call).await,
        request::REPLY | request::REPLY_V2 => reply::reply(call).await,

        request::HEARTBEAT => clients::heartbeat(call).await,
        request::UNREGISTER_CLIENT => clients::unregister(call),
        request::CONSUMER_LIST => clients::consumer_list(call).await,
        request::CHECK_CLIENT_CONFIG => clients::check_config(call),
        request::LOCK_QUEUES => clients::lock(call).await,
        request::UNLOCK_QUEUES => clients::unlock(call),

        request::PUT_TOPIC => settings::put_topic(call).await,
        request::PUT_TOPICS => settings::put_topics(call).await,
        request::DELETE_TOPIC => settings::delete_topic(call).await,
        request::TOPIC_CONFIG => settings::show_topic(call),
        request::ALL_TOPICS => settings::all_topics(call),
        request::PUT_GROUP => settings::put_group(call).await,
        request::PUT_GROUPS => settings::put_groups(call).await,
        request::DELETE_GROUP => settings::delete_group(call).await,
        request::GROUP_CONFIG => settings::show_group(call),
        request::ALL_GROUPS => settings::all_groups(call),

        request::GROUP_STATUS => group_control::status(call),
        request::SWITCHOVER => group_control::switchover(call).await,

        _ => admin::dispatch(call).await,
    }
}

fn count(services: &Services, request: &Request, answer: &Answer) {
    match answer {
        Ok(reply) => services.counts.answer(request, Ok(reply.code)),
        Err(Failure::Refused(refusal)) => services.counts.answer(request, Err(refusal)),
        Err(Failure::Denied(refusal)) => services.counts.refusal(request, refusal, Cause::Unauthorized),
        Err(Failure::RoleChanged) => {}
    }
}

fn conclude(request: Request, answer: Answer) -> Outcome {
    match answer {
        Err(Failure::RoleChanged) => Outcome::Again(vec![request]),
        _ if request.frame.is_one_way() => Outcome::Done,
        Err(Failure::Refused(refusal) | Failure::Denied(refusal)) => {
            Outcome::Reply(request.frame.reply_to().refuse(refusal))
        }
        Ok(reply) => Outcome::Reply(reply),
    }
}
