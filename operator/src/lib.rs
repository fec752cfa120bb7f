//! The Kubernetes operator: it turns each `RocketCluster` into pods and Services, and runs its groups' elections.
//!
//! Every replica watches the same objects and runs a controller for every group, so a failover never waits for a
//! replica to take over. Only the holder of the Lease writes manifests and status.

mod catalog;
mod cluster;
mod kubernetes;
mod manifests;
mod metrics;
pub mod resource;
mod rounds;
mod supervisor;
mod users;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use kubernetes::{Cache, Namespace, lease};
pub use resource::{crds_yaml, reference_markdown};

/// The operator's flags.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The image for a new RocketCluster that has no spec.image
    #[arg(long, value_name = "IMAGE")]
    pub default_image: String,
    /// This replica's name in the Lease and in events, which no other replica may share
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub identity: String,
    /// Serve only this namespace; may be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    pub watch_namespace: Vec<String>,
    /// The Lease, in the operator's own namespace, by which its replicas choose a leader
    #[arg(long, value_name = "NAME", default_value = "gantry-operator")]
    pub lease: String,
    /// The namespace of the operator's pods, which a cluster's NetworkPolicy lets in [default: its service account's]
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
    pub pod_namespace: Option<String>,
    /// Leave the prometheus.io annotations off the clusters' pods, as when a PodMonitor finds them
    #[arg(long)]
    pub no_scrape_annotations: bool,
}

/// The operator could not start. Once it runs, it waits out every failure.
#[derive(Debug, thiserror::Error)]
#[error("cannot find a Kubernetes cluster; run the operator in a pod, or set KUBECONFIG")]
pub struct Error(#[source] Box<kube::Error>);

/// What the work on every cluster shares.
struct Context {
    client: kube::Client,
    cache: Cache,
    options: Options,
    leading: watch::Receiver<bool>,
    reconciles: metrics::Reconciles,
}

/// Serves until `stop`. It is ready once it has listed all that it watches in some namespace.
pub async fn run(options: Options, ready: watch::Sender<bool>, stop: CancellationToken) -> Result<(), Error> {
    let client = kube::Client::try_default().await.map_err(|error| Error(Box::new(error)))?;
    let (cache, changes) = Cache::watch(&client, &options.watch_namespace.iter().cloned().collect());
    let (publish_leading, leading) = watch::channel(false);
    let own_namespace = Namespace::new(client.clone(), client.default_namespace());
    let context = Arc::new(Context { client, cache, options, leading, reconciles: Default::default() });
    let _metrics = metrics::offer(context.clone());

    let lead = async {
        // A replica that cannot see the clusters must not keep one that can from leading.
        if stop.run_until_cancelled(context.cache.any_filled()).await.is_some() {
            ready.send_replace(true);
            let Options { lease, identity, .. } = &context.options;
            lease::hold(own_namespace, lease, identity.clone(), publish_leading, stop.clone()).await;
        }
    };
    tokio::join!(lead, stop.run_until_cancelled(supervisor::run(context.clone(), changes, stop.clone())));
    Ok(())
}
