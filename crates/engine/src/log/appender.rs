//! The one writer of the log. Because changes of role also pass through it, no write can straddle one.

use std::sync::Arc;
use std::thread::Thread;

use gantry_failover::{Event, LogPosition, RunId, Service};
use gantry_model::{LogOffset, format};
use gantry_store::{Arrival, Catalog, Change, Flusher, KeptOffset, Reader, RestoredCopy, Unsealed, Writer};
use parking_lot::Mutex;

use super::addressing;
use super::published::Published;
use super::written::{Append, Outline, Stored, Written};
use crate::offsets::{Arrivals, Commits, commit_of};
use crate::role::{RoleState, Term};
use crate::stats::Stats;
use crate::task::set;
use crate::{Error, Result};

/// Keeps a record of offsets well within the smallest log file.
const COMMITS_PER_RECORD: usize = 1024;

pub struct Appender {
    pub(super) writer: Writer,
    pub(super) reader: Reader,
    /// Locked from a flush until its position is announced, so that none is announced after a cut.
    pub(super) flusher: Arc<Mutex<Flusher>>,
    /// Under SYNC_FLUSH, the thread to wake after each write.
    pub(super) sync_flusher: Option<Thread>,
    pub(super) role_state: Arc<RoleState>,
    pub(super) arrivals: Arc<Arrivals>,
    pub(super) commits: Arc<Commits>,
    pub(super) stats: Arc<Stats>,
    pub(super) published: Arc<Published>,
    pub(super) term: Option<Arc<Term>>,
}

impl Appender {
    /// The term, while clients' writes are taken.
    pub(super) fn open_term(&self) -> Result<Arc<Term>> {
        self.term.clone().filter(|_| self.role_state.role().service == Service::Serve).ok_or_else(Error::role_changed)
    }

    pub(super) fn append(&mut self, batches: &mut Vec<Append>) {
        let Some(term) = self.open_term().ok().filter(|_| !batches.is_empty()) else { return batches.clear() };
        let mut requests = Vec::with_capacity(batches.iter().map(|batch| batch.requests.len()).sum());
        // Each with its place among all the requests.
        let (mut refusals, catalog) = (Vec::new(), self.reader.catalog());
        for Append { bytes, requests: outlines, checked_at, .. } in batches.iter_mut() {
            let (mut rest, is_current) = (bytes.as_mut_slice(), *checked_at == catalog.topics_version());
            for &Outline { length, plain_tag_code } in &*outlines {
                let Some(records) = rest.split_off_mut(..length) else { break };
                match if is_current { None } else { addressing::refusal_of_send(&catalog, records) } {
                    Some(refusal) => refusals.push((requests.len() + refusals.len(), refusal)),
                    None => requests.push(Unsealed { records, plain_tag_code }),
                }
            }
        }
        drop(catalog);
        let outcomes = self.writer.append_unsealed(&mut requests, on_arrival(&self.arrivals, &self.stats));
        self.announce_end();
        let (mut appended, mut refusals) = (outcomes.into_iter(), refusals.into_iter().peekable());
        let mut outcomes = (0..).map_while(|place| match refusals.next_if(|(at, _)| *at == place) {
            Some((_, refusal)) => Some(Err(refusal)),
            None => appended.next().map(|outcome| self.published.check(outcome).map_err(Error::from)),
        });
        for batch in batches.drain(..) {
            let mut own = Vec::with_capacity(batch.requests.len());
            own.extend(outcomes.by_ref().take(batch.requests.len()));
            let _ = batch.stored.send(Stored { outcomes: own, term: term.clone() });
        }
    }

    pub(super) fn change(&mut self, decide: impl FnOnce(&Catalog) -> Result<Vec<Change>>) -> Result<Written> {
        let term = self.open_term()?;
        // Offsets that were committed before a deletion must not be logged after it.
        self.write_commits()?;
        let changes = decide(&self.reader.catalog())?;
        let recorded = changes.iter().try_for_each(|change| self.record(change));
        self.announce_topics();
        recorded?;
        Ok(Written { end: self.reader.end(), term })
    }

    /// Appends the offsets committed since the last call. `None` if this member is not the master.
    pub fn log_commits(&mut self) -> gantry_store::Result<Option<Written>> {
        let Some(term) = self.term.clone().filter(|_| self.role_state.role().is_master()) else { return Ok(None) };
        self.write_commits()?;
        Ok(Some(Written { end: self.reader.end(), term }))
    }

    /// Appends the offsets that a slave kept. `None` if this member is not the master.
    pub fn take_in(&mut self, kept: &[KeptOffset]) -> gantry_store::Result<Option<Written>> {
        let Some(term) = self.term.clone() else { return Ok(None) };
        self.write_commits()?;
        self.write_offsets(self.commits.worth_taking(kept)?)?;
        Ok(Some(Written { end: self.reader.end(), term }))
    }

    fn write_commits(&mut self) -> gantry_store::Result<()> {
        let unlogged = self.commits.unlogged();
        self.write_offsets(unlogged.iter().map(commit_of).collect())?;
        self.commits.forget(&unlogged);
        Ok(())
    }

    fn write_offsets(&mut self, commits: Vec<gantry_store::Commit>) -> gantry_store::Result<()> {
        commits.chunks(COMMITS_PER_RECORD).try_for_each(|chunk| self.record(&Change::Offsets(chunk.to_vec())))
    }

    pub(super) fn record(&mut self, change: &Change) -> gantry_store::Result<()> {
        let recorded = self.writer.record(change);
        if let (Ok(_), Change::ResetOffsets(resets)) = (&recorded, change) {
            self.commits.make_way_for(resets);
        }
        self.announce_end();
        self.published.check(recorded).map(drop)
    }

    /// Begins a term. The offsets that this member kept as a slave count as part of its epoch record, so that they
    /// are confirmed before it serves.
    pub fn lead(&mut self, epoch: u64, run: RunId, restored: Option<RestoredCopy>) -> gantry_store::Result<()> {
        self.term = Some(self.role_state.begin_term());
        self.record(&Change::EpochStart { epoch, run })?;
        let origin = self.reader.catalog().origin();
        if restored.zip(origin).is_some_and(|(restored, origin)| origin.epoch <= restored.last_epoch) {
            self.record(&Change::RaiseFormat { version: format::ARCHIVE })?;
            self.record(&Change::Restored {})?;
        }
        let kept = self.commits.unlogged();
        self.write_offsets(self.commits.worth_taking(&kept)?)?;
        self.commits.forget(&kept);
        self.role_state.raise(Event::EpochAppended(self.reader.end().0));
        Ok(())
    }

    /// Writes the last of this term's log, before a hand-over.
    pub fn seal(&mut self) -> gantry_store::Result<()> {
        self.write_commits()?;
        self.role_state.raise(Event::Sealed);
        Ok(())
    }

    pub fn fence(&mut self) -> gantry_store::Result<()> {
        self.term = None;
        let flusher = self.flusher.lock();
        let end = flusher.flush()?;
        set(&self.published.held, end);
        let last_epoch = self.reader.catalog().epochs().last_epoch();
        self.role_state.raise(Event::Fenced(LogPosition { last_epoch, end: end.0 }));
        Ok(())
    }

    pub fn copy(&mut self, offset: LogOffset, bytes: &[u8]) -> gantry_store::Result<()> {
        let copied = self.writer.copy(offset, bytes, on_arrival(&self.arrivals, &self.stats));
        self.announce_end();
        self.announce_topics();
        self.published.check(copied).map(drop)
    }

    /// Shortens the log, or starts it anew, by `rewind`.
    pub fn rewind(&mut self, rewind: impl FnOnce(&mut Writer) -> gantry_store::Result<()>) -> gantry_store::Result<()> {
        let flusher = self.flusher.lock();
        self.published.check(rewind(&mut self.writer))?;
        let end = self.published.check(flusher.flush())?;
        self.role_state.raise(Event::Cut(end.0));
        set(&self.published.end, end);
        set(&self.published.held, end);
        self.announce_topics();
        self.commits.fit_to_log()
    }

    pub(super) fn announce_end(&self) {
        let end = self.reader.end();
        match &self.sync_flusher {
            Some(flusher) => {
                self.role_state.raise(Event::Appended(end.0));
                flusher.unpark();
            }
            None => {
                self.role_state.raise_all(&[Event::Appended(end.0), Event::Held(end.0)]);
                set(&self.published.held, end);
            }
        }
        set(&self.published.end, end);
    }

    fn announce_topics(&self) {
        let version = self.reader.catalog().topics_version();
        set(&self.published.topics_version, version);
    }
}

/// The callback for one write to the log: it wakes parked pulls, and counts.
pub(super) fn on_arrival(arrivals: &Arrivals, stats: &Stats) -> impl FnMut(Arrival) {
    let mut counter = stats.stored_counter();
    move |arrival| {
        arrivals.announce(arrival.topic, arrival.queue, arrival.end);
        counter.count(arrival);
    }
}
