//! The list of consumer groups, and of those that have dead letters.

use std::cmp::Reverse;

use gantry_admin::listing::{self, GroupRow};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::Result;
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
    sort: Option<Sort>,
    page: Option<usize>,
    /// The default is 100, and the most 10,000.
    limit: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Sort {
    Name,
    Members,
    Lag,
    Oldest,
    Out,
    Retrying,
    DeadLetters,
}

pub fn add(routes: &mut Routes) {
    routes.view("/groups", "The consumer groups, those with the most lag first", all, draw_all);
    routes.view("/dead-letters", "The consumer groups that have dead letters, the most first", failing, draw_failing);
}

async fn all(visit: &Visit, query: &Query) -> Result<Paged<GroupRow>> {
    list(visit, query, Sort::Lag, |_| true).await
}

async fn failing(visit: &Visit, query: &Query) -> Result<Paged<GroupRow>> {
    list(visit, query, Sort::DeadLetters, |group| group.dead_letters > 0).await
}

async fn list(visit: &Visit, query: &Query, usual: Sort, is_wanted: fn(&GroupRow) -> bool) -> Result<Paged<GroupRow>> {
    let listing = listing::of_cluster(&visit.reachable).await?;
    visit.warn_of(&listing.missing);
    visit.warn(&listing.notes);
    let (mut groups, matches) = (listing.groups, matcher(query.search.as_deref()));
    groups.retain(|group| is_wanted(group) && matches(&group.name));
    // They come in order of name, which a stable sort keeps among equals.
    match query.sort.unwrap_or(usual) {
        Sort::Name => {}
        Sort::Members => groups.sort_by_key(|group| Reverse(group.members)),
        Sort::Lag => groups.sort_by_key(|group| Reverse(group.lag)),
        Sort::Oldest => groups.sort_by_key(|group| group.waiting_since.unwrap_or(i64::MAX)),
        Sort::Out => groups.sort_by(|a, b| b.out_per_second.total_cmp(&a.out_per_second)),
        Sort::Retrying => groups.sort_by_key(|group| Reverse(group.waiting_retries)),
        Sort::DeadLetters => groups.sort_by_key(|group| Reverse(group.dead_letters)),
    }
    Paged::cut(groups, query.page, query.limit)
}

/// What sets a consumer group apart from most.
pub fn badges(group: &GroupRow) -> Markup {
    html! {
        @if group.is_fifo { (badge(Tone::Plain, "FIFO")) " " }
        @if group.broadcasts { (badge(Tone::Plain, "broadcast")) " " }
        (declared_badge(group.declared_by.as_deref()))
    }
}

pub fn retries_url(group: &str) -> Url {
    Section::WAITING.url().and("kind", "retry").and("group", group)
}

pub fn retrying(group: &GroupRow) -> Markup {
    or_dash(group.waiting_retries.map(|count| count_link(count, Tone::Warning, retries_url(&group.name))))
}

pub fn dead_letters(group: &GroupRow) -> Markup {
    count_link(group.dead_letters, Tone::Bad, Url::group(&group.name).join("dead-letters"))
}

fn members(group: &GroupRow) -> Markup {
    if group.members == 0 && group.lag > 0 { badge(Tone::Warning, "none") } else { count(group.members as u64) }
}

fn no_match(search: &str) -> Markup {
    empty("No consumer group matches", format!("None in this list has “{search}” in its name."))
}

fn list_card(visit: &Visit, groups: &Paged<GroupRow>, columns: &[Column<GroupRow>], none: Markup) -> Markup {
    html! {
        div.card {
            (search_bar(visit, "consumer groups", html! {}))
            (table(&groups.items, columns, none))
            (groups.pager(visit))
        }
    }
}

fn draw_all(visit: &Visit, query: &Query, groups: &Paged<GroupRow>) -> Page {
    let sorts = |key, column| sortable(visit, key, column);
    let name = |it: &GroupRow| html! { (group_link(&it.name)) " " (badges(it)) };
    let columns = [
        sorts("name", column("Consumer group", name).class("name")),
        sorts("members", column("Members", members).numeric()),
        sorts("lag", column("Lag", |it: &GroupRow| count(it.lag)).numeric()),
        sorts("oldest", column("Oldest", |it: &GroupRow| age(it.waiting_since)).numeric().minor()),
        sorts("out", column("Out/s", |it: &GroupRow| per_second(it.out_per_second)).numeric().minor()),
        sorts("retrying", column("Retrying", retrying).numeric().minor()),
        sorts("deadLetters", column("Dead letters", dead_letters).numeric().minor()),
        column("Topics", |it: &GroupRow| some_of(it.topics.iter(), topic_link)).class("name").minor(),
    ];
    let none = match (&query.search, visit.is_admin) {
        (Some(search), _) => no_match(search),
        (None, true) => empty("No consumer groups yet", "Create one, or let a consumer create its own by connecting."),
        (None, false) => empty("No consumer groups to show", "You see the groups that your user may consume as."),
    };
    let buttons = html! { @if visit.is_admin { a.button.primary href=(Url::new(["new-group"])) { "New group" } } };
    Section::GROUPS.page(list_card(visit, groups, &columns, none)).buttons(buttons).refreshable()
}

fn draw_failing(visit: &Visit, query: &Query, groups: &Paged<GroupRow>) -> Page {
    let columns = [
        column("Consumer group", |it: &GroupRow| link(Url::group(&it.name).join("dead-letters"), &it.name))
            .class("name"),
        column("Dead letters", dead_letters).numeric(),
        column("Retrying", retrying).numeric(),
        column("Members", members).numeric().minor(),
        column("Topics", |it: &GroupRow| some_of(it.topics.iter(), topic_link)).class("name").minor(),
    ];
    let none = match &query.search {
        Some(search) => no_match(search),
        None => empty("No dead letters", "A message becomes one when a consumer group has used up its retries on it."),
    };
    Section::DEAD_LETTERS.page(list_card(visit, groups, &columns, none)).refreshable()
}
