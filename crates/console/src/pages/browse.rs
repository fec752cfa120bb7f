//! Lists of messages: a topic's, page by page, and those that a search finds.

use gantry_admin::Error;
use gantry_admin::browse::{self, Browse, Cursor, Start};
use gantry_admin::listing::{self, TopicRow};
use gantry_admin::lookup::{self, Found};
use gantry_model::record::{Record, properties};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{self, TIME_EXAMPLE};
use super::{body, topic};
use crate::failure::{Failure, Result};
use crate::html::form::field;
use crate::html::format::{counted, excerpt, number, sentence, size, time};
use crate::html::layout::{Page, Section};
use crate::html::list;
use crate::html::url::Url;
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

const MAX_FOUND: u32 = 32;
const MAX_SUGGESTIONS: usize = 1000;

/// A message in a list.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedMessage {
    pub broker_name: String,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub msg_id: String,
    /// With this, `/api/topics/{topic}/messages/{id}` has all of it.
    pub offset_msg_id: String,
    pub store_timestamp: i64,
    pub tag: Option<String>,
    pub keys: Option<String>,
    /// As stored, which may be compressed.
    pub body_bytes: u64,
    /// The first 200 characters, if the body is text.
    pub excerpt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Browsing {
    topic: String,
    /// Only this broker group.
    broker: Option<String>,
    /// Only this queue.
    queue: Option<u32>,
    /// `newest`, which is the default, `oldest`, an offset in `queue`, a time, or an age such as `2h`.
    from: Option<String>,
    /// The `older` of another page.
    before: Option<String>,
    /// The `newer` of another page.
    after: Option<String>,
    /// The default is 50, and the most 500.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Messages {
    topic: TopicRow,
    /// Newest first.
    messages: Vec<ListedMessage>,
    older: Option<Cursor>,
    newer: Option<Cursor>,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    topic: Option<String>,
    /// A key, a `msgId` or an `offsetMsgId`.
    find: Option<String>,
    /// For a key: a time, or an age such as `2h`.
    since: Option<String>,
    until: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Matches {
    /// The newest 32, newest first.
    messages: Vec<ListedMessage>,
    /// Why there may be none.
    explanation: Option<String>,
    #[serde(skip)]
    suggested_topics: Vec<String>,
}

pub fn add(routes: &mut Routes) {
    routes.view("/topics/{topic}/messages", "A page of a topic's messages", read, draw_page);
    routes.view("/messages", "Find a topic's messages by key or id", search, draw_search);
}

impl ListedMessage {
    pub fn of(broker_name: &str, record: &Record) -> Self {
        let property = |name| record.property(name).map(str::to_owned);
        Self {
            broker_name: broker_name.into(),
            queue_id: record.queue_id,
            queue_offset: record.queue_offset.0,
            msg_id: property(properties::UNIQUE_KEY).unwrap_or_else(|| record.id().to_string()),
            offset_msg_id: record.id().to_string(),
            store_timestamp: record.store_timestamp,
            tag: property(properties::TAGS),
            keys: property(properties::KEYS),
            body_bytes: record.body.len() as u64,
            excerpt: body::beginning(record),
        }
    }

    /// Its time, which leads to its page.
    pub fn link(&self, topic: &str) -> Markup {
        html! { a href=(Url::message(topic, &self.offset_msg_id)) { (time(self.store_timestamp)) } }
    }

    pub fn body(&self) -> Markup {
        html! {
            @match &self.excerpt {
                Some(text) => code { (text) },
                None => span.muted { "Binary, " (size(self.body_bytes)) },
            }
        }
    }
}

/// A tag or the keys, which may be long.
pub fn label(text: Option<&str>) -> Markup {
    or_dash(text.map(|text| excerpt(text, 40)))
}

async fn read(visit: &Visit, query: &Browsing) -> Result<Messages> {
    let cursor = |text: &str| text.parse().map_err(Failure::invalid);
    let start = match (&query.before, &query.after, query.from.as_deref().map(str::trim)) {
        (Some(before), ..) => Start::Before(cursor(before)?),
        (_, Some(after), _) => Start::After(cursor(after)?),
        (.., None | Some("newest")) => Start::Newest,
        (.., Some("oldest")) => Start::Oldest,
        (.., Some(text)) => match text.parse() {
            Ok(offset) => Start::Offset(offset),
            Err(_) => Start::Time(input::time("from", Some(text))?.unwrap_or_default()),
        },
    };
    let limit = list::limit(query.limit, 50, browse::MAX_LIMIT)?;
    let topic = topic::find(visit, &query.topic).await?;
    let browse = Browse { topic: topic.name.clone(), broker: query.broker.clone(), queue: query.queue, start, limit };
    let page = browse::page(&visit.reachable, &browse).await?;
    visit.warn_of(&page.missing);
    let messages = page.messages.iter().rev().map(|it| ListedMessage::of(&it.broker_name, &it.record())).collect();
    Ok(Messages { topic, messages, older: page.older, newer: page.newer })
}

fn draw_page(visit: &Visit, _: &Browsing, Messages { topic, messages, older, newer }: &Messages) -> Page {
    let brokers = topic.broker_groups.iter().map(|name| (name.as_str(), name.as_str()));
    let turn =
        |name, cursor: &Option<Cursor>| Some(Url::current(visit, &["before", "after"]).and(name, cursor.as_ref()?));
    let none = match topic.messages {
        0 => empty("No messages", "Nothing has been sent to this topic, or all of it has expired."),
        _ => empty("No messages here", "Try another queue, or an earlier time."),
    };
    let content = html! {
        div.card {
            div.toolbars {
                form.toolbar {
                    (field(visit, "from", "From a time or an offset").placeholder("newest")
                        .suggesting(&["newest".into(), "oldest".into()]))
                    (field(visit, "broker", "Broker group").choice([("", "All")].into_iter().chain(brokers)))
                    (field(visit, "queue", "Queue").placeholder("All").number(0))
                    button.button { "Show" }
                }
                form.toolbar role="search" action=(Section::MESSAGES.url()) {
                    input type="hidden" name="topic" value=(topic.name);
                    (field(visit, "find", "Key or message id").required().text())
                    button.button { "Find" }
                }
            }
            (message_table(&topic.name, messages, true, none))
            @let summary = format!("{}, newest first", counted(messages.len() as u64, "message"));
            @if topic.messages > 0 {
                (pager(&summary, [("Newer", turn("after", newer)), ("Older", turn("before", older))]))
            }
        }
    };
    topic::page(visit, topic, "Messages", content)
}

/// A message that still waits has no place in its topic, so a search shows none.
fn message_table(topic: &str, messages: &[ListedMessage], has_places: bool, if_empty: Markup) -> Markup {
    let mut columns = vec![column("Stored", |it: &ListedMessage| it.link(topic)).class("tight")];
    if has_places {
        columns.push(
            column("Queue", |it: &ListedMessage| queue_name(&it.broker_name, it.queue_id)).class("tight").minor(),
        );
        columns.push(column("Offset", |it: &ListedMessage| number(it.queue_offset)).class("tight").numeric().minor());
    } else {
        columns.push(column("Message id", |it: &ListedMessage| short_id(&it.msg_id)).class("tight").minor());
    }
    columns.extend([
        column("Tag", |it: &ListedMessage| label(it.tag.as_deref())).class("tight").minor(),
        column("Keys", |it: &ListedMessage| label(it.keys.as_deref())).class("tight").minor(),
        column("Body", ListedMessage::body).class("excerpt"),
    ]);
    table(messages, &columns, if_empty)
}

async fn search(visit: &Visit, query: &Search) -> Result<Matches> {
    let mut matches = Matches::default();
    let (Some(topic), Some(text)) = (query.topic.as_deref().map(str::trim), query.find.as_deref().map(str::trim))
    else {
        if visit.call.is_api() {
            return Err(Failure::invalid("give both topic and find"));
        }
        let topics = listing::of_cluster(&visit.reachable).await?.topics.into_iter().filter(|it| !it.is_internal);
        return Ok(Matches { suggested_topics: topics.map(|it| it.name).take(MAX_SUGGESTIONS).collect(), ..matches });
    };
    let (since, until) = (input::time("since", query.since.as_deref())?, input::time("until", query.until.as_deref())?);
    let mut ways = vec![lookup::Query::Key { key: text.into(), since, until }, lookup::Query::Id(text.into())];
    // The likelier way goes first, and has the say on why nothing was found.
    if text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        ways.reverse();
    }
    for way in &ways {
        match lookup::find(&visit.reachable, topic, way, MAX_FOUND).await {
            Ok(found) => {
                let listed = |it: &Found| Some(ListedMessage::of(&it.broker_name, &Record::parse(&it.record).ok()?));
                return Ok(Matches { messages: found.iter().rev().filter_map(listed).collect(), ..Matches::default() });
            }
            Err(Error::NoSuchMessage(why)) => matches.explanation = matches.explanation.or(Some(why)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(matches)
}

fn draw_search(visit: &Visit, query: &Search, matches: &Matches) -> Page {
    let none = match &matches.explanation {
        Some(why) => empty("Not found", sentence(why)),
        None => empty(
            "Where is my message?",
            "Give its topic, and one of its keys or ids. Its page then tells when it was stored, and what each \
             consumer group did with it. Delayed messages and open transactions are found too.",
        ),
    };
    let content = html! {
        div.card {
            form.toolbar role="search" {
                (field(visit, "topic", "Topic").required().suggesting(&matches.suggested_topics))
                (field(visit, "find", "Key or message id").required().text())
                (field(visit, "since", "Since").placeholder(TIME_EXAMPLE).text())
                (field(visit, "until", "Until").placeholder("now").text())
                button.button.primary { "Find" }
            }
            (message_table(query.topic.as_deref().unwrap_or_default().trim(), &matches.messages, false, none))
            @if matches.messages.len() >= MAX_FOUND as usize {
                div.pager { span.muted { "These are the newest " (MAX_FOUND) ". Set Until for older ones." } }
            }
        }
    };
    Section::MESSAGES.page(content)
}
