//! The [`Roster`] with its sessions: it tells clients to rebalance, and replication that something changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::attendees::Attendee;
use super::declarations::{Channel, Declarations, Profile};
use super::directory::{Client, Directory};
use super::roster::{Parting, Roster};
use crate::role::RoleState;
use crate::session::SessionId;
use crate::task::set;

const EXPIRY_SCAN: Duration = Duration::from_secs(5);
const LOCK_SCAN: Duration = Duration::from_millis(500);
/// When a client id turns up on a second connection, the first is soon given a reason to show that it is still in use.
const SECOND_SESSION_PAUSE: Duration = Duration::from_secs(2);
/// After a round of notices, the next waits this many times as long as it took.
const NOTICE_PAUSE_FACTOR: u32 = 9;
/// After a takeover, how many notices go out and how far apart. A consumer asks one random broker group for its
/// members, so one notice may not make it touch its dead connection. A Go client stays on a silent connection until its
/// next route, 30 s away at most, and needs a notice after that.
const TAKEOVER_NOTICES: [(u32, Duration); 2] = [(8, Duration::from_secs(1)), (17, Duration::from_secs(2))];

pub struct Groups {
    roster: Mutex<Roster>,
    /// Taken before the roster, where both are.
    declarations: Mutex<Declarations>,
    clients: Arc<Directory>,
    revision: watch::Sender<u64>,
    role_state: Arc<RoleState>,
    /// The groups whose members are owed a notice. One covers any number of changes, so a crowd that leaves at once
    /// costs in proportion to its size.
    unbalanced: Mutex<HashSet<String>>,
    notices_due: Notify,
}

impl Groups {
    pub(crate) fn new(role_state: Arc<RoleState>, clients: Arc<Directory>) -> Self {
        let (roster, revision, unbalanced, notices_due, declarations) = Default::default();
        Self { roster, declarations, clients, revision, role_state, unbalanced, notices_due }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Roster) -> T) -> T {
        look(&self.roster.lock())
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Roster, Instant) -> T) -> T {
        let mut roster = self.roster.lock();
        let outcome = change(&mut roster, Instant::now());
        set(&self.revision, roster.revision());
        outcome
    }

    /// Found through the roster, so that nobody from outside the group can stand in for it.
    pub fn member(&self, group: &str, id: &str) -> Option<Client> {
        self.clients.on(self.read(|roster| roster.session_of(group, id))?)
    }

    /// Follows a heartbeat that the roster has taken.
    pub(crate) fn declare(self: &Arc<Self>, group: &str, id: &str, session: SessionId, profile: Profile, via: Channel) {
        let mut declarations = self.declarations.lock();
        let is_new = declarations.declare(group, session, profile, via, Instant::now());
        if is_new && declarations.shares_its_port(group, session, self.read(|roster| roster.sessions_of(group, id))) {
            self.request_rebalance_after(SECOND_SESSION_PAUSE, group.into());
        }
    }

    /// Notes that the session is in use for the group.
    pub(crate) fn hear(&self, group: &str, session: SessionId) {
        self.declarations.lock().hear(group, session, Instant::now());
    }

    /// One for each running consumer, so two that share a client id are both there.
    pub fn attendees(&self, group: &str) -> Vec<Attendee> {
        let (now, mut attendees) = (Instant::now(), Vec::new());
        for id in self.read(|roster| roster.members(group)) {
            let declarations = self.declarations.lock();
            let sessions = declarations.processes(group, self.read(|roster| roster.sessions_of(group, &id)), now);
            attendees.extend(sessions.iter().map(|&session| Attendee {
                id: id.clone(),
                client: self.clients.on(session),
                profile: declarations.profile(group, session),
                is_duplicate: sessions.len() > 1,
            }));
            attendees.extend(sessions.is_empty().then_some(Attendee {
                id,
                client: None,
                profile: None,
                is_duplicate: false,
            }));
        }
        attendees
    }

    pub fn watch_revision(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    pub(crate) fn disconnect(&self, session: SessionId, will_return: bool) {
        if !self.clients.remove(session) {
            return;
        }
        let parting = match (will_return, self.role_state.role().is_slave()) {
            (_, true) => Parting::Unknown,
            (true, false) => Parting::Moving,
            (false, false) => Parting::Left,
        };
        self.request_rebalance(self.change(|roster, now| roster.close(session, parting, now)));
    }

    /// Asks the members of these groups to share out their queues again. A slave leaves that to its master.
    pub(crate) fn request_rebalance(&self, groups: impl IntoIterator<Item = String>) {
        let mut groups = groups.into_iter().peekable();
        if groups.peek().is_some() && !self.role_state.role().is_slave() {
            self.unbalanced.lock().extend(groups);
            self.notices_due.notify_one();
        }
    }

    pub(crate) fn request_rebalance_after(self: &Arc<Self>, pause: Duration, group: String) {
        if self.read(|roster| roster.is_online(&group)) {
            let groups = self.clone();
            tokio::spawn(async move {
                sleep(pause).await;
                groups.request_rebalance([group]);
            });
        }
    }

    /// Makes consumers rebalance, over the connections that they have to this member as a slave. The request that this
    /// takes shows them that their connection to the broker group's address is dead, long before their pulls would.
    pub(crate) async fn request_rebalances_after_takeover(&self) {
        for (notices, interval) in TAKEOVER_NOTICES {
            for _ in 0..notices {
                self.request_rebalance(self.read(Roster::group_names));
                sleep(interval).await;
            }
        }
    }

    /// Sends the notices, and drops the members that have been silent for `silence`.
    pub(crate) async fn run(self: Arc<Self>, silence: Duration) {
        let notices = async {
            loop {
                self.notices_due.notified().await;
                let began = Instant::now();
                self.send_notices().await;
                sleep(LOCK_SCAN.min(NOTICE_PAUSE_FACTOR * began.elapsed())).await;
            }
        };
        let members = async {
            loop {
                sleep(EXPIRY_SCAN.min(silence)).await;
                self.request_rebalance(self.change(|roster, now| roster.expire(silence, now)));
                self.declarations.lock().prune(|group| self.read(|roster| roster.all_sessions(group).collect()));
            }
        };
        // Go and Java 4 would ask for a refused lock again only at their next rebalance, up to 20 s later.
        let locks = async {
            loop {
                sleep(LOCK_SCAN).await;
                self.request_rebalance(self.change(Roster::take_freed_locks));
            }
        };
        tokio::join!(notices, members, locks);
    }

    async fn send_notices(&self) {
        let groups = std::mem::take(&mut *self.unbalanced.lock());
        for group in groups {
            for session in self.read(|roster| Vec::from_iter(roster.sessions(&group))) {
                self.clients.on(session).inspect(|client| client.session.request_rebalance(&group));
                consume_budget().await;
            }
        }
    }
}
