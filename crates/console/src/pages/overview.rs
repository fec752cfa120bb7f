//! The first page: the cluster's health, its rates, and what needs attention.

use std::cmp::Reverse;

use gantry_admin::failovers::{self, Failover};
use gantry_admin::history::{self, Point, Subject};
use gantry_admin::listing::{self, GroupRow, TopicRow};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Serialize;

use super::brokers::{BrokerGroupHealth, Health, failover_table};
use super::groups;
use super::input::Nothing;
use crate::failure::Result;
use crate::html::chart;
use crate::html::format::{number, rate};
use crate::html::layout::{Page, Section};
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

const ROWS: usize = 6;

/// Its figures count only what the user may see.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Overview {
    cluster: String,
    /// That of the worst broker group.
    health: Health,
    broker_groups: Vec<BrokerGroupHealth>,
    /// Absent if no broker group could tell.
    totals: Option<Totals>,
    /// Those with the most lag, and then with dead letters or waiting retries.
    groups_behind: Vec<GroupRow>,
    busiest_topics: Vec<TopicRow>,
    failovers: Vec<Failover>,
    /// Only for an administrator.
    history: Option<Vec<Point>>,
}

/// Rates are over the last minute.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Totals {
    topics: u64,
    groups: u64,
    in_per_second: f64,
    out_per_second: f64,
    lag: u64,
    dead_letters: u64,
}

pub fn add(routes: &mut Routes) {
    routes.view("/", "The cluster's health, rates and recent failovers", fetch, draw);
}

async fn fetch(visit: &Visit, _: &Nothing) -> Result<Overview> {
    let cluster = &visit.reachable;
    let history = async { if visit.is_admin { Some(history::of(cluster, &Subject::Cluster).await) } else { None } };
    let (listing, failovers, history) = tokio::join!(listing::of_cluster(cluster), failovers::recent(cluster), history);
    let listing = visit.optional("The topics and consumer groups", listing);
    let is_listed = listing.is_some();
    let listing = listing.unwrap_or_default();
    visit.warn_of(&listing.missing);
    visit.warn(&listing.notes);

    let (mut topics, mut groups) = (listing.topics, listing.groups);
    topics.retain(|topic| !topic.is_internal);
    let totals = is_listed.then(|| Totals {
        topics: topics.len() as u64,
        groups: groups.len() as u64,
        in_per_second: topics.iter().map(|topic| topic.in_per_second).sum(),
        out_per_second: groups.iter().map(|group| group.out_per_second).sum(),
        lag: groups.iter().map(|group| group.lag).sum(),
        dead_letters: groups.iter().map(|group| group.dead_letters).sum(),
    });
    groups.retain(|group| group.lag + group.dead_letters + group.waiting_retries.unwrap_or(0) > 0);
    groups.sort_by_key(|group| Reverse((group.lag, group.dead_letters, group.waiting_retries)));
    topics.sort_by(|a, b| b.in_per_second.total_cmp(&a.in_per_second).then(b.messages.cmp(&a.messages)));
    let mut failovers = visit.optional("The failovers", failovers).unwrap_or_default();
    groups.truncate(ROWS);
    topics.truncate(ROWS);
    failovers.truncate(ROWS);

    let broker_groups = Vec::from_iter(visit.broker_groups.iter().map(BrokerGroupHealth::of));
    Ok(Overview {
        cluster: visit.call.console.cluster_name.clone(),
        health: broker_groups.iter().map(|group| group.health).max().unwrap_or(Health::Down),
        broker_groups,
        totals,
        groups_behind: groups,
        busiest_topics: topics,
        failovers,
        history: history.and_then(|it| visit.optional("The history", it)).map(|it| it.points),
    })
}

fn draw(visit: &Visit, _: &Nothing, overview: &Overview) -> Page {
    let content = html! {
        @for group in &overview.broker_groups { (group.problem_banners()) }
        @if let Some(totals) = &overview.totals {
            (figures(&[
                ("In per second", html! { (rate(totals.in_per_second)) }),
                ("Out per second", html! { (rate(totals.out_per_second)) }),
                ("Lag", html! { (number(totals.lag)) }),
                ("Dead letters", count_link(totals.dead_letters, Tone::Bad, Section::DEAD_LETTERS.url())),
                ("Topics", html! { (number(totals.topics)) }),
                ("Consumer groups", html! { (number(totals.groups)) }),
            ]))
            @if let Some(points) = &overview.history { (chart::history(points)) }
            div.columns { (groups_behind(overview, totals)) (busiest_topics(overview)) }
        }
        (card_with("Broker groups", link(Section::BROKERS.url(), "All members"), broker_groups(overview)))
        (card("Recent failovers", failover_table(&overview.failovers)))
    };
    let is_partial = overview.health == Health::Down && !visit.is_all_down();
    let health = if is_partial { badge(Tone::Bad, "Partly down") } else { overview.health.badge() };
    Section::OVERVIEW.page(content).badges(health).refreshable()
}

fn groups_behind(overview: &Overview, totals: &Totals) -> Markup {
    let columns = [
        column("Consumer group", |it: &GroupRow| group_link(&it.name)).class("name"),
        column("Lag", |it: &GroupRow| count(it.lag)).numeric(),
        column("Oldest", |it: &GroupRow| age(it.waiting_since)).numeric().minor(),
        column("Retrying", groups::retrying).numeric().minor(),
        column("Dead letters", groups::dead_letters).numeric(),
    ];
    let none = match totals.groups {
        0 => empty("No consumer groups yet", "A group appears when its first consumer connects."),
        _ => empty("Nobody is behind", "No consumer group has lag, retries or dead letters."),
    };
    let all = link(Section::GROUPS.url(), "All groups");
    card_with("Furthest behind", all, table(&overview.groups_behind, &columns, none))
}

fn busiest_topics(overview: &Overview) -> Markup {
    let columns = [
        column("Topic", |it: &TopicRow| topic_link(&it.name)).class("name"),
        column("In/s", |it: &TopicRow| per_second(it.in_per_second)).numeric(),
        column("Out/s", |it: &TopicRow| per_second(it.out_per_second)).numeric(),
        column("Messages", |it: &TopicRow| count(it.messages)).numeric(),
    ];
    let none = empty("No topics yet", html! { "Try " code { "gantry send DemoTopic 'Hello'" } "." });
    card_with(
        "Busiest topics",
        link(Section::TOPICS.url(), "All topics"),
        table(&overview.busiest_topics, &columns, none),
    )
}

fn broker_groups(overview: &Overview) -> Markup {
    let columns = [
        column("Broker group", |it: &BrokerGroupHealth| html! { b { (it.name) } }),
        column("Health", |it: &BrokerGroupHealth| it.health.badge()),
        column("Master", |it: &BrokerGroupHealth| or_dash(it.master.as_ref())),
        column("In sync", |it: &BrokerGroupHealth| some_of(it.in_sync.iter(), |name| html! { (name) })).minor(),
        column("Epoch", |it: &BrokerGroupHealth| or_dash(it.epoch)).numeric().minor(),
    ];
    table(&overview.broker_groups, &columns, html! {})
}
