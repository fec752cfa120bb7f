//! The Kubernetes operator: it turns each `RocketCluster` into pods and Services, and runs its groups' elections.
//!
//! Every replica watches the same objects and runs a controller for every broker group, so a failover never waits for
//! a replica to take over. Only the holder of the Lease writes manifests and status.
//!
//! A controller is what RocketMQ means by the word: it elects a group's master. The loops that Kubernetes calls
//! controllers are called reconcilers here. There are three for each cluster, in `cluster`, `catalog` and `users`.

mod catalog;
mod cluster;
mod context;
mod kubernetes;
mod labels;
mod manifests;
mod metrics;
mod quantity;
mod reconciler;
pub mod resource;
mod stats;
mod supervisor;
mod tenancy;
mod users;

use std::sync::Arc;

use context::Context;
pub use context::OperatorFlags;
use futures::future::LocalBoxFuture;
use kubernetes::{Cache, Namespace, lease};
pub use manifests::name_server::{CONSOLE_PORT, OPTIONAL_SETTINGS, console_name as console_service};
pub use resource::{crds_yaml, reference_markdown};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The operator could not start. Once it runs, it waits out every failure.
#[derive(Debug, thiserror::Error)]
#[error("cannot find a Kubernetes cluster; run the operator in a pod, or set KUBECONFIG")]
pub struct Error(#[source] Box<kube::Error>);

/// Serves until `stop`. It is ready once it has listed all that it watches in some namespace.
///
/// The future is boxed so that it is compiled here, for size, and not in the caller's crate.
pub fn run(
    options: OperatorFlags,
    ready: watch::Sender<bool>,
    stop: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(serve(options, ready, stop))
}

async fn serve(options: OperatorFlags, ready: watch::Sender<bool>, stop: CancellationToken) -> Result<(), Error> {
    let client = kube::Client::try_default().await.map_err(|error| Error(Box::new(error)))?;
    let (cache, changes) = Cache::watch(&client, &options.watch_namespace.iter().cloned().collect());
    let (publish_leading, leading) = watch::channel(false);
    let own_namespace = Namespace::new(client.clone(), client.default_namespace());
    let context = Arc::new(Context { client, cache, options, leading, stats: Default::default() });
    let _metrics = metrics::offer(context.clone());

    let lead = async {
        // A replica that cannot see the clusters must not keep one that can from leading.
        if stop.run_until_cancelled(context.cache.any_filled()).await.is_some() {
            ready.send_replace(true);
            let OperatorFlags { lease, identity, .. } = &context.options;
            lease::hold(own_namespace, lease, identity.clone(), publish_leading, stop.clone()).await;
        }
    };
    tokio::join!(lead, stop.run_until_cancelled(supervisor::run(context.clone(), changes, stop.clone())));
    Ok(())
}
