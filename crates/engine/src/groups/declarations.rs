//! What each connection of a consumer group says of itself. The roster keeps only one set of filters for a group and one
//! entry for a client id, which hides the members that disagree. No I/O and no clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_model::consumer::ConsumerData;

use crate::session::SessionId;

/// Of all distinct profiles together. Past it, a member's own subscriptions are unknown.
const MAX_BYTES: usize = 32 << 20;
const MAX_NAMESPACE_CHARS: usize = 255;
/// A client that moves to a new connection may still have a request on its way on the old one.
const MIN_OVERLAP: Duration = Duration::from_secs(1);
/// Clients send a heartbeat every 30 s.
const MAX_SILENCE: Duration = Duration::from_secs(45);

/// What a front knows of a heartbeat beside its contents.
#[derive(Clone, Copy, Default)]
pub struct Channel<'a> {
    pub namespace: &'a str,
    /// After a failover, one client can reach a member both there and at the member's own port.
    pub is_group_port: bool,
}

/// Members that agree share one.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub namespace: String,
    pub broadcasts: bool,
    pub only_pops: bool,
    /// The type and the text of each topic's filter.
    pub filters: BTreeMap<String, (String, String)>,
}

impl Profile {
    pub fn new(consumer: &ConsumerData, channel: Channel, only_pops: bool) -> Self {
        let subscriptions = consumer.subscription_data_set.iter();
        let filters = subscriptions.map(|it| (it.topic.clone(), (it.expression_type.clone(), it.sub_string.clone())));
        Self {
            namespace: channel.namespace.chars().take(MAX_NAMESPACE_CHARS).collect(),
            broadcasts: consumer.broadcasts(),
            only_pops,
            filters: filters.collect(),
        }
    }

    fn bytes(&self) -> usize {
        let filters = self.filters.iter().map(|(topic, (kind, text))| 128 + topic.len() + kind.len() + text.len());
        128 + self.namespace.len() + filters.sum::<usize>()
    }
}

#[derive(Default)]
pub struct Declarations {
    groups: HashMap<String, HashMap<SessionId, Declaration>>,
    profiles: HashSet<Arc<Profile>>,
    bytes: usize,
}

struct Declaration {
    profile: Option<Arc<Profile>>,
    is_group_port: bool,
    since: Instant,
    heard: Instant,
}

impl Declarations {
    /// Returns whether the session is new to the group. A gRPC heartbeat names no topics, and so changes none.
    pub fn declare(&mut self, group: &str, session: SessionId, profile: Profile, via: Channel, now: Instant) -> bool {
        let is_silent_on_topics = profile.only_pops && profile.filters.is_empty();
        let profile = self.share(profile);
        let sessions = self.groups.entry(group.into()).or_default();
        let is_new = !sessions.contains_key(&session);
        let first = Declaration { profile: None, is_group_port: via.is_group_port, since: now, heard: now };
        let declaration = sessions.entry(session).or_insert(first);
        declaration.heard = now;
        if is_new || !is_silent_on_topics {
            declaration.profile = profile;
        }
        is_new
    }

    fn share(&mut self, profile: Profile) -> Option<Arc<Profile>> {
        if let Some(known) = self.profiles.get(&profile) {
            return Some(known.clone());
        }
        self.bytes = Some(self.bytes + profile.bytes()).filter(|&bytes| bytes <= MAX_BYTES)?;
        Some(Arc::new(profile)).inspect(|profile| _ = self.profiles.insert(profile.clone()))
    }

    /// Notes that the session is in use for the group.
    pub fn hear(&mut self, group: &str, session: SessionId, now: Instant) {
        if let Some(declaration) = self.groups.get_mut(group).and_then(|sessions| sessions.get_mut(&session)) {
            declaration.heard = now;
        }
    }

    pub fn profile(&self, group: &str, session: SessionId) -> Option<Arc<Profile>> {
        self.groups.get(group)?.get(&session)?.profile.clone()
    }

    /// Whether another of `sessions` came in at the same port.
    pub fn shares_its_port(&self, group: &str, session: SessionId, sessions: Vec<SessionId>) -> bool {
        let port = |session| Some(self.groups.get(group)?.get(&session)?.is_group_port);
        sessions.into_iter().any(|other| other != session && port(other) == port(session))
    }

    /// Of the sessions of one client id, one for each process, the oldest first. A client that has reconnected uses only
    /// its newest session, so an older one is another process only if it has been used since.
    pub fn processes(&self, group: &str, mut sessions: Vec<SessionId>, now: Instant) -> Vec<SessionId> {
        sessions.sort_unstable();
        let of = |session| self.groups.get(group)?.get(&session);
        let Some(last) = sessions.pop() else { return sessions };
        let is_current = |it: &Declaration| now < it.heard + MAX_SILENCE;
        sessions.retain(|&older| {
            of(older).zip(of(last)).is_some_and(|(older, newest)| {
                older.is_group_port == newest.is_group_port
                    && older.heard >= newest.since + MIN_OVERLAP
                    && is_current(older)
                    && is_current(newest)
            })
        });
        sessions.push(last);
        sessions
    }

    /// Keeps the sessions that `sessions_of` still gives for their group.
    pub fn prune(&mut self, sessions_of: impl Fn(&str) -> HashSet<SessionId>) {
        self.groups.retain(|group, declared| {
            let current = sessions_of(group);
            declared.retain(|session, _| current.contains(session));
            !declared.is_empty()
        });
        self.profiles.retain(|profile| Arc::strong_count(profile) > 1);
        self.bytes = self.profiles.iter().map(|profile| profile.bytes()).sum();
    }
}

#[cfg(test)]
mod tests {
    use gantry_model::consumer::Subscription;

    use super::*;

    fn profile(tags: &str) -> Profile {
        Profile::new(&ConsumerData::new("g", vec![Subscription::tags("t", tags)]), Channel::default(), false)
    }

    #[test]
    fn two_sessions_of_one_id_are_two_processes_only_while_both_are_in_use_on_one_port() {
        let (mut all, start) = (Declarations::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        all.declare("g", 1, profile("*"), Channel::default(), at(0));
        all.declare("g", 2, profile("*"), Channel::default(), at(10));
        all.hear("g", 1, at(10));
        assert_eq!(all.processes("g", vec![2, 1], at(11)), [2], "it has reconnected");
        all.hear("g", 1, at(12));
        assert_eq!(all.processes("g", vec![2, 1], at(12)), [1, 2]);
        all.hear("g", 2, at(40));
        assert_eq!(all.processes("g", vec![2, 1], at(60)), [2], "the first has fallen silent");

        all.declare("g", 3, profile("*"), Channel { is_group_port: true, ..Channel::default() }, at(60));
        all.hear("g", 2, at(70));
        assert_eq!(all.processes("g", vec![2, 3], at(70)), [3], "its slave has become the master");
    }

    #[test]
    fn members_that_agree_cost_one_profile_and_room_comes_back() {
        let (mut all, now, long) = (Declarations::default(), Instant::now(), "x".repeat(MAX_BYTES / 2));
        let mut declare = |session, tags: &str| all.declare("g", session, profile(tags), Channel::default(), now);
        assert_eq!([declare(1, &long), declare(2, &long), declare(2, &long)], [true, true, false]);
        declare(3, &format!("{long}y"));
        assert_eq!([1, 2, 3].map(|session| all.profile("g", session).is_some()), [true, true, false]);

        all.prune(|_| HashSet::from([3]));
        all.declare("g", 3, profile(&format!("{long}y")), Channel::default(), now);
        assert_eq!([1, 3].map(|session| all.profile("g", session).is_some()), [false, true]);
    }
}
