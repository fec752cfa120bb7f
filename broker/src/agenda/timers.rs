//! Delivers delayed messages when they are due.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gantry_model::record::Record;
use gantry_protocol::Refusal;
use gantry_store::{Pending, PendingQueue, Reader};
use tokio::sync::Semaphore;

use super::clock::{Clock, History};
use super::window::{Timer, Window};
use super::{Agendas, readdress};
use crate::log::{Settlement, blocking, refusal_of};
use crate::rewrite::Rewrite;

/// About 10 MiB when full.
const WINDOW: usize = 1 << 18;
/// The entries read between two looks at the clock.
const SCAN_STEP: usize = 8192;
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// The wall clock can be set while the broker sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A stream of new timers wakes this loop no more often than this.
const GATHERING: Duration = Duration::from_millis(2);

/// Returns when this member stops taking writes.
pub async fn deliver(agendas: &Agendas, clock: &Clock) -> Result<(), Refusal> {
    while deliver_until_a_jump(agendas, clock, clock.read().1).await? {}
    Ok(())
}

/// True if the clock has been set, so that the timers need sorting again. False if this member stops taking writes.
async fn deliver_until_a_jump(agendas: &Agendas, clock: &Clock, history: Arc<History>) -> Result<bool, Refusal> {
    let Agendas { log, arrivals, stats, .. } = agendas;
    let disk = Semaphore::new(1);
    let scan = async |from| {
        let pending = log.read(&disk, move |reader| reader.pending(PendingQueue::Timers, from, SCAN_STEP, u64::MAX));
        let Pending { entries, next } = pending.await.map_err(refusal_of)?;
        Ok::<_, Refusal>(Pending { entries: clock.correct(&history, PendingQueue::Timers, entries).await?, next })
    };
    let mut window = Window::new(WINDOW);
    // The queue offsets that have never been offered to the window, and those that must be offered again.
    let (mut unseen, mut again): (u64, Range<u64>) = (0, 0..0);
    loop {
        let arrival = arrivals.next(PendingQueue::Timers.topic(), 0);
        let new = scan(unseen).await?;
        let is_behind = new.entries.len() == SCAN_STEP;
        unseen = new.next;
        new.entries.into_iter().for_each(|entry| window.offer(entry));
        if again.is_empty() && window.reopen() {
            again = 0..unseen;
        }
        if !again.is_empty() {
            let old = scan(again.start).await?;
            again.start = if old.entries.len() == SCAN_STEP { old.next } else { again.end };
            old.entries.into_iter().for_each(|entry| window.offer(entry));
        }

        let (now, latest) = clock.read();
        if !Arc::ptr_eq(&latest, &history) {
            return Ok(true);
        }
        let due = window.due_at(now, BATCH_MESSAGES);
        if !due.is_empty() {
            let reader = log.reader.clone();
            let (due, settlements) = blocking(move || prepare(&reader, due)).await?;
            if log.settle(PendingQueue::Timers, settlements).await?.is_none() {
                return Ok(false);
            }
            window.remove(&due);
            stats.count_timers(due.len(), due.iter().map(|timer| timer.due).min().unwrap_or(i64::MAX));
        } else if is_behind || !again.is_empty() {
            tokio::task::yield_now().await;
        } else {
            let wait = window.next_due().map(|due| Duration::from_millis(due.saturating_sub(now).max(0) as u64));
            let new_timer = async {
                arrival.wait().await;
                tokio::time::sleep(GATHERING).await;
            };
            let _ = tokio::time::timeout(wait.map_or(LONGEST_SLEEP, |wait| wait.min(LONGEST_SLEEP)), new_timer).await;
        }
    }
}

/// The deliveries of as many of `due` as make one batch, and those timers. Waits for the disk.
fn prepare(reader: &Reader, mut due: Vec<Timer>) -> Result<(Vec<Timer>, Vec<Settlement>), Refusal> {
    let (mut settlements, mut bytes) = (Vec::new(), 0);
    for timer in &due {
        if bytes >= BATCH_BYTES {
            break;
        }
        // It is gone only if it was appended again and its file has expired, so that it is no longer pending.
        let stored = reader.read_message(timer.log_offset, u64::MAX).map_err(refusal_of)?.unwrap_or_default();
        bytes += stored.len();
        let source = Record::parse(&stored).ok();
        if source.is_none() && reader.is_pending(PendingQueue::Timers, timer.queue_offset) {
            // Through its queue, the store can tell damage from a mistaken offset.
            reader.locate(PendingQueue::Timers.topic(), 0, timer.queue_offset, u64::MAX).map_err(refusal_of)?;
            let remark = format!("the pending message at log offset {} cannot be read", timer.log_offset);
            return Err(Refusal::new(gantry_protocol::code::response::SYSTEM_ERROR, remark));
        }
        let delivery = source.as_ref().and_then(|source| readdress(Rewrite::of(source), &reader.catalog()));
        let record = delivery.map(|delivery| delivery.settling(PendingQueue::Timers).encode()).transpose()?;
        settlements.push(Settlement { queue_offset: timer.queue_offset, record });
    }
    due.truncate(settlements.len());
    Ok((due, settlements))
}
