//! The console over HTTP. `tests/browser` has it in a browser.

mod api;
mod guards;
mod outage;
mod rights;

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use gantry_harness::{Cluster, HttpAnswer, http_request};
use gantry_protocol::Dialer;
use serde_json::Value;

/// Somebody who asks the console.
#[derive(Clone)]
struct Visitor {
    address: SocketAddr,
    dialer: Dialer,
    headers: Vec<(&'static str, String)>,
}

impl Visitor {
    fn of(cluster: &Cluster) -> Self {
        Self { address: cluster.console_address(), dialer: Dialer::default(), headers: Vec::new() }
    }

    fn with(&self, name: &'static str, value: impl ToString) -> Self {
        Self { headers: [&self.headers[..], &[(name, value.to_string())]].concat(), ..self.clone() }
    }

    fn with_key(&self, id: &str, secret: &str) -> Self {
        self.with(
            "Authorization",
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{secret}", id.replace(':', "%3A")))),
        )
    }

    async fn ask(&self, request: &str, body: &str) -> HttpAnswer {
        let headers = Vec::from_iter(self.headers.iter().map(|(name, value)| (*name, value.as_str())));
        http_request(&self.dialer, self.address, request, &headers, body).await.unwrap()
    }

    async fn get(&self, path: &str) -> HttpAnswer {
        self.ask(&format!("GET {path}"), "").await
    }

    async fn post(&self, path: &str, body: Value) -> HttpAnswer {
        self.ask(&format!("POST {path}"), &body.to_string()).await
    }

    /// The names in a list.
    async fn names(&self, path: &str) -> Vec<String> {
        column(&self.get(path).await.json()["items"], "name")
    }
}

fn column(rows: &Value, key: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

/// The audit lines of a member, or of `namesrv`.
fn audit_log(cluster: &Cluster, server: &str) -> String {
    let file = if server == "namesrv" { "namesrv.log" } else { "broker.log" };
    let log = std::fs::read_to_string(cluster.data().join(server).join(file)).unwrap();
    Vec::from_iter(log.lines().filter(|line| line.contains(" audit "))).join("\n")
}
