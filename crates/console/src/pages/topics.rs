//! The list of topics.

use std::cmp::Reverse;

use gantry_admin::listing::{self, TopicRow};
use gantry_model::settings::perm;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::Result;
use crate::html::form::field;
use crate::html::layout::{Page, Section};
use crate::html::list::{Paged, matcher, search_bar, sortable};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// Words that the name must all have, in any case.
    search: Option<String>,
    /// The default is `lag`.
    sort: Option<Sort>,
    /// Include system, retry and dead-letter topics.
    #[serde(default)]
    internal: bool,
    page: Option<usize>,
    /// The default is 100, and the most 10,000.
    limit: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Sort {
    Name,
    Messages,
    In,
    Out,
    Lag,
}

pub fn add(routes: &mut Routes) {
    routes.view("/topics", "The topics, with their rates and lag", fetch, draw);
}

async fn fetch(visit: &Visit, query: &Query) -> Result<Paged<TopicRow>> {
    let listing = listing::of_cluster(&visit.reachable).await?;
    visit.warn_of(&listing.missing);
    let (mut topics, matches) = (listing.topics, matcher(query.search.as_deref()));
    topics.retain(|topic| (query.internal || !topic.is_internal) && matches(&topic.name));
    // They come in order of name, which a stable sort keeps among equals.
    match query.sort.unwrap_or(Sort::Lag) {
        Sort::Name => {}
        Sort::Messages => topics.sort_by_key(|topic| Reverse(topic.messages)),
        Sort::In => topics.sort_by(|a, b| b.in_per_second.total_cmp(&a.in_per_second)),
        Sort::Out => topics.sort_by(|a, b| b.out_per_second.total_cmp(&a.out_per_second)),
        Sort::Lag => topics.sort_by_key(|topic| Reverse(topic.lag)),
    }
    Paged::cut(topics, query.page, query.limit)
}

fn draw(visit: &Visit, query: &Query, topics: &Paged<TopicRow>) -> Page {
    let sorts = |key, column| sortable(visit, key, column);
    let columns = [
        sorts("name", column("Topic", |it: &TopicRow| html! { (topic_link(&it.name)) " " (badges(it)) }).class("name")),
        column("Type", |it: &TopicRow| html! { span.muted { (it.message_type.to_lowercase()) } }).minor(),
        column("Queues", |it: &TopicRow| it.queues).numeric().minor(),
        sorts("messages", column("Messages", |it: &TopicRow| count(it.messages)).numeric().minor()),
        sorts("in", column("In/s", |it: &TopicRow| per_second(it.in_per_second)).numeric()),
        sorts("out", column("Out/s", |it: &TopicRow| per_second(it.out_per_second)).numeric().minor()),
        sorts("lag", column("Lag", |it: &TopicRow| count(it.lag)).numeric()),
        column("Consumer groups", |it: &TopicRow| some_of(it.groups.iter(), group_link)).class("name").minor(),
    ];
    let none = match (&query.search, visit.is_admin) {
        (Some(search), _) => empty("No topic matches", format!("None that you may see has “{search}” in its name.")),
        (None, true) => {
            empty("No topics yet", html! { "Create one, or try " code { "gantry send DemoTopic 'Hello'" } "." })
        }
        (None, false) => empty("No topics to show", "You see the topics that your user may publish or subscribe to."),
    };
    let content = html! {
        div.card {
            (search_bar(visit, "topics", field(visit, "internal", "Include internal topics").checkbox()))
            (table(&topics.items, &columns, none))
            (topics.pager(visit))
        }
    };
    let buttons = html! { @if visit.is_admin { a.button.primary href=(Url::new(["new-topic"])) { "New topic" } } };
    Section::TOPICS.page(content).buttons(buttons).refreshable()
}

/// What sets a topic apart from most.
pub fn badges(topic: &TopicRow) -> Markup {
    html! {
        @if topic.is_internal { (badge(Tone::Plain, "internal")) " " }
        @if topic.perm & perm::WRITE == 0 { (badge(Tone::Warning, "no sends")) " " }
        @if topic.perm & perm::READ == 0 { (badge(Tone::Warning, "no reads")) " " }
        (declared_badge(topic.declared_by.as_deref()))
    }
}
