//! Keeps other web sites from using a visitor's browser against the console.

use std::net::IpAddr;

use axum::http::header::{self, AsHeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};

use super::server::Connection;
use crate::failure::Failure;

/// No script runs at all, and nothing is loaded from another host.
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn check(connection: &Connection, method: &Method, headers: &HeaderMap) -> Result<(), Failure> {
    if let Some(flaw) = connection.flaw {
        return Err(Failure::denied(flaw));
    }
    let host = text(headers, header::HOST).unwrap_or_default();
    // A site can point its own name at 127.0.0.1, and the browser then takes the console for a part of that site.
    if connection.is_loopback && !names_loopback(host) {
        return Err(Failure::denied(
            "on loopback, the console answers only to the names localhost, 127.0.0.1 and [::1]",
        ));
    }
    if is_cross_site(method, host, headers) {
        return Err(Failure::denied("this request comes from another site"));
    }
    Ok(())
}

/// With any port, since a port-forward's differs from the console's.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Another site may only link to a page. A program that is no browser sends neither header.
fn is_cross_site(method: &Method, host: &str, headers: &HeaderMap) -> bool {
    match text(headers, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        Some(_) => !(method.is_safe() && text(headers, "sec-fetch-dest") == Some("document")),
        // Browsers leave that header out on plain HTTP to another machine.
        None => text(headers, header::ORIGIN)
            .is_some_and(|origin| !origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host))),
    }
}

/// Adds the headers that every answer has.
pub fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With no-referrer, browsers would not name a form's origin.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_has_few_names_and_any_port() {
        assert_eq!(["localhost:1", "LOCALHOST", "127.0.0.1:18080", "[::1]:80"].map(names_loopback), [true; 4]);
        assert_eq!(
            ["", "a.test", "localhost.a.test:80", "127.0.0.1.a.test", "10.0.0.1"].map(names_loopback),
            [false; 5]
        );
    }

    #[test]
    fn another_site_may_only_link_to_a_page() {
        let refuses = |method: Method, pairs: &[(&'static str, &'static str)]| {
            let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)));
            is_cross_site(&method, "console.test:8080", &headers.collect())
        };
        let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        assert!(!refuses(Method::GET, &link) && refuses(Method::POST, &link));
        assert!(refuses(Method::GET, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "script")]));
        // Another port of the same host is the same site.
        assert!(refuses(Method::POST, &[("sec-fetch-site", "same-site")]));
        assert!(refuses(Method::POST, &[("origin", "http://console.test:9090")]));
        assert!(refuses(Method::POST, &[("origin", "null")]));
        assert!(!refuses(Method::POST, &[("origin", "http://console.test:8080")]));
        assert!(!refuses(Method::POST, &[]));
    }
}
