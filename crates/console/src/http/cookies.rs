//! Cookies that only the cluster's consoles can read or write. They hold a whole session, so any replica can serve it.

use std::io;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gantry_protocol::peer::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
pub struct Cookie {
    name: &'static str,
    lifetime: Duration,
}

impl Cookie {
    /// The visitor's key.
    pub const SESSION: Self = Self { name: "session", lifetime: Duration::from_secs(12 * 3600) };
    /// What an action has done, for the page that follows it.
    pub const NOTICE: Self = Self { name: "notice", lifetime: Duration::from_secs(60) };
    pub const THEME: Self = Self { name: "theme", lifetime: Duration::from_secs(365 * 86_400) };
}

pub struct Cookies {
    key: LessSafeKey,
    /// Cookies ignore ports, so two clusters on localhost need different names.
    suffix: u32,
}

impl Cookies {
    pub fn new(secret: &Secret) -> io::Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret.derive_key("console cookies"));
        let key = key.map_err(|_| io::Error::other("cannot make a key for cookies"))?;
        Ok(Self { key: LessSafeKey::new(key), suffix: crc32fast::hash(&secret.derive_key("console cookie names")) })
    }

    /// `None` if it is missing, altered or too old. `now` is in milliseconds since 1970.
    pub fn read<T: DeserializeOwned>(&self, cookie: Cookie, headers: &HeaderMap, now: i64) -> Option<T> {
        let name = self.name_of(cookie);
        let lines = headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let lines = Vec::from_iter(lines);
        let pairs = lines.iter().flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
        pairs.filter(|(key, _)| *key == name).find_map(|(_, text)| self.open(cookie, text, now))
    }

    /// A `Set-Cookie` header. Without a value, it removes the cookie.
    pub fn write(&self, cookie: Cookie, value: Option<impl Serialize>, is_secure: bool, now: i64) -> HeaderValue {
        let text = value.and_then(|value| self.seal(cookie, value, now)).unwrap_or_default();
        let seconds = if text.is_empty() { 0 } else { cookie.lifetime.as_secs() };
        let (name, secure) = (self.name_of(cookie), if is_secure { "; Secure" } else { "" });
        let line = format!("{name}={text}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
        HeaderValue::try_from(line).expect("it is all visible ASCII")
    }

    fn name_of(&self, cookie: Cookie) -> String {
        format!("gantry-{}-{:08x}", cookie.name, self.suffix)
    }

    fn seal(&self, cookie: Cookie, value: impl Serialize, now: i64) -> Option<String> {
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).ok()?;
        let mut bytes = serde_json::to_vec(&(now + cookie.lifetime.as_millis() as i64, value)).ok()?;
        let unique = Nonce::assume_unique_for_key(nonce);
        self.key.seal_in_place_append_tag(unique, Aad::from(cookie.name), &mut bytes).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }

    fn open<T: DeserializeOwned>(&self, cookie: Cookie, text: &str, now: i64) -> Option<T> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain =
            self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(cookie.name), sealed).ok()?;
        let (expires, value): (i64, T) = serde_json::from_slice(plain).ok()?;
        (now < expires).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_good_only_in_its_cluster_for_its_purpose_and_for_its_time() {
        let of = |secret| Cookies::new(&Secret::new(secret)).unwrap();
        let text = of("one").seal(Cookie::SESSION, "key", 0).unwrap();
        let open = |secret, cookie, text: &str, now| of(secret).open::<String>(cookie, text, now);
        assert_eq!(open("one", Cookie::SESSION, &text, 12 * 3_600_000 - 1).unwrap(), "key");
        assert_eq!(open("one", Cookie::SESSION, &text, 12 * 3_600_000), None);
        assert_eq!(open("two", Cookie::SESSION, &text, 0), None);
        assert_eq!(open("one", Cookie::NOTICE, &text, 0), None);
        for cut in 0..text.len() {
            assert_eq!(open("one", Cookie::SESSION, &text[..cut], 0), None);
        }
    }
}
