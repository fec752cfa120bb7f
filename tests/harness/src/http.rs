//! Just enough HTTP for probes, metrics, the console and ChromeDriver.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use gantry_protocol::Dialer;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::TIMEOUT;

#[derive(Debug)]
pub struct HttpAnswer {
    pub status: u16,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl HttpAnswer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }

    #[track_caller]
    pub fn has(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "expected {status} with {text:?}: {self:?}");
    }
}

/// The status and the body.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    // 1.0 rules out chunks, in which Prometheus would send its larger answers.
    let answer = exchange(&Dialer::default(), address, &format!("GET {path} HTTP/1.0"), &[], "").await?;
    Ok((answer.status, answer.body))
}

/// `request` is the method and the path. Only the TLS options of `dialer` count. The answer must not come in chunks.
pub async fn http_request(
    dialer: &Dialer,
    address: SocketAddr,
    request: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<HttpAnswer> {
    exchange(dialer, address, &format!("{request} HTTP/1.1"), headers, body).await
}

async fn exchange(
    dialer: &Dialer,
    address: SocketAddr,
    first_line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<HttpAnswer> {
    let mut head = format!("{first_line}\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|(name, _)| *name == "Host") {
        head += &format!("Host: {address}\r\n");
    }
    headers.iter().for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
    let mut stream = BufReader::new(dialer.open(address).await?);
    let exchange = async {
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).await?;
        stream.flush().await?;
        let mut lines = (&mut stream).lines();
        let first = lines.next_line().await?.context("no answer")?;
        let status = first.split(' ').nth(1).with_context(|| format!("{first:?} is not HTTP"))?.parse()?;
        let mut answer = HttpAnswer { status, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = lines.next_line().await?.as_deref().and_then(|line| line.split_once(':')) {
            answer.headers.push((name.to_lowercase(), value.trim().into()));
        }
        let (length, mut body) = (answer.header("content-length").map_or(Ok(u64::MAX), str::parse)?, Vec::new());
        (&mut stream).take(length).read_to_end(&mut body).await?;
        Ok(HttpAnswer { body: String::from_utf8_lossy(&body).into(), ..answer })
    };
    timeout(TIMEOUT, exchange).await.context("no answer")?
}
