//! An answer that says no, and why.

use gantry_model::names::InvalidName;

use crate::code::response;

/// A response code other than success, with the remark that explains it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {code})")]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
}

impl Refusal {
    pub fn new(code: i32, remark: impl Into<String>) -> Self {
        Self { code, remark: remark.into() }
    }

    pub fn invalid(remark: impl Into<String>) -> Self {
        Self::new(response::INVALID_PARAMETER, remark)
    }

    /// Names the feature that the request belongs to, and what to use instead.
    pub fn not_supported(request_code: i32) -> Self {
        Self::new(response::NOT_SUPPORTED, crate::unsupported::explain(request_code))
    }
}

impl From<InvalidName> for Refusal {
    fn from(name: InvalidName) -> Self {
        Self::invalid(name.to_string())
    }
}
