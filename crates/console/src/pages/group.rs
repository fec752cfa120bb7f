//! One consumer group: why it is behind, its members and its queues.

use gantry_admin::BrokerGroup;
use gantry_admin::consumer_group::{self, ConsumerGroup, QueuePosition};
use gantry_admin::diagnosis::{DEFAULT_MAX_WAIT, Diagnosis, Finding, FindingKind, Member, Severity};
use gantry_admin::history::{self, Point, Subject};
use gantry_admin::listing::{self, GroupRow};
use gantry_model::names;
use gantry_model::settings::GroupConfig;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Serialize;

use super::groups::{self, badges, retries_url};
use super::input::OfGroup;
use crate::failure::{Failure, Result};
use crate::html::chart;
use crate::html::format::{number, rate};
use crate::html::layout::{Page, Section, tabs};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

#[derive(Serialize, JsonSchema)]
struct Group {
    summary: GroupRow,
    diagnosis: Diagnosis,
    queues: Vec<QueuePosition>,
    settings: Option<GroupSettings>,
    history: Vec<Point>,
}

#[derive(PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupSettings {
    /// gRPC and POP consumers get each queue's messages in order.
    pub fifo: bool,
    /// How often a failed message is tried again.
    pub retries: i32,
    /// That holds even for a consumer that asks for another number.
    pub retries_are_binding: bool,
    /// How long gRPC push consumers wait before each retry.
    pub retry_delays: String,
}

pub fn add(routes: &mut Routes) {
    routes.view("/groups/{group}", "A consumer group's findings, members, queues and recent past", fetch, draw);
}

impl GroupSettings {
    pub fn of(config: &GroupConfig) -> Self {
        Self {
            fifo: config.consume_message_orderly,
            retries: config.retry_max_times,
            retries_are_binding: config.attributes.contains_key(GroupConfig::BINDING_RETRIES),
            retry_delays: consumer_group::retry_delays::text(&config.retry_policy()),
        }
    }
}

/// Fails if the user may not see the consumer group.
pub async fn find(visit: &Visit, name: &str) -> Result<GroupRow> {
    names::check_group(name)?;
    let listing = listing::of_group(&visit.reachable, name).await?;
    visit.warn_of(&listing.missing);
    let caveat = if visit.is_admin { "" } else { " that you may see" };
    listing.group(name).cloned().ok_or_else(|| Failure::not_found(format!("there is no consumer group {name}{caveat}")))
}

async fn fetch(visit: &Visit, OfGroup { group: name }: &OfGroup) -> Result<Group> {
    let (cluster, subject) = (&visit.reachable, Subject::Group(name.clone()));
    let (summary, brokers) = (find(visit, name).await?, BrokerGroup::all(cluster).await?);
    let group = ConsumerGroup { name, cluster, brokers: &brokers };
    let (diagnosis, progress, settings, history) = tokio::join!(
        group.diagnose(DEFAULT_MAX_WAIT),
        group.progress(None),
        consumer_group::settings(&brokers, name),
        history::of(cluster, &subject),
    );
    let diagnosis = diagnosis?;
    visit.warn(&diagnosis.gaps);
    let mut queues = visit.optional("The queues", progress).unwrap_or_default().queues;
    queues.sort_by_key(|queue| queue.topic.starts_with(names::RETRY_PREFIX));
    Ok(Group {
        summary,
        diagnosis,
        queues,
        settings: visit.optional("The settings", settings).and_then(|held| held.values().next().map(GroupSettings::of)),
        history: visit.optional("The history", history).unwrap_or_default().points,
    })
}

/// One of the pages about a consumer group.
pub fn page(visit: &Visit, group: &GroupRow, tab: &str, content: Markup) -> Page {
    let url = || Url::group(&group.name);
    let unless_zero = |count| (count > 0).then(|| html! { (number(count)) });
    let links = [
        ("Overview", None, url()),
        ("Dead letters", unless_zero(group.dead_letters), url().join("dead-letters")),
        ("Retries", group.waiting_retries.and_then(unless_zero), retries_url(&group.name)),
    ];
    let buttons = html! {
        @if visit.is_admin && group.declared_by.is_none() {
            (button_link(url().join("edit"), "Edit"))
            (button_link(url().join("delete"), "Delete"))
        }
        (button_link(url().join("reset"), "Reset offsets"))
    };
    Section::GROUPS.subpage(&group.name, html! { (tabs(tab, links)) (content) }).badges(badges(group)).buttons(buttons)
}

fn draw(visit: &Visit, _: &OfGroup, Group { summary, diagnosis, queues, settings, history }: &Group) -> Page {
    let content = html! {
        (declared_banner(summary.declared_by.as_deref()))
        (figures(&[
            ("Lag", html! { (number(summary.lag)) }),
            ("Oldest waiting", age(summary.waiting_since)),
            ("Out per second", html! { (rate(summary.out_per_second)) }),
            ("Members", html! { (diagnosis.members.len()) }),
            ("Retrying", groups::retrying(summary)),
            ("Dead letters", groups::dead_letters(summary)),
        ]))
        @if diagnosis.findings.is_empty() {
            p.banner.good { b { "No findings. " } "As far as the brokers can tell, this group is healthy." }
        } @else {
            (card("Findings", html! { @for it in &diagnosis.findings { (finding(&summary.name, it)) } }))
        }
        (chart::history(history))
        (card("Members", member_table(&diagnosis.members)))
        (card("Queues", queue_table(queues, &diagnosis.members)))
        @if let Some(settings) = settings {
            (card("Settings", facts([
                ("FIFO", html! { @if settings.fifo { "Yes" } @else { "No" } }),
                ("Retries", html! {
                    (settings.retries) @if !settings.retries_are_binding {
                        ", unless a consumer asks for another number"
                    }
                }),
                ("Delays for gRPC", html! { (settings.retry_delays.replace(',', ", ")) }),
            ])))
        }
    };
    page(visit, summary, "Overview", content).refreshable()
}

fn finding(group: &str, finding: &Finding) -> Markup {
    let tone = match finding.severity {
        Severity::Info => Tone::Info,
        Severity::Warning => Tone::Warning,
        Severity::Critical => Tone::Bad,
    };
    html! {
        article.finding.(tone.class()) {
            h3 { (badge(tone, finding.severity.name())) " " (finding.summary) }
            ul { @for line in &finding.evidence { li { (with_code(line)) } } }
            p {
                (with_code(&finding.remedy))
                @if let Some((topic, id)) = finding.topic.as_ref().zip(finding.message_id.as_ref()) {
                    " " (link(Url::message(topic, id), "See the message"))
                }
                @if finding.kind == FindingKind::DeadLetters {
                    " " (link(Url::group(group).join("dead-letters"), "See the dead letters"))
                }
            }
        }
    }
}

/// Findings put commands between backticks.
fn with_code(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
    }
}

fn member_table(members: &[Member]) -> Markup {
    let client = |it: &Member| {
        html! {
            code { (it.client_id) }
            @if it.is_duplicate { " " (badge(Tone::Bad, "duplicate id")) }
            @if it.broadcasts { " " (badge(Tone::Plain, "broadcast")) }
            @if !it.namespace.is_empty() { " " (badge(Tone::Warning, "namespace")) " " (it.namespace) }
        }
    };
    let filters = |it: &Member| {
        let own = it.subscriptions.iter().filter(|(topic, _)| names::group_of_topic(topic).is_none());
        html! { @for (topic, filter) in own { div { (topic_link(topic)) " " code.chip { (filter) } } } }
    };
    let columns = [
        column("Client id", client).class("name"),
        column("Address", |it: &Member| it.client_addr.clone()).minor(),
        column("Client", |it: &Member| format!("{} · {}", it.language, it.protocol)).minor(),
        column("Topics and filters", filters).class("name"),
        column("Queues", |it: &Member| count(it.queues.len() as u64)).numeric().minor(),
    ];
    table(members, &columns, empty("No consumers are online", "The group keeps its offsets until one connects."))
}

fn queue_table(queues: &[QueuePosition], members: &[Member]) -> Markup {
    let holder = |it: &QueuePosition| {
        let place = (&it.topic, &it.broker_name, it.queue_id);
        let holds =
            |member: &&Member| member.queues.iter().any(|it| (&it.topic, &it.broker_name, it.queue_id) == place);
        or_dash(members.iter().find(holds).map(|member| html! { code { (member.client_id) } }))
    };
    let queue = |it: &QueuePosition| {
        let url = Url::topic(&it.topic).join("messages").and("broker", &it.broker_name).and("queue", it.queue_id);
        link(url.with("from", (it.lag > 0).then_some(it.offset)), &queue_name(&it.broker_name, it.queue_id))
    };
    let columns = [
        column("Topic", |it: &QueuePosition| topic_link(&it.topic)).class("name"),
        column("Queue", queue),
        column("Offset", |it: &QueuePosition| count(it.offset)).numeric().minor(),
        column("End", |it: &QueuePosition| count(it.max_offset)).numeric().minor(),
        column("Lag", |it: &QueuePosition| count(it.lag)).numeric(),
        column("In flight", |it: &QueuePosition| count(it.in_flight)).numeric().minor(),
        column("Oldest", |it: &QueuePosition| age(it.waiting_since)).numeric().minor(),
        column("Client", holder).class("name").minor(),
    ];
    table(queues, &columns, empty("No offsets yet", "They appear when a consumer starts, or when you reset them."))
}
