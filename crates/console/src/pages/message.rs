//! One message: what it holds, and what has happened to it.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use gantry_admin::Error;
use gantry_admin::lookup::{self, Query};
use gantry_admin::message::{Body, MessageView, StoredMessage};
use gantry_admin::timeline::{EventKind, GroupOutcome, GroupState, Timeline};
use gantry_model::record::{Record, properties};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::body::Form;
use crate::failure::{Failure, Result};
use crate::html::format::{number, relative, sentence, size, time};
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
struct OfMessage {
    topic: String,
    /// Its `offsetMsgId`, or its `msgId`, which means the newest message with that id.
    id: String,
    #[schemars(skip)]
    body: Option<Form>,
}

#[derive(Serialize, JsonSchema)]
struct Message {
    message: StoredMessage,
    timeline: Timeline,
}

pub fn add(routes: &mut Routes) {
    routes.view("/topics/{topic}/messages/{id}", "A message with its body and its timeline", fetch, draw);
    routes.download("/topics/{topic}/messages/{id}/body", download);
}

async fn fetch(visit: &Visit, query: &OfMessage) -> Result<Message> {
    let found = lookup::find(&visit.reachable, &query.topic, &Query::Id(query.id.clone()), 1).await?.pop();
    let found = found.ok_or_else(|| Failure::not_found("no message has this id"))?;
    visit.warn(&found.timeline.gaps);
    let record = Record::parse(&found.record).map_err(Error::from)?;
    Ok(Message { message: StoredMessage::new(&found.broker_name, &record), timeline: found.timeline })
}

fn bytes_of(body: Body) -> Vec<u8> {
    match body {
        Body::Text(text) => text.into_bytes(),
        Body::Binary(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
    }
}

/// A browser must never take a body for a page.
async fn download(visit: &Visit) -> Result<Response> {
    let message = fetch(visit, &visit.fields.parse()?).await?.message;
    let view = message.view();
    let disposition = format!("attachment; filename=\"{}.bin\"", view.offset_msg_id);
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &disposition)];
    Ok((headers, bytes_of(view.body)).into_response())
}

fn draw(visit: &Visit, query: &OfMessage, Message { message, timeline }: &Message) -> Page {
    let (topic, view) = (&query.topic, message.view());
    let (details, compression, id) = (details(topic, &view), view.compression, view.offset_msg_id);
    let body = bytes_of(view.body);
    let forms = Form::suiting(&body);
    let form = query.body.filter(|form| forms.contains(form)).unwrap_or(forms[0]);
    let choices = html! {
        nav.choices aria-label="Form of the body" {
            span.muted { (size(body.len() as u64)) }
            @for it in forms {
                a href=(Url::current(visit, &["body"]).and("body", it.title().to_lowercase()))
                    aria-current=[(*it == form).then_some("true")] { (it.title()) }
            }
            (link(Url::message(topic, &id).join("body"), "Download"))
        }
    };
    let shown = html! {
        @if let Some(codec) = compression {
            p.muted { "It is compressed with " (codec) ", and could not be unpacked." }
        }
        (form.show(&body))
    };
    let content = html! {
        div.columns { (card("Timeline", events(timeline))) (card("Details", details)) }
        (card("Consumer groups", outcomes(&timeline.groups)))
        (card_with("Body", choices, shown))
    };
    Section::TOPICS.subpage("Message", content).under(topic, Url::topic(topic).join("messages")).refreshable()
}

fn details(topic: &str, message: &MessageView) -> Markup {
    let named = [properties::TAGS, properties::KEYS, properties::UNIQUE_KEY];
    let [tag, keys, _] = named.map(|key| message.properties.get(key).copied());
    let broker = message.broker_name.unwrap_or_default();
    let place = html! {
        @if message.topic != topic { (message.topic) " on " }
        (queue_name(broker, message.queue_id)) ", offset " (number(message.queue_offset))
    };
    let search = |key| Section::MESSAGES.url().and("topic", topic).and("find", key);
    let keys = keys.map(|keys| html! { @for key in keys.split_whitespace() { (link(search(key), key)) " " } });
    let others = message.properties.iter().filter(|(key, _)| !named.contains(key));
    facts([
        ("Id", html! { code { (message.msg_id) } }),
        ("Offset id", html! { code { (message.offset_msg_id) } }),
        ("Place", place),
        ("Tag", or_dash(tag)),
        ("Keys", or_dash(keys)),
        ("Sent", html! { (time(message.born_timestamp)) " from " (message.born_host.to_string()) }),
        ("Stored", time(message.store_timestamp)),
        ("Retries", html! { (message.reconsume_times) }),
        ("Properties", html! { @for (key, value) in others { div { code { span.muted { (key) "=" } (value) } } } }),
    ])
}

fn due(due: Option<i64>) -> Markup {
    html! { @if let Some(due) = due { " Due " (relative(due)) "." } }
}

fn events(timeline: &Timeline) -> Markup {
    let tone = |kind: &EventKind| match kind {
        EventKind::Sent => Tone::Plain,
        EventKind::Scheduled | EventKind::Prepared | EventKind::Retried => Tone::Info,
        EventKind::Stored => Tone::Good,
        EventKind::Failed => Tone::Warning,
        EventKind::Abandoned | EventKind::DeadLettered => Tone::Bad,
    };
    html! {
        ol.timeline {
            @for event in &timeline.events {
                li.(tone(&event.kind).class()) {
                    (sentence(&event.text)) (due(event.due))
                    small { (time(event.time)) @if let Some(group) = &event.group { " · " (group_link(group)) } }
                }
            }
        }
    }
}

fn outcomes(groups: &[GroupOutcome]) -> Markup {
    let state = |it: &GroupOutcome| match it.state {
        GroupState::Awaited => badge(Tone::Info, "awaited"),
        GroupState::Delivered => badge(Tone::Info, "delivered"),
        GroupState::Retrying => badge(Tone::Warning, "retrying"),
        GroupState::DeadLettered => badge(Tone::Bad, "dead letter"),
        GroupState::Filtered => badge(Tone::Plain, "filtered out"),
        GroupState::Passed => badge(Tone::Good, "passed"),
        GroupState::Unknown => badge(Tone::Plain, "unknown"),
    };
    let columns = [
        column("Consumer group", |it: &GroupOutcome| group_link(&it.group)).class("name"),
        column("What is known", |it: &GroupOutcome| html! { (state(it)) " " (sentence(&it.text)) (due(it.due)) }),
    ];
    table(groups, &columns, empty("No consumer groups", "None that you may see reads this topic."))
}
