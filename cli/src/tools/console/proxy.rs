//! Passes a browser's requests on to a cluster's console, with the key that the user has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::header::{AUTHORIZATION, HOST, LOCATION, SET_COOKIE};
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use gantry_admin::ClusterDialer;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::guard::{Guard, Verdict};
use crate::kubernetes::KeyPair;
use crate::output::error_line;

const MAX_CONNECTIONS: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A change of a topic's queues may wait for its clients' routes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// A port-forward takes several requests to set up, so it is used again. The console may be closing an older one.
const REUSE_WITHIN: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Proxy {
    dialer: ClusterDialer,
    /// Of the console's Service.
    address: String,
    authorization: Option<HeaderValue>,
    guard: Guard,
    /// Each with the time of its last request.
    open: Mutex<Vec<(SendRequest<Body>, Instant)>>,
}

impl Proxy {
    pub fn new(dialer: ClusterDialer, address: String, key: Option<KeyPair>, guard: Guard) -> Result<Self> {
        let basic = |key: KeyPair| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", key.id.replace(':', "%3A"), key.secret)))
        };
        let authorization = key.map(|key| basic(key).try_into()).transpose()?;
        Ok(Self { dialer, address, authorization, guard, open: Mutex::default() })
    }

    pub async fn probe(&self) -> Result<()> {
        let request = Request::get("/livez").header(HOST, "127.0.0.1").body(Body::empty())?;
        let status = timeout(PROBE_TIMEOUT, self.pass_on(request)).await.context("it is silent")??.status();
        ensure!(status.is_success(), "it says {status}");
        Ok(())
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let proxy = self.clone();
            let service = service_fn(move |request: Request<_>| {
                let proxy = proxy.clone();
                async move { Ok::<_, Infallible>(proxy.answer(request.map(Body::new)).await) }
            });
            let connection = server.serve_connection(TokioIo::new(socket), service);
            tokio::spawn(async move { (connection.await, place) });
        }
    }

    async fn answer(&self, mut request: Request<Body>) -> Response {
        let cookie = match self.guard.judge(&request) {
            Verdict::Refuse(why) => return (StatusCode::FORBIDDEN, format!("{why}\n")).into_response(),
            Verdict::Admit { cookie, target, is_browser: true } => {
                return (StatusCode::SEE_OTHER, [(SET_COOKIE, cookie), (LOCATION, target)]).into_response();
            }
            Verdict::Admit { cookie, target, .. } => {
                *request.uri_mut() = target.parse().unwrap_or_default();
                HeaderValue::try_from(cookie).ok()
            }
            Verdict::Pass => None,
        };
        let answer = timeout(ANSWER_TIMEOUT, self.pass_on(request)).await.context("it has not answered in time");
        let mut response = answer.flatten().unwrap_or_else(|error| {
            let why = format!("The console cannot be reached: {}. Reload to try again.\n", error_line(&error));
            (StatusCode::BAD_GATEWAY, why).into_response()
        });
        response.headers_mut().extend(cookie.map(|cookie| (SET_COOKIE, cookie)));
        response
    }

    async fn pass_on(&self, mut request: Request<Body>) -> Result<Response> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let mut connection = self.connection().await?;
        let mut response = connection.send_request(request).await?.map(Body::new);
        self.open.lock().push((connection, Instant::now()));
        // The browser speaks plain HTTP to this machine, whatever this proxy speaks to the console.
        for (_, cookie) in response.headers_mut().iter_mut().filter(|(name, _)| *name == SET_COOKIE) {
            *cookie = cookie.to_str()?.replace("; Secure", "").try_into()?;
        }
        Ok(response)
    }

    async fn connection(&self) -> Result<SendRequest<Body>> {
        {
            let mut open = self.open.lock();
            open.retain(|(connection, used)| !connection.is_closed() && used.elapsed() < REUSE_WITHIN);
            if let Some(idle) = open.iter().position(|(connection, _)| connection.is_ready()) {
                return Ok(open.swap_remove(idle).0);
            }
        }
        let (sender, connection) = handshake(TokioIo::new(self.dialer.open(&self.address).await?)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
