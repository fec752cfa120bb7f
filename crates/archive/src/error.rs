//! Why an archive cannot be used, in words that hold no key and stay the same from one attempt to the next.

use gantry_model::archive::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

/// Each name is the reason of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    BadKeys,
    NoSuchBucket,
    Unreachable,
    NoArchive,
    /// Another cluster writes it, or did.
    ForeignArchive,
    /// The archive and the log no longer meet.
    Gap,
    ObjectMissing,
    ObjectDamaged,
    NewerFormat,
    OutsideArchive,
    TooFewGroups,
    /// A restored cluster cannot copy its source's history.
    SourceUnreadable,
    /// The member's own log or disk.
    StoreFailed,
}

impl Error {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self.reason, Reason::ObjectMissing | Reason::ObjectDamaged)
    }

    pub(crate) fn problem(&self) -> Problem {
        Problem { reason: format!("{:?}", self.reason), message: self.message.clone() }
    }
}

impl From<gantry_store::Error> for Error {
    fn from(error: gantry_store::Error) -> Self {
        Self::new(Reason::StoreFailed, error.to_string())
    }
}
