//! What tests ask of a broker all the time, in terms of text.

use std::fmt::Display;

use gantry_model::consumer::{ConsumerData, MessageQueue, Subscription};
use gantry_model::record::MessageId;
use gantry_protocol::body::{Heartbeat, LockedQueues, QueueLocks, RuntimeInfo};
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendBack, SendMessage, Sent};
use gantry_protocol::{ClientError, Dialer, Frame, PullAnswer, RemotingClient};

use crate::{TIMEOUT, eventually};

/// Connects as soon as something listens. Calls on the connection have a long timeout.
pub async fn connect(address: impl Display) -> RemotingClient {
    connect_with(&Dialer::default(), address).await
}

/// [`connect`], with a key or TLS.
pub async fn connect_with(dialer: &Dialer, address: impl Display) -> RemotingClient {
    let client = eventually(format!("{address} to listen"), async || Ok(dialer.connect(address.to_string()).await?));
    client.await.with_timeout(TIMEOUT)
}

/// The bodies in a pull's answer, whose checksums must hold.
pub fn bodies(pulled: &PullAnswer) -> Vec<String> {
    let body = |record: gantry_model::record::Record<'_>| {
        record.verify_body().expect("a pulled record is damaged");
        String::from_utf8_lossy(record.body).into_owned()
    };
    pulled.records().map(|record| body(record.expect("a pulled record is unreadable"))).collect()
}

/// `m-0`, `m-1` and so on: the bodies that [`Calls::send_numbered`] sends.
pub fn numbered(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("m-{number}")).collect()
}

#[allow(async_fn_in_trait, reason = "only implemented here, where the futures are known to be Send")]
pub trait Calls {
    /// What `mqadmin setConsumeMode` asks. It is the shortest way to a first use of POP.
    async fn choose_pop(&self, group: &str, topic: &str) -> Result<(), ClientError>;

    /// One line of `mqadmin brokerStatus`.
    async fn figure(&self, name: &str) -> Option<String>;

    async fn send_text(&self, topic: &str, queue: u32, text: &str) -> Result<Sent, ClientError>;

    /// Sends [`numbered`] messages to queue 0, one after the other. All must be acknowledged.
    async fn send_numbered(&self, topic: &str, numbers: std::ops::Range<u64>);

    /// The bodies that a consumer can read from a queue now, from its start.
    async fn read_queue(&self, topic: &str, queue: u32) -> Result<Vec<String>, ClientError>;

    /// Makes a message a dead letter of `group`, as a consumer does that has used up its retries.
    async fn give_up(&self, sent: &Sent, group: &str);

    /// Heartbeats as a push consumer.
    async fn join(&self, client_id: &str, group: &str, topic: &str, tags: &str) -> Result<(), ClientError>;

    /// Whether the client gets the lock on a queue of `broker-a`.
    async fn lock(&self, client_id: &str, group: &str, topic: &str, queue: u32) -> Result<bool, ClientError>;

    async fn unlock(&self, client_id: &str, group: &str, topic: &str, queue: u32) -> Result<(), ClientError>;
}

impl Calls for RemotingClient {
    async fn choose_pop(&self, group: &str, topic: &str) -> Result<(), ClientError> {
        let body = serde_json::json!({"topic": topic, "consumerGroup": group, "mode": "POP", "popShareQueueNum": 0});
        self.ask(Frame::request(request::SET_CONSUME_MODE).with_json(&body)).await.map(drop)
    }

    async fn figure(&self, name: &str) -> Option<String> {
        let reply = self.ask(Frame::request(request::RUNTIME_INFO)).await.unwrap();
        reply.json::<RuntimeInfo>().unwrap().table.remove(name)
    }

    async fn send_text(&self, topic: &str, queue: u32, text: &str) -> Result<Sent, ClientError> {
        self.send(&SendMessage::new(topic, queue as i32, ""), text.to_owned()).await
    }

    async fn send_numbered(&self, topic: &str, numbers: std::ops::Range<u64>) {
        for text in numbered(numbers) {
            self.send_text(topic, 0, &text).await.unwrap_or_else(|error| panic!("cannot send {text}: {error}"));
        }
    }

    async fn read_queue(&self, topic: &str, queue: u32) -> Result<Vec<String>, ClientError> {
        let mut all = Vec::new();
        loop {
            let more = bodies(&self.pull(&Pull::new("TOOLS_CONSUMER", topic, queue, all.len() as u64)).await?);
            if more.is_empty() {
                return Ok(all);
            }
            all.extend(more);
        }
    }

    async fn give_up(&self, sent: &Sent, group: &str) {
        let log_offset = MessageId::parse(&sent.message_id).unwrap().log_offset.0;
        let back = SendBack { log_offset, group: group.into(), delay_level: -1, max_reconsume_times: None };
        self.ask(Frame::request(request::SEND_BACK).with_header(&back)).await.unwrap();
    }

    async fn join(&self, client_id: &str, group: &str, topic: &str, tags: &str) -> Result<(), ClientError> {
        let consumer_data_set = vec![ConsumerData::new(group, vec![Subscription::tags(topic, tags)])];
        self.heartbeat(&Heartbeat { client_id: client_id.into(), consumer_data_set, ..Heartbeat::default() }).await
    }

    async fn lock(&self, client_id: &str, group: &str, topic: &str, queue: u32) -> Result<bool, ClientError> {
        let request = Frame::request(request::LOCK_QUEUES).with_json(&one_lock(client_id, group, topic, queue));
        Ok(!self.ask(request).await?.json::<LockedQueues>()?.queues.is_empty())
    }

    async fn unlock(&self, client_id: &str, group: &str, topic: &str, queue: u32) -> Result<(), ClientError> {
        let request = Frame::request(request::UNLOCK_QUEUES).with_json(&one_lock(client_id, group, topic, queue));
        self.ask(request).await.map(drop)
    }
}

fn one_lock(client_id: &str, group: &str, topic: &str, queue_id: u32) -> QueueLocks {
    let mq_set = vec![MessageQueue { broker_name: "broker-a".into(), queue_id, topic: topic.into() }];
    QueueLocks { consumer_group: group.into(), client_id: client_id.into(), mq_set }
}
