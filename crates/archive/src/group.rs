//! One broker group's directory in an archive. Whatever it reads has passed its checksums.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use gantry_model::LogOffset;
use gantry_model::time::time_text;

use crate::bucket::Bucket;
use crate::object::{Chunk, FORMAT, Head, Header, Owner, Unreadable};
use crate::{Error, Reason, Result, layout};

const OWNER: &str = "owner.json";
pub const RECENT: &str = "recent";
/// Holds the header of most objects.
const FIRST_READ: u64 = 32 << 10;
/// A master deletes its recent objects as it replaces them, so a listed one can be gone.
const HEAD_ATTEMPTS: usize = 4;

#[derive(Clone)]
pub struct GroupArchive {
    pub bucket: Bucket,
    pub group: String,
}

/// The highest is the latest, so what a deposed master still writes counts for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecentName {
    pub epoch: u64,
    pub sequence: u64,
}

impl fmt::Display for RecentName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{RECENT}/{:020}-{:020}", self.epoch, self.sequence)
    }
}

impl Head {
    /// Every object after the whole segments, in order.
    pub fn recent_names(&self) -> impl Iterator<Item = RecentName> {
        self.recent.iter().map(|&sequence| RecentName { epoch: self.epoch(), sequence })
    }

    /// Every object from a segment on, in order.
    pub fn objects_from(&self, segment: u64) -> impl Iterator<Item = String> {
        let segments = (segment..self.segments_end).map(|segment| self.layout.name(segment).to_string());
        segments.chain(self.recent_names().map(|name| name.to_string()))
    }
}

impl GroupArchive {
    pub fn new(bucket: &Bucket, group: &str) -> Self {
        Self { bucket: bucket.clone(), group: group.to_owned() }
    }

    /// Those of the bucket's directories that have an owner, in order.
    pub async fn all(bucket: &Bucket) -> Result<Vec<(Self, Owner)>> {
        let mut groups = Vec::new();
        for name in bucket.directories().await? {
            let group = Self::new(bucket, &name);
            match group.owner().await? {
                Some(owner) => groups.push((group, owner)),
                None if group.recent().await?.is_empty() => {}
                None => return Err(group.missing(OWNER)),
            }
        }
        Ok(groups)
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.bucket.url(), self.group)
    }

    pub async fn owner(&self) -> Result<Option<Owner>> {
        let bytes = match self.bucket.get(&self.path(OWNER), None).await {
            Err(error) if error.reason == Reason::ObjectMissing => return Ok(None),
            got => got?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let owner = match json["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(Unreadable::Newer(format as u16)),
            _ => serde_json::from_value(json).map_err(|_| Unreadable::Damaged("it names no owner")),
        };
        owner.map(Some).map_err(|why| self.unreadable(OWNER, why))
    }

    /// Returns the owner that the archive has afterwards.
    pub async fn claim(&self, owner: &Owner) -> Result<Owner> {
        let json = serde_json::to_vec(owner).expect("it has no maps");
        self.bucket.create(&self.path(OWNER), json.into()).await?;
        self.owner().await?.ok_or_else(|| self.missing(OWNER))
    }

    /// In order.
    pub async fn recent(&self) -> Result<Vec<RecentName>> {
        let parse = |name: &String| {
            let (epoch, sequence) = name.split_once('-')?;
            Some(RecentName { epoch: epoch.parse().ok()?, sequence: sequence.parse().ok()? })
        };
        let mut names = Vec::from_iter(self.bucket.objects(&self.path(RECENT)).await?.iter().filter_map(parse));
        names.sort();
        Ok(names)
    }

    pub async fn head_in(&self, name: RecentName) -> Result<Head> {
        let name = name.to_string();
        self.header(&name).await?.head.ok_or_else(|| self.unreadable(&name, Unreadable::Damaged("it has no head")))
    }

    /// The latest, or the latest of one epoch. It makes no second request while that is the `known` one.
    pub async fn head(&self, epoch: Option<u64>, known: Option<&Head>) -> Result<Option<Head>> {
        let mut outcome = Ok(None);
        for _ in 0..HEAD_ATTEMPTS {
            let listed = self.recent().await?;
            let Some(&name) = listed.iter().rfind(|name| epoch.is_none_or(|epoch| name.epoch == epoch)) else {
                return Ok(None);
            };
            if let Some(known) = known.filter(|known| known.recent_names().last() == Some(name)) {
                return Ok(Some(known.clone()));
            }
            outcome = self.head_in(name).await.map(Some);
            if !outcome.as_ref().is_err_and(|error| error.reason == Reason::ObjectMissing) {
                break;
            }
        }
        outcome
    }

    /// The latest head, or while that is damaged an earlier one that holds the moment `until`.
    pub async fn head_for(&self, until: Option<i64>, known: Option<&Head>) -> Result<Option<Head>> {
        let damage = match self.head(None, known).await {
            Err(error) if error.reason == Reason::ObjectDamaged => error,
            head => return head,
        };
        for name in self.recent().await?.into_iter().rev() {
            match self.head_in(name).await {
                Ok(head) if until.is_some_and(|until| until <= head.newest) => return Ok(Some(head)),
                Ok(head) => {
                    let why = format!("{damage}; moments up to {} do not need it", time_text(head.newest));
                    return Err(Error::new(damage.reason, why));
                }
                Err(error) if error.is_damage() => {}
                Err(error) => return Err(error),
            }
        }
        Err(damage)
    }

    /// For a broker group that has an owner, and so must have a head within moments.
    pub async fn required_head(&self, known: Option<&Head>) -> Result<Head> {
        self.head(None, known).await?.ok_or_else(|| self.missing(RECENT))
    }

    pub async fn header(&self, name: &str) -> Result<Header> {
        let (path, unreadable) = (self.path(name), |why| self.unreadable(name, why));
        let mut start = self.bucket.get(&path, Some(0..FIRST_READ)).await?;
        let needed = Header::needed(&start).map_err(unreadable)?;
        if needed > start.len() {
            start = self.bucket.get(&path, Some(0..needed as u64)).await?;
        }
        Header::decode(&start, name).map_err(unreadable)
    }

    pub async fn chunk(&self, header: &Header, chunk: &Chunk) -> Result<Bytes> {
        let Range { start, end } = header.range(chunk);
        let bytes = self.bucket.get(&self.path(&header.name), Some(start as u64..end as u64)).await?;
        chunk.checked(bytes).map_err(|why| self.unreadable(&header.name, why))
    }

    /// The whole object, and the log's bytes in it.
    pub async fn download(&self, name: &str) -> Result<Downloaded> {
        let object = self.bucket.get(&self.path(name), None).await?;
        let header = Header::decode(&object, name).map_err(|why| self.unreadable(name, why))?;
        let log = header.log_in(&object).map_err(|why| self.unreadable(name, why))?;
        Ok(Downloaded { header, log, object })
    }

    pub async fn put(&self, name: &str, object: Bytes) -> Result<()> {
        self.bucket.put(&self.path(name), object).await
    }

    pub async fn delete_recent(&self, names: &[RecentName]) -> Result<()> {
        self.bucket.delete(names.iter().map(|name| self.path(&name.to_string()))).await
    }

    /// With the segments that a forced promotion has left behind.
    pub async fn delete_file(&self, file: LogOffset) -> Result<()> {
        let directory = self.path(&layout::directory(file));
        let names = self.bucket.objects(&directory).await?;
        self.bucket.delete(names.iter().map(|name| format!("{directory}/{name}"))).await
    }

    pub fn unreadable(&self, name: &str, why: Unreadable) -> Error {
        match why {
            Unreadable::Damaged(why) => self.bucket.damaged(&self.path(name), why),
            // A segment is read only under a head of this format.
            Unreadable::Newer(format) if format < FORMAT || !(name == OWNER || name.starts_with(RECENT)) => {
                self.bucket.damaged(&self.path(name), "its format is unknown")
            }
            Unreadable::Newer(format) => Error::new(
                Reason::NewerFormat,
                format!("{}/{name} has the archive's format {format}, and this release reads {FORMAT}", self.url()),
            ),
        }
    }

    pub fn missing(&self, name: &str) -> Error {
        Error::new(Reason::ObjectMissing, format!("{}/{name} is missing", self.url()))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.group)
    }
}

pub struct Downloaded {
    pub header: Header,
    pub log: Vec<u8>,
    pub object: Bytes,
}
