//! Reads values as loosely as Apache's broker does, since clients rely on that: numbers and booleans as text, text as
//! a number, and enums by name or by position.
//!
//! [`Lenient`] wraps a JSON parser, so it serves every body without any type asking for it.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The name that `text` stands for, if `key` is one of RocketMQ's enums and `text` a position in it. Otherwise `text`.
#[inline]
pub(crate) fn enum_name<'a>(key: &str, text: &'a str) -> &'a str {
    let names: &[&str] = match key {
        "consumeType" => &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"],
        "messageModel" => &["BROADCASTING", "CLUSTERING"],
        "consumeFromWhere" => &[
            "CONSUME_FROM_LAST_OFFSET",
            "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
            "CONSUME_FROM_MIN_OFFSET",
            "CONSUME_FROM_MAX_OFFSET",
            "CONSUME_FROM_FIRST_OFFSET",
            "CONSUME_FROM_TIMESTAMP",
        ],
        "topicFilterType" => &["SINGLE_TAG", "MULTI_TAG"],
        "boundaryType" => &["LOWER", "UPPER"],
        "language" => &crate::Language::NAMES,
        _ => return text,
    };
    text.parse().ok().and_then(|position: usize| names.get(position).copied()).unwrap_or(text)
}

/// The C++ client writes booleans as `1` and `0`.
#[inline]
pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text {
        "false" | "0" => Some(false),
        "true" | "1" => Some(true),
        _ => text.to_ascii_lowercase().parse().ok(),
    }
}

pub(crate) fn from_json<'de, T: Deserialize<'de>>(json: &'de [u8]) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let value = T::deserialize(Lenient { inner: &mut parser, key: "" })?;
    parser.end().map(|()| value)
}

/// A parser, or a seed or list that is about to use one, with the name of the field that it reads.
struct Lenient<'k, T> {
    inner: T,
    key: &'k str,
}

/// What the type that is being read has asked for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Number,
    Boolean,
    Text,
    Struct,
    Container,
}

/// Converts what the JSON has into what `visitor` wants.
struct Converter<'k, V> {
    visitor: V,
    wanted: Wanted,
    key: &'k str,
}

macro_rules! converted {
    ($wanted:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.inner.deserialize_any(Converter { visitor, wanted: Wanted::$wanted, key: self.key })
        }
    )*};
}

macro_rules! entered {
    ($wanted:ident: $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* Converter { visitor, wanted: Wanted::$wanted, key: self.key })
        }
    )*};
}

macro_rules! unchanged {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<'_, D> {
    type Error = D::Error;

    converted!(Number: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_f32 deserialize_f64);
    converted!(Number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    converted!(Boolean: deserialize_bool);
    converted!(Text: deserialize_str deserialize_string);
    entered!(Struct: deserialize_struct(name: &'static str, fields: &'static [&'static str]));
    entered!(Container: deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(length: usize));
    entered!(Container: deserialize_newtype_struct(name: &'static str));
    entered!(Container: deserialize_tuple_struct(name: &'static str, length: usize));
    unchanged!(deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_char());
    unchanged!(deserialize_bytes() deserialize_byte_buf() deserialize_i128() deserialize_u128());
    unchanged!(deserialize_unit() deserialize_unit_struct(name: &'static str));
    unchanged!(deserialize_enum(name: &'static str, variants: &'static [&'static str]));
}

impl<'de, V: Visitor<'de>> Converter<'_, V> {
    fn scalar<E: Error>(self, text: &str) -> Result<V::Value, E> {
        let Self { visitor, wanted, key } = self;
        match wanted {
            Wanted::Text => return visitor.visit_str(enum_name(key, text)),
            Wanted::Boolean => {
                if let Some(value) = boolean(text) {
                    return visitor.visit_bool(value);
                }
            }
            Wanted::Number => match (text.parse(), text.parse(), text.parse::<f64>()) {
                (Ok(number), ..) => return visitor.visit_u64(number),
                (_, Ok(number), _) => return visitor.visit_i64(number),
                (.., Ok(number)) if number.is_finite() => return visitor.visit_f64(number),
                _ => {}
            },
            Wanted::Struct | Wanted::Container => {}
        }
        visitor.visit_str(text)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) is $wanted:ident,)*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<V::Value, E> {
            if self.wanted == Wanted::$wanted { self.visitor.$method(value) } else { self.scalar(&value.to_string()) }
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Converter<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.visitor.expecting(formatter)
    }

    scalars! {
        visit_bool(bool) is Boolean,
        visit_i64(i64) is Number,
        visit_u64(u64) is Number,
        visit_f64(f64) is Number,
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        self.scalar(text)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        if self.wanted == Wanted::Text { self.visitor.visit_str("") } else { self.visitor.visit_unit() }
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.visitor.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.visitor.visit_some(Lenient { inner, key: self.key })
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.visitor.visit_newtype_struct(Lenient { inner, key: self.key })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_seq(Lenient { inner, key: self.key })
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_map(Entries { inner, is_struct: self.wanted == Wanted::Struct, key: Cow::Borrowed("") })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Lenient { inner, key: self.key })
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Lenient<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, inner: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(Lenient { inner, key: self.key })
    }
}

/// An object's entries. Only a struct's keys are names of fields; a map's are data.
struct Entries<'de, A> {
    inner: A,
    is_struct: bool,
    key: Cow<'de, str>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'de, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        if !self.is_struct {
            return self.inner.next_key_seed(seed);
        }
        let Some(Key(key)) = self.inner.next_key::<Key<'de>>()? else { return Ok(None) };
        self.key = key;
        seed.deserialize(StrDeserializer::<A::Error>::new(&self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, inner: S) -> Result<S::Value, A::Error> {
        let key: &str = &self.key;
        let value = self.inner.next_value_seed(Lenient { inner, key });
        value.map_err(|error| if key.is_empty() { error } else { A::Error::custom(format!("{key:.40}: {error}")) })
    }
}

#[cfg(test)]
mod tests {
    use bytes::{BufMut, BytesMut};
    use serde_json::{Value, json};

    use crate::body::{Consumer, GroupConfig, Heartbeat, NewOffsets, Subscription, TopicConfig, TopicTable};
    use crate::fastjson::{from_slice, to_vec};
    use crate::header::{PutTopic, SendMessage};
    use crate::{Frame, Language};

    fn frame(header: Value) -> Frame {
        let (header, mut wire) = (format!("{header}\n"), BytesMut::new());
        wire.put_u32(4 + header.len() as u32);
        wire.put_u32(header.len() as u32);
        wire.put_slice(header.as_bytes());
        Frame::decode(wire.freeze()).unwrap()
    }

    #[test]
    fn a_heartbeat_in_the_cpp_clients_shape_is_read() {
        let body = br#"{"clientID":17,"consumerDataSet":[{"consumeFromWhere":0,"consumeType":1,"groupName":"1",
            "messageModel":"1","subscriptionDataSet":[{"subString":"*","subVersion":"1766620800000","topic":"t"}]}]}"#;
        let heartbeat: Heartbeat = from_slice(body).unwrap();
        let subscription = Subscription {
            sub_version: 1_766_620_800_000,
            expression_type: String::new(),
            ..Subscription::tags("t", "*")
        };
        assert_eq!(heartbeat.client_id, "17");
        assert_eq!(heartbeat.consumer_data_set, [Consumer::new("1", vec![subscription])]);

        let other: Consumer = from_slice(br#"{"consumeFromWhere":5,"consumeType":0,"messageModel":0}"#).unwrap();
        assert!(other.broadcasts());
        assert_eq!((&*other.consume_type, &*other.consume_from_where), ("CONSUME_ACTIVELY", "CONSUME_FROM_TIMESTAMP"));
    }

    #[test]
    fn any_number_or_boolean_of_any_body_may_be_text() {
        fn quoted(value: Value) -> Value {
            match value {
                Value::Object(map) => map.into_iter().map(|(key, value)| (key, quoted(value))).collect(),
                Value::Number(_) | Value::Bool(_) => value.to_string().into(),
                other => other,
            }
        }
        let group = GroupConfig { retry_max_times: -1, broker_id: u64::MAX, ..GroupConfig::new("g") };
        assert_eq!(from_slice::<GroupConfig>(&to_vec(&quoted(json!(group)))).unwrap(), group);
        let mut topic = TopicConfig::new("t", 3);
        topic.attributes.insert("messageModel".into(), "1".into());
        let table = TopicTable { topic_config_table: [("t".into(), topic)].into(), ..TopicTable::default() };
        assert_eq!(from_slice::<TopicTable>(&to_vec(&quoted(json!(table)))).unwrap(), table);

        let offsets: NewOffsets = from_slice(br#"{"offsetTable":{{"queueId":"3"}:"42"}}"#).unwrap();
        assert_eq!(offsets.offset_table.0.iter().map(|(queue, at)| (queue.queue_id, *at)).next(), Some((3, 42)));
    }

    #[test]
    fn a_value_that_means_nothing_is_refused_with_its_field() {
        for (field, value) in
            [("perm", json!("rw")), ("perm", json!("-1")), ("perm", json!("1.5")), ("order", json!(2))]
        {
            let error = from_slice::<TopicConfig>(&to_vec(&json!({field: value}))).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{field}: invalid ")), "{error}");
        }
    }

    #[test]
    fn a_header_is_read_by_the_same_rules() {
        let fields = json!({"topic": "t", "queueId": 1, "sysFlag": 0, "bornTimestamp": "5", "flag": 0, "batch": "1"});
        let send = frame(json!({"code": "10", "language": 1, "version": "63", "opaque": "7", "extFields": fields}));
        assert_eq!((send.code, send.language, send.version, send.opaque), (10, Language(1), 63, 7));
        assert!(SendMessage::read(&send).unwrap().batch);

        let fields = json!({"topic": "0", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "topicFilterType": 1,
            "order": "True"});
        let put: PutTopic = frame(json!({"code": 17, "extFields": fields})).header().unwrap();
        assert_eq!((&*put.topic, put.filter_type.as_deref(), put.order), ("0", Some("MULTI_TAG"), Some(true)));
    }
}
