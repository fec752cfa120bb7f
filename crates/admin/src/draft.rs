//! A message as a person describes it, and its sending.

use std::str::FromStr;

use bytes::Bytes;
use gantry_model::record::properties;
use gantry_model::{names, now_millis};
use gantry_protocol::header::SendMessage;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::producer::{SendResult, TopicSender};

/// All but the body.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub topic: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: Vec<(String, String)>,
    pub delay: Option<Delay>,
    /// Only to this broker group. It is needed with `queue` if the topic is on several.
    pub broker: Option<String>,
    pub queue: Option<u32>,
    /// Chooses the queue, and is the message group of a FIFO message.
    pub sharding_key: Option<String>,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    By(i64),
    Until(i64),
}

impl FromStr for Delay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(time) = text.parse::<Timestamp>().map(Timestamp::as_millisecond) {
            return if time > now_millis() { Ok(Self::Until(time)) } else { Err("that time has passed") };
        }
        let length = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        let millis = length().and_then(|length| length.as_millis().try_into().ok()).filter(|&millis| millis > 0);
        millis.map(Self::By).ok_or("expected a delay, such as 90s, 2h or 3d, or a time with its zone")
    }
}

/// Sends any number of bodies as one [`Draft`] says.
pub struct DraftSender<'a> {
    topic: &'a str,
    properties: String,
    sender: TopicSender<'a>,
}

impl Draft {
    /// Finds what is wrong with it without asking any server.
    pub fn check(&self) -> Result<()> {
        self.joined_properties().map(drop)
    }

    pub async fn sender<'a>(&'a self, cluster: &'a Cluster) -> Result<DraftSender<'a>> {
        let Self { topic, broker, queue, sharding_key, .. } = self;
        let properties = self.joined_properties()?;
        let sender = TopicSender::new(cluster, topic).await?;
        let sender = match sharding_key {
            Some(key) => sender.sharded_by(key),
            None => sender.only(topic, broker.as_deref(), *queue)?,
        };
        Ok(DraftSender { topic, properties, sender })
    }

    fn joined_properties(&self) -> Result<String> {
        names::check_topic(&self.topic)?;
        demand(!self.keys.iter().any(|key| key.contains(' ')), "a key cannot hold a space, which separates keys")?;
        if self.sharding_key.is_some() {
            demand(self.queue.is_none() && self.broker.is_none(), "a sharding key chooses the queue by itself")?;
            demand(self.delay.is_none(), "a message with a sharding key cannot be delayed, which would reorder it")?;
        }
        let (keys, [_, by, until]) = (self.keys.join(" "), properties::TIMERS);
        let timer = self.delay.map(|delay| match delay {
            Delay::By(millis) => (by, millis.to_string()),
            Delay::Until(time) => (until, time.to_string()),
        });
        let mut pairs: Vec<_> = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let delays = |(key, _): &(&str, &str)| *key == properties::DELAY_LEVEL || properties::TIMERS.contains(key);
        demand(timer.is_none() || !pairs.iter().any(delays), "give either a delay or a property that delays")?;
        pairs.extend(self.tag.as_deref().map(|tag| (properties::TAGS, tag)));
        pairs.extend((!keys.is_empty()).then_some((properties::KEYS, keys.as_str())));
        pairs.extend(self.sharding_key.as_deref().map(|key| (properties::SHARDING_KEY, key)));
        pairs.extend(timer.as_ref().map(|(key, value)| (*key, value.as_str())));
        for (key, value) in &pairs {
            let fits = |text: &str| !text.is_empty() && !text.contains(['\u{1}', '\u{2}']);
            demand(
                fits(key) && fits(value),
                &format!("property {key:?}: a key or value is empty, or holds the byte 1 or 2"),
            )?;
        }
        Ok(properties::join(pairs))
    }
}

impl DraftSender<'_> {
    /// Each message gets an id of its own.
    pub async fn send(&mut self, body: Bytes) -> Result<SendResult> {
        check_body(&body)?;
        let mut properties = self.properties.clone();
        properties::push(&mut properties, properties::UNIQUE_KEY, &format!("{:032X}", fastrand::u128(..)));
        self.sender.send(&SendMessage::new(self.topic, 0, &properties), body).await
    }
}

pub fn check_body(body: &[u8]) -> Result<()> {
    demand(!body.is_empty(), "a message's body cannot be empty")
}

fn demand(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise.into())) }
}
