//! A place in each of a topic's queues, which a link can carry to the next page.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

/// Its text is such as `broker-a:0-12.1-5,broker-b:3-7`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor(BTreeMap<String, BTreeMap<u32, u64>>);

impl Cursor {
    /// 0 in a queue that it does not name.
    pub(crate) fn get(&self, broker: &str, queue_id: u32) -> u64 {
        self.0.get(broker).and_then(|queues| queues.get(&queue_id)).copied().unwrap_or(0)
    }

    pub(crate) fn set(&mut self, broker: &str, queue_id: u32, offset: u64) {
        if offset > 0 || self.get(broker, queue_id) > 0 {
            self.0.entry(broker.into()).or_default().insert(queue_id, offset);
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(broker, queues): (&String, &BTreeMap<u32, u64>)| {
            format!("{broker}:{}", Vec::from_iter(queues.iter().map(|(id, at)| format!("{id}-{at}"))).join("."))
        };
        // An empty text would be taken for no cursor.
        let text = Vec::from_iter(self.0.iter().map(part)).join(",");
        formatter.write_str(if text.is_empty() { "0" } else { &text })
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = |place: &str| place.split_once('-').and_then(|(id, at)| id.parse().ok().zip(at.parse().ok()));
        let part = |part: &str| {
            let (broker, queues) = part.rsplit_once(':')?;
            Some((broker.to_owned(), queues.split('.').map(place).collect::<Option<_>>()?))
        };
        let parts = text.split(',').filter(|_| text != "0").map(part).collect::<Option<_>>();
        parts.map(Self).ok_or_else(|| "expected a cursor from an earlier page".into())
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl JsonSchema for Cursor {
    fn schema_name() -> Cow<'static, str> {
        "Cursor".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back_and_other_text_is_refused() {
        for text in ["0", "broker-a:0-12.1-5,broker-b:3-7"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
        for text in ["", "a", "a:", "a:1", "a:1--2", "a:0-1,"] {
            assert!(text.parse::<Cursor>().is_err(), "{text}");
        }
    }
}
