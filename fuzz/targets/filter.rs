//! SQL92 selectors and tag expressions. The first line is the expression, and the rest a message's properties.
#![no_main]

use gantry_engine::groups::Filter;
use gantry_model::record::{Draft, properties, tag_code};
use gantry_sql::Selector;
use gantry_store::Messages;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (expression, values) = input.split_once('\n').unwrap_or((input, ""));
    check_tags(expression);
    match Selector::parse(expression) {
        Ok(selector) => check_selector(expression, &selector, values),
        Err(error) => assert!((1..=expression.chars().count() + 1).contains(&error.position())),
    }
});

fn check_tags(expression: &str) {
    let filter = Filter::parse("TAG", expression).unwrap();
    filter.check_allowed(false).unwrap();
    assert!(expression.split("||").map(str::trim).all(|tag| tag.is_empty() || filter.passes(tag_code(tag))));
}

fn check_selector(expression: &str, selector: &Selector, values: &str) {
    let properties = properties::join(["a", "b", "c", "TAGS"].into_iter().zip(values.split(' ')));
    let lookup = |name: &str| properties::iter(&properties).find(|(key, _)| *key == name).map(|(_, value)| value);
    let matches = selector.matches(lookup);
    if let Ok(negated) = Selector::parse(&format!("NOT ({expression}\n)")) {
        assert!(!(matches && negated.matches(lookup)));
    }

    let mut messages = Messages { count: 1, ..Messages::default() };
    let draft = Draft { properties: &properties, ..Draft::new("T", 0, b"", ([127, 0, 0, 1], 1).into()) };
    if draft.encode(&mut messages.bytes).is_ok() {
        Filter::parse("SQL92", expression).unwrap().retain_matching(&mut messages);
        assert_eq!(messages.count == 0, messages.bytes.is_empty());
    }
}
