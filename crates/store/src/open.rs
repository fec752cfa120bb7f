//! Opens a store: locks it, recovers it, and hands out its parts.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::error::Context;
use crate::identity::Card;
use crate::image::Snapshot;
use crate::import;
use crate::import::inherited::Inherited;
use crate::index::KeyIndex;
use crate::log::{Layout, Log, failed_sync};
use crate::marks::{self, MarksFile};
use crate::peer_repair::damage;
use crate::queues::Queues;
use crate::replay::replay;
use crate::shared::{Shared, Upkeep};
use crate::space::{self, Space};
use crate::{Error, Flusher, Identity, KeptOffsets, Maintenance, Options, Reader, Result, Writer, disk, sys};

/// Exists from open to a clean close.
pub(crate) const ABORT_FILE: &str = "abort";

/// The parts of an open store, each meant for a thread or task of its own.
#[non_exhaustive]
pub struct Store {
    pub writer: Writer,
    pub reader: Reader,
    pub flusher: Flusher,
    pub maintenance: Maintenance,
    pub identity: Identity,
    pub kept_offsets: KeptOffsets,
}

/// Opens a store, or creates it. Afterwards everything up to the log's end is durable.
pub fn open(options: Options) -> Result<Store> {
    options.check()?;
    disk::create_dir(&options.root)?;
    let lock = lock(&options.root)?;
    open_locked(options, lock)
}

pub(crate) fn open_locked(options: Options, lock: File) -> Result<Store> {
    let root = &options.root;
    let log_dir = options.commit_log_dir.clone().unwrap_or_else(|| root.join("commitlog"));
    let import = import::prepare(&options, &log_dir)?;
    if import.is_none() {
        space::inodes::recover_kept(root)?;
    }
    let last = load_or_create_card(&options, &log_dir)?;
    let inherited = Inherited::new(root, last.inherited_until);
    disk::create_dir(&log_dir)?;
    let layout = Layout { dir: log_dir, file_size: last.log_file_size, inherited };
    space::finish_deletion(root, &layout)?;
    damage::admit(root, &layout)?;

    let shared = Shared {
        root: root.clone(),
        upkeep: Mutex::new(Upkeep { marks: MarksFile::open(root)?, replay_from: 0 }),
        space: Space::new(root),
        index: Mutex::new(KeyIndex::new(root, options.index)),
        projector: Mutex::default(),
        log: Log::new(root, layout.clone()),
        damage: Default::default(),
        cutting: RwLock::default(),
        catalog: RwLock::default(),
        agendas: RwLock::default(),
        queues: Queues::new(root, options.queue_file_size),
    };
    let identity = recover(&shared, &options, last).map_err(|error| damage::explain(root, &layout, error))?;

    let confirmed = shared.upkeep.lock().marks.saved().confirmed;
    let shared = Arc::new(shared);
    let mut store = Store {
        writer: Writer::new(shared.clone(), identity.clone(), options.store_host),
        reader: Reader::new(shared.clone(), confirmed),
        flusher: Flusher::new(shared.clone()),
        maintenance: Maintenance::new(shared, lock),
        identity,
        kept_offsets: KeptOffsets::new(root),
    };
    if let Some(plan) = import {
        import::finish(plan, root, &mut store)?;
    }
    Ok(store)
}

pub(crate) fn lock(root: &Path) -> Result<File> {
    let path = root.join("lock");
    let mut file = disk::open_or_create(&path)?;
    if !sys::try_lock(&file).context("lock", &path)? {
        return Err(Error::Locked { path: root.into() });
    }
    file.write_all(b"lock").context("write", &path)?;
    Ok(file)
}

/// The card of the last run, with the file size that applies now.
fn load_or_create_card(options: &Options, log_dir: &Path) -> Result<Card> {
    let root = &options.root;
    let was_flushed = marks::load(root)?.is_some_and(|marks| marks.flushed > 0);
    let has_log = was_flushed || !disk::list_numbered(log_dir)?.is_empty();
    let saved = Card::load(root)?;
    let mut card = match &saved {
        Some(card) => card.clone(),
        None if has_log || root.join("config/topics.json").exists() => {
            return Err(Error::Foreign { path: root.clone() });
        }
        None => Card::new(root, options.log_file_size, options.flush_mode)?,
    };
    if !has_log {
        (card.log_file_size, card.inherited_until) = (space::fit_file_size(log_dir, options.log_file_size)?, 0);
    }
    if saved.as_ref() != Some(&card) {
        card.save(root)?;
    }
    Ok(card)
}

/// Finds the log's end, and brings everything else into line with it.
///
/// The order matters: a crash at any step leaves the evidence on which the next try takes the same decisions.
fn recover(shared: &Shared, options: &Options, last: Card) -> Result<Identity> {
    let (root, layout) = (&shared.root, shared.log.layout());
    let mut upkeep = shared.upkeep.lock();
    let snapshot = Snapshot::load(root)?;
    let snapshot_position = snapshot.as_ref().map_or(0, |snapshot| snapshot.position);
    let flushed = upkeep.marks.saved().flushed.max(snapshot_position);
    let span = layout.survey(flushed)?;
    let abort = root.join(ABORT_FILE);
    let stopped_cleanly = !abort.exists();
    let sync_failed = failed_sync::happened(root, &layout, flushed.clamp(span.start, span.end)..span.end);

    let card = last.reopened(root, options.flush_mode, stopped_cleanly, sync_failed)?;
    let identity = Identity::new(root, last.clone());
    if card.store_id != last.store_id {
        tracing::warn!(flushed, stopped_cleanly, sync_failed, "the store may have lost data, and takes a new id");
        identity.update(|saved| saved.store_id = card.store_id)?;
    }

    let replayed = replay(shared, span.clone(), flushed, snapshot)?;
    let end = replayed.end;
    upkeep.marks.lower_to(end)?;
    upkeep.replay_from = if replayed.resumed { snapshot_position } else { span.start };
    shared.index.lock().fit_to(span.start..end)?;
    layout.truncate(span.start, end)?;
    layout.inherited.tidy(span.start)?;
    // Always, since a disk that fails a sync may not take the note of it either.
    let unflushed = flushed.clamp(span.start, end)..end;
    space::reserve::draw_on(root, || failed_sync::write_again(&layout, unflushed.clone()))?;
    layout.sync(unflushed.start, end)?;
    failed_sync::forget(root)?;
    shared.log.adopt(&mut shared.log.lock_flushing(), layout.file_size, span.start, end);
    *shared.projector.lock() = replayed.projector;

    identity.update(|saved| *saved = card)?;
    disk::open_or_create(&abort)?;
    disk::sync(root)?;
    tracing::info!(start = span.start, end, replayed = end - upkeep.replay_from, stopped_cleanly, "opened the store");
    Ok(identity)
}
