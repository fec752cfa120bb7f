//! `/metrics`, `/livez` and `/readyz`. Anybody may connect, so nobody may keep a probe from being answered.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tower_service::Service;

/// On each port. One more closes the oldest, which an honest client hardly ever is.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// From the accept to the last byte of the one answer that a connection gets.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Those that are being built or sent. A page can have megabytes, and a client that does not read keeps one.
const MAX_PAGES: usize = 4;
/// Accepting fails when the process is out of descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What a process answers, on each port that it is given.
#[derive(Clone)]
pub struct Endpoints {
    pub ready: watch::Receiver<bool>,
    /// `None` if metrics are switched off.
    pub pages: Option<Arc<Pages>>,
}

impl Endpoints {
    /// Answers in the background until the process ends.
    pub fn serve_on(&self, address: SocketAddr) -> io::Result<()> {
        let router = Router::new()
            .route("/livez", get("alive\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .fallback((StatusCode::NOT_FOUND, "not found; there are /metrics, /livez and /readyz\n"));
        tokio::spawn(accept(gantry_protocol::serving::listen(address, None)?, router.with_state(self.clone())));
        Ok(())
    }
}

async fn readiness(State(endpoints): State<Endpoints>) -> (StatusCode, &'static str) {
    if *endpoints.ready.borrow() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn metrics(State(endpoints): State<Endpoints>) -> Result<impl IntoResponse, (StatusCode, &'static str)> {
    let pages = endpoints.pages.ok_or((StatusCode::NOT_FOUND, "metricsExporterType is DISABLE\n"))?;
    let page = pages.next().await.ok_or((StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be gathered\n"))?;
    Ok(([(CONTENT_TYPE, PROMETHEUS_TEXT)], page))
}

/// In place of `axum::serve`, which bounds neither the number of connections nor their time.
async fn accept(listener: TcpListener, router: Router) {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    // `nc` closes its side as soon as it has asked.
    server.keep_alive(false).half_close(true);
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        let router = router.clone();
        let connection = server.serve_connection(TokioIo::new(socket), service_fn(move |it| router.clone().call(it)));
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(timeout(CONNECTION_TIMEOUT, connection))));
        // Or a full backlog would push a probe out before its task had run once.
        tokio::task::yield_now().await;
    }
}

type Building = BoxFuture<'static, Option<Bytes>>;

/// Builds one page at a time, for all the scrapes that ask while it does.
pub struct Pages {
    build: Arc<dyn Fn() -> BoxFuture<'static, Option<String>> + Send + Sync>,
    latest: Mutex<Option<WeakShared<Building>>>,
    room: Arc<Semaphore>,
}

/// A page's text, with its place among the [`MAX_PAGES`].
struct Held(String, #[expect(dead_code, reason = "kept to be dropped")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Pages {
    pub fn new<F>(build: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        let build = Arc::new(move || build().boxed());
        Arc::new(Self { build, latest: Mutex::default(), room: Arc::new(Semaphore::new(MAX_PAGES)) })
    }

    fn next(&self) -> Shared<Building> {
        let mut latest = self.latest.lock();
        if let Some(page) = latest.as_ref().and_then(WeakShared::upgrade).filter(|page| page.peek().is_none()) {
            return page;
        }
        let (build, room) = (self.build.clone(), self.room.clone());
        let page = async move {
            let place = room.acquire_owned().await.ok()?;
            Some(Bytes::from_owner(Held(build().await?, place)))
        };
        let page = page.boxed().shared();
        *latest = page.downgrade();
        // It outlives the scrapes that give up, so a disk that hangs holds one thread and not one for each.
        tokio::spawn(page.clone().map(drop));
        page
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn numbered_pages() -> Arc<Pages> {
        let built = AtomicU32::new(0);
        Pages::new(move || std::future::ready(Some(built.fetch_add(1, Ordering::Relaxed).to_string())))
    }

    #[tokio::test]
    async fn scrapes_that_overlap_share_a_page_and_a_later_one_gets_a_new_one() {
        let pages = numbered_pages();
        let (first, second) = (pages.next(), pages.next());
        assert_eq!([first.await.unwrap(), pages.next().await.unwrap(), second.await.unwrap()], ["0", "1", "0"]);
    }

    #[tokio::test]
    async fn only_a_few_pages_exist_at_once() {
        let (pages, mut unsent) = (numbered_pages(), Vec::new());
        for _ in 0..MAX_PAGES {
            unsent.push(pages.next().await);
        }
        assert_eq!(pages.next().now_or_never(), None);
        unsent.pop();
        assert_eq!(pages.next().await.unwrap(), MAX_PAGES.to_string());
    }
}
