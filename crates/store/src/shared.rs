//! The state behind a store's handles, and the locks that order their work.

use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};

use crate::Catalog;
use crate::image::Image;
use crate::index::KeyIndex;
use crate::log::Log;
use crate::marks::MarksFile;
use crate::pending::Agendas;
use crate::projector::{Projections, Projector};
use crate::queues::Queues;
use crate::space::Space;

/// Locks are taken in the order of the fields. Readers take only `cutting` and those after it, none of which is held
/// across I/O by anything but a cut.
pub(crate) struct Shared {
    pub root: PathBuf,
    /// Held by the maintenance while it works, and by a cut.
    pub upkeep: Mutex<Upkeep>,
    pub space: Space,
    /// Held while the index is built or searched. A look-up by key is the one read that takes it.
    pub index: Mutex<KeyIndex>,
    /// Held by the writer while it works. Whoever else holds it sees projections that match the log's end.
    pub projector: Mutex<Projector>,
    pub log: Log,
    /// Readers share it. A cut takes it whole, since it changes bytes that they may have mapped.
    pub cutting: RwLock<()>,
    pub catalog: RwLock<Catalog>,
    /// The pending entries.
    pub agendas: RwLock<Agendas>,
    pub queues: Queues,
    /// The first damage that a read has found in the log.
    pub damage: OnceLock<crate::Error>,
}

/// What the maintenance has saved, and a cut has to take back.
pub(crate) struct Upkeep {
    pub marks: MarksFile,
    /// Where recovery would begin its replay.
    pub replay_from: u64,
}

impl Shared {
    pub fn projections(&self) -> Projections<'_> {
        Projections { log: &self.log, catalog: &self.catalog, agendas: &self.agendas, queues: &self.queues }
    }

    /// The caller holds `projector`.
    pub fn image(&self) -> Image {
        let catalog = self.catalog.read().tables.clone();
        Image { catalog, queues: self.queues.images(), pending: self.agendas.read().clone() }
    }
}
