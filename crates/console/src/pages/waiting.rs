//! Messages that wait: timers, retries, open transactions and those in flight. A timer can be cancelled.

use gantry_admin::waiting::{self, Scope, WaitingCount, WaitingKind, WaitingMessage};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::browse::label;
use crate::failure::Result;
use crate::html::form::{self, Submit, field};
use crate::html::format::{counted, number, relative, time};
use crate::html::layout::{Page, Section, tabs};
use crate::html::list;
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// Which to list. The default is `timer`.
    kind: Option<WaitingKind>,
    topic: Option<String>,
    group: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// The default is 50, and the most 1,000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Waiting {
    /// Of every kind, by topic and group.
    counts: Vec<WaitingCount>,
    messages: Vec<WaitingMessage>,
    next: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Timer {
    topic: String,
    /// The message's `msgId` or `offsetMsgId`.
    id: String,
}

pub fn add(routes: &mut Routes) {
    routes.view(
        "/waiting",
        "Counts and a page of timers, retries, open transactions or messages in flight",
        fetch,
        draw,
    );
    routes.action(["/topics/{topic}/timers/{id}/cancel"; 2], "Cancel a delayed message", cancellation_form, cancel);
}

async fn fetch(visit: &Visit, query: &Query) -> Result<Waiting> {
    let [topic, group] = [&query.topic, &query.group].map(|name| name.as_deref().map(|name| name.trim().to_owned()));
    let (cluster, scope, limit) = (&visit.reachable, Scope { topic, group }, list::limit(query.limit, 50, 1000)?);
    let kind = query.kind.unwrap_or(WaitingKind::Timer);
    let page = waiting::list(cluster, kind, &scope, query.after.as_deref(), limit as u32);
    let (counts, page) = tokio::try_join!(waiting::count(cluster, &scope), page)?;
    visit.warn(&counts.gaps);
    visit.warn(&page.gaps);
    Ok(Waiting { counts: counts.counts, messages: page.messages, next: page.next })
}

/// Its tab, its column for `due`, and what it is.
fn words(kind: WaitingKind) -> [&'static str; 3] {
    match kind {
        WaitingKind::Timer => ["Timers", "Due", "Delayed messages wait here until they are due."],
        WaitingKind::Retry => {
            ["Retries", "Next attempt", "A message that a consumer failed waits here for its next attempt."]
        }
        WaitingKind::Transaction => [
            "Open transactions",
            "First check",
            "A half message waits here until its producer commits or rolls it back.",
        ],
        WaitingKind::InFlight => [
            "In flight",
            "Visible again",
            "These are what POP and gRPC consumers have received and not yet acknowledged.",
        ],
    }
}

fn draw(visit: &Visit, query: &Query, Waiting { counts, messages, next }: &Waiting) -> Page {
    let kind = query.kind.unwrap_or(WaitingKind::Timer);
    let total = |kind| counts.iter().filter(|it| it.kind == kind).map(|it| it.count).sum::<u64>();
    let tab = |kind: WaitingKind| {
        let url = Url::current(visit, &["kind", "after"]).and("kind", kind.name());
        (words(kind)[0], Some(html! { (number(total(kind))) }), url)
    };
    let start = || Url::current(visit, &["after"]);
    let turns =
        [("First", query.after.as_ref().map(|_| start())), ("Next", next.as_ref().map(|it| start().and("after", it)))];
    let content = html! {
        (tabs(words(kind)[0], WaitingKind::ALL.map(tab)))
        div.card {
            form.toolbar {
                input type="hidden" name="kind" value=(kind.name());
                (field(visit, "topic", "Topic").placeholder("All").text())
                (field(visit, "group", "Group").placeholder("All").text())
                button.button { "Filter" }
            }
            (message_table(kind, messages, total(kind) > 0 && query.after.is_none()))
            @if !messages.is_empty() || next.is_some() || query.after.is_some() {
                (pager(&format!("{} of {}", messages.len(), counted(total(kind), "message")), turns))
            }
        }
    };
    Section::WAITING.page(content).refreshable()
}

fn message_table(kind: WaitingKind, messages: &[WaitingMessage], some_wait: bool) -> Markup {
    type Row = WaitingMessage;
    let [_, due, meaning] = words(kind);
    let id = |it: &Row| html! { a href=(Url::message(&it.topic, &it.offset_msg_id)) { (short_id(&it.msg_id)) } };
    let mut columns = vec![
        column("Message", id).class("name"),
        column("Topic", |it: &Row| topic_link(&it.topic)).class("name").minor(),
        column("Keys", |it: &Row| label(it.keys.as_deref())).class("tight").minor(),
        column("Stored", |it: &Row| time(it.stored_at)).minor(),
        column(due, |it: &Row| relative(it.due)),
    ];
    match kind {
        WaitingKind::Timer => {
            let cancel =
                |it: &Row| link(Url::new(["topics", &it.topic, "timers", &it.offset_msg_id, "cancel"]), "Cancel");
            columns.push(column("", cancel).numeric());
        }
        WaitingKind::Transaction => {
            columns.push(column("Producer group", |it: &Row| or_dash(it.group.as_ref())).minor())
        }
        WaitingKind::Retry | WaitingKind::InFlight => columns.extend([
            column("Consumer group", |it: &Row| or_dash(it.group.as_deref().map(group_link))).class("name").minor(),
            column("Attempts", |it: &Row| it.attempts).numeric(),
        ]),
    }
    let none = match some_wait {
        true => empty(
            "None can be listed",
            "Counting them needs any right on their topic, and listing the right to subscribe.",
        ),
        false => empty("Nothing is waiting", meaning),
    };
    table(messages, &columns, none)
}

fn timers_of(topic: &str) -> Url {
    Section::WAITING.url().and("topic", topic)
}

async fn cancellation_form(visit: &Visit) -> Result<Page> {
    let Timer { topic, id } = visit.fields.parse()?;
    let fields = html! {
        p { "No consumer will get this message, and that cannot be undone." }
        (facts([("Topic", topic_link(&topic)), ("Message", link(Url::message(&topic, &id), &id))]))
    };
    let content = form::post(visit, Submit::Destructive("Cancel the timer"), timers_of(&topic), fields);
    Ok(Section::WAITING.subpage("Cancel a timer", content))
}

async fn cancel(visit: &Visit, timer: Timer) -> Result<Done<Timer>> {
    waiting::cancel_timer(&visit.reachable, &timer.topic, &timer.id).await?;
    Ok(Done { notice: "The timer is cancelled.".into(), next: timers_of(&timer.topic), result: timer })
}
