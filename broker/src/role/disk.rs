//! Tells the failover rules whether the disk still answers, and what has been set aside on it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gantry_failover::{Event, SetAside};
use gantry_store::diverged;
use tokio::time::sleep;

use super::Standing;
use crate::log::{Log, blocking};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The directory is read, since `gantry store diverged` removes tails from another process.
const TAILS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn watch_disk(root: PathBuf, log: Log, standing: Arc<Standing>) {
    let check = async {
        loop {
            standing.raise(Event::DiskCheckBegun);
            log.wait_for_disk().await;
            standing.raise(Event::DiskCheckEnded);
            sleep(CHECK_INTERVAL).await;
        }
    };
    let count_tails = async {
        let mut has_failed = false;
        loop {
            let root = root.clone();
            match blocking(move || diverged::list(&root)).await {
                Ok(tails) => standing.raise(Event::SetAside(SetAside {
                    tails: tails.len() as u64,
                    messages: tails.iter().map(|tail| tail.message_count).sum(),
                    newest_ms: tails.last().map_or(0, |tail| tail.time),
                })),
                Err(_) if has_failed => {}
                Err(error) => {
                    has_failed = true;
                    tracing::warn!(%error, "cannot count the tails that were set aside");
                }
            }
            sleep(TAILS_INTERVAL).await;
        }
    };
    tokio::join!(check, count_tails);
}
