//! The syntax of hosts and addresses. Nothing here resolves a name.

use std::net::{IpAddr, Ipv6Addr};

/// Splits a `;`-separated list of `host:port` addresses, as in `namesrvAddr` and `NAMESRV_ADDR`.
pub fn parse_address_list(text: &str) -> Result<Vec<String>, String> {
    let mut addresses = Vec::new();
    for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
        let address = address(entry).map_err(|_| format!("expected host:port entries joined by ';', not {entry:?}"))?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

pub(crate) fn address(text: &str) -> Result<String, String> {
    let valid = text.rsplit_once(':').is_some_and(|(host, port)| {
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let valid_host = bracketed.map_or_else(|| is_host_name(host), |ip| ip.parse::<Ipv6Addr>().is_ok());
        valid_host && port.parse::<u16>().is_ok_and(|port| port > 0)
    });
    if valid { Ok(text.to_owned()) } else { Err("expected host:port".into()) }
}

/// A host that others are told to dial.
pub(crate) fn advertised_host(text: &str) -> Result<String, String> {
    match text.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("others dial this address, so it must name one interface".into()),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if is_host_name(text) => Ok(text.to_owned()),
        Err(_) => Err("expected an IP address or a host name, without a port".into()),
    }
}

pub(crate) fn ip(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| "expected an IP address".into())
}

pub(crate) fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Whether this is a host name or an IPv4 address; `10.0.0.256` is neither.
fn is_host_name(text: &str) -> bool {
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return text.parse::<IpAddr>().is_ok();
    }
    text.len() <= 253 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}
