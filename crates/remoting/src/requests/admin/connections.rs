//! Shows who is connected, and passes a tool's questions on to consumers.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use gantry_engine::consume::Membership;
use gantry_engine::groups::{Attendee, Client, Filter};
use gantry_engine::manage::{Clients, Lookup};
use gantry_engine::session::Library;
use gantry_model::consumer::Subscription;
use gantry_model::record::MessageId;
use gantry_protocol::body::{ClientConnection, Connections, ConsumerStatus, SubscriptionWithTags};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::{ClientOffsets, ProducerGroup, ToConsumer};
use gantry_protocol::{Frame, Language, Refusal, header};
use serde_json::json;

use crate::call::Call;
use crate::failure::Answer;
use crate::session::ClientSession;

const CONSUMER_TIMEOUT: Duration = Duration::from_secs(10);
/// Within the 5 s that tools wait, so that one silent member does not hide the others.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);
/// Keeps a reply within a frame.
const MAX_PRODUCERS: usize = 20_000;

pub fn of_consumers(membership: &Membership, call: &Call<'_>) -> Answer {
    let header::ConsumerGroup { group } = call.frame.header()?;
    let (consumer, members) = membership.describe(call.caller, &group)?.ok_or_else(|| nobody_online(&group))?;
    let connection = |Attendee { id, client, .. }| match client {
        Some(client) => describe(client),
        // The last master vouched for it, and its next heartbeat will tell the rest.
        None => {
            ClientConnection { client_id: id, language: Language::OTHER.name().into(), ..ClientConnection::default() }
        }
    };
    // Java's tools read these three as enums, and Go's clients spell them freely.
    let known = |name: &str| name.starts_with("CONSUME_").then(|| name.to_owned());
    Ok(call.success().with_json(&Connections {
        connection_set: members.into_iter().map(connection).collect(),
        consume_type: known(&consumer.consume_type),
        message_model: Some(if consumer.broadcasts() { "BROADCASTING" } else { "CLUSTERING" }.into()),
        consume_from_where: known(&consumer.consume_from_where),
        subscription_table: consumer.subscription_data_set.into_iter().map(by_topic_with_tags).collect(),
    }))
}

fn by_topic_with_tags(subscription: Subscription) -> (String, SubscriptionWithTags) {
    let has_tags = Filter::is_by_tag(&subscription.expression_type) && subscription.sub_string.trim() != "*";
    let tags = subscription.sub_string.split("||").map(str::trim).filter(|tag| has_tags && !tag.is_empty());
    let tags_set = tags.map(str::to_owned).collect();
    (subscription.topic.clone(), SubscriptionWithTags { subscription, tags_set })
}

pub fn of_producers(clients: &Clients, call: &Call<'_>) -> Answer {
    let ProducerGroup { group } = call.frame.header()?;
    let connection_set: Vec<_> = clients.directory.producers(&group).into_iter().map(describe).collect();
    if connection_set.is_empty() {
        return Err(Refusal::new(response::SYSTEM_ERROR, format!("no producer of {group:.255} is connected")).into());
    }
    Ok(call.success().with_json(&Connections { connection_set, ..Connections::default() }))
}

pub fn all_producers(clients: &Clients, call: &Call<'_>) -> Answer {
    let describe = |Client { id, session, library: Library { language, version, .. }, heard_at, .. }: Client| {
        let address = session.info().address.to_string();
        json!({"clientId": id, "remoteIP": address, "language": language, "version": version, "lastUpdateTimestamp": heard_at})
    };
    let (mut groups, mut listed) = (BTreeMap::new(), 0);
    for group in clients.directory.producer_groups() {
        let producers = clients.directory.producers(&group);
        listed += producers.len();
        if listed > MAX_PRODUCERS {
            let remark =
                format!("there are over {MAX_PRODUCERS} producers; ask about one group with producerConnection");
            return Err(Refusal::new(response::SYSTEM_ERROR, remark).into());
        }
        groups.insert(group, Vec::from_iter(producers.into_iter().map(describe)));
    }
    Ok(call.success().with_json(&json!({"data": groups})))
}

fn describe(Client { id, session, library: Library { language, version, .. }, .. }: Client) -> ClientConnection {
    ClientConnection {
        client_id: id,
        client_addr: session.info().address.to_string(),
        language: language.into(),
        version,
    }
}

/// Asks one consumer for its state, or has it consume one message.
pub async fn pass_on(clients: &Clients, lookup: &Lookup, call: &Call<'_>) -> Answer {
    let ToConsumer { group, client_id, message_id } = call.frame.header()?;
    let client = clients.groups.member(&group, &client_id);
    let session = client.as_ref().and_then(ClientSession::of).ok_or_else(|| {
        let why = if client.is_some() { "uses gRPC, and cannot be asked" } else { "is not online" };
        Refusal::new(response::SYSTEM_ERROR, format!("consumer {client_id:.255} of {group:.127} {why}"))
    })?;
    let mut question = Frame::request(call.frame.code);
    for (key, value) in call.frame.fields.iter().filter(|(key, _)| is_for_the_consumer(key)) {
        question.fields.push(key, value);
    }
    let _turn = call.session.info.budget.copies.acquire().await;
    if call.frame.code == request::CONSUME_DIRECTLY {
        let id = message_id.as_deref().and_then(MessageId::parse);
        let id = id.ok_or_else(|| Refusal::invalid("msgId must be a message's offset id"))?;
        question.fields.push("brokerName", &call.config.broker_name);
        question.body = lookup.by_log_offset(call.caller, id.log_offset).await?.into();
    }
    let reply = session
        .ask(question, CONSUMER_TIMEOUT)
        .await
        .ok_or_else(|| Refusal::new(response::CONSUMER_TIMEOUT, format!("consumer {client_id} did not answer")))?;
    Ok(call.frame.reply_to().with_code(reply.code).with_remark(reply.remark).with_body(reply.body))
}

/// Anything else, such as the tool's credentials, stays here.
fn is_for_the_consumer(field: &str) -> bool {
    matches!(field, "consumerGroup" | "clientId" | "jstackEnable" | "msgId" | "topic")
}

/// The offsets that the members hold in memory. One that does not answer is left out.
pub async fn own_offsets(clients: &Clients, call: &Call<'_>) -> Answer {
    let ClientOffsets { group, topic, client_id } = call.frame.header()?;
    let mut members = clients.groups.read(|roster| roster.members(&group));
    if members.is_empty() {
        return Err(nobody_online(&group).into());
    }
    members.retain(|id| client_id.as_ref().is_none_or(|wanted| wanted.is_empty() || wanted == id));
    let question = Frame::request(request::CLIENT_OFFSETS).with_header(&ClientOffsets {
        group: group.clone(),
        topic,
        client_id: None,
    });
    let ask = async |id: String| {
        let reply =
            ClientSession::of(&clients.groups.member(&group, &id)?)?.ask(question.clone(), SURVEY_TIMEOUT).await?;
        Some((id, reply.into_success().ok()?.json::<ConsumerStatus>().ok()?.message_queue_table))
    };
    let consumer_table = join_all(members.into_iter().map(ask)).await.into_iter().flatten().collect();
    Ok(call.success().with_json(&ConsumerStatus { consumer_table, ..ConsumerStatus::default() }))
}

fn nobody_online(group: &str) -> Refusal {
    Refusal::new(response::CONSUMER_NOT_ONLINE, format!("no consumer of {group:.127} is online"))
}
