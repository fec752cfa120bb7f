//! Where a broker group keeps its election state and its address: on Kubernetes, or on one machine.

use gantry_failover::{ElectionState, MemberAddress, Notice};

/// Any failure of an [`ElectionBackend`]. The controller shows its text and tries again.
pub type BackendError = Box<dyn std::error::Error + Send + Sync>;

/// The definite answers to a compare-and-swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    Done,
    /// The stored state was not the expected one, and nothing was written.
    Conflict,
}

/// Keeps a group's election state and its address.
///
/// The controller has at most one `load` or `swap`, one `point` and one `announce` in flight, and drops any call that
/// takes more than a few seconds.
pub trait ElectionBackend: Send + Sync + 'static {
    /// Reads the state as it is now, never from a cache. Called every few seconds.
    fn load(&self) -> impl Future<Output = Result<Option<ElectionState>, BackendError>> + Send;

    /// Durably stores `new` if the stored state equals `expected`, where `None` stands for no state.
    ///
    /// After an error the controller assumes nothing: the write may have happened, or may still happen.
    fn swap(
        &self,
        expected: Option<&ElectionState>,
        new: &ElectionState,
    ) -> impl Future<Output = Result<Swap, BackendError>> + Send;

    /// Points the group's address at this member's group port, which is always known.
    ///
    /// Repeated every few seconds to undo anybody else's change, so it must write only if something differs.
    fn point(&self, member: &MemberAddress) -> impl Future<Output = Result<(), BackendError>> + Send;

    /// Tells people what happened. A notice is not offered twice.
    fn announce(&self, notice: &Notice) -> impl Future<Output = ()> + Send;
}
