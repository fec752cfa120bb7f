//! Makes a page, an API call and its description out of each view and each action, so that the three cannot differ.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get};
use gantry_access::audit::Entry;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::failure::{Failure, Result, json};
use crate::html::layout::{self, Page};
use crate::html::url::Url;
use crate::http::assets;
use crate::http::call::{Call, handle, redirect};
use crate::http::cookies::Cookie;
use crate::openapi::OpenApi;
use crate::sign_in;
use crate::visit::{Console, Visit};

const VIEW_TIMEOUT: Duration = Duration::from_secs(20);
/// New queues wait a minute for broadcasting consumers.
const ACTION_TIMEOUT: Duration = Duration::from_secs(120);

/// What an action has done.
pub struct Done<T> {
    pub result: T,
    /// The same as a sentence, for the page at `next`. It is empty after a dry run.
    pub notice: String,
    pub next: Url,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Answer")]
struct Answer<T> {
    #[serde(flatten)]
    content: T,
    /// What this answer lacks, such as a broker group that is down.
    warnings: Vec<String>,
}

impl<T> Done<T> {
    pub fn unless_dry_run(self, is_dry_run: bool) -> Self {
        Self { notice: if is_dry_run { String::new() } else { self.notice }, ..self }
    }
}

pub trait Input: DeserializeOwned + JsonSchema + 'static {}
impl<T: DeserializeOwned + JsonSchema + 'static> Input for T {}

pub trait Output: Serialize + JsonSchema + 'static {}
impl<T: Serialize + JsonSchema + 'static> Output for T {}

/// A function that every request's task can have a copy of.
pub trait Shared: Copy + Send + Sync + 'static {}
impl<T: Copy + Send + Sync + 'static> Shared for T {}

#[derive(Default)]
pub struct Routes {
    router: Router<Arc<Console>>,
    api: OpenApi,
}

impl Routes {
    /// A page at `path`, and the same as JSON under `/api`.
    pub fn view<Q: Input, T: Output>(
        &mut self,
        path: &str,
        summary: &str,
        fetch: impl AsyncFn(&Visit, &Q) -> Result<T> + Shared,
        draw: fn(&Visit, &Q, &T) -> Page,
    ) {
        let respond = async move |visit: &Visit| {
            let query = visit.fields.parse()?;
            let content = fetch(visit, &query).await?;
            Ok(match visit.call.is_api() {
                true => json(StatusCode::OK, &Answer { content, warnings: visit.warnings() }),
                false => show(visit, StatusCode::OK, draw(visit, &query, &content)),
            })
        };
        let api_path = if path == "/" { "/api/overview".to_owned() } else { format!("/api{path}") };
        self.api.add::<Q, Answer<T>>("get", &api_path, summary);
        self.download(path, respond);
        self.download(&api_path, respond);
    }

    /// Any other answer to a GET of somebody who has signed in.
    pub fn download(&mut self, path: &str, respond: impl AsyncFn(&Visit) -> Result<Response> + Shared) {
        self.add(path, handle(MethodFilter::GET, async move |call| visit(call, VIEW_TIMEOUT, respond).await));
    }

    /// A POST to `/api` and `api_path`, and a form at `form_path` that posts to itself.
    pub fn action<I: Input, T: Output>(
        &mut self,
        [api_path, form_path]: [&str; 2],
        summary: &str,
        form: impl AsyncFn(&Visit) -> Result<Page> + Shared,
        run: impl AsyncFn(&Visit, I) -> Result<Done<T>> + Shared,
    ) {
        let respond = async move |visit: &Visit| {
            let call = &visit.call;
            let outcome = async {
                // It may hold `dryRun` or a filter, without which the action would do more than was meant.
                if call.is_api() && call.uri.query().is_some_and(|query| !query.is_empty()) {
                    return Err(Failure::invalid("an action takes no query; give its fields in the JSON body"));
                }
                let input =
                    if call.is_api() { call.path.parse_with_json(&call.body)? } else { visit.fields.parse()? };
                audited(visit, run(visit, input)).await
            };
            match outcome.await {
                Ok(done) if call.is_api() => Ok(json(StatusCode::OK, &done.result)),
                Ok(done) => Ok(call.set_cookie(redirect(done.next.as_str()), Cookie::NOTICE, Some(done.notice))),
                Err(failure) if call.is_api() => Err(failure),
                // The form comes back as it was filled in.
                Err(failure) => match form(visit).await {
                    Ok(page) => Ok(show(visit, failure.status, page.after(&failure))),
                    Err(_) => Err(failure),
                },
            }
        };
        let api_path = format!("/api{api_path}");
        self.api.add::<I, T>("post", &api_path, summary);
        for path in [&api_path, form_path] {
            self.add(path, handle(MethodFilter::POST, async move |call| visit(call, ACTION_TIMEOUT, respond).await));
        }
        self.download(form_path, async move |visit: &Visit| Ok(show(visit, StatusCode::OK, form(visit).await?)));
    }

    pub fn add(&mut self, path: &str, handler: MethodRouter<Arc<Console>>) {
        self.router = std::mem::take(&mut self.router).route(path, handler);
    }

    pub fn into_router(self, console: Arc<Console>) -> Router {
        let description = axum::body::Bytes::from(format!("{:#}\n", self.api.into_document()));
        let missing = async |call: Call| call.refuse(Failure::not_found("nothing has this address"));
        (self.router.merge(assets::router()))
            .route("/api/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], description)))
            .route("/livez", get("alive\n"))
            .fallback_service(handle(MethodFilter::GET.or(MethodFilter::POST), missing).with_state(console.clone()))
            .method_not_allowed_fallback(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "views take GET, and actions POST",
            ))
            .with_state(console)
    }
}

/// Finds out who asks, waits for a turn, and gives `respond` so much time.
async fn visit(call: Call, limit: Duration, respond: impl AsyncFn(&Visit) -> Result<Response>) -> Response {
    let key = sign_in::key_of(&call);
    let visit = match Visit::begin(call, key).await {
        Ok(visit) => visit,
        Err((call, failure)) if failure.status == StatusCode::UNAUTHORIZED => return sign_in::demand(&call, failure),
        Err((call, failure)) => return call.refuse(failure),
    };
    let outcome = timeout(limit, respond(&visit)).await;
    match outcome.unwrap_or_else(|_| Err(Failure::late(limit, visit.call.is_post))) {
        Ok(response) => response,
        Err(failure) => {
            let failure = visit.explain(failure);
            match visit.call.is_api() {
                true => failure.into_response(),
                false => show(&visit, failure.status, layout::failure_page(&failure)),
            }
        }
    }
}

/// The brokers log the change itself. This line adds where the browser was.
async fn audited<T>(visit: &Visit, action: impl Future<Output = Result<Done<T>>>) -> Result<Done<T>> {
    let actor = visit.actor();
    let entry = Entry::begin(&actor, "console.request", visit.call.uri.path(), "");
    let outcome = action.await;
    match &outcome {
        Ok(done) if !done.notice.is_empty() => entry.done(),
        Err(failure) if failure.status.is_server_error() => entry.unconfirmed(&failure.error),
        // These lines are never rate-limited, so a refusal gets none.
        _ => entry.withdraw(),
    }
    outcome
}

fn show(visit: &Visit, status: StatusCode, page: Page) -> Response {
    let call = &visit.call;
    let response = (status, Html(layout::frame(call, Some(visit), page).into_string())).into_response();
    match call.cookie::<String>(Cookie::NOTICE) {
        Some(_) => call.set_cookie(response, Cookie::NOTICE, None::<()>),
        None => response,
    }
}
