//! Wakes the pulls and receives that are parked on a queue when it gets a message.

use std::sync::Arc;

use foldhash::HashMap;
use gantry_model::{LogOffset, names};
use gantry_store::QueueKey;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

/// Holds one entry for each queue that has been waited on since its last message.
#[derive(Default)]
pub struct Arrivals(Mutex<HashMap<String, HashMap<u32, NextMessage>>>);

/// The next message of one queue, counted from when this was made.
#[derive(Clone, Default)]
pub struct NextMessage(Arc<SetOnce<LogOffset>>);

impl Arrivals {
    /// Stands for all of a topic's queues.
    pub const ANY_QUEUE: u32 = u32::MAX;

    pub fn next(&self, topic: &str, queue_id: u32) -> NextMessage {
        let mut topics = self.0.lock();
        match topics.get_mut(topic) {
            Some(waiting) => waiting.entry(queue_id).or_default().clone(),
            None => topics.entry(topic.to_owned()).or_default().entry(queue_id).or_default().clone(),
        }
    }

    /// It holds the lock for one message only, since the write may go on to wait for a new file.
    pub fn announce(&self, topic: &str, queue_id: u32, end: LogOffset) {
        if let Some(waiting) = self.0.lock().get_mut(topic).filter(|waiting| !waiting.is_empty()) {
            [queue_id, Self::ANY_QUEUE].iter().filter_map(|id| waiting.remove(id)).for_each(|next| next.wake(end));
        }
    }

    /// The next message of the queue or of the group's retry topic, or the next [`Self::wake_receives`].
    pub fn next_for_receives(&self, key: &QueueKey) -> impl Future<Output = ()> + use<> {
        let (own, retry) =
            (self.next(&key.topic, key.queue), self.next(&names::retry_topic(&key.group), Self::ANY_QUEUE));
        async {
            tokio::select! {
                _ = own.wait() => {}
                _ = retry.wait() => {}
            }
        }
    }

    pub fn wake_receives(&self, group: &str) {
        self.announce(&names::retry_topic(group), Self::ANY_QUEUE, LogOffset::ZERO);
    }

    pub fn forget(&self, topic: &str) {
        let waiting = self.0.lock().remove(topic).unwrap_or_default();
        waiting.into_values().for_each(|next| next.wake(LogOffset::ZERO));
    }
}

impl NextMessage {
    /// Returns where the message ends in the log, or zero if there is another reason to look again.
    pub async fn wait(self) -> LogOffset {
        *self.0.wait().await
    }

    fn wake(self, end: LogOffset) {
        let _ = self.0.set(end);
    }
}
