//! Keeps messages invisible for a push consumer, which names no invisible time, while its session lasts.
//!
//! Only this master knows whose a message is. The next one renews nothing that it has not handed out itself, since the
//! reply may never have reached the consumer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use gantry_model::{QueueOffset, now_millis};
use gantry_store::{Catalog, PopAction, PopChange, QueueKey, Unacked};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;

use super::selection::Taken;
use crate::log::Log;
use crate::session::SessionId;

pub(super) const FIRST_PERIOD: Duration = Duration::from_secs(30);
/// A message is renewed for as long as it has been held, within these, so that slow consumers cost few records.
const PERIOD_MILLIS: (i64, i64) = (FIRST_PERIOD.as_millis() as i64, 120_000);
/// What is left of a period when it is renewed. A consumer has at least this long to acknowledge after a failover.
const MARGIN_MILLIS: i64 = 20_000;
const LONGEST_HOLD_MILLIS: i64 = 3 * 60 * 60 * 1000;
/// How soon the messages of a client that has finished return.
const RETURN_MILLIS: i64 = 1000;
const TICK: Duration = Duration::from_secs(1);
/// Of all sessions together.
const MAX_BATCHES: usize = 200_000;
/// The batches that are renewed with one write.
const SLICE: usize = 256;

pub(crate) struct Renewals {
    log: Log,
    sessions: Mutex<HashMap<SessionId, VecDeque<HeldBatch>>>,
    batches: AtomicUsize,
}

/// Messages that were received together. Acknowledgements do not come here: the catalog says which are left.
struct HeldBatch {
    key: QueueKey,
    token: u32,
    offsets: Vec<QueueOffset>,
    since: i64,
}

impl HeldBatch {
    fn left<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = Unacked> + 'a {
        let in_flight = catalog.in_flight(&self.key);
        let all = self.offsets.iter().filter_map(move |&offset| in_flight?.get(offset));
        all.filter(|message| message.token == self.token && message.is_renewed)
    }

    /// Hides those that are left until `visible_at`, if they are `wanted`.
    fn hide(&self, catalog: &Catalog, visible_at: i64, wanted: impl Fn(&Unacked) -> bool) -> Option<PopChange> {
        let replace = |old| PopAction::Replace { old, new: Unacked { visible_at, ..old } };
        let actions = Vec::from_iter(self.left(catalog).filter(wanted).map(replace));
        (!actions.is_empty()).then(|| PopChange { key: self.key.clone(), actions })
    }

    fn renewal(&self, catalog: &Catalog, now: i64) -> Option<PopChange> {
        let period = (now - self.since).clamp(PERIOD_MILLIS.0, PERIOD_MILLIS.1);
        self.hide(catalog, now + period, |message| message.visible_at - now <= MARGIN_MILLIS)
    }
}

impl Renewals {
    pub fn new(log: Log) -> Self {
        Self { log, sessions: Mutex::default(), batches: AtomicUsize::new(0) }
    }

    pub(super) fn has_room(&self) -> bool {
        self.batches.load(Ordering::Relaxed) < MAX_BATCHES
    }

    pub(super) fn hold(&self, session: SessionId, taken: &[Taken]) {
        let (mut sessions, since) = (self.sessions.lock(), now_millis());
        for Taken { key, messages, .. } in taken {
            let held = sessions.entry(session).or_default();
            // Two are looked at for each that is added, so that a busy consumer's finished batches do not pile up.
            self.visit(held, 2, since, |_, _| {});
            let offsets = messages.iter().map(|message| message.offset).collect();
            held.push_back(HeldBatch { key: key.clone(), token: messages[0].token, offsets, since });
            self.batches.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The session that has each of the group's deliveries, by its token.
    pub fn holders(&self, group: &str) -> HashMap<u32, SessionId> {
        let sessions = self.sessions.lock();
        let batches = sessions.iter().flat_map(|(session, held)| held.iter().map(move |batch| (batch, *session)));
        batches.filter(|(batch, _)| *batch.key.group == *group).map(|(batch, session)| (batch.token, session)).collect()
    }

    pub(super) fn leave(&self, session: SessionId, has_finished: bool) {
        let Some(mut held) = self.sessions.lock().remove(&session) else { return };
        self.batches.fetch_sub(held.len(), Ordering::Relaxed);
        let (catalog, visible_at) = (self.log.reader.snapshot(), now_millis() + RETURN_MILLIS);
        for slice in held.make_contiguous().chunks(SLICE).filter(|_| has_finished) {
            let changes = slice.iter().filter_map(|held| held.hide(&catalog, visible_at, |_| true));
            drop(self.log.write_pop(changes.collect(), None));
        }
    }

    /// Looks at the first `count` batches. It drops those that are over, and shows the others and puts them last.
    fn visit(
        &self,
        held: &mut VecDeque<HeldBatch>,
        count: usize,
        now: i64,
        mut show: impl FnMut(&HeldBatch, &Catalog),
    ) {
        let catalog = self.log.reader.catalog();
        for _ in 0..count.min(held.len()) {
            let is_live =
                |batch: &HeldBatch| now - batch.since < LONGEST_HOLD_MILLIS && batch.left(&catalog).next().is_some();
            match held.pop_front().filter(is_live) {
                Some(batch) => held.extend(Some(batch).inspect(|batch| show(batch, &catalog))),
                None => _ = self.batches.fetch_sub(1, Ordering::Relaxed),
            }
        }
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            self.renew(now_millis()).await;
        }
    }

    async fn renew(&self, now: i64) {
        let sessions = Vec::from_iter(self.sessions.lock().iter().map(|(&session, held)| (session, held.len())));
        for (session, batches) in sessions {
            for done in (0..batches).step_by(SLICE) {
                let mut changes = Vec::new();
                if let Some(held) = self.sessions.lock().get_mut(&session) {
                    let count = SLICE.min(batches - done);
                    self.visit(held, count, now, |batch, catalog| changes.extend(batch.renewal(catalog, now)));
                }
                // After a failure the next round tries again. A slave's batches end as their messages are acknowledged.
                if !changes.is_empty() && self.log.write_pop(changes, None).await.is_err() {
                    return;
                }
                consume_budget().await;
            }
        }
        self.sessions.lock().retain(|_, held| !held.is_empty());
    }
}
