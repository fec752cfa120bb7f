//! The operator's questions to a master.

use std::sync::Arc;

use gantry_model::archive::ArchiveReport;
use gantry_model::drain::DrainBacklog;
use gantry_model::management::{Declarations, Inventory, Selection};

use super::positions::Positions;
use super::{Declared, drain, inventory};
use crate::role::{AppliedDirectives, ArchiveReporter, Role};
use crate::task::blocking;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Surveys {
    pub(crate) positions: Positions,
    pub(crate) applied: Arc<AppliedDirectives>,
    pub(crate) archive: ArchiveReporter,
    pub(crate) declared: Declared,
}

impl Surveys {
    pub async fn inventory(&self, selection: Selection) -> Result<Inventory> {
        self.as_master(move |surveys| inventory::survey(&surveys.positions, &selection)).await
    }

    pub async fn drain_backlog(&self) -> Result<DrainBacklog> {
        let backlog = self.as_master(|surveys| drain::survey(&surveys.positions, &surveys.applied)).await?;
        let backup = self.archive_report().backup;
        Ok(DrainBacklog { unarchived_bytes: backup.map_or(0, |backup| backup.unarchived_bytes), ..backlog })
    }

    pub fn note_declarations(&self, declarations: Declarations) {
        *self.declared.lock() = Arc::new(declarations);
    }

    /// Any member answers.
    pub fn archive_report(&self) -> ArchiveReport {
        self.archive.get()
    }

    /// Runs `look` on a thread that may wait for the disk. Its answer counts only if this member led throughout.
    async fn as_master<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Self) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        let term = || Some(self.positions.role_state.role()).filter(Role::is_master)?.leading;
        let (before, surveys) = (term().ok_or_else(Error::role_changed)?, self.clone());
        let seen = blocking(move || look(&surveys)).await?;
        if term() == Some(before) { Ok(seen) } else { Err(Error::role_changed()) }
    }
}
