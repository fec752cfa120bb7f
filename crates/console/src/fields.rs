//! The fields of a path, a query or a form, and their conversion to what a view or an action takes.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};

#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl FromIterator<(String, String)> for Fields {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Fields {
    /// An empty field counts as absent, and a browser's line endings become the ones that were typed.
    pub fn decode(encoded: &[u8]) -> Self {
        let pairs: Vec<(String, String)> = serde_html_form::from_bytes(encoded).unwrap_or_default();
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name, value.replace("\r\n", "\n"))).collect()
    }

    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.0.retain(|(name, _)| other.get(name).is_none());
        self.0.extend_from_slice(&other.0);
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let encoded = serde_html_form::to_string(&self.0).map_err(Failure::invalid)?;
        let fields = serde_html_form::Deserializer::from_bytes(encoded.as_bytes());
        serde_path_to_error::deserialize(fields).map_err(Failure::invalid)
    }

    /// These fields together with those of a JSON object, which may be left out.
    pub fn parse_with_json<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii();
        let object = if json.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(json) };
        let mut object = object.map_err(|error| Failure::invalid(format!("the body is not a JSON object: {error}")))?;
        object.extend(self.iter().map(|(name, value)| (name.to_owned(), value.into())));
        serde_path_to_error::deserialize(Value::Object(object)).map_err(Failure::invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Input {
        topic: String,
        queues: Option<u32>,
        #[serde(default)]
        ids: Vec<String>,
    }

    #[test]
    fn a_form_and_json_say_the_same_and_the_path_has_the_last_word() {
        let path = Fields::decode(b"topic=Orders");
        let expected = Input { topic: "Orders".into(), queues: None, ids: vec!["a\nb".into(), "c".into()] };
        let form = Fields::decode(b"ids=a%0D%0Ab&topic=Other&queues=&ids=c").overridden_by(&path);
        assert_eq!(form.parse::<Input>().unwrap(), expected);
        let json = "\u{feff}{\"topic\": \"Other\", \"ids\": [\"a\\nb\", \"c\"]}\r\n";
        assert_eq!(path.parse_with_json::<Input>(json.as_bytes()).unwrap(), expected);
    }

    #[test]
    fn a_bad_value_is_named() {
        let failure = Fields::decode(b"topic=a&queues=many").parse::<Input>().unwrap_err();
        assert!(failure.error.starts_with("queues: "), "{failure:?}");
    }
}
