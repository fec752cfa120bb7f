//! Writes a Secret by compare-and-swap, so that one which somebody else made is never overwritten.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::kubernetes::drift::{self, Ownership};
use crate::kubernetes::{ApiError, Namespace};

#[derive(Debug, thiserror::Error)]
pub enum NotStored {
    #[error("Secret {0} exists and belongs to something else")]
    Foreign(String),
    #[error("waiting until the earlier Secret {0} is deleted")]
    Terminating(String),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Makes the Secret `name` hold what `wanted` makes of its present state, and returns that.
pub async fn ensure(
    api: &Namespace,
    name: &str,
    cached: Option<&Secret>,
    wanted: impl Fn(Option<&Secret>) -> Secret,
) -> Result<Secret, NotStored> {
    let manifest = wanted(cached);
    if cached.is_some_and(|it| drift::ownership(it, &manifest) == Ownership::Ours && holds(it, &manifest)) {
        return Ok(manifest);
    }
    // The cache may lag, and lacks Secrets that have lost their label or never had it.
    let live = api.get::<Secret>(name).await?;
    let manifest = wanted(live.as_ref());
    let next = match live.map(|live| (drift::ownership(&live, &manifest), live)) {
        None => manifest.clone(),
        Some((Ownership::Foreign, _)) => return Err(NotStored::Foreign(name.to_owned())),
        Some((Ownership::Terminating, _)) => return Err(NotStored::Terminating(name.to_owned())),
        Some((Ownership::Ours, live)) if holds(&live, &manifest) => return Ok(manifest),
        Some((Ownership::Ours, live)) => repaired(live, &manifest),
    };
    api.swap(&next).await?;
    Ok(manifest)
}

fn holds(live: &Secret, manifest: &Secret) -> bool {
    repaired(live.clone(), manifest) == *live
}

/// `live` with all that `manifest` says. What others have added stays.
fn repaired(mut live: Secret, manifest: &Secret) -> Secret {
    live.labels_mut().extend(manifest.labels().clone());
    for owner in manifest.owner_references() {
        if live.owner_references().iter().all(|known| known.uid != owner.uid) {
            live.owner_references_mut().push(owner.clone());
        }
    }
    live.data.get_or_insert_default().extend(manifest.data.clone().unwrap_or_default());
    live
}
