//! Offline work on a store's files: verify them, list the log's records, and repair what can be repaired.
//!
//! Each function takes the store's lock, so a store that a broker has open is refused. `progress` is told how many of
//! the log's bytes have been read, and how many there are.

mod audit;
mod dump;
mod listings;
mod repair;
mod resync;

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

pub use self::dump::{Dump, Dumped, dump};
pub use self::repair::{Loss, Repaired, repair};
pub(crate) use self::resync::readable_spans;
use crate::error::Context;
use crate::identity::Card;
use crate::import::inherited::Inherited;
use crate::log::Layout;
use crate::open::{ABORT_FILE, lock};
use crate::options::check_log_file_size;
use crate::{Error, Options, PendingQueue, Result, disk, import};

/// What a store holds, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// Apache's broker used it last, and the counts are of what an import would keep.
    pub needs_import: bool,
    pub stopped_cleanly: bool,
    pub log_file_size: u64,
    pub start: u64,
    pub end: u64,
    pub messages: u64,
    pub topics: usize,
    pub groups: usize,
    /// Delayed messages and retries.
    pub pending_timers: u64,
    pub open_transactions: u64,
    /// What can be put right without loss.
    pub problems: Vec<String>,
    pub damage: Vec<Damage>,
}

/// A stretch of the log that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Damage {
    pub file: PathBuf,
    pub start: u64,
    pub end: u64,
    pub reason: String,
    /// The messages that it is known to have held.
    pub lost: Vec<Lost>,
    /// The readable messages in it, which have to go as well.
    pub readable: u64,
}

/// The queue offsets from `from` up to, but not including, `to`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lost {
    pub topic: String,
    pub queue: u32,
    pub from: u64,
    pub to: u64,
}

/// Checks every record, and the queues and the snapshot against them. It changes nothing.
pub fn verify(options: &Options, progress: &mut dyn FnMut(u64, u64)) -> Result<Report> {
    let store = Closed::lock(options)?;
    if !import::is_apaches(&options.root) {
        return Ok(audit::audit(&store, progress)?.report);
    }
    let plan = import::survey(options, &store.layout.dir, true, progress)?;
    let waiting = |agenda: PendingQueue| plan.waiting.iter().filter(|waiting| waiting.agenda == agenda).count() as u64;
    Ok(Report {
        needs_import: true,
        stopped_cleanly: !options.root.join(ABORT_FILE).exists(),
        log_file_size: plan.file_size,
        start: plan.start,
        end: plan.end,
        messages: plan.messages,
        topics: plan.topics.len(),
        groups: plan.groups.len(),
        pending_timers: waiting(PendingQueue::Timers),
        open_transactions: waiting(PendingQueue::Transactions),
        ..Report::default()
    })
}

/// A store that is locked but not recovered.
struct Closed {
    /// With the sizes that its files have.
    options: Options,
    card: Option<Card>,
    layout: Layout,
    /// From the first file's start to the last one's end, whatever is missing between.
    span: Range<u64>,
    lock: File,
}

impl Closed {
    fn lock(options: &Options) -> Result<Closed> {
        let root = &options.root;
        fs::read_dir(root).context("read", root)?;
        if !["identity.json", "marks", "commitlog", "config/topics.json"].iter().any(|name| root.join(name).exists()) {
            return Err(Error::Invalid(format!("{} is not a store", root.display())));
        }
        let lock = lock(root)?;
        let is_apaches = import::is_apaches(root);
        if import::is_unfinished(root) && !is_apaches {
            let root = root.display();
            return Err(Error::Invalid(format!("the import of {root} was interrupted; start the broker to finish it")));
        }
        let card = match Card::load(root) {
            Err(Error::Corrupt { .. }) => None,
            card => card?.filter(|_| !is_apaches),
        };

        let dir = options.commit_log_dir.clone().unwrap_or_else(|| root.join("commitlog"));
        let starts = disk::list_numbered(&dir)?;
        let file_size = match (&card, starts.first()) {
            (Some(card), _) => card.log_file_size,
            (None, Some(&first)) => fs::metadata(disk::numbered(&dir, first)).context("read", &dir)?.len(),
            (None, None) => options.log_file_size,
        };
        check_log_file_size(file_size)?;
        if let Some(&stray) = starts.iter().find(|&&start| start % file_size != 0 || start > i64::MAX as u64) {
            let reason = format!("this store's files have {file_size} bytes");
            return Err(Error::corrupt(&disk::numbered(&dir, stray), 0, reason));
        }
        let until = match &card {
            Some(card) => card.inherited_until,
            None if is_apaches => u64::MAX,
            None => disk::list_numbered(&root.join("inherited"))?.last().map_or(0, |last| last + file_size),
        };
        let queue_file_size = listings::file_size(root)?.unwrap_or(options.queue_file_size);
        Ok(Closed {
            options: Options { log_file_size: file_size, queue_file_size, ..options.clone() },
            card,
            layout: Layout { dir, file_size, inherited: Inherited::new(root, until) },
            span: starts.first().copied().unwrap_or(0)..starts.last().map_or(0, |last| last + file_size),
            lock,
        })
    }
}
