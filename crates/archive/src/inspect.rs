//! A whole archive, as tools and a restore's checks see it: what it holds, whether it is intact, and one topic in it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use gantry_model::LogOffset;
use gantry_model::time::time_text;
use serde::Serialize;
use tokio::runtime::Handle;

use crate::bucket::Bucket;
use crate::group::{GroupArchive, RECENT};
use crate::object::{Head, NO_QUEUE};
use crate::segments::{Caches, Segments};
use crate::{Error, Reason, Result};

/// A master with nothing to upload still writes a head this often.
pub(crate) const HEARTBEAT_MILLIS: i64 = 5 * 60_000;
/// So a moment that lies up to this long after the last head may just have had nothing new.
const QUIET_MILLIS: i64 = HEARTBEAT_MILLIS + 30_000;
const CONCURRENT_DOWNLOADS: usize = 4;

/// One broker group's log, as one master left it.
pub struct ArchivedGroup {
    pub(crate) archive: GroupArchive,
    pub(crate) head: Head,
    cluster: String,
    /// Where this log leaves the current one, if a forced promotion gave it up.
    diverges_at: LogOffset,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub cluster: String,
    pub broker_name: String,
    pub epoch: u64,
    /// The oldest and newest moments that can be restored, in milliseconds since 1970.
    pub oldest: Option<i64>,
    pub newest: Option<i64>,
    pub start: LogOffset,
    pub end: LogOffset,
}

/// Each broker group, in order, for moments up to `until`. Fails if there is none.
pub async fn groups(bucket: &Bucket, until: Option<i64>) -> Result<Vec<ArchivedGroup>> {
    let mut groups = Vec::new();
    for (archive, owner) in GroupArchive::all(bucket).await? {
        let head = archive.head_for(until, None).await?.ok_or_else(|| archive.missing(RECENT))?;
        groups.push(ArchivedGroup { head, archive, cluster: owner.cluster, diverges_at: LogOffset::ZERO });
    }
    if groups.is_empty() {
        return Err(Error::new(Reason::NoArchive, format!("there is no archive at {}", bucket.url())));
    }
    Ok(groups)
}

/// Whether a cluster with these broker groups can be restored to `until`, or to the end.
pub(crate) fn check_restore(groups: &[ArchivedGroup], wanted: &[String], until: Option<i64>, now: i64) -> Result<()> {
    let url = groups.first().map_or("", |group| group.archive.bucket.url());
    let held = Vec::from_iter(groups.iter().map(|group| group.archive.group.as_str()));
    if held.iter().any(|held| wanted.iter().all(|wanted| wanted != held)) {
        let why = format!("{url} holds {}, and this cluster has only {}", held.join(", "), wanted.join(", "));
        return Err(Error::new(Reason::TooFewGroups, format!("{why}; raise spec.broker.groups to {}", held.len())));
    }
    let outside = |why| Err(Error::new(Reason::OutsideArchive, why));
    if let Some(group) = groups.iter().find(|group| group.head.restorable().is_none()) {
        return outside(format!("{} is still being written, and has no moment to restore yet", group.archive.url()));
    }
    let heads = || groups.iter().map(|group| &group.head);
    // A broker group that was added later had nothing before, and one that was removed has nothing since.
    let cut_off = heads().filter(|head| head.beginning.start.max(head.beginning.inherited_until) > LogOffset::ZERO);
    let oldest = cut_off.map(|head| head.beginning.oldest).max().max(heads().map(|head| head.beginning.oldest).min());
    let newest = heads().filter(|head| !head.is_closed).map(|head| head.newest).min();
    let (oldest, newest) = (oldest.unwrap_or(0), newest.or(heads().map(|head| head.newest).max()).unwrap_or(0));
    // Times are shown in whole seconds.
    match until.filter(|&until| until < oldest / 1000 * 1000 || until > newest.max(now.min(newest + QUIET_MILLIS))) {
        Some(until) => {
            let (until, oldest, newest) = (time_text(until), time_text(oldest), time_text(newest));
            outside(format!("{url} does not hold {until}; it can restore any moment from {oldest} to {newest}"))
        }
        None => Ok(()),
    }
}

impl ArchivedGroup {
    pub fn summary(&self) -> Summary {
        let (head, restorable) = (&self.head, self.head.restorable());
        Summary {
            cluster: self.cluster.clone(),
            broker_name: self.archive.group.clone(),
            epoch: head.epoch(),
            oldest: restorable.map(|(oldest, _)| oldest),
            newest: restorable.map(|(_, newest)| newest),
            start: head.beginning.start,
            end: head.end,
        }
    }

    /// The logs of earlier masters that hold messages which a forced promotion gave up.
    pub async fn abandoned(&self) -> Result<Vec<Self>> {
        let (mut epochs, mut abandoned) =
            (Vec::from_iter(self.archive.recent().await?.iter().map(|it| it.epoch)), Vec::new());
        epochs.dedup();
        for epoch in epochs.into_iter().filter(|&epoch| epoch < self.head.epoch()) {
            let is_lost = |old: &Head| old.shared_with(&self.head.layout, self.head.end) != Some(old.end);
            let head = self.archive.head(Some(epoch), None).await?.filter(is_lost);
            abandoned.extend(head.map(|head| Self {
                diverges_at: head.shared_with(&self.head.layout, self.head.end).unwrap_or_default(),
                head: Head { beginning: self.head.beginning, ..head },
                archive: self.archive.clone(),
                cluster: self.cluster.clone(),
            }));
        }
        Ok(abandoned)
    }

    /// The current log holds this one's records below this offset too.
    pub fn diverges_at(&self) -> LogOffset {
        self.diverges_at
    }

    /// Downloads every object, and gives for each how much of the log it spans, or what is wrong with it.
    pub fn verify(&self) -> impl Stream<Item = Result<u64>> {
        let check = async |name: String| {
            let archive = self.archive.clone();
            let own = name.clone();
            let download = tokio::spawn(async move { archive.download(&own).await.map(|it| it.header.span) });
            match download.await.unwrap_or_else(|error| Err(Error::new(Reason::Unreachable, error.to_string()))) {
                Err(error) if error.reason == Reason::ObjectMissing && !self.still_has(&name).await? => Ok(0),
                span => span.map(|span| span.end - span.start),
            }
        };
        // The recent objects first, since a master that runs replaces them soon.
        let head = &self.head;
        let segments = (head.first_segment()..head.segments_end).map(|segment| head.layout.name(segment).to_string());
        let names = head.objects_from(head.segments_end).chain(segments);
        // This head may stand in for a later one that is damaged.
        let latest = stream::once(self.archive.head(None, Some(head))).filter_map(async |head| head.err().map(Err));
        latest.chain(stream::iter(names).map(check).buffered(CONCURRENT_DOWNLOADS))
    }

    /// False for an object that a master has since replaced or expired.
    async fn still_has(&self, name: &str) -> Result<bool> {
        let head = self.archive.head_for(Some(i64::MIN), None).await?;
        Ok(head.is_none_or(|head| head.objects_from(head.first_segment()).any(|held| held == name)))
    }

    /// For each object in turn, the chunks that may hold a topic's records of these times, and when it ends. Each
    /// queue's chunks come in order.
    pub async fn chunks_of(
        &self,
        topic: &str,
        times: RangeInclusive<i64>,
    ) -> Result<impl Stream<Item = Result<Vec<Bytes>>> + use<'_>> {
        let (head, topic_crc) = (&self.head, crc32fast::hash(topic.as_bytes()));
        let segments = Segments::of(&self.archive, head, &Caches::new(&Handle::current()));
        let (first, last) = (segments.first_since(*times.start()).await?, times.end().saturating_add(1));
        let (first, last) = (first.max(head.layout.segment_at(self.diverges_at)), segments.first_since(last).await?);
        // Now, since a master that runs replaces them soon. Together they are no larger than a segment.
        let mut recent = Vec::new();
        for name in head.recent_names().filter(|_| last >= head.segments_end) {
            recent.push(Bytes::from(self.archive.download(&name.to_string()).await?.log));
        }
        let of_segment = move |segment: u64| async move {
            let header = self.archive.header(&head.layout.name(segment).to_string()).await?;
            let own = header.chunks.iter().filter(|chunk| chunk.queue != NO_QUEUE && chunk.topic_crc == topic_crc);
            let downloads = Vec::from_iter(own.map(|chunk| self.archive.chunk(&header, chunk)));
            stream::iter(downloads).buffered(CONCURRENT_DOWNLOADS).try_collect().await
        };
        let whole = stream::iter(first..head.segments_end.min(last + 1)).map(of_segment).buffered(2);
        Ok(whole.chain(stream::once(async { Ok(recent) })))
    }
}
