//! Asks this member to make another the master.

use gantry_failover::{Declined, MemberId};
use tokio::sync::{mpsc, oneshot};

use crate::Result;

pub type HandOverOutcome = Result<MemberId, Declined>;

/// Asks the driver for a hand-over.
#[derive(Clone)]
pub struct HandOvers(mpsc::Sender<HandOverRequest>);

pub struct HandOverRequest {
    pub to: Option<MemberId>,
    pub stopping: bool,
    pub outcome: oneshot::Sender<HandOverOutcome>,
}

impl HandOvers {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<HandOverRequest>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    /// Returns the new master.
    pub async fn order(&self, to: Option<MemberId>) -> HandOverOutcome {
        self.request(to, false).await
    }

    /// Takes this member out of its group for good, handing over first if it leads.
    pub async fn retire(&self) -> HandOverOutcome {
        self.request(None, true).await
    }

    async fn request(&self, to: Option<MemberId>, stopping: bool) -> HandOverOutcome {
        let (outcome, ended) = oneshot::channel();
        let _ = self.0.send(HandOverRequest { to, stopping, outcome }).await;
        ended.await.unwrap_or(Err(Declined::NotMaster))
    }
}
