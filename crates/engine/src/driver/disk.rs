//! Tells the failover rules whether the disk still answers, and what has been set aside on it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::{Event, SetAside};
use gantry_store::diverged;
use tokio::time::sleep;

use crate::log::Log;
use crate::role::RoleState;
use crate::task::{LastFailure, blocking};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The directory is read, since `gantry store diverged` removes tails from another process.
const TAILS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn watch_disk(root: PathBuf, log: Log, role_state: Arc<RoleState>) {
    let check = async {
        loop {
            role_state.raise(Event::DiskCheckBegun);
            log.wait_for_disk().await;
            role_state.raise(Event::DiskCheckEnded);
            sleep(CHECK_INTERVAL).await;
        }
    };
    let count_tails = async {
        let mut failure = LastFailure::default();
        loop {
            let root = root.clone();
            let tails = blocking(move || diverged::list(&root)).await;
            if let Some(error) = failure.if_new(&tails) {
                tracing::warn!(error, "cannot count the tails that were set aside");
            }
            if let Ok(tails) = tails {
                role_state.raise(Event::SetAside(SetAside {
                    tails: tails.len() as u64,
                    messages: tails.iter().map(|tail| tail.message_count).sum(),
                    newest_ms: tails.last().map_or(0, |tail| tail.time),
                }));
            }
            sleep(TAILS_INTERVAL).await;
        }
    };
    tokio::join!(check, count_tails);
}
