//! The error for a manifest that is refused.

/// Why a manifest cannot be run.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// It is not YAML, or a value has the wrong type.
    #[error(transparent)]
    Syntax(#[from] serde_yaml::Error),
    #[error("{field}: {problem}")]
    Field { field: String, problem: String },
}

pub(super) fn refuse(field: impl Into<String>, problem: impl Into<String>) -> ManifestError {
    ManifestError::Field { field: field.into(), problem: problem.into() }
}
