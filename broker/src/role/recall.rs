//! `assignment.json`: the last assignment, by which a restarted slave finds its master when no pilot runs (rule 14).

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use gantry_failover::{Assignment, GroupView};
use tokio::time::sleep;

use super::{Pilots, Standing};
use crate::log::blocking;

/// A pilot that runs usually speaks sooner, and knows better.
const PILOT_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);

pub async fn remember_assignments(root: PathBuf, pilots: Arc<Pilots>, standing: Arc<Standing>) {
    let path = root.join("assignment.json");
    if !pilots.wait_until(PILOT_PATIENCE, || pilots.assignment().is_some()).await {
        let path = path.clone();
        if let Some(assignment) = blocking(move || serde_json::from_slice(&fs::read(path).ok()?).ok()).await {
            pilots.recall(assignment, &standing);
        }
    }
    let (mut assignments, mut saved) = (pilots.watch_assignment(), None);
    loop {
        // What a pilot saw of the group would be out of date in the next run.
        let lasting =
            |it: &Assignment| Assignment { view: GroupView::default(), address_points_at: None, ..it.clone() };
        let latest = assignments.borrow_and_update().as_deref().map(lasting);
        if let Some(latest) = latest.filter(|latest| saved.as_ref() != Some(latest)) {
            let path = path.clone();
            match blocking(move || save(&path, &latest).map(|()| latest)).await {
                Ok(latest) => saved = Some(latest),
                Err(error) => {
                    tracing::debug!(%error, "cannot save the assignment");
                    sleep(RETRY).await;
                    continue;
                }
            }
        }
        if assignments.changed().await.is_err() {
            return;
        }
    }
}

/// Without a sync, which would compete with an election's own. A slave that loses the file waits for a pilot.
fn save(path: &Path, assignment: &Assignment) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    fs::write(&draft, serde_json::to_vec(assignment)?)?;
    fs::rename(draft, path)
}
