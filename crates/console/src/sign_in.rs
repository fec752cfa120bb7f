//! Signing in and out, and the visitor's choice of theme.

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::MethodFilter;
use base64::prelude::{BASE64_STANDARD, Engine};
use gantry_access::audit;
use gantry_protocol::AccessKey;
use maud::html;

use crate::failure::Failure;
use crate::html::format::sentence;
use crate::html::layout;
use crate::html::url::Url;
use crate::http::call::{Call, handle, redirect};
use crate::http::cookies::Cookie;
use crate::http::guards::text;
use crate::routes::Routes;
use crate::visit::Visit;

/// A browser drops a cookie of over 4 KiB.
const MAX_KEY_BYTES: usize = 2048;

pub fn add(routes: &mut Routes) {
    routes.add("/sign-in", handle(MethodFilter::GET, ask).merge(handle(MethodFilter::POST, sign_in)));
    let sign_out = async |call: Call| call.set_cookie(redirect("/sign-in"), Cookie::SESSION, None::<()>);
    routes.add("/sign-out", handle(MethodFilter::POST, sign_out));
    routes.add("/theme", handle(MethodFilter::POST, choose_theme));
}

/// The request's key, which the brokers have yet to check.
pub fn key_of(call: &Call) -> Option<AccessKey> {
    let basic = text(&call.headers, header::AUTHORIZATION).and_then(basic_key);
    let session = call.cookie(Cookie::SESSION).map(|(id, secret): (String, String)| AccessKey::new(&id, &secret));
    // On a page, that header may be meant for a proxy in front.
    if call.is_api() { basic.or(session) } else { session.or(basic) }.filter(|_| call.console.has_sign_in)
}

/// The first colon ends the access key. Trying a later one would put a part of the secret into the brokers' logs.
fn basic_key(header: &str) -> Option<AccessKey> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    pair.split_once(':').map(|(id, secret)| AccessKey::new(&id.replace("%3A", ":"), secret))
}

/// The answer to somebody who has no valid key.
pub fn demand(call: &Call, failure: Failure) -> Response {
    match call.is_api() {
        true => failure.into_response(),
        false => redirect(Url::new(["sign-in"]).with("next", Some(call.target()).filter(|it| *it != "/")).as_str()),
    }
}

async fn ask(call: Call) -> Response {
    if call.console.has_sign_in { form(&call, None) } else { redirect("/") }
}

async fn sign_in(call: Call) -> Response {
    if !call.console.has_sign_in {
        return redirect("/");
    }
    let fields = call.fields();
    let [id, secret] = ["accessKey", "secretKey"].map(|name| fields.get(name).unwrap_or_default());
    let id = id.trim();
    if id.len() + secret.len() > MAX_KEY_BYTES {
        return form(&call, Some(Failure::invalid("that is too long to be a key")));
    }
    match Visit::begin(call, Some(AccessKey::new(id, secret))).await {
        Ok(visit) if visit.user.is_some() => {
            audit::record(&visit.actor(), "console.sign-in", id, "");
            let onward = redirect(fields.get("next").unwrap_or("/"));
            visit.call.set_cookie(onward, Cookie::SESSION, Some((id, secret)))
        }
        Ok(visit) => form(&visit.call, Some(Failure::unavailable("no broker is up that could check the key"))),
        Err((call, failure)) => form(&call, Some(failure)),
    }
}

fn form(call: &Call, failure: Option<Failure>) -> Response {
    let fields = call.fields();
    let content = html! {
        h1 { "Sign in to " (call.console.cluster_name) }
        p.muted { "Use the key of one of this cluster's users. You get exactly that user's rights." }
        @if let Some(failure) = &failure { p.banner.bad role="alert" { (sentence(&failure.error)) } }
        form.form method="post" action="/sign-in" {
            input type="hidden" name="next" value=[fields.get("next")];
            label.field {
                span { "Access key" }
                input name="accessKey" value=[fields.get("accessKey")] autocomplete="username" autocapitalize="none"
                    required autofocus;
            }
            label.field {
                span { "Secret key" }
                input type="password" name="secretKey" autocomplete="current-password" required;
            }
            button.button.primary { "Sign in" }
        }
    };
    let status = failure.map_or(StatusCode::OK, |failure| failure.status);
    (status, Html(layout::alone(call, "Sign in", content).into_string())).into_response()
}

async fn choose_theme(call: Call) -> Response {
    let fields = call.fields();
    let theme = fields.get("theme").filter(|theme| ["light", "dark"].contains(theme));
    call.set_cookie(redirect(fields.get("next").unwrap_or("/")), Cookie::THEME, theme)
}
