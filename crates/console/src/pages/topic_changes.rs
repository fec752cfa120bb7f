//! Creates, edits and deletes topics.

use gantry_admin::topic::{self, Update};
use gantry_admin::{BrokerGroup, Cluster};
use gantry_model::Amount;
use gantry_model::settings::{MessageType, TopicConfig, perm};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::input::{Changed, OfTopic, ensure_confirmed, ensure_undeclared};
use super::topic::find;
use crate::failure::{Failure, Result};
use crate::html::form::{self, Field, Submit, field};
use crate::html::format::counted;
use crate::html::layout::{Page, Section};
use crate::html::url::Url;
use crate::routes::{Done, Routes};
use crate::visit::Visit;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    name: String,
    /// On each broker group. The default is 8.
    queues: Option<u32>,
    /// `NORMAL`, `FIFO`, `DELAY`, `TRANSACTION`, or the default, `MIXED`.
    message_type: Option<String>,
}

/// What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Edit {
    topic: String,
    /// On each broker group.
    queues: Option<u32>,
    /// How many of them take sends. With `queues`, the default is all.
    write_queues: Option<u32>,
    allow: Option<Allow>,
    /// `NORMAL`, `FIFO`, `DELAY`, `TRANSACTION` or `MIXED`.
    message_type: Option<String>,
    /// 0 keeps messages as long as the log and the archive do.
    retention_hours: Option<u32>,
    /// In bytes, such as `500Mi`, or `none`.
    backlog_quota: Option<String>,
    /// Needed to shorten the retention, which hides older messages from every consumer.
    #[serde(default)]
    hide_older: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Allow {
    ReadWrite,
    Read,
    Write,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Deletion {
    topic: String,
    /// The topic's name once more.
    confirm: String,
}

pub fn add(routes: &mut Routes) {
    routes.action(["/topics", "/new-topic"], "Create a topic on every broker group", creation_form, create);
    routes.action(["/topics/{topic}/edit"; 2], "Change a topic's settings", edit_form, edit);
    routes.action(["/topics/{topic}/delete"; 2], "Delete a topic with its messages", deletion_form, delete);
}

fn message_types() -> impl Iterator<Item = &'static str> {
    [TopicConfig::MIXED].into_iter().chain(MessageType::ALL.map(MessageType::name))
}

fn message_type(text: Option<&str>) -> Result<Option<&'static str>> {
    let unknown = || Failure::invalid(format!("messageType: choose {}", Vec::from_iter(message_types()).join(", ")));
    text.map(|text| message_types().find(|name| name.eq_ignore_ascii_case(text)).ok_or_else(unknown)).transpose()
}

fn type_choice(field: Field) -> Markup {
    field.hint("Only gRPC producers are held to it. MIXED takes all kinds.").choice(message_types().map(|it| (it, it)))
}

fn queue_count(name: &str, count: Option<u32>) -> Result<Option<u32>> {
    match count {
        Some(0 | 1025..) => Err(Failure::invalid(format!("{name}: choose 1 to 1024"))),
        count => Ok(count),
    }
}

async fn creation_form(visit: &Visit) -> Result<Page> {
    let fields = html! {
        (field(visit, "name", "Name").hint("Up to 127 letters, digits and % - _ |").required().text())
        div.row {
            (field(visit, "queues", "Queues").hint("On each broker group.").initial(8).number(1))
            (type_choice(field(visit, "messageType", "Message type")))
        }
    };
    Ok(Section::TOPICS.subpage("New topic", form::post(visit, Submit::Safe("Create"), Section::TOPICS.url(), fields)))
}

async fn create(visit: &Visit, creation: Creation) -> Result<Done<Changed>> {
    let (queues, kind) = (queue_count("queues", creation.queues)?, message_type(creation.message_type.as_deref())?);
    let name = topic::create(visit.whole()?, creation.name.trim().into(), queues, kind).await?.name;
    Ok(Done { notice: format!("{name} is ready."), next: Url::topic(&name), result: Changed { name } })
}

/// As the first broker group has them.
async fn settings(cluster: &Cluster, name: &str) -> Result<TopicConfig> {
    let brokers = BrokerGroup::of(cluster, name).await?;
    Ok(brokers[0].ask(async |client| client.topic_config(name).await).await?)
}

async fn edit_form(visit: &Visit) -> Result<Page> {
    let OfTopic { topic } = visit.fields.parse()?;
    ensure_undeclared(&topic, find(visit, &topic).await?.declared_by.as_deref())?;
    let now = settings(&visit.reachable, &topic).await?;
    let allows = match now.perm & perm::READ_WRITE {
        perm::READ_WRITE => "read-write",
        perm::READ => "read",
        perm::WRITE => "write",
        _ => "",
    };
    let rights = [("read-write", "Send and consume"), ("read", "Only consume"), ("write", "Only send")];
    let writes = Some(now.write_queue_nums).filter(|count| *count != now.read_queue_nums);
    let fields = html! {
        div.row {
            (field(visit, "queues", "Queues").initial(now.read_queue_nums)
                .hint("On each broker group. Keys that a selector maps to queues will move.").number(1))
            (field(visit, "writeQueues", "Write queues").initial(writes.map(|it| it.to_string()).unwrap_or_default())
                .placeholder("All").hint("Send to fewer, to drain the others before you remove them.").number(1))
        }
        div.row {
            (type_choice(field(visit, "messageType", "Message type")
                .initial(now.message_type().map_or(TopicConfig::MIXED, MessageType::name))))
            (field(visit, "allow", "Clients may").initial(allows)
                .choice(allows.is_empty().then_some(("", "Do nothing")).into_iter().chain(rights)))
        }
        div.row {
            (field(visit, "retentionHours", "Retention in hours").initial(now.retention_hours().unwrap_or(0)).required()
                .hint("0 keeps messages as long as the log and the archive do.").number(0))
            (field(visit, "backlogQuota", "Backlog quota").required()
                .initial(now.backlog_quota().map_or("none".into(), |quota| quota.to_string()))
                .hint("Refuse sends while this many bytes are unconsumed, such as 500Mi, or none.").text())
        }
        (field(visit, "hideOlder", "If the retention gets shorter, hide older messages from every consumer").checkbox())
    };
    let content = form::post(visit, Submit::Safe("Save"), Url::topic(&topic), fields);
    Ok(Section::TOPICS.subpage("Edit", content).under(&topic, Url::topic(&topic)))
}

async fn edit(visit: &Visit, edit: Edit) -> Result<Done<Changed>> {
    let name = edit.topic;
    let quota = |text: &str| match text.trim() {
        "none" => Ok(None),
        text => text.parse::<Amount>().map(Some).map_err(|error| Failure::invalid(format!("backlogQuota: {error}"))),
    };
    let update = Update {
        queues: queue_count("queues", edit.queues)?,
        write_queues: queue_count("writeQueues", edit.write_queues)?,
        perm: edit.allow.map(|allow| match allow {
            Allow::ReadWrite => perm::READ_WRITE,
            Allow::Read => perm::READ,
            Allow::Write => perm::WRITE,
        }),
        message_type: message_type(edit.message_type.as_deref())?,
        backlog_quota: edit.backlog_quota.as_deref().map(quota).transpose()?,
        retention_hours: edit.retention_hours,
        force: false,
    };
    let cluster = visit.whole()?;
    ensure_undeclared(&name, find(visit, &name).await?.declared_by.as_deref())?;
    let kept = settings(cluster, &name).await?.retention_hours().unwrap_or(u32::MAX);
    if !edit.hide_older && edit.retention_hours.is_some_and(|hours| (1..kept).contains(&hours)) {
        return Err(Failure::invalid("a shorter retention hides older messages at once; confirm that with hideOlder"));
    }
    topic::update(cluster, &name, update, drop).await?;
    Ok(Done { notice: format!("The settings of {name} are saved."), next: Url::topic(&name), result: Changed { name } })
}

async fn deletion_form(visit: &Visit) -> Result<Page> {
    let OfTopic { topic } = visit.fields.parse()?;
    let row = find(visit, &topic).await?;
    ensure_undeclared(&topic, row.declared_by.as_deref())?;
    let consequences = html! {
        p.banner.bad {
            "This deletes " b { (topic) } " and its " (counted(row.messages, "message")) ", for good. It is read by "
            (counted(row.groups.len() as u64, "consumer group")) "."
        }
    };
    let content = form::deletion(visit, &topic, Url::topic(&topic), consequences);
    Ok(Section::TOPICS.subpage("Delete", content).under(&topic, Url::topic(&topic)))
}

async fn delete(visit: &Visit, Deletion { topic: name, confirm }: Deletion) -> Result<Done<Changed>> {
    ensure_confirmed(&name, &confirm)?;
    let cluster = visit.whole()?;
    ensure_undeclared(&name, find(visit, &name).await?.declared_by.as_deref())?;
    topic::delete(cluster, &name).await?;
    Ok(Done { notice: format!("{name} is deleted."), next: Section::TOPICS.url(), result: Changed { name } })
}
