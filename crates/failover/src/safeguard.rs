//! Names the parts of the rules that look needless and are not.
//!
//! The simulator removes each in turn to show what goes wrong. Outside this crate's own tests they always hold.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    /// Rule 1: below `minInSyncReplicas` the confirm offset stands still.
    StandStillBelowMinimum,
    /// Rule 2: a request applies only at the version it names.
    RequestNamesVersion,
    /// Rule 2: the master waits for a proposed member until it sees a higher version.
    WaitForProposed,
    /// Rule 3: a new master confirms nothing until its epoch record is confirmed.
    ConfirmEpochFirst,
    /// Rule 4: a restart always needs an election.
    RestartNeedsElection,
    /// Rule 4: power loss under ASYNC_FLUSH gives a new store id.
    NewStoreAfterPowerLoss,
    /// Rule 4: a new store id comes back only through rule 2.
    InSyncNamesStores,
    /// Rule 6: logs are compared by last epoch before length.
    EpochBeforeLength,
    /// Rule 6: a recreated state starts far above every member's epoch.
    EpochGap,
    /// Rule 7: a promotion that may lose messages needs an order.
    LossNeedsOrder,
    /// Rule 11: a log that ends before what is known to be confirmed is not elected.
    RequireConfirmed,
    /// Rule 11: a restarted member is not elected on its own word.
    CompareRestarted,
    /// Rule 11: a slave does not cut what it knows to be confirmed.
    KeepConfirmed,
    /// Rule 13: the master confirms nothing while the state lists an eligible store.
    StandStillForEligible,
}

#[cfg(not(test))]
impl Safeguard {
    pub(crate) const fn holds(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    /// A bit for each safeguard.
    static REMOVED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

#[cfg(test)]
impl Safeguard {
    pub(crate) fn holds(self) -> bool {
        REMOVED.get() & (1 << self as u32) == 0
    }

    /// Runs `body` on this thread without this safeguard.
    pub(crate) fn without<T>(self, body: impl FnOnce() -> T) -> T {
        let before = REMOVED.replace(REMOVED.get() | (1 << self as u32));
        let result = body();
        REMOVED.set(before);
        result
    }
}
