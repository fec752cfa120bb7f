//! A request on its way through a connection, and how that way can end.

use std::time::{Duration, Instant};

use gantry_engine::role::Need;
use gantry_protocol::Frame;
use gantry_protocol::code::request;

/// As metrics name it.
pub const PROTOCOL: &str = "remoting";

pub struct Request {
    /// Boxed, since a request is moved many times on its way.
    pub frame: Box<Frame>,
    pub received: Instant,
    pub masterless_since: Option<Instant>,
    /// A pull that has been answered here before, and parked.
    pub was_parked: bool,
    /// A pull for which there is room among the parked ones.
    pub may_park: bool,
}

impl Request {
    pub fn new(frame: Frame, received: Instant) -> Self {
        Self { frame: Box::new(frame), received, masterless_since: None, was_parked: false, may_park: false }
    }

    /// Notes that the request is waiting for a master, and returns for how long it has been.
    pub fn wait_for_master(&mut self) -> Duration {
        self.masterless_since.get_or_insert_with(Instant::now).elapsed()
    }

    pub fn need(&self) -> Need {
        need_of(self.frame.code)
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

pub fn is_send(code: i32) -> bool {
    matches!(code, request::SEND | request::SEND_V2 | request::SEND_BATCH)
}

/// A responder's answer, in request and reply.
pub fn is_reply_message(code: i32) -> bool {
    matches!(code, request::REPLY | request::REPLY_V2)
}

fn need_of(code: i32) -> Need {
    use request::*;
    match code {
        SEND | SEND_V2 | SEND_BATCH | PUT_TOPIC | PUT_GROUP | DELETE_GROUP => Need::Write,
        SEND_BACK | END_TRANSACTION | REPLY | REPLY_V2 | RESET_OFFSETS => Need::Write,
        PUT_TOPICS | PUT_GROUPS | CLONE_OFFSETS | RECALL_MESSAGE => Need::Write,
        ACK | BATCH_ACK | CHANGE_INVISIBLE | SET_CONSUME_MODE => Need::Write,
        UPDATE_MIGRATION | MARK_DEAD_LETTERS => Need::Write,
        LISTING | HISTORY | DEAD_LETTERS => Need::Read,
        MIGRATION_STATUS | DRAIN_BACKLOG => Need::Authority,
        DELETE_TOPIC => Need::WriteEverywhere,
        LOCK_QUEUES | UNLOCK_QUEUES | SWITCHOVER => Need::Authority,
        PULL | LITE_PULL => Need::Pull,
        POP => Need::Receive,
        QUERY_ASSIGNMENT | QUERY_OFFSET | CONSUMER_LIST | MAX_OFFSET | MIN_OFFSET | OFFSET_AT_TIME => Need::Query,
        COMMIT_OFFSET | EARLIEST_TIME | TOPIC_CONFIG | ALL_TOPICS | ALL_GROUPS => Need::Read,
        FIND_BY_KEY | VIEW_MESSAGE | GROUP_CONFIG | BROKER_SYSTEM_TOPICS => Need::Read,
        TOPIC_STATS | CONSUME_STATS | TOPIC_CONSUMERS | VIEW_STATS => Need::Read,
        CONSUMER_CONNECTIONS | PRODUCER_CONNECTIONS => Need::Read,
        CONSUMER_RUNNING_INFO | CONSUME_DIRECTLY | CONSUMER_STATUS => Need::Read,
        ALL_CONSUME_STATS | ALL_PRODUCERS | LIST_QUEUE | TIME_SPANS | GROUP_TOPICS | GROUP_SUBSCRIPTION => Need::Read,
        GROUP_EVIDENCE | MESSAGE_TRAIL | COUNT_WAITING | LIST_WAITING => Need::Read,
        CANCEL_TIMER => Need::Write,
        // About this member itself, whatever state its group is in.
        RUNTIME_INFO | BROKER_CONFIG | UPDATE_BROKER_CONFIG => Need::Nothing,
        HEARTBEAT | UNREGISTER_CLIENT => Need::Presence,
        _ => Need::Nothing,
    }
}
