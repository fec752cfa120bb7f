//! The broker groups with their members, and the switchover.

use gantry_admin::failovers::{self, Failover};
use gantry_admin::overview::{self, BrokerSample};
use gantry_admin::status::BrokerGroupStatus;
use gantry_admin::switchover::{self, SwitchedOver};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Nothing;
use crate::failure::{Failure, Result};
use crate::html::form::{self, Submit, field};
use crate::html::format::{number, relative, sentence};
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::{Done, Routes};
use crate::visit::{Visit, is_down};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    Healthy,
    /// It takes sends, but a member or the archive is in trouble.
    Degraded,
    /// It answers, but refuses sends.
    ReadOnly,
    Down,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerGroupHealth {
    pub name: String,
    pub health: Health,
    /// Where clients reach its master.
    pub address: Option<String>,
    pub master: Option<String>,
    pub epoch: Option<u64>,
    pub in_sync: Vec<String>,
    /// What is wrong, in words.
    pub problems: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Brokers {
    broker_groups: Vec<BrokerGroupHealth>,
    /// Only an administrator gets their figures.
    members: Vec<BrokerSample>,
    failovers: Vec<Failover>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Switchover {
    /// The broker group.
    broker: String,
    /// The member that takes over. The default is any slave that is in sync.
    to: Option<String>,
}

pub fn add(routes: &mut Routes) {
    routes.view("/brokers", "The broker groups and their members", fetch, draw);
    let summary = "Have a broker group's master hand over to a slave";
    routes.action(["/brokers/{broker}/switchover"; 2], summary, switchover_form, switch_over);
}

impl Health {
    pub fn badge(self) -> Markup {
        match self {
            Self::Healthy => badge(Tone::Good, "Healthy"),
            Self::Degraded => badge(Tone::Warning, "Degraded"),
            Self::ReadOnly => badge(Tone::Warning, "Read-only"),
            Self::Down => badge(Tone::Bad, "Down"),
        }
    }
}

impl BrokerGroupHealth {
    pub fn of(status: &BrokerGroupStatus) -> Self {
        let BrokerGroupStatus { routed, view, archive, unreachable } = status;
        let archive_problem = archive.backup.as_ref().and_then(|backup| backup.problem.as_ref());
        let problems = [
            unreachable.as_ref().map(|why| format!("its address does not answer: {why}")),
            view.stuck.as_ref().map(ToString::to_string),
            view.awaits_restore.then(|| "its members are being restored, or are a standby".into()),
            (view.below_full_strength && view.takes_sends).then(|| "a member is not in sync".into()),
            archive_problem.map(|problem| format!("its archive is in trouble: {problem}")),
        ];
        let problems = Vec::from_iter(problems.into_iter().flatten());
        let health = if is_down(status) {
            Health::Down
        } else if !view.takes_sends || archive.is_read_only {
            Health::ReadOnly
        } else if problems.is_empty() {
            Health::Healthy
        } else {
            Health::Degraded
        };
        Self {
            name: routed.broker_name.clone(),
            health,
            address: routed.master().map(str::to_owned),
            master: view.master.clone(),
            epoch: view.known.then_some(view.epoch),
            in_sync: view.in_sync.clone(),
            problems,
        }
    }

    pub fn problem_banners(&self) -> Markup {
        let tone = if self.health == Health::Down { Tone::Bad } else { Tone::Warning };
        html! { @for problem in &self.problems { p.banner.(tone.class()) { (self.name) ": " (problem) "." } } }
    }

    fn slaves_in_sync(&self) -> impl Iterator<Item = &String> {
        self.in_sync.iter().filter(|member| Some(*member) != self.master.as_ref())
    }
}

async fn fetch(visit: &Visit, _: &Nothing) -> Result<Brokers> {
    let members = overview::members_of(&visit.reachable, &visit.broker_groups, visit.is_admin);
    let (members, failovers) = tokio::join!(members, failovers::recent(&visit.reachable));
    Ok(Brokers {
        broker_groups: visit.broker_groups.iter().map(BrokerGroupHealth::of).collect(),
        members,
        failovers: visit.optional("The failovers", failovers).unwrap_or_default(),
    })
}

fn draw(visit: &Visit, _: &Nothing, brokers: &Brokers) -> Page {
    let content = html! {
        @for group in &brokers.broker_groups { (group.problem_banners()) }
        @for group in &brokers.broker_groups {
            @let members = brokers.members.iter().filter(|it| it.group == group.name && !it.name.is_empty());
            @let aside = html! {
                div.buttons {
                    @if let Some(address) = &group.address { span.muted { (address) } }
                    @if let Some(epoch) = group.epoch { span.muted { "· epoch " (epoch) } }
                    (group.health.badge())
                    @if visit.is_admin && group.health != Health::Down && group.slaves_in_sync().next().is_some() {
                        (button_link(Url::new(["brokers", &group.name, "switchover"]), "Switch over"))
                    }
                }
            };
            (card_with(&group.name, aside, member_table(&Vec::from_iter(members))))
        }
        (card("Recent failovers", failover_table(&brokers.failovers)))
    };
    Section::BROKERS.page(content).refreshable()
}

fn member_table(members: &[&BrokerSample]) -> Markup {
    let state = |it: &&BrokerSample| match it.state {
        "serving" | "in sync" => badge(Tone::Good, it.state),
        "registered" => badge(Tone::Plain, it.state),
        "not in sync" => badge(Tone::Warning, it.state),
        _ => badge(Tone::Bad, it.state),
    };
    let disk = |ratio: f64| {
        html! {
            meter value=(ratio) low="0.75" high="0.85" optimum="0" {} (format!("{:.0}%", ratio * 100.0))
        }
    };
    let columns = [
        column("Member", |it: &&BrokerSample| it.name.clone()).class("name"),
        column("Role", |it: &&BrokerSample| it.role),
        column("State", state),
        column("In/s", |it: &&BrokerSample| or_dash(it.figures.in_per_second.map(per_second))).numeric().minor(),
        column("Out/s", |it: &&BrokerSample| or_dash(it.figures.out_per_second.map(per_second))).numeric().minor(),
        column("Disk", |it: &&BrokerSample| or_dash(it.figures.disk_ratio.map(disk))).numeric(),
    ];
    table(members, &columns, empty("No member answers", "Look at the members' pods or processes, and at their logs."))
}

pub fn failover_table(failovers: &[Failover]) -> Markup {
    let columns = [
        column("When", |it: &Failover| relative(it.at)),
        column("Broker group", |it: &Failover| it.broker_name.clone()).minor(),
        column("Old master", |it: &Failover| or_dash(it.from.as_ref())).minor(),
        column("New master", |it: &Failover| it.to.clone()),
        column("Cause", |it: &Failover| sentence(&it.cause)).minor(),
        column("Took", |it: &Failover| format!("{} ms", number(it.duration_millis))).numeric(),
    ];
    table(failovers, &columns, empty("No failovers", "No master has changed, as far back as the members remember."))
}

async fn switchover_form(visit: &Visit) -> Result<Page> {
    let name = visit.fields.get("broker").unwrap_or_default();
    let status = visit.broker_groups.iter().find(|group| group.routed.broker_name == name);
    let group =
        BrokerGroupHealth::of(status.ok_or_else(|| Failure::not_found(format!("no broker group is called {name}")))?);
    let slaves = group.slaves_in_sync().map(|member| (member.as_str(), member.as_str()));
    let fields = html! {
        p {
            "The master, " b { (group.master.as_deref().unwrap_or("if there is one")) } ", hands over once the "
            "slave has all of its log. No acknowledged message is lost, and sends pause for a moment."
        }
        (field(visit, "to", "New master").choice([("", "Any slave that is in sync")].into_iter().chain(slaves)))
    };
    let content = form::post(visit, Submit::Destructive("Switch over"), Section::BROKERS.url(), fields);
    Ok(Section::BROKERS.subpage(&format!("Switch {name} over"), content))
}

async fn switch_over(visit: &Visit, order: Switchover) -> Result<Done<SwitchedOver>> {
    let result = switchover::switch_over(&visit.reachable, order.broker, order.to).await?;
    let notice = format!("{} is the master of {}, after {} ms.", result.master, result.group, result.duration_millis);
    Ok(Done { result, notice, next: Section::BROKERS.url() })
}
