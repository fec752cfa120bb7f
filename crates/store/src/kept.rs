//! `kept-offsets.json`: what consumers committed to a slave while their group had no master (rule 9).

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::space::reserve;
use crate::{Error, Result, disk};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptOffset {
    pub group: Arc<str>,
    pub topic: Arc<str>,
    pub queue: u32,
    pub offset: u64,
    /// Where the slave's log ended when the commit came. See [`Catalog::supersedes`](crate::Catalog::supersedes).
    pub at: u64,
}

/// The file of kept offsets. Both calls wait for the disk.
#[derive(Debug)]
pub struct KeptOffsets {
    path: PathBuf,
}

impl KeptOffsets {
    pub(crate) fn new(root: &Path) -> KeptOffsets {
        KeptOffsets { path: root.join("kept-offsets.json") }
    }

    pub fn load(&self) -> Result<Vec<KeptOffset>> {
        let Some(bytes) = disk::read(&self.path)? else { return Ok(Vec::new()) };
        serde_json::from_slice(&bytes).map_err(|error| Error::corrupt(&self.path, 0, error))
    }

    /// Durably replaces the whole list.
    pub fn save(&mut self, offsets: &[KeptOffset]) -> Result<()> {
        if offsets.is_empty() {
            return disk::remove(&self.path);
        }
        let json = serde_json::to_vec(offsets).context("encode", &self.path)?;
        reserve::draw_on(self.path.parent().expect("the file is in the root"), || disk::replace(&self.path, &json))
    }
}
