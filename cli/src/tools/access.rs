//! The key and the TLS options with which a command gets into a cluster.

use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use gantry_protocol::code::response;
use gantry_protocol::tls::{ClientTls, Trust};
use gantry_protocol::{AccessKey, ClientError, Dialer};

/// Not an argument, which other users could see, and not known to the parser, which would show it in the help.
const SECRET_VARIABLE: &str = "GANTRY_SECRET_KEY";
const MAX_SECRET_BYTES: usize = 1024;
const HEADING: &str = "Access";

#[derive(Args)]
pub struct AccessArgs {
    /// Sign requests as this user, whose secret key is in GANTRY_SECRET_KEY or a file
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_ACCESS_KEY", hide_env_values = true)]
    #[arg(value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    access_key: Option<String>,
    /// Read the secret key from this file
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_SECRET_KEY_FILE", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
    /// Use TLS, and trust the servers that an authority in this PEM file has signed
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Also demand this name in every server's certificate
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Use TLS, and trust any server
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_TLS_INSECURE")]
    #[arg(value_parser = BoolishValueParser::new())]
    tls_insecure: bool,
    /// Present this client certificate
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, global = true, help_heading = HEADING, env = "GANTRY_TLS_KEY", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    pub fn dialer(&self) -> Result<Dialer> {
        Ok(Dialer { key: self.key()?, tls: self.tls()? })
    }

    fn key(&self) -> Result<Option<AccessKey>> {
        let secret = match (&self.secret_key_file, env::var(SECRET_VARIABLE)) {
            (Some(file), _) => Some(read_secret(file)?),
            (None, Err(VarError::NotUnicode(_))) => bail!("{SECRET_VARIABLE} is not UTF-8"),
            (None, variable) => variable.ok().filter(|secret| !secret.is_empty()),
        };
        match (&self.access_key, secret) {
            (Some(id), Some(secret)) => Ok(Some(AccessKey::new(id, &secret))),
            (Some(_), None) => bail!("--access-key needs its secret key, in {SECRET_VARIABLE} or --secret-key-file"),
            (None, Some(_)) => bail!("a secret key needs its user, in --access-key or GANTRY_ACCESS_KEY"),
            (None, None) => Ok(None),
        }
    }

    fn tls(&self) -> Result<Option<ClientTls>> {
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "--tls-cert and --tls-key go together");
        ensure!(self.tls_ca.is_some() || self.tls_server_name.is_none(), "--tls-server-name needs --tls-ca");
        let identity = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let trust = match (&self.tls_ca, self.tls_insecure) {
            (Some(_), true) => bail!("--tls-ca checks servers and --tls-insecure does not; give only one"),
            (Some(file), false) => Trust::Authority { file: file.clone(), name: self.tls_server_name.clone() },
            (None, true) => Trust::Anyone,
            (None, false) if identity.is_some() => bail!("--tls-cert needs --tls-ca or --tls-insecure"),
            (None, false) => return Ok(None),
        };
        Ok(Some(ClientTls::new(trust, identity)?))
    }
}

/// No error names the path, since somebody will put the key itself there.
fn read_secret(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(2 * MAX_SECRET_BYTES as u64).read_to_end(&mut bytes));
    read.context("cannot read --secret-key-file")?;
    let secret = str::from_utf8(&bytes).ok().map(|text| text.trim_end_matches(['\r', '\n']));
    let secret = secret.filter(|secret| (1..=MAX_SECRET_BYTES).contains(&secret.len()) && !secret.contains('\n'));
    secret
        .map(str::to_owned)
        .with_context(|| format!("--secret-key-file must hold one line of 1 to {MAX_SECRET_BYTES} bytes"))
}

pub fn is_denial(error: &ClientError) -> bool {
    error.code() == Some(response::NO_PERMISSION)
}

/// `None` if the request was denied, for what a command can do without.
pub fn if_allowed<T>(outcome: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match outcome {
        Err(error) if is_denial(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Adds what to do about a denial.
pub fn with_hint(error: anyhow::Error) -> anyhow::Error {
    let denial = error.chain().filter_map(|cause| cause.downcast_ref()).find(|cause| is_denial(cause));
    match denial.and_then(|denial| hint(&denial.to_string())) {
        Some(hint) => anyhow!("{}; {hint}", crate::output::error_line(&error)),
        None => error,
    }
}

/// One code stands for every denial, even for a topic that is closed to sends, so only the words tell them apart.
fn hint(remark: &str) -> Option<&'static str> {
    const CHECK_KEY: &str = "check --access-key and the secret key";
    const HINTS: [(&str, &str); 7] = [
        (" lacks the ", "give the user that right, or use another key"),
        ("another secret key", CHECK_KEY),
        ("AccessKey", "give one with --access-key, and its secret key in GANTRY_SECRET_KEY or --secret-key-file"),
        ("client certificate", "give one with --tls-cert and --tls-key"),
        ("has no certificate", "check that the cluster has TLS, or leave out --tls-ca and --tls-insecure"),
        ("only TLS", "give its authority with --tls-ca, or use --tls-insecure"),
        // Apache's words.
        ("signature", CHECK_KEY),
    ];
    HINTS.iter().find(|(words, _)| remark.contains(words)).map(|(_, hint)| *hint)
}
