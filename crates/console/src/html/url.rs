//! The console's own addresses, with every name in them encoded.

use std::fmt::{Display, Write};

use maud::Render;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::visit::Visit;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Url(String);

impl Url {
    pub fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        let segments = segments.into_iter().map(|segment| utf8_percent_encode(segment, RESERVED).to_string());
        Self(format!("/{}", Vec::from_iter(segments).join("/")))
    }

    pub fn topic(name: &str) -> Self {
        Self::new(["topics", name])
    }

    pub fn group(name: &str) -> Self {
        Self::new(["groups", name])
    }

    pub fn message(topic: &str, id: &str) -> Self {
        Self::new(["topics", topic, "messages", id])
    }

    /// The page that is being shown, without some of its query.
    pub fn current(visit: &Visit, except: &[&str]) -> Self {
        let kept =
            visit.fields.iter().filter(|(name, _)| !except.contains(name) && visit.call.path.get(name).is_none());
        kept.fold(Self(visit.call.uri.path().into()), |url, (name, value)| url.and(name, value))
    }

    /// A page below this one, which must have no query yet.
    pub fn join(self, segment: &str) -> Self {
        Self(format!("{}/{segment}", self.0))
    }

    pub fn and(mut self, name: &str, value: impl Display) -> Self {
        let (mark, value) = (if self.0.contains('?') { '&' } else { '?' }, value.to_string());
        let [name, value] = [name, &value].map(|text| utf8_percent_encode(text, RESERVED));
        let _ = write!(self.0, "{mark}{name}={value}");
        self
    }

    pub fn with(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |url, value| url.and(name, value))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Render for Url {
    fn render_to(&self, buffer: &mut String) {
        self.0.render_to(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_their_place() {
        let url = Url::topic("%DLQ%a|b/?").join("messages").and("key", "a&b=#").with("queue", None::<u32>).and("n", 1);
        assert_eq!(url.as_str(), "/topics/%25DLQ%25a%7Cb%2F%3F/messages?key=a%26b%3D%23&n=1");
    }
}
