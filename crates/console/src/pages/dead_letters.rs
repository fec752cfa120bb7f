//! A consumer group's dead letters, and the replay or discarding of chosen ones.

use gantry_admin::BrokerGroup;
use gantry_admin::browse::{Cursor, MAX_LIMIT};
use gantry_admin::consumer_group::{Choice, ConsumerGroup, DeadLetter, Handled};
use gantry_admin::listing::GroupRow;
use gantry_model::dead_letters::Handling;
use gantry_model::{names, now_millis};
use maud::html;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::browse::{ListedMessage, label};
use super::group;
use super::input::{self, TIME_EXAMPLE, exact_time};
use crate::failure::{Failure, Result};
use crate::html::form::{self, Submit, field};
use crate::html::format::{counted, number};
use crate::html::layout::{Page, Section};
use crate::html::list;
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
struct Query {
    group: String,
    /// The topic that the messages were first sent to.
    topic: Option<String>,
    /// A time, or an age such as `2h`.
    since: Option<String>,
    until: Option<String>,
    /// Include those that were replayed or discarded.
    #[serde(default)]
    handled: bool,
    /// The `next` of the page before.
    after: Option<String>,
    /// The default is 50, and the most 500.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct DeadLetters {
    group: GroupRow,
    /// The oldest of each broker group first. Each is a message of the topic `%DLQ%` and the group's name.
    letters: Vec<Letter>,
    next: Option<Cursor>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Letter {
    original_topic: Option<String>,
    is_handled: bool,
    #[serde(flatten)]
    message: ListedMessage,
}

/// Either `ids` or `all` is needed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Order {
    group: String,
    /// Each is a `msgId`, or a letter's `offsetMsgId`.
    #[serde(default)]
    ids: Vec<String>,
    /// All that match `topic`, `since` and `until`.
    #[serde(default)]
    all: bool,
    topic: Option<String>,
    /// A time, or an age such as `2h`.
    since: Option<String>,
    until: Option<String>,
    /// Only count them.
    #[serde(default)]
    dry_run: bool,
}

pub fn add(routes: &mut Routes) {
    routes.view("/groups/{group}/dead-letters", "A page of a consumer group's dead letters", fetch, draw);
    routes.action(
        ["/groups/{group}/dead-letters/replay"; 2],
        "Deliver dead letters to their consumer group again",
        async |visit: &Visit| confirmation(visit, Handling::Replay).await,
        async |visit: &Visit, order| handle(visit, order, Handling::Replay).await,
    );
    routes.action(
        ["/groups/{group}/dead-letters/discard"; 2],
        "Take dead letters off the list without delivering them",
        async |visit: &Visit| confirmation(visit, Handling::Discard).await,
        async |visit: &Visit, order| handle(visit, order, Handling::Discard).await,
    );
}

fn choice(topic: &Option<String>, since: &Option<String>, until: &Option<String>) -> Result<Choice> {
    Ok(Choice {
        topic: topic.as_deref().map(|topic| topic.trim().into()),
        since: input::time("since", since.as_deref())?,
        until: input::time("until", until.as_deref())?,
        ..Choice::default()
    })
}

async fn fetch(visit: &Visit, query: &Query) -> Result<DeadLetters> {
    let (choice, limit) = (choice(&query.topic, &query.since, &query.until)?, list::limit(query.limit, 50, MAX_LIMIT)?);
    let after: Option<Cursor> = query.after.as_deref().map(str::parse).transpose().map_err(Failure::invalid)?;
    let (cluster, row) = (&visit.reachable, group::find(visit, &query.group).await?);
    let brokers = BrokerGroup::all(cluster).await?;
    let group = ConsumerGroup { name: &query.group, cluster, brokers: &brokers };
    let page = group.dead_letter_page(&choice, query.handled, after.as_ref(), limit).await?;
    let listed = |DeadLetter { original_topic, is_handled, message }| Letter {
        original_topic,
        is_handled,
        message: ListedMessage::of(&message.broker_name, &message.record()),
    };
    Ok(DeadLetters { group: row, letters: page.letters.into_iter().map(listed).collect(), next: page.next })
}

fn draw(visit: &Visit, query: &Query, DeadLetters { group, letters, next }: &DeadLetters) -> Page {
    let (topic, url) = (names::dead_letter_topic(&group.name), Url::group(&group.name).join("dead-letters"));
    let tick = |Letter { is_handled, message, .. }: &Letter| {
        html! {
            @if *is_handled { (badge(Tone::Plain, "handled")) } @else if visit.is_admin {
                input type="checkbox" name="ids" value=(message.offset_msg_id)
                    aria-label={ "Choose " (message.msg_id) };
            }
        }
    };
    let columns = [
        column("", tick).class("tight"),
        column("Given up", |it: &Letter| it.message.link(&topic)).class("tight"),
        column("Topic", |it: &Letter| or_dash(it.original_topic.as_deref().map(topic_link))).class("tight").minor(),
        column("Tag", |it: &Letter| label(it.message.tag.as_deref())).class("tight").minor(),
        column("Keys", |it: &Letter| label(it.message.keys.as_deref())).class("tight").minor(),
        column("Body", |it: &Letter| it.message.body()).class("excerpt"),
    ];
    let none = match group.dead_letters {
        0 => empty("No dead letters", "A message becomes one when the group has used up its retries on it."),
        _ => empty("None on this page matches", "Widen the filter, or look at the next page if there is one."),
    };
    let is_filtered = query.topic.is_some() || query.since.is_some() || query.until.is_some();
    let all = |action| {
        let url = url.clone().join(action).and("all", true);
        url.with("topic", query.topic.as_ref()).with("since", query.since.as_ref()).with("until", query.until.as_ref())
    };
    let start = || Url::current(visit, &["after"]);
    let turns =
        [("First", query.after.as_ref().map(|_| start())), ("Next", next.as_ref().map(|it| start().and("after", it)))];
    let content = html! {
        div.card {
            form.toolbar {
                (field(visit, "topic", "Topic").placeholder("All").suggesting(&Vec::from_iter(group.topics.clone())))
                (field(visit, "since", "Since").placeholder(TIME_EXAMPLE).text())
                (field(visit, "until", "Until").placeholder("now").text())
                (field(visit, "handled", "Include replayed and discarded").checkbox())
                button.button { "Filter" }
            }
            form {
                (table(letters, &columns, none))
                @if visit.is_admin && letters.iter().any(|letter| !letter.is_handled) {
                    @let scope = if is_filtered { "all that match" } else { "all" };
                    div.pager {
                        div.buttons {
                            button.button formaction=(url.clone().join("replay")) { "Replay chosen" }
                            button.button formaction=(url.clone().join("discard")) { "Discard chosen" }
                        }
                        (button_link(all("replay"), &format!("Replay {scope}")))
                        (button_link(all("discard"), &format!("Discard {scope}")))
                    }
                }
            }
            @if !letters.is_empty() || next.is_some() || query.after.is_some() {
                @let total = counted(group.dead_letters, "dead letter");
                (pager(&format!("{} shown. The group has {total}.", letters.len()), turns))
            }
        }
    };
    group::page(visit, group, "Dead letters", content)
}

impl Order {
    fn choice(&self) -> Result<Choice> {
        if self.ids.is_empty() != self.all {
            return Err(Failure::invalid("choose either some dead letters, by their ids, or all"));
        }
        Ok(Choice { ids: self.ids.clone(), ..choice(&self.topic, &self.since, &self.until)? })
    }

    async fn carry_out(&self, visit: &Visit, choice: &Choice, handling: Handling, dry_run: bool) -> Result<Handled> {
        group::find(visit, &self.group).await?;
        let cluster = if self.all { visit.whole()? } else { &visit.reachable };
        let brokers = BrokerGroup::all(cluster).await?;
        let group = ConsumerGroup { name: &self.group, cluster, brokers: &brokers };
        Ok(match handling {
            Handling::Replay => group.replay(choice, dry_run).await?,
            Handling::Discard => group.discard(choice, dry_run).await?,
        })
    }
}

async fn confirmation(visit: &Visit, handling: Handling) -> Result<Page> {
    let order: Order = visit.fields.parse()?;
    // What dies after this page is drawn has not been confirmed.
    let choice = order.choice()?;
    let choice = Choice { until: order.all.then(|| choice.until.unwrap_or(i64::MAX).min(now_millis())), ..choice };
    let plan = order.carry_out(visit, &choice, handling, true).await?;
    let (verb, effect) = match handling {
        Handling::Replay => ("Replay", "The group gets each once more, with all its retries. No other group does."),
        Handling::Discard => ("Discard", "They leave the list, and the group does not get them again."),
    };
    let columns = [
        column("First sent to", |(topic, _): &(&String, &u64)| (*topic).clone()).class("name"),
        column("Dead letters", |(_, count): &(&String, &u64)| number(**count)).numeric(),
    ];
    let fields = html! {
        p { (effect) }
        (table(&Vec::from_iter(&plan.by_topic), &columns, html! {}))
        (form::hidden(visit, &["ids", "all", "topic"]))
        @for (name, time) in [("since", choice.since), ("until", choice.until)] {
            input type="hidden" name=(name) value=[time.map(exact_time)];
        }
    };
    let (title, back) =
        (format!("{verb} {}", counted(plan.count, "dead letter")), Url::group(&order.group).join("dead-letters"));
    let content = form::post(visit, Submit::Destructive(verb), back.clone(), fields);
    Ok(Section::GROUPS.subpage(&title, content).under(&order.group, back))
}

async fn handle(visit: &Visit, order: Order, handling: Handling) -> Result<Done<Handled>> {
    let _claim = (!order.dry_run).then(|| visit.call.console.claim_dead_letters(&order.group)).transpose()?;
    let result = order.carry_out(visit, &order.choice()?, handling, order.dry_run).await?;
    let verb = if handling == Handling::Replay { "Replayed" } else { "Discarded" };
    let notice = format!("{verb} {}.", counted(result.count, "dead letter"));
    Ok(Done { result, notice, next: Url::group(&order.group).join("dead-letters") }.unless_dry_run(order.dry_run))
}
