//! The SQL92 subset that consumers filter messages with.
//!
//! ```
//! let selector = gantry_sql::Selector::parse("region IN ('eu', 'us') AND amount > 100")?;
//! assert!(selector.matches(|name| match name {
//!     "region" => Some("eu"),
//!     "amount" => Some("250"),
//!     _ => None,
//! }));
//! # Ok::<(), gantry_sql::ParseError>(())
//! ```
//!
//! A selector picks the same messages as on Apache's broker, oddities included. It is stricter in
//! one way: Apache ignores text after a complete expression, so that `a LIKE 'x'` means `a`.

mod condition;
mod parser;
mod tokens;
mod value;

use condition::Condition;

/// The longest selector, in bytes.
pub const MAX_LENGTH: usize = 64 * 1024;

/// How far parentheses and operators may nest. A run of `AND` or `OR` is one level.
pub const MAX_DEPTH: usize = 64;

/// A parsed filter expression.
#[derive(Debug, Clone)]
pub struct Selector(Condition);

impl Selector {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        parser::parse(text).map(Self).map_err(|mistake| ParseError {
            position: text[..mistake.at].chars().count() + 1,
            problem: mistake.problem,
        })
    }

    /// Whether a message with these properties passes. It does not if the result is unknown, or if
    /// a property that is compared with a number is not one.
    pub fn matches<'a>(&self, property: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.test(&property) == Ok(Some(true))
    }
}

/// Why a text is not a selector.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at character {position}: {problem}")]
pub struct ParseError {
    position: usize,
    problem: String,
}

impl ParseError {
    /// The character where the problem starts, counted from 1.
    pub fn position(&self) -> usize {
        self.position
    }
}

/// A problem at a byte offset.
struct SyntaxError {
    at: usize,
    problem: String,
}

fn mistake<T>(at: usize, problem: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError { at, problem: problem.into() })
}
