//! One topic: its figures, its consumer groups and its queues.

use std::cmp::Reverse;

use gantry_admin::history::{self, Point, Subject};
use gantry_admin::listing::{self, TopicRow};
use gantry_admin::topic::{self, Contents, QueueContents};
use gantry_model::names;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Serialize;

use super::input::OfTopic;
use super::topics::badges;
use crate::failure::{Failure, Result};
use crate::html::chart;
use crate::html::format::{counted, number, rate, relative, size};
use crate::html::layout::{Page, Section, tabs};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

#[derive(Serialize, JsonSchema)]
struct Topic {
    summary: TopicRow,
    contents: Contents,
    history: Vec<Point>,
}

pub fn add(routes: &mut Routes) {
    routes.view("/topics/{topic}", "A topic's settings, queues, consumer groups and recent past", fetch, draw);
}

/// Fails if the user may not see the topic.
pub async fn find(visit: &Visit, name: &str) -> Result<TopicRow> {
    names::check_topic(name)?;
    let listing = listing::of_topic(&visit.reachable, name).await?;
    visit.warn_of(&listing.missing);
    let caveat = if visit.is_admin { "" } else { " that you may see" };
    listing.topic(name).cloned().ok_or_else(|| Failure::not_found(format!("there is no topic {name}{caveat}")))
}

async fn fetch(visit: &Visit, OfTopic { topic }: &OfTopic) -> Result<Topic> {
    let (cluster, subject) = (&visit.reachable, Subject::Topic(topic.clone()));
    let summary = find(visit, topic).await?;
    let (contents, history) = tokio::join!(topic::contents(cluster, topic), history::of(cluster, &subject));
    let mut contents = contents?;
    // Not even the names of the others.
    contents.lag_by_group.iter_mut().for_each(|groups| groups.retain(|_, lag| lag.is_some()));
    Ok(Topic { summary, contents, history: visit.optional("The history", history).unwrap_or_default().points })
}

/// One of the pages about a topic.
pub fn page(visit: &Visit, topic: &TopicRow, tab: &str, content: Markup) -> Page {
    let url = || Url::topic(&topic.name);
    let waiting = Section::WAITING.url().and("topic", &topic.name);
    let tabs =
        tabs(tab, [("Overview", None, url()), ("Messages", None, url().join("messages")), ("Waiting", None, waiting)]);
    let buttons = html! {
        @if !topic.is_internal {
            @if visit.is_admin && topic.declared_by.is_none() {
                (button_link(url().join("edit"), "Edit"))
                (button_link(url().join("delete"), "Delete"))
            }
            a.button.primary href=(url().join("send")) { "Send a message" }
        }
    };
    Section::TOPICS
        .subpage(&topic.name, html! { (tabs) (content) })
        .badges(badges(topic))
        .buttons(buttons)
        .refreshable()
}

fn draw(visit: &Visit, _: &OfTopic, Topic { summary, contents, history }: &Topic) -> Page {
    let retention = contents.retention_hours.map_or("As long as the log".into(), |hours| counted(hours.into(), "hour"));
    let settings = facts([
        ("Message type", html! { (summary.message_type.to_lowercase()) }),
        ("Broker groups", html! { (summary.broker_groups.join(", ")) }),
        ("Retention", html! { (retention) }),
        ("Backlog quota", html! { (contents.backlog_quota.map_or("None".into(), |quota| size(quota.get()))) }),
    ]);
    let content = html! {
        (declared_banner(summary.declared_by.as_deref()))
        (figures(&[
            ("Messages", html! { (number(summary.messages)) }),
            ("In per second", html! { (rate(summary.in_per_second)) }),
            ("Out per second", html! { (rate(summary.out_per_second)) }),
            ("Largest lag", html! { (number(summary.lag)) }),
            ("Queues", html! { (summary.queues) }),
        ]))
        (chart::history(history))
        div.columns { (card("Consumer groups", groups(contents))) (card("Settings", settings)) }
        (card("Queues", queues(contents)))
    };
    page(visit, summary, "Overview", content)
}

fn groups(contents: &Contents) -> Markup {
    let mut groups = Vec::from_iter(contents.lag_by_group.iter().flatten().map(|(name, lag)| (name, lag.unwrap_or(0))));
    groups.sort_by_key(|(_, lag)| Reverse(*lag));
    let columns = [
        column("Consumer group", |(name, _): &(&String, u64)| group_link(name)).class("name"),
        column("Lag", |(_, lag): &(&String, u64)| count(*lag)).numeric(),
    ];
    table(&groups, &columns, empty("No consumer groups", "None that you may see reads this topic."))
}

fn queues(contents: &Contents) -> Markup {
    let browse = |it: &QueueContents| {
        let url = Url::topic(&contents.name).join("messages").and("broker", &it.broker_name).and("queue", it.queue_id);
        link(url, &queue_name(&it.broker_name, it.queue_id))
    };
    let columns = [
        column("Queue", browse),
        column("Messages", |it: &QueueContents| count(it.messages)).numeric(),
        column("First offset", |it: &QueueContents| count(it.min_offset)).numeric().minor(),
        column("End offset", |it: &QueueContents| count(it.max_offset)).numeric().minor(),
        column("Last stored", |it: &QueueContents| or_dash(it.last_store_timestamp.map(relative))).numeric(),
    ];
    table(&contents.queues, &columns, empty("No queues", "No broker group that is up has a queue of this topic."))
}
