//! The users in force, kept up to date with the ACL file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gantry_access::audit::{self, Actor};
use gantry_access::{AclFile, Quota, Rule, User, Users};
use gantry_model::listing::{UserEntry, UserList, UserRule};
use parking_lot::RwLock;

use crate::role::RoleState;
use crate::session::Principal;
use crate::task::{LastFailure, blocking};

const RELOAD_EVERY: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 8 << 20;

/// Empty on a broker without `aclEnable`.
#[derive(Clone)]
pub struct UserFile(Option<Arc<Watched>>);

struct Watched {
    path: PathBuf,
    /// With the text that they were read from.
    users: RwLock<(String, Arc<Users>)>,
}

/// Shows an administrator all users, and any other user only itself.
#[derive(Clone)]
pub struct UserLister(pub(crate) UserFile);

impl UserLister {
    /// It grows with the users, so it is not for a thread that serves clients.
    pub fn list(&self, principal: &Principal) -> UserList {
        let (all, me) = (self.0.current(), principal.user());
        let is_admin = me.is_none_or(|user| user.is_admin());
        let is_shown = |user: &&Arc<User>| is_admin || me.is_some_and(|me| me.name() == user.name());
        let mut users: Vec<_> = all.iter().flat_map(|all| all.all()).filter(is_shown).map(|it| entry(it)).collect();
        users.sort_by(|one, other| one.name.cmp(&other.name));
        UserList { has_auth: all.is_some(), me: me.map(|user| user.name().to_string()), is_admin, users }
    }
}

fn entry(user: &User) -> UserEntry {
    let rule = |Rule { resource, actions, allows, is_default }| UserRule {
        resource,
        actions: actions.into_iter().map(Into::into).collect(),
        allows,
        is_default,
    };
    UserEntry {
        name: user.name().to_string(),
        is_admin: user.is_admin(),
        rules: user.rules().into_iter().map(rule).collect(),
        quotas: Quota::ALL.into_iter().filter_map(|it| Some((it.name().into(), user.quotas().get(it)?))).collect(),
    }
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
    pub(crate) async fn reload_forever(self, role_state: Arc<RoleState>) {
        let Some(watched) = self.0 else { return };
        let mut failure = LastFailure::default();
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let watched = watched.clone();
            let outcome = blocking(move || watched.reload()).await;
            if let Some(error) = failure.if_new(&outcome) {
                tracing::warn!(error, "the users stay as they were");
            }
            if outcome.unwrap_or(false) {
                role_state.have_requests_routed_again();
            }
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
        let (is_first, earlier) = {
            let (text, users) = &*self.users.read();
            (text.is_empty(), users.clone())
        };
        let users = earlier.followed_by(&file).with_context(unusable)?;
        warning.inspect(|warning| tracing::warn!("{path}: {warning}"));
        tracing::info!(users = users.count(), file = %path, "loaded the users");
        if !is_first {
            record_changes(&earlier, &users);
        }
        *self.users.write() = (text, Arc::new(users));
        Ok(())
    }
}

/// The file does not say who wrote it.
fn record_changes(earlier: &Users, users: &Users) {
    let by = Actor::internal("users file");
    for user in users.all() {
        let (name, admin) = (user.name(), user.is_admin());
        match earlier.get(name).map(|earlier| user.changes_since(earlier).join(",")) {
            None => audit::record(&by, "user.create", name, &format!("admin={admin}")),
            Some(changed) if changed.is_empty() => {}
            Some(changed) => audit::record(&by, "user.update", name, &format!("admin={admin} changed={changed}")),
        }
    }
    for user in earlier.all().filter(|user| users.get(user.name()).is_none()) {
        audit::record(&by, "user.delete", user.name(), "");
    }
}
