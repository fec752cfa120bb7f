//! A master's uploads: whole segments, then what follows them with a head.
//!
//! After any failure the uploader is dropped and opened again, just as after a crash or a change of master.

use bytes::Bytes;
use gantry_engine::task::blocking;
use gantry_model::LogOffset;
use gantry_model::archive::{Archived, Beginning};
use gantry_store::Reader;
use tokio::task::JoinSet;

use crate::group::{GroupArchive, RecentName};
use crate::layout::Layout;
use crate::object::{FORMAT, Head, Owner};
use crate::packer::Packer;
use crate::{Error, Reason, Result};

const CONCURRENT_UPLOADS: usize = 2;
/// A backlog is taken in steps of this many segments, so that heads are written meanwhile.
const SEGMENTS_PER_STEP: u64 = 16;
/// With this many recent objects, the next replaces them all. A restore has to read each.
const MAX_RECENT: usize = 64;

pub struct Uploader {
    archive: GroupArchive,
    /// Away while it works on another thread.
    packer: Option<Packer>,
    /// The last that was written. Until then its `recent` is empty.
    pub head: Head,
    sequence: u64,
    /// To be deleted once a new head stands in for them.
    replaced: Vec<RecentName>,
    /// Uploaded segments. While the log is busy the next ones reuse their memory, since fresh pages are costly.
    spare: Vec<Bytes>,
}

impl Uploader {
    /// Claims the archive if it is new, and finds where this log goes on in it. Its epoch record must be confirmed.
    pub async fn open(archive: GroupArchive, cluster: &str, reader: Reader, now: i64) -> Result<Self> {
        claim(&archive, cluster, &reader).await?;
        let (layout, listed) = (Layout::of(&reader), archive.recent().await?);
        let latest = match listed.last() {
            None => None,
            Some(&name) => match archive.head_in(name).await {
                Err(error) if error.reason == Reason::ObjectDamaged && name.epoch <= layout.epochs.last_epoch() => {
                    tracing::warn!(%error, "the archive's end is written again from the log");
                    recorded_head(&archive, &reader)
                }
                head => Some(head?),
            },
        };
        let mut head = match latest {
            Some(latest) => resumed(&archive, latest, &reader, now).await?,
            None => fresh(&reader, now).await?,
        };
        (head.layout, head.recent) = (layout.clone(), Vec::new());

        let mut replaced = Vec::new();
        for of_epoch in listed.chunk_by(|one, next| one.epoch == next.epoch) {
            // What a forced promotion gave up stays for as long as it would have otherwise.
            let is_kept = |old: &Head| {
                old.shared_with(&layout, reader.end()) != Some(old.end) && old.end > head.beginning.deleted_until
            };
            match archive.head_in(of_epoch[of_epoch.len() - 1]).await {
                Ok(old) if is_kept(&old) => {}
                Err(error) if !error.is_damage() => return Err(error),
                _ => replaced.extend(of_epoch),
            }
        }
        let segment = head.segments_end;
        let previous = match segment > head.first_segment() {
            true => Some(archive.header(&layout.name(segment - 1).to_string()).await?),
            false => None,
        };
        let packer = blocking(move || Packer::new(reader, layout, segment, previous)).await?;
        head.end = packer.position;
        let sequence = listed.last().map_or(0, |name| name.sequence);
        Ok(Self { archive, packer: Some(packer), head, sequence, replaced, spare: Vec::new() })
    }

    /// Uploads some of the segments that are whole. Returns whether that was all of them.
    pub async fn upload_segments(&mut self, confirmed: LogOffset) -> Result<bool> {
        let (next, end) = (self.packer().segment, self.head.layout.segment_at(confirmed));
        let (last, mut uploads) = (end.min(next + SEGMENTS_PER_STEP), JoinSet::new());
        if next >= last {
            self.spare.clear();
        }
        for _ in next..last {
            let buffer = self.spare.pop().and_then(|it| it.try_into_mut().ok()).unwrap_or_default();
            let (name, object) = self.with_packer(move |packer| packer.pack_segment(confirmed, buffer)).await?;
            if uploads.len() == CONCURRENT_UPLOADS {
                self.spare.extend(joined(&mut uploads).await?);
            }
            let archive = self.archive.clone();
            uploads.spawn(async move { archive.put(&name, object.clone()).await.map(|()| object) });
        }
        while !uploads.is_empty() {
            self.spare.extend(joined(&mut uploads).await?);
        }
        Ok(last >= end)
    }

    /// Writes a head, and with it the rest of what was `confirmed` at the time `now`, if all segments before that are
    /// uploaded.
    pub async fn commit(
        &mut self,
        confirmed: LogOffset,
        now: i64,
        beginning: Beginning,
        is_closed: bool,
    ) -> Result<()> {
        let &Packer { segment, position, newest, .. } = self.packer();
        let mut head = Head { beginning, is_closed, segments_end: segment, ..self.head.clone() };
        if segment != self.head.segments_end || head.recent.len() >= MAX_RECENT {
            self.replaced.extend(self.head.recent_names());
            head.recent.clear();
        }
        let from = if head.recent.is_empty() { position } else { head.end };
        (head.end, head.newest) = match head.layout.segment_at(confirmed) > segment {
            true => (from, newest),
            false => (confirmed.max(from), now),
        };
        head.has_caught_up |= head.end >= confirmed;
        // No number is used twice, since an upload that seemed to fail can still arrive.
        self.sequence = (self.sequence + 1).max(now.unsigned_abs());
        head.recent.push(self.sequence);
        let name = RecentName { epoch: head.epoch(), sequence: self.sequence }.to_string();
        let (own_name, own_head) = (name.clone(), head.clone());
        let object = self.with_packer(move |packer| packer.pack_recent(own_name, from, own_head)).await?;
        self.archive.put(&name, object).await?;
        self.head = head;
        self.archive.delete_recent(&std::mem::take(&mut self.replaced)).await
    }

    fn packer(&self) -> &Packer {
        self.packer.as_ref().expect("an uploader is not used after it has failed")
    }

    async fn with_packer<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Packer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut packer = self.packer.take().expect("an uploader is not used after it has failed");
        let (packer, outcome) = blocking(move || work(&mut packer).map(|outcome| (packer, outcome))).await?;
        self.packer = Some(packer);
        Ok(outcome)
    }
}

async fn joined(uploads: &mut JoinSet<Result<Bytes>>) -> Result<Option<Bytes>> {
    let ended = uploads.join_next().await.transpose();
    ended.map_err(|error| Error::new(Reason::Unreachable, error.to_string()))?.transpose()
}

async fn claim(archive: &GroupArchive, cluster: &str, reader: &Reader) -> Result<()> {
    let (origin, url) = (reader.catalog().origin(), archive.bucket.url());
    let log = origin.ok_or_else(|| Error::new(Reason::StoreFailed, "the log has no epoch"))?.run;
    let own = Owner { format: FORMAT, cluster: cluster.to_owned(), log };
    let foreign = |owner: &Owner| {
        let whose = if owner.cluster == cluster { "another cluster, also named" } else { "the cluster" };
        let advice = "give this cluster a URL of its own, and name that archive as a source to restore from it";
        Error::new(Reason::ForeignArchive, format!("{} belongs to {whose} {}; {advice}", archive.url(), owner.cluster))
    };
    let owner = match archive.owner().await? {
        Some(owner) => owner,
        None => {
            if let Some((_, other)) =
                GroupArchive::all(&archive.bucket).await?.iter().find(|it| it.1.cluster != cluster)
            {
                return Err(foreign(other));
            }
            let was_used = reader.catalog().archived().is_some_and(|it| it.url == url && it.end > it.beginning.start);
            if was_used {
                let why =
                    format!("{} held this log, and is now empty; bring it back, or give a new URL", archive.url());
                return Err(Error::new(Reason::NoArchive, why));
            }
            archive.claim(&own).await?
        }
    };
    if owner.log == own.log { Ok(()) } else { Err(foreign(&owner)) }
}

/// The head of an archive that begins where the log does.
async fn fresh(reader: &Reader, now: i64) -> Result<Head> {
    let (layout, start, inherited_until) = (Layout::of(reader), reader.start(), reader.inherited_until());
    let own = reader.clone();
    let read = move || Ok::<_, Error>((own.checkpoint(start, own.end())?, own.start_time()?));
    let (checkpoint, first_stored) = blocking(read).await?;
    // What waited at that checkpoint lies before the log. By now it has been delivered, or appended again.
    let is_whole = start >= inherited_until && checkpoint.is_some_and(|it| it.oldest_pending.is_empty());
    // Writing a checkpoint can take a moment.
    let settling = if start == LogOffset::ZERO { 0 } else { 1000 };
    let beginning = Beginning {
        start,
        oldest: first_stored.filter(|_| is_whole).map_or(now, |time| now.min(time + settling)),
        inherited_until,
        awaits_source: start > LogOffset::ZERO && reader.catalog().restored_at().is_some_and(|end| start <= end),
        deleted_until: start,
    };
    let segments_end = layout.segment_at(start);
    let (recent, has_caught_up, is_closed) = (Vec::new(), false, false);
    Ok(Head { layout, beginning, segments_end, recent, end: start, newest: 0, has_caught_up, is_closed })
}

/// A head for the files that the log says the archive has. Every member keeps what follows them.
fn recorded_head(archive: &GroupArchive, reader: &Reader) -> Option<Head> {
    let (catalog, layout) = (reader.catalog(), Layout::of(reader));
    let &Archived { beginning, end, .. } = catalog.archived().filter(|it| it.url == archive.bucket.url())?;
    let (segments_end, has_caught_up) = (layout.segment_at(end), end > beginning.start);
    Some(Head { layout, beginning, segments_end, recent: Vec::new(), end, newest: 0, has_caught_up, is_closed: false })
}

/// The part of the `latest` head that this log shares.
async fn resumed(archive: &GroupArchive, latest: Head, reader: &Reader, now: i64) -> Result<Head> {
    let layout = Layout::of(reader);
    if latest.epoch() > layout.epochs.last_epoch() {
        let why =
            format!("{} was last written at epoch {}, which this log has not reached", archive.url(), latest.epoch());
        return Err(Error::new(Reason::ForeignArchive, why));
    }
    let shared = latest.shared_with(&layout, reader.end()).unwrap_or_default();
    if shared < latest.end {
        tracing::warn!(
            from = shared.0,
            epoch = latest.epoch(),
            "the archive holds messages that this log has lost; `gantry archive copy --epoch` reaches them"
        );
    }
    let segments_end = latest.segments_end.min(layout.segment_at(shared));
    // The log hears of a new beginning first, but a forced promotion can have lost that.
    let recorded = reader.catalog().archived().filter(|it| it.url == archive.bucket.url()).map(|it| it.beginning);
    let is_later = |it: &Beginning| (!it.awaits_source).then_some((it.start, it.deleted_until));
    let beginning = recorded.filter(|it| is_later(it) >= is_later(&latest.beginning)).unwrap_or(latest.beginning);
    let end = layout.start(segments_end);
    match end >= reader.start() && end >= beginning.start {
        true => Ok(Head { beginning, segments_end, ..latest }),
        // The first master began at an older file than this member has.
        false if !latest.has_caught_up && end < reader.start() => {
            let head = fresh(reader, now).await?;
            Ok(Head { beginning: Beginning { deleted_until: beginning.deleted_until, ..head.beginning }, ..head })
        }
        false => Err(Error::new(
            Reason::Gap,
            format!(
                "{} ends at log offset {end}, and the log begins at {}, so it cannot go on without a gap; give a new URL",
                archive.url(),
                reader.start()
            ),
        )),
    }
}
