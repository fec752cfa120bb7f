//! What can be wrong with a configuration.

use std::fmt;

/// A configuration that cannot be used. It prints as one line that names the key and, if it came from a file, the line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    line: Option<usize>,
    message: String,
}

impl ConfigError {
    pub(crate) fn new(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    /// The line of the file at fault, counted from 1. An override has none.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The message without the line, for a reader who never saw the file.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for ConfigError {}
