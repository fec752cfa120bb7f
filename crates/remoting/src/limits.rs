//! The limits that every request meets before it is looked at, and the memory that requests may take.

use std::sync::Arc;

use gantry_config::BrokerConfig;
use gantry_memory::Pool;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::serving::{Incoming, Memory, check_objects};

use crate::request::{is_reply_message, is_send};

/// Of a body that is not a message. A heartbeat with 5,000 subscriptions has half of this.
const MAX_JSON_BYTES: usize = 2 << 20;
const MAX_JSON_OBJECTS: usize = 32_768;
/// Parked pulls get this much, or a quarter of the container's memory if that is less.
const MAX_PARKED_BYTES: usize = 256 << 20;
/// Holds the largest reply message three times, and leaves room for smaller ones.
const MAX_REPLY_MESSAGE_BYTES: usize = 56 << 20;
const CONTAINER_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// Above this, no request's body is worth reading.
pub fn max_body_bytes(config: &BrokerConfig) -> usize {
    config.max_message_size.max(MAX_JSON_BYTES)
}

pub fn check_body(config: &BrokerConfig, Incoming { frame, body_bytes }: &Incoming) -> Result<(), Refusal> {
    if is_send(frame.code) || is_reply_message(frame.code) {
        let limit = config.max_message_size;
        if *body_bytes > limit {
            let remark = format!("the body has {body_bytes} bytes, and maxMessageSize is {limit}");
            return Err(Refusal::new(response::MESSAGE_ILLEGAL, remark));
        }
        return Ok(());
    }
    if *body_bytes > MAX_JSON_BYTES {
        return Err(Refusal::invalid(format!("the body has {body_bytes} bytes, and the limit is {MAX_JSON_BYTES}")));
    }
    check_objects(&frame.body, MAX_JSON_OBJECTS)
}

/// What waits for a message or for another client draws on a pool of its own, and so holds up no send.
pub struct Pools {
    pub memory: Memory,
    pub parked_pulls: Arc<Pool>,
    pub reply_messages: Arc<Pool>,
}

impl Default for Pools {
    fn default() -> Self {
        let container =
            CONTAINER_LIMITS.iter().find_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
        let pool = |bytes: usize| Pool::new(bytes.min(container.unwrap_or(usize::MAX) / 4));
        Self {
            memory: Memory::default(),
            parked_pulls: pool(MAX_PARKED_BYTES),
            reply_messages: pool(MAX_REPLY_MESSAGE_BYTES),
        }
    }
}
