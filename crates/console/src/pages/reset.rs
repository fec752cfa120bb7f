//! Resets a consumer group's offsets, after a preview.

use gantry_admin::BrokerGroup;
use gantry_admin::consumer_group::{ConsumerGroup, Move, Reset, Target};
use gantry_model::now_millis;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::group::find;
use super::input::{self, OfGroup, exact_time};
use crate::failure::{Failure, Result};
use crate::html::form::{self, Submit, field};
use crate::html::format::{counted, number, sentence};
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Order {
    group: String,
    /// `oldest`, `newest`, an offset in `queue`, a time, or an age such as `2h`.
    to: String,
    /// The default is all of the group's topics.
    topic: Option<String>,
    /// Only this broker group.
    broker: Option<String>,
    /// Only this queue.
    queue: Option<u32>,
    /// Only tell what would move.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct Moves {
    /// How many messages the group gets once more.
    repeated: u64,
    /// How many it never gets.
    skipped: u64,
    moves: Vec<Move>,
}

pub fn add(routes: &mut Routes) {
    routes.action(["/groups/{group}/reset"; 2], "Reset a consumer group's offsets, or preview that", form, reset);
}

impl Order {
    fn target(&self) -> Result<Target> {
        Ok(match (self.to.trim(), self.to.trim().parse()) {
            ("oldest" | "first", _) => Target::Time(0),
            ("newest" | "last", _) => Target::End,
            (_, Ok(offset)) if self.queue.is_some() => Target::Offset(offset),
            (_, Ok(_)) => return Err(Failure::invalid("an offset is a place in one queue, so name the queue too")),
            (text, Err(_)) => {
                let advise = |failure: Failure| Failure::invalid(format!("{}, or oldest, or newest", failure.error));
                Target::Time(input::time("to", Some(text)).map_err(advise)?.unwrap_or_default())
            }
        })
    }

    async fn carry_out(&self, visit: &Visit, to: Target, dry_run: bool) -> Result<Moves> {
        let cluster = if self.broker.is_some() { &visit.reachable } else { visit.whole()? };
        let brokers = BrokerGroup::all(cluster).await?;
        let topic = self.topic.as_deref().map(|topic| topic.trim().into());
        let reset = Reset { topic, to, queue: self.queue, broker: self.broker.clone(), dry_run };
        let moves = ConsumerGroup { name: &self.group, cluster, brokers: &brokers }.reset(&reset).await?;
        Ok(Moves {
            repeated: moves.iter().map(|it| it.from.saturating_sub(it.to)).sum(),
            skipped: moves.iter().map(|it| it.to.saturating_sub(it.from)).sum(),
            moves,
        })
    }
}

impl Moves {
    fn effect(&self) -> String {
        format!("{} again, and skips {}", counted(self.repeated, "message"), number(self.skipped))
    }
}

async fn reset(visit: &Visit, order: Order) -> Result<Done<Moves>> {
    find(visit, &order.group).await?;
    let result = order.carry_out(visit, order.target()?, order.dry_run).await?;
    let notice = format!("The offsets are reset. {} gets {}.", order.group, result.effect());
    Ok(Done { result, notice, next: Url::group(&order.group) }.unless_dry_run(order.dry_run))
}

async fn form(visit: &Visit) -> Result<Page> {
    let OfGroup { group } = visit.fields.parse()?;
    let topics = Vec::from_iter(find(visit, &group).await?.topics);
    let brokers = visit.broker_groups.iter().map(|it| (it.routed.broker_name.as_str(), it.routed.broker_name.as_str()));
    let preview = match visit.fields.get("to") {
        Some(_) if !visit.call.is_post => Some(preview(visit).await),
        _ => None,
    };
    let content = html! {
        form.card.form {
            div.row {
                (field(visit, "to", "Move to").required().hint("oldest, newest, 2h, 2026-01-31 09:00, or an offset.")
                    .suggesting(&["oldest".into(), "newest".into()]))
                (field(visit, "topic", "Topic").placeholder("All of the group's").suggesting(&topics))
            }
            div.row {
                (field(visit, "broker", "Broker group").choice([("", "All")].into_iter().chain(brokers)))
                (field(visit, "queue", "Queue").placeholder("All").number(0))
            }
            div.buttons { button.button.primary[preview.is_none()] { "Preview" } }
        }
        @match preview {
            Some(Ok(preview)) => (preview),
            Some(Err(failure)) => p.banner.bad role="alert" { (sentence(&failure.error)) },
            None => {},
        }
    };
    Ok(Section::GROUPS.subpage("Reset offsets", content).under(&group, Url::group(&group)))
}

async fn preview(visit: &Visit) -> Result<Markup> {
    let order: Order = visit.fields.parse()?;
    // What arrives after this page is drawn has not been confirmed.
    let target =
        order.target().map(|to| if matches!(to, Target::End) { Target::Time(now_millis() + 1) } else { to })?;
    let plan = order.carry_out(visit, target, true).await?;
    let change = |it: &Move| match it.to.abs_diff(it.from) {
        0 => dash(),
        count if it.to < it.from => html! { (number(count)) " again" },
        count => html! { span.alert.warning { (number(count)) " skipped" } },
    };
    let columns = [
        column("Topic", |it: &Move| it.topic.clone()).class("name"),
        column("Queue", |it: &Move| queue_name(&it.broker_name, it.queue_id)),
        column("From", |it: &Move| count(it.from)).numeric().minor(),
        column("To", |it: &Move| count(it.to)).numeric().minor(),
        column("Messages", change).numeric(),
    ];
    let content = html! {
        p.banner.warning { "With this reset, " b { (order.group) } " gets " (plan.effect()) ". Nothing has moved yet." }
        (table(&plan.moves, &columns, html! {}))
        (form::hidden(visit, &["topic", "broker", "queue"]))
        // An age would mean a later time by the time of the click.
        input type="hidden" name="to"
            value=(if let Target::Time(time) = target { exact_time(time) } else { order.to.clone() });
    };
    Ok(form::post(visit, Submit::Destructive("Reset offsets"), Url::group(&order.group), content))
}
