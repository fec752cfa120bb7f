//! What selectors match, and what is refused.

use gantry_sql::{MAX_DEPTH, MAX_LENGTH, Selector};

fn property(name: &str) -> Option<&'static str> {
    let known = [
        ("TAGS", "TagA"),
        ("n", "3"),
        ("ten", "10"),
        ("price", "10.5"),
        ("big", "9999999999"),
        ("flag", "True"),
        ("owner", "O'Neil é"),
    ];
    known.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
}

fn matches(text: &str) -> bool {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).matches(property)
}

#[track_caller]
fn check(passing: &[&str], failing: &[&str]) {
    for text in passing {
        assert!(matches(text), "{text} should match");
    }
    for text in failing {
        assert!(!matches(text), "{text} should not match");
    }
}

#[test]
fn properties_compare_as_numbers() {
    check(
        &["n = 3", "3 = n", "n <> 4", "n > -1", "n >= 3L", "n < .5e1", "n <= 3.", "n < ten", "big > 5000000000"],
        &["n = 4", "n > 3", "n < 3", "n = '03'", "ten < n"],
    );
    check(
        &["n BETWEEN 3 AND 3", "n not between 4 and 9", "price BETWEEN 10.0 AND 11.0 AND n = 3"],
        &["n BETWEEN 4 AND 9", "n NOT BETWEEN 0 AND 3"],
    );
}

#[test]
fn text_is_compared_and_searched_with_its_case() {
    check(
        &["TAGS IN ('TagA', 'TagB')", "TAGS NOT IN ('taga')", "owner = 'O''Neil é'", "flag = TRUE"],
        &["tags = 'TagA'", "TAGS = 'taga'", "flag = 'true'", "flag"],
    );
    check(
        &["TAGS CONTAINS 'ag'", "TAGS STARTSWITH 'Ta'", "TAGS ENDSWITH 'gA'", "TAGS NOT STARTSWITH 'ag'"],
        &["TAGS NOT CONTAINS 'ag'", "TAGS ENDSWITH 'Ta'", "TAGS CONTAINS ''", "absent NOT CONTAINS 'x'"],
    );
}

#[test]
fn a_missing_property_is_unknown_and_so_is_its_negation() {
    check(
        &["absent IS NULL", "n IS NOT NULL", "absent = 1 OR n = 3", "NOT (absent = 1 AND n = 4)"],
        &["absent = 1", "absent <> 1", "NOT (absent > 1)", "absent NOT IN ('x')", "NOT (absent = 1 OR n = 4)"],
    );
}

#[test]
fn a_property_that_is_not_of_the_numbers_type_fails_the_selector_once_reached() {
    check(
        &["n = 3 OR TAGS > 1", "price > 10.0", "big > 1.0"],
        &["TAGS > 1 OR n = 3", "NOT (TAGS = 1)", "price > 10", "big > 1"],
    );
}

#[test]
fn and_binds_tighter_than_or_and_comments_are_skipped() {
    check(&["n = 3 OR n = 4 AND n = 5", "n /* or */ = 3 -- AND n = 4\n"], &["(n = 3 OR n = 4) AND n = 5"]);
}

#[test]
fn an_error_says_where_and_what() {
    for (text, position, problem) in [
        ("", 1, "the filter ends"),
        ("a = 'é' AND b != 1", 15, "write <>"),
        ("a LIKE 'x%'", 3, "no LIKE"),
        ("a = 1 b = 2", 7, "found b"),
        ("a = 'it''s", 5, "no closing quote"),
        ("a > 'x'", 5, "only numbers"),
        ("a = NULL", 5, "IS NULL"),
        ("a IN (1)", 7, "single quotes"),
        ("a BETWEEN 2 AND 1", 11, "lower bound"),
        ("(a = 1", 7, "expected )"),
        ("a = 1 AND 2", 11, "expected a condition"),
        ("a = 99999999999999999999", 5, "too large"),
    ] {
        let error = Selector::parse(text).unwrap_err();
        assert_eq!(error.position(), position, "{text}: {error}");
        assert!(error.to_string().contains(problem), "{text}: {error}");
    }
}

#[test]
fn depth_and_length_are_bounded_but_long_runs_are_fine() {
    assert!(matches(&format!("{}n = 3{}", "(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH))));
    assert!(matches(&format!("{}n = 3", "n = 4 OR ".repeat(5000))));
    for unit in ["(", "NOT ", "+", "a = ", "(a OR "] {
        let error = Selector::parse(&format!("{}a", unit.repeat(10_000))).unwrap_err();
        assert!(error.to_string().contains("levels deep"), "{unit}: {error}");
    }
    let error = Selector::parse(&"€".repeat(MAX_LENGTH)).unwrap_err();
    assert!(error.to_string().contains("bytes long"), "{error}");
}

#[test]
fn any_text_is_refused_in_range_or_never_matches_together_with_its_negation() {
    let pieces = "n price absent TAGS 3 1.5 1e - + ( ) , = <> < >= ' 'x' é /* */ NOT AND OR IN IS NULL TRUE BETWEEN";
    let pieces: Vec<_> = pieces.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(92);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let words: Vec<_> = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let text = words.join(" ");
        match Selector::parse(&text) {
            Ok(selector) => {
                parsed += 1;
                assert!(!(selector.matches(property) && matches(&format!("NOT ({text})"))), "{text}");
            }
            Err(error) => assert!((1..=text.chars().count() + 1).contains(&error.position()), "{text}: {error}"),
        }
    }
    assert!(parsed > 100);
}
