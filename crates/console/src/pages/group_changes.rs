//! Creates, edits and deletes consumer groups.

use gantry_admin::BrokerGroup;
use gantry_admin::consumer_group::{self, ConsumerGroup, SettingsChange, retry_delays};
use gantry_model::retry::RetryPolicy;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::group::{GroupSettings, find};
use super::input::{Changed, OfGroup, ensure_confirmed, ensure_undeclared};
use crate::failure::{Failure, Result};
use crate::html::form::{self, Submit, field};
use crate::html::format::counted;
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

const MAX_RETRIES: u16 = 1000;

/// What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    /// The consumer group's name.
    group: String,
    /// Give gRPC and POP consumers each queue's messages in order.
    fifo: Option<bool>,
    /// Before a message becomes a dead letter, whatever a consumer asks for.
    retries: Option<u16>,
    /// How long gRPC push consumers wait before each retry, such as `1s,10s,5m`, or `default`. The last repeats.
    retry_delays: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Deletion {
    group: String,
    /// The consumer group's name once more.
    confirm: String,
    /// Without this, a group that has dead letters is not deleted.
    #[serde(default)]
    with_dead_letters: bool,
}

pub fn add(routes: &mut Routes) {
    routes.action(["/groups", "/new-group"], "Create a consumer group on every broker group", creation_form, create);
    routes.action(["/groups/{group}/edit"; 2], "Change a consumer group's settings", edit_form, edit);
    let summary = "Delete a consumer group with its offsets and retries";
    routes.action(["/groups/{group}/delete"; 2], summary, deletion_form, delete);
}

impl Settings {
    fn change(&self) -> Result<SettingsChange> {
        if self.retries > Some(MAX_RETRIES) {
            return Err(Failure::invalid(format!("retries: choose 0 to {MAX_RETRIES}")));
        }
        let policy: Result<Option<RetryPolicy>, _> =
            self.retry_delays.as_deref().map(retry_delays::customized).transpose();
        let retry_policy = policy.map_err(|error| Failure::invalid(format!("retryDelays: {error}")))?;
        Ok(SettingsChange { fifo: self.fifo, retries: self.retries, retry_policy })
    }
}

/// An empty field changes nothing, so that saving binds no consumer to a number that nobody chose.
fn setting_fields(visit: &Visit, now: Option<&GroupSettings>) -> Markup {
    let retries = now.filter(|now| now.retries_are_binding).map(|now| now.retries.to_string());
    html! {
        div.row {
            (field(visit, "fifo", "Order").initial(now.is_some_and(|now| now.fifo)).hint("For gRPC and POP consumers.")
                .choice([("false", "Any order"), ("true", "FIFO in each queue")]))
            (field(visit, "retries", "Retries").placeholder(retries.as_deref().unwrap_or("As consumers ask"))
                .initial(retries.as_deref().unwrap_or_default())
                .hint("Before a message becomes a dead letter.").number(0))
        }
        (field(visit, "retryDelays", "Retry delays").placeholder(now.map_or("default", |now| &now.retry_delays))
            .hint("For gRPC push consumers, such as 1s,10s,5m, or default. The last repeats.").text())
    }
}

async fn creation_form(visit: &Visit) -> Result<Page> {
    let fields = html! {
        (field(visit, "group", "Name").hint("Up to 120 letters, digits and % - _ |").required().text())
        (setting_fields(visit, None))
    };
    let content = form::post(visit, Submit::Safe("Create"), Section::GROUPS.url(), fields);
    Ok(Section::GROUPS.subpage("New consumer group", content))
}

async fn create(visit: &Visit, settings: Settings) -> Result<Done<Changed>> {
    let (name, change) = (settings.group.trim().to_owned(), settings.change()?);
    change.create(&BrokerGroup::all(visit.whole()?).await?, &name).await?;
    Ok(Done { notice: format!("{name} is ready."), next: Url::group(&name), result: Changed { name } })
}

async fn edit_form(visit: &Visit) -> Result<Page> {
    let OfGroup { group } = visit.fields.parse()?;
    ensure_undeclared(&group, find(visit, &group).await?.declared_by.as_deref())?;
    let held = consumer_group::settings(&BrokerGroup::all(&visit.reachable).await?, &group).await?;
    let fields = setting_fields(visit, held.values().next().map(GroupSettings::of).as_ref());
    let content = form::post(visit, Submit::Safe("Save"), Url::group(&group), fields);
    Ok(Section::GROUPS.subpage("Edit", content).under(&group, Url::group(&group)))
}

async fn edit(visit: &Visit, settings: Settings) -> Result<Done<Changed>> {
    let (change, name, cluster) = (settings.change()?, settings.group, visit.whole()?);
    ensure_undeclared(&name, find(visit, &name).await?.declared_by.as_deref())?;
    change.update(&BrokerGroup::all(cluster).await?, &name).await?;
    Ok(Done { notice: format!("The settings of {name} are saved."), next: Url::group(&name), result: Changed { name } })
}

async fn deletion_form(visit: &Visit) -> Result<Page> {
    let OfGroup { group } = visit.fields.parse()?;
    let row = find(visit, &group).await?;
    ensure_undeclared(&group, row.declared_by.as_deref())?;
    let consequences = html! {
        p.banner.bad { "This deletes " b { (group) } " with its offsets and its retries, for good." }
        @if row.members > 0 {
            p { "First stop its " (counted(row.members as u64, "consumer")) ", or it would come back." }
        }
        @if row.dead_letters > 0 {
            (field(visit, "withDeadLetters", &format!("Delete its {} too", counted(row.dead_letters, "dead letter")))
                .checkbox())
        }
    };
    let content = form::deletion(visit, &group, Url::group(&group), consequences);
    Ok(Section::GROUPS.subpage("Delete", content).under(&group, Url::group(&group)))
}

async fn delete(visit: &Visit, deletion: Deletion) -> Result<Done<Changed>> {
    let name = deletion.group;
    ensure_confirmed(&name, &deletion.confirm)?;
    let cluster = visit.whole()?;
    ensure_undeclared(&name, find(visit, &name).await?.declared_by.as_deref())?;
    let brokers = BrokerGroup::all(cluster).await?;
    ConsumerGroup { name: &name, cluster, brokers: &brokers }.delete(deletion.with_dead_letters).await?;
    Ok(Done { notice: format!("{name} is deleted."), next: Section::GROUPS.url(), result: Changed { name } })
}
