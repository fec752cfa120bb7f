//! Sends a test message.

use base64::prelude::{BASE64_STANDARD, Engine};
use gantry_admin::draft::Draft;
use gantry_admin::producer::SendResult;
use maud::html;
use schemars::JsonSchema;
use serde::Deserialize;

use super::input::OfTopic;
use super::topic::find;
use crate::failure::{Failure, Result};
use crate::html::form::{self, Submit, field};
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Message {
    topic: String,
    body: String,
    /// The body is given in Base64.
    #[serde(default)]
    base64: bool,
    tag: Option<String>,
    /// With spaces between them.
    keys: Option<String>,
    /// One `NAME=VALUE` a line.
    properties: Option<String>,
    /// Such as `90s`, or a time with its zone.
    delay: Option<String>,
    /// Chooses the queue, and is the message group of a FIFO message.
    sharding_key: Option<String>,
    /// Only to this broker group. It is needed with `queue` if the topic is on several.
    broker: Option<String>,
    queue: Option<u32>,
}

pub fn add(routes: &mut Routes) {
    routes.action(["/topics/{topic}/send"; 2], "Send a message", form, send);
}

async fn form(visit: &Visit) -> Result<Page> {
    let OfTopic { topic } = visit.fields.parse()?;
    let row = find(visit, &topic).await?;
    let brokers = row.broker_groups.iter().map(|name| (name.as_str(), name.as_str()));
    let fields = html! {
        div {
            (field(visit, "body", "Body").hint("The topic's consumers get it like any other message.")
                .required().lines(8))
            (field(visit, "base64", "The body is binary, and given in Base64").checkbox())
        }
        div.row {
            (field(visit, "tag", "Tag").text())
            (field(visit, "keys", "Keys").hint("With spaces between them.").text())
            (field(visit, "delay", "Delay").placeholder("None").hint("Such as 90s or 2h.").text())
        }
        div.row {
            (field(visit, "shardingKey", "Sharding key").text())
            (field(visit, "broker", "Broker group").choice([("", "Any")].into_iter().chain(brokers)))
            (field(visit, "queue", "Queue").placeholder("Any").number(0))
        }
        (field(visit, "properties", "Properties").hint("One NAME=VALUE a line.").lines(2))
    };
    let content = form::post(visit, Submit::Safe("Send"), Url::topic(&topic), fields);
    Ok(Section::TOPICS.subpage("Send a message", content).under(&topic, Url::topic(&topic)))
}

async fn send(visit: &Visit, message: Message) -> Result<Done<SendResult>> {
    let body = match message.base64 {
        true => BASE64_STANDARD.decode(String::from_iter(message.body.split_whitespace())),
        false => Ok(message.body.into_bytes()),
    };
    let body = body.map_err(|error| Failure::invalid(format!("body: it is not Base64: {error}")))?;
    let property = |line: &str| match line.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.to_owned())),
        None => Err(Failure::invalid(format!("properties: {line:.64?} is not NAME=VALUE"))),
    };
    let lines = message.properties.as_deref().unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
    let delay = message.delay.map(|text| text.trim().parse()).transpose();
    let draft = Draft {
        topic: message.topic,
        tag: message.tag,
        keys: message.keys.unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
        properties: lines.map(property).collect::<Result<_>>()?,
        delay: delay.map_err(|error| Failure::invalid(format!("delay: {error}")))?,
        broker: message.broker,
        queue: message.queue,
        sharding_key: message.sharding_key,
    };
    // A slip in the address would create a topic.
    find(visit, &draft.topic).await?;
    // With fewer queues, a sharding key would choose another one.
    let cluster = if draft.sharding_key.is_some() { visit.whole()? } else { &visit.reachable };
    let result = draft.sender(cluster).await?.send(body.into()).await?;
    let notice = format!("Sent {} to queue {} on {}.", result.msg_id, result.queue_id, result.broker_name);
    // A user who may only publish cannot look at the message.
    let next =
        if visit.is_admin { Url::message(&draft.topic, &result.offset_msg_id) } else { Url::topic(&draft.topic) };
    Ok(Done { result, notice, next })
}
