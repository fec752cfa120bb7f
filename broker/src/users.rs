//! The users in force, kept up to date with the ACL file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gantry_access::{AclFile, Users};
use gantry_config::BrokerConfig;
use gantry_model::tls::{ClientAuth, Mode, Settings};
use parking_lot::RwLock;

use crate::log::blocking;
use crate::role::Standing;

const RELOAD_EVERY: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 8 << 20;

/// Refuses a broker that would check who its clients are, and yet give its whole log to anybody who asks as a slave.
pub fn check_peer_port(config: &BrokerConfig) -> Result<()> {
    const EXPOSURE: &str = "anyone who can reach haListenPort can copy the log";
    let setting = match (&config.gantry_secret_file, &config.acl_file, &config.tls) {
        (Some(_), ..) => return Ok(()),
        (None, Some(_), _) => "aclEnable=true",
        (None, _, Some(Settings { mode: Mode::Enforcing, client_auth: ClientAuth::Require(_), .. })) => {
            "tls.server.need.client.auth=require"
        }
        _ => {
            tracing::warn!("gantrySecretFile is not set, so {EXPOSURE}");
            return Ok(());
        }
    };
    bail!(
        "{setting} needs the cluster's secret, without which {EXPOSURE}. Make one with `(umask 077; openssl rand \
         -hex 32 > secret)`, and set gantrySecretFile to a copy of it on every broker and name server"
    )
}

/// Empty on a broker without `aclEnable`.
#[derive(Clone)]
pub struct UserFile(Option<Arc<Watched>>);

struct Watched {
    path: PathBuf,
    /// With the text that they were read from.
    users: RwLock<(String, Arc<Users>)>,
}

impl UserFile {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let watched = Watched { path: path.to_owned(), users: RwLock::default() };
        watched.adopt(watched.read()?)?;
        Ok(Self(Some(Arc::new(watched))))
    }

    /// `None` if the broker is open to all.
    pub fn current(&self) -> Option<Arc<Users>> {
        Some(self.0.as_ref()?.users.read().1.clone())
    }

    pub fn revision(&self) -> Option<String> {
        self.current()?.revision.clone()
    }

    /// While the file is unusable, the last good one stays in force.
    pub async fn reload_forever(self, standing: Arc<Standing>) {
        let Some(watched) = self.0 else { return };
        let mut reported = None;
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let watched = watched.clone();
            let outcome = blocking(move || watched.reload()).await.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(true) => standing.have_requests_routed_again(),
                Err(error) if reported.as_ref() != Some(error) => tracing::warn!(error, "the users stay as they were"),
                _ => {}
            }
            reported = outcome.err();
        }
    }
}

impl Watched {
    /// Returns whether the file has changed.
    fn reload(&self) -> Result<bool> {
        let text = self.read()?;
        if text == self.users.read().0 {
            return Ok(false);
        }
        self.adopt(text).map(|()| true)
    }

    fn read(&self) -> Result<String> {
        let mut text = String::new();
        std::fs::File::open(&self.path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read the ACL file {}", self.path.display()))?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the ACL file {} is over 8 MiB", self.path.display());
        Ok(text)
    }

    fn adopt(&self, text: String) -> Result<()> {
        let path = self.path.display();
        let unusable = || format!("cannot use the ACL file {path}");
        let (file, warning) = AclFile::parse(&text).with_context(unusable)?;
        let users = Users::of(&file).with_context(unusable)?;
        warning.inspect(|warning| tracing::warn!("{path}: {warning}"));
        tracing::info!(users = users.count(), file = %path, "loaded the users");
        *self.users.write() = (text, Arc::new(users));
        Ok(())
    }
}
