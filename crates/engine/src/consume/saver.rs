//! Moves committed offsets to where they last: into the log on a master, into a file on a slave.

use std::sync::Arc;
use std::time::Duration;

use crate::log::{Appender, Log};
use crate::offsets::Commits;
use crate::role::RoleState;
use crate::task::{LastFailure, blocking};

/// Commits that arrive within this share one record.
const GATHERING: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

pub async fn save_forever(commits: Arc<Commits>, log: Log, role_state: Arc<RoleState>) {
    let (mut changed, mut role) = (commits.watch(), role_state.watch_role());
    let mut failure = LastFailure::default();
    loop {
        tokio::select! {
            _ = changed.changed() => {}
            _ = role.changed() => {}
            () = tokio::time::sleep(RETRY), if failure.is_failing() => {}
        }
        let saved = save(&commits, &log, &role_state).await;
        if let Some(error) = failure.if_new(&saved) {
            tracing::warn!(error, "cannot save consumer offsets, and will go on trying");
        }

        tokio::time::sleep(GATHERING).await;
    }
}

pub async fn save(commits: &Arc<Commits>, log: &Log, role_state: &RoleState) -> gantry_store::Result<()> {
    let (role, commits) = (role_state.role(), commits.clone());
    if log.call(Appender::log_commits).await?.is_some() && role.ready {
        blocking(move || commits.clear_file()).await
    } else if role.leading.is_none() {
        blocking(move || commits.save()).await
    } else {
        // A new master's file stays until its epoch record, which holds the same offsets, is confirmed.
        Ok(())
    }
}
