//! Looks at the online consumer groups every few seconds, on the master. One look cannot tell a stuck queue from a long
//! one, or say whether a lag grows. It also warns of members that conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_model::diagnosis::{Conflict, ConflictKind, Flow, conflicts};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::place::{Next, Place};
use crate::groups::{Attendee, Roster};
use crate::manage::Positions;
use crate::offsets::QueueKey;
use crate::task::blocking;

/// Consumers commit about this often.
const PERIOD: Duration = Duration::from_secs(5);
/// A round that takes long is followed by a pause this many times as long.
const REST: u32 = 50;
/// A flow covers between one and two of these.
const HALF_WINDOW: Duration = Duration::from_secs(30);
/// Of all groups together, which is about 25 MiB.
const MAX_QUEUES: usize = 200_000;
/// Of one group, which can have as many as it has topics.
const MAX_CONFLICTS: usize = 16;

#[derive(Default)]
pub struct Watch(Mutex<HashMap<String, Watched>>);

#[derive(Clone, Default)]
struct Watched {
    /// By topic and queue id.
    tracks: HashMap<String, Vec<Track>>,
    conflicts: BTreeSet<Conflict>,
}

#[derive(Clone, Copy)]
pub struct Track {
    older: Sample,
    newer: Sample,
    next: Option<Next>,
    next_since: Instant,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    stored: u64,
    finished: u64,
}

impl Track {
    fn new(place: &Place, now: Instant) -> Self {
        let sample = Sample { at: now, stored: place.progress.broker_offset, finished: place.progress.consumer_offset };
        Self { older: sample, newer: sample, next: place.next, next_since: now }
    }

    pub fn followed_by(self, place: &Place, now: Instant) -> Self {
        let mut new = Self::new(place, now);
        // After a reset, the samples before it say nothing about the consumers' speed.
        if new.newer.finished < self.newer.finished || new.newer.stored < self.newer.stored {
            return new;
        }
        (new.older, new.newer) =
            if now < self.newer.at + HALF_WINDOW { (self.older, self.newer) } else { (self.newer, new.newer) };
        new.next_since = if new.next == self.next { self.next_since } else { now };
        new
    }

    pub fn stalled_for(&self, now: Instant) -> Duration {
        self.next.map_or(Duration::ZERO, |_| now - self.next_since)
    }

    pub fn flow(&self, place: &Place, now: Instant) -> Flow {
        Flow {
            millis: (now - self.older.at).as_millis() as u64,
            stored: place.progress.broker_offset.saturating_sub(self.older.stored),
            finished: place.progress.consumer_offset.saturating_sub(self.older.finished),
        }
    }
}

impl Watch {
    /// By queue id. It is empty until the group has been seen online.
    pub(super) fn tracks(&self, group: &str, topic: &str) -> Vec<Track> {
        self.0.lock().get(group).and_then(|watched| watched.tracks.get(topic).cloned()).unwrap_or_default()
    }

    /// The kinds of conflict in each group that has any.
    pub fn conflicts(&self) -> BTreeMap<String, BTreeSet<ConflictKind>> {
        let groups = self.0.lock();
        let troubled = groups.iter().filter(|(_, watched)| !watched.conflicts.is_empty());
        troubled.map(|(name, watched)| (name.clone(), watched.conflicts.iter().map(|it| it.kind).collect())).collect()
    }

    /// Waits for the disk.
    fn look(&self, positions: &Positions) {
        let mut names = positions.groups.read(Roster::group_names);
        // The same groups come first in each round, in case there are too many queues.
        names.sort_unstable();
        let (mut groups, mut room) = (HashMap::new(), MAX_QUEUES);
        for name in names {
            let members = Vec::from_iter(positions.groups.attendees(&name).iter().map(Attendee::describe));
            if members.is_empty() {
                continue;
            }
            let before = self.0.lock().get(&name).cloned().unwrap_or_default();
            let conflicts = some_of_each_kind(conflicts(&members));
            for conflict in conflicts.difference(&before.conflicts) {
                let (kind, summary) = (conflict.kind.label(), conflict.summary());
                tracing::warn!(group = name, kind, "{summary} See `gantry group diagnose {name}`");
            }
            let tracks = follow(positions, &name, &before, &mut room);
            groups.insert(name, Watched { tracks, conflicts });
        }
        *self.0.lock() = groups;
    }
}

fn some_of_each_kind(mut conflicts: BTreeSet<Conflict>) -> BTreeSet<Conflict> {
    let mut counts = BTreeMap::<_, usize>::new();
    conflicts
        .retain(|conflict| *counts.entry(conflict.kind).and_modify(|count| *count += 1).or_insert(1) <= MAX_CONFLICTS);
    conflicts
}

/// A topic that cannot be read starts afresh in the next round.
fn follow(positions: &Positions, group: &str, before: &Watched, room: &mut usize) -> HashMap<String, Vec<Track>> {
    let follow_topic = |topic: String| {
        let queues = positions.topic(&topic).ok()?.read_queue_nums;
        *room = room.checked_sub(queues as usize)?;
        let (key, earlier, now) = (QueueKey::new(group, &topic, 0), before.tracks.get(&topic), Instant::now());
        let track = |queue| {
            let place = Place::of(positions, &QueueKey { queue, ..key.clone() }).ok()?;
            let earlier = earlier.and_then(|tracks| tracks.get(queue as usize));
            Some(earlier.map_or_else(|| Track::new(&place, now), |track| track.followed_by(&place, now)))
        };
        Some((topic, (0..queues).map(track).collect::<Option<_>>()?))
    };
    positions.topics_of(group).into_iter().filter_map(follow_topic).collect()
}

pub async fn watch_forever(watch: Arc<Watch>, positions: Positions) {
    loop {
        let began = Instant::now();
        if positions.role_state.role().is_master() {
            let (watch, positions) = (watch.clone(), positions.clone());
            blocking(move || watch.look(&positions)).await;
        } else {
            watch.0.lock().clear();
        }
        sleep((began.elapsed() * REST).clamp(PERIOD, HALF_WINDOW)).await;
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::QueueOffset;
    use gantry_model::consumer::QueueProgress;

    use super::*;

    fn place(finished: u64, stored: u64) -> Place {
        Place {
            progress: QueueProgress { consumer_offset: finished, broker_offset: stored, ..QueueProgress::default() },
            next: (finished < stored).then_some(Next { offset: QueueOffset(finished), token: None }),
        }
    }

    #[test]
    fn a_stall_counts_from_when_a_message_first_waited_at_that_offset() {
        let start = Instant::now();
        let mut track = Track::new(&place(5, 5), start);
        let stalls = [(100, 5, 5), (105, 5, 6), (125, 5, 9), (130, 6, 9)].map(|(second, finished, stored)| {
            let now = start + Duration::from_secs(second);
            track = track.followed_by(&place(finished, stored), now);
            track.stalled_for(now).as_secs()
        });
        assert_eq!(stalls, [0, 0, 20, 0]);
    }

    #[test]
    fn a_flow_covers_the_last_minute_at_most_and_nothing_from_before_a_reset() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut track = Track::new(&place(0, 0), start);
        for second in (5..=100).step_by(5) {
            track = track.followed_by(&place(second, 3 * second), at(second));
        }
        assert_eq!(track.flow(&place(100, 300), at(100)), Flow { millis: 40_000, stored: 120, finished: 40 });
        let reset = place(0, 315);
        assert_eq!(track.followed_by(&reset, at(105)).flow(&reset, at(105)), Flow::default());
    }
}
