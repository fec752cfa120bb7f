//! Who is connected, and the cluster's users with their rights.

use gantry_admin::clients;
use gantry_admin::users::{self, UserEntry, UserList, UserRule};
use gantry_model::clients::ClientEntry;
use gantry_model::now_millis;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{self, Nothing};
use crate::failure::{Failure, Result};
use crate::html::form::field;
use crate::html::format::{number, relative, sentence, time};
use crate::html::layout::{Page, Section};
use crate::html::list::{Paged, matcher, search_bar};
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

const HOUR_MILLIS: i64 = 3_600_000;

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// Words that a client's user, address, protocol or language must have.
    search: Option<String>,
    /// Only those that are unsigned or on plain text.
    #[serde(default)]
    insecure: bool,
    /// Include those that have left since this time. The default is `1h`.
    since: Option<String>,
    page: Option<usize>,
    /// The default is 100, and the most 10,000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Clients {
    /// No client that has been connected since this time is left out.
    complete_since: i64,
    #[serde(flatten)]
    clients: Paged<ClientEntry>,
}

pub fn add(routes: &mut Routes) {
    routes.view("/clients", "The clients, and whether each signs and encrypts", list_clients, draw_clients);
    routes.view("/users", "The users with their rights and quotas", list_users, draw_users);
}

async fn list_clients(visit: &Visit, query: &Query) -> Result<Clients> {
    let since = input::time("since", query.since.as_deref())?.unwrap_or(now_millis() - HOUR_MILLIS);
    let (mut seen, missing) = clients::seen_by_those_that_answer(&visit.reachable, since).await?;
    visit.warn(&Vec::from_iter(missing.iter().map(|error| sentence(&Failure::text_of(error)))));
    let matches = matcher(query.search.as_deref());
    seen.clients.retain(|ClientEntry { identity: it, .. }| {
        let user = it.user.as_deref().unwrap_or_default();
        !(query.insecure && it.user.is_some() && it.tls)
            && matches(&format!("{user} {} {} {}", it.address, it.protocol, it.language))
    });
    Ok(Clients { complete_since: seen.complete_since, clients: Paged::cut(seen.clients, query.page, query.limit)? })
}

fn draw_clients(visit: &Visit, _: &Query, Clients { complete_since, clients }: &Clients) -> Page {
    let user = |ClientEntry { identity: it, .. }: &ClientEntry| {
        html! {
            @match &it.user {
                Some(user) => { (user) @if !it.verified { " " (badge(Tone::Plain, "not checked")) } },
                None => (badge(Tone::Warning, "unsigned")),
            }
        }
    };
    let tls = |it: &ClientEntry| if it.identity.tls { badge(Tone::Good, "TLS") } else { badge(Tone::Plain, "plain") };
    let columns = [
        column("Address", |it: &ClientEntry| it.identity.address.to_string()),
        column("User", user).class("name"),
        column("Encryption", tls),
        column("Protocol", |it: &ClientEntry| it.identity.protocol.clone()).minor(),
        column("Language", |it: &ClientEntry| it.identity.language.clone()).minor(),
        column("Connections", |it: &ClientEntry| count(it.connections)).numeric().minor(),
        column("Last seen", |it: &ClientEntry| relative(it.last_seen)).numeric().minor(),
    ];
    let content = html! {
        div.card {
            (search_bar(visit, "clients", field(visit, "insecure", "Only unsigned or plain").checkbox()))
            (table(&clients.items, &columns, empty("No clients", "None that matches has connected.")))
            (clients.pager(visit))
        }
        p.muted {
            "These have been connected since " (time(*complete_since))
            ". The console's own connections may be among them."
        }
    };
    Section::CLIENTS.page(content).refreshable()
}

async fn list_users(visit: &Visit, _: &Nothing) -> Result<UserList> {
    Ok(users::list(&visit.reachable).await?)
}

fn draw_users(_: &Visit, _: &Nothing, list: &UserList) -> Page {
    let name = |it: &UserEntry| {
        html! {
            b { (it.name) }
            @if it.is_admin { " " (badge(Tone::Info, "admin")) }
            @if list.me.as_ref() == Some(&it.name) { " " (badge(Tone::Plain, "you")) }
        }
    };
    let rights = |it: &UserEntry| {
        html! {
            @if it.rules.is_empty() { span.muted { @if it.is_admin { "Everything" } @else { "None" } } }
            @for rules in it.rules.chunk_by(|a, b| (&a.resource, a.is_default) == (&b.resource, b.is_default)) {
                div { (right(rules)) }
            }
        }
    };
    let quotas = |it: &UserEntry| {
        html! {
            @if it.quotas.is_empty() { (dash()) }
            @for (name, limit) in &it.quotas { div { span.muted { (name) } " " (number(*limit)) } }
        }
    };
    let columns = [column("User", name).class("name"), column("Rights", rights), column("Quotas", quotas).minor()];
    let advice = html! {
        "Every client may do everything. Set " code { "spec.auth.enabled" } " and declare RocketUsers to change that."
    };
    let content = html! {
        div.card { (table(&list.users, &columns, empty("This cluster has no auth", advice))) }
        @if list.has_auth {
            p.muted {
                @if !list.is_admin { "Only an administrator sees the other users. " }
                "Users are declared by RocketUser resources, or in the brokers' users file, and are read-only here."
            }
        }
    };
    Section::USERS.page(content)
}

/// The rules for one resource: what they allow, since they deny the rest.
fn right(rules: &[UserRule]) -> Markup {
    let allowed = Vec::from_iter(rules.iter().filter(|rule| rule.allows).flat_map(|rule| &rule.actions));
    html! {
        code { (rules[0].resource) } " "
        @for action in &allowed { (badge(Tone::Good, &action.to_lowercase())) " " }
        @if allowed.is_empty() { (badge(Tone::Bad, "denied")) " " }
        @if rules[0].is_default { span.muted { "by default" } }
    }
}
