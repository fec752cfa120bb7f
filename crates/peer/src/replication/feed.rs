//! The master's end of a replication connection.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gantry_engine::PeerApi;
use gantry_engine::groups::{GroupState, Roster};
use gantry_engine::stats::{End, Transfer};
use gantry_engine::task::blocking;
use gantry_failover::{Event, HEARTBEAT, SlaveSession};
use gantry_model::LogOffset;
use gantry_protocol::peer::{Link, LinkReceiver, LinkSender};
use gantry_store::KeptOffset;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};

use super::shared::{Replicator, hear};
use super::wire::{FromMaster, FromSlave, LogFrame, LogShape};

const CHUNK_BYTES: usize = 512 << 10;
/// Setting a long tail aside takes a slave a while.
const CUT_TIMEOUT: Duration = Duration::from_secs(600);
/// A new confirm offset waits this long for log bytes to travel with.
const CONFIRM_DELAY: Duration = Duration::from_millis(5);
/// How often slaves hear of every consumer again, which renews the master's word for them.
const ROSTER_INTERVAL: Duration = Duration::from_secs(10);

/// Serves one slave until it goes, or this member's term ends.
pub async fn feed(mut link: Link, broker_name: &str, replication: &Replicator) -> Result<()> {
    let replica = &replication.replica;
    let hello = timeout(replication.timeout, link.receive()).await??;
    let FromSlave::Hello { broker_name: group, slave, address, disk_is_full, format } = hello else {
        bail!("the slave did not begin with hello")
    };
    ensure!(group == broker_name, "a slave of {group:.64?} has reached a member of {broker_name:?}");
    let (member, understood) = (slave.replica.member, format.unwrap_or(gantry_model::format::FIRST));
    let (is_news, in_use) = (replica.format.note_slave(member, understood), replica.format.in_use());
    // It would pass over what a checkpoint has of a later format, and could then be elected without it.
    if understood < in_use {
        if is_news {
            tracing::warn!(
                slave = member.0,
                format = in_use,
                "a slave is refused until it understands the log's format"
            );
        }
        return Ok(link.send(&FromMaster::UpgradeToStoreFormat(in_use)).await?);
    }
    if disk_is_full {
        replica.full_slaves.note();
    }
    let mut role = replica.role_state.watch_role();
    let (admitted, epoch) = replica.role_state.with(|member, now| (member.admit(slave, now), member.leading_epoch()));
    let session = match admitted {
        Ok(session) => session,
        Err(rejection) => return Ok(link.send(&FromMaster::Rejected(rejection)).await?),
    };
    let transfer = replica.transfers.open(End::Slave(slave.replica.member), address.clone());
    if let Some(address) = address {
        replication.addresses.remember(slave.replica.member, &address).await;
    }
    let feed = Feed { replica, timeout: replication.timeout, session, epoch, transfer: &transfer };
    let ended = tokio::select! {
        // First, so that no byte is read from a log that may since have been cut.
        biased;
        _ = role.wait_for(|role| role.leading != epoch) => Ok(()),
        ended = feed.run(link) => ended,
    };
    replica.role_state.raise(Event::SlaveClosed(session));
    ended
}

struct Feed<'a> {
    replica: &'a PeerApi,
    timeout: Duration,
    session: SlaveSession,
    epoch: Option<u64>,
    transfer: &'a Mutex<Transfer>,
}

impl Feed<'_> {
    async fn run(&self, mut link: Link) -> Result<()> {
        let PeerApi { log, role_state, groups, .. } = self.replica;
        let reader = log.reader.clone();
        link.send(&FromMaster::Welcome(blocking(move || LogShape::for_slaves(&reader)).await?)).await?;
        let resume = timeout(CUT_TIMEOUT, link.receive()).await??;
        let FromSlave::Resume { from, kept, groups: known } = resume else { bail!("the slave did not resume") };
        // A slave that was sent a damaged record hangs up, and comes back for the same one.
        let reader = log.reader.clone();
        blocking(move || reader.check_log(from, CHUNK_BYTES)).await?;
        if !role_state.role().ready {
            groups.change(|roster, now| roster.merge(known, now));
        }
        let (taken, mut confirmations) = mpsc::channel(1);
        let (mut sender, mut receiver) = (link.sender, link.receiver);
        tokio::select! {
            ended = self.send(&mut sender, from, &mut confirmations) => ended,
            ended = self.listen(&mut receiver, kept, taken) => ended,
        }
    }

    async fn listen(
        &self,
        slave: &mut LinkReceiver,
        kept: Vec<KeptOffset>,
        taken: mpsc::Sender<Vec<KeptOffset>>,
    ) -> Result<()> {
        let held = watch::Sender::new(LogOffset::ZERO);
        // Before the first acknowledgement counts, so that a new master has them before it serves.
        self.take_in(kept, held.subscribe(), taken.clone()).await?;
        loop {
            match hear(2 * self.timeout, slave.receive()).await.context("the slave fell silent")?? {
                FromSlave::Holds(end) => {
                    held.send_replace(end);
                    self.replica.role_state.raise(Event::SlaveAcknowledged(self.session, end.0));
                }
                FromSlave::Kept(kept) => self.take_in(kept, held.subscribe(), taken.clone()).await?,
                other => bail!("the slave sent {other:.100?} out of turn"),
            }
        }
    }

    /// The slave sends one batch at a time, so at most one of the tasks that this starts is alive.
    async fn take_in(
        &self,
        kept: Vec<KeptOffset>,
        mut held: watch::Receiver<LogOffset>,
        taken: mpsc::Sender<Vec<KeptOffset>>,
    ) -> Result<()> {
        if kept.is_empty() {
            return Ok(());
        }
        let (written, kept) = self.replica.log.call(move |appender| (appender.take_in(&kept), kept)).await;
        let written = written?.context("the term has ended")?;
        tokio::spawn(async move {
            // Confirming waits only for slaves in sync. One that is behind would forget what its log still lacks.
            if held.wait_for(|&held| held >= written.end).await.is_err() {
                return;
            }
            // An empty answer lets the slave offer them again.
            let _ = taken.send(written.confirmed().await.map_or(Vec::new(), |()| kept)).await;
        });
        Ok(())
    }

    async fn send(
        &self,
        slave: &mut LinkSender,
        mut offset: LogOffset,
        taken: &mut mpsc::Receiver<Vec<KeptOffset>>,
    ) -> Result<()> {
        let PeerApi { log, role_state, groups, .. } = self.replica;
        let (mut end, mut confirmed, mut roster) =
            (log.watch_end(), role_state.watch_confirmed(), groups.watch_revision());
        let (mut told_revision, mut told_all_at) = (0, Instant::now());
        let disk = Semaphore::new(1);
        loop {
            let announced = *end.borrow_and_update();
            let chunk = log.read(&disk, move |it| it.read_log_with_room(offset, CHUNK_BYTES, LogFrame::TRAILER_BYTES));
            let chunk = chunk.await?;
            if chunk.next > announced {
                // The read ran ahead of the appender's announcement, which the rules must have had first.
                end.wait_for(|&end| end >= chunk.next).await?;
            }
            ensure!(role_state.role().leading == self.epoch, "the term has ended");

            // After the read, so that a slave which holds these bytes also has the locks granted before them.
            if told_all_at.elapsed() > ROSTER_INTERVAL {
                (told_revision, told_all_at) = (0, Instant::now());
            }
            if *roster.borrow_and_update() > told_revision {
                let export = |roster: &Roster| (roster.export(told_revision, Instant::now()), roster.revision());
                let (states, revision) = groups.read(export);
                told_revision = revision;
                for batch in GroupState::batches(states) {
                    slave.send(&FromMaster::Groups(batch)).await?;
                }
            }
            if let Ok(kept) = taken.try_recv() {
                slave.send(&FromMaster::Taken(kept)).await?;
            }

            let confirm_offset = *confirmed.borrow_and_update();
            self.transfer.lock().note_copied(chunk.bytes.len(), chunk.next.0);
            slave.send_frame(LogFrame::encode(offset, confirm_offset, chunk.bytes)).await?;
            offset = chunk.next;

            let confirm_is_due = async {
                let _ = confirmed.changed().await;
                sleep(CONFIRM_DELAY).await;
            };
            tokio::select! {
                biased;
                _ = async { end.wait_for(|&end| end > offset).await.is_ok() } => {}
                _ = roster.changed() => {}
                () = confirm_is_due => {}
                () = sleep(HEARTBEAT) => {}
            }
        }
    }
}
