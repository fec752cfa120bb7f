//! The connection over which one controller sends this member its assignments, and hears its reports.

use std::time::Duration;

use anyhow::Result;
use gantry_engine::role::{Controllers, RoleState};
use gantry_protocol::peer::{Link, LinkError};
use tokio::time::timeout;

/// A controller speaks several times a second. This only clears away the connections of those that are gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub async fn serve(link: Link, controllers: &Controllers, role_state: &RoleState) -> Result<(), LinkError> {
    let Link { mut sender, mut receiver } = link;
    let listen = async {
        loop {
            let assignment = timeout(SILENCE_LIMIT, receiver.receive()).await.map_err(std::io::Error::from)??;
            controllers.accept(assignment, role_state);
        }
    };
    let speak = async {
        let mut reports = controllers.watch_reports();
        loop {
            let report = *reports.borrow_and_update();
            if let Some(report) = report {
                sender.send(&report).await?;
            }
            reports.changed().await.map_err(|_| LinkError::Closed)?;
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = speak => ended,
    }
}
