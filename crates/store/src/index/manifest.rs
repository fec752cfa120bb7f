//! `index.json`: which index files are durable, and how far into the log they reach.
//!
//! It lies outside `index/`, since Apache's broker takes everything in there for an index file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::IndexShape;
use super::file::Header;
use crate::error::Context;
use crate::{Error, Result, disk};

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub shape: IndexShape,
    /// The files hold the keys of every record below this log offset. Entries from there on do not count.
    pub position: u64,
    /// By name.
    pub files: BTreeMap<u64, Header>,
}

impl Manifest {
    /// `None` if it is missing or unreadable, since the log can stand in for it.
    pub fn load(root: &Path) -> Result<Option<Manifest>> {
        Ok(disk::read(&path(root))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn save(&self, root: &Path) -> Result<()> {
        let path = path(root);
        disk::replace(&path, &serde_json::to_vec(self).context("encode", &path)?)
    }

    pub fn remove(root: &Path) -> Result<()> {
        disk::remove(&path(root))
    }

    /// Durably takes back any claim beyond `position`, also on a full disk.
    pub fn lower_to(root: &Path, position: u64) -> Result<()> {
        let Some(manifest) = Manifest::load(root)?.filter(|saved| saved.position > position) else { return Ok(()) };
        match (Manifest { position, ..manifest }).save(root) {
            Err(Error::Full { .. }) => Manifest::remove(root),
            other => other,
        }
    }
}

fn path(root: &Path) -> PathBuf {
    root.join("index.json")
}
