//! Messages that wait: delayed ones for their time, and half messages for their producer's verdict.
//!
//! The store knows which are pending, on every member. The master alone acts on them, and each act is one record that
//! also settles its source, so it happens once whichever member leads.

pub mod carry;
mod checks;
mod clock;
pub mod owner;
mod timers;
pub mod timing;
mod window;

use std::sync::Arc;
use std::time::Duration;

use gantry_config::BrokerConfig;
use gantry_failover::Service;
use gantry_model::names;
use gantry_model::record::{MessageId, Record, properties};
use gantry_protocol::Refusal;
use gantry_store::Catalog;

use self::clock::Clock;
use crate::clients::Directory;
use crate::consumers::Arrivals;
use crate::log::Log;
use crate::rewrite::{Rewrite, real_topic};
use crate::role::Standing;
use crate::stats::Stats;
use crate::users::UserFile;

const RETRY: Duration = Duration::from_secs(1);

pub struct Agendas {
    pub config: Arc<BrokerConfig>,
    pub log: Log,
    pub standing: Arc<Standing>,
    pub arrivals: Arc<Arrivals>,
    pub clients: Arc<Directory>,
    pub users: UserFile,
    pub stats: Arc<Stats>,
}

impl Agendas {
    /// Delivers timers and checks transactions whenever this member is a serving master.
    pub async fn run(self) {
        let mut stance = self.standing.watch_stance();
        let mut term = None;
        loop {
            let serving = stance.wait_for(|stance| stance.service == Service::Serve).await.map(|stance| stance.leading);
            let Ok(epoch) = serving else { return };
            // A master that only refused sends for a while still knows what its clock has done.
            term.take_if(|(last, _)| *last != epoch);
            let (_, clock) = &*term.get_or_insert_with(|| (epoch, Clock::new(self.log.reader.clone())));
            let timers = keep_trying("deliver delayed messages", || timers::deliver(&self, clock));
            let checks = keep_trying("check open transactions", || checks::check(&self, clock));
            let carried = keep_trying("keep waiting messages from expiring", || carry::carry_on(&self, clock));
            tokio::select! {
                biased;
                _ = async { stance.wait_for(|now| (now.service, now.leading) != (Service::Serve, epoch)).await.is_ok() } => {}
                _ = async { tokio::join!(timers, checks, carried) } => {}
            }
        }
    }
}

/// Starts `work` afresh from the store whenever it ends, as it does on a full disk or during a hand-over.
async fn keep_trying<F: Future<Output = Result<(), Refusal>>>(what: &str, work: impl Fn() -> F) {
    let mut logged = None;
    loop {
        if let Err(error) = work().await
            && logged.as_ref() != Some(&error)
        {
            tracing::warn!(cause = error.remark, "cannot {what}, and will go on trying");
            logged = Some(error);
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Moves a message that has waited into a queue which consumers still read. `None` if its topic has been deleted.
pub fn readdress<'a>(mut message: Rewrite<'a>, catalog: &Catalog) -> Option<Rewrite<'a>> {
    message.queue_id %= catalog.topic(&message.topic)?.read_queue_nums.max(1);
    (!is_of_a_deleted_topic(message.source, catalog)).then_some(message)
}

/// Whether a waiting message or a retry belongs to a topic that was deleted after it was stored, even if another has
/// that name now.
pub fn is_of_a_deleted_topic(record: &Record, catalog: &Catalog) -> bool {
    let has_gone = |topic| catalog.deleted_at(topic).is_some_and(|at| carry::Origin::of(record).log_offset < at);
    // A consumer may also send a retry by itself, to any group. Its topic's fate in this one then says nothing.
    let failed_here = || {
        record
            .property(properties::ORIGIN_ID)
            .and_then(MessageId::parse)
            .is_some_and(|id| id.store_host == record.store_host)
    };
    let topic = real_topic(record);
    has_gone(topic)
        || topic.starts_with(names::RETRY_PREFIX)
            && record.property(properties::RETRY_TOPIC).is_some_and(has_gone)
            && failed_here()
}
