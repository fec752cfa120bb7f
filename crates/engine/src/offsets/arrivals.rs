//! Wakes the pulls that are parked on a queue when it gets a message.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Holds one entry for each queue that has been waited on since its last message.
#[derive(Default)]
pub struct Arrivals(Mutex<HashMap<String, HashMap<u32, watch::Sender<()>>>>);

/// The next message of one queue, counted from when this was made.
pub struct NextMessage(watch::Receiver<()>);

impl Arrivals {
    pub fn next(&self, topic: &str, queue_id: u32) -> NextMessage {
        NextMessage(self.0.lock().entry(topic.to_owned()).or_default().entry(queue_id).or_default().subscribe())
    }

    /// It holds the lock for one message only, since the write may go on to wait for a new file.
    pub fn announce(&self, topic: &str, queue_id: u32) {
        // Dropping the sender is the signal.
        self.0.lock().get_mut(topic).and_then(|waiting| waiting.remove(&queue_id));
    }

    pub fn forget(&self, topic: &str) {
        self.0.lock().remove(topic);
    }
}

impl NextMessage {
    pub async fn wait(mut self) {
        let _ = self.0.changed().await;
    }
}
