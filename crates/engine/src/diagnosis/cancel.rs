//! Cancels a delayed message by its id, for a person who has no recall handle.

use gantry_access::Right;
use gantry_access::audit::Entry;
use gantry_model::diagnosis::CancelTimer;
use gantry_model::recall::RecallHandle;
use gantry_model::record::{MessageId, Record, properties, records};
use gantry_model::{LogOffset, names};
use gantry_store::PendingQueue::Timers;

use super::calls::Diagnostics;
use super::trail::with_key;
use super::waiting::due_of;
use crate::manage::{Positions, audit};
use crate::message::{Origin, real_topic};
use crate::produce::recall;
use crate::session::Caller;
use crate::{Error, ErrorKind, Result};

impl Diagnostics {
    /// Returns whether such a timer was waiting here, once its end would survive a failover.
    pub async fn cancel_timer(&self, caller: Caller<'_>, order: CancelTimer) -> Result<bool> {
        let Positions { config, log, .. } = &self.positions;
        caller.demand(Right::Publish(&order.topic))?;
        if !config.delivery.recall_message_enable {
            return Err(Error::new(ErrorKind::Forbidden, "recallMessageEnable is off on this broker"));
        }
        if names::group_of_topic(&order.topic).is_some() {
            return Err(Error::invalid("a consumer's retry cannot be cancelled"));
        }
        let (positions, by) = (self.positions.clone(), caller.actor());
        let timers = caller.budget().off_thread(move || waiting_timers(&positions, &order)).await?;
        for timer in &timers {
            let detail = format!("id={:.255} due={}", timer.unique_key, timer.due);
            let entry = Entry::begin(&by, "timer.cancel", &timer.topic, &detail);
            let outcome = async { recall::cancel(timer, log, caller).await?.confirmed().await }.await;
            audit::conclude(entry, &outcome);
            outcome?;
        }
        Ok(!timers.is_empty())
    }
}

/// There are several if a send was repeated. Waits for the disk.
fn waiting_timers(positions: &Positions, CancelTimer { topic, id }: &CancelTimer) -> Result<Vec<RecallHandle>> {
    let reader = &positions.log.reader;
    let offset_id = MessageId::parse(id).filter(|id| id.log_offset < reader.end());
    let stored =
        offset_id.map_or(Ok(None), |id| reader.read_message(id.log_offset, LogOffset::MAX))?.unwrap_or_default();
    let named = Record::parse(&stored).ok().filter(|record| Some(record.id()) == offset_id);
    let unique_key = named.and_then(|record| record.property(properties::UNIQUE_KEY)).unwrap_or(id);
    let (found, _) = with_key(positions, Timers.topic(), unique_key)?;
    let is_it = |entry: &Record| {
        real_topic(entry) == topic
            && entry.property(properties::UNIQUE_KEY) == Some(unique_key)
            && reader.is_pending(Timers, entry.queue_offset)
    };
    let handle = |entry: Record| RecallHandle {
        topic: topic.clone(),
        broker_name: positions.config.broker_name.clone(),
        due: due_of(&entry).unwrap_or_default(),
        unique_key: unique_key.into(),
        log_offset: Some(Origin::of(&entry).log_offset),
    };
    Ok(records(&found).flatten().filter(is_it).map(handle).collect())
}
