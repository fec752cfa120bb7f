//! A request that has been read whole, and the handler that runs it within the console's bounds.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use gantry_model::now_millis;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::cookies::Cookie;
use super::guards::text;
use super::server::Connection;
use crate::failure::{Failure, Result};
use crate::fields::Fields;
use crate::html::layout;
use crate::visit::Console;

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Call {
    pub console: Arc<Console>,
    pub connection: Connection,
    pub uri: Uri,
    pub is_post: bool,
    pub headers: HeaderMap,
    /// The names in the path.
    pub path: Fields,
    pub body: Bytes,
}

type Work = Arc<dyn Fn(Call) -> LocalBoxFuture<'static, Response> + Send + Sync>;

/// Answers with `work`, whose future may stay on the console's thread.
pub fn handle(
    method: MethodFilter,
    work: impl AsyncFn(Call) -> Response + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Console>> {
    handle_boxed(method, Arc::new(move |call| async move { work(call).await }.boxed_local()))
}

fn handle_boxed(method: MethodFilter, work: Work) -> MethodRouter<Arc<Console>> {
    on(method, move |State(console): State<Arc<Console>>, request: Request| async move {
        let call = match Call::read(console, request).await {
            Ok(call) => call,
            Err(failure) => return failure.into_response(),
        };
        // A change runs to its end, even if the browser leaves.
        let is_change = call.is_post;
        let task = start(&work, call);
        let outcome = if is_change { task.await } else { AbortOnDropHandle::new(task).await };
        outcome.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    })
}

fn start(work: &Work, call: Call) -> JoinHandle<Response> {
    spawn_local(work(call))
}

impl Call {
    async fn read(console: Arc<Console>, request: Request) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let path = RawPathParams::from_request_parts(&mut parts, &()).await.ok();
        let path = path.iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let body = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await;
        let body = body.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive"))?;
        let body = body.map_err(|_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "a request has at most 1 MiB"))?;
        let Parts { method, uri, headers, extensions, .. } = parts;
        let connection = *extensions.get().expect("the server adds it");
        Ok(Self { console, connection, uri, is_post: !method.is_safe(), headers, path, body })
    }

    pub fn is_api(&self) -> bool {
        self.uri.path().starts_with("/api/")
    }

    /// The path with its query.
    pub fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    /// Those of the path, and those of the posted form or else of the query.
    pub fn fields(&self) -> Fields {
        let encoded = match (self.is_post, self.is_api()) {
            (true, true) => &[],
            (true, false) => &self.body[..],
            (false, _) => self.uri.query().unwrap_or_default().as_bytes(),
        };
        Fields::decode(encoded).overridden_by(&self.path)
    }

    pub fn cookie<T: DeserializeOwned>(&self, cookie: Cookie) -> Option<T> {
        self.console.cookies.read(cookie, &self.headers, now_millis())
    }

    pub fn set_cookie(&self, mut response: Response, cookie: Cookie, value: Option<impl Serialize>) -> Response {
        let is_secure = self.connection.is_tls || text(&self.headers, "x-forwarded-proto") == Some("https");
        let line = self.console.cookies.write(cookie, value, is_secure, now_millis());
        response.headers_mut().append(header::SET_COOKIE, line);
        response
    }

    /// As JSON or as a page, whichever was asked for.
    pub fn refuse(&self, failure: Failure) -> Response {
        if self.is_api() {
            return failure.into_response();
        }
        let page = layout::frame(self, None, layout::failure_page(&failure));
        (failure.status, Html(page.into_string())).into_response()
    }
}

/// Leads only to a page of the console, whatever `target` is.
pub fn redirect(target: &str) -> Response {
    let is_local = target.starts_with('/')
        && !target.starts_with("//")
        && target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let location = HeaderValue::from_str(target).ok().filter(|_| is_local).unwrap_or(HeaderValue::from_static("/"));
    (StatusCode::SEE_OTHER, [(header::LOCATION, location)]).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_in_the_console() {
        let location = |target| redirect(target).headers()[header::LOCATION].clone();
        assert_eq!(location("/topics?search=a%20b"), "/topics?search=a%20b");
        assert_eq!(["//a.test", "/\\a.test", "/\t/a.test", "https://a.test", ""].map(location), ["/"; 5]);
    }
}
