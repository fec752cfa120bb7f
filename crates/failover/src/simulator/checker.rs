//! What Gantry promises, checked against the disks themselves and never against what a machine believes.

use super::disk::Disk;
use crate::{Cause, ElectionState, LogPosition, Replica, StoreId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A consumer could see, or a producer was promised, two messages at one offset.
    OffsetReused,
    /// A message was confirmed with fewer than `minInSyncReplicas` copies.
    TooFewCopies,
    /// An in-sync store that has lost nothing lacks a confirmed message.
    InSyncStoreIncomplete,
    /// Without an order, a master was chosen that lacks confirmed messages which need not have been given up.
    ElectionLostMessages,
    /// An acknowledged message is neither in the log nor set aside, though no disk failed.
    MessageVanished,
    /// The faults stopped, and the group did not come to rest, whole and serving.
    NoRecovery,
}

#[derive(Default)]
pub struct Checker {
    pub min_in_sync: usize,
    pub violation: Option<Violation>,
    pub was_forced: bool,
    /// The hash of each prefix of the log that has been confirmed.
    promised: Vec<u64>,
    /// The epoch in which each was first confirmed.
    promised_in: Vec<u64>,
    /// What was confirmed below this epoch was given up, by order or because every in-sync copy was lost.
    void_below: u64,
    /// For each entry, a bit for each member that has ever held it.
    holders: Vec<u8>,
    /// The last in-sync set that any state had, with the stores that were eligible beside it.
    pub in_sync: Vec<Replica>,
}

impl Checker {
    pub fn new(min_in_sync: usize) -> Self {
        Self { min_in_sync, ..Self::default() }
    }

    pub fn new_entry(&mut self) -> usize {
        self.holders.push(0);
        self.holders.len() - 1
    }

    pub fn held(&mut self, member: usize, entry: usize) {
        self.holders[entry] |= 1 << member;
    }

    pub fn require(&mut self, holds: bool, violation: Violation) {
        if !holds {
            self.violation.get_or_insert(violation);
        }
    }

    /// A member at `epoch` lets consumers read, or as SYNC_MASTER has acknowledged, its log up to `end`.
    pub fn confirmed(&mut self, disk: &Disk, epoch: u64, end: u64) {
        let (end, known) = (end as usize, self.promised.len());
        if epoch < self.void_below {
            return;
        }
        self.require(self.shared(disk) >= end.min(known), Violation::OffsetReused);
        for index in known..end {
            let copies = self.holders[disk.entries[index].id].count_ones() as usize;
            self.require(copies >= self.min_in_sync, Violation::TooFewCopies);
            self.promised.push(disk.prefixes[index]);
            self.promised_in.push(epoch);
        }
    }

    /// Any one in-sync store must be enough to lose nothing.
    pub fn inspect(&mut self, disks: &[Disk]) {
        let complete = self.in_sync.iter().all(|replica| {
            let disk = &disks[usize::from(replica.member.0)];
            !disk.is_intact(replica.store) || disk.older_copy || self.shared(disk) == self.promised.len()
        });
        self.require(complete, Violation::InSyncStoreIncomplete);
    }

    pub fn stored(&mut self, old: Option<&ElectionState>, new: &ElectionState, disks: &[Disk]) {
        if let Some(old) = old.filter(|old| old.master.is_none() && new.master.is_some()) {
            self.elected(old, new, disks);
        }
        if !new.in_sync.is_empty() {
            self.in_sync = new.candidates().collect();
        }
    }

    /// Not counting a log that ends before `required`, which no rule can tell from an older copy.
    pub fn some_in_sync_volume_is_left(&self, disks: &[Disk], required: LogPosition) -> bool {
        self.in_sync.iter().any(|replica| {
            let disk = &disks[usize::from(replica.member.0)];
            disk.is_volume_of(replica.store) && (!disk.is_intact(replica.store) || disk.position() >= required)
        })
    }

    fn elected(&mut self, old: &ElectionState, new: &ElectionState, disks: &[Disk]) {
        // A promotion without loss is held to the same promises as any other election.
        let forced = new.last_change.as_ref().is_some_and(|change| change.cause == Cause::Forced)
            && new.kept_from() == new.epoch;
        if forced {
            (self.was_forced, self.void_below) = (true, new.epoch);
        }
        let winner = new.in_sync.iter().find(|replica| new.master.is_some_and(|m| m.member == replica.member));
        let winner = winner.expect("the master is in sync");
        let disk = &disks[usize::from(winner.member.0)];
        if !disk.is_intact(winner.store) {
            // It failed after its last report, and will never lead.
            return;
        }
        let kept = self.shared(disk);
        if kept < self.promised.len() {
            let unavoidable = match self.left_on_in_sync_volumes(disks) {
                Some(left) => kept >= left,
                None => old.in_sync.is_empty() || disk.end() == 0,
            };
            self.require(forced || unavoidable, Violation::ElectionLostMessages);
            self.promised.truncate(kept);
            self.promised_in.truncate(kept);
            self.void_below = new.epoch;
        }
    }

    fn left_on_in_sync_volumes(&self, disks: &[Disk]) -> Option<usize> {
        let volumes = self.in_sync.iter().map(|replica| (&disks[usize::from(replica.member.0)], replica.store));
        volumes.filter(|(disk, store)| disk.is_volume_of(*store)).map(|(disk, store)| self.vouched(disk, store)).max()
    }

    /// When power loss takes an epoch record, what that record had just confirmed belongs to the unflushed tail.
    fn vouched(&self, disk: &Disk, store: StoreId) -> usize {
        let confirmed_in = self.promised_in[..self.shared(disk)].iter();
        confirmed_in.take_while(|epoch| disk.is_intact(store) || **epoch <= disk.epochs.last_epoch()).count()
    }

    /// How much of the promised log is on this disk.
    fn shared(&self, disk: &Disk) -> usize {
        let both = self.promised.len().min(disk.prefixes.len());
        (0..both).rfind(|&index| self.promised[index] == disk.prefixes[index]).map_or(0, |index| index + 1)
    }
}
