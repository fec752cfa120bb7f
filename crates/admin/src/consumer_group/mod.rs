//! Consumer groups: their settings, progress and online consumers, their dead letters, and resets of their offsets.

mod dead_letters;
mod handling;
mod online;
mod progress;
mod reset;
pub mod retry_delays;
mod settings;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use gantry_model::names;

pub use self::dead_letters::{Choice, DeadLetter, DeadLetterPage, DeadLetters};
pub use self::handling::Handled;
pub use self::online::Online;
pub use self::progress::{ProgressReport, QueuePosition};
pub use self::reset::{Move, Reset, Target};
pub use self::settings::{HeldSettings, SettingsChange, settings};
use crate::broker_group::BrokerGroup;
use crate::cluster::Cluster;
use crate::error::{Error, Result, if_allowed};
use crate::listing::{self, GroupRow, Listing};
use crate::topic;

/// A consumer group that exists, and the brokers to ask about it.
pub struct ConsumerGroup<'a> {
    pub name: &'a str,
    pub cluster: &'a Cluster,
    pub brokers: &'a [BrokerGroup<'a>],
}

/// The groups that the user may see. Apache's brokers and earlier releases are asked about each, which needs admin.
pub async fn list(cluster: &Cluster) -> Result<Listing> {
    let listing = listing::of_cluster(cluster).await?;
    if !listing.is_unsupported() {
        return Ok(listing);
    }
    let (brokers, mut known) = (BrokerGroup::all(cluster).await?, BTreeSet::new());
    for broker in &brokers {
        known.extend(broker.ask(async |client| client.group_names().await).await?);
    }
    let row = async |name: &String| {
        let group = ConsumerGroup { name, cluster, brokers: &brokers };
        Ok::<_, Error>(GroupRow { dead_letters: group.dead_letter_count().await?, ..group.row().await? })
    };
    let groups = stream::iter(&known).map(row).buffered(16).try_collect().await?;
    Ok(Listing { groups, ..Listing::default() })
}

impl<'a> ConsumerGroup<'a> {
    /// Fails if none of `brokers` has the group. That takes the admin right to know, and without it a group's own user
    /// can still work on that group.
    pub async fn find(cluster: &'a Cluster, brokers: &'a [BrokerGroup<'a>], name: &'a str) -> Result<Self> {
        for broker in brokers {
            let known = broker.ask(async |client| if_allowed(client.group_names().await)).await?;
            if known.is_none_or(|known| known.contains(name)) {
                return Ok(Self { name, cluster, brokers });
            }
        }
        Err(Error::NoSuchConsumerGroup(name.into()))
    }

    /// As [`Self::find`], but also for a group that has yet to start, unless its name looks like a slip for another's.
    /// Returns whether it is new.
    pub async fn find_or_new(
        cluster: &'a Cluster,
        brokers: &'a [BrokerGroup<'a>],
        name: &'a str,
    ) -> Result<(Self, bool)> {
        names::check_group(name)?;
        let (group, mut known) = (Self { name, cluster, brokers }, BTreeSet::new());
        for broker in brokers {
            match broker.ask(async |client| if_allowed(client.group_names().await)).await? {
                Some(names) if !names.contains(name) => known.extend(names),
                _ => return Ok((group, false)),
            }
        }
        // Names that differ in a number, as billing-2 does from billing-1, are meant to.
        let letters = |name: &str| name.to_lowercase().replace(|it: char| it.is_ascii_digit(), "");
        let is_slip = |known: &String| {
            known.eq_ignore_ascii_case(name)
                || (name.len() > 4 && strsim::damerau_levenshtein(&letters(known), &letters(name)) == 1)
        };
        match known.into_iter().find(is_slip) {
            Some(known) => Err(Error::MistypedConsumerGroup { group: name.into(), known }),
            None => Ok((group, true)),
        }
    }

    /// What any broker can tell of the group's progress and members.
    pub(crate) async fn row(&self) -> Result<GroupRow> {
        let (progress, members) = tokio::try_join!(self.progress(None), self.online())?;
        Ok(GroupRow {
            name: self.name.into(),
            members: members.consumers.len(),
            lag: progress.lag,
            waiting_since: progress.waiting_since(),
            out_per_second: progress.messages_per_second,
            topics: progress.topics(&members),
            ..GroupRow::default()
        })
    }

    /// The group itself goes last, so that a failed attempt can be repeated.
    pub async fn delete(&self, with_dead_letters: bool) -> Result<()> {
        let name = self.name;
        // A user without the admin right is refused here, before anything is deleted.
        for broker in self.brokers {
            broker.ask(async |client| client.group_names().await).await?;
        }
        if !self.online().await?.consumers.is_empty() {
            return Err(Error::ConsumersOnline(name.into()));
        }
        if !with_dead_letters && self.dead_letter_count().await? > 0 {
            return Err(Error::HasDeadLetters(name.into()));
        }
        for topic in [names::retry_topic(name), names::dead_letter_topic(name)] {
            if self.cluster.route(&topic).await?.is_some() {
                topic::delete(self.cluster, &topic).await?;
            }
        }
        for broker in self.brokers {
            broker.ask(async |client| client.delete_group(name).await).await?;
        }
        Ok(())
    }
}
