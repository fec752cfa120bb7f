//! Chooses the replica that writes manifests and status. Elections do not depend on it.
//!
//! The Lease changes only by compare-and-swap, and each replica judges its age by its own clock alone. A holder
//! that cannot renew steps down well before another may take over.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::api::{ApiError, Namespace};
use super::kind::Object;

const RENEW_EVERY: Duration = Duration::from_secs(2);
const STEP_DOWN_AFTER: Duration = Duration::from_secs(7);
const EXPIRES_AFTER: Duration = Duration::from_secs(10);

/// Competes for the Lease until `stop`, keeps `leading` true while this replica holds it, and then gives it up.
pub async fn hold(api: Namespace, name: &str, identity: String, leading: watch::Sender<bool>, stop: CancellationToken) {
    let mut candidate = Candidate { identity, last_seen: None };
    stop.run_until_cancelled(compete(&api, name, &mut candidate, &leading)).await;
    if leading.send_replace(false)
        && let Err(error) = release(&api, name, &candidate.identity).await
    {
        warn!(%error, "the Lease stays taken until it expires");
    }
}

async fn compete(api: &Namespace, name: &str, candidate: &mut Candidate, leading: &watch::Sender<bool>) {
    let mut held_until = None;
    loop {
        let start = Instant::now();
        match timeout_at(held_until.unwrap_or(start + STEP_DOWN_AFTER), acquire(api, name, candidate)).await {
            Ok(Ok(holds)) => held_until = holds.then_some(start + STEP_DOWN_AFTER),
            Ok(Err(error)) if !error.lost_race() => warn!(%error, "the Lease is out of reach"),
            Ok(Err(_)) | Err(_) => {}
        }
        held_until = held_until.filter(|until| Instant::now() + RENEW_EVERY < *until);
        if *leading.borrow() != held_until.is_some() {
            leading.send_replace(held_until.is_some());
            info!("this replica {}", if held_until.is_some() { "now leads" } else { "no longer leads" });
        }
        sleep(RENEW_EVERY).await;
    }
}

async fn acquire(api: &Namespace, name: &str, candidate: &mut Candidate) -> Result<bool, ApiError> {
    let lease = api.get::<Lease>(name).await?.unwrap_or_else(|| Lease::default().named(name));
    match candidate.bid(lease, Instant::now()) {
        Some(bid) => api.swap(&bid).await.map(|_| true),
        None => Ok(false),
    }
}

async fn release(api: &Namespace, name: &str, identity: &str) -> Result<(), ApiError> {
    if let Some(mut lease) = api.get::<Lease>(name).await?.filter(|lease| holder(lease) == identity) {
        lease.spec.get_or_insert_default().holder_identity = Some(String::new());
        api.swap(&lease).await?;
    }
    Ok(())
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

struct Candidate {
    identity: String,
    /// The Lease's latest version, and when this replica first saw it.
    last_seen: Option<(Option<String>, Instant)>,
}

impl Candidate {
    /// The Lease as this replica would write it, or `None` while another holds it.
    fn bid(&mut self, mut lease: Lease, now: Instant) -> Option<Lease> {
        let version = &lease.metadata.resource_version;
        self.last_seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.last_seen.get_or_insert_with(|| (version.clone(), now));
        let is_mine = holder(&lease) == self.identity;
        if !is_mine && !holder(&lease).is_empty() && now < *since + EXPIRES_AFTER {
            return None;
        }
        let (spec, time) = (lease.spec.get_or_insert_default(), Some(MicroTime(Timestamp::now())));
        if !is_mine {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = time.clone();
        }
        spec.lease_duration_seconds = Some(EXPIRES_AFTER.as_secs() as i32);
        spec.renew_time = time;
        Some(lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(holder: &str, version: u32) -> Lease {
        let mut lease = Lease::default();
        lease.spec.get_or_insert_default().holder_identity = Some(holder.to_owned());
        lease.metadata.resource_version = Some(version.to_string());
        lease
    }

    fn candidate() -> Candidate {
        Candidate { identity: "me".to_owned(), last_seen: None }
    }

    #[test]
    fn a_free_lease_and_its_own_are_taken_at_once() {
        for taken_by in ["", "me"] {
            assert_eq!(holder(&candidate().bid(lease(taken_by, 1), Instant::now()).unwrap()), "me");
        }
    }

    #[test]
    fn anothers_lease_is_taken_only_after_it_stood_still_for_its_whole_duration() {
        let (mut candidate, start) = (candidate(), Instant::now());
        assert!(candidate.bid(lease("other", 1), start).is_none());
        assert!(candidate.bid(lease("other", 2), start + EXPIRES_AFTER).is_none());
        assert!(candidate.bid(lease("other", 2), start + EXPIRES_AFTER + STEP_DOWN_AFTER).is_none());
        let bid = candidate.bid(lease("other", 2), start + 2 * EXPIRES_AFTER).unwrap();
        assert_eq!((holder(&bid), bid.metadata.resource_version.as_deref()), ("me", Some("2")));
    }
}
