//! Which messages a subscription wants.

use gantry_model::record::{Record, properties, records, tag_code};
use gantry_sql::Selector;
use gantry_store::{Messages, QueueRead, Reader};

use crate::{Error, ErrorKind, Result};

/// The bytes of a selector times the bytes of properties that take well under a millisecond.
const MAX_QUICK_WORK: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Filter {
    All,
    /// Each with its code, and sorted by that. Two tags can share a code.
    Tags(Vec<(i64, Box<str>)>),
    Sql {
        selector: Selector,
        /// Of its text.
        length: usize,
    },
}

impl Filter {
    pub fn parse(expression_type: &str, expression: &str) -> Result<Self> {
        let unreadable = |message| Error::new(ErrorKind::UnreadableFilter, message);
        match expression_type {
            "SQL92" => Selector::parse(expression)
                .map(|selector| Self::Sql { selector, length: expression.len() })
                .map_err(|why| unreadable(format!("SQL92 filter {why}"))),
            _ if Self::is_by_tag(expression_type) => Ok(Self::tags(expression)),
            _ => Err(unreadable(format!("filters of type {expression_type:.20?} are not supported; use TAG or SQL92"))),
        }
    }

    pub fn is_by_tag(expression_type: &str) -> bool {
        matches!(expression_type, "" | "TAG")
    }

    fn tags(expression: &str) -> Self {
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tags = Vec::from_iter(tags.map(|tag| (tag_code(tag), tag.into())));
        tags.sort_unstable();
        if tags.is_empty() || expression.trim() == "*" { Self::All } else { Self::Tags(tags) }
    }

    /// Refuses an SQL92 filter where the settings forbid them.
    pub fn check_allowed(&self, sql_is_enabled: bool) -> Result<()> {
        if matches!(self, Self::Sql { .. }) && !sql_is_enabled {
            return Err(Error::new(ErrorKind::Other, "SQL92 filters are off: enablePropertyFilter is false"));
        }
        Ok(())
    }

    /// The first test, which needs only the consume queue.
    pub fn passes(&self, tag_code: i64) -> bool {
        if let Self::Tags(tags) = self { tags.binary_search_by_key(&tag_code, |(code, _)| *code).is_ok() } else { true }
    }

    pub(crate) fn may_be_slow(&self) -> bool {
        matches!(self, Self::Sql { .. })
    }

    /// Whether [`Self::retain_matching`] would keep other clients waiting, if it ran on a thread that serves them.
    pub(crate) fn is_slow_on(&self, messages: &Messages) -> bool {
        let Self::Sql { length, .. } = self else { return false };
        let examined: usize = records(&messages.bytes).flatten().map(|record| 64 + record.properties.len()).sum();
        length * examined > MAX_QUICK_WORK
    }

    /// Reads for a client that does not check tags again by itself. It asks for another thread if the filter is slow.
    pub(crate) fn read_exactly(&self, reader: &Reader, read: &QueueRead) -> gantry_store::Result<Messages> {
        let mut found = reader.read_queue(read, |tag_code| self.passes(tag_code))?;
        if self.is_slow_on(&found) && !reader.may_wait() {
            return Err(gantry_store::Error::WouldBlock);
        }
        self.retain_exactly(&mut found);
        Ok(found)
    }

    /// Whether a consumer with this filter gets the record.
    pub(crate) fn accepts(&self, record: &[u8]) -> bool {
        let mut messages = Messages { bytes: record.to_vec(), count: 1, ..Messages::default() };
        self.retain_exactly(&mut messages);
        messages.count == 1
    }

    fn retain_exactly(&self, messages: &mut Messages) {
        let Self::Tags(tags) = self else { return self.retain_matching(messages) };
        let is_wanted = |record: &Record| {
            let tag = record.property(properties::TAGS).unwrap_or_default();
            tags.binary_search_by_key(&(tag_code(tag), tag), |(code, tag)| (*code, tag)).is_ok()
        };
        if !records(&messages.bytes).flatten().all(|record| is_wanted(&record)) {
            let kept = Vec::from_iter(records(&messages.bytes).flatten().filter(is_wanted).map(|record| record.bytes));
            (messages.count, messages.bytes) = (kept.len() as u32, kept.concat());
        }
    }

    /// The second test, on the records that passed the first.
    pub fn retain_matching(&self, messages: &mut Messages) {
        let Self::Sql { selector, .. } = self else { return };
        let (read, mut properties) = (std::mem::take(&mut messages.bytes), Vec::new());
        messages.count = 0;
        for record in records(&read).flatten() {
            // Sorted, so that a term costs the same however many properties there are.
            properties.clear();
            properties.extend(properties::iter(record.properties));
            properties.sort_by_key(|(key, _)| *key);
            let property = |name: &str| {
                let (key, value) = properties.get(properties.partition_point(|(key, _)| *key < name))?;
                (*key == name).then_some(*value)
            };
            if selector.matches(property) {
                messages.bytes.extend_from_slice(record.bytes);
                messages.count += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::QueueOffset;
    use gantry_model::record::{Draft, tag_code};

    use super::*;

    #[test]
    fn a_tag_expression_passes_only_its_tags() {
        let filter = Filter::parse("TAG", " TagC || TagA ||").unwrap();
        let passed = ["TagA", "TagB", "TagC", ""].map(|tag| filter.passes(tag_code(tag)));
        assert_eq!(passed, [true, false, true, false]);
    }

    #[test]
    fn a_star_or_nothing_passes_everything() {
        for expression in ["*", " * ", ""] {
            assert!(Filter::parse("", expression).unwrap().passes(42), "{expression:?}");
        }
    }

    #[test]
    fn an_sql_filter_keeps_the_records_whose_properties_match() {
        let mut messages = Messages { count: 3, next: QueueOffset(3), ..Messages::default() };
        for properties in ["a\u{1}1\u{2}", "a\u{1}2\u{2}", ""] {
            let draft = Draft { properties, ..Draft::new("t", 0, b"", "127.0.0.1:1".parse().unwrap()) };
            draft.encode(&mut messages.bytes).unwrap();
        }
        Filter::parse("SQL92", "a > 1").unwrap().retain_matching(&mut messages);
        let kept: Vec<_> = records(&messages.bytes).map(|record| record.unwrap().property("a")).collect();
        assert_eq!((kept, messages.count, messages.next), (vec![Some("2")], 1, QueueOffset(3)));
    }

    #[test]
    fn a_filter_that_cannot_be_used_is_refused_with_the_cause() {
        assert!(Filter::parse("CLASS", "x").unwrap_err().message.contains("CLASS"));
        assert!(Filter::parse("SQL92", "a >").unwrap_err().message.contains("character"));
        let refusal = Filter::parse("SQL92", "a > 1").unwrap().check_allowed(false).unwrap_err();
        assert!(refusal.message.contains("enablePropertyFilter"));
    }
}
