//! Where a consumer group stands in one queue, and which message it must finish to get on.

use gantry_model::QueueOffset;
use gantry_model::consumer::QueueProgress;
use gantry_model::record::{Record, properties};
use gantry_store::{InFlight, Result};

use crate::manage::Positions;
use crate::offsets::QueueKey;

pub struct Place {
    pub progress: QueueProgress,
    /// `None` if nothing waits, or only messages that POP will hand out again by itself.
    pub next: Option<Next>,
}

/// While this stays the same, the group is stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Next {
    pub offset: QueueOffset,
    /// Tells one delivery by POP from the next, where a retry holds up nothing.
    pub token: Option<u32>,
}

impl Place {
    /// Waits for the disk.
    pub fn of(positions: &Positions, key: &QueueKey) -> Result<Self> {
        let reader = &positions.log.reader;
        let progress = positions.bookmark(key.clone()).count(reader)?;
        let catalog = reader.catalog();
        let is_fifo = catalog.group(&key.group).is_some_and(|group| group.consume_message_orderly);
        Ok(Self { next: next_of(&progress, catalog.in_flight(key), is_fifo), progress })
    }
}

fn next_of(progress: &QueueProgress, in_flight: Option<&InFlight>, is_fifo: bool) -> Option<Next> {
    let at = |offset| Next { offset, token: None };
    let Some(in_flight) = in_flight else {
        return (progress.lag() > 0).then(|| at(QueueOffset(progress.consumer_offset)));
    };
    if is_fifo {
        return Some(at(in_flight.oldest()));
    }
    // A push consumer keeps its messages hidden for hours. Any other's come back when their time is up.
    match in_flight.iter().find(|message| message.is_renewed) {
        Some(held) => Some(Next { offset: held.offset, token: Some(held.token) }),
        None => (in_flight.cursor().0 < progress.broker_offset).then(|| at(in_flight.cursor())),
    }
}

/// The record at a queue offset. It is empty if there is none, or only the archive has it.
pub fn stored_at(positions: &Positions, topic: &str, queue: u32, offset: QueueOffset) -> Result<Vec<u8>> {
    let (reader, limit) = (&positions.log.reader, positions.role_state.confirmed());
    let Some(located) = reader.locate(topic, queue, offset, limit)? else { return Ok(Vec::new()) };
    Ok(reader.read_message(located.log_offset, limit)?.unwrap_or_default())
}

/// The id that the message's producer was given. A client chooses it, so it is cut to a length that any real one has.
pub fn id_of(record: &Record) -> String {
    record.property(properties::UNIQUE_KEY).map_or_else(|| record.id().to_string(), brief)
}

/// Keeps a list of what clients wrote within a frame.
pub fn brief(text: &str) -> String {
    text.chars().take(255).collect()
}
