//! Answers the operator's questions and edits.

use std::time::Duration;

use anyhow::Result;
use gantry_engine::session::{Actor, Principal};
use gantry_engine::users::UserFile;
use gantry_engine::{Api, Error};
use gantry_protocol::peer::{Instruction, Link};
use serde::Serialize;
use tokio::time::timeout;

const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// The handshake has shown that it knows the cluster's secret.
const OPERATOR: &Principal = &Principal::Server;

/// Answers one instruction at a time, until the operator goes.
pub async fn serve(mut link: Link, api: &Api) -> Result<()> {
    let (surveys, editor) = (api.surveys.open(OPERATOR)?, api.editor.open(OPERATOR)?);
    loop {
        let frame = timeout(IDLE_LIMIT, link.receiver.receive_frame()).await??;
        match Link::message(&frame) {
            Ok(Instruction::DrainBacklog) => answer(&mut link, surveys.drain_backlog().await).await?,
            Ok(Instruction::Inventory(selection)) => answer(&mut link, surveys.inventory(selection).await).await?,
            Ok(Instruction::Edit(edits)) => {
                let outcomes =
                    editor.edit_each(&Actor::internal("operator"), edits.into_iter().map(Into::into).collect()).await;
                answer(&mut link, outcomes.map(|each| Vec::from_iter(each.into_iter().map(in_words)))).await?;
            }
            Ok(Instruction::AclRevision) => answer(&mut link, api.users.open(OPERATOR).map(UserFile::revision)).await?,
            Ok(Instruction::ArchiveReport) => answer(&mut link, Ok(surveys.archive_report())).await?,
            Ok(Instruction::Declare(declarations)) => {
                surveys.note_declarations(declarations);
                answer(&mut link, Ok(())).await?
            }
            Err(error) => {
                answer::<()>(
                    &mut link,
                    Err(Error::invalid(format!("this broker may be older than the operator: {error}"))),
                )
                .await?
            }
        }
    }
}

async fn answer<T: Serialize>(link: &mut Link, outcome: gantry_engine::Result<T>) -> Result<()> {
    Ok(timeout(IDLE_LIMIT, link.send(&in_words(outcome))).await??)
}

fn in_words<T>(outcome: gantry_engine::Result<T>) -> Result<T, String> {
    outcome.map_err(|error| error.message)
}
