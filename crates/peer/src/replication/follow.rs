//! The slave's end of a replication connection.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gantry_engine::groups::GroupState;
use gantry_engine::stats::{End, Transfer};
use gantry_engine::task::{LastFailure, blocking};
use gantry_engine::{PeerApi, stats};
use gantry_failover::{Event, HEARTBEAT, MemberId, Rejection, Term};
use gantry_model::LogOffset;
use gantry_protocol::code::request;
use gantry_protocol::peer::{Credentials, Link, LinkError, LinkReceiver, LinkSender, Purpose};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::shared::{Replicator, hear};
use super::wire::{Alignment, FromMaster, FromSlave, LogFrame, LogShape};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_millis(200);
/// Trouble that lasts less than this is part of an ordinary change of master, and is not logged.
const QUIET_TROUBLE: Duration = Duration::from_secs(5);

/// Whom to follow.
pub struct Source {
    pub broker_name: String,
    pub credentials: Credentials,
    /// Absent under static roles.
    pub term: Option<Term>,
    /// The master's peer address, as far as it is known at the moment.
    pub locate: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

/// Keeps this member's log a copy of the master's, until the future is dropped.
pub async fn follow(source: Source, replication: Replicator) {
    let replica = &replication.replica;
    let mut retry = FIRST_RETRY;
    let (mut failing_since, mut failure) = (Instant::now(), LastFailure::default());
    let mut disk_is_full = false;
    loop {
        if let Some(address) = (source.locate)() {
            let Err(error) = match connect(&address, &source, &replication, disk_is_full).await {
                Ok((link, master)) => {
                    replication.addresses.remember(MemberId(0), &address).await;
                    let began = Instant::now();
                    let transfer = replica.transfers.open(End::Master, Some(address.clone()));
                    let ended = copy(link, master, source.term.is_some(), &replication, &transfer).await;
                    if began.elapsed() > QUIET_TROUBLE {
                        (retry, failing_since, failure) = (FIRST_RETRY, Instant::now(), LastFailure::default());
                    }
                    ended
                }
                Err(error) => Err(error),
            };
            disk_is_full = matches!(error.downcast_ref(), Some(gantry_store::Error::Full { .. }));
            let is_gone = error.downcast_ref().is_some_and(LinkError::peer_is_gone);
            if is_gone || error.downcast_ref() == Some(&Rejection::NotMaster) {
                replica.role_state.raise(Event::MasterLost);
            }
            let may_pass = (is_gone || error.is::<Rejection>()) && failing_since.elapsed() < QUIET_TROUBLE;
            if !may_pass && let Some(cause) = failure.if_new::<()>(&Err(error)) {
                tracing::warn!(master = address, cause, "cannot copy the master's log");
            }
        } else {
            replica.role_state.raise(Event::MasterLost);
        }
        sleep(retry).await;
        retry = LAST_RETRY.min(2 * retry);
    }
}

async fn connect(
    address: &str,
    source: &Source,
    replication: &Replicator,
    disk_is_full: bool,
) -> Result<(Link, LogShape)> {
    let replica = &replication.replica;
    let mut link = Link::connect(address, &source.credentials, Purpose::Replication).await?;
    let slave = replica.role_state.with(|member, _| member.introduction(source.term));
    let (broker_name, own) = (source.broker_name.clone(), replication.addresses.own.clone());
    link.send(&FromSlave::Hello {
        broker_name,
        slave,
        address: own,
        disk_is_full,
        format: Some(gantry_model::format::LATEST),
    })
    .await?;
    match hear(replication.timeout, link.receive()).await.context("the master is silent")?? {
        FromMaster::Welcome(master) => Ok((link, master)),
        FromMaster::Rejected(rejection) => Err(rejection.into()),
        FromMaster::UpgradeToStoreFormat(version) => bail!("its log has store format {version}; upgrade this member"),
        other => bail!("the master sent {other:.100?} out of turn"),
    }
}

async fn copy(
    mut link: Link,
    master: LogShape,
    is_managed: bool,
    replication: &Replicator,
    transfer: &Mutex<Transfer>,
) -> Result<Infallible> {
    let replica = &replication.replica;
    let from = align(master, is_managed, replica).await?;
    let mut commits = replica.commits.watch();
    let kept = replica.commits.unlogged();
    let awaiting_master = watch::Sender::new(!kept.is_empty());
    let groups = replica.groups.read(|roster| roster.export(0, Instant::now()));
    // Any that do not fit a frame come with their clients' next heartbeats.
    let groups = GroupState::batches(groups).swap_remove(0);
    link.send(&FromSlave::Resume { from, kept, groups }).await?;
    tokio::select! {
        ended = receive(&mut link.receiver, &awaiting_master, replication, transfer) => ended,
        ended = acknowledge(&mut link.sender, &mut commits, &awaiting_master, replica, transfer) => ended,
    }
}

/// Makes this log a prefix of the master's, durably (rule 3), and returns its end.
async fn align(master: LogShape, is_managed: bool, replica: &PeerApi) -> Result<LogOffset> {
    let (reader, role_state) = (replica.log.reader.clone(), replica.role_state.clone());
    // On the appender's thread, since a copy from the last connection may still be queued there.
    let aligned = replica.log.call(move |appender| {
        let own = LogShape::of(&reader);
        let alignment = own.align_with(&master);
        let cut_from = own.epochs.shared_end(own.end.0, &master.epochs, master.end.0).unwrap_or(0).max(own.start.0);
        ensure!(
            role_state.with(|member, _| member.may_follow(&own.epochs, &master.epochs, cut_from)),
            "the master lacks confirmed messages that this member holds from offset {cut_from} on; they stay in the log \
             until a promotion is forced"
        );
        appender.rewind(|writer| match alignment {
            Alignment::CutTo(offset) => writer.cut(offset),
            // No election vouches for a static master, and one that has lost its disk must not empty its slaves.
            Alignment::Unrelated if !is_managed => Err(gantry_store::Error::Invalid(
                "this slave's log has nothing in common with its master's; if the master lost its store, copy this \
                 one to it, and otherwise empty this one"
                    .into(),
            )),
            Alignment::Expired(shared) => {
                writer.expire_all(shared)?;
                writer.restart_with(master.start, master.file_size, master.inheritance.as_ref())
            }
            Alignment::Unrelated | Alignment::StartAgain => {
                writer.restart_with(master.start, master.file_size, master.inheritance.as_ref())
            }
        })?;
        if own.end > own.start && alignment != Alignment::CutTo(own.end) {
            tracing::info!(from = own.end.0, to = reader.end().0, "cut the log back to what the master shares");
        }
        Ok(reader.end())
    });
    aligned.await
}

async fn receive(
    master: &mut LinkReceiver,
    awaiting: &watch::Sender<bool>,
    replication: &Replicator,
    transfer: &Mutex<Transfer>,
) -> Result<Infallible> {
    let replica = &replication.replica;
    loop {
        let frame = hear(replication.timeout, master.receive_frame()).await.context("the master fell silent")??;
        if frame.code == request::PEER_LOG {
            let LogFrame { offset, confirm_offset, bytes } = LogFrame::decode(frame)?;
            transfer.lock().note_copied(bytes.len(), offset.saturating_add(bytes.len() as u64).0);
            if !bytes.is_empty() {
                let copied = replica.log.call(move |appender| appender.copy(offset, &bytes)).await;
                // A slave without space can delete only what it knows to be confirmed.
                copied.inspect_err(|_| {
                    replica.role_state.raise(Event::MasterHeard { confirm_offset: confirm_offset.0 })
                })?;
            }
            replica.role_state.raise(Event::MasterHeard { confirm_offset: confirm_offset.0 });
            continue;
        }
        match Link::message(&frame)? {
            FromMaster::Groups(states) => replica.groups.change(|roster, now| roster.replace(states, now)),
            FromMaster::Taken(kept) => {
                replica.commits.forget(&kept);
                let commits = replica.commits.clone();
                blocking(move || commits.save()).await?;
                awaiting.send_replace(false);
            }
            other => bail!("the master sent {other:.100?} out of turn"),
        }
    }
}

/// Says what this log holds, and offers the offsets that consumers commit here, one batch at a time.
async fn acknowledge(
    master: &mut LinkSender,
    commits: &mut watch::Receiver<()>,
    awaiting: &watch::Sender<bool>,
    replica: &PeerApi,
    transfer: &Mutex<Transfer>,
) -> Result<Infallible> {
    let mut held = replica.log.watch_held();
    loop {
        let end = *held.borrow_and_update();
        master.send(&FromSlave::Holds(end)).await?;
        transfer.lock().acknowledged_at = stats::now();
        let kept = if *awaiting.borrow() { Vec::new() } else { replica.commits.unlogged() };
        if !kept.is_empty() {
            awaiting.send_replace(true);
            master.send(&FromSlave::Kept(kept)).await?;
        }
        tokio::select! {
            _ = held.changed() => {}
            _ = commits.changed() => {}
            () = sleep(HEARTBEAT) => {}
        }
    }
}
