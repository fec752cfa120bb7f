//! A server's TLS settings.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_auth: ClientAuth,
}

/// Whether clients may do without TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Permissive,
    Enforcing,
}

/// Whether a client that uses TLS must show a certificate, and the file of the authorities that may have signed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Optional(PathBuf),
    Require(PathBuf),
}
