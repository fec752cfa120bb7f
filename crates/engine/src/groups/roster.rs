//! Who is in which consumer group, what they subscribe to and which queues they have locked. No I/O and no clock.
//!
//! A client is a member while it heartbeats on some session, or while another broker vouches for it. Vouching is
//! what lets a new master answer correctly in the 30 s before it gets each client's heartbeat.

mod size;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_model::consumer::{ConsumerData, MessageQueue, Subscription};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::locks::{HeldLock, Locks};
use crate::Result;
use crate::session::SessionId;

/// Outlasts a client's heartbeat period, counted from the last of the master's regular updates.
const VOUCH: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Roster {
    groups: HashMap<String, RosterGroup>,
    /// The groups and client ids for which each session has sent heartbeats, so that closing one looks at no others.
    memberships: HashMap<SessionId, HashSet<(String, String)>>,
    revision: u64,
    /// What the groups count for, in [`size`].
    bytes: usize,
}

#[derive(Default)]
struct RosterGroup {
    members: BTreeMap<String, Presence>,
    /// How the group consumes, without its subscriptions.
    style: ConsumerData,
    subscriptions: HashMap<String, Subscribed>,
    locks: Locks,
    revision: u64,
    bytes: usize,
}

#[derive(Default)]
struct Presence {
    heartbeats: HashMap<SessionId, Instant>,
    vouched_until: Option<Instant>,
    /// It only receives by POP, so the others must leave it no queues.
    only_pops: bool,
}

#[derive(Clone)]
pub struct Subscribed {
    pub subscription: Subscription,
    pub filter: Result<Arc<Filter>>,
}

/// One group, as it travels between a master and its slaves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupState {
    consumer: ConsumerData,
    /// Each member, and for how long it is vouched for.
    members: Vec<(String, Duration)>,
    /// The same, of those that only receive by POP. An earlier release passes over them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    popping_members: Vec<(String, Duration)>,
    locks: Vec<HeldLock>,
}

/// What a closed session says about the clients that used it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    /// They are gone, whoever has vouched for them.
    Left,
    /// They are about to reconnect.
    Moving,
    /// Nothing: the master knows better.
    Unknown,
}

impl Roster {
    /// Rises with every change that slaves should hear of.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn knows(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn members(&self, group: &str) -> Vec<String> {
        self.groups.get(group).map(|group| group.members.keys().cloned().collect()).unwrap_or_default()
    }

    pub fn pulling_members(&self, group: &str) -> Vec<String> {
        let members = self.groups.get(group).into_iter().flat_map(|group| &group.members);
        members.filter(|(_, member)| !member.only_pops).map(|(id, _)| id.clone()).collect()
    }

    pub fn is_online(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| !group.members.is_empty())
    }

    /// How the group consumes and what it subscribes to, while it has members.
    pub fn consumer(&self, name: &str) -> Option<ConsumerData> {
        self.groups.get(name).filter(|group| !group.members.is_empty()).map(|group| group.consumer(name))
    }

    pub fn subscription(&self, group: &str, topic: &str) -> Option<Subscribed> {
        self.groups.get(group)?.subscriptions.get(topic).cloned()
    }

    pub fn starts_from_a_time(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.style.consume_from_where == "CONSUME_FROM_TIMESTAMP")
    }

    /// Whether the group consumes in order, as far as its locks show.
    pub fn holds_locks(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| !group.locks.is_empty())
    }

    pub fn broadcasts(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.style.broadcasts())
    }

    /// Each group that has a member, with each of its topics and whether it broadcasts.
    pub fn interests(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        self.groups.iter().filter(|(_, group)| !group.members.is_empty()).flat_map(|(name, group)| {
            group.subscriptions.keys().map(move |topic| (name.as_str(), topic.as_str(), group.style.broadcasts()))
        })
    }

    /// As [`Self::interests`], for one topic.
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = (&str, bool)> {
        let groups = self
            .groups
            .iter()
            .filter(|(_, group)| !group.members.is_empty() && group.subscriptions.contains_key(topic));
        groups.map(|(name, group)| (name.as_str(), group.style.broadcasts()))
    }

    pub fn group_names(&self) -> Vec<String> {
        self.groups.keys().cloned().collect()
    }

    /// The newest one on which this client has sent a heartbeat for the group.
    pub fn session_of(&self, group: &str, client: &str) -> Option<SessionId> {
        self.groups.get(group)?.members.get(client)?.heartbeats.keys().copied().max()
    }

    /// All on which this client has sent heartbeats for the group.
    pub fn sessions_of(&self, group: &str, client: &str) -> Vec<SessionId> {
        let member = self.groups.get(group).and_then(|group| group.members.get(client));
        member.into_iter().flat_map(|member| member.heartbeats.keys().copied()).collect()
    }

    /// Those of all the group's members.
    pub fn all_sessions(&self, group: &str) -> impl Iterator<Item = SessionId> {
        let members = self.groups.get(group).into_iter().flat_map(|group| group.members.values());
        members.flat_map(|member| member.heartbeats.keys().copied())
    }

    /// Each group, with whether its consumers are push consumers, and their sessions.
    pub fn attendance(&self) -> Vec<(String, bool, Vec<SessionId>)> {
        let attendance = self.groups.iter().map(|(name, group)| {
            let sessions = group.members.values().flat_map(|member| member.heartbeats.keys().copied());
            (name.clone(), group.style.consume_type == "CONSUME_PASSIVELY", sessions.collect())
        });
        attendance.collect()
    }

    /// The sessions of the members that share the group's queues. A broadcasting group has none.
    pub fn sessions(&self, group: &str) -> impl Iterator<Item = SessionId> {
        (!self.broadcasts(group)).then(|| self.all_sessions(group)).into_iter().flatten()
    }

    /// Returns whether the group must rebalance.
    pub fn heartbeat(&mut self, client: &str, consumer: ConsumerData, session: SessionId, now: Instant) -> bool {
        let group = self.groups.entry(consumer.group_name.clone()).or_default();
        let joined = !group.members.contains_key(client);
        let member = group.members.entry(client.into()).or_default();
        member.only_pops = false;
        if member.heartbeats.insert(session, now).is_none() {
            self.memberships.entry(session).or_default().insert((consumer.group_name.clone(), client.into()));
        }
        let update = group.subscribe(consumer);
        if joined || update != RosterChange::None {
            group.touch(&mut self.revision);
        }
        joined || update == RosterChange::Topics
    }

    /// The heartbeat of a consumer that only receives by POP. Its filters come with each receive, so its subscriptions
    /// are only for show, and never displace those by which other members pull.
    pub fn attend(&mut self, client: &str, consumer: ConsumerData, session: SessionId, now: Instant) {
        let group = self.groups.entry(consumer.group_name.clone()).or_default();
        let joined = !group.members.contains_key(client);
        let member = group.members.entry(client.into()).or_insert(Presence { only_pops: true, ..Presence::default() });
        if member.heartbeats.insert(session, now).is_none() {
            self.memberships.entry(session).or_default().insert((consumer.group_name.clone(), client.into()));
        }
        let (topics, known) = (&consumer.subscription_data_set, &group.subscriptions);
        let is_known = |new: &Subscription| known.get(&new.topic).is_some_and(|known| known.subscription == *new);
        let is_news = !(topics.is_empty() || (topics.len() == known.len() && topics.iter().all(is_known)));
        if is_news && group.members.values().all(|member| member.only_pops) {
            group.subscriptions.clear();
            group.subscribe(consumer);
        } else if group.style.consume_type.is_empty() {
            group.style = ConsumerData { subscription_data_set: Vec::new(), ..consumer };
        }
        if joined || is_news {
            group.touch(&mut self.revision);
        }
    }

    /// Returns whether the client was a member.
    pub fn unregister(&mut self, name: &str, client: &str) -> bool {
        let Some(group) = self.groups.get_mut(name) else { return false };
        group.touch(&mut self.revision);
        let Some(member) = group.members.remove(client) else { return false };
        member.heartbeats.into_keys().for_each(|session| forget(&mut self.memberships, session, name, client));
        true
    }

    /// Returns the groups that lost a member.
    pub fn close(&mut self, session: SessionId, parting: Parting, now: Instant) -> Vec<String> {
        let mut shrunk = Vec::new();
        for (name, client) in self.memberships.remove(&session).unwrap_or_default() {
            let Some(group) = self.groups.get_mut(&name) else { continue };
            let Some(member) = group.members.get_mut(&client) else { continue };
            member.heartbeats.remove(&session);
            match parting {
                Parting::Left => member.vouched_until = None,
                Parting::Moving => member.vouched_until = Some(now + VOUCH),
                Parting::Unknown => {}
            }
            if !member.is_present() {
                group.members.remove(&client);
                group.touch(&mut self.revision);
                shrunk.push(name);
            }
        }
        shrunk
    }

    /// Drops the members that have been silent for `silence`. Returns the groups that lost one.
    pub fn expire(&mut self, silence: Duration, now: Instant) -> Vec<String> {
        // An emptied group stays for one round, so that slaves hear that it is empty.
        self.groups.retain(|_, group| {
            group.locks.expire(now);
            !(group.members.is_empty() && group.locks.is_empty())
        });
        self.recount();
        let mut shrunk = Vec::new();
        for (name, group) in &mut self.groups {
            let before = group.members.len();
            group.members.retain(|client, member| {
                for (session, _) in member.heartbeats.extract_if(|_, at| now >= *at + silence) {
                    forget(&mut self.memberships, session, name, client);
                }
                member.vouched_until.take_if(|until| *until <= now);
                member.is_present()
            });
            if group.members.len() < before {
                group.touch(&mut self.revision);
                shrunk.push(name.clone());
            }
        }
        shrunk
    }

    /// Returns those of `queues` that the client now holds.
    pub fn lock(
        &mut self,
        group: &str,
        client: &str,
        mut queues: Vec<MessageQueue>,
        now: Instant,
    ) -> Vec<MessageQueue> {
        let group = self.groups.entry(group.into()).or_default();
        queues.retain(|queue| group.locks.take(queue, client, |holder| group.members.contains_key(holder), now));
        group.touch(&mut self.revision);
        queues
    }

    /// The groups in which a lock that a client was refused has become free. Each is returned once.
    pub fn take_freed_locks(&mut self, now: Instant) -> Vec<String> {
        let freed = self.groups.iter_mut().filter_map(|(name, RosterGroup { members, locks, .. })| {
            locks.take_freed(|holder| members.contains_key(holder), now).then(|| name.clone())
        });
        freed.collect()
    }

    pub fn unlock(&mut self, group: &str, client: &str, queues: &[MessageQueue]) {
        let Some(group) = self.groups.get_mut(group) else { return };
        queues.iter().for_each(|queue| group.locks.release(queue, client));
        group.touch(&mut self.revision);
    }

    /// The groups that changed after `revision`; with 0, all of them.
    pub fn export(&self, revision: u64, now: Instant) -> Vec<GroupState> {
        let changed = self.groups.iter().filter(|(_, group)| group.revision > revision);
        changed.map(|(name, group)| group.export(name, now)).collect()
    }

    /// Takes the master's word for these groups, in place of what it said before.
    pub fn replace(&mut self, states: Vec<GroupState>, now: Instant) {
        for state in &states {
            let Some(group) = self.groups.get_mut(&state.consumer.group_name) else { continue };
            group.members.retain(|_, member| {
                member.vouched_until = None;
                member.is_present()
            });
            group.locks = Locks::default();
        }
        self.merge(states, now);
    }

    /// Adds what another member knows to what this one does.
    pub fn merge(&mut self, states: Vec<GroupState>, now: Instant) {
        for GroupState { consumer, members, popping_members, locks } in states {
            let group = self.groups.entry(consumer.group_name.clone()).or_default();
            let popping = popping_members.into_iter().map(|member| (member, true));
            for ((client, vouched), only_pops) in members.into_iter().map(|member| (member, false)).chain(popping) {
                let member = group.members.entry(client).or_insert(Presence { only_pops, ..Presence::default() });
                let until = &mut member.vouched_until;
                *until = Some(now + vouched.min(VOUCH)).max(*until);
            }
            group.subscribe(consumer);
            group.locks.merge(locks, now);
            group.touch(&mut self.revision);
        }
    }
}

fn forget(
    memberships: &mut HashMap<SessionId, HashSet<(String, String)>>,
    session: SessionId,
    group: &str,
    client: &str,
) {
    memberships.entry(session).and_modify(|own| _ = own.remove(&(group.into(), client.into())));
}

#[derive(PartialEq)]
enum RosterChange {
    None,
    Filters,
    Topics,
}

impl RosterGroup {
    fn touch(&mut self, revision: &mut u64) {
        *revision += 1;
        self.revision = *revision;
    }

    /// A heartbeat replaces the whole group's set of topics. Within a topic the newer subscription stands.
    fn subscribe(&mut self, mut consumer: ConsumerData) -> RosterChange {
        let mut before = std::mem::take(&mut self.subscriptions);
        let (mut added, mut refiltered) = (false, false);
        for subscription in consumer.subscription_data_set.drain(..) {
            let subscribed = match before.remove(&subscription.topic) {
                Some(known) if known.subscription.sub_version >= subscription.sub_version => known,
                known => {
                    added |= known.is_none();
                    refiltered = true;
                    let filter = Filter::parse(&subscription.expression_type, &subscription.sub_string).map(Arc::new);
                    Subscribed { subscription, filter }
                }
            };
            self.subscriptions.insert(subscribed.subscription.topic.clone(), subscribed);
        }
        self.style = consumer;
        match (added || !before.is_empty(), refiltered) {
            (true, _) => RosterChange::Topics,
            (false, true) => RosterChange::Filters,
            (false, false) => RosterChange::None,
        }
    }

    fn consumer(&self, name: &str) -> ConsumerData {
        ConsumerData {
            group_name: name.into(),
            subscription_data_set: self.subscriptions.values().map(|known| known.subscription.clone()).collect(),
            ..self.style.clone()
        }
    }

    fn export(&self, name: &str, now: Instant) -> GroupState {
        let vouch = |member: &Presence| match member.vouched_until {
            Some(until) if member.heartbeats.is_empty() => until.saturating_duration_since(now),
            _ => VOUCH,
        };
        let members = |only_pops| {
            let members = self.members.iter().filter(|(_, member)| member.only_pops == only_pops);
            members.map(|(client, member)| (client.clone(), vouch(member))).collect()
        };
        GroupState {
            consumer: self.consumer(name),
            members: members(false),
            popping_members: members(true),
            locks: self.locks.export(now),
        }
    }
}

impl Presence {
    fn is_present(&self) -> bool {
        !self.heartbeats.is_empty() || self.vouched_until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENCE: Duration = Duration::from_secs(120);

    fn consumer(topic: &str, tags: &str, sub_version: i64) -> ConsumerData {
        ConsumerData::new("g", vec![Subscription { sub_version, ..Subscription::tags(topic, tags) }])
    }

    fn roster_of(clients: &[&str], now: Instant) -> Roster {
        let mut roster = Roster::default();
        for (session, client) in (1..).zip(clients) {
            assert!(roster.heartbeat(client, consumer("t", "A", 1), session, now));
        }
        roster
    }

    #[test]
    fn a_member_that_only_pops_stays_one_on_the_next_master() {
        let (mut master, mut slave, now) = (Roster::default(), Roster::default(), Instant::now());
        master.attend("popper", consumer("t", "red", 0), 1, now);
        master.heartbeat("puller", consumer("t", "blue", 5), 2, now);
        master.attend("popper", consumer("t", "red", 0), 1, now);
        slave.replace(master.export(0, now), now);
        assert_eq!(slave.members("g"), ["popper", "puller"]);
        assert_eq!(slave.pulling_members("g"), ["puller"]);
        assert_eq!(slave.subscription("g", "t").unwrap().subscription.sub_string, "blue");
    }

    #[test]
    fn a_client_on_two_connections_is_one_member_until_both_close() {
        let now = Instant::now();
        let mut roster = roster_of(&["a"], now);
        assert!(!roster.heartbeat("a", consumer("t", "A", 1), 2, now));
        assert!(roster.close(1, Parting::Left, now).is_empty());
        assert_eq!(roster.members("g"), ["a"]);
        assert_eq!(roster.close(2, Parting::Left, now), ["g"]);
        assert!(roster.members("g").is_empty());
    }

    #[test]
    fn the_newer_filter_wins_and_only_a_change_of_topics_rebalances() {
        let now = Instant::now();
        let mut roster = roster_of(&["a"], now);
        assert!(!roster.heartbeat("a", consumer("t", "B", 2), 1, now));
        assert!(!roster.heartbeat("a", consumer("t", "A", 1), 1, now));
        assert_eq!(roster.subscription("g", "t").unwrap().subscription.sub_string, "B");
        assert!(roster.heartbeat("a", consumer("u", "A", 1), 1, now));
        assert!(roster.subscription("g", "t").is_none());
    }

    #[test]
    fn a_slave_knows_the_members_for_a_heartbeat_period_after_its_master_is_gone() {
        let now = Instant::now();
        let mut slave = Roster::default();
        slave.replace(roster_of(&["a", "b"], now).export(0, now), now);
        assert!(slave.subscription("g", "t").is_some());
        slave.heartbeat("a", consumer("t", "A", 1), 9, now);
        assert!(slave.expire(SILENCE, now + Duration::from_secs(40)).is_empty());
        assert_eq!(slave.expire(SILENCE, now + VOUCH), ["g"]);
        assert_eq!(slave.members("g"), ["a"]);
    }

    #[test]
    fn a_slave_hears_of_departures_and_released_locks() {
        let now = Instant::now();
        let (mut master, mut slave) = (roster_of(&["a", "b"], now), Roster::default());
        let queues = vec![MessageQueue::default()];
        master.lock("g", "b", queues.clone(), now);
        slave.replace(master.export(0, now), now);
        assert!(slave.lock("g", "a", queues.clone(), now).is_empty());

        let told = master.revision();
        assert!(master.export(told, now).is_empty());
        master.unlock("g", "b", &queues);
        master.unregister("g", "b");
        slave.replace(master.export(told, now), now);
        assert_eq!(slave.members("g"), ["a"]);
        assert_eq!(slave.lock("g", "a", queues.clone(), now), queues);
    }

    /// Client `a` locks a queue at `now`. Returns the second at which `b`, who asks in vain, is told to ask again.
    fn seconds_until_b_gets_the_lock(mut roster: Roster, now: Instant) -> u64 {
        let queues = vec![MessageQueue::default()];
        let at = |second| now + Duration::from_secs(second);
        let told = (0..100).find(|&second| {
            let is_told = roster.take_freed_locks(at(second)) == ["g"];
            assert_eq!(roster.lock("g", "b", queues.clone(), at(second)) == queues, is_told, "after {second} s");
            is_told
        });
        assert!(roster.lock("g", "a", queues, at(told.unwrap())).is_empty());
        told.unwrap()
    }

    #[test]
    fn a_lock_outlasts_the_belief_of_a_holder_that_has_left_and_a_member_keeps_it_longer() {
        let now = Instant::now();
        let locked = || {
            let mut roster = roster_of(&["a", "b"], now);
            roster.lock("g", "a", vec![MessageQueue::default()], now);
            roster
        };
        assert_eq!(seconds_until_b_gets_the_lock(locked(), now), 60);

        let mut left = locked();
        left.close(1, Parting::Left, now);
        let mut next_master = Roster::default();
        next_master.replace(left.export(0, now), now);
        assert_eq!(seconds_until_b_gets_the_lock(left, now), 32);
        assert_eq!(seconds_until_b_gets_the_lock(next_master, now), 32);

        let mut back = locked();
        back.close(1, Parting::Left, now);
        back.heartbeat("a", consumer("t", "A", 1), 3, now);
        assert_eq!(seconds_until_b_gets_the_lock(back, now), 60);
    }

    #[test]
    fn a_moving_client_stays_and_a_silent_one_goes() {
        let now = Instant::now();
        let mut roster = roster_of(&["moving", "silent"], now);
        assert!(roster.close(1, Parting::Moving, now).is_empty());
        roster.heartbeat("moving", consumer("t", "A", 1), 3, now + Duration::from_secs(30));
        assert_eq!(roster.expire(SILENCE, now + SILENCE), ["g"]);
        assert_eq!(roster.members("g"), ["moving"]);
    }
}
